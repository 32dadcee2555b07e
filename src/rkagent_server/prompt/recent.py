"""Remember the results of work that the next request is likely to need again."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


class Recent(Generic[T]):
    """For any thread. Unlike lru_cache it keeps no function, and so no unloaded model, alive."""

    def __init__(self, size: int = 8) -> None:
        self._lock = threading.Lock()
        self._results: LRUCache[Hashable, T] = LRUCache(size)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            result = self._results.get(key)
        if result is None:
            result = make()
            with self._lock:
                self._results[key] = result
        return result
