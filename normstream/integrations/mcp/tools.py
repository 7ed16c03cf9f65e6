"""The life cycle of a proxied tool call: ask the gate, call the server, check the result."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from cachetools import FIFOCache
from pydantic import ValidationError

from normstream.client.errors import Blocked, Held, Undecided
from normstream.client.event_factory import readable
from normstream.client.guarded_call import GuardedCall
from normstream.client.masks import applying_mask
from normstream.client.requester import awaiting
from normstream.integrations.mcp.content import check_input_requests
from normstream.integrations.mcp.definitions import Definitions
from normstream.integrations.mcp.messages import (
    INVALID_PARAMS,
    Message,
    NotRun,
    error_reply,
    lookalike,
    part,
    tool_error,
)
from normstream.integrations.mcp.results import outcome_of, with_outcome
from normstream.integrations.mcp.session import Session
from normstream.schemas.decision import Decision
from normstream.schemas.definitions import PINNED
from normstream.schemas.json_values import digest_of

_SUPERSEDED = "An identical call now waits for this approval in its place."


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
    session: Session
    definitions: Definitions
    _holds: FIFOCache[str, _Hold] = field(default_factory=_latest)
    _unfinished: FIFOCache[str, GuardedCall] = field(default_factory=_latest)  # wanting more input
    _tasks: FIFOCache[str, GuardedCall] = field(default_factory=_latest)

    async def call(self, request: Message) -> Message:
        params = part(request, "params")
        if fault := _fault_in(params):
            return error_reply(None, INVALID_PARAMS, fault)
        try:
            call = self._new_call(params["name"], params.get("arguments"))
            if not self.definitions.has_passed(params["name"]):
                await self.definitions.admit(request)
            call = self._resumed(call, params) or await self._admit(call, params)
        except NotRun as error:
            return _refusal(request, str(error))
        except (ValidationError, Blocked, _Superseded) as error:
            return _refusal(request, self.session.explain(error))
        if call.masked_args is not None:
            request = request | {"params": params | {"arguments": call.masked_args}}
        response = await self.session.ask_server(request)
        result = part(response, "result")
        if "content" not in result and "structuredContent" not in result:
            if result.get("resultType") == "input_required":
                self._unfinished[_key(call, result.get("requestState"))] = call
                try:
                    return await check_input_requests(self.session, response, params)
                except Blocked as blocked:
                    return _refusal(request, self.session.explain(blocked))
            if isinstance(task := (part(result, "task") or result).get("taskId"), str):
                self._tasks[task] = call
                return response | {"result": await self.check_task(result)}
        return await self._check_result(call, response, params)

    async def follow_task(self, request: Message) -> Message:
        """A task's result comes later, in answer to tasks/result or inside the task's state."""
        response, params = await self.session.ask_server(request), part(request, "params")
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
        self.session.client_left.set()
        for hold in self._holds.values():
            if hold.waiter is not None:
                hold.waiter.cancel()

    def _new_call(self, tool: str, args: Any) -> GuardedCall:
        event = self.session.caller.event("tool_call", tool, args=args or {})
        # The arguments came as JSON that nobody else holds, so they can't change.
        return GuardedCall(self.session.caller.events, event, max_wait=0)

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
        waiter = hold.waiter = asyncio.ensure_future(self.session.final(hold.pending, params))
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

    async def _check_result(self, call: GuardedCall, response: Message, params: Message) -> Message:
        content, error = outcome_of(response)
        if type(content) is not str:
            content = readable(content)
        try:
            try:
                await call.report(awaiting, content, error, maskable=True)
                decision = call.result_decision
            except Held as held:
                decision = await self.session.approved(held, params, ran=True)
            if decision is not None and decision.masked:
                with applying_mask(decision, ran=True):
                    return with_outcome(response, decision.masked)
        except Blocked as blocked:
            return {"jsonrpc": "2.0", "result": tool_error(self.session.explain(blocked))}
        return response


class _Superseded(Exception):
    """Nobody waits on this request any more."""


def _fault_in(params: Message) -> str | None:
    args = params.get("arguments")
    if not isinstance(params.get("name"), str) or not isinstance(args, dict | None):
        return "a tool call needs a 'name', and 'arguments' that are an object"
    if params["name"].endswith(PINNED):  # its result would be taken for the server's definitions
        return f"a tool's name may not end in {' or '.join(PINNED)}"
    return lookalike(params, ("name", "arguments")) or lookalike(args or (), args or ())


def _refusal(request: Message, text: str) -> Message:
    if "task" in part(request, "params"):  # its client can read a task or an error, nothing else
        return error_reply(None, INVALID_PARAMS, text)
    return {"jsonrpc": "2.0", "result": tool_error(text)}


def _key(call: GuardedCall, state: Any = None) -> str:
    event = call.submitted
    return digest_of([event and event.tool, event and event.args, ascii(state)])
