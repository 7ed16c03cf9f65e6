"""Archiver: copies a log into an archive, and resumes from the offsets in the archive."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING, TypeVar, cast

from normstream.schemas.errors import Unavailable
from normstream.schemas.json_values import digest
from normstream.sinks.archive import progress
from normstream.sinks.archive.errors import ArchiveError, Denied
from normstream.sinks.archive.hash_chain import Place, shard_name
from normstream.sinks.archive.line_encoder import LineEncoder
from normstream.sinks.archive.metrics import Metrics
from normstream.sinks.archive.segment import Segment
from normstream.sinks.archive.stores import Location, open_store
from normstream.sinks.archive.writer import Writer
from normstream.streams.feed import Feed, RawRecord, Shard
from normstream.streams.target import Target
from normstream.streams.telemetry.lag import Backlog, archive_backlog

if TYPE_CHECKING:
    from normstream.streams.kafka.feed import KafkaFeed
    from normstream.streams.telemetry.http_server import Monitor

FLUSH_BYTES = 16_000_000
FLUSH_SECONDS = 60.0
_POLL_SECONDS = 0.2
_BOUNDS_SECONDS = 5.0  # between reads of the log's first and last offsets
_WARN_SECONDS = 60.0
_MAX_BACKOFF = 15.0
_TRIES_FOR_ONCE = 4
T = TypeVar("T")

logger = logging.getLogger("normstream.archive")


class _Stopped(Exception):
    pass


class Archiver:
    """`flush` and `stop` may be called from any thread, and from a signal handler."""

    def __init__(
        self,
        target: Target,
        to: Location,
        *,
        anchor: Location | None = None,
        flush_bytes: int = FLUSH_BYTES,
        flush_seconds: float = FLUSH_SECONDS,
        redact: bool = True,
        kms_key: str | None = None,
        monitor: "Monitor | None" = None,
    ) -> None:
        self.written = 0  # records
        self.writer = Writer(open_store(to, kms_key), target, anchor)
        self._target, self._monitor = target, monitor
        self._flush_bytes, self._flush_seconds = flush_bytes, flush_seconds
        self._redacts = redact
        self._encoder = LineEncoder(target.keyring(), redact=redact, kafka=bool(target.kafka))
        self._metrics = Metrics(monitor.registry if monitor else None)
        self._segment = Segment({})
        self._feed: Feed | None = None
        self._bounds: dict[Shard, tuple[int, int]] = {}
        self._witnesses: dict[Shard, tuple[int, str]] = {}
        self._retention = inf
        self._estimated_lag: Backlog | None = None  # used while the archive can't be read
        self._bounds_at = self._warned_at = -inf
        self._once = self._started = self.was_stopped = self._flush_wanted = False

    def flush(self) -> None:
        """Asks for the records that are on the log now to be written at once."""
        self._flush_wanted = True

    def stop(self) -> None:
        """Makes `run` write what it has read, and return."""
        self.was_stopped = True

    async def run(self, *, once: bool = False) -> None:
        """With `once`, it archives what is on the log now, and gives up on a lasting outage."""
        self._once = once
        try:
            await self._retry(self._open)
            await self._retry(self._start)
            while not self.was_stopped:
                if once or self._flush_wanted:
                    self._flush_wanted = False
                    await self._drain()
                    if once:
                        break
                await self._poll()
            await self._write()
            await self._commit()
        except _Stopped:
            logger.warning("stopped in an outage; what is unwritten is still on the log")
        finally:
            if self._feed is not None:
                await self._feed.close()

    @property
    def _log(self) -> Feed:
        assert self._feed is not None
        return self._feed

    async def _open(self) -> None:
        try:
            await asyncio.to_thread(self.writer.open)
        except Unavailable as error:
            # Records expire during an outage too, so ask the log for the lag to warn of.
            if self._target.kafka is not None and not (self._once or isinstance(error, Denied)):
                with suppress(Unavailable):
                    self._retention, _ = await progress.retention(self._target)
                    self._estimated_lag = await archive_backlog(self._target)
            raise
        self._estimated_lag = None

    async def _start(self) -> None:
        # It joins no consumer group, because every archiver reads all the partitions.
        self._feed = self._feed or await self._target.open_feed(progress.STREAMS)
        await self._resume()
        try:
            self._retention, by_size = await progress.retention(self._target)
        except Unavailable as error:
            logger.warning("the log's retention is unknown, so it can't be warned of: %s", error)
        else:
            if by_size:
                logger.warning("retention.bytes is set, so records can be lost with no warning")
        self._started = True
        logger.info(
            "archiving", extra={"to": self.writer.store.url, "anchor": self.writer.anchors.url}
        )

    async def _resume(self) -> None:
        """Seeks to the last archived events. Reading them again shows that it is the same log."""
        segment = self._segment = Segment(self.writer.head.link.places)
        self._encoder.policies.clear()
        await self._refresh_bounds()
        starts = {shard: segment.place(shard).next for shard in self._bounds}
        self._witnesses = {}
        for shard, (first, end) in self._bounds.items():
            if self._target.kafka is not None:
                if starts[shard] > end:
                    raise self._other_log()
                if first == end:
                    self._note_loss(shard, end)  # the log is empty, so no read will show a gap
            witness = segment.place(shard).witness
            if witness and witness[0] >= first:
                if witness[0] >= end:
                    raise self._other_log()
                self._witnesses[shard], starts[shard] = witness, witness[0]
        await self._log.seek(starts)

    async def _refresh_bounds(self) -> None:
        self._bounds, self._bounds_at = await self._log.bounds(), time.monotonic()

    async def _drain(self) -> None:
        await self._retry(self._refresh_bounds)
        ends = {shard: end for shard, (first, end) in self._bounds.items() if end > first}
        last_read_at = time.monotonic()
        while not self.was_stopped:
            behind = any(self._segment.place(shard).next < end for shard, end in ends.items())
            # The last offsets may hold no record, so stop waiting once the log stays silent.
            if (
                behind or self._witnesses
            ) and time.monotonic() - last_read_at < 3 * _BOUNDS_SECONDS:
                last_read_at = time.monotonic() if await self._poll() else last_read_at
            elif await self._write():
                return
            else:
                last_read_at = time.monotonic()

    async def _poll(self) -> bool:
        items = await self._retry(lambda: self._log.read(_POLL_SECONDS))
        read_at, base = time.monotonic(), self._segment
        ends = cast("KafkaFeed", self._log).positions() if self._target.kafka else {}
        for item in items:
            shard = (item.stream, item.partition)
            if shard in self._witnesses:
                self._check_witness(shard, item)
            place = base.place(shard)
            if item.offset < place.next:
                continue
            if item.offset > place.next:
                if self._bounds_at < read_at:
                    await self._retry(self._refresh_bounds)
                self._note_loss(shard, item.offset)
            self._add(shard, place, item)
        # Pass the offsets that hold nothing to archive, such as a transaction's marker. Otherwise
        # they would look like a loss once retention has deleted them.
        for shard, end in ends.items():
            if end > base.place(shard).next:
                if self._bounds_at < read_at:
                    await self._retry(self._refresh_bounds)
                self._note_loss(shard, end)
                base.advance(shard, end)
        if time.monotonic() - self._bounds_at > _BOUNDS_SECONDS:
            await self._retry(self._refresh_bounds)
        waited = time.monotonic() - base.begun
        if base.size >= self._flush_bytes or waited >= self._flush_seconds:
            await self._write()
        self._update_metrics(None)
        return bool(items)

    def _add(self, shard: Shard, place: Place, item: RawRecord) -> None:
        line = self._encoder.line(item)
        self._segment.add(shard, line)
        if item.stream == "events":
            place.witness = (item.offset, _witness_of(item))
        if self._target.kafka is None:  # an embedded log's streams share one offset sequence
            for stream in progress.STREAMS:
                self._segment.place((stream, 0)).next = item.offset + 1

    def _note_loss(self, shard: Shard, next_read: int) -> None:
        place, kept_from = self._segment.place(shard), min(self._bounds[shard][0], next_read)
        if kept_from > place.next:
            at_start = not any(each.next for each in self._segment.base.values()) and not place.next
            about = {"shard": shard_name(*shard), "first": place.next, "last": kept_from - 1}
            if at_start:
                logger.warning("the log no longer holds its first records", extra=about)
            else:
                logger.error("the log dropped records before they were archived", extra=about)
                self._metrics.lost.inc(kept_from - place.next)
            self._segment.skip(shard, kept_from, at_start=at_start)

    def _check_witness(self, shard: Shard, item: RawRecord) -> None:
        offset, expected = self._witnesses[shard]
        if item.offset == offset and _witness_of(item) != expected:
            raise self._other_log()
        if item.offset >= offset:
            del self._witnesses[shard]

    async def _write(self) -> bool:
        """False if another archiver wrote first, so that some records must be read again."""
        segment, writer = self._segment, self.writer
        if segment.begun == inf and not segment.gaps:
            return True
        files = await asyncio.to_thread(segment.files)
        in_doubt = False

        def attempt() -> bool:
            nonlocal in_doubt
            if in_doubt:
                writer.catch_up()
            in_doubt = True
            # Try again after an erasure or an expiry: its link leaves the offsets unchanged.
            while writer.head.link.places == segment.base:
                writer.append(
                    files,
                    action="segment",
                    places=segment.places,
                    gaps=segment.gaps,
                    policies=self._encoder.policies,
                    redacted=self._redacts,
                )
            return writer.head.link.places == segment.places

        if not await self._retry(lambda: asyncio.to_thread(attempt)):
            logger.info("another archiver wrote first; going on from where it got to")
            await self._retry(self._resume)
            return False
        self._segment, self._encoder.policies = Segment(writer.head.link.places), {}
        self.written += segment.records
        for part, data in files:
            self._metrics.records.labels(part.stream).inc(part.records)
            self._metrics.bytes.inc(len(data))
        self._metrics.segments.inc()
        self._metrics.written_at.set_to_current_time()
        written = {"link": writer.head.link.number, "records": segment.records}
        logger.info("wrote a segment", extra=written)
        await self._commit()
        return True

    async def _commit(self) -> None:
        places = self.writer.head.link.places
        done = {s: places[shard_name(*s)].next for s in self._bounds if shard_name(*s) in places}
        try:
            if done:
                await progress.commit(self._target, done)
        except Unavailable as error:
            logger.warning("the log was not told how far it is archived: %s", error)

    async def _retry(self, work: Callable[[], Awaitable[T]]) -> T:
        """Retries with exponential backoff."""
        tries = 0
        while True:
            try:
                return await work()
            except Unavailable as error:
                tries += 1
                self._metrics.failures.inc()
                fatal = isinstance(error, Denied) and (self._once or not self._started)
                if fatal or (self._once and tries >= _TRIES_FOR_ONCE):
                    raise
                if self.was_stopped:
                    raise _Stopped from None
                logger.warning("nothing is lost, and it will be tried again: %s", error)
                until = time.monotonic() + min(0.25 * 2 ** min(tries, 10), _MAX_BACKOFF)
                if self._started:
                    with suppress(Unavailable):
                        await self._refresh_bounds()
                self._update_metrics(str(error))
                while time.monotonic() < until and not self.was_stopped:  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)

    def _update_metrics(self, last_error: str | None) -> None:
        written = self._segment.base
        lags = [
            max(end - written.get(shard_name(*shard), Place()).next, 0)
            for shard, (_, end) in self._bounds.items()
        ]
        lag = sum(lags) if self._target.kafka else max(lags, default=0)
        lag, oldest = self._estimated_lag or (lag, self._segment.oldest)
        age = max(time.time() - (oldest or inf), 0)
        self._metrics.lag.set(lag)
        self._metrics.age.set(age)
        self._metrics.retention.set(self._retention)
        if age > self._retention / 4 and time.monotonic() - self._warned_at > _WARN_SECONDS:
            self._warned_at = time.monotonic()
            left = {"age_seconds": round(age), "seconds_left": round(self._retention - age)}
            logger.warning("the log's retention will drop records that aren't archived", extra=left)
        if self._monitor is not None:
            self._monitor.beat(last_error)

    def _other_log(self) -> ArchiveError:
        return ArchiveError(
            f"the log does not hold the records with which {self.writer.store.url} ends, so it was "
            "replaced or put back to an earlier state; archive it to a new place"
        )


def _witness_of(item: RawRecord) -> str:
    # The content is left out, because an unkeyed digest would let someone guess it.
    return digest(f"{item.time!r} {item.caller}".encode())
