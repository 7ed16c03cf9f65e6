"""The worker service: it checks the topics, joins the group, and decides until stopped."""

import asyncio
import gc
import logging
import os
import threading
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from time import monotonic

from normstream.engine.compiled_policy import CompiledPolicy, compile_logged
from normstream.judges.dispatcher import Answerer, Handler
from normstream.schemas.errors import NormstreamError, PolicyError, Unavailable
from normstream.streams.judge_budget import LogLedger
from normstream.streams.kafka.client.host import KafkaHost
from normstream.streams.kafka.topics import Topics
from normstream.streams.kafka.transport.admin import Admin
from normstream.streams.kafka.transport.connection import FAILURES, Brokers
from normstream.streams.kafka.transport.consumer import PartitionConsumer, consumer_config
from normstream.streams.kafka.worker.control_listener import ControlListener, repartitioned
from normstream.streams.kafka.worker.faust_app import App, group_failing_clearly
from normstream.streams.kafka.worker.memory import memory_limit, state_memory, warn_if_crowded
from normstream.streams.kafka.worker.metrics import Metrics
from normstream.streams.kafka.worker.publisher import OutputPublisher
from normstream.streams.kafka.worker.scheduler import PartitionScheduler
from normstream.streams.kafka.worker.task_manager import TaskManager
from normstream.streams.loop_thread import new_loop
from normstream.streams.serving import at_stop_signal
from normstream.streams.signing import Keyring
from normstream.streams.telemetry.http_server import Monitor

_TICK_SECONDS = 0.1
_TOPICS_SECONDS = 5.0
_MEMORY_SECONDS = 60.0
_STUCK_SECONDS = 300.0  # the longest that a rebalance may make no progress while brokers answer
_SHUTDOWN_SECONDS = 15.0

logger = logging.getLogger("normstream")


@dataclass(frozen=True)
class Settings:
    partitions: int
    replicas: int | None
    session_timeout: float
    checkpoint_interval: float
    accept_loss: bool
    state_memory: int | None  # megabytes


class Worker:
    def __init__(
        self,
        policy: CompiledPolicy,
        brokers: Brokers,
        topics: Topics,
        keyring: Keyring,
        settings: Settings,
        monitor: Monitor,
        handlers: Mapping[str, Handler],
    ) -> None:
        self._policy, self._brokers, self._topics = policy, brokers, topics
        self._keyring, self._settings, self._monitor = keyring, settings, monitor
        self._handlers = handlers
        self._unreachable: str | None = None
        self._checkpoints_id = ""

    def run(self) -> None:
        """Returns after SIGTERM or SIGINT. Raises NormstreamError if it can't start or go on."""
        with asyncio.Runner(loop_factory=new_loop) as runner, self._brokers.failing_clearly():
            asyncio.set_event_loop(runner.get_loop())
            runner.run(self._run())

    async def _run(self) -> None:
        async with AsyncExitStack() as resources:
            serving = asyncio.create_task(self._serve(resources))
            at_stop_signal(serving.cancel)
            await asyncio.wait([serving])
            self._monitor.beat("stopping")
            _exit_after(2 * _SHUTDOWN_SECONDS)
            if not serving.cancelled():
                with group_failing_clearly(self._brokers):
                    serving.result()
        logger.info("stopped")

    async def _serve(self, resources: AsyncExitStack) -> None:
        brokers, topics, settings = self._brokers, self._topics, self._settings
        admin = await resources.enter_async_context(brokers.admin())
        counts = await self._prepare_topics(admin)
        self._checkpoints_id = await self._checkpoints_topic_id(admin)
        publisher = OutputPublisher(
            brokers, topics, counts, self._keyring, Metrics(self._monitor.registry)
        )
        resources.push_async_callback(publisher.close)
        await publisher.connect()
        config = await consumer_config(brokers, topics.progress)
        controls = PartitionConsumer(config, topics.control, skips_gaps=True)
        resources.push_async_callback(controls.close)
        listener = ControlListener(controls, admin, topics.control, publisher)
        await listener.begin(self._policy)
        # The judge's budget is kept by one partition, which any worker may own. This client asks
        # it, and connects only when a judge is first needed.
        client = KafkaHost(brokers.addresses, topics.prefix, lambda: self._keyring)
        resources.push_async_callback(asyncio.to_thread, client.close)
        answerer = Answerer(self._handlers, LogLedger(client))
        resources.push_async_callback(answerer.close)
        warming = asyncio.create_task(self._warm(answerer, listener))
        while not (await asyncio.wait([warming], timeout=1))[0]:
            self._monitor.beat("loading models")
        scheduler = PartitionScheduler(config, admin, topics)
        resources.push_async_callback(scheduler.close)
        manager = TaskManager(
            scheduler,
            publisher,
            answerer,
            listener.log.changes,
            checkpoint_interval=settings.checkpoint_interval,
            accept_loss=settings.accept_loss,
            state_memory=state_memory(settings.state_memory),
        )
        app = App(manager, brokers, topics, settings.session_timeout)
        manager.write = app.write
        resources.push_async_callback(_shut_down, manager, app)
        resources.push_async_callback(self._before_last_checkpoint, admin, manager, app)
        _tune_garbage_collector()
        tasks = [
            asyncio.create_task(work)
            for work in (
                self._tick(manager, app, publisher),
                listener.follow(manager.copy_changes),
                self._watch_topics(manager, app, publisher),
                self._watch_memory(manager, publisher.metrics),
                self._keep_warm(answerer, listener),
            )
        ]
        starting = asyncio.create_task(app.start())
        resources.callback(starting.cancel)
        try:
            await asyncio.gather(*tasks, asyncio.shield(starting))
        finally:
            for task in tasks:
                task.cancel()

    async def _prepare_topics(self, admin: Admin) -> dict[str, int]:
        topics, settings = self._topics, self._settings
        await topics.create(admin, settings.partitions, settings.replicas)
        faults, risks = await topics.verify(admin)
        if faults:
            raise NormstreamError("\n".join(["the topics are not fit for use:", *faults]))
        for risk in risks:
            logger.warning("%s", risk)
        return await topics.counts(admin)

    async def _warm(self, answerer: Answerer, listener: ControlListener) -> None:
        # Each partition refuses a broken policy, and keeps the one before.
        with suppress(PolicyError):
            policy = compile_logged(listener.log.last_policy() or {})
            await answerer.warm(policy.policy, set(policy.asks))

    async def _keep_warm(self, answerer: Answerer, listener: ControlListener) -> None:
        warmed = listener.log.last_policy()
        while True:
            await asyncio.sleep(1)
            if (latest := listener.log.last_policy()) is not warmed:
                warmed = latest
                await self._warm(answerer, listener)

    async def _watch_topics(
        self, manager: TaskManager, app: App, publisher: OutputPublisher
    ) -> None:
        topics = self._topics
        while True:
            try:
                async with self._brokers.admin() as admin:  # kept until it fails
                    while True:
                        counts = await topics.require(admin, topics.events, topics.replies)
                        await self._notice_new_checkpoints_topic(admin, manager, app)
                        self._unreachable = None
                        publisher.reply_partitions = counts[topics.replies]
                        if counts[topics.events] != publisher.partitions:
                            raise repartitioned(publisher.partitions, counts[topics.events])
                        await asyncio.sleep(_TOPICS_SECONDS)
            except Unavailable as error:
                self._unreachable = str(error)
                await asyncio.sleep(1)

    async def _notice_new_checkpoints_topic(
        self, admin: Admin, manager: TaskManager, app: App
    ) -> None:
        """Raises Unavailable while that topic is missing or unfit."""
        if (found := await self._checkpoints_topic_id(admin)) != self._checkpoints_id:
            if faults := (await self._topics.verify(admin))[0]:
                raise Unavailable("; ".join(faults))
            logger.warning("the checkpoints topic was made again; saving all state to it")
            self._checkpoints_id = found
            app.forget_changelog()
            manager.save_again()

    async def _before_last_checkpoint(self, admin: Admin, manager: TaskManager, app: App) -> None:
        with suppress(Unavailable, TimeoutError, *FAILURES):
            await asyncio.wait_for(self._notice_new_checkpoints_topic(admin, manager, app), 2)

    async def _checkpoints_topic_id(self, admin: Admin) -> str:
        name = self._topics.checkpoints
        if (found := (await admin.describe([name])).get(name)) is None:
            raise Unavailable(
                f"{name} is gone, so state is only in memory; before you stop a worker, create "
                "the topic again as `normstream topics plan` prints it"
            )
        return found.id

    async def _watch_memory(self, manager: TaskManager, metrics: Metrics) -> None:
        while True:
            metrics.memory_limit.set(limit := memory_limit())
            resident = self._monitor.registry.get_sample_value("process_resident_memory_bytes")
            engines = {
                number: max(task.engine, task.ledger.engine, key=lambda engine: engine.entries)
                for number, task in manager.running.items()
            }
            warn_if_crowded(engines, resident or 0, limit)
            await asyncio.sleep(_MEMORY_SECONDS)

    async def _tick(self, manager: TaskManager, app: App, publisher: OutputPublisher) -> None:
        was: str | None = "starting"
        progress, progress_at = (0, 0), monotonic()
        measure_at = 0.0
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if failure := manager.failure or app.failure:
                raise failure
            manager.tick()
            app.stay_in_group()
            joining = app.is_joining
            now, moved = monotonic(), (app.rebalancing_count, app.recovered_bytes)
            if not joining or moved != progress or self._unreachable:
                progress, progress_at = moved, now
            elif now - progress_at > _STUCK_SECONDS:
                raise Unavailable(f"a rebalance got nowhere for {_STUCK_SECONDS:.0f} s")
            not_ready = (
                self._unreachable
                or publisher.last_error
                or ("partitions are being shared out" if joining else manager.not_ready_reason())
            )
            if not_ready != was or now >= measure_at:
                manager.measure()
                measure_at = now + 0.5
            self._monitor.beat(not_ready)
            if was is not None and not_ready is None:
                logger.info("ready", extra={"partitions": sorted(manager.running)})
            was = not_ready


async def _shut_down(manager: TaskManager, app: App) -> None:
    try:
        await asyncio.wait_for(manager.close(), _SHUTDOWN_SECONDS)
    except TimeoutError:
        logger.warning("stopping without a last checkpoint; the next owner reads more events again")
    for step in (app.leave, app.stop):
        with suppress(Exception, asyncio.CancelledError):
            await asyncio.wait_for(step(), 3)


def _exit_after(seconds: float) -> None:
    """Faust's shutdown blocks the loop to join its thread, which may be waiting for the loop."""
    timer = threading.Timer(seconds, os._exit, [1])
    timer.daemon = True
    timer.start()


def _tune_garbage_collector() -> None:
    """State is a large heap with no cycles, and each full collection would stall every caller."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 1000)
