"""Read-ahead buffer: parses a shard's history in batches, early if the shard has to wait anyway."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from zlib import crc32

from normstream.audit.backtesting.archive_order import HistoryEntry
from normstream.schemas.event import KINDS, MAX_EVENT_BYTES, Event

_BATCH = 32  # records; a wait may end meanwhile, so a batch must be brief
_MOST_BYTES, _ENTRY_BYTES = 4 << 20, 1000  # the second is what any record takes besides its text
_read_event = Event.__pydantic_validator__.validate_json


class ReadAhead:
    """Marks the entries of this shard's conversations, and parses their events."""

    def __init__(self, entries: Iterator[HistoryEntry], shard: int, shards: int) -> None:
        self._entries, self._shard, self._shards = entries, shard, shards
        self._ready: deque[tuple[list[HistoryEntry], int]] = deque()
        self._bytes = 0

    def __iter__(self) -> Iterator[HistoryEntry]:
        while self._ready or self.fill():
            batch, size = self._ready.popleft()
            self._bytes -= size
            yield from batch

    def fill(self) -> bool:
        """Reads one more batch. False if the buffer is full or the history has ended."""
        if self._bytes >= _MOST_BYTES or not (batch := list(islice(self._entries, _BATCH))):
            return False
        shard, shards, size = self._shard, self._shards, _ENTRY_BYTES * len(batch)
        for entry in batch:
            line = entry.line
            size += len(line.record)
            if shards == 1 or crc32((line.conversation or "").encode()) % shards == shard:
                entry.is_own = True
                if line.kind in KINDS:
                    _parse_event(entry)
        self._ready.append((batch, size))
        self._bytes += size
        return True


def _parse_event(entry: HistoryEntry) -> None:
    """It sets no event if that was refused at the time, or its tokens took it past a limit."""
    entry.data = entry.line.record.encode()
    try:
        entry.event = _read_event(entry.data) if len(entry.data) <= MAX_EVENT_BYTES else None
    except ValueError:
        entry.event = None
