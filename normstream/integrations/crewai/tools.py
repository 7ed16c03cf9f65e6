"""The life cycle of a tool call in CrewAI.

An agent's call is decided in the hook before it. The tool's own `run` or `invoke` then confirms
that this is the call that was allowed, and reports the result before anything else can read it.
A call that comes to `run` with no hook before it, as from a Flow, is decided there.
"""

import json
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from inspect import getmodule, ismethod, signature
from threading import Lock
from typing import Any
from uuid import uuid4

from crewai import Agent
from crewai.execution import get_execution_uuid
from crewai.hooks.dispatch import HookAborted
from crewai.tools import BaseTool
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.tools.base_tool import Tool
from crewai.utilities import reasoning_handler
from crewai.utilities.string_utils import sanitize_tool_name

from normstream.client.decorators import as_coroutine
from normstream.client.errors import AlreadyReleased, Blocked
from normstream.client.event_factory import readable
from normstream.client.guarded_call import running_call
from normstream.client.masks import with_mask
from normstream.client.requester import WaitStrategy, awaiting, blocking, run_sync
from normstream.integrations.cache import BoundedCache
from normstream.integrations.call import Call, log
from normstream.integrations.crewai.normalize import (
    arguments_of,
    coworker_of,
    declared,
    name_of,
    named,
    outcome_of,
    text_for_model,
)
from normstream.integrations.crewai.usage import Meter
from normstream.integrations.hook import Hook, Intent, named_conversation, refusal_text
from normstream.integrations.requirements import require
from normstream.integrations.results import with_masked_content
from normstream.schemas.decision import INVALID, Masked, refusal
from normstream.schemas.event import as_text
from normstream.schemas.json_values import digest_of

require(Agent, "_times_executed")

# Runs a tool with these masked arguments, or for None with those that it was called with.
Body = Callable[[dict[str, Any] | None], Awaitable[Any]]


@dataclass
class _Open:
    """A call that is under way."""

    tool: Any
    context: Any = None  # of the hook before it, if there was one
    outer: "_Open | None" = None
    call: Call | None = None
    running: bool = False
    answer: str | None = None  # for the model, in place of the tool's output
    error: Exception | None = None


@dataclass
class _Work:
    """An agent's work on one task. Hooks are given no call ids, so calls are numbered."""

    place: Any
    attempt: Any = None
    calls: Counter[str] = field(default_factory=Counter)


_open: ContextVar[_Open | None] = ContextVar("normstream_crewai_call", default=None)


class Tools:
    def __init__(self, hook: Hook, meter: Meter) -> None:
        self._hook, self._meter, self._lock = hook, meter, Lock()
        self._work: BoundedCache[_Work] = BoundedCache(10_000)
        self._starts: BoundedCache[int] = BoundedCache(10_000)

    def start_task(self, task: Any) -> None:
        key = self._key(task.key)
        with self._lock:
            start = self._starts.put(key, (self._starts.get(key) or 0) + 1)
        self._work.put(self._key(task.id), _Work((get_execution_uuid(), task.key, start)))

    def start_kickoff(self, agent: Any) -> None:
        # Kickoffs in one Flow share its execution id, and an equal call in each is a new call.
        self._work.put(self._key(agent.id), _Work(uuid4().hex))

    def before(self, context: Any) -> None:
        opened = _Open(declared(context.tool), context, _open.get())
        _open.set(opened)
        try:
            with self._hook.failing_closed():
                if usage := self._meter.take(context.agent):
                    role = context.agent.role
                    run_sync(self._hook.check_usage(blocking, get_execution_uuid(), role, usage))
                run_sync(self._admit(opened, context.tool_input, blocking))
        except Blocked as blocked:
            opened.answer = opened.answer or refusal_text(blocked)
            raise HookAborted(opened.answer, "normstream") from blocked

    def after(self, context: Any) -> str | None:
        """A blocked call comes here too, which is the only way to give the model a reason."""
        opened = _open.get()
        if opened is None or opened.running:
            return None  # another hook refused it first
        _open.set(opened.outer)
        if (call := opened.call) is None or opened.answer is not None:
            return opened.answer
        try:
            if call.outcome is None:  # it did not run: the result is cached, or a hook refused it
                with self._hook.failing_closed():
                    outcome = outcome_of(opened.tool, raw := context.raw_tool_result)
                    # A masked original would bring back what an earlier hook has taken out.
                    is_whole = text_for_model(opened.tool, raw) in str(context.tool_result)
                    if masked := run_sync(call.report(blocking, *outcome, maskable=is_whole)):
                        text = context.raw_tool_result = _masked_text(None, masked)
                        call.cache_result(text)
                        return text
        except Blocked as blocked:
            context.raw_tool_result = refusal_text(blocked)
            return refusal_text(blocked)
        call.cache_result(context.tool_result)
        return None

    def run(self, method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        body = as_coroutine(partial(_call, partial(method, tool), args, kwargs))
        return run_sync(self._execute(tool, _input(tool, args, kwargs), body, blocking))

    async def arun(self, method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        body = partial(_call, partial(method, tool), args, kwargs)
        return await self._execute(tool, _input(tool, args, kwargs), body, awaiting)

    def invoke(self, method: Any, tool: Any, /, input: Any, config: Any = None, **more: Any) -> Any:
        body = as_coroutine(partial(_invoke, partial(method, tool), input, config, more))
        return run_sync(self._execute(declared(tool), _parsed(input) | more, body, blocking))

    async def ainvoke(
        self, method: Any, tool: Any, /, input: Any, config: Any = None, **more: Any
    ) -> Any:
        body = partial(_invoke, partial(method, tool), input, config, more)
        return await self._execute(declared(tool), _parsed(input) | more, body, awaiting)

    def with_gated_functions(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        """For `LLM.call`, which runs the `available_functions` that its model asks for."""
        bound = signature(method).bind(*args, **kwargs)
        functions = bound.arguments.get("available_functions") or {}
        bound.arguments["available_functions"] = {
            name: partial(self._call_function, name, each) for name, each in functions.items()
        }
        return method(*bound.args, **bound.kwargs)

    def _call_function(self, name: str, function: Any, /, **args: Any) -> Any:
        if getmodule(function) is reasoning_handler:
            return function(**args)  # only hands a plan back to CrewAI
        is_tools = ismethod(function) and isinstance(function.__self__, BaseTool)
        tool = function.__self__ if is_tools else _Function(name)
        body = as_coroutine(partial(_call, function, (), args))
        try:
            return run_sync(self._execute(tool, args, body, blocking))
        except Blocked as blocked:
            return refusal_text(blocked)

    async def _execute(
        self, tool: Any, given: dict[str, Any], body: Body, waiter: WaitStrategy
    ) -> Any:
        opened = _open.get()
        if opened is not None and opened.running and opened.tool is tool:
            return await body(None)  # an override is calling its base
        if opened is not None and not opened.running and _is_meant(opened, tool):
            return await self._run(opened, tool, given, body, waiter)
        token = _open.set(direct := _Open(tool))
        try:
            return await self._run(direct, tool, given, body, waiter)
        finally:
            _open.reset(token)

    async def _run(
        self, opened: _Open, tool: Any, given: Any, body: Body, waiter: WaitStrategy
    ) -> Any:
        if opened.error is not None:
            raise opened.error  # without native tool calling, CrewAI tries a failed tool again
        try:
            with self._hook.failing_closed():
                if opened.call is None or not _is_same(opened, tool, given):
                    await self._admit_instead(opened, tool, given, waiter)
                    if opened.call is not None:  # the caller may change them during an approval
                        opened.call.arguments = lambda: arguments_of(tool, given)
            opened.running = True
            if (call := opened.call) is None:  # only under an observing gate
                return await body(None)
            masked = None
            if (allowed := call.masked_args) is not None:
                with self._hook.failing_closed():
                    given = masked = with_mask(given, {name: allowed[name] for name in given})
                    call.arguments = None  # nobody else holds this copy
            # An agent gets text anyway. Code that calls a tool itself expects the tool's own type.
            write = _masked_value if opened.context is None else _masked_text
            output = await call.run(
                waiter, partial(body, masked), partial(outcome_of, tool), write=write
            )
            if isinstance(tool, BaseAgentTool) and call.event and call.outcome == "ok":
                (role, coworker), event = coworker_of(tool, given), call.event
                usage = self._meter.take(coworker)
                check_message = self._hook.check_message
                answer = await check_message(
                    waiter,
                    event.conversation,
                    role,
                    event.agent,
                    output,
                    usage=usage,
                    maskable=True,
                )
                return output if answer is None else answer
            return output
        except Exception as error:
            opened.error = error
            if isinstance(error, Blocked):
                opened.answer = opened.answer or refusal_text(error)
            raise
        finally:
            opened.running = False

    async def _admit_instead(
        self, opened: _Open, tool: Any, given: Any, waiter: WaitStrategy
    ) -> None:
        if opened.call is not None:
            with suppress(Blocked):
                await opened.call.report(waiter, None, "it was changed before it ran")
        opened.tool, opened.call = tool, None
        await self._admit(opened, given, waiter)

    async def _admit(self, opened: _Open, given: Any, waiter: WaitStrategy) -> None:
        tool = opened.tool
        args = arguments_of(tool, given)
        name = opened.context.tool_name if tool is None else await self._name(opened, waiter)
        call = self._hook.call(lambda: self._intent(opened, name, args), maskable=True)
        call.arguments = None  # they are compared with what the tool is given, when it runs
        try:
            await call.admit(waiter)
        except AlreadyReleased:
            opened.answer = call.cached_result()
            raise
        if isinstance(tool, BaseAgentTool):
            args = call.masked_args or args
            work = filter(None, (args.get(key) for key in ("task", "question", "context")))
            await call.hand_off(waiter, coworker_of(tool, args)[0], "\n".join(map(str, work)))
        opened.call = call

    async def _name(self, opened: _Open, waiter: WaitStrategy) -> str:
        """The declared name, unless the policy knows the tool only by the one that models see."""
        name, shown = name_of(opened.tool), str(sanitize_tool_name(opened.tool.name))
        if name == shown:
            return name
        for owner in (opened.context.agent, opened.context.task) if opened.context else ():
            if owner is not None and shown in map(name_of, owner.tools or ()):
                return name  # the policy means that other tool
        used = await self._hook.names_used(waiter, name, shown)
        if len(used) > 1 and not self._hook.observing:
            why = f"the policy calls one tool both {name} and {shown}; use one of the names"
            log.error("%s", why)
            raise Blocked(refusal("", named_conversation() or "", INVALID, why))
        return shown if used == [shown] else name

    def _intent(self, opened: _Open, name: str, args: Any) -> Intent:
        run, context = get_execution_uuid(), opened.context
        if context is None or (agent := context.agent) is None:
            return Intent(run, None, name, args, None)
        task, what = context.task, digest_of((name, args))
        key = self._key((task or agent).id)
        # A task that is tried again starts from nothing, so its calls get the same numbers.
        attempt = isinstance(agent, Agent) and agent._times_executed, task and task.retry_count
        with self._lock:
            parent = running_call()
            work = self._work.get(key) or self._work.put(key, _Work((run, parent and parent.id)))
            if work.attempt != attempt:
                work.attempt, work.calls = attempt, Counter()
            work.calls[what] += 1
            place = work.place, work.calls[what]
        return Intent(run, agent.role, name, args, "call", place)

    def _key(self, owner: object) -> object:
        return self._hook.tenant, get_execution_uuid(), owner


@dataclass
class _Function:
    """A plain function, described as a tool."""

    name: str
    args_schema: None = None


def _is_meant(opened: _Open, tool: Any) -> bool:
    """Whether CrewAI is running the open call. It can mix up tools with like names."""
    if opened.tool is None or opened.tool is tool:
        return True
    return bool(sanitize_tool_name(opened.tool.name) == sanitize_tool_name(tool.name))


def _is_same(opened: _Open, tool: Any, given: dict[str, Any]) -> bool:
    if opened.tool is not tool or opened.call is None:
        return False
    if (event := opened.call.submitted) is None:
        return True
    asked = event.args or {}
    # Without native tool calling, CrewAI drops the keys that the schema does not have.
    fields = tool.args_schema.model_fields if tool.args_schema else asked
    dropped = {key: value for key, value in asked.items() if key not in fields}
    final = dropped | arguments_of(tool, given)
    return bool(final == asked or readable(final) == asked)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], masked: Any) -> Any:
    return function(*args, **kwargs) if masked is None else function(**masked)


def _invoke(method: Any, input: Any, config: Any, more: dict[str, Any], masked: Any) -> Any:
    if masked is not None:
        input = {name: masked[name] for name in _parsed(input)}
        more = {name: masked[name] for name in more}
    return method(input, config, **more)


def _masked_text(output: Any, masked: Masked) -> str:
    return as_text(masked.get("content", masked.get("error")))


def _masked_value(output: Any, masked: Masked) -> Any:
    return masked.get("error") or with_masked_content(output, masked["content"])


def _input(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return named(tool.func if isinstance(tool, Tool) else tool._run, args, kwargs)


def _parsed(input: Any) -> dict[str, Any]:
    return dict(json.loads(input) if isinstance(input, str) else input)
