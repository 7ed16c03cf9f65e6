"""Task manager: restores, runs and closes the task of each partition that a worker owns."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from math import inf
from time import monotonic

from normstream.engine.engine import VERSION
from normstream.judges.dispatcher import Answerer
from normstream.schemas.errors import NormstreamError
from normstream.schemas.records import Control
from normstream.streams.kafka.transport.connection import FAILURES
from normstream.streams.kafka.worker.checkpoint_store import CheckpointStore, LogPosition, StateLost
from normstream.streams.kafka.worker.checkpointer import Checkpointer, require_no_loss, restore
from normstream.streams.kafka.worker.control_copier import ControlCopier
from normstream.streams.kafka.worker.migration import upgrade
from normstream.streams.kafka.worker.partition_task import PartitionTask
from normstream.streams.kafka.worker.publisher import OutputPublisher
from normstream.streams.kafka.worker.read_ahead import ReadAhead
from normstream.streams.kafka.worker.scheduler import PartitionScheduler, Turn

_MAX_UNSENT = 32 << 20  # bytes of unsent output, beyond which processing pauses
_ACCEPT_LOSS_HINT = (
    "to go on from what is left, forgetting the rest, start workers with --accept-loss"
)

_WORKLOAD_SECONDS = 2.0  # counting takes time in proportion to the open requests and halts

logger = logging.getLogger("normstream")


class TaskManager:
    """Tasks keep running during a rebalance, since two owners make the same decisions."""

    write: Callable[[int, Mapping[str, bytes | None]], Awaitable[None]]  # to Faust's table

    def __init__(
        self,
        scheduler: PartitionScheduler,
        publisher: OutputPublisher,
        answerer: Answerer,
        changes: Mapping[int, Control],
        *,
        checkpoint_interval: float,
        accept_loss: bool,
        state_memory: int,
    ) -> None:
        self.running: dict[int, PartitionTask] = {}
        self.stopped: dict[int, str] = {}  # the reason for each
        self.failure: BaseException | None = None  # ends the worker
        self._scheduler, self._publisher, self._answerer = scheduler, publisher, answerer
        self._fetcher, self._changes = scheduler.fetcher, changes
        self._copier = ControlCopier(changes, publisher)
        self._read_ahead = ReadAhead(scheduler.second_fetcher)
        self._interval, self._accept_loss = checkpoint_interval, accept_loss
        self._state_memory = state_memory  # bytes, for all partitions together
        self._assigned: set[int] = set()
        self._measured: set[int] = set()
        self._workloads_due = 0.0
        self._checkpointers: dict[int, Checkpointer] = {}
        self._opening: dict[int, asyncio.Task[None]] = {}
        self._closing = False

    def holds(self, partition: int) -> bool:
        return partition in self.running or partition in self._opening

    def assigned(self, partitions: set[int]) -> None:
        for number in self._assigned - partitions:
            self._drop(number)
        self._assigned, self.stopped = partitions, {}
        logger.info("partitions assigned", extra={"partitions": sorted(partitions)})

    def recovered(self, partition: int, records: Mapping[str, bytes]) -> None:
        if not self._closing:
            self._opening[partition] = asyncio.create_task(self._open(partition, records))

    async def turns(self, is_joining: Callable[[], bool]) -> Iterable[Turn]:
        await self._scheduler.wait(lambda: is_joining() or self._has_other_work())
        while self._publisher.size > _MAX_UNSENT or self._closing:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return self._scheduler.turns()

    def decide(self, turns: Iterable[Turn]) -> None:
        """Never awaits, so that no partition is dropped or opened in the middle of it."""
        count, oldest = 0, inf
        for number in () if self._closing else self._read_ahead.partitions:
            try:
                self._read_ahead.poll(self.running[number])
            except Exception as error:
                self._fail(number, error)
        for queue, size in () if self._closing else turns:
            task = self.running[queue.partition]
            try:
                if batch := self._fetcher.take(queue, size):
                    task.process(batch)
                    count, oldest = count + len(batch), min(oldest, batch[0].timestamp)
                elif queue.is_gone:
                    raise StateLost(
                        f"offset {queue.position} left the events topic before it was read"
                    )
            except Exception as error:
                self._fail(task.number, error)
                if self._closing:
                    break
        if count:
            self._publisher.metrics.records.inc(count)
            self._publisher.metrics.delay.observe(self._publisher.log_time() - oldest / 1000)

    def copy_changes(self) -> None:
        for task in self.running.values():
            task.tick()

    def tick(self) -> None:
        for number, task in list(self.running.items()):
            # A transaction's marker takes an offset, so the last record may be short of the end.
            queue = self._fetcher.queues[number]
            if task.is_recovering and queue.is_empty and queue.position >= task.end:
                try:
                    task.finish_recovery()
                except StateLost as error:
                    self._stop(number, error)
                    continue
            if queue.is_empty:
                task.skip_to(queue.position)
            has_backlog = not queue.is_empty and task.needs_read_ahead(self._changes)
            self._read_ahead.update(task, is_needed=has_backlog)
        self.copy_changes()
        for checkpointer in self._checkpointers.values():
            checkpointer.maybe_checkpoint()

    def save_again(self) -> None:
        """For when the checkpoints topic has been made again, and state is only in memory."""
        for checkpointer in self._checkpointers.values():
            checkpointer.save_again()

    def not_ready_reason(self) -> str | None:
        if self.stopped:
            return "; ".join(f"partition {n} is stopped: {why}" for n, why in self.stopped.items())
        if self._fetcher.failure:
            return f"events can't be read: {self._fetcher.failure.str()}"
        if unsaved := sorted(n for n, each in self._checkpointers.items() if each.is_unsaved):
            return f"partitions {unsaved} have lost their checkpoints, and are saving new ones"
        late = [n for n in self._assigned if n not in self.running or self.running[n].is_recovering]
        return f"partitions {sorted(late)} are recovering" if late else None

    def measure(self) -> None:
        metrics, running = self._publisher.metrics, self.running
        deciding = sum(not task.is_recovering for task in running.values())
        metrics.partitions.labels("deciding").set(deciding)
        metrics.partitions.labels("stopped").set(len(self.stopped))
        metrics.partitions.labels("recovering").set(
            len(self._assigned) - deciding - len(self.stopped)
        )
        metrics.unsent.set(self._publisher.size)
        if self._measured != running.keys():
            self._measured = set(running)
            metrics.lag.clear()
            metrics.entries.clear()
        for number, task in running.items():
            metrics.lag.labels(number).set(max(self._fetcher.queues[number].end - task.next, 0))
            metrics.entries.labels(number).set(task.engine.entries + task.ledger.engine.entries)
        if monotonic() >= self._workloads_due:
            self._workloads_due = monotonic() + _WORKLOAD_SECONDS
            metrics.workloads = [task.engine.workload() for task in running.values()]
        metrics.policy.clear()
        policies = (each.engine.policy for each in running.values())
        for name, count in Counter(policy.hash for policy in policies if policy).items():
            metrics.policy.labels(name).set(count)

    async def close(self) -> None:
        """Stops deciding, and leaves a clean checkpoint of each partition."""
        self._closing = True
        for opening in self._opening.values():
            opening.cancel()
        for task in self.running.values():
            task.close()
        await asyncio.gather(
            *(checkpointer.finish() for checkpointer in self._checkpointers.values())
        )

    def _has_other_work(self) -> bool:
        """Whether anything is under way that a blocked event loop would hold up."""
        return (
            bool(self._opening)
            or self._publisher.is_holding_replies
            or any(task.is_asking for task in self.running.values())
            or any(each.is_writing for each in self._checkpointers.values())
        )

    async def _open(self, number: int, records: Mapping[str, bytes]) -> None:
        try:
            await self._restore(number, records)
        except Exception as error:
            del self._opening[number]
            self._stop(number, error)
        else:
            del self._opening[number]

    async def _restore(self, number: int, records: Mapping[str, bytes]) -> None:
        started, place = monotonic(), {"partition": number}
        store = CheckpointStore(records, partial(self.write, number))
        # On a thread, so that the worker's other partitions keep running.
        restoring = asyncio.to_thread(restore, number, store, records, self._memory_budget)
        (engine, ledger), (first, end, published) = await asyncio.gather(
            restoring, self._watermarks(number)
        )
        start = store.last.mark if store.last else LogPosition()
        try:
            require_no_loss(store, published, first, end, ledger.next)
        except StateLost as error:
            if not self._accept_loss:
                raise
            logger.error("going on after a loss: %s", error, extra=place)
            store.start_over()
            known = max(first, published.next, start.next if start.next <= end else 0)
            start = published = LogPosition(known if known <= end else first, 0.0, start.forged)
            ledger.restart_at(start.next)
        if engine.version < VERSION:
            logger.info("upgrading the partition's state", extra=place)
            brokers, events = self._publisher.brokers, self._publisher.events_topic
            await upgrade(engine, brokers, events, number, min(start.next, end))
        if store.last and not store.has_ledger:
            await asyncio.to_thread(ledger.load, engine.take_ledger_rows())
            store.start_over()
        if published.next > start.next:
            logger.log(
                # If an earlier checkpoint exists, the last owner has only just written the new one.
                logging.INFO if store.last else logging.WARNING,
                "the checkpoint at offset %d is missing; rebuilding it from the events since %d",
                *(published.next, start.next),
                extra=place,
            )
        task = self.running[number] = PartitionTask(
            number,
            engine,
            ledger,
            self._publisher,
            self._answerer,
            self._copier,
            start=start,
            published=published,
            end=end,
        )
        self._checkpointers[number] = Checkpointer(
            task, store, self._publisher, self._interval, self._scheduler.commit
        )
        # Start one record early, to check that it is still the checkpoint's last record.
        self._fetcher.open(number, max(start.next - (not self._accept_loss), first))
        took = round(monotonic() - started, 3)
        logger.info("partition restored", extra=place | {"offset": start.next, "seconds": took})

    def _memory_budget(self) -> int:
        return self._state_memory // (len(self._assigned) or 1)

    async def _watermarks(self, number: int) -> tuple[int, int, LogPosition]:
        while True:
            try:
                return await self._scheduler.survey(number)
            except FAILURES as error:
                logger.warning("offsets can't be read: %r", error, extra={"partition": number})
                await asyncio.sleep(1)

    def _fail(self, number: int, error: Exception) -> None:
        if isinstance(error, NormstreamError):
            self._stop(number, error)
        else:  # if it were raised, Faust would restart the agent and skip these records
            self.failure, self._closing = error, True
            self._drop(number)

    def _stop(self, number: int, error: Exception) -> None:
        self._drop(number)
        if number in self._assigned:
            why = f"{error}; {_ACCEPT_LOSS_HINT}" if isinstance(error, StateLost) else str(error)
            self.stopped[number] = why
            logger.error("partition %d is stopped: %s", number, why, extra={"partition": number})

    def _drop(self, number: int) -> None:
        self._fetcher.shut(number)
        self._read_ahead.stop(number)
        if opening := self._opening.pop(number, None):
            opening.cancel()
        if task := self.running.pop(number, None):
            task.close()
            self._checkpointers.pop(number).cancel()
