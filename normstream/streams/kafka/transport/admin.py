"""The admin client: topics, offsets and consumer groups, as coroutines.

librdkafka's admin client aborts the process if the connection drops during a request to a group's
coordinator. So those requests go through aiokafka, or through a consumer.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from aiokafka import errors as aiokafka_errors
from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewTopic

from normstream.streams.kafka.transport.blocking import on_thread

REQUEST_SECONDS = 10
Partition = tuple[str, int]  # a topic's name, and the partition's number
_POLL_SECONDS = 0.02
_RETRY_SECONDS = 0.05
_SLOW_SECONDS = 0.2
_ABSENT = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED)
T = TypeVar("T")

# Otherwise aiokafka prints each address that fails on the user's terminal.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class TopicInfo(NamedTuple):
    id: str  # a topic that is deleted and made again gets a new one
    partitions: int
    replicas: int  # of the partition that has the fewest


class Commit(NamedTuple):
    offset: int
    metadata: str = ""


class Admin:
    """Its methods raise KafkaException. Open one with `Brokers.admin`."""

    def __init__(self, config: Mapping[str, Any], aiokafka_options: Mapping[str, Any]) -> None:
        self._config, self._aiokafka_options = config, aiokafka_options
        self._committers: dict[str, Any] = {}  # consumers that join nothing, by group
        self._overdue: asyncio.Future[Any] | None = None  # a commit that was given up
        self._errors: list[KafkaError] = []  # of the connections
        # A short cache, so that a lookup soon finds a partition's new leader.
        own: dict[str, Any] = {"error_cb": self._errors.append, "metadata.max.age.ms": 2000}
        self._client: Any = AdminClient({**config, **own})
        self._refreshing: asyncio.Future[None] | None = None

    async def connect(self) -> None:
        """Fails as soon as every address has failed, with the reason that the last one gave."""
        asked = asyncio.create_task(self._ask(self._client.describe_cluster()))
        try:
            while not (await asyncio.wait([asked], timeout=_POLL_SECONDS))[0]:
                self._client.poll(0)
                causes = [e for e in self._errors if e.code() != KafkaError._ALL_BROKERS_DOWN]
                if len(causes) < len(self._errors):  # the client gives no cause for a hang-up
                    raise KafkaException(causes[-1] if causes else self._errors[-1])
        finally:
            asked.cancel()
        asked.result()

    def close(self) -> None:
        """Blocks. The client has no other way to close than to lose its last reference."""
        self._client = None
        self._committers.clear()

    async def broker_count(self) -> int:
        return len((await self._ask(self._client.describe_cluster())).nodes)

    async def describe(self, names: Collection[str]) -> dict[str, TopicInfo]:
        """Leaves out a topic that does not exist, or that this client may not use."""
        asked = self._client.describe_topics(TopicCollection(list(names)))
        return {
            name: TopicInfo(
                str(topic.topic_id),
                len(topic.partitions),
                min(len(partition.replicas) for partition in topic.partitions),
            )
            for name, topic in (await self._ask_each(asked, ignoring=_ABSENT)).items()
            if topic.partitions
        }

    async def create_topic(
        self, name: str, partitions: int, replicas: int, settings: Mapping[str, str]
    ) -> None:
        """It is no error if the topic exists."""
        new = NewTopic(name, partitions, replicas, config=dict(settings))
        exists = [KafkaError.TOPIC_ALREADY_EXISTS]
        await self._ask_each(self._client.create_topics([new]), ignoring=exists)

    async def settings(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        topics = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        if not topics:
            return {}
        found = await _retry(lambda: self._ask_each(self._client.describe_configs(topics)))
        return {
            topic.name: {name: entry.value for name, entry in entries.items()}
            for topic, entries in found.items()
        }

    async def offsets(self, partitions: Collection[Partition], at: Any) -> dict[Partition, int]:
        """`at` is an OffsetSpec. For a time after the last record, the offset is -1."""
        asked = {TopicPartition(*partition): at for partition in partitions}
        return await _retry(lambda: self._list_offsets(asked), outlasting_failover=True)

    async def end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return await self.offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    async def watermarks(
        self, partitions: Collection[Partition]
    ) -> dict[Partition, tuple[int, int]]:
        """Each one's first offset that is still kept, and the offset after its last."""
        firsts = await self.offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]
        ends = await self.end_offsets(partitions)
        return {partition: (firsts[partition], ends[partition]) for partition in partitions}

    async def groups(self) -> list[str]:
        return await _retry(self._list_groups, outlasting_failover=True)

    async def member_count(self, group: str) -> int | None:
        """None if this client may not look at the group."""
        try:
            return await _retry(lambda: self._count_members(group))
        except KafkaException as error:
            if is_denial(error.args[0]):
                return None
            raise

    async def committed(
        self, group: str, partitions: Collection[Partition]
    ) -> dict[Partition, Commit]:
        """Leaves out the partitions for which the group has no commit."""
        found = await _retry(lambda: self._fetch_commits(group, partitions)) if partitions else {}
        return {
            # confluent-kafka ends the metadata that it writes with a NUL.
            (topic, number): Commit(offset, (metadata or "").rstrip("\0"))
            for (topic, number), (offset, metadata) in found.items()
            if offset >= 0
        }

    async def commit(self, group: str, commits: Mapping[Partition, Commit]) -> None:
        """For a group that has no members."""
        offsets = [TopicPartition(*partition, *commit) for partition, commit in commits.items()]
        if group not in self._committers:
            # The session's timeout is also how long a commit waits for a coordinator.
            timeouts = ("session.timeout.ms", "socket.timeout.ms")
            own: dict[str, Any] = {"group.id": group, "enable.auto.commit": False}
            own |= dict.fromkeys(timeouts, REQUEST_SECONDS * 1000)
            self._committers[group] = Consumer({**self._config, **own})
        consumer = self._committers[group]

        def send() -> list[TopicPartition]:
            consumer.poll(0)  # it renews the login, and keeps errors from piling up
            return require_success(consumer.commit(offsets=offsets, asynchronous=False))

        await _retry(lambda: self._commit_in_time(send))

    async def _commit_in_time(self, send: Callable[[], object]) -> None:
        """A consumer tries for ever if the connection drops, so only one is left to do that."""
        if self._overdue is None or self._overdue.done():
            sending = on_thread(send)
            sending.add_done_callback(asyncio.Future.exception)  # or a late failure is logged
            if (await asyncio.wait([sending], timeout=REQUEST_SECONDS))[0]:
                sending.result()
                return
            self._overdue = sending
        reason = "the group's coordinator does not answer"
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, reason))

    async def _list_offsets(self, asked: dict[TopicPartition, Any]) -> dict[Partition, int]:
        requests = self._client.list_offsets(asked, request_timeout=REQUEST_SECONDS / 2)
        found = await self._ask_each(requests)
        for each, info in found.items():
            # librdkafka reports no error for a leader that did not answer, only this offset.
            if info.offset == OFFSET_INVALID:
                reason = f"the leader of partition {each.partition} of {each.topic} is silent"
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, reason))
        return {(each.topic, each.partition): info.offset for each, info in found.items()}

    async def _list_groups(self) -> list[str]:
        found = await self._ask(self._client.list_consumer_groups())
        if found.errors:  # a broker did not answer, so the list lacks its groups
            raise KafkaException(found.errors[0])
        return [group.group_id for group in found.valid]

    async def _count_members(self, group: str) -> int:
        async with self._aiokafka_admin() as client:
            [response] = await client.describe_consumer_groups([group])
        code, _, _, _, _, members, *_ = response.groups[0]
        if code not in (0, KafkaError.GROUP_ID_NOT_FOUND):
            raise KafkaException(KafkaError(code))
        return len(members)

    async def _fetch_commits(self, group: str, partitions: Collection[Partition]) -> dict[Any, Any]:
        """Not through a consumer, which reads past the end of metadata that aiokafka wrote."""
        async with self._aiokafka_admin() as client:
            found = await client.list_consumer_group_offsets(group, partitions=list(partitions))
        # aiokafka drops the error of a coordinator that is loading or has moved. Only then is a
        # partition missing from the answer: one with no commit has the offset -1.
        if not found.keys() >= set(partitions):
            reason = f"the coordinator of {group} is loading or has moved"
            raise KafkaException(KafkaError(KafkaError.COORDINATOR_NOT_AVAILABLE, reason))
        return dict(found)

    @asynccontextmanager
    async def _aiokafka_admin(self) -> AsyncIterator[Any]:
        client = AIOKafkaAdminClient(
            **self._aiokafka_options,
            client_id="normstream",
            request_timeout_ms=REQUEST_SECONDS * 500,  # which leaves time to try another broker
        )
        try:
            await client.start()
            yield client
        except (aiokafka_errors.KafkaError, OSError) as error:
            number = getattr(error, "errno", None) or 0
            is_answer = isinstance(error, aiokafka_errors.BrokerResponseError) and number > 0
            code = number if is_answer else KafkaError._TRANSPORT
            raise KafkaException(KafkaError(code, str(error) or repr(error))) from None
        finally:
            await client.close()

    async def _ask(self, request: Future[Any]) -> Any:
        self._client.poll(0)  # or the connections' errors would pile up in a long-lived client
        self._errors[:] = self._errors[-10:]
        answer = asyncio.wrap_future(request)
        try:
            while not (await asyncio.wait([answer], timeout=_SLOW_SECONDS))[0]:
                if self._refreshing is None or self._refreshing.done():
                    self._refreshing = on_thread(self._refresh_metadata)
        finally:
            answer.cancel()
        return answer.result()

    def _refresh_metadata(self) -> None:
        """Lets a request that is waiting for a dead broker go to another.

        Requests go to the broker that the last metadata named. A cluster names one at random, and
        goes on naming one that has died for some seconds.
        """
        if (client := self._client) is not None:
            with suppress(KafkaException):
                client.list_topics("normstream.unused", timeout=1)

    async def _ask_each(
        self, requests: Mapping[Any, Future[Any]], ignoring: Collection[int] = ()
    ) -> dict[Any, Any]:
        answers = await asyncio.gather(*map(self._ask, requests.values()), return_exceptions=True)
        found = {}
        for key, answer in zip(requests, answers, strict=True):
            if not isinstance(answer, BaseException):
                found[key] = answer
            elif not (isinstance(answer, KafkaException) and answer.args[0].code() in ignoring):
                raise answer
        return found


async def _retry(ask: Callable[[], Awaitable[T]], *, outlasting_failover: bool = False) -> T:
    """A request fails for a moment while a topic is new, or a leader or coordinator moves.

    One that needs a certain broker waits longer: by default, a cluster lists a dead one for 9 s.
    """
    deadline = monotonic() + REQUEST_SECONDS * (3 if outlasting_failover else 1)
    while True:
        try:
            return await ask()
        except KafkaException as error:
            if is_denial(error.args[0]) or monotonic() > deadline:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


def partitions_of(counts: Mapping[str, int]) -> list[Partition]:
    """Takes each topic's number of partitions."""
    return [(topic, number) for topic, count in counts.items() for number in range(count)]


def is_denial(error: KafkaError) -> bool:
    return error.name().endswith("AUTHORIZATION_FAILED")


def require_success(partitions: list[TopicPartition]) -> list[TopicPartition]:
    """A request about offsets can succeed as a whole and fail for one partition."""
    for partition in partitions:
        if partition.error is not None:
            raise KafkaException(partition.error)
    return partitions
