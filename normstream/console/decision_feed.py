"""Log consumer: follows new decisions, and searches older ones by conversation."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic

from normstream.console.counts import Counts, ObservedHalts
from normstream.console.recent import MAX_STEPS, Key, Recent, key_of
from normstream.console.recent_agents import RecentAgents
from normstream.console.rows import Row, rows_of
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.json_values import encode
from normstream.schemas.records import partition_of
from normstream.streams.feed import Feed, Positions, RawRecord, Shard
from normstream.streams.target import Target

HISTORY = 60_000  # offsets to read at start-up, and in each step of a search
_TAIL = 20_000  # offsets that a command reads
_SEARCH_SECONDS = 3.0
_REQUEST_SEARCH_SECONDS = 10.0
_FIRST_OFFSET = 1  # of an embedded log; on Kafka it is 0
_RETRY_SECONDS = 2.0
_BATCH_ROWS = 250  # rows to process before yielding to the event loop

logger = logging.getLogger("normstream")


class DecisionFeed:
    """`on_approval` is called when a request for approval has opened or closed."""

    def __init__(
        self,
        target: Target,
        recent: Recent,
        history: int = HISTORY,
        on_approval: Callable[[], None] = lambda: None,
    ) -> None:
        self.recent, self.counts = recent, Counts()
        self.recent_agents, self._observed_halts = RecentAgents(), ObservedHalts()
        self.last_error: str | None = None
        self.is_started = False  # true once it has caught up with the log
        self._target, self._history, self._on_approval = target, history, on_approval
        self._next: Positions = {}
        self._joined_late: set[Shard] = set()
        self._latest: dict[int, tuple[int, set[int]]] = {}
        self._searching = asyncio.Lock()

    async def run(self) -> None:
        while True:
            try:
                async with _decisions_of(self._target) as feed:
                    await self._follow(feed)
            except NormstreamError as error:
                if str(error) != self.last_error:
                    logger.warning("decisions can't be read, and will be tried again: %s", error)
                self.last_error = str(error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def search_earlier(self, key: Key) -> None:
        """Searches further back for a conversation, for a few seconds."""
        async with self._searching:
            known = self.recent.conversation(key)
            if known is not None and (known.whole or known.cut):
                return
            async with _decisions_of(self._target) as feed:
                bounds = await feed.bounds()
                ends = {shard: end for shard, (_, end) in bounds.items()}
                floors = dict(known.searched if known and known.searched else ends)
                found = list(known.steps.values()) if known else []
                partitions = {row.partition for row in found}
                deadline = monotonic() + _SEARCH_SECONDS
                while left := [
                    shard
                    for shard, floor in floors.items()
                    if floor > bounds[shard][0] and (not partitions or shard[1] in partitions)
                ]:
                    if monotonic() > deadline:
                        break
                    window = max(self._history // len(left), 1)
                    starts = {s: max(floors[s] - window, bounds[s][0]) for s in left}
                    await feed.seek(ends | starts)
                    named = b'"conversation":' + encode(key[1])
                    hits = await _search(feed, named, {shard: floors[shard] for shard in left})
                    found += (row for row in hits if key_of(row) == key)
                    floors |= starts
                    partitions |= {row.partition for row in found}
                    if sum(row.size for row in found) > self.recent.conversation_budget:
                        break
            self.recent.add_earlier(key, found, floors, whole=not left)

    async def find_request(self, approval: str) -> list[Row]:
        """The decisions on a request, from memory or else from a search of the log."""
        shard: Shard = "decisions", partition_of(approval) or 0
        if rows := self.recent.request(approval):
            return rows
        # The requests of one event have ids that start alike.
        named = b'"approval":' + encode(f"{approval.rpartition('-')[0]}-")[:-1]
        deadline = monotonic() + _REQUEST_SEARCH_SECONDS
        async with self._searching, _decisions_of(self._target) as feed:
            bounds = await feed.bounds()
            first, floor = bounds.get(shard, (0, 0))
            # The search goes backwards, so it meets the answer before the request.
            while floor > first and not any(row.head.verdict == "pending" for row in rows):
                if monotonic() > deadline:
                    if rows:
                        break
                    raise NormstreamError("this request is too old; the archive has it")
                start = max(floor - self._history, first)
                await feed.seek({s: end for s, (_, end) in bounds.items()} | {shard: start})
                for row in await _search(feed, named, {shard: floor}):
                    self.recent.add_to_request(row)
                floor, rows = start, self.recent.request(approval)
        return self.recent.request(approval)

    async def _follow(self, feed: Feed) -> None:
        bounds = await feed.bounds()
        for shard, (first, end) in bounds.items():
            if shard not in self._next:
                self._next[shard] = max(first, end - self._history // len(bounds))
                self.recent.whole &= self._next[shard] == first
                if self._next[shard] > _FIRST_OFFSET:  # some were skipped, or have left the log
                    self._joined_late.add(shard)
        await feed.seek(self._next)
        while True:
            self.last_error = None
            self.is_started |= all(self._next[s] >= end for s, (_, end) in bounds.items())
            items = await feed.read(1.0)
            for start in range(0, len(items), _BATCH_ROWS):
                self._take(items[start : start + _BATCH_ROWS])
                await asyncio.sleep(0)

    def _take(self, items: list[RawRecord]) -> None:
        rows = [row for row in rows_of(items) if self._is_new(row)]
        self._observed_halts.mark(rows)
        self.recent.add(rows)
        self.recent_agents.add(rows)
        self.counts.add(rows)
        if any(row.head.approval for row in rows):
            self._on_approval()
        for item in items:
            self._next[shard := (item.stream, item.partition)] = item.offset + 1
            if shard in self._joined_late:
                self._joined_late.remove(shard)
                self.counts.since = max(self.counts.since or 0, item.time)

    def _is_new(self, row: Row) -> bool:
        """Filters duplicates: after a failover, a worker publishes some decisions again."""
        head = row.head
        decided_at, offsets = self._latest.get(row.partition) or (-1, set())
        if head.decided_at > decided_at:
            self._latest[row.partition] = (head.decided_at, {head.offset})
        elif head.decided_at == decided_at and head.offset not in offsets:
            offsets.add(head.offset)
        else:
            return False
        return True


async def latest_rows(target: Target) -> list[Row]:
    """The end of the log's decisions, for a command that has not been following them."""
    async with _decisions_of(target) as feed:
        bounds = await feed.bounds()
        starts = {s: max(first, end - _TAIL // len(bounds)) for s, (first, end) in bounds.items()}
        await feed.seek(starts)
        ends = {shard: end for shard, (_, end) in bounds.items() if starts[shard] < end}
        return await _search(feed, b"", ends)


@asynccontextmanager
async def _decisions_of(target: Target) -> AsyncIterator[Feed]:
    feed = await target.open_feed(["decisions"])
    try:
        yield feed
    finally:
        with suppress(NormstreamError):
            await feed.close()


async def _search(feed: Feed, wanted: bytes, ends: dict[Shard, int]) -> list[Row]:
    """The last decisions before `ends` that contain these bytes."""
    found: list[Row] = []
    unfinished = set(ends)
    while unfinished:
        if not (items := await feed.read(2 * _SEARCH_SECONDS)):
            raise Unavailable("the log did not give its decisions in time")
        hits = []
        for item in items:
            if (shard := (item.stream, item.partition)) in unfinished:
                if item.offset < ends[shard] and wanted in item.data:
                    hits.append(item)
                if item.offset + 1 >= ends[shard]:
                    unfinished.remove(shard)
        found += rows_of(hits)
        del found[: -20 * MAX_STEPS]
    return found
