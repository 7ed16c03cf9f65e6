"""State store: values by key, with expiry by log time and change tracking for checkpoints."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, takewhile
from math import inf
from operator import itemgetter
from typing import Generic, Protocol, TypeVar

import msgspec

from normstream.schemas.json_values import encode

# Key, the time it was last put, and JSON; None for a key that is gone.
Row = tuple[str, float, bytes | None]


class Stored(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    touched: float


class _Packed(Stored):
    """A restored value that is not decoded until it is first read."""

    data: bytes


V = TypeVar("V", bound=Stored)
Keep = Callable[[str], bool]  # True keeps a key that is due to expire


class SpillTable(Protocol):
    """Where a host keeps a store's idle rows, outside memory."""

    def get(self, key: str) -> Row | None: ...

    def add(self, rows: list[Row]) -> None: ...

    def discard(self, keys: list[str]) -> int:
        """Returns how many were there."""

    def oldest(self) -> tuple[str, float] | None: ...

    def newest(self, count: int) -> list[str]: ...

    def walk(self) -> Iterator[str]:
        """Yields every key that stays in the table throughout, and maybe others."""


class Store(Generic[V]):
    """Call `put` after every change to a value.

    A key is in `values` or in the spill table, and no result depends on which. It is added to one
    before it leaves the other, so an interrupt loses nothing. If it is in both, `values` wins.
    """

    def __init__(self, prefix: str, kind: type[V], *, tracked: bool = False) -> None:
        self.prefix = prefix
        self.values: OrderedDict[str, Stored] = OrderedDict()  # longest untouched first
        self.spilled = 0
        self.table: SpillTable | None = None
        self._decode = msgspec.json.Decoder(kind).decode
        # Not a set: in the order of writing, they are quicker to read back and to sort.
        self._changed: dict[str, None] | None = {} if tracked else None

    def __len__(self) -> int:
        return len(self.values) + self.spilled

    def get(self, key: str) -> V | None:
        value = self.values.get(key)
        if value is None:
            row = self.table and self.table.get(key)
            return self._decode(row[2] or b"") if row else None
        if type(value) is _Packed:
            value = self.values[key] = self._decode(value.data)
        return value  # type: ignore[return-value]

    def put(self, key: str, value: V, now: float, is_new: bool = False) -> None:
        """`is_new` says that the store doesn't have this key, which saves looking for it."""
        value.touched = now
        values = self.values
        was_in_memory = not is_new and key in values
        values[key] = value
        if was_in_memory:
            values.move_to_end(key)
        elif self.table is not None and not is_new:
            self.unspill([key])
        if self._changed is not None:
            self._changed[key] = None

    def remove(self, key: str) -> None:
        was_spilled = self.unspill([key])
        if (self.values.pop(key, None) or was_spilled) and self._changed is not None:
            self._changed[key] = None

    def items(self, keys: Iterable[str] | None = None) -> Iterator[tuple[str, V]]:
        for key in list(self.keys() if keys is None else keys):
            if (value := self.get(key)) is not None:
                yield key, value

    def latest(self, count: int) -> Iterator[tuple[str, V]]:
        """The values that were put most recently."""
        keys = list(islice(reversed(self.values), count))
        return self.items(keys + (self.table.newest(count - len(keys)) if self.table else []))

    def oldest_in_memory(self) -> tuple[str, float] | None:
        for key, value in self.values.items():
            return key, value.touched
        return None

    def touched_since(self, time: float) -> list[str]:
        keys = list(takewhile(lambda key: self.values[key].touched >= time, reversed(self.values)))
        count = 64
        while self.table is not None:
            newest = self.items(self.table.newest(count))
            later = [key for key, value in newest if value.touched >= time]
            if len(later) < count:
                return keys + later
            count *= 8
        return keys

    def expire(self, before: float, now: float, keep: Keep | None = None) -> float:
        """Drops what was last put before that time, and returns the oldest time left."""
        spilled = self._expire(self._oldest_spilled, before, now, keep) if self.spilled else inf
        return min(spilled, self._expire(self.oldest_in_memory, before, now, keep))

    def spill_idlest(self, count: int, new_table: Callable[[], SpillTable]) -> None:
        values = self.values
        rows: list[Row] = [(k, v.touched, packed(v)) for k, v in islice(values.items(), count)]
        self.spill(sorted(rows, key=itemgetter(0)), new_table)
        for row in rows:
            del values[row[0]]

    def spill(self, rows: list[Row], new_table: Callable[[], SpillTable]) -> None:
        self.table = self.table or new_table()
        self.table.add(rows)
        self.spilled += len(rows)

    def unspill(self, keys: list[str]) -> int:
        removed = self.table.discard(keys) if self.table else 0
        self.spilled -= removed
        return removed

    def rows(self, *, whole: bool) -> list[Row]:
        """Everything, or what changed since the last call."""
        rows = list(self.walk_rows() if whole else self._rows_of(self._changed or ()))
        self.forget_changes()
        return rows

    def walk_rows(self) -> Iterator[Row]:
        return self._rows_of(self.keys())

    def forget_changes(self) -> None:
        if self._changed:
            self._changed.clear()

    def restore(self, key: str, touched: float, data: bytes) -> None:
        """Rows must come oldest first."""
        self.values[key] = _Packed(touched, data)

    def keys(self) -> Iterable[str]:
        # Several times quicker than following the order of an OrderedDict.
        return chain(list(dict.keys(self.values)), self.table.walk() if self.table else ())

    def _rows_of(self, keys: Iterable[str]) -> Iterator[Row]:
        values, prefix = self.values, self.prefix
        for key in keys:
            if (value := values.get(key)) is not None:
                yield prefix + key, value.touched, packed(value)
            elif row := self.table and self.table.get(key):
                yield prefix + key, row[1], row[2]
            else:
                yield prefix + key, 0.0, None

    def _oldest_spilled(self) -> tuple[str, float] | None:
        while (oldest := self.table.oldest() if self.table else None) and oldest[0] in self.values:
            self.unspill([oldest[0]])
        return oldest

    def _expire(
        self,
        find_oldest: Callable[[], tuple[str, float] | None],
        before: float,
        now: float,
        keep: Keep | None,
    ) -> float:
        while oldest := find_oldest():
            key, touched = oldest
            if touched >= before:
                return touched
            if keep and keep(key) and (value := self.get(key)) is not None:
                self.put(key, value, now)
            else:
                self.remove(key)
        return inf


def packed(value: Stored) -> bytes:
    return value.data if type(value) is _Packed else encode(value)
