"""A round-robin scheduler for a worker's partitions, and the offsets that record their progress."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from time import perf_counter, thread_time
from typing import Any

from normstream.streams.kafka.topics import Topics
from normstream.streams.kafka.transport.admin import Admin, Commit
from normstream.streams.kafka.transport.consumer import PartitionConsumer, Queue
from normstream.streams.kafka.worker.checkpoint_store import LogPosition

_SLICE_SECONDS = 0.004
_BATCH_SECONDS = 0.002  # so that one batch never delays other partitions for long
_MAX_BATCH = 32  # records; few enough to stay in the CPU cache until they are encoded
# How long the event loop may be blocked to wait for a record, which saves a switch of threads.
_SHORT_WAIT_SECONDS = 0.002
_LONG_WAIT_SECONDS = 0.02  # if nothing else is under way
_LOOPS_BETWEEN = 10  # other tasks need several rounds of the loop, and get these between slices

Turn = tuple[Queue, int]  # a queue, and how many records to take from it


def _weighted_cpu_time() -> float:
    """Seconds, of which those off the processor count a quarter.

    By the wall clock alone, a worker that is short of CPU would take ever smaller batches.
    """
    return (3 * thread_time() + perf_counter()) / 4


class PartitionScheduler:
    def __init__(self, config: dict[str, Any], admin: Admin, topics: Topics) -> None:
        # A partition that is opened or resumed waits this long for the fetch in flight.
        config = config | {"fetch.wait.max.ms": 50}
        self.fetcher = PartitionConsumer(config, topics.events, self._make_ready)
        self.second_fetcher = PartitionConsumer(config, topics.events)  # for reading ahead
        self._admin, self._topics = admin, topics
        # The queues that have records, each with whether its last slice was too short for it.
        self._ready: OrderedDict[Queue, bool] = OrderedDict()
        self._preempted: Queue | None = None  # it was served last, and has more
        self._batch_sizes: dict[int, int] = {}  # by partition; each adapts to its records' cost

    async def wait(self, has_other_work: Callable[[], bool] = lambda: True) -> None:
        """Until some partition has records, and the loop has had time for its other work."""
        if self._ready or self._preempted:
            await _let_others_run()
            self.fetcher.poll()
        elif not self._block(_SHORT_WAIT_SECONDS):
            await _let_others_run()
            if not has_other_work():
                self._block(_LONG_WAIT_SECONDS)
        if self._preempted is not None:  # it goes behind those that have come meanwhile
            self._ready[self._preempted] = True
            self._ready.move_to_end(self._preempted)
            self._preempted = None
        while not self._ready:
            await self.fetcher.fetch()

    def turns(self) -> Iterator[Turn]:
        """Batches from each ready queue until it is empty, for one time slice in all."""
        now = _weighted_cpu_time()
        until, sizes = now + _SLICE_SECONDS, self._batch_sizes
        while self._ready:
            queue, _ = self._ready.popitem(last=False)
            while self.fetcher.queues.get(number := queue.partition) is queue:
                count = min(size := sizes.get(number, 1), len(queue.messages))
                yield queue, count
                started, now = now, _weighted_cpu_time()
                fitting = int(count * _BATCH_SECONDS / max(now - started, 1e-6))
                sizes[number] = max(1, min(fitting, 2 * size, _MAX_BATCH))
                has_more = queue.is_gone or not queue.is_empty
                if now > until:
                    self._preempted = queue if has_more else None
                    return
                if not has_more:
                    break
            if next(iter(self._ready.values()), False):
                return  # the next has a backlog, so it gets a slice of its own

    async def survey(self, number: int) -> tuple[int, int, LogPosition]:
        """The first offset that is kept, the end, and how far the output is known to be stored."""
        partition, published = (self._topics.events, number), LogPosition()
        commit = (await self._admin.committed(self._topics.progress, [partition])).get(partition)
        # Without our metadata it was set by hand, and says nothing of what was published.
        if commit and commit.metadata.isdecimal():
            published = LogPosition(commit.offset, 0.0, int(commit.metadata))
        return *(await self._admin.watermarks([partition]))[partition], published

    async def commit(self, number: int, position: LogPosition) -> None:
        commit = Commit(position.next, str(position.forged))
        await self._admin.commit(self._topics.progress, {(self._topics.events, number): commit})

    async def close(self) -> None:
        await asyncio.gather(self.fetcher.close(), self.second_fetcher.close())

    def _make_ready(self, queue: Queue) -> None:
        self._ready.setdefault(queue, False)

    def _block(self, seconds: float) -> bool:
        """Returns whether records came. A poll also ends at the news that a partition has none."""
        until = perf_counter() + seconds
        while not self._ready and self.fetcher.poll(max(until - perf_counter(), 0)):
            pass
        return bool(self._ready)


async def _let_others_run() -> None:
    for _ in range(_LOOPS_BETWEEN):
        await asyncio.sleep(0)
