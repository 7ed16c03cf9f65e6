"""Endpoints for executors: one polls for the calls to run, and a caller fetches the result."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from msgspec import Raw
from pydantic import BaseModel, BeforeValidator, Field

from normstream.schemas.decision import Decision, DecisionRecord
from normstream.schemas.event import Event, Name, replace_unchecked
from normstream.schemas.json_values import encode
from normstream.schemas.records import Watch
from normstream.service.bodies import Body, EventReference, read
from normstream.streams.identity.executors import register

if TYPE_CHECKING:
    from normstream.service.session import Session

# In JSON, 7.0 is an integer too.
_WHOLE = BeforeValidator(lambda n: int(n) if type(n) is float and n.is_integer() else n)
_Number = Annotated[int, Field(ge=0, lt=1 << 62, strict=True), _WHOLE]


class Poll(Body):
    """An executor's request for work."""

    tools: list[Name] = Field(min_length=1, max_length=1000)
    require_identity: bool = Field(default=False, strict=True)
    cursor: list[tuple[_Number, _Number]] | None = Field(
        default=None, max_length=10_000, description="From the last reply. Leave it out at a start."
    )


class Intents(BaseModel):
    intents: list[DecisionRecord] = Field(description="Allowed calls. Claim each to run it.")
    cursor: list[tuple[int, int]]


class Result(BaseModel):
    decision: Decision = Field(description="On the result; `pending` if there is none yet.")
    result: Event | None = Field(default=None, description="Given only with an `allow`.")


async def intents(session: "Session") -> None:
    poll, holder, service = read(Poll, session.exchange.body), session.holder, session.service
    for tool in poll.tools:
        holder.require_executor(tool)
    if poll.cursor is None:
        by = holder.permissions.subject
        await asyncio.to_thread(register, service.host, poll.tools, poll.require_identity, by)
    found, cursor = await service.intents.poll(
        holder.id, set(poll.tools), poll.cursor, session.query.seconds, lambda: session.is_closed
    )
    await service.authenticate(session.exchange)  # it may have been revoked meanwhile
    session.exchange.respond(encode({"intents": list(map(Raw, found)), "cursor": cursor}))


async def result(session: "Session") -> None:
    """Another team's result gets the same answer as one that has not come."""
    named, holder = read(EventReference, session.exchange.body), session.holder
    call = holder.authorize(Watch(**named.model_dump()))
    record = await session.service.results.wait(
        (call.tenant, call.conversation, call.event),
        lambda found: holder.may_read(found.input.identity or {}),
        session.query.seconds,
        lambda: session.is_closed,
    )
    await session.service.authenticate(session.exchange)
    if record is None:
        names = call.model_dump(include={"conversation", "event", "tenant"})
        pending = Decision(**names, verdict="pending", policy="", findings=[])
        return session.exchange.respond(encode({"decision": pending.plain()}))
    decision = Decision(**{name: getattr(record, name) for name in Decision.model_fields})
    reply: dict[str, object] = {"decision": holder.view(decision).plain()}
    if decision.allowed:
        shown = replace_unchecked(record.input, identity=None)
        reply["result"] = shown.model_dump(mode="json", exclude_none=True)
    return session.exchange.respond(encode(reply))
