"""The life cycle of a proxied tool call: ask the gate, call the server, check the result."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from cachetools import FIFOCache
from pydantic import ValidationError

from normstream.client.errors import Blocked, Held, Undecided
from normstream.client.event_factory import readable
from normstream.client.gate import AsyncGate
from normstream.client.guarded_call import GuardedCall
from normstream.client.masks import applying_mask
from normstream.client.requester import awaiting, wait_seconds
from normstream.client.scope import current
from normstream.integrations.mcp.messages import (
    INVALID_PARAMS,
    Message,
    error_reply,
    id_of,
    lookalike,
    part,
    tool_error,
)
from normstream.integrations.mcp.results import outcome_of, with_outcome
from normstream.schemas.decision import Decision
from normstream.schemas.event import Event
from normstream.schemas.json_values import digest_of
from normstream.schemas.wire import describe

PROGRESS_SECONDS = 5.0
_RETRY = "Call it again with the same arguments to go on waiting; it will run once."
_SUPERSEDED = "An identical call now waits for this approval in its place."


@dataclass(frozen=True)
class Identity:
    conversation: str
    agent: str
    tool_prefix: str = ""


@dataclass
class _Hold:
    """A call that waits for a person. It stays open after the request that made it ends."""

    call: GuardedCall
    pending: Decision
    waiter: "asyncio.Future[Decision] | None" = None


def _latest() -> FIFOCache[str, Any]:
    return FIFOCache(10_000)


@dataclass
class GatedTools:
    """Responses have no id; the proxy gives them the client's. `wait` is for an approval."""

    gate: AsyncGate
    identity: Identity
    wait: float | None
    ask_server: Callable[[Message], Awaitable[Message]]
    tell_client: Callable[[Message], None]
    _holds: FIFOCache[str, _Hold] = field(default_factory=_latest)
    _unfinished: FIFOCache[str, GuardedCall] = field(default_factory=_latest)  # wanting more input
    _tasks: FIFOCache[str, GuardedCall] = field(default_factory=_latest)
    _is_closing: bool = False

    async def call(self, request: Message) -> Message:
        params = part(request, "params")
        if fault := _fault_in(params):
            return error_reply(None, INVALID_PARAMS, fault)
        try:
            call = self._new_call(params["name"], params.get("arguments"))
            call = self._resumed(call, params) or await self._admit(call, params)
        except (ValidationError, Blocked, _Superseded) as error:
            return _refusal(request, _explain(error))
        if call.is_masked and call.event is not None:
            request = request | {"params": params | {"arguments": call.event.args}}
        response = await self.ask_server(request)
        result = part(response, "result")
        if not {"content", "structuredContent"} & set(result):
            if result.get("resultType") == "input_required":
                self._unfinished[_key(call, result.get("requestState"))] = call
                return response
            if isinstance(task := (part(result, "task") or result).get("taskId"), str):
                self._tasks[task] = call
                return response | {"result": await self.check_task(result)}
        return await self._check_result(call, response, params)

    async def follow_task(self, request: Message) -> Message:
        """A task's result comes later, in answer to tasks/result or inside the task's state."""
        response, params = await self.ask_server(request), part(request, "params")
        if request["method"] == "tasks/result":
            return await self._check_result(self._call_behind(params), response, params)
        if "result" not in response:
            return response
        return response | {"result": await self.check_task(part(response, "result"))}

    async def check_task(self, task: Message) -> Message:
        outcome = {key: task[key] for key in ("result", "error") if task.get(key) is not None}
        if not outcome:
            return task
        shown = await self._check_result(self._call_behind(task), outcome, {})
        if shown is outcome:
            return task
        kept = {key: value for key, value in task.items() if key not in outcome}
        return kept | shown | ({} if "error" in shown else {"status": "completed"})

    def stop_waiting(self) -> None:
        """The client has gone, so what people approve from now on must not run."""
        self._is_closing = True
        for hold in self._holds.values():
            if hold.waiter is not None:
                hold.waiter.cancel()

    def _new_call(self, tool: str, args: Any) -> GuardedCall:
        who, events = self.identity, self.gate._events
        event = Event(
            conversation=who.conversation,
            kind="tool_call",
            agent=who.agent,
            tool=who.tool_prefix + tool,
            args=args or {},
            maskable=True,
        )
        # The arguments came as JSON that nobody else holds, so they can't change.
        return GuardedCall(events, events.complete(event, current.get()), max_wait=0)

    def _call_behind(self, task: Message) -> GuardedCall:
        return self._tasks.get(str(task.get("taskId"))) or self._new_call("tasks/result", None)

    def _resumed(self, call: GuardedCall, params: Message) -> GuardedCall | None:
        """A call that the server sent back for more input was admitted once already."""
        if params.get("inputResponses") is None and params.get("requestState") is None:
            return None
        return self._unfinished.pop(_key(call, params.get("requestState")), None)

    async def _admit(self, call: GuardedCall, params: Message) -> GuardedCall:
        """Returns the call once it may run. For a retry of a held call, returns the held one."""
        key = _key(call) if self._holds else None
        hold = self._holds.get(key or "")
        if hold is None:
            try:
                await call.admit(awaiting)
                return call
            except Held as held:
                key = _key(call)
                if key in self._holds:  # one like it was held in the meantime
                    key = held.decision.event
                hold = self._holds[key] = _Hold(call, held.decision)
        return await self._await_approval(key or "", hold, params)

    async def _await_approval(self, key: str, hold: _Hold, params: Message) -> GuardedCall:
        if hold.waiter is not None:
            hold.waiter.cancel()
        waiter = hold.waiter = asyncio.ensure_future(self._wait(hold.pending, params))
        try:
            await asyncio.wait([waiter])
        finally:
            waiter.cancel()
        if waiter.cancelled() or hold.waiter is not waiter:
            raise _Superseded(_SUPERSEDED if hold.waiter is not waiter else "The client has gone.")
        waiter.result()
        try:
            await hold.call.admit(awaiting)
        except Blocked as blocked:
            if not isinstance(blocked, Held | Undecided):
                self._holds.pop(key, None)
            raise
        self._holds.pop(key, None)
        return hold.call

    async def _wait(self, decision: Decision, params: Message) -> Decision:
        if self._is_closing:
            return decision
        async with self._showing_progress(params, f"waiting for approval {decision.approval}"):
            requester, seconds = self.gate._requester, wait_seconds(self.wait)
            return await requester.final(decision, seconds, awaiting, maskable=True)

    async def _check_result(self, call: GuardedCall, response: Message, params: Message) -> Message:
        content, error = outcome_of(response)
        content = readable(content)
        try:
            try:
                await call.report(awaiting, content, error, maskable=True)
                decision = call.result_decision
            except Held as held:
                if not (decision := await self._wait(held.decision, params)):
                    raise Blocked(decision, ran=True) from None
            if decision is not None and decision.masked:
                with applying_mask(decision, ran=True):
                    return with_outcome(response, decision.masked)
        except Blocked as blocked:
            return {"jsonrpc": "2.0", "result": tool_error(_explain(blocked))}
        return response

    @asynccontextmanager
    async def _showing_progress(self, params: Message, text: str) -> AsyncIterator[None]:
        token = id_of(part(params, "_meta"), "progressToken")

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


class _Superseded(Exception):
    """Nobody waits on this request any more."""


def _fault_in(params: Message) -> str | None:
    args = params.get("arguments")
    if not isinstance(params.get("name"), str) or not isinstance(args, dict | None):
        return "a tool call needs a 'name', and 'arguments' that are an object"
    return lookalike(params, ("name", "arguments")) or lookalike(args or (), args or ())


def _explain(error: Exception) -> str:
    if isinstance(error, Held):
        return f"Not run yet: {error}. {_RETRY}"
    if isinstance(error, Blocked):
        return f"Blocked by policy: {error}"
    return f"Not run: {describe(error) if isinstance(error, ValidationError) else error}"


def _refusal(request: Message, text: str) -> Message:
    if "task" in part(request, "params"):  # its client can read a task or an error, nothing else
        return error_reply(None, INVALID_PARAMS, text)
    return {"jsonrpc": "2.0", "result": tool_error(text)}


def _key(call: GuardedCall, state: Any = None) -> str:
    event = call.submitted
    return digest_of([event and event.tool, event and event.args, ascii(state)])
