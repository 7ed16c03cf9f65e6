"""Instrumentation of agents: checks on their input, replies and handoffs."""

from collections.abc import Mapping
from copy import copy
from inspect import isawaitable
from typing import Any, cast

from agents import Agent, AgentHooks, FunctionTool, Handoff, ModelResponse, handoff
from agents.models import get_default_model
from agents.sandbox import SandboxAgent
from agents.util._approvals import parse_function_tool_arguments

from normstream.client.errors import Blocked
from normstream.client.requester import WaitStrategy, awaiting
from normstream.integrations.hook import Hook, Intent, refusal_text, tokens
from normstream.integrations.openai_agents.run import Run, active, call_in_progress
from normstream.integrations.openai_agents.tools import gated, is_gated, skip_approval_if_malformed
from normstream.integrations.requirements import hosted_refusal
from normstream.schemas.errors import NormstreamError

_GATED_AS_THEY_RUN = {"function_call", "custom_tool_call", "apply_patch_call", "local_shell_call"}
_HOSTING = ("tools", "web_search_options", "mcp_servers")  # in a request to a provider


def instrument(agent: Agent[Any]) -> None:
    """In place, since a saved RunState finds its agents by identity. May be repeated."""
    pending, seen = [agent], set()
    while pending:
        if id(agent := pending.pop()) in seen:
            continue
        seen.add(id(agent))
        if not isinstance(agent.hooks, _Hooks):
            agent.hooks = _Hooks(agent.hooks)
        if "get_all_tools" not in vars(agent):
            _gate_tools(agent)
        agent.handoffs = [_gated_handoff(agent, each) for each in agent.handoffs]
        inner = [tool._agent_instance for tool in agent.tools if isinstance(tool, FunctionTool)]
        inner += [ref() for each in agent.handoffs if (ref := each._agent_ref)]
        pending += filter(None, inner)


def _gate_tools(agent: Agent[Any]) -> None:
    """Each turn gets gated copies, so MCP servers' tools and ones added later are covered."""
    listing = agent.get_all_tools

    async def get_all_tools(run_context: Any) -> list[Any]:
        tools: list[Any] = await listing(run_context)
        if (run := active.get()) is None:
            return tools
        _refuse_out_of_reach(run, agent, tools)
        if run.resuming is not None:
            await _release_settled(run, run_context)
        tools = [gated(run, agent.name, tool) for tool in tools]
        run.tools[call_in_progress(), agent.name] = tools
        return tools

    agent.get_all_tools = get_all_tools


def refuse_sandbox(hook: Hook, agent: Agent[Any]) -> None:
    if isinstance(agent, SandboxAgent) and not hook.observing:
        raise NormstreamError(
            f"{agent.name}, a SandboxAgent, puts its tools together out of the gate's reach; "
            "give an Agent a ShellTool and an ApplyPatchTool instead"
        )


def _refuse_out_of_reach(run: Run, agent: Agent[Any], tools: list[Any]) -> None:
    if run.allow_hosted:
        return
    config = run.configs.get(call_in_progress())
    settings = agent.model_settings.resolve(config and config.model_settings)
    for extra in (settings.extra_body, settings.extra_args):
        for name in _HOSTING if isinstance(extra, Mapping) else ():
            if name in cast(Mapping[str, Any], extra):
                raise hosted_refusal(f"the {name} in {agent.name}'s model settings")
    # An agent's own tools replace those of its stored prompt.
    if agent.prompt is not None and not (tools or agent.handoffs):
        raise hosted_refusal(f"any tool of {agent.name}'s stored prompt")


async def _release_settled(run: Run, context: Any) -> None:
    """Lifts the SDK's pause from each call that the gate no longer holds."""
    state, run.resuming = run.resuming, None
    for item in state.get_interruptions():
        if getattr(item.raw_item, "type", None) != "function_call":
            continue
        id, arguments = item.raw_item.call_id, parse_function_tool_arguments(item.arguments)
        owner, own_item = state._find_nested_approval_state(item) or (state, item)
        answer = owner._context.get_approval_status(item.name, id, existing_pending=own_item)
        if arguments is None or answer is not None:
            continue
        for tool in await type(item.agent).get_all_tools(item.agent, context):
            if isinstance(tool, FunctionTool) and tool.qualified_name == item.qualified_name:
                if await gated(run, item.agent.name, tool).needs_approval(context, arguments, id):
                    del run.asked[item.agent.name, id]
                else:
                    state.approve(item)


def _gated_handoff(source: Agent[Any], given: Any) -> Any:
    original = getattr(getattr(given, "on_invoke_handoff", None), "original", given)
    if original is not given and given.on_invoke_handoff.source is source:
        return given
    plain: Handoff[Any, Any] = handoff(original) if isinstance(original, Agent) else original

    async def invoke(context: Any, arguments: str) -> Any:
        if (run := active.get()) is not None:
            content = "" if arguments.strip() in ("", "{}") else arguments
            await run.hook.check_message(
                awaiting, run.conversation, source.name, plain.agent_name, content
            )
        target = await plain.on_invoke_handoff(context, arguments)
        if run is not None:
            instrument(target)
        return target

    async def on_failure(context: Any, error: Exception) -> Any:
        if isinstance(error, Blocked):
            return refusal_text(error)
        if plain.failure_error_function is None:
            raise error
        text = plain.failure_error_function(context, error)
        return await text if isawaitable(text) else text

    vars(invoke).update(original=plain, source=source)
    replacement = copy(plain)
    replacement.on_invoke_handoff, replacement.failure_error_function = invoke, on_failure
    return replacement


class _Hooks(AgentHooks[Any]):
    """Checks first, and then calls the hooks that the agent had."""

    def __init__(self, own: Any) -> None:
        self._own = own or AgentHooks()

    async def on_start(self, context: Any, agent: Any) -> None:
        if (run := active.get()) is not None:
            refuse_sandbox(run.hook, agent)
            await check_input(run, agent.name, context.turn_input)
        await self._own.on_start(context, agent)

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        if (run := active.get()) is not None:
            await _check_reply(run, agent, response)
        await self._own.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        run = active.get()
        if run and not run.hook.observing and not is_gated(tool):
            raise NormstreamError(
                f"{agent.name}'s tools were put together out of the gate's reach, "
                f"so {tool.name} was not run"
            )
        await self._own.on_tool_start(context, agent, tool)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        # With `tool_use_behavior`, a tool's result may be the answer.
        if (run := active.get()) is not None and not run.answered.get(call_in_progress()):
            await run.hook.check_message(
                awaiting, run.conversation, agent.name, run.caller(), output
            )
        await self._own.on_end(context, agent, output)

    async def on_handoff(self, context: Any, agent: Any, source: Any) -> None:
        await self._own.on_handoff(context, agent=agent, source=source)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        await self._own.on_tool_end(context, agent, tool, result)

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: Any, input_items: Any
    ) -> None:
        if (run := active.get()) is not None:  # input may be added to a state that is resumed
            await check_input(run, agent.name, None)
            await _stream_if_unstoppable(run, agent.name)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)


async def check_input(run: Run, agent: str, given: Any, waiter: WaitStrategy = awaiting) -> None:
    """Checks the run's input, or what an agent that is a tool was given, once."""
    inside = call_in_progress()
    if inside == run.inside:
        given, run.unchecked_input, inside = run.unchecked_input, None, None
    elif inside is None or inside in run.checked:
        return
    else:
        run.checked.add(inside)
    with run.hook.failing_closed():
        for number, text in enumerate(new_input(given)):
            id = inside and f"{inside}:{number}"
            await run.hook.check_message(waiter, run.conversation, run.caller(), agent, text, id=id)


async def masked_input(run: Run, agent: str, given: Any, waiter: WaitStrategy = awaiting) -> Any:
    """Checks the input of a run that has not started, and returns what to start it with."""
    if not isinstance(given, str | list):  # a state that is resumed keeps its input to itself
        await check_input(run, agent, None, waiter)
        return given
    run.unchecked_input = None
    items = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
    is_masked = False
    with run.hook.failing_closed():
        for place, text in _new_items(items).items():
            masked = await run.hook.check_message(
                waiter, run.conversation, run.caller(), agent, text, maskable=True
            )
            if masked is not None:
                items[place], is_masked = _with_text(items[place], masked), True
    if not is_masked:
        return given
    return items[0]["content"] if isinstance(given, str) else items


def _with_text(item: Any, text: str) -> Any:
    if isinstance(item["content"], str):
        return {**item, "content": text}
    others = [part for part in item["content"] if "text" not in part]
    return {**item, "content": [{"type": "input_text", "text": text}, *others]}


async def _stream_if_unstoppable(run: Run, agent: str) -> None:
    inside = call_in_progress()
    if inside not in run.live or run.allow_hosted:  # a hosted tool's result is in the reply
        return
    if not await run.hook.could_stop(awaiting, run.conversation, "message", agent, run.caller()):
        run.live[inside].add(run.allowed_replies[inside])


async def _check_reply(run: Run, speaker: Agent[Any], response: ModelResponse) -> None:
    hook, inside, agent = run.hook, call_in_progress(), speaker.name
    with hook.failing_closed():
        used, text = response.usage, _words(response, "message")
        usage = tokens(
            used.input_tokens,
            used.output_tokens,
            _model_name(speaker, run.configs.get(inside)),
            cache_read=used.input_tokens_details.cached_tokens,
        )
        parts = [
            part for item in response.output if item.type == "message" for part in item.content
        ]
        maskable = all(part.type == "output_text" for part in parts)
        masked = await hook.check_turn(
            awaiting, run.conversation, agent, run.caller(), text, usage, maskable=maskable
        )
        if masked is not None:
            for part in parts:  # the SDK takes the last for the answer
                part.text, part.annotations, part.logprobs = "", [], None
            parts[-1].text = masked
            run.masked[inside, run.allowed_replies[inside]] = response
        if thoughts := _words(response, "reasoning"):
            await hook.check_message(awaiting, run.conversation, agent, run.caller(), thoughts)
        calls = any(item.type in _GATED_AS_THEY_RUN for item in response.output)
        run.answered[inside] = bool(text) and not calls
        tools = run.tools.get((inside, agent), [])
        for item in response.output:
            if _has_no_hook(item.type, tools):
                await _check_item(run, agent, item)
        skip_approval_if_malformed(tools, response.output)
    run.allowed_replies[inside] += 1


def _words(response: ModelResponse, kind: str) -> str:
    """All that items of this kind show: text, refusals and summaries of reasoning."""
    texts = []
    for item in response.output:
        if item.type == kind:
            fields = item.model_dump()
            parts = [*(fields.get("summary") or ()), *(fields.get("content") or ())]
            texts.append("".join(part.get("text") or part.get("refusal") or "" for part in parts))
    return "\n".join(filter(None, texts))


def _model_name(agent: Agent[Any], config: Any) -> str | None:
    """A model of your own may have no name, and then a limit on cost fails closed."""
    model = (config and config.model) or agent.model or get_default_model()
    name = model if isinstance(model, str) else getattr(model, "model", None)
    return name if isinstance(name, str) else None


def _has_no_hook(kind: str, tools: list[Any]) -> bool:
    if kind == "shell_call":
        return not any(getattr(tool, "executor", None) for tool in tools)
    return kind.endswith("_call") and kind not in _GATED_AS_THEY_RUN and kind != "tool_search_call"


async def _check_item(run: Run, agent: str, item: Any) -> None:
    """Checks a computer's action before it happens, or a hosted tool's call after it has run."""
    args = item.model_dump(mode="json", exclude_none=True, exclude={"id", "type", "status"})
    result = {key: args.pop(key) for key in ("output", "outputs", "results") if key in args}
    args.pop("result", None)  # an image
    id, tool = args.pop("call_id", None) or item.id, item.type.removesuffix("_call")
    call = run.hook.call(lambda: Intent(run.conversation, agent, tool, args, id))
    await call.admit(awaiting)
    if tool != "computer":
        await call.report(awaiting, result or None)


def new_input(given: Any) -> list[str]:
    """The user's items at the end. Those before them belong to earlier runs."""
    return [given] if isinstance(given, str) else list(_new_items(given or ()).values())


def _new_items(items: Any) -> dict[int, str]:
    texts: dict[int, str] = {}
    for place, item in reversed(list(enumerate(items))):
        if item.get("role") in ("system", "developer"):
            continue
        if item.get("role") != "user":
            break
        parts = item["content"]
        is_text = isinstance(parts, str)
        texts[place] = parts if is_text else "\n".join(part.get("text", "") for part in parts)
    return dict(reversed(texts.items()))
