"""Say where in a tool file a fault lies."""

from collections.abc import Iterator
from contextlib import contextmanager

import pydantic


@contextmanager
def faults_at(where: str) -> Iterator[None]:
    """Raise a ValueError that starts with `where`, and names the first bad key if there is one."""
    try:
        yield
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{where}: {first['loc'][0]}: {first['msg']}") from None
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
