"""Named list: one version of a list's entries, indexed for lookups in constant time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from threading import Lock
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_in_use: WeakValueDictionary[str, "NamedList"] = WeakValueDictionary()
_lock = Lock()


class NamedList:
    """A process has one of each version, which all its engines share. Get it with `shared`."""

    def __init__(self, name: str, digest: str) -> None:
        self.name, self.digest = name, digest
        self.parts: dict[int, str] = {}  # by number: entries, one to a line
        self._indexes: dict[object, Any] = {}

    @staticmethod
    def shared(name: str, digest: str) -> "NamedList":
        with _lock:
            return _in_use.setdefault(digest, NamedList(name, digest))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_indexes": {}}  # another process builds its own

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.parts[n].split("\n") for n in sorted(self.parts))

    def __len__(self) -> int:
        return sum(part.count("\n") + 1 for part in self.parts.values())

    def index(self, build: Callable[[Iterable[str]], T]) -> T:
        """What `build` makes of the entries. It runs at the first use, and never again."""
        try:
            index: T = self._indexes[build]
        except KeyError:
            index = self._indexes[build] = build(iter(self))
        return index


def not_loaded(name: str) -> str:
    return f"the list '{name}' is not loaded; an operator loads it with `normstream lists replace`"
