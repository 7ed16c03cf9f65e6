"""Checkpointing: restores a partition's state, and decides when and how to save it again."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from time import monotonic

from normstream.engine.engine import VERSION, Engine
from normstream.engine.state.store import Row
from normstream.streams.kafka.worker.checkpoint_store import (
    CheckpointStore,
    LogPosition,
    StateLost,
    take_slice,
)
from normstream.streams.kafka.worker.ledger_task import LedgerTask
from normstream.streams.kafka.worker.partition_task import PartitionTask
from normstream.streams.kafka.worker.publisher import OutputPublisher
from normstream.streams.spill_store import SpillStore

# The most records between checkpoints. It bounds a new owner's replay, and each collection's pause.
RECORDS_BETWEEN = 10_000

logger = logging.getLogger("normstream")


def restore(
    number: int, store: CheckpointStore, records: Mapping[str, bytes], memory: Callable[[], int]
) -> tuple[Engine, LedgerTask]:
    """Builds both engines. The ledger has a quarter of the memory, once it holds anything."""
    spill = SpillStore(lambda: memory() // 4)
    ledger = LedgerTask(number, store.rows(records, of_ledger=True), spill)
    spill = SpillStore(lambda: memory() * 3 // 4 if ledger.engine.entries else memory())
    return Engine(number, store.rows(records), tracked=True, spill=spill), ledger


def require_no_loss(
    store: CheckpointStore, published: LogPosition, first: int, end: int, ledger_next: int = 0
) -> None:
    """Raises StateLost unless the checkpoint and the events after it are all there."""
    last = store.last
    start = last.mark.next if last else 0
    if (decided := max(start, published.next, ledger_next)) > end:
        raise StateLost(
            f"it had decided up to offset {decided}, but its events end at {end}; the events topic "
            "was made again, or lost acknowledged records"
        )
    if start < first and (last is None or published.next > start):
        raise StateLost(
            f"its checkpoint is lost, and the events from offset {start} to {first}, which could "
            "rebuild it, have been deleted"
        )
    if start < first:
        raise StateLost(f"its events from offset {start} to {first} were deleted undecided")
    if last is not None and last.engine < VERSION and not last.clean:
        raise StateLost(
            "the earlier release did not stop cleanly, and this one might decide its last events "
            "differently; run that release until it is ready, and stop it with SIGTERM"
        )


class Checkpointer:
    def __init__(
        self,
        task: PartitionTask,
        store: CheckpointStore,
        publisher: OutputPublisher,
        interval: float,
        commit: Callable[[int, LogPosition], Awaitable[None]],
    ) -> None:
        self._task, self._store, self._publisher = task, store, publisher
        self._interval, self._commit = interval, commit
        self._collected = task.next  # the offset at which changed rows were last collected
        self._saved = store.last.mark.next if store.last else 0
        self._due = monotonic() + interval * random.random()  # spreads the partitions out
        self._retry_at = 0.0
        self.is_unsaved = False  # the stored checkpoints are lost, and no new one is complete yet
        self._writing: asyncio.Task[None] | None = None

    @property
    def is_writing(self) -> bool:
        return self._writing is not None and not self._writing.done()

    def maybe_checkpoint(self) -> None:
        task, now = self._task, monotonic()
        if self.is_writing or task.is_rebuilding:
            return
        if now >= self._due or (self._has_many_changes and now >= self._retry_at):
            self._due = now + self._interval
            if task.next != self._saved or (self._saved and self._store.needs_base):
                self._writing = asyncio.create_task(self._try_checkpoint(clean=False))

    def save_again(self) -> None:
        """Writes a base at once. Part of a checkpoint that is under way may be lost too."""
        self.cancel()
        self._store.start_over()
        self._saved, self._due, self.is_unsaved = -1, 0.0, True

    async def finish(self) -> None:
        """Takes the last checkpoint of a task that has stopped reading."""
        if self._writing is not None:
            await asyncio.wait([self._writing])
        if not self._task.is_rebuilding:
            await self._try_checkpoint(clean=True)

    def cancel(self) -> None:
        if self._writing is not None:
            self._writing.cancel()

    async def _checkpoint(self, *, clean: bool) -> None:
        """Takes one checkpoint. The task goes on processing records at every await."""
        task, store, metrics = self._task, self._store, self._publisher.metrics
        is_base = store.must_start_over if clean else store.needs_base
        pending, started = store.begin(task.next, base=is_base), monotonic()

        # 1. For a base, write the whole state, a slice at a time so that callers see no pause.
        if is_base:
            self._collected = task.next
            for owner in task.engine, task.ledger:
                walk = owner.walk_rows()
                while some := take_slice(walk):
                    await pending.add(some, of_ledger=owner is task.ledger)
                    if self._has_many_changes:
                        await pending.add(self._collect_changes())

        # 2. Fix the position, and write what has changed in both engines up to exactly there.
        position, ledger_rows = task.position, task.ledger.changed_rows()
        await pending.add(self._collect_changes())
        if ledger_rows:
            await pending.add(ledger_rows, of_ledger=True)

        # 3. Wait until Kafka has all the output so far. Nobody will decide these records again.
        await self._publisher.flushed()

        # 4. Write the manifest. This is the moment at which the checkpoint becomes valid.
        await store.finish(pending, position, clean=clean)
        self._saved, self.is_unsaved = position.next, False
        metrics.checkpoint_bytes.inc(pending.size)
        metrics.checkpoints.labels("base" if is_base else "changes").observe(monotonic() - started)

        # 5. Commit the offset. It shows lag and reveals a lost checkpoint, but recovery starts
        # from the manifest, so a failure here does no harm.
        with suppress(Exception):
            await self._commit(task.number, position)

    async def _try_checkpoint(self, *, clean: bool) -> None:
        try:
            await self._checkpoint(clean=clean)
        except Exception as error:
            self._retry_at = monotonic() + self._interval
            self._publisher.metrics.checkpoint_failures.inc()
            fields = {"partition": self._task.number}
            logger.warning("a checkpoint failed, and will be made again: %r", error, extra=fields)

    def _collect_changes(self) -> list[Row]:
        self._collected = self._task.next
        return self._task.engine.rows()

    @property
    def _has_many_changes(self) -> bool:
        return self._task.next - self._collected >= RECORDS_BETWEEN
