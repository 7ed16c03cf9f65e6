"""SQLite feed. The log has one partition, so one member of a group reads at a time."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from normstream.schemas.event import new_id
from normstream.streams.embedded import retention
from normstream.streams.embedded.sqlite_log import STREAMS, SqliteLog, opened
from normstream.streams.feed import ARCHIVER, Positions, RawRecord, Shard, Start, Stream

_BATCH = 1000
_POLL_SECONDS = 0.02
_LEASE_SECONDS = 6.0
T = TypeVar("T")


class SqliteFeed:
    def __init__(
        self,
        path: str | os.PathLike[str],
        streams: Sequence[Stream],
        group: str | None,
        start: Start | Positions,
    ) -> None:
        self._log = SqliteLog(path, create=False)
        self._thread = ThreadPoolExecutor(1, "normstream-feed")
        self._group, self._member = group, new_id()
        self._start = self._log.last() + 1 if start == "latest" else 0
        if isinstance(start, dict):
            self._start = min(start.values(), default=0)
        self._next = {STREAMS.index(stream): self._start for stream in streams}
        self._sought = False
        self._leased_until = 0.0

    async def read(self, timeout: float) -> list[RawRecord]:
        give_up = time.monotonic() + timeout
        while True:
            items = await self._run(self._read)
            if items or time.monotonic() >= give_up:
                return items
            await asyncio.sleep(_POLL_SECONDS)

    async def seek(self, positions: Positions) -> None:
        self._next.update(_by_stream(positions))
        self._sought = True

    async def commit(self, positions: Positions) -> None:
        await self._run(lambda: self._commit(_by_stream(positions)))

    async def bounds(self) -> dict[Shard, tuple[int, int]]:
        return await self._run(self._bounds)

    async def close(self) -> None:
        await self._run(self._leave)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            raise self._log.failure(error) from None

    def _read(self) -> list[RawRecord]:
        items: list[RawRecord] = []
        while not items and self._has_turn():
            rows = self._log.read(min(self._next.values()) - 1, self._next, _BATCH)
            if not rows:
                break
            items = [
                RawRecord(
                    STREAMS[stream], 0, position, when, data, purpose or "check", caller, replay
                )
                for position, stream, when, data, purpose, caller, replay in rows
                if data is not None and position >= self._next[stream]
            ]
            self._next = {stream: max(at, rows[-1][0] + 1) for stream, at in self._next.items()}
        return items

    def _has_turn(self) -> bool:
        now = time.monotonic()
        if self._group is None or now < self._leased_until - _LEASE_SECONDS / 2:
            return True
        if not self._log.lease(retention.lease_of(self._group), self._member, _LEASE_SECONDS):
            self._leased_until = 0.0
            return False
        if not self._leased_until and not self._sought:
            committed = self._log.cursors(self._group)
            self._next = {stream: committed.get(stream, self._start) for stream in self._next}
        self._leased_until = now + _LEASE_SECONDS
        return True

    def _commit(self, positions: dict[int, int]) -> None:
        if self._group is None:
            return
        # The streams share one numbering, so a quiet one is read up to its next record.
        known = dict.fromkeys(self._next, self._start) | self._log.cursors(self._group) | positions
        end = self._log.last() + 1
        self._log.save_cursors(
            self._group, {s: self._first_of(s, known[s], end) for s in self._next}
        )
        if self._group == ARCHIVER:
            retention.prune_behind_archiver(self._log)

    def _first_of(self, stream: int, start: int, end: int) -> int:
        query = "SELECT position FROM records WHERE position >= ? AND stream = ? LIMIT 1"
        found = self._log.execute(query, (start, stream)).fetchall()
        return min(found[0][0], end) if found else end

    def _bounds(self) -> dict[Shard, tuple[int, int]]:
        first = self._log.first()
        query = "SELECT position + 1 FROM records WHERE stream = ? ORDER BY position DESC LIMIT 1"
        ends = {stream: self._log.execute(query, (stream,)).fetchall() for stream in self._next}
        return {(STREAMS[s], 0): (first, end[0][0] if end else first) for s, end in ends.items()}

    def _leave(self) -> None:
        if self._leased_until:
            with suppress(sqlite3.Error):  # the lease runs out anyway
                self._log.end_leases(self._member)
        self._log.close()


def committed(path: str | os.PathLike[str], named: str) -> dict[str, Positions]:
    with opened(path) as log:
        groups = log.groups()
    return {name: {("decisions", 0): at} for name, at in groups.items() if name.startswith(named)}


def positions_at(
    path: str | os.PathLike[str], when: float, stream: Stream = "decisions"
) -> Positions:
    query = "SELECT position + 1 FROM records WHERE time < ? ORDER BY position DESC LIMIT 1"
    with opened(path) as log:
        found = log.execute(query, (when,)).fetchall()
    return {(stream, 0): found[0][0] if found else 0}


def _by_stream(positions: Positions) -> dict[int, int]:
    return {STREAMS.index(stream): position for (stream, _), position in positions.items()}
