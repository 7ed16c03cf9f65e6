"""A session: one authenticated request's view of the log."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from normstream.client.requester import REPLY_TIMEOUT, Requester, awaiting
from normstream.schemas.decision import Decision, Purpose
from normstream.schemas.errors import NormstreamError, TooLarge
from normstream.schemas.event import MAX_EVENT_BYTES, Event, serialize
from normstream.schemas.json_values import encode
from normstream.schemas.records import Cancel, Record, Watch
from normstream.schemas.replies import Response
from normstream.schemas.wire import cancel_of, encode_record
from normstream.service.batching import Reply
from normstream.service.bodies import NO_QUERY
from normstream.service.http_server import Exchange
from normstream.service.quotas import Quota
from normstream.streams.host import Host, Request
from normstream.streams.identity.holder import Holder

if TYPE_CHECKING:
    from normstream.service.application import Service

_SLICE_SECONDS = 0.5  # how soon a long wait notices a shutdown
_POLL_SECONDS = 0.02


class Session:
    """To a `Requester` it is a host, on which only what the token's holder may say gets through."""

    query = NO_QUERY
    attempt: str | None = None
    weight = 0  # what it has added to `quota.open`
    watch: Request | None = None

    def __init__(
        self, service: "Service", exchange: Exchange, holder: Holder, quota: Quota
    ) -> None:
        self.service, self.exchange, self.holder, self.quota = service, exchange, holder, quota

    @property
    def requester(self) -> Requester:
        return Requester(cast(Host, self), flags=self.service.flags)

    @property
    def is_closed(self) -> bool:
        return self.service.is_closing

    def count(self, records: int) -> None:
        """A request with several records counts as that many. Raises a 429."""
        self.service.quotas.take_more(self.quota, records - 1)
        self.weight += records - 1

    def prepare(self, record: Any, purpose: Purpose) -> tuple[Any, bytes]:
        """The record as it goes on the log. Raises Forbidden or InvalidRecord."""
        record = self.holder.authorize(record, purpose)
        if type(record) is Event:
            return serialize(record)
        if len(data := encode_record(record)) > MAX_EVENT_BYTES:
            raise TooLarge(f"this {record.kind} is over the limit of {MAX_EVENT_BYTES:,} bytes")
        return record, data

    def submit(self, record: Record, data: bytes, purpose: Purpose) -> asyncio.Future[Any]:
        """Like `send`, for a prepared record, which is appended along with other callers'."""
        replied: asyncio.Future[Response | Request] = asyncio.get_running_loop().create_future()

        def receive(reply: Reply) -> None:
            if replied.cancelled():
                self.give_up(record, reply)
            elif isinstance(reply, NormstreamError):
                replied.set_exception(reply)
            else:
                replied.set_result(reply)

        self.service.batcher.submit(self.holder.id, (record, data, purpose, self.attempt), receive)
        return replied

    def post(self, record: Record, data: bytes) -> asyncio.Future[bool]:
        """Appends a prepared observation in this holder's turn. False if it was dropped."""
        host, posted = self.service.host, asyncio.get_running_loop().create_future()

        def job() -> None:
            dropped = host.dropped
            host.post(record, data, "observe")  # it counts a failure rather than raise it
            if not posted.done():
                posted.set_result(host.dropped == dropped)

        self.service.batcher.defer(self.holder.id, len(data), job)
        return posted

    def send(
        self, record: Record, data: bytes, purpose: Purpose = "check", replay: None = None
    ) -> Response | Request:
        record, data = self.prepare(record, purpose)
        reply = self.service.host.send(record, data, purpose, None, self.attempt)
        if isinstance(record, Watch) and isinstance(reply, Request):
            self.watch = reply
        return reply

    def abandon(self, request: Request, cancel: Cancel | None = None) -> str:
        if cancel is not None:
            cancel = self.holder.authorize(cancel)
        return self.service.host.abandon(request, cancel)

    def cancel(self, cancel: Cancel) -> None:
        """Cancels in the name of this session's attempt. Raises Unavailable."""
        self.abandon(cast(Request, self.send(cancel, b"")))  # a cancel gets no reply

    def give_up(self, record: Record, reply: Reply) -> None:
        """The client left before this reply, so it runs nothing."""
        cancel = cancel_of(record)
        if isinstance(reply, Request):
            self.abandon(reply, cancel)
        elif isinstance(reply, Decision) and cancel is not None and self.attempt is not None:
            self.abandon(Request(f"#{self.attempt}"), cancel)

    async def wait(self, request: Request, seconds: float) -> None:
        """A wait strategy. A watch lasts until the log has heard it, and ends at a shutdown."""
        if request is not self.watch:
            return await awaiting(request, seconds)
        started = monotonic()
        while not (request.done() or request.pending_until or self.is_closed):
            if monotonic() > started + REPLY_TIMEOUT:
                break
            await awaiting(request, _POLL_SECONDS)
        while not (request.done() or self.is_closed):
            if (left := started + seconds - monotonic()) <= 0:
                break
            await awaiting(request, min(left, _SLICE_SECONDS))
            await self.service.authenticate(self.exchange)
        return None

    def plain(self, decision: Decision) -> dict[str, object]:
        """The decision as this holder may see it."""
        return self.holder.view(decision).plain()

    def tell(self, decision: Decision) -> None:
        self.exchange.respond(encode(self.plain(decision)))
