"""The Faust adapter: Faust assigns the partitions, recovers their table and runs the agent.

This is the one module that uses Faust's and aiokafka's private API, and it is why both are pinned.
Faust's own fetcher reads only the changelog. It costs several tasks and a change of threads for
each record, and after a rebalance it would seek to the group's commit instead of the checkpoint.
So the agent's channel yields time slices from the worker's scheduler, not single events.
"""

import asyncio
import logging
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, Protocol, TypeVar

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord
from aiokafka.errors import KafkaError, KafkaTimeoutError
from faust.stores.memory import Store
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from normstream.schemas.errors import Unavailable
from normstream.streams.kafka.topics import Topics
from normstream.streams.kafka.transport.admin import REQUEST_SECONDS
from normstream.streams.kafka.transport.connection import Brokers
from normstream.streams.kafka.transport.consumer import PartitionConsumer
from normstream.streams.kafka.worker.scheduler import Turn
from normstream.streams.spill_store import Spool

_HEARTBEAT_MS = 250  # also how long the other workers take to notice a rebalance
_STALLED_MS = 60_000  # a worker whose loop is held up this long loses its partitions
_POLL_SECONDS = 0.01
_IDLE_SECONDS = 2.0
_JOINING_SECONDS = 0.004  # between turns, so that a backlog can't starve a recovery
_NO_TIMEOUT = 1e6  # seconds; when one of its waits times out, Faust's recovery ends for good
T = TypeVar("T")

logger = logging.getLogger("normstream")
logging.getLogger(__name__).setLevel(logging.WARNING)  # Faust logs for our subclasses under it


class Owner(Protocol):
    """The task manager, as the app sees it."""

    def holds(self, partition: int) -> bool: ...

    def assigned(self, partitions: set[int]) -> None: ...

    def recovered(self, partition: int, records: Mapping[str, bytes]) -> None: ...

    async def turns(self, is_joining: Callable[[], bool]) -> Iterable[Turn]: ...

    def decide(self, turns: Iterable[Turn]) -> None: ...


class App(faust.App):
    def __init__(
        self, owner: Owner, brokers: Brokers, topics: Topics, session_timeout: float
    ) -> None:
        super().__init__(
            topics.workers,
            env={},  # or BROKER_URL and the like would override these
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            recovery_consistency_check=False,
            broker_session_timeout=session_timeout,
            broker_request_timeout=_NO_TIMEOUT,
            producer_request_timeout=2 * REQUEST_SECONDS,
            producer_max_batch_size=256 * 1024,
            Table=_Table,
        )
        self.owner, self.brokers = owner, brokers
        self.recovered_bytes = 0
        self._session_timeout = session_timeout  # reading Faust's settings is slow
        self._rebalanced = asyncio.Event()
        self._awake_at, self._unsure_until = monotonic(), 0.0
        self._recovering: dict[int, Spool] = {}
        self._written: dict[int, int] = {}  # the changelog's last offset
        changelog = self.topic(
            topics.checkpoints, key_serializer="raw", value_serializer="raw", allow_empty=True
        )
        self._table = self.Table("checkpoints", changelog_topic=changelog)

        @self.agent(_SliceChannel(self), name="decide")
        async def decide(stream: AsyncIterable[Iterable[Turn]]) -> None:
            async for turns in stream:
                owner.decide(turns)

    @property
    def is_joining(self) -> bool:
        return self.rebalancing or not self.rebalancing_count or bool(self._recovering)

    @property
    def failure(self) -> BaseException | None:
        """aiokafka keeps a refusal by the group to itself until the first fetch."""
        coordinator = self._thread._consumer and self._thread._consumer._coordinator
        return self.crash_reason or (coordinator._pending_exception if coordinator else None)

    @property
    def _thread(self) -> Any:
        return self.consumer._thread  # type: ignore[attr-defined]

    def stay_in_group(self) -> None:
        """Call it from the agent's loop, so that a worker whose loop is stuck leaves."""
        if (consumer := self._thread._consumer) is not None:
            # aiokafka won't rejoin for a member that has not fetched lately.
            consumer._subscription._last_fetch_ended = monotonic()
        self._notice_pause()

    def _notice_pause(self) -> None:
        was, self._awake_at = self._awake_at, monotonic()
        if self._awake_at - was > self._session_timeout:
            self._unsure_until = self._awake_at + 4 * _HEARTBEAT_MS / 1000

    async def write(self, partition: int, records: Mapping[str, bytes | None]) -> None:
        """Returns when the table's changelog has them all, which Faust's flush doesn't prove."""
        send = self._table.changelog_topic.send
        sent = [
            await send(key=key.encode(), value=value, partition=partition)
            for key, value in records.items()
        ]
        for stored in await asyncio.shield(asyncio.gather(*sent)):  # Faust will set each result
            self._written[partition] = max(stored.offset, self._written.get(partition, -1))

    def forget_changelog(self) -> None:
        """Its topic was made again, so the offsets written so far mean nothing."""
        self._written.clear()

    async def leave(self) -> None:
        """Hands the partitions on now, without waiting for Faust to wind down."""
        if (consumer := self._thread._consumer) is not None:
            await self._thread.call_thread(consumer.stop)

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker, self)

    def _new_producer_transport(self) -> Any:
        return self._new_transport()

    def _create_directories(self) -> None:
        """A worker keeps nothing on disk that it needs again."""


class _SliceChannel(faust.Channel):  # type: ignore[type-arg]
    async def __anext__(self) -> Any:
        app: Any = self.app
        if app.is_joining:  # each changelog record takes Faust a dozen rounds of the loop
            await asyncio.sleep(_JOINING_SECONDS)
        turns = await app.owner.turns(lambda: app.is_joining)
        app._notice_pause()
        # After a long pause, wait for a heartbeat to show whether the partitions are still ours.
        # If they are not, deciding would list requests for approval that the new owner has closed.
        if (remaining := app._unsure_until - monotonic()) > 0:
            await asyncio.sleep(remaining)
        return turns


class _RecoveryStore(Store):  # type: ignore[type-arg]
    """Holds a partition's records only until its engine is built from them."""

    app: App

    def persisted_offset(self, tp: Any) -> int:
        # From the start, unless it is running here: a rebalance may have cut its recovery short.
        running = self.app.owner.holds(tp.partition)
        return self.app._written.get(tp.partition, -1) if running else -1

    async def on_rebalance(self, assigned: set[Any], *_: Any, **__: Any) -> None:
        app, mine = self.app, {tp.partition for tp in assigned}
        app.owner.assigned(mine)
        app._recovering = {number: Spool() for number in mine if not app.owner.holds(number)}
        app._rebalanced.set()

    def apply_changelog_batch(
        self, batch: Iterable[Any], to_key: Callable[[Any], Any], to_value: Callable[[Any], Any]
    ) -> None:
        app = self.app
        for event in batch:
            message = event.message
            app._written[message.partition] = message.offset
            app.recovered_bytes += 1 + len(message.value or b"")
            if (records := app._recovering.get(message.partition)) is not None and message.key:
                records.write(message.key.decode(errors="replace"), message.value)

    async def on_recovery_completed(self, active_tps: set[Any], standby_tps: set[Any]) -> None:
        app = self.app
        recovery: Any = app.tables.recovery  # type: ignore[attr-defined]
        # Faust also says this of a recovery that a rebalance has just overtaken.
        if recovery._generation_id != app.consumer_generation_id or recovery.need_recovery():
            return
        while app._recovering:
            app.owner.recovered(*app._recovering.popitem())


class _Table(faust.Table):  # type: ignore[type-arg]
    def _new_store(self) -> Any:
        return _RecoveryStore("memory://", self.app, self, table_name=self.name, loop=self.loop)


class _DaemonThread(WorkerThread):
    def start(self) -> None:
        self.daemon = True  # or a worker that has failed would stay, and keep its partitions
        super().start()


class _Thread(driver.AIOKafkaConsumerThread):
    """The group member's thread, whose heartbeats go on however busy the agent is."""

    Worker = _DaemonThread
    app: App

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        app = self.app
        session_ms = int(app.conf.broker_session_timeout * 1000)
        rebalance_ms = 2 * session_ms
        return AIOKafkaConsumer(
            **app.brokers.aiokafka_options(),
            client_id="normstream",
            request_timeout_ms=rebalance_ms + 5000,
            metadata_max_age_ms=30_000,
            group_id=app.conf.id,
            partition_assignment_strategy=[app.assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=rebalance_ms,
            heartbeat_interval_ms=_HEARTBEAT_MS,
            max_poll_interval_ms=_STALLED_MS,
            max_partition_fetch_bytes=8 << 20,
            fetch_max_wait_ms=20,  # requests for offsets queue behind a fetch
        )

    async def poll(self, wanted: set[Any]) -> Any:
        """It doesn't wait for records, so none from before a recovery's seek comes after it."""
        consumer = self._ensure_consumer()
        if consumer._closed or consumer._subscription.reassignment_in_progress:
            return {}
        mine = consumer.assignment()
        for place in mine:
            (consumer.resume if place in wanted else consumer.pause)(place)
        state_of = consumer._subscription.subscription.assignment.state_value
        starts = {place: state_of(place)._position for place in mine & wanted}
        try:
            return await consumer.getmany(max_records=200)
        except UnicodeDecodeError:  # aiokafka can't get past a header whose name is not UTF-8
            starts = {place: offset for place, offset in starts.items() if offset is not None}
            for place, offset in starts.items():
                consumer.seek(place, offset)
            batches = {p: await _fetch_once(self.app.brokers, p, at) for p, at in starts.items()}
        moved = (p for p, offset in starts.items() if state_of(p)._position != offset)
        if consumer.assignment() != mine or any(moved):
            return {}
        for place, batch in batches.items():
            consumer.seek(place, batch[-1].offset + 1 if batch else starts[place])
        return batches


class _Consumer(driver.Consumer):
    app: App
    _thread: _Thread

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_revoked(self, revoked: set[Any]) -> None:
        was_expelled = not self._thread._ensure_consumer()._coordinator.member_id
        if revoked and was_expelled:  # so what it gets back starts from its successor's checkpoint
            self.app.owner.assigned(set())
        await super().on_partitions_revoked(revoked)

    async def _wait_next_records(self, timeout: float) -> Any:
        wanted = set(self._get_active_partitions()) if self.flow_active else set()
        rebalances = self.app.rebalancing_count
        records = await self._thread.call_thread(self._thread.poll, wanted)
        if rebalances == self.app.rebalancing_count and records:
            return records, wanted
        await asyncio.sleep(_POLL_SECONDS)
        if not self.app.is_joining:  # at rest, a poll only brings out the coordinator's errors
            self.app._rebalanced.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.app._rebalanced.wait(), _IDLE_SECONDS)
        return None, wanted

    async def highwaters(self, *partitions: Any) -> Mapping[Any, int]:
        return await _retry_on_timeout(super().highwaters, partitions)

    async def earliest_offsets(self, *partitions: Any) -> Mapping[Any, int]:
        return await _retry_on_timeout(super().earliest_offsets, partitions)

    async def perform_seek(self) -> None:
        """The group has no commits to seek to."""

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust's check would report the paused changelog as stuck."""


class _Producer(driver.Producer):
    def _settings_auth(self) -> Mapping[str, Any]:
        app: Any = self.app
        return dict(app.brokers.aiokafka_options())


class _Transport(driver.Transport):
    Consumer = _Consumer
    Producer = _Producer


@contextmanager
def group_failing_clearly(brokers: Brokers) -> Iterator[None]:
    """Raises the errors of Faust's Kafka clients as Unavailable."""
    try:
        yield
    except KafkaError as error:
        raise Unavailable(brokers.describe(error)) from None


async def _fetch_once(brokers: Brokers, place: Any, offset: int) -> list[ConsumerRecord]:
    """The next records of a changelog's partition, read with librdkafka and without headers."""
    consumer = await PartitionConsumer.connect(brokers, place.topic, skips_gaps=True)
    try:
        queue, deadline = consumer.open(place.partition, offset), monotonic() + REQUEST_SECONDS
        while queue.is_empty and not queue.is_at_end and monotonic() < deadline:
            await consumer.fetch()
        return [
            ConsumerRecord(*place, r.offset, r.timestamp, 0, r.key, r.value, None, 0, 0, ())
            for r in consumer.take(queue, len(queue.messages))
        ]
    finally:
        await consumer.close()


async def _retry_on_timeout(ask: Callable[..., Awaitable[T]], partitions: Iterable[Any]) -> T:
    """On a timeout Faust would end the worker, and stop partitions whose brokers are still up."""
    while True:
        try:
            return await ask(*partitions)
        except KafkaTimeoutError as error:
            logger.warning("the checkpoints' offsets can't be read: %r", error)
