"""A facade over the log: one conversation, as one request sees it.

Ids come from content, so the log itself says what is new, to any instance and after any restart.
"""

import asyncio
from collections.abc import Sequence
from time import monotonic
from typing import Any

from pydantic import ValidationError

from normstream.client.errors import Blocked, Undecided, redacted
from normstream.client.requester import REPLY_TIMEOUT, awaiting
from normstream.engine.idempotency import CANCELLED
from normstream.importers.transcript import Part
from normstream.schemas.decision import Decision
from normstream.schemas.errors import InvalidRecord, Unavailable
from normstream.schemas.event import Event
from normstream.schemas.json_values import digest_of
from normstream.schemas.records import Cancel, Watch
from normstream.schemas.wire import describe
from normstream.service.litellm.caller import Caller
from normstream.service.session import Session
from normstream.streams.host import Request

_AT_ONCE = 256
_NEAR = 16  # how many of the latest identical calls may still lack a result


class Conversation:
    """`wait` is how many seconds all the approvals of this request may take together."""

    def __init__(self, session: Session, caller: Caller, name: str, wait: float) -> None:
        self.caller, self.name = caller, name
        self._session, self._deadline = session, monotonic() + wait
        self._address: dict[str, Any] = {"conversation": name, "tenant": caller.tenant}

    def event(self, model: str | None = None, **fields: Any) -> Event:
        """Raises InvalidRecord."""
        context = self.caller.context | ({"model": model} if model else {})
        try:
            return Event(**self._address, context=context or None, **fields)
        except ValidationError as error:
            raise InvalidRecord(describe(error)) from None

    async def recall(self, ids: Sequence[str]) -> list[Decision | None]:
        """The decisions on these events so far, and None for each that has not happened."""
        return [
            None if decision is None or _is_under(CANCELLED.rule, decision) else decision
            for decision in await self._watch(ids)
        ]

    async def decide(self, event: Event) -> Decision:
        """The first decision on a message or a result. It stands even if the client leaves."""
        session = self._session
        reply = await asyncio.shield(session.submit(*session.prepare(event, "check"), "check"))
        if isinstance(reply, Request):
            reply = await session.requester.reply(reply, awaiting)
        assert isinstance(reply, Decision)
        if _is_under("reused-id", reply):  # a copy of this request got there first
            return (await self.recall([event.id]))[0] or reply
        return reply

    async def final(self, decision: Decision) -> Decision:
        """Waits for people, as long as this request may."""
        session = self._session
        return await session.requester.final(decision, self._left, session.wait, maskable=True)

    async def admit(self, event: Event) -> Decision:
        """For what the model says. A call that is allowed is released to this request."""
        session = self._session
        submitted = await session.submit(*session.prepare(event, "run"), "run")
        try:
            return await session.requester.admit(
                event, self._left, session.wait, submitted=submitted
            )
        except Undecided as undecided:
            raise Unavailable(undecided.decision.reason) from None
        except Blocked as blocked:
            return blocked.decision

    def cancel(self, id: str) -> None:
        self._session.cancel(Cancel(**self._address, event=id))

    async def next_id(self, call: Part) -> str:
        """An unused id, since some providers number the calls of each response from zero."""
        return _call_id(call, await self._count(call))

    async def open_id(self, call: Part) -> str | None:
        """The id under which just this call was released, if it has no result yet."""
        count = await self._count(call)
        ids = [_call_id(call, number) for number in range(max(count - _NEAR, 0), count)]
        made = await self._watch(ids)
        released = [each.event for each in made if each is not None and each.outcome == "unknown"]
        return released[-1] if released else None

    def reason(self, decision: Decision) -> str:
        """Fit for the gateway's client, and for a model."""
        return redacted(self._session.holder.view(decision).reason)

    @property
    def _left(self) -> float:
        return max(self._deadline - monotonic(), 0)

    async def _count(self, call: Part) -> int:
        """How often the model has made this very call, by exponential search."""

        async def was_made(times: int) -> bool:
            return (await self._watch([_call_id(call, times - 1)]))[0] is not None

        made, not_made = 0, 1
        while await was_made(not_made):
            made, not_made = not_made, not_made * 2
        while (middle := (made + not_made) // 2) > made:
            made, not_made = (middle, not_made) if await was_made(middle) else (made, middle)
        return made

    async def _watch(self, ids: Sequence[str]) -> list[Decision | None]:
        session, found = self._session, []
        for start in range(0, len(ids), _AT_ONCE):
            some = ids[start : start + _AT_ONCE]
            watches = [Watch(**self._address, event=id, maskable=True) for id in some]
            prepared = [session.prepare(watch, "check") for watch in watches]
            replies = await asyncio.gather(*(session.submit(*each, "check") for each in prepared))
            try:
                for id, reply in zip(some, replies, strict=True):
                    decision = (
                        reply if isinstance(reply, Decision) else await self._heard(id, reply)
                    )
                    found.append(None if _is_under("unknown-event", decision) else decision)
            finally:
                for reply in replies:
                    if isinstance(reply, Request) and not reply.done():
                        session.abandon(reply)
        return found

    async def _heard(self, id: str, watch: Request) -> Decision:
        """A watch of a pending event gets no reply, but only word of how long it may take."""
        self._session.watch = watch
        await self._session.wait(watch, 0)
        if watch.is_decided:  # it only waits for the disk
            await awaiting(watch, REPLY_TIMEOUT)
        if watch.done():
            decision = watch.result()
            assert isinstance(decision, Decision)
            return decision
        if not watch.pending_until:
            raise Unavailable("the log did not say what it holds of this conversation")
        return Decision(**self._address, event=id, verdict="pending", policy="", findings=[])


def _call_id(call: Part, number: int) -> str:
    return f"call-{digest_of([call.call_id, call.fingerprint()])}-{number}"


def _is_under(rule: str, decision: Decision) -> bool:
    return decision.verdict == "block" and [each.rule for each in decision.findings] == [rule]
