"""The output publisher: it sends what a worker's engines produce to the topics."""

import asyncio
import logging
import time

from normstream.engine.io import ApprovalClosed, DecisionOutput, LogEntry, Outgoing
from normstream.schemas.records import Approval, Control, ListPart, Record, Rejection, Tick
from normstream.schemas.wire import encode_record
from normstream.streams.kafka.records import Headers, headers_of, key_of, partition_for
from normstream.streams.kafka.topics import MAX_VALUE_BYTES, Topics
from normstream.streams.kafka.transport.batch_producer import BatchProducer
from normstream.streams.kafka.transport.connection import Brokers
from normstream.streams.kafka.worker.metrics import Metrics
from normstream.streams.signing import Keyring

_BULK_SECONDS = 0.04  # between bursts of decisions, each of which costs a request for a partition
_KEPT_OF_UNREADABLE = 2_000_000

logger = logging.getLogger("normstream")


class OutputPublisher:
    """A reply is sent before its decision is stored, since any owner makes the same decision."""

    def __init__(
        self,
        brokers: Brokers,
        topics: Topics,
        counts: dict[str, int],
        keyring: Keyring,
        metrics: Metrics,
    ) -> None:
        self.keyring, self.metrics = keyring, metrics
        self.partitions = counts[topics.events]
        self.reply_partitions = counts[topics.replies]
        self.brokers, self.events_topic, self._topics = brokers, topics.events, topics
        # Separate producers, so that what somebody waits for never queues behind decisions.
        self._urgent = BatchProducer(brokers)
        self._bulk = BatchProducer(brokers, interval=_BULK_SECONDS)
        # A caller has only one final reply, and ignores whatever comes after it.
        self._replies = BatchProducer(brokers, ordered=False)
        self._producers = (self._urgent, self._replies, self._bulk)
        self._after_approvals: set[asyncio.Task[None]] = set()

    @property
    def size(self) -> int:
        return self._urgent.size + self._replies.size + self._bulk.size

    @property
    def last_error(self) -> str | None:
        return self._urgent.last_error or self._replies.last_error or self._bulk.last_error

    @property
    def is_holding_replies(self) -> bool:
        return bool(self._after_approvals)

    def log_time(self) -> float:
        """The brokers' clock, by which deadlines fall."""
        return time.time() + self._bulk.clock_lead

    async def connect(self) -> None:
        await asyncio.gather(*(producer.connect() for producer in self._producers))

    async def flushed(self) -> None:
        if self._after_approvals:
            await asyncio.wait(self._after_approvals)
        await asyncio.gather(*(producer.flushed() for producer in self._producers))

    async def close(self) -> None:
        await asyncio.gather(*(producer.close(1) for producer in self._producers))

    def decision(self, output: DecisionOutput, data: bytes) -> None:
        key = output.decision.conversation.encode()
        if self._fits(data, "decision"):
            self._bulk.put(self._topics.decisions, output.partition, key, data, [])

    def reply(self, caller: str, data: bytes, headers: Headers) -> None:
        number = caller.partition(".")[0]
        if number.isdecimal() and self._fits(data, "reply"):
            partition = int(number) % self.reply_partitions
            self._replies.put(self._topics.replies, partition, caller.encode(), data, headers)

    def approvals(
        self, changes: list[Approval | ApprovalClosed], replies: list[tuple[str, bytes, Headers]]
    ) -> None:
        """The replies wait, so that whoever hears of a request finds it listed."""
        topic = self._topics.approvals
        for each in changes:
            data = encode_record(each) if isinstance(each, Approval) else None
            if data is None or self._fits(data, "request for approval"):
                self._urgent.put(topic, 0, each.id.encode(), data, [])
        task = asyncio.create_task(self._reply_after(self._urgent.flushed(topic), replies))
        self._after_approvals.add(task)
        task.add_done_callback(self._after_approvals.discard)

    def rejection(self, rejection: Rejection, original: bytes | None = None) -> None:
        headers = [] if original is None else [("original", original[:_KEPT_OF_UNREADABLE])]
        data = encode_record(rejection)
        self._bulk.put(self._topics.rejections, rejection.partition, None, data, headers)
        cause = "forged" if rejection.forged else "stale" if original is None else "unreadable"
        self.metrics.rejections.labels(cause).inc()

    def sign_and_append(self, record: Outgoing, partition: int) -> None:
        signed = self.keyring.sign(record)
        self.append(signed, partition_for(signed, self.partitions, partition))

    def forward(self, entry: LogEntry, partition: int, home: int) -> None:
        """The copy has the event's id filled in, so forwarding it twice charges it once."""
        headers = headers_of(entry.purpose, entry.caller, entry.replay)
        headers.append(("origin", f"{partition}-{entry.offset}".encode()))
        self._put(entry.record, entry.data, home, headers)
        self.metrics.forwarded.inc()

    def append(self, record: Outgoing | Control | ListPart | Tick, partition: int) -> None:
        self._put(record, encode_record(record), partition, [])

    def propose(self, data: bytes, headers: Headers) -> None:
        self._urgent.put(self._topics.control, 0, None, data, headers)

    def _put(self, record: Record, data: bytes, partition: int, headers: Headers) -> None:
        key = key_of(record)
        if self._fits(data, record.kind):
            encoded = None if key is None else key.encode()
            self._urgent.put(self._topics.events, partition, encoded, data, headers)

    def _fits(self, data: bytes, what: str) -> bool:
        """The broker always refuses a larger record, which would block those queued behind it."""
        if len(data) > MAX_VALUE_BYTES:
            logger.error(
                "a %s of %d bytes is too large for Kafka, and is left out", what, len(data)
            )
            return False
        return True

    async def _reply_after(
        self, stored: asyncio.Future[None], replies: list[tuple[str, bytes, Headers]]
    ) -> None:
        await stored
        for reply in replies:
            self.reply(*reply)
