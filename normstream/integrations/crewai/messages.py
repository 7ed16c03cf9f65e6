"""Interceptors round tasks, agents and model calls, which check messages and can end a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from crewai.a2a.config import A2AServerConfig
from crewai.agents.agent_adapters.base_agent_adapter import BaseAgentAdapter
from crewai.execution import get_execution_uuid
from crewai.hooks.dispatch import HookAborted
from crewai.llms import base_llm
from crewai.llms.providers.openai.completion import OpenAICompletion
from crewai.utilities.agent_utils import is_inside_event_loop

from normstream.client.errors import Blocked
from normstream.client.event_factory import readable
from normstream.client.requester import blocking, run_sync
from normstream.integrations.call import log
from normstream.integrations.crewai.tools import Tools
from normstream.integrations.crewai.usage import Meter, working
from normstream.integrations.hook import Hook, caller
from normstream.integrations.requirements import hosted_refusal, require
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import as_text

require(base_llm, "_call_stream_override_var")
require(base_llm.BaseLLM, "_emit_stream_chunk_event")
require(OpenAICompletion.model_construct(), "builtin_tools")


class Ungated(NormstreamError, HookAborted):
    """Part of a crew is out of the gate's reach. CrewAI swallows any other kind of exception."""


class Messages:
    def __init__(
        self, hook: Hook, meter: Meter, tools: Tools, streams: bool, allow_hosted: bool
    ) -> None:
        self.closed = False
        self._hook, self._meter, self._tools = hook, meter, tools
        self._streams, self._allow_hosted = streams or hook.observing, allow_hosted

    def aborting(self, function: Callable[[Any], str | None]) -> Callable[[Any], None]:
        """CrewAI goes on after any exception but HookAborted. `function` may return a refusal."""

        def hook(context: Any) -> None:
            refusal = None
            try:
                with self._hook.failing_closed():
                    if not self.closed:
                        refusal = function(context)
            except Blocked as blocked:
                raise HookAborted(f"normstream: {blocked}", "normstream") from blocked
            self._refuse(refusal)

        return hook

    def before_crew(self, start: Any) -> str | None:
        agents = [*start.crew.agents, start.crew.manager_agent] if start.crew else []
        refusals = (self._out_of_reach(agent, agent.llm) for agent in agents if agent is not None)
        return next(filter(None, refusals), None)

    def run_adapter(self, method: Any, agent: Any, *args: Any, **kwargs: Any) -> Any:
        self._refuse(self._out_of_reach(agent, None))
        return method(agent, *args, **kwargs)

    def before_task(self, step: Any) -> None:
        if step.kind == "task":
            self._tools.start_task(step.task)
            task = step.task
            task.description = self._check_message(
                caller(), step.agent_role, task.description, maskable=True
            )

    def after_task(self, step: Any) -> None:
        if step.kind == "task":
            # Later tasks get this output as their context.
            crew = step.agent.crew
            to = caller() if crew is None or len(crew.tasks) <= 1 else None
            output = step.payload
            # A structured output is a second copy, which would stay unmasked.
            maskable = output.pydantic is None and output.json_dict is None
            text = self._answer(step.agent, to, output.raw, step.task, maskable)
            if text != output.raw:
                output.raw, output.messages = text, []

    def before_model(self, context: Any) -> str | None:
        refusal = self._out_of_reach(context.agent, context.llm)
        if context.agent is not None and (refusal is None or self._hook.observing):
            if not self._streams and context.llm.stream:
                overrides = base_llm._call_stream_override_var
                overrides.set({**(overrides.get() or {}), id(context.llm): False})
            self._check_turn(context.agent)
        return refusal

    def before_forced_answer(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        """When an agent runs out of turns, CrewAI calls its model once more with no hook."""
        self.aborting(self._check_turn)(working.get())
        return method(*args, **kwargs)

    def invoke(self, method: Any, executor: Any, inputs: dict[str, Any]) -> Any:
        if is_inside_event_loop():
            return method(executor, inputs)  # which only calls invoke_async
        with self._work(executor.agent, executor.task, inputs.get("input")) as deliver:
            result = method(executor, inputs)
            deliver(result)
        return result

    async def invoke_async(self, method: Any, executor: Any, inputs: dict[str, Any]) -> Any:
        with self._work(executor.agent, executor.task, inputs.get("input")) as deliver:
            result = await method(executor, inputs)
            deliver(result)
        return result

    def invoke_lite(self, method: Any, agent: Any, *args: Any, **kwargs: Any) -> Any:
        asked = [each["content"] for each in agent.messages if each["role"] == "user"]
        with self._work(agent, None, asked[-1] if asked else "") as deliver:
            result = method(agent, *args, **kwargs)
            deliver(vars(result))
        return result

    @contextmanager
    def _work(self, agent: Any, task: Any, prompt: Any) -> Iterator[Callable[[Any], None]]:
        """One run of an agent. A kickoff has no task, so its prompt and answer are checked here."""
        self._refuse(self._out_of_reach(agent, agent.llm))
        if task is None:
            self._tools.start_kickoff(agent)
            self.aborting(partial(self._check_prompt, agent.role))(prompt)

        def deliver(result: dict[str, Any]) -> None:
            if task is None:
                is_text = isinstance(result["output"], str)
                text = self._answer(agent, caller(), result["output"], None, is_text)
                if is_text:
                    result["output"] = text

        token = working.set(agent)
        try:
            with (
                nullcontext() if self._streams else base_llm.call_stream_override(agent.llm, False)
            ):
                yield self.aborting(deliver)
        finally:
            working.reset(token)

    def _check_turn(self, agent: Any) -> None:
        """Also where a halt, a spent budget or a string of refusals ends the run."""
        usage = self._meter.take(agent)
        run_sync(self._hook.check_usage(blocking, get_execution_uuid(), agent.role, usage))

    def _out_of_reach(self, agent: Any, llm: Any) -> str | None:
        if isinstance(agent, BaseAgentAdapter):
            return (
                f"{type(agent).__name__} is an agent adapter, which runs another framework out of "
                "reach of CrewAI's hooks; use an Agent, or that framework with its own hook"
            )
        if self._allow_hosted:
            return None
        # Only some providers and agents have these public fields.
        if hosted := getattr(llm, "builtin_tools", None):
            return str(hosted_refusal(hosted[0]))
        a2a = getattr(agent, "a2a", None) or []
        if any(not isinstance(c, A2AServerConfig) for c in (a2a if type(a2a) is list else [a2a])):
            return (
                f"{agent.role.strip()} gives work to remote agents over A2A, which no hook sees; "
                "remove its a2a setting, or pass allow_hosted=True"
            )
        return None

    def _refuse(self, refusal: str | None) -> None:
        if refusal and not self._hook.observing:
            raise Ungated(refusal)
        if refusal:
            log.warning("%s", refusal)

    def _answer(self, agent: Any, to: str | None, answer: Any, task: Any, maskable: bool) -> str:
        text, usage = as_text(readable(answer)), self._meter.take(agent)
        text = self._check_message(agent.role, to, text, usage=usage, maskable=maskable)
        if not self._streams and agent.llm.stream:
            agent.llm._emit_stream_chunk_event(text, from_task=task, from_agent=agent)
        return text

    def _check_prompt(self, role: str, prompt: Any) -> None:
        """CrewAI has made several copies of a kickoff's prompt by now, so it can't be masked."""
        self._check_message(caller(), role, prompt)

    def _check_message(self, agent: str, to: str | None, text: str, **options: Any) -> str:
        """Returns the text to deliver."""
        conversation = get_execution_uuid()
        masked = run_sync(
            self._hook.check_message(blocking, conversation, agent, to, text, **options)
        )
        return text if masked is None else masked
