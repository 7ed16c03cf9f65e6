"""A producer that never gives up on a record. By default it is idempotent, and keeps their order.

librdkafka's idempotent producer has a costly habit. While five records of a partition are in flight
and another is queued, its thread spins until the broker answers. Each of the two options of
`BatchProducer` avoids that, for a busy stream of one kind.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, KafkaException, Producer

from normstream.schemas.errors import Unavailable
from normstream.streams.kafka.records import Headers
from normstream.streams.kafka.transport.admin import REQUEST_SECONDS
from normstream.streams.kafka.transport.blocking import close_client, on_thread
from normstream.streams.kafka.transport.connection import Brokers

_OVERHEAD = 200  # bytes that a queued record takes besides its value
_IDLE_SECONDS = 0.25  # between looks at the delivery reports, while none is expected
_REPORT_SECONDS = 0.05  # while nobody waits for one
_FLUSH_SECONDS = 0.002  # and while somebody does
_BURST_MS = 4  # time to hand a burst to the client, so that it leaves as one batch
_RETRY_SECONDS = 0.5
_METADATA_SECONDS = 1.0
_STALL_SECONDS = 2.0  # without an acknowledgement, after which it reports an error
_ORDERED = {
    "enable.idempotence": True,
    "enable.gapless.guarantee": True,  # no record is stored after one that was refused
}
# A broker serves a connection's requests one by one, so records lose little by sharing the next.
_UNORDERED = {"acks": "all", "max.in.flight": 2}

logger = logging.getLogger("normstream")


class _PartitionBuffer:
    """One partition's records, from the oldest that the broker has not acknowledged."""

    def __init__(self, topic: str, partition: int) -> None:
        self.topic, self.partition = topic, partition
        self.records: deque[tuple[bytes | None, bytes | None, Headers]] = deque()
        self.acknowledged = self.acknowledged_bytes = 0
        self.sent = 0  # records are numbered from 0, and the client has those before this one
        self.early: set[int] = set()  # acknowledged before an older record
        self.error: KafkaError | None = None  # once set, later reports don't count
        self.last_report: Any = None
        self.progress_at = time.monotonic()

    def on_delivery(self, number: int, error: KafkaError | None, message: Any) -> None:
        self.error = self.error or error
        if self.error is None:
            self.last_report = message
            self.early.add(number)
            while self.acknowledged in self.early:
                self.early.remove(self.acknowledged)
                self.acknowledged_bytes += _OVERHEAD + len(self.records.popleft()[1] or b"")
                self.acknowledged += 1


class BatchProducer:
    """Belongs to one event loop, but any thread may `put`.

    librdkafka retries by itself until a broker refuses a record for good. Then a new client sends
    all that is unacknowledged again.

    With an `interval`, records leave in bursts that are that many seconds apart, and only the
    loop's own thread may `put`. Unless it is `ordered`, a retry may repeat or reorder records.
    """

    def __init__(self, brokers: Brokers, *, interval: float = 0.0, ordered: bool = True) -> None:
        self.last_error: str | None = None  # why records are waiting
        self.clock_lead = 0.0  # how far the brokers' clock is ahead of this machine's
        self._brokers, self._interval, self._ordered = brokers, interval, ordered
        self._buffers: dict[tuple[str, int], _PartitionBuffer] = {}
        self._put_bytes = self._acknowledged_bytes = 0
        self._lock = threading.Lock()
        self._client: Any = None
        self._connection_error: KafkaError | None = None
        self._flushes: list[tuple[dict[_PartitionBuffer, int], asyncio.Future[None]]] = []
        self._wake = asyncio.Event()
        self._is_idle = True  # the last look found nothing to send or to acknowledge
        self._reporting: asyncio.Task[None] | None = None

    @property
    def size(self) -> int:
        """In bytes, of what is not acknowledged."""
        return self._put_bytes - self._acknowledged_bytes

    async def connect(self, first_topic: str | None = None) -> None:
        """Nothing is sent before this. Raises Unavailable.

        Name the `first_topic` if a record will follow at once, which then leaves sooner.
        """
        if self._reporting is None:
            await self._start_client(first_topic)
            self._reporting = asyncio.create_task(self._handle_reports())

    def put(
        self, topic: str, partition: int, key: bytes | None, value: bytes | None, headers: Headers
    ) -> None:
        with self._lock:
            buffer = self._buffers.get((topic, partition))
            if buffer is None:
                buffer = self._buffers[topic, partition] = _PartitionBuffer(topic, partition)
            buffer.records.append((key, value, headers))
            self._put_bytes += _OVERHEAD + len(value or b"")
            if not self._interval:
                self._send(buffer, key, value, headers)
            elif self._is_idle:
                self._wake.set()

    def flushed(self, topic: str | None = None) -> asyncio.Future[None]:
        """Done when all that has been put so far, or put on one topic, is acknowledged."""
        targets = {
            buffer: buffer.acknowledged + len(buffer.records)
            for buffer in list(self._buffers.values())
            if buffer.records and topic in (None, buffer.topic)
        }
        self._flushes.append((targets, done := asyncio.get_running_loop().create_future()))
        self._finish_flushes()
        if targets:
            self._wake.set()
        return done

    async def close(self, timeout: float) -> list[Headers]:
        """Returns the headers of the records that may not have arrived."""
        if self._reporting is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.flushed(), timeout)
            self._reporting.cancel()
        await self._stop_client()
        return [headers for buffer in self._buffers.values() for _, _, headers in buffer.records]

    def _send(
        self, buffer: _PartitionBuffer, key: bytes | None, value: bytes | None, headers: Headers
    ) -> None:
        if self._client is not None and buffer.error is None:
            report = partial(buffer.on_delivery, buffer.sent)
            buffer.sent += 1
            record = buffer.topic, value, key, buffer.partition, report
            try:
                if headers:
                    self._client.produce(*record, headers=headers)
                else:  # a keyword argument doubles the call's cost
                    self._client.produce(*record)
            except KafkaException as error:
                buffer.error = error.args[0]

    def _send_bursts(self) -> None:
        """Sends the records of each partition that has none in flight."""
        for buffer in self._buffers.values():
            if buffer.sent == buffer.acknowledged:
                for record in buffer.records:
                    self._send(buffer, *record)

    async def _start_client(self, first_topic: str | None = None) -> None:
        config = await self._brokers.config() | {
            **(_ORDERED if self._ordered else _UNORDERED),
            "message.timeout.ms": 0,  # never
            "request.timeout.ms": REQUEST_SECONDS * 1000,
            "linger.ms": _BURST_MS if self._interval else 0,
            "batch.size": 512 << 10,
            "message.max.bytes": 8 << 20,
            "queue.buffering.max.messages": 0,  # no limit, because callers watch `size`
            "queue.buffering.max.kbytes": (1 << 31) - 1,
            "error_cb": self._note_connection_error,
        }
        with self._brokers.failing_clearly():
            # The thread owns the client until it returns, so a cancelled start leaves none running.
            client = await on_thread(partial(_new_client, config, first_topic))
        with self._lock:
            self._client = client
            for buffer in self._buffers.values():
                buffer.error, buffer.sent, buffer.early = None, buffer.acknowledged, set()
            self._send_bursts()

    async def _stop_client(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client is not None:
            client.purge(blocking=False)
            for buffer in list(self._buffers.values()):  # so that its last reports change nothing
                buffer.error = KafkaError(KafkaError._PURGE_QUEUE)
            await close_client(client.close)

    def _note_connection_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # which does not say why
            self._connection_error = error

    async def _handle_reports(self) -> None:
        """Polls on a timer: a thread that woke for each report would cost more than the send."""
        loop = asyncio.get_running_loop()
        while True:
            timer = loop.call_later(self._seconds_to_next_look(), self._wake.set)
            await self._wake.wait()
            self._wake.clear()
            timer.cancel()
            was_empty = not self.size
            if (refusal := self._read_reports()) is not None:
                self._report(self._brokers.describe(refusal))
                await self._restart_client()
            elif self._interval:
                self._send_bursts()
            self._is_idle = was_empty and not self.size

    def _seconds_to_next_look(self) -> float:
        if self._flushes and self.last_error is None:
            return _FLUSH_SECONDS
        return _IDLE_SECONDS if self._is_idle else self._interval or _REPORT_SECONDS

    def _read_reports(self) -> KafkaError | None:
        """Returns the error, if the client can't go on."""
        refusal = None
        try:
            self._client.poll(0)
        except KafkaException as error:
            refusal = error.args[0]
        buffers, now = list(self._buffers.values()), time.monotonic()
        for buffer in buffers:
            if buffer.last_report is not None or not buffer.records or self._is_idle:
                buffer.progress_at = now
            if buffer.last_report is not None:
                kind, milliseconds = buffer.last_report.timestamp()
                if kind == TIMESTAMP_LOG_APPEND_TIME:
                    self.clock_lead = milliseconds / 1000 - time.time()
                buffer.last_report = self._connection_error = None
            refusal = refusal or buffer.error
        self._acknowledged_bytes = sum(buffer.acknowledged_bytes for buffer in buffers)
        self._finish_flushes()
        if not self.size:
            self.last_error = None
        elif refusal is None:
            if all(now - buffer.progress_at < _STALL_SECONDS for buffer in buffers):
                self.last_error = None
            elif self.last_error is None:
                self._report(self._brokers.describe(self._connection_error or TimeoutError()))
        return refusal

    async def _restart_client(self) -> None:
        await self._stop_client()
        while self._client is None:
            await asyncio.sleep(_RETRY_SECONDS)
            try:
                await self._start_client()
            except Unavailable as error:
                self._report(str(error))

    def _finish_flushes(self) -> None:
        for targets, done in self._flushes:
            if not done.done() and all(b.acknowledged >= n for b, n in targets.items()):
                done.set_result(None)
        self._flushes = [flush for flush in self._flushes if not flush[1].done()]

    def _report(self, error: str) -> None:
        if error != self.last_error:
            logger.warning("records wait to be sent: %s", error)
        self.last_error = error


def _new_client(config: dict[str, Any], first_topic: str | None) -> Any:
    """librdkafka asks for a producer id when metadata arrives, and otherwise only every 500 ms.

    The first answer closes the bootstrap connection, so only the next one finds a broker to ask.
    """
    client = Producer(config)
    if first_topic is not None:
        with suppress(KafkaException):
            for _ in range(2):
                client.list_topics(first_topic, timeout=_METADATA_SECONDS)
    return client
