"""Endpoints: what each path of the service does.

A handler gets a session and answers through it. It may raise, and it may return a coroutine.
"""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any, NamedTuple

from normstream.client.errors import Blocked, Undecided, redacted
from normstream.client.event_factory import result_of, with_price
from normstream.client.requester import awaiting
from normstream.schemas.decision import Decision, Finding
from normstream.schemas.errors import InvalidRecord, NormstreamError, Unavailable
from normstream.schemas.event import Event, new_id
from normstream.schemas.json_values import encode
from normstream.schemas.records import Cancel, Probe, Watch
from normstream.schemas.replies import Waiting
from normstream.schemas.wire import cancel_of, encode_record
from normstream.service import bodies, executor_api
from normstream.service.batching import Reply
from normstream.service.bodies import read
from normstream.service.litellm import endpoint as litellm
from normstream.service.session import Session
from normstream.streams.host import Request, Submission

JSON_LINES = b"application/x-ndjson"
ALREADY_RELEASED = "already-released"
_PROGRESS_SECONDS = 0.5
_HEARTBEAT_SECONDS = 10.0
Work = Coroutine[Any, Any, None]


class Endpoint(NamedTuple):
    handler: Callable[[Session], Work | None]
    parameters: tuple[str, ...] = ()


def check(session: Session) -> None:
    """The busiest path, so it starts no task unless it must wait."""
    event = with_price(read(Event, session.exchange.body))
    stamped, data = session.prepare(event, "check")

    def receive(reply: Reply) -> None:
        if session.exchange.has_ended:
            session.give_up(event, reply)
        elif type(reply) is Decision:
            session.tell(reply)
        else:
            session.service.start(session, _tell_when_decided(session, event, reply))

    submission: Submission = stamped, data, "check", session.attempt
    session.service.batcher.submit(session.holder.id, submission, receive)


async def _tell_when_decided(session: Session, event: Event, reply: Reply) -> None:
    if isinstance(reply, NormstreamError):
        raise reply
    assert isinstance(reply, Request)
    decision = await session.requester.reply(reply, awaiting, cancel_of(event))
    assert isinstance(decision, Decision)
    session.tell(decision)


async def admit(session: Session) -> None:
    await _admit(session, with_price(read(Event, session.exchange.body)))


async def report(session: Session) -> None:
    ended = read(bodies.Report, session.exchange.body)
    if "id" not in ended.call.model_fields_set:
        raise InvalidRecord("'call.id' is missing; it is the `event` of the decision on the call")
    result = result_of(ended.call, ended.result, ended.error, ended.usage, maskable=ended.maskable)
    await _admit(session, result)


async def _admit(session: Session, event: Event) -> None:
    session.attempt = session.attempt or new_id()  # so that it can cancel if its client leaves
    submitted = await session.submit(*session.prepare(event, "run"), "run")
    wait = session.query.wait or 0
    try:
        decision = await session.requester.admit(event, wait, session.wait, submitted=submitted)
    except Undecided as undecided:
        raise Unavailable(undecided.decision.reason) from None
    except Blocked as blocked:
        decision = _as_block(blocked.decision)
    session.tell(_for_a_model(decision))


def _for_a_model(decision: Decision) -> Decision:
    """Clients pass these reasons on to models and logs, and only Python has the scanner."""
    if not decision.findings:
        return decision
    findings = [f.model_copy(update={"reason": redacted(f.reason)}) for f in decision.findings]
    return decision.model_copy(update={"findings": findings})


def _as_block(decision: Decision) -> Decision:
    """An `allow` from these paths means "go ahead", so that no client need look at `outcome`."""
    if decision.verdict != "allow":
        return decision
    finding = Finding(rule=ALREADY_RELEASED, action="block", reason=decision.reason)
    return decision.model_copy(update={"verdict": "block", "findings": [finding]})


async def wait(session: Session) -> None:
    body = read(bodies.Awaited, session.exchange.body)
    named = body.model_dump(exclude={"maskable"})
    named["tenant"] = session.holder.authorize(Watch(**named)).tenant
    pending = Decision(**named, verdict="pending", policy="", findings=[])
    seconds = session.query.seconds
    final = session.requester.final(pending, seconds, session.wait, maskable=body.maskable)
    session.tell(_for_a_model(await final))


async def cancel(session: Session) -> None:
    session.attempt = session.query.attempt_of(session.holder.id)
    if session.attempt is None:
        raise InvalidRecord("give the parameter 'attempt' of the request that this cancels")
    named = read(bodies.EventReference, session.exchange.body)
    session.cancel(Cancel(**named.model_dump()))
    # A cancel gets no reply. A probe follows it on the same partition, and does.
    await session.requester.ask(Probe(conversation=named.conversation), awaiting)
    session.exchange.respond(b"{}")


async def batch(session: Session) -> None:
    events = list(map(with_price, read(bodies.Batch, session.exchange.body).events))
    prepared = [session.prepare(event, "check") for event in events]
    session.count(len(events))
    session.attempt, requester = session.attempt or new_id(), session.requester

    async def decide(event: Event, submitted: asyncio.Future[Any]) -> Decision:
        try:
            return await requester.decision(event, await submitted, awaiting)
        except NormstreamError as error:
            return requester.failure(event.id, event.conversation, error)

    replies = [session.submit(*each, "check") for each in prepared]
    decisions = await asyncio.gather(*map(decide, events, replies))
    session.exchange.respond(encode({"decisions": list(map(session.plain, decisions))}))


async def observe(session: Session) -> None:
    records = read(bodies.Observations, session.exchange.body).records
    session.count(len(records))
    posts, refusals = [], []
    for record in records:
        try:
            record = with_price(record) if isinstance(record, Event) else record
            posts.append(session.post(*session.prepare(record, "observe")))
        except NormstreamError as error:
            refusals.append(error)
    if refusals and len(refusals) == len(records):
        raise refusals[0]
    appended = sum(await asyncio.gather(*posts))
    session.exchange.respond(encode({"dropped": len(records) - appended}))


async def records(session: Session) -> None:
    """The wire protocol itself, for a client that holds its logic, as the Python gate does."""
    record, purpose = read(bodies.WireRecord, session.exchange.body).root, session.query.purpose
    reply = await session.submit(*session.prepare(record, purpose), purpose)
    if isinstance(reply, Request):
        reply = await session.requester.reply(reply, _Progress(session, record), cancel_of(record))
    if isinstance(reply, Decision):
        session.tell(reply)
    else:
        session.exchange.respond(encode_record(session.holder.view(reply)))


class _Progress:
    """A wait strategy that passes on how much longer a pending event may take."""

    def __init__(self, session: Session, record: object) -> None:
        self._session, self._is_watch = session, isinstance(record, Watch)
        self._told_of = self._told_at = 0.0

    async def __call__(self, request: Request, seconds: float) -> None:
        if self._is_watch and self._session.is_closed:
            raise Unavailable("this instance of the service is shutting down")
        now, until = monotonic(), request.pending_until
        if until > now and (until != self._told_of or now > self._told_at + _HEARTBEAT_SECONDS):
            self._told_of, self._told_at = until, now
            self._session.exchange.stream(encode_record(Waiting(seconds=until - now)), JSON_LINES)
        await awaiting(request, min(seconds, _PROGRESS_SECONDS))
        if self._is_watch:
            await self._session.service.authenticate(self._session.exchange)


ENDPOINTS = {
    b"/v1/check": Endpoint(check, ("attempt",)),
    b"/v1/admit": Endpoint(admit, ("attempt", "wait")),
    b"/v1/report": Endpoint(report, ("wait",)),
    b"/v1/wait": Endpoint(wait, ("wait",)),
    b"/v1/cancel": Endpoint(cancel, ("attempt",)),
    b"/v1/batch": Endpoint(batch, ("attempt",)),
    b"/v1/observe": Endpoint(observe),
    b"/v1/intents": Endpoint(executor_api.intents, ("wait",)),
    b"/v1/result": Endpoint(executor_api.result, ("wait",)),
    b"/v1/records": Endpoint(records, ("attempt", "purpose")),
    litellm.PATH: Endpoint(litellm.guard),
}
