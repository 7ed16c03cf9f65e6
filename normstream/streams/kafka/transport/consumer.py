"""A consumer with a bounded queue for each partition, so that a full one delays no other."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf
from time import monotonic
from typing import Any, Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from normstream.streams.kafka.records import Fetched, fetched_of
from normstream.streams.kafka.transport.admin import REQUEST_SECONDS, is_denial
from normstream.streams.kafka.transport.blocking import close_client
from normstream.streams.kafka.transport.connection import Brokers

BUFFER_BYTES = 16 << 20  # shared equally among the queues
_SMALLEST_QUEUE, _LARGEST_QUEUE = 256 << 10, 4 << 20
_OVERHEAD = 200  # bytes that a queued record takes besides its value
_AT_ONCE = 1000
_POLL_SECONDS = 0.05  # also how long `open` and `shut` may take to reach the client
_RETRY_SECONDS = 1.0
_MEASURE_SECONDS = 0.25
_GONE = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION)


async def consumer_config(brokers: Brokers, group: str | None = None) -> dict[str, Any]:
    """librdkafka needs a group's name even to read by hand. It only looks up its coordinator."""
    return await brokers.config() | {
        "group.id": group or "normstream.unused",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "isolation.level": "read_committed",
        "auto.offset.reset": "error",
        "check.crcs": True,
        # A partition can't join a fetch that is waiting at the broker, so keep the wait short.
        "fetch.wait.max.ms": 100,
        # The client's own queue is shared by all partitions, so keep it short too.
        "max.partition.fetch.bytes": 256 << 10,
        "fetch.max.bytes": 1 << 20,
        "queued.max.messages.kbytes": 512,
        "fetch.queue.backoff.ms": 2,
        "fetch.error.backoff.ms": 100,
    }


class Queue:
    """One partition's records that have been fetched and not yet taken."""

    def __init__(self, partition: int, offset: int) -> None:
        self.partition = partition
        self.position = offset  # the next to fetch; it passes markers and aborted records
        self.end = 0  # of the partition, as of a recent fetch
        self.size = 0  # in bytes
        self.messages: deque[Any] = deque()
        self.is_paused = False  # because it is full
        self.is_gone = False  # the position is not on the log
        self.is_at_end = False  # of the committed records, as of the last fetch
        self.error: KafkaError | None = None  # why the last fetch failed
        self.retry_at = 0.0

    @property
    def is_empty(self) -> bool:
        return not self.messages


class PartitionConsumer:
    """Reads chosen partitions of one topic. It belongs to one event loop.

    Records move only during `poll` and `fetch`. `arrived` gets each queue that has gained its first
    record or is gone. With `skips_gaps`, a position that has left the log moves to the log's start.
    """

    def __init__(
        self,
        config: dict[str, Any],
        topic: str,
        arrived: Callable[[Queue], None] = lambda _: None,
        *,
        skips_gaps: bool = False,
    ) -> None:
        self.queues: dict[int, Queue] = {}
        self._topic, self._arrived, self._skips_gaps = topic, arrived, skips_gaps
        self._client: Any = Consumer(config | {"enable.partition.eof": True})
        self._assigned: set[Queue] = set()  # what the client was last told to fetch
        self._fetching: dict[int, Queue] = {}  # those of them whose records are still wanted
        self._reassign_at = self._measure_at = 0.0
        self._limit = _LARGEST_QUEUE
        self._thread = ThreadPoolExecutor(1, "normstream-kafka-poll")
        self._waiting: Future[Any] | None = None  # a poll on that thread

    @classmethod
    async def connect(cls, brokers: Brokers, topic: str, **options: Any) -> Self:
        return cls(await consumer_config(brokers), topic, **options)

    @property
    def failure(self) -> KafkaError | None:
        return next((queue.error for queue in self.queues.values() if queue.error), None)

    def open(self, partition: int, offset: int = OFFSET_BEGINNING) -> Queue:
        self.shut(partition)
        queue = self.queues[partition] = Queue(partition, offset)
        return queue

    def shut(self, partition: int) -> None:
        self.queues.pop(partition, None)
        self._stop_fetching(partition)

    def take(self, queue: Queue, most: int) -> list[Fetched]:
        return list(map(fetched_of, self._pop(queue, most)))

    def take_containing(self, queue: Queue, text: bytes) -> list[Fetched]:
        """Empties the queue, and decodes only the records whose value contains `text`."""
        messages = self._pop(queue, len(queue.messages))
        return [fetched_of(each) for each in messages if text in (each.value() or b"")]

    def poll(self, timeout: float = 0.0) -> bool:
        """Fills the queues, and says whether anything came. It waits up to `timeout` for that."""
        if self._waiting is None:
            self._before_poll()
            first = self._client.poll(timeout)
        elif self._waiting.done():
            waited, self._waiting = self._waiting, None
            first = waited.result()
        else:
            return False
        if first is not None:
            self._distribute([first, *self._client.consume(_AT_ONCE, 0)])
        return first is not None

    async def fetch(self, timeout: float = _POLL_SECONDS) -> None:
        """Like `poll`, but waits a short while on a thread. Cancelling it loses nothing."""
        if self._waiting is None:
            self._before_poll()
            self._waiting = self._thread.submit(self._client.poll, timeout)
        try:
            await asyncio.wrap_future(self._waiting)
        finally:
            if self._waiting is not None and self._waiting.cancelled():
                self._waiting = None
        self.poll()

    async def close(self) -> None:
        def close() -> None:
            self._thread.shutdown()
            self._client.close()

        self.queues.clear()
        await close_client(close)

    def _pop(self, queue: Queue, most: int) -> list[Any]:
        messages = queue.messages
        taken = [messages.popleft() for _ in range(min(most, len(messages)))]
        queue.size -= sum(map(len, taken)) + _OVERHEAD * len(taken)
        if queue.is_paused and queue.size < self._limit // 2:
            queue.is_paused, self._reassign_at = False, 0.0
        return taken

    def _distribute(self, messages: list[Any]) -> None:
        fetching, limit = self._fetching, self._limit
        for message in messages:
            if (queue := fetching.get(message.partition())) is None:
                continue
            if (error := message.error()) is not None:
                self._handle_event(queue, error, message.offset())
                continue
            queue.messages.append(message)
            queue.position, queue.error, queue.is_at_end = message.offset() + 1, None, False
            queue.size += len(message) + _OVERHEAD
            if len(queue.messages) == 1:
                self._arrived(queue)
            if queue.size >= limit:
                queue.is_paused = True
                self._stop_fetching(queue.partition)

    def _handle_event(self, queue: Queue, error: KafkaError, offset: int) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            queue.position, queue.error, queue.is_at_end = max(queue.position, offset), None, True
            return
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:  # the group is not used
            return
        # Fetch again from our own position: the client would go on past a batch that it can't read.
        self._stop_fetching(queue.partition)
        if error.code() not in _GONE:
            queue.error, queue.retry_at = error, monotonic() + _RETRY_SECONDS
        elif self._skips_gaps:
            queue.position = OFFSET_BEGINNING
        else:
            queue.is_gone = True
            self._arrived(queue)

    def _stop_fetching(self, partition: int) -> None:
        self._fetching.pop(partition, None)
        self._reassign_at = 0.0

    def _before_poll(self) -> None:
        """The client serves one thread at a time, so it is used only between polls."""
        now = monotonic()
        if now >= self._reassign_at:
            self._reassign(now)
        if now >= self._measure_at:
            self._measure_at = now + _MEASURE_SECONDS
            for queue in self._assigned:
                _, end = self._client.get_watermark_offsets(self._place(queue), cached=True)
                queue.end = max(end, queue.position)

    def _reassign(self, now: float) -> None:
        """Unassigning makes the client drop what it holds, so no stale record arrives later."""
        stopped = self._assigned.difference(self._fetching.values())
        idle = [
            queue
            for queue in self.queues.values()
            if not (queue.partition in self._fetching or queue.is_paused or queue.is_gone)
        ]
        started = [queue for queue in idle if queue.retry_at <= now]
        if stopped:
            self._client.incremental_unassign([self._place(queue) for queue in stopped])
        if started:
            self._client.incremental_assign([self._place(queue) for queue in started])
        self._fetching |= {queue.partition: queue for queue in started}
        self._assigned = set(self._fetching.values())
        self._reassign_at = min((q.retry_at for q in idle if q.retry_at > now), default=inf)
        share = BUFFER_BYTES // (len(self.queues) or 1)
        self._limit = max(_SMALLEST_QUEUE, min(share, _LARGEST_QUEUE))

    def _place(self, queue: Queue) -> TopicPartition:
        return TopicPartition(self._topic, queue.partition, queue.position)


async def read_batches(
    brokers: Brokers, topic: str, ends: dict[int, int]
) -> AsyncGenerator[list[Fetched]]:
    """Each partition's committed records before its offset in `ends`. Raises Unavailable."""
    consumer = await PartitionConsumer.connect(brokers, topic, skips_gaps=True)
    try:
        for partition in ends:
            consumer.open(partition)
        deadline = monotonic() + REQUEST_SECONDS
        while consumer.queues:
            with brokers.failing_clearly():
                await consumer.fetch()
                require_readable(consumer, deadline)
            for queue in list(consumer.queues.values()):
                end = ends[queue.partition]
                if batch := consumer.take(queue, len(queue.messages)):
                    yield [record for record in batch if record.offset < end]
                    deadline = monotonic() + REQUEST_SECONDS
                if queue.position >= end or queue.is_at_end:
                    consumer.shut(queue.partition)
    finally:
        await consumer.close()


async def read_topic(brokers: Brokers, topic: str, partitions: int) -> list[Fetched]:
    """Every committed record that the topic holds now. Each partition's are in order."""
    async with brokers.admin() as admin:
        found = await admin.end_offsets([(topic, number) for number in range(partitions)])
    ends = {number: end for (_, number), end in found.items() if end}
    return [record async for batch in read_batches(brokers, topic, ends) for record in batch]


def require_readable(consumer: PartitionConsumer, deadline: float) -> None:
    """Raises one of FAILURES if access is denied, or once the monotonic `deadline` has passed."""
    failure, is_late = consumer.failure, monotonic() > deadline
    if failure is not None and (is_late or is_denial(failure)):
        raise KafkaException(failure)
    if is_late:
        raise TimeoutError
