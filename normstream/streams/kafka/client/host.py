"""The Kafka host: it appends a client's records to the topics, and workers reply."""

import asyncio
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from normstream.schemas import records
from normstream.schemas.decision import Purpose
from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.records import Control, Probe, Record
from normstream.schemas.replies import Receipt, Response, Status
from normstream.schemas.wire import encode_record
from normstream.streams.host import Request
from normstream.streams.kafka.client.request_reply import RequestReplyClient
from normstream.streams.kafka.control_log import TAKEN, ControlLog
from normstream.streams.kafka.topics import MAX_VALUE_BYTES, Topics
from normstream.streams.kafka.transport.connection import Brokers
from normstream.streams.kafka.transport.consumer import read_topic
from normstream.streams.lazy_client import LazyClient
from normstream.streams.signing import KeyProblem, Keyring

_TIMEOUT = 30.0  # seconds; time for another worker to take over and catch up
T = TypeVar("T")


class KafkaHost:
    """Connects at the first use, in each process."""

    def __init__(self, brokers: str, prefix: str, keyring: Callable[[], Keyring]) -> None:
        self.keyring = keyring
        self._brokers, self._topics = Brokers(brokers), Topics(prefix)
        self._client = LazyClient(partial(RequestReplyClient, self._brokers, self._topics, keyring))
        self._refused = 0

    @property
    def is_closed(self) -> bool:
        return self._client.is_closed

    @property
    def dropped(self) -> int:
        client = self._client.started
        return self._refused + (client.lost if client else 0)

    def send(
        self,
        record: Record,
        data: bytes,
        purpose: Purpose = "check",
        replay: str | None = None,
        attempt: str | None = None,
    ) -> Response | Request:
        return self._client.get().ask(record, data, purpose, replay, attempt=attempt)

    def post(self, record: Record, data: bytes, purpose: Purpose = "check") -> Response | None:
        try:
            self._client.get().tell(record, data, purpose)
        except (NormstreamError, RuntimeError):  # the latter if no thread can be started
            with self._client.lock:
                self._refused += 1
        return None

    def abandon(self, request: Request, cancel: records.Cancel | None = None) -> str:
        client = self._client.started
        return client.abandon(request, cancel) if client else "the gate is closed"

    def approvals(self) -> list[records.Approval]:
        listed = self._read(self._topics.approvals)
        # A worker that wakes from a pause may list again what its successor has closed.
        closed = {record.key for record in listed if not record.value}
        latest = {record.key: record.value for record in listed if record.key not in closed}
        try:
            found = [records.Approval.model_validate_json(value) for value in latest.values()]
        except ValidationError:
            raise Unavailable(f"{self._topics.approvals} holds something else") from None
        now = datetime.now(UTC)
        return [approval for approval in found if approval.expires > now]

    def controls(self) -> list[Control]:
        try:
            keyring: Keyring | None = self.keyring().require_master("verify changes")
        except KeyProblem:
            keyring = None  # then it can only be looked at
        log = ControlLog(keyring)
        for record in self._read(self._topics.control):
            log.add(record)
        return [log.changes[number] for number in sorted(log.changes)]

    def control(self, change: records.Change, by: str) -> Control:
        keyring = self.keyring().require_master("change the policy, halt or resume")
        return self._run(self._control(self._client.get(), keyring, change, by))

    def add_list_part(self, part: records.ListPart) -> None:
        signed = self.keyring().require_master("replace a list").sign(part)
        self._run(self._add_list_part(self._client.get(), signed))

    def statuses(self, probe: Probe) -> list[Status]:
        return self._run(self._statuses(self._client.get(), probe))

    def first_status(self) -> Status:
        return self._run(self._first_status(self._client.get()))

    def close(self) -> None:
        self._client.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._client.get().run(work)

    def _read(self, topic: str) -> list[Any]:
        async def read() -> list[Any]:
            async with self._brokers.admin() as admin:
                counts = await self._topics.require(admin, topic)
            return await read_topic(self._brokers, topic, counts[topic])

        return self._run(read())

    async def _statuses(self, client: RequestReplyClient, probe: Probe) -> list[Status]:
        places = [None] if probe.conversation else range(await client.partitions())
        return await asyncio.gather(*(self._status(client, probe, place) for place in places))

    async def _status(
        self, client: RequestReplyClient, probe: Probe, partition: int | None
    ) -> Status:
        place = None if partition is None else (self._topics.events, partition)
        request = client.ask(probe, encode_record(probe), place=place)
        who = "the partition" if partition is None else f"partition {partition}"
        status = await self._reply(client, request, who)
        assert isinstance(status, Status)
        return status

    async def _reply(self, client: RequestReplyClient, request: Request, who: str) -> Response:
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await asyncio.wrap_future(request)
        except TimeoutError:
            why = client.abandon(request, None)
            raise Unavailable(f"{who} gave no reply in {_TIMEOUT:.0f} s; {why}") from None
        except asyncio.CancelledError:
            client.abandon(request, None)
            raise

    async def _control(
        self, client: RequestReplyClient, keyring: Keyring, change: records.Change, by: str
    ) -> Control:
        number = (await self._first_status(client)).control
        while True:
            number += 1
            control = keyring.sign(Control(number=number, change=change, by=by))
            if len(data := encode_record(control)) > MAX_VALUE_BYTES:
                raise NormstreamError(
                    f"this change is {len(data):,} bytes, and Kafka takes {MAX_VALUE_BYTES:,}"
                )
            try:
                request = client.ask(control, data, place=(self._topics.control, 0))
                receipt = await self._reply(client, request, "the workers")
            except Unavailable as error:
                raise Unavailable(f"change {number} may still take effect: {error}") from None
            assert isinstance(receipt, Receipt)
            if receipt.refused is None:
                await self._until_taken(client, number)
                return control
            if receipt.refused != TAKEN:
                raise KeyProblem(receipt.refused)

    async def _add_list_part(self, client: RequestReplyClient, part: records.ListPart) -> None:
        """It bypasses the control topic, which is kept for ever and which every worker holds."""
        data = encode_record(part)

        async def add(partition: int) -> None:
            request = client.ask(part, data, place=(self._topics.events, partition))
            receipt = await self._reply(client, request, f"partition {partition}")
            if not isinstance(receipt, Receipt):
                raise Unavailable(f"partition {partition} knows no lists; upgrade its worker")
            if receipt.refused:
                raise KeyProblem(f"{receipt.refused}; check NORMSTREAM_KEY")

        await asyncio.gather(*map(add, range(await client.partitions())))

    async def _first_status(self, client: RequestReplyClient) -> Status:
        places = range(await client.partitions())
        asked = [asyncio.create_task(self._status(client, Probe(), place)) for place in places]
        try:
            return await next(asyncio.as_completed(asked))
        finally:
            for task in asked:
                task.cancel()
            await asyncio.gather(*asked, return_exceptions=True)

    async def _until_taken(self, client: RequestReplyClient, number: int) -> None:
        give_up = asyncio.get_running_loop().time() + _TIMEOUT

        async def wait_for(partition: int) -> None:
            delay = 0.01
            while (at := (await self._status(client, Probe(), partition)).control) < number:
                if asyncio.get_running_loop().time() > give_up:
                    raise Unavailable(f"partition {partition} is at change {at}")
                await asyncio.sleep(delay := min(2 * delay, 0.5))

        try:
            await asyncio.gather(*map(wait_for, range(await client.partitions())))
        except Unavailable as error:
            raise Unavailable(
                f"change {number} is not in force everywhere yet: {error}. It is stored, and each "
                "partition takes it as soon as it catches up"
            ) from None
