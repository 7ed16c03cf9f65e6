"""Request and reply: sends a record to a host, and waits for the answer.

The logic is written once, as coroutines. With `blocking` as their waiter they never
suspend, so `run_sync` runs them with no event loop.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from math import inf, isnan
from time import monotonic
from typing import Any, TypeVar

from normstream.client.errors import UNDECIDED, error_for, redacted
from normstream.schemas.decision import INVALID, POLICY_CHANGED, Decision, Purpose, refusal
from normstream.schemas.errors import InvalidRecord, NormstreamError, Unavailable
from normstream.schemas.event import Event, content_digest, serialize
from normstream.schemas.records import AboutEvent, Cancel, Claim, Message, Watch
from normstream.schemas.replies import Response
from normstream.schemas.wire import cancel_of, encode_record
from normstream.streams.host import Host, Request
from normstream.streams.telemetry.tracing import with_current_trace

REPLY_TIMEOUT = 15.0  # seconds; longer than it takes another worker to take over
_WATCH_INTERVAL = 30.0  # a long wait asks again, in case the reply was lost
_CANCELLED = "cancelled"
T = TypeVar("T")
WaitStrategy = Callable[[Request, float], Awaitable[None]]
logger = logging.getLogger("normstream")


async def blocking(request: Request, seconds: float) -> None:
    try:
        request.exception(seconds)
    except TimeoutError:
        return


async def awaiting(request: Request, seconds: float) -> None:
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    request.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(wake))
    timer = loop.call_later(seconds, wake)
    try:
        await woken
    finally:
        timer.cancel()


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("a blocking call tried to suspend")


class Requester:
    """`timeout` caps the wait for a reply. Without it, a pending event gets the time it needs.

    `flags` are the command-line options that name the log, if another process can reach it.
    """

    def __init__(
        self,
        host: Host,
        timeout: float | None = None,
        observing: bool = False,
        flags: str | None = None,
    ) -> None:
        self.host = host
        self.observing = observing
        self.unsent = 0  # events that an observing gate could not even form
        self._timeout = timeout
        self._flags = flags

    def submit(self, event: Event, purpose: Purpose) -> Decision | Request:
        """Never raises: what can't be decided is blocked."""
        try:
            event, data = serialize(with_current_trace(event))
            if not self.observing:
                return self.host.send(event, data, purpose)  # type: ignore[return-value]
        except NormstreamError as error:
            return self.failure(event.id, event.conversation, error)
        known = self.host.post(event, data, "observe")
        if isinstance(known, Decision) and known.allowed:
            return known
        return _unevaluated_allow(event.id, event.conversation)

    def failure(self, event: str, conversation: str, error: Exception) -> Decision:
        if self.observing:
            self.unsent += 1
            return _unevaluated_allow(event, conversation)
        if isinstance(error, InvalidRecord):
            return refusal(event, conversation, INVALID, str(error))
        return refusal(event, conversation, UNDECIDED, f"undecided: {error}")

    async def decision(
        self, event: Event, reply: Decision | Request, waiter: WaitStrategy
    ) -> Decision:
        if isinstance(reply, Decision):
            return reply
        try:
            return await self.reply(reply, waiter, cancel_of(event))  # type: ignore[return-value]
        except Unavailable as error:
            return self.failure(event.id, event.conversation, error)

    async def admit(
        self,
        event: Event,
        max_wait: float,
        waiter: WaitStrategy,
        *,
        ran: bool = False,
        submitted: Decision | Request | None = None,
    ) -> Decision:
        """Raises Blocked unless the event may go ahead. One attempt at a call is admitted.

        `submitted` is the host's reply, if the event has been sent already.
        """
        decision = self.submit(event, "run") if submitted is None else submitted
        if type(decision) is not Decision:
            decision = await self.decision(event, decision, waiter)
        must_claim = decision.repeat or decision.approval is not None
        if decision.verdict == "pending" and max_wait:
            self._log_how_to_approve(event, decision)
            # A call with a generated id is never retried, so a later approval is useless.
            withdraw = "id" not in event.model_fields_set
            decision = await self.final(
                decision, max_wait, waiter, withdraw=withdraw, maskable=event.maskable
            )
        if must_claim and decision.allowed and event.kind == "tool_call" and not self.observing:
            # No digest is needed: submitting the call showed that it is the same one.
            decision = await self._claim(event, None, waiter)
            # A claim whose reply was lost has been cancelled, and the call has not run.
            if _is_outdated(decision) or _is_refused_as(_CANCELLED, decision):
                return await self.admit(event, max_wait, waiter, ran=ran)
        if not decision.allowed:
            raise error_for(decision, ran=ran)
        return decision

    async def claim(self, event: Event, waiter: WaitStrategy) -> Decision:
        """Claims a call that another process submitted. A changed policy decides it again."""
        decision = await self._claim(event, content_digest(*serialize(event)), waiter)
        while _is_outdated(decision):
            decision = await self.decision(event, self.submit(event, "check"), waiter)
            if decision.allowed:
                decision = await self._claim(event, None, waiter)
        return decision

    async def _claim(self, event: Event, digest: str | None, waiter: WaitStrategy) -> Decision:
        claim = Claim(
            conversation=event.conversation,
            event=event.id,
            tenant=event.tenant,
            digest=digest,
            maskable=event.maskable,
        )
        try:
            return await self.ask(claim, waiter, cancel_of(claim))  # type: ignore[return-value]
        except Unavailable as error:
            return self.failure(event.id, event.conversation, error)

    async def final(
        self,
        decision: Decision,
        max_wait: float,
        waiter: WaitStrategy,
        *,
        withdraw: bool = False,
        maskable: bool = False,
    ) -> Decision:
        """The final decision, or the pending one again after `max_wait` seconds.

        With `withdraw`, a wait that is cancelled or interrupted also cancels the approval request.
        """
        deadline = monotonic() + max_wait
        conversation, event, tenant = decision.conversation, decision.event, decision.tenant
        maskable = maskable or decision.masked is not None
        watch = Watch(conversation=conversation, event=event, tenant=tenant, maskable=maskable)
        cancel = Cancel(conversation=conversation, event=event, tenant=tenant) if withdraw else None
        while decision.verdict == "pending":
            left = max(deadline - monotonic(), 0)
            reply: object = self._watch(watch)
            if isinstance(reply, Request):
                reply = await self._wait_up_to(reply, min(left, _WATCH_INTERVAL), waiter, cancel)
            if isinstance(reply, Decision):
                return reply
            if reply is not None:  # the log is unreachable, but still holds the request
                await waiter(Request(""), min(left, 1.0))
            if monotonic() >= deadline or self.host.is_closed:
                break
        return decision

    async def ask(
        self, record: Message, waiter: WaitStrategy, cancel: Cancel | None = None
    ) -> Response:
        reply = self.host.send(record, encode_record(record))  # type: ignore[arg-type]
        return await self.reply(reply, waiter, cancel) if isinstance(reply, Request) else reply

    async def reply(
        self, request: Request, waiter: WaitStrategy, cancel: Cancel | None = None
    ) -> Response:
        """Raises Unavailable. If the wait ends early for any reason, `cancel` is sent."""
        started = monotonic()
        try:
            while (
                not request.done() and (left := self._deadline(request, started) - monotonic()) > 0
            ):
                await waiter(request, left)
            if request.done():
                return request.result()
        except BaseException:
            self.host.abandon(request, cancel)
            raise
        why = self.host.abandon(request, cancel)
        raise Unavailable(f"no reply in {monotonic() - started:.1f} s; {why}")

    def _log_how_to_approve(self, event: Event, held: Decision) -> None:
        """Without this line in the log, a long wait would look like a hang."""
        how = (
            f"`normstream approvals approve {held.approval} {self._flags}`"
            if self._flags
            else f"`Operator(gate).approve({held.approval!r})` in another thread, since with "
            "log=None no other process can"
        )
        why = redacted(held.reason)
        logger.warning("%s is waiting for approval: %s; answer with %s", _name(event), why, how)

    def _deadline(self, request: Request, started: float) -> float:
        if self._timeout is not None and not request.is_decided:
            return started + self._timeout
        return max(started, request.pending_until) + REPLY_TIMEOUT

    def _watch(self, watch: AboutEvent) -> Response | Request | Unavailable:
        try:
            return self.host.send(watch, encode_record(watch))  # type: ignore[arg-type]
        except Unavailable as error:
            return error

    async def _wait_up_to(
        self, request: Request, seconds: float, waiter: WaitStrategy, cancel: Cancel | None
    ) -> Response | BaseException | None:
        try:
            await waiter(request, seconds)
            if request.is_decided and not request.done():  # it only waits for the disk
                await waiter(request, REPLY_TIMEOUT)
        except BaseException:
            self.host.abandon(request, cancel)
            raise
        if not request.done():
            self.host.abandon(request)
        return (request.exception() or request.result()) if request.done() else None


def wait_seconds(wait: bool | float | None) -> float:
    """True or None: until a person answers or the request expires. Or at most so many seconds."""
    if wait is True or wait is None:
        return inf
    if not isinstance(wait, int | float) or isnan(wait):
        raise NormstreamError(f"a wait is True, False or a number of seconds, not {wait!r}")
    return float(wait)


def log_warnings(event: Event, decision: Decision, log: logging.Logger = logger) -> None:
    """Logs warnings, since the caller of a guarded function never sees an allowing decision."""
    for finding in decision.findings:
        if finding.action == "warn" and not finding.observed:
            log.warning("%s: %s", _name(event), redacted(finding.reason))


def _is_outdated(decision: Decision) -> bool:
    return _is_refused_as(POLICY_CHANGED, decision)


def _is_refused_as(rule: str, decision: Decision) -> bool:
    """Whether a claim failed for this cause. Only a refused claim has no `rule`."""
    found = decision.findings
    return not decision.rule and not decision.repeat and [f.rule for f in found] == [rule]


def _name(event: Event) -> str:
    what = {"message": "message", "tool_call": f"call to {event.tool}"}.get(event.kind, "result")
    return f"{event.agent}'s {what} in {event.conversation}"


def _unevaluated_allow(event: str, conversation: str) -> Decision:
    return Decision(event=event, conversation=conversation, verdict="allow", policy="", findings=[])
