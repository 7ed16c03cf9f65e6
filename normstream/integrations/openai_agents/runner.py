"""The gated runner. Only it sees the session and the stream."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import Any, cast

import agents as sdk
from agents import Agent, RunConfig, Runner, RunResult, RunResultStreaming, RunState
from agents.run import get_default_agent_runner, set_default_agent_runner

from normstream.client.gate import BaseGate, Wait
from normstream.client.requester import awaiting, blocking, run_sync
from normstream.integrations.hook import Hook, named_conversation
from normstream.integrations.openai_agents.agents import (
    check_input,
    instrument,
    masked_input,
    new_input,
    refuse_sandbox,
)
from normstream.integrations.openai_agents.run import Run, active, call_in_progress
from normstream.integrations.requirements import require
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import new_id


class GatedRunner:
    """Stands in for the SDK's Runner, and takes the same arguments."""

    def __init__(
        self,
        gate: BaseGate,
        *,
        wait: Wait = True,
        stream_unchecked: bool = False,
        allow_hosted: bool = False,
    ) -> None:
        _require_internals()
        self._hook = Hook(gate, wait)
        self._streams = stream_unchecked or self._hook.observing
        self._allow_hosted = allow_hosted or self._hook.observing

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._running(starting_agent, input, options) as run:
            # Before the SDK saves the input to the session, where a later turn would read it.
            input = await masked_input(run, starting_agent.name, input)
            return await Runner.run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._running(starting_agent, input, options) as run:
            input = run_sync(masked_input(run, starting_agent.name, input, blocking))
            return Runner.run_sync(starting_agent, input, **options)

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        with self._running(starting_agent, input, options) as run:
            return self._held_back(Runner.run_streamed(starting_agent, input, **options), run)

    def _held_back(self, result: RunResultStreaming, run: Run) -> RunResultStreaming:
        if not self._streams:
            events, inside = result.stream_events, call_in_progress()
            first = run.allowed_replies[inside]  # not 0 if an agent that is a tool is resumed
            run.live[inside] = set()
            result.stream_events = lambda: _once_allowed(events(), run, inside, first)
        return result

    @contextmanager
    def _running(self, agent: Agent[Any], input: Any, options: dict[str, Any]) -> Iterator[Run]:
        config, resumed = _config(options), isinstance(input, RunState)
        inside, outer = call_in_progress(), active.get()
        named = named_conversation() or (outer and outer.conversation)
        named = named or _conversation(options, config)
        if resumed and not named and not self._hook.observing:
            raise NormstreamError(
                "a run can be resumed only in the conversation that it began in; give both runs a "
                "session, a conversation_id, a group_id or `with gate.conversation(...)`"
            )
        if not isinstance(get_default_agent_runner(), _NestedRuns):
            set_default_agent_runner(cast(Any, _NestedRuns(get_default_agent_runner())))
        refuse_sandbox(self._hook, agent)
        instrument(agent)
        run = Run(
            self._hook,
            named or new_id(),
            # Nobody would see the interruption of a run that started inside another.
            may_pause=bool(named) and inside is None and outer is None,
            allow_hosted=self._allow_hosted,
            unchecked_input=input.pending_input if resumed else input,
            inside=inside,
            resuming=input if resumed else None,
            is_auxiliary=outer is not None and inside in (outer.inside, *outer.agent_calls),
            starting={inside},
            runner=self,
            configs={inside: config},
        )
        if config.input_queue is not None or (resumed and run.unchecked_input):
            guardrails = [
                *(config.input_guardrails or ()),
                _input_guardrail(run, config.input_queue),
            ]
            options["run_config"] = replace(config, input_guardrails=guardrails)
        token = active.set(run)
        try:
            yield run
        finally:
            active.reset(token)


class _NestedRuns:
    """Wraps the SDK's default runner, to gate whatever a gated run starts with `Runner`."""

    _outermost: "_NestedRuns"  # there are several if the application wraps the default runner too

    def __init__(self, plain: Any) -> None:
        self._plain, _NestedRuns._outermost = plain, self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        return await self._runner(starting_agent, options).run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        return self._runner(starting_agent, options).run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        runner, run = self._runner(starting_agent, options), active.get()
        result = runner.run_streamed(starting_agent, input, **options)
        if run and runner is self._plain and call_in_progress() in run.agent_calls:  # `on_stream`
            run.runner._held_back(result, run)
        return result

    def _runner(self, agent: Agent[Any], options: dict[str, Any]) -> Any:
        run, inside = active.get(), call_in_progress()
        if run is None or self is not self._outermost:
            return self._plain
        if inside not in run.starting:  # a tool, a guardrail or a callback is starting a run
            return run.runner
        run.starting.remove(inside)
        if inside in run.agent_calls:  # part of the same run, so it pauses with it
            instrument(agent)
            run.configs[inside] = _config(options)
        return self._plain


def _require_internals() -> None:
    agent: Agent[Any] = Agent("probe")
    tool = agent.as_tool("probe", "")
    require(tool, "_agent_instance", "_is_agent_tool", "_is_codex_tool")
    require(tool.on_invoke_tool, "__agents_bind_function_tool__", "_on_handled_error")
    require(sdk.handoff(agent), "_agent_ref")
    require(RunState, "_find_nested_approval_state")


def _config(options: dict[str, Any]) -> RunConfig:
    config = options.get("run_config") or {}
    return config if isinstance(config, RunConfig) else RunConfig(**config)


def _conversation(options: dict[str, Any], config: RunConfig) -> str | None:
    session = options.get("session")
    found: str | None = options.get("conversation_id") or getattr(session, "session_id", None)
    return found or config.group_id


def _input_guardrail(run: Run, queue: Any) -> sdk.InputGuardrail[Any]:
    """Input that is added to a run meets the guardrails before it is saved or sent."""

    async def check(context: Any, agent: Agent[Any], given: Any) -> sdk.GuardrailFunctionOutput:
        if active.get() is run and call_in_progress() == run.inside:
            await check_input(run, agent.name, None)
            waiting = queue.pending_input if queue is not None else ()
            for text in new_input(given):
                if text in waiting:  # the run's first input comes here too
                    await run.hook.check_message(
                        awaiting, run.conversation, run.caller(), agent.name, text
                    )
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered=False)

    return sdk.InputGuardrail(check, "normstream", run_in_parallel=False)


async def _once_allowed(
    events: Any, run: Run, inside: str | None, first: int
) -> AsyncIterator[Any]:
    """Keeps back each reply's events until it has been allowed, if anything could stop it."""
    held: list[tuple[Any, int]] = []  # each with the number of its reply
    replies, is_open = first, False
    async with aclosing(events):
        async for event in events:
            held.append((event, replies))
            if event.type == "raw_response_event":
                is_open = event.data.type != "response.completed"
                replies += not is_open
            if run.allowed_replies[inside] >= replies and (
                not is_open or replies in run.live[inside]
            ):
                for each in _masked(held, run, inside):
                    yield each
                held.clear()
    if run.allowed_replies[inside] >= replies and not is_open:
        for each in _masked(held, run, inside):
            yield each


def _masked(held: list[tuple[Any, int]], run: Run, inside: str | None) -> Iterator[Any]:
    """The raw events of a masked reply become its start, its text in one piece, and its end."""
    said = set()
    for event, number in held:
        response = run.masked.get((inside, number))
        if (
            response is None
            or event.type != "raw_response_event"
            or (data := event.data).type == "response.created"
        ):
            yield event
        elif data.type == "response.output_text.delta" and number not in said:
            said.add(number)
            text = "".join(filter(None, map(sdk.ItemHelpers.extract_last_text, response.output)))
            yield replace(event, data=data.model_copy(update={"delta": text, "logprobs": []}))
        elif data.type == "response.completed":
            whole = data.response.model_copy(update={"output": response.output})
            yield replace(event, data=data.model_copy(update={"response": whole}))
