"""The control topic's listener in a worker. It seeds an empty topic, and answers operators."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.schemas.errors import NormstreamError, PolicyError
from normstream.schemas.policy import policy_hash
from normstream.schemas.records import Control, ListPart, ListVersion, SetPolicy
from normstream.schemas.replies import Receipt
from normstream.schemas.wire import encode_record
from normstream.streams import list_source
from normstream.streams.kafka.control_log import FORMAT, TAKEN, ControlLog
from normstream.streams.kafka.records import Fetched, encode_reply, item_of
from normstream.streams.kafka.topics import MAX_VALUE_BYTES
from normstream.streams.kafka.transport.admin import REQUEST_SECONDS, Admin
from normstream.streams.kafka.transport.consumer import PartitionConsumer, require_readable
from normstream.streams.kafka.worker.publisher import OutputPublisher
from normstream.streams.signing import KEY_VARIABLE, KeyProblem

_POLL_SECONDS = 0.25  # a record ends the wait at once, and each empty poll costs CPU

logger = logging.getLogger("normstream")


class ControlListener:
    def __init__(
        self, consumer: PartitionConsumer, admin: Admin, topic: str, publisher: OutputPublisher
    ) -> None:
        self.log = ControlLog(publisher.keyring)
        self._consumer, self._admin, self._topic, self._publisher = (
            consumer,
            admin,
            topic,
            publisher,
        )
        self._queue = consumer.open(0)

    async def begin(self, policy: CompiledPolicy) -> None:
        """Raises NormstreamError if this worker must not join these topics."""
        await self._read_to_end()
        if not self.log.changes and not self.log.unverified:
            await self._seed(policy)
        if 1 not in self.log.changes and self.log.unverified:
            raise KeyProblem(
                f"{self._topic} is signed with a key that is not in {KEY_VARIABLE}; give "
                "this worker the keys that the others have"
            )
        self._require_same_layout()
        for control in self.log.changes.values():
            self._sign_again(control)
        await self._flush()
        in_force = policy_hash(self.log.last_policy() or {})
        if in_force != policy.hash:
            logger.warning(
                "this worker's policy file differs from the policy last published, which stays; "
                "to put the file in force, run `normstream policy publish`",
                extra={"file": policy.hash, "published": in_force},
            )
        elif policy.lists:
            await self._warn_of_unpublished_lists(policy)

    async def follow(self, changed: Callable[[], None]) -> None:
        failure = None
        while True:
            if batch := await self._next_batch():
                for fetched in batch:
                    self._apply(fetched)
                changed()
            if self._consumer.failure is not None and failure is None:
                logger.warning("the control topic can't be read: %s", self._consumer.failure.str())
            failure = self._consumer.failure

    async def _next_batch(self) -> list[Fetched]:
        await self._consumer.fetch(_POLL_SECONDS)
        return self._consumer.take(self._queue, len(self._queue.messages))

    def _apply(self, fetched: Fetched) -> None:
        known = len(self.log.changes)
        refused = self.log.add(fetched)
        if len(self.log.changes) > known:
            self._sign_again(next(reversed(self.log.changes.values())))
        if refused not in (None, TAKEN):
            place = {"topic": self._topic, "offset": fetched.offset}
            logger.warning("%s", refused, extra=place)
            self._publisher.metrics.rejections.labels("forged").inc()
        if (caller := item_of(fetched).caller) is not None:
            self._publisher.reply(caller, *encode_reply(Receipt(refused=refused)))

    async def _read_to_end(self) -> None:
        (end,) = (await self._admin.end_offsets([(self._topic, 0)])).values()
        deadline = monotonic() + 3 * REQUEST_SECONDS
        while end and self._queue.position < end:
            require_readable(self._consumer, deadline)
            for fetched in await self._next_batch():
                deadline = monotonic() + 3 * REQUEST_SECONDS
                # An operator may be waiting to hear of one that has only just come.
                if self._publisher.log_time() - fetched.timestamp / 1000 < 60:
                    self._apply(fetched)
                else:
                    self.log.add(fetched)

    async def _seed(self, policy: CompiledPolicy) -> None:
        publisher, seeder = self._publisher, secrets.token_hex(8).encode()
        change = SetPolicy(policy=policy.plain, lists=await self._seed_lists(policy) or None)
        first = publisher.keyring.sign(Control(number=1, change=change, by="worker"))
        if len(data := encode_record(first)) > MAX_VALUE_BYTES:
            raise NormstreamError(
                f"the policy is {len(data):,} bytes as JSON, and Kafka takes {MAX_VALUE_BYTES:,}"
            )
        layout = [("format", b"%d" % FORMAT), ("partitions", b"%d" % publisher.partitions)]
        publisher.propose(data, [*layout, ("seeder", seeder)])
        await self._flush()
        await self._read_to_end()
        if self.log.layout.get("seeder") == seeder:
            # At once, because an event that comes before the policy is blocked.
            for partition in range(publisher.partitions):
                publisher.append(first, partition)
            await self._flush()
            logger.info("seeded the log with the policy file", extra={"policy": policy.hash})

    async def _seed_lists(self, policy: CompiledPolicy) -> list[ListVersion]:
        """The parts are stored first, so that every partition has them when the policy comes."""
        publisher = self._publisher
        parts: list[ListPart] = []
        lists = await asyncio.to_thread(list_source.read_lists, policy)
        versions = [list_source.send(each, [], parts.append, from_file=True) for each in lists]
        for part in map(publisher.keyring.sign, parts):
            for partition in range(publisher.partitions):
                publisher.append(part, partition)
            await self._flush()
        return versions

    async def _warn_of_unpublished_lists(self, policy: CompiledPolicy) -> None:
        with suppress(PolicyError):  # the log has the lists, so this worker needs no files
            for entries in await asyncio.to_thread(list_source.read_lists, policy):
                if self.log.file_digests().get(entries.name) != entries.digest:
                    logger.warning(
                        "this worker's file of a list differs from the one last published; to put "
                        "it in force, run `normstream policy publish`",
                        extra={"list": entries.name},
                    )

    def _require_same_layout(self) -> None:
        layout, now = self.log.layout, self._publisher.partitions
        if not layout:
            raise NormstreamError(f"{self._topic} has lost its first record")
        if layout.get("format") != b"%d" % FORMAT:
            raise NormstreamError("these topics are from a later release of normstream; upgrade")
        if layout.get("partitions") != b"%d" % now:
            raise repartitioned(layout.get("partitions", b"").decode(errors="replace"), now)

    def _sign_again(self, control: Control) -> None:
        """Signs with the current key, so that the history stays valid once old keys are dropped."""
        if (signed := self._publisher.keyring.sign(control)) != control:
            layout = list(self.log.layout.items()) if control.number == 1 else []
            self._publisher.propose(encode_record(signed), layout)

    async def _flush(self) -> None:
        try:
            await asyncio.wait_for(self._publisher.flushed(), 30)
        except TimeoutError:
            raise NormstreamError(self._publisher.last_error or "Kafka takes no records") from None


def repartitioned(before: object, now: int) -> NormstreamError:
    return NormstreamError(
        f"the events topic had {before} partitions and now has {now}, which would part "
        "conversations and budgets from their state; start afresh under another --prefix"
    )
