"""Request-reply over HTTP: retries that run nothing twice, cancels, and the queue of posts."""

import asyncio
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from logging import getLogger
from time import monotonic
from typing import Any, TypeVar

from pydantic import ValidationError

from normstream.schemas.decision import FORBIDDEN, INVALID, Decision, refusal
from normstream.schemas.errors import Unavailable
from normstream.schemas.event import Event
from normstream.schemas.records import AboutEvent, Cancel, Record, Watch
from normstream.schemas.replies import Response, Status
from normstream.schemas.wire import cancel_of, encode_record
from normstream.streams.http.asked import Asked
from normstream.streams.http.transport import Refusal, Transport, Unreachable

RESTART_SECONDS = 5.0  # a service that replied this recently may only be restarting
CANCEL_SECONDS = 120.0  # how long a cancel is tried again
SHUTDOWN_SECONDS = 3.0
MAX_QUEUED_BYTES = 64 << 20
_POST_SECONDS = 20.0
_PAUSE_SECONDS = 0.1
_BATCH_RECORDS, _BATCH_BYTES = 256, 2_000_000
_BLOCKING = {400: INVALID, 413: INVALID, 403: FORBIDDEN}  # asking again would change nothing

T = TypeVar("T")

logger = getLogger("normstream")


class RequestReplyClient:
    """Belongs to one event loop."""

    def __init__(self, url: str) -> None:
        self.lost = 0  # posted records that never reached the log
        self.last_error: str | None = None
        self._transport = Transport(url)
        self._replied_at = -RESTART_SECONDS
        self._asking: set[Asked] = set()
        self._cancelling: dict[asyncio.Task[None], str] = {}  # with its conversation
        self._posts: deque[tuple[bytes, str]] = deque()
        self._queued_bytes = 0
        self._posting: asyncio.Task[None] | None = None

    def ask(self, asked: Asked) -> None:
        self._asking.add(asked)
        asked.task = asyncio.create_task(self._settle(asked))
        asked.task.add_done_callback(lambda _: self._asking.discard(asked))

    def abandon(self, asked: Asked, cancel: Cancel | None) -> None:
        if asked.task is not None:
            asked.task.cancel()
        if cancel is not None and asked.attempts:
            task = asyncio.create_task(self._keep_cancelling(asked, cancel))
            self._cancelling[task] = cancel.conversation
            task.add_done_callback(self._cancelling.pop)

    async def poll(self, path: str, body: bytes, authorization: str) -> dict[str, Any]:
        return await self._transport.post(path, body, authorization, lasting=True)

    def tell(self, data: bytes, authorization: str) -> None:
        if self._queued_bytes > MAX_QUEUED_BYTES:
            self.lost += 1
            return
        self._posts.append((data, authorization))
        self._queued_bytes += len(data) + len(authorization)
        if self._posting is None or self._posting.done():
            self._posting = asyncio.create_task(self._post_queued())

    async def close(self) -> None:
        """Gives posts and cancels a few seconds."""
        for asked in list(self._asking):
            if not asked.done():
                asked.set_exception(Unavailable("the gate was closed"))
                self.abandon(asked, cancel_of(asked.record))
        if unfinished := [*self._cancelling, *filter(None, [self._posting])]:
            await asyncio.wait(unfinished, timeout=SHUTDOWN_SECONDS)
        for task in unfinished:
            task.cancel()
        self.lost += len(self._posts)
        await self._transport.close()

    async def _settle(self, asked: Asked) -> None:
        try:
            await self._after_cancels(asked.record)
            response = await self._response(asked)
        except Unavailable as error:
            asked.set_exception(Unavailable(str(error)))
        else:
            asked.set_result(response)

    async def _after_cancels(self, record: Record) -> None:
        """A retry should find its predecessor cancelled, as it does on the other hosts."""
        conversation = getattr(record, "conversation", None)
        if earlier := [task for task, its in self._cancelling.items() if its == conversation]:
            await asyncio.wait(earlier, timeout=1.0)

    async def _response(self, asked: Asked) -> Response:
        record = asked.record
        response = await self._retrying(lambda: self._try(asked))
        # A call that seems to be running may only have been released to a try whose reply was lost.
        is_unknown = isinstance(response, Decision) and response.outcome == "unknown"
        if is_unknown and len(asked.attempts) > 1 and (cancel := cancel_of(record)):
            await self._retrying(lambda: self._cancel(asked, cancel))
            return await self._response(asked)
        return response

    async def _try(self, asked: Asked) -> Response:
        record, attempt = asked.record, asked.name or secrets.token_urlsafe(16)
        asked.name = None
        asked.attempts.append(attempt)
        try:
            reply = await self._transport.post(
                f"/v1/records?purpose={asked.purpose}&attempt={attempt}",
                asked.data,
                asked.authorization,
                asked.extend,
                lasting=isinstance(record, Watch),
            )
        except Unreachable as error:
            if not error.may_have_arrived:
                asked.attempts.remove(attempt)
            raise
        except Refusal as error:
            if error.status < 500:
                asked.attempts.remove(attempt)
            if error.status not in _BLOCKING or not isinstance(record, Event | AboutEvent):
                raise
            event = record.id if isinstance(record, Event) else record.event
            return refusal(event, record.conversation, _BLOCKING[error.status], error.detail)
        return _checked(reply, record)

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Tries again while the service is busy or may be restarting, and once in any case.

        The first try may have met a connection that the service had just closed.
        """
        is_first = True
        while True:
            try:
                result = await attempt()
            except (Unreachable, Refusal) as error:
                self.last_error = str(error)
                if isinstance(error, Refusal):
                    if error.status != 429:
                        raise
                elif error.may_have_arrived and is_first:
                    self._replied_at = max(self._replied_at, monotonic() - RESTART_SECONDS + 1)
                elif monotonic() > self._replied_at + RESTART_SECONDS:
                    raise
            else:
                self._replied_at, self.last_error = monotonic(), None
                return result
            is_first = False
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _cancel(self, asked: Asked, cancel: Cancel) -> None:
        while asked.attempts:
            path = f"/v1/cancel?attempt={asked.attempts[0]}"
            await self._transport.post(path, encode_record(cancel), asked.authorization)
            del asked.attempts[0]

    async def _keep_cancelling(self, asked: Asked, cancel: Cancel) -> None:
        pause = _PAUSE_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(CANCEL_SECONDS):
                while True:
                    try:
                        return await self._cancel(asked, cancel)
                    except Unavailable as error:
                        if isinstance(error, Refusal) and error.status in (400, 401, 403):
                            break
                    await asyncio.sleep(pause := min(2 * pause, 1.0))
        logger.warning(
            "%s in %s did not run, but may stay charged", cancel.event, cancel.conversation
        )
        return None

    async def _post_queued(self) -> None:
        """One batch at a time, so that a result never overtakes its call."""
        while self._posts:
            batch, authorization = self._next_batch()
            body = b'{"records":[%b]}' % b",".join(batch)
            sending = partial(self._transport.post, "/v1/observe", body, authorization)
            try:
                async with asyncio.timeout(_POST_SECONDS):
                    dropped = (await self._retrying(sending)).get("dropped")
            except (Unavailable, TimeoutError):
                dropped = None
            self.lost += dropped if type(dropped) is int else len(batch)
            for data in batch:
                self._posts.popleft()
                self._queued_bytes -= len(data) + len(authorization)

    def _next_batch(self) -> tuple[list[bytes], str]:
        batch: list[bytes] = []
        size, first = 0, self._posts[0][1]
        for data, authorization in self._posts:
            if authorization != first or len(batch) == _BATCH_RECORDS or size > _BATCH_BYTES:
                break
            batch.append(data)
            size += len(data)
        return batch, first


def _checked(reply: dict[str, Any], record: Record) -> Response:
    """Whatever answers at that address, only a decision on this very event may allow it."""
    with suppress(ValidationError):
        if not isinstance(record, Event | AboutEvent):
            return Status.model_validate(reply, extra="ignore")
        decision = Decision.model_validate(reply)
        event = record.id if isinstance(record, Event) else record.event
        if (decision.conversation, decision.event) == (record.conversation, event):
            return decision
    raise Unavailable("the service's reply is not one to this request")
