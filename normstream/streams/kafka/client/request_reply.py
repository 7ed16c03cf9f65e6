"""Request-reply over Kafka: sends records from any thread, and matches replies to them."""

import asyncio
import secrets
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from itertools import count
from time import monotonic
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from normstream.engine.io import with_attempt
from normstream.schemas.decision import Purpose
from normstream.schemas.errors import Unavailable
from normstream.schemas.event import Event, new_id
from normstream.schemas.identity import is_vouched_for
from normstream.schemas.records import Cancel, Record
from normstream.schemas.replies import Response, Waiting
from normstream.schemas.wire import encode_record
from normstream.streams.host import Request
from normstream.streams.kafka.client.circuit_breaker import CircuitBreaker
from normstream.streams.kafka.client.flow_control import FlowControl
from normstream.streams.kafka.client.session import ClientSession
from normstream.streams.kafka.records import (
    Headers,
    attestation_of,
    headers_of,
    key_of,
    partition_for,
)
from normstream.streams.kafka.topics import Topics
from normstream.streams.kafka.transport.connection import Brokers
from normstream.streams.loop_thread import LoopThread
from normstream.streams.signing import Keyring

MAX_QUEUED_BYTES = 64 << 20
MAX_WAITING = 20_000
_OVERHEAD = 1000  # bytes that a record takes in the queue, besides its own
_OVERDUE_SECONDS = 1.0  # without a reply, after which it looks for a cause
_RESTART_SECONDS = 10.0  # a worker that replied this recently may only be restarting
_SHUTDOWN_SECONDS = 10.0  # to connect, if that is still to do, and to send what is left
_FLOODING = "this conversation sends calls faster than its worker decides them"
_CLOSED = "the gate was closed"
T = TypeVar("T")


class _Outgoing(NamedTuple):
    record: Record
    data: bytes
    headers: Headers
    place: tuple[str, int] | None
    request: Request | None
    conversation: str | None = None  # if it counts against that conversation's window


class RequestReplyClient:
    def __init__(self, brokers: Brokers, topics: Topics, keyring: Callable[[], Keyring]) -> None:
        self.lost = 0  # records that nobody waited for, and that were unsent when it closed
        self._topics, self._keyring = topics, cache(keyring)
        self._reply_number = secrets.randbelow(1 << 16)  # picks its partition of the replies topic
        self._name = f"{self._reply_number}.{new_id()}."
        self._numbers = count()
        self._lock = threading.Lock()
        self._queue: deque[_Outgoing] = deque()
        self._queued_bytes = 0
        self._closed = False
        self._requests: dict[str, tuple[Request, float]] = {}  # oldest first
        self._breaker = CircuitBreaker()
        self._flow = FlowControl[_Outgoing]()
        self._unsent: WeakKeyDictionary[Request, None] = WeakKeyDictionary()
        self._last_error: str | None = f"it is still connecting to Kafka at {brokers.addresses}"
        self._background = LoopThread("normstream-kafka")
        self._session = ClientSession(brokers, topics, self._name, self._on_reply)
        self._connection_wanted = asyncio.Event()
        self._connecting: asyncio.Task[None] | None = None
        self._watching = self._background.submit(self._watch_connection())

    def ask(
        self,
        record: Record,
        data: bytes,
        purpose: Purpose = "check",
        replay: str | None = None,
        place: tuple[str, int] | None = None,
        attempt: str | None = None,
    ) -> Request:
        request = Request(with_attempt(f"{self._name}{next(self._numbers)}", attempt))
        is_intent = isinstance(record, Event) and record.kind in ("tool_call", "message")
        # A replay's records must stay in order, and results are facts that can't be held back.
        conversation = key_of(record) if is_intent and replay is None else None
        headers = self._headers(record, data, purpose, request.caller, replay)
        outgoing = _Outgoing(record, data, headers, place, request, conversation)
        with self._lock:
            self._require_capacity(len(self._requests) < MAX_WAITING)
            if self._breaker and is_intent:
                self._require_breaker_closed(partition_for(record, self._session.partitions))
            if conversation is not None and self._flow.is_flooding(conversation):
                raise Unavailable(self._last_error or _FLOODING)
            self._requests[request.caller] = (request, monotonic())
            self._enqueue(outgoing)
        return request

    def tell(self, record: Record, data: bytes, purpose: Purpose) -> None:
        headers = self._headers(record, data, purpose, None, None)
        with self._lock:
            self._require_capacity(True)
            self._enqueue(_Outgoing(record, data, headers, None, None))

    def abandon(self, request: Request, cancel: Cancel | None) -> str:
        with self._lock:
            waiting = self._requests.pop(request.caller, None)
            if self._flow.withdraw(request.caller):  # never sent, so there is nothing to cancel
                return self._last_error or "earlier calls of this conversation are unanswered"
            if cancel is not None and request not in self._unsent and not self._closed:
                if (
                    waiting
                    and not request.pending_until
                    and (partitions := self._session.partitions)
                ):
                    sent = self._flow.sent_at(request.caller) or waiting[1]
                    self._breaker.given_up(partition_for(cancel, partitions), request.caller, sent)
                # A cancel is exempt from the size limit: each record has at most one.
                data = encode_record(cancel)
                headers = self._headers(cancel, data, "check", request.caller, None)
                self._enqueue(_Outgoing(cancel, data, headers, None, None))
        if request.pending_until:
            return self._last_error or "a model, a judge or a person had not answered yet"
        return (
            self._last_error
            or "no worker replied; the one in charge is stopped, stuck or far behind"
        )

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self._background.submit(work).result()
        except (CancelledError, RuntimeError):
            if self._closed:
                raise Unavailable(_CLOSED) from None
            raise

    async def partitions(self) -> int:
        """Connects, if that is still to do. Raises Unavailable."""
        if not self._session.partitions:
            if self._connecting is None or self._connecting.done():
                self._connecting = asyncio.create_task(self._session.connect(self._reply_number))
            await asyncio.shield(self._connecting)
            self._last_error = None
            self._send_queued()
        return self._session.partitions

    def close(self) -> None:
        with self._lock:
            self._closed = True
        with suppress(TimeoutError):
            self._background.submit(self._finish()).result(1.5 * _SHUTDOWN_SECONDS)
        self._fail(list(self._requests), _CLOSED)
        self._background.stop()

    def close_soon(self) -> None:
        """For the garbage collector, which may be running on any thread, even this one's own."""
        if not self._closed:
            self._background.loop.call_soon_threadsafe(threading.Thread(target=self.close).start)

    def _headers(
        self, record: Record, data: bytes, purpose: Purpose, caller: str | None, replay: str | None
    ) -> Headers:
        """The signature is a header, so that readers of decisions get nothing to send again."""
        headers = headers_of(purpose, caller, replay)
        if is_vouched_for(record):
            keyring = self._keyring().require_master("vouch for an identity")
            signed = keyring.sign(attestation_of(data, purpose, caller, replay))
            headers.append(("signature", signed.signature.encode()))
        return headers

    def _require_capacity(self, has_capacity: bool) -> None:
        if self._closed:
            raise Unavailable("the gate is closed")
        if not has_capacity or self._queued_bytes + self._session.producer.size > MAX_QUEUED_BYTES:
            cause = self._last_error or "the workers or the brokers are not keeping up"
            raise Unavailable(f"too much is waiting to be sent or decided; {cause}")

    def _require_breaker_closed(self, partition: int) -> None:
        if self._breaker.is_behind(partition):
            cause = self._last_error or "its worker is stopped, stuck or far behind"
            raise Unavailable(f"earlier calls on partition {partition} timed out; {cause}")

    def _enqueue(self, outgoing: _Outgoing) -> None:
        """Called with the lock held. A record is queued only until the first connection."""
        if self._session.partitions and not self._queue:
            return self._send(outgoing)
        self._background.loop.call_soon_threadsafe(self._connection_wanted.set)
        self._queue.append(outgoing)
        self._queued_bytes += len(outgoing.data) + _OVERHEAD
        return None

    def _send_queued(self) -> None:
        with self._lock:
            while self._queue and self._session.partitions:
                self._send(self._queue.popleft())
                self._queued_bytes = 0

    def _send(self, outgoing: _Outgoing) -> None:
        if outgoing.conversation is None or outgoing.request is None:
            self._put(outgoing)
        else:
            for each in self._flow.submit(outgoing.conversation, outgoing.request.caller, outgoing):
                self._put(each)

    def _put(self, outgoing: _Outgoing) -> None:
        record, data, headers, place, *_ = outgoing
        session, key = self._session, key_of(record)
        topic, partition = place or (self._topics.events, partition_for(record, session.partitions))
        session.producer.put(topic, partition, None if key is None else key.encode(), data, headers)

    def _on_reply(self, caller: str, reply: Response | Waiting) -> None:
        self._last_error = None
        with self._lock:
            self._breaker.answered(caller)
            for following in self._flow.answered(caller):
                self._put(following)
        if isinstance(reply, Waiting):
            if waiting := self._requests.get(caller):
                waiting[0].extend(reply.seconds)
        elif waiting := self._requests.pop(caller, None):
            waiting[0].set_result(reply)

    def _fail(self, callers: list[str], cause: str) -> None:
        for caller in callers:
            if waiting := self._requests.pop(caller, None):
                with self._lock:
                    if self._flow.withdraw(caller):
                        self._unsent[waiting[0]] = None
                waiting[0].set_exception(Unavailable(cause))

    async def _watch_connection(self) -> None:
        while not self._session.partitions:
            with suppress(TimeoutError):  # what is queued is tried again now and then
                await asyncio.wait_for(
                    self._connection_wanted.wait(), _OVERDUE_SECONDS if self._queue else None
                )
            self._connection_wanted.clear()
            try:
                await self.partitions()
            except Unavailable as error:
                self._last_error = str(error)
                self._refuse_queued(self._last_error)
                await asyncio.sleep(0.05)
        self._send_queued()
        while True:
            await asyncio.sleep(_OVERDUE_SECONDS / 2)
            if self._overdue() and monotonic() - self._session.replied_at > _OVERDUE_SECONDS:
                try:
                    self._last_error = await self._session.diagnose()
                except Unavailable as error:
                    self._last_error = str(error)
                    if monotonic() - self._session.replied_at > _RESTART_SECONDS:
                        self._fail(self._overdue(), self._last_error)
                else:  # probably a failover, which every client is looking into at once
                    await asyncio.sleep(_OVERDUE_SECONDS)

    def _overdue(self) -> list[str]:
        now = monotonic()
        return [
            caller
            for caller, (request, since) in self._requests.copy().items()
            if now - since > _OVERDUE_SECONDS and request.pending_until < now
        ]

    def _refuse_queued(self, cause: str) -> None:
        """Fails the requests, which need no cancel. Results and posted records stay queued."""
        with self._lock:
            callers = list(self._requests)
            kept: deque[_Outgoing] = deque()
            for outgoing in self._queue:
                if outgoing.request is None or outgoing.record.kind == "tool_result":
                    kept.append(outgoing)
                else:
                    self._unsent[outgoing.request] = None
                    self._queued_bytes -= len(outgoing.data) + _OVERHEAD
            self._queue = kept
        self._fail(callers, cause)

    async def _finish(self) -> None:
        self._watching.cancel()
        deadline = monotonic() + _SHUTDOWN_SECONDS
        if self._queue:
            with suppress(Unavailable, TimeoutError):
                await asyncio.wait_for(self.partitions(), _SHUTDOWN_SECONDS)
            self._send_queued()
        unsent = [outgoing.headers for outgoing in self._queue]
        unsent += await self._session.producer.close(deadline - monotonic())
        self.lost = sum("caller" not in dict(headers) for headers in unsent)
        await self._session.close()
