"""A session: one client's conversation with the gate, and its waits for people."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from pydantic import ValidationError

from normstream.client.errors import Blocked, Held
from normstream.client.event_factory import EventFactory, readable
from normstream.client.requester import awaiting, log_warnings, wait_seconds
from normstream.client.scope import Scope
from normstream.integrations.mcp.messages import Message, id_of, part
from normstream.schemas.decision import Decision
from normstream.schemas.event import Event, Kind
from normstream.schemas.wire import describe

PROGRESS_SECONDS = 5.0
_RETRY = "Call it again with the same arguments to go on waiting; it will run once."
_NO_SCOPE = Scope()


@dataclass(frozen=True)
class Caller:
    """Whose events these are. `view` takes from a decision what the caller may not read."""

    events: EventFactory
    conversation: str
    agent: str
    server: str  # the name under which its definitions are pinned
    tool_prefix: str = ""
    wait: float | None = None  # seconds to wait for an approval
    view: Callable[[Decision], Decision] = lambda decision: decision

    def event(self, kind: Kind, tool: str, **fields: Any) -> Event:
        event = Event(
            conversation=self.conversation,
            kind=kind,
            agent=self.agent,
            tool=self.tool_prefix + tool,
            maskable=True,
            **fields,
        )
        return self.events.complete(event, _NO_SCOPE)


@dataclass
class Session:
    """`ask_server` gives a request an id of its own. The proxy gives a response the client's."""

    caller: Caller
    ask_server: Callable[[Message], Awaitable[Message]]
    tell_client: Callable[[Message], None]
    client_left: asyncio.Event = field(default_factory=asyncio.Event)

    async def submit(self, source: str, content: Any, error: str | None, **args: Any) -> Decision:
        """Decides what the server says outside a tool call, as a result. Raises Blocked."""
        args = readable({"server": self.caller.server, **args})
        fields = {"content": readable(content), "error": readable(error), "args": args}
        event = self.caller.event("tool_result", source, **fields)
        decision = await self.caller.events.requester.admit(event, 0, awaiting)
        log_warnings(event, decision)
        return decision

    async def final(self, decision: Decision, params: Message) -> Decision:
        """What people answer, or the pending decision again if the wait ends first."""
        if self.client_left.is_set():
            return decision
        requester, seconds = self.caller.events.requester, wait_seconds(self.caller.wait)
        with self.showing_progress(decision, params):
            return await requester.final(decision, seconds, awaiting, maskable=True)

    async def approved(self, held: Held, params: Message, *, ran: bool = False) -> Decision:
        """Waits like `final`. Raises Blocked unless people let the held event go ahead."""
        if not (decision := await self.final(held.decision, params)):
            raise Blocked(decision, ran=ran) from None
        return decision

    @contextmanager
    def showing_progress(self, pending: Decision, params: Message) -> Iterator[None]:
        token = id_of(part(params, "_meta"), "progressToken")
        text = f"waiting for approval {pending.approval}"

        async def tick() -> None:
            # Progress must rise, and the server's own is still to come.
            for step in count(1) if token is not None else ():
                note = {"progressToken": token, "progress": step / 1e9, "message": text}
                self.tell_client(
                    {"jsonrpc": "2.0", "method": "notifications/progress", "params": note}
                )
                await asyncio.sleep(PROGRESS_SECONDS)

        ticking = asyncio.create_task(tick())
        try:
            yield
        finally:
            ticking.cancel()

    def explain(self, error: Exception) -> str:
        """Why something was stopped, for the model."""
        if not isinstance(error, Blocked):
            return f"Not run: {describe(error) if isinstance(error, ValidationError) else error}"
        shown = type(error)(self.caller.view(error.decision), ran=error.ran)
        if isinstance(shown, Held):
            return f"Not run yet: {shown}. {_RETRY}"
        return f"Blocked by policy: {shown}"
