"""The Kafka host: it appends a client's records to the topics, and workers reply."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any, TypeVar
from weakref import WeakSet, finalize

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
from normstream.streams.signing import KeyProblem, Keyring

_TIMEOUT = 30.0  # seconds; time for another worker to take over and catch up
T = TypeVar("T")

_open_hosts: WeakSet["KafkaHost"] = WeakSet()
# A forked child must never close its parent's clients, whose threads it does not have. Not even
# its exit frees them, because the frames of those threads still refer to them.
_inherited: list[RequestReplyClient] = []


class KafkaHost:
    """Connects at the first use, in each process."""

    def __init__(self, brokers: str, prefix: str, keyring: Callable[[], Keyring]) -> None:
        self.keyring = keyring
        self.is_closed = False
        self._brokers, self._topics = Brokers(brokers), Topics(prefix)
        self._lock = threading.Lock()
        self._started: RequestReplyClient | None = None
        self._refused = 0
        _open_hosts.add(self)

    @property
    def dropped(self) -> int:
        return self._refused + (self._started.lost if self._started else 0)

    def send(
        self,
        record: Record,
        data: bytes,
        purpose: Purpose = "check",
        replay: str | None = None,
        attempt: str | None = None,
    ) -> Response | Request:
        return self._client().ask(record, data, purpose, replay, attempt=attempt)

    def post(self, record: Record, data: bytes, purpose: Purpose = "check") -> Response | None:
        try:
            self._client().tell(record, data, purpose)
        except (NormstreamError, RuntimeError):  # the latter if no thread can be started
            with self._lock:
                self._refused += 1
        return None

    def abandon(self, request: Request, cancel: records.Cancel | None = None) -> str:
        return self._started.abandon(request, cancel) if self._started else "the gate is closed"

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
        return self._run(self._control(self._client(), keyring, change, by))

    def add_list_part(self, part: records.ListPart) -> None:
        signed = self.keyring().require_master("replace a list").sign(part)
        self._run(self._add_list_part(self._client(), signed))

    def statuses(self, probe: Probe) -> list[Status]:
        return self._run(self._statuses(self._client(), probe))

    def close(self) -> None:
        with self._lock:
            was_closed, self.is_closed = self.is_closed, True
        if self._started is not None and not was_closed:
            self._started.close()

    def _client(self) -> RequestReplyClient:
        if self._started is None:
            with self._lock:
                if self._started is None and not self.is_closed:
                    self._started = RequestReplyClient(self._brokers, self._topics, self.keyring)
                    self._finalizer = finalize(self, self._started.close_soon)
                    self._finalizer.atexit = False
        if self.is_closed or self._started is None:
            raise Unavailable("the gate is closed")
        return self._started

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._client().run(work)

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
        number = await self._last_number(client)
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
                assert isinstance(receipt, Receipt)
                if receipt.refused is None:
                    await self._until_taken(client, number)
                    return control
            except Unavailable as error:
                raise Unavailable(
                    f"change {number} is not in force everywhere yet: {error}"
                ) from None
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

    async def _last_number(self, client: RequestReplyClient) -> int:
        """From whichever partition replies first, so that one that is down can't stop a halt."""
        places = range(await client.partitions())
        asked = [asyncio.create_task(self._status(client, Probe(), place)) for place in places]
        try:
            return (await next(asyncio.as_completed(asked))).control
        finally:
            for task in asked:
                task.cancel()
            await asyncio.gather(*asked, return_exceptions=True)

    async def _until_taken(self, client: RequestReplyClient, number: int) -> None:
        give_up = asyncio.get_running_loop().time() + _TIMEOUT
        delay = 0.01
        while late := [s for s in await self._statuses(client, Probe()) if s.control < number]:
            if asyncio.get_running_loop().time() > give_up:
                raise Unavailable(f"partition {late[0].partition} is at change {late[0].control}")
            await asyncio.sleep(delay := min(2 * delay, 0.5))


def _reset_after_fork() -> None:
    for host in list(_open_hosts):
        if host._started is not None:
            host._finalizer.detach()
            _inherited.append(host._started)
        host._lock, host._started = threading.Lock(), None


@atexit.register
def _close_all() -> None:
    for host in list(_open_hosts):
        host.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
