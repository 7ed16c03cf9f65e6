"""Memoisation for functions of words, and of the texts that several norms read in turn."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

from normstream.text.search import LONG

K = TypeVar("K")
V = TypeVar("V")
_LONG_KEY = 32  # longer strings rarely recur, and would make the memory used unbounded


class Memo(dict[K, V]):
    """Computes missing values, and empties itself when full. A hit is faster than `lru_cache`'s."""

    def __init__(self, compute: Callable[[K], V], max_size: int = 65_536) -> None:
        self._compute, self._max_size = compute, max_size

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if not (isinstance(key, (str, bytes)) and len(key) >= _LONG_KEY):
            if len(self) >= self._max_size:
                self.clear()
            self[key] = value
        return value


def shared(compute: Callable[[str], V]) -> Callable[[str], V]:
    """Keeps the results for the last few long texts. Callers must not change a result."""
    cached = lru_cache(maxsize=4)(compute)

    @wraps(compute)
    def result(text: str) -> V:
        return compute(text) if len(text) < LONG else cached(text)

    return result
