"""Remember the results of work that the next request is likely to need again."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """For any thread. Unlike lru_cache it keeps no function, and so no unloaded model, alive."""

    def __init__(self, size: int = 8) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._results: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key in self._results:
                result = self._results[key] = self._results.pop(key)
                return result
        result = make()
        with self._lock:
            self._results[key] = result
            if len(self._results) > self._size:
                del self._results[next(iter(self._results))]
        return result
