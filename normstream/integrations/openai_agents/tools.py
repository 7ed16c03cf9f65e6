"""Proxies for an agent's tools, which ask the gate before each call."""

import json
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import partial
from inspect import isawaitable
from types import SimpleNamespace
from typing import Any

import agents as sdk
from agents import ToolGuardrailFunctionOutput as Verdict
from agents.editor import ApplyPatchResult
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, parse_function_tool_arguments

from normstream.client.errors import Blocked, Held
from normstream.client.guarded_call import leave
from normstream.client.masks import masked_error, with_mask
from normstream.client.requester import awaiting
from normstream.integrations.call import Call
from normstream.integrations.hook import Intent, refusal_text
from normstream.integrations.openai_agents.run import Asked, Run
from normstream.integrations.requirements import hosted_refusal
from normstream.integrations.results import as_shown, with_masked_content
from normstream.schemas.decision import Masked
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import as_text

_HARMLESS = (sdk.ToolSearchTool, sdk.ProgrammaticToolCallingTool)  # they only lead to other tools


def gated(run: Run, agent: str, tool: Any) -> Any:
    if isinstance(tool, sdk.FunctionTool):
        if tool._is_codex_tool and not run.allow_hosted:
            raise hosted_refusal(f"the commands of {tool.name}")
        return _Function(run, agent, tool).tool
    around, gated_tool = partial(_around, run, agent, tool.name), copy(tool)
    if isinstance(tool, sdk.CustomTool):
        gated_tool.on_invoke_tool = around(
            tool.on_invoke_tool,
            lambda context, text: (context.tool_call_id, {"input": text}),
            lambda masked, context, text: (context, masked["input"]),
        )
    elif isinstance(tool, sdk.ShellTool | sdk.LocalShellTool) and tool.executor is not None:
        gated_tool.executor = around(tool.executor, _shell_call, _masked_shell_call)
    elif isinstance(tool, sdk.ApplyPatchTool):
        gated_tool.editor = SimpleNamespace(
            **{
                name: around(getattr(tool.editor, name), _patch, _masked_patch, _failed_patch)
                for name in ("create_file", "update_file", "delete_file")
            }
        )
    elif isinstance(tool, (sdk.ComputerTool, *_HARMLESS)) or run.allow_hosted:
        return tool
    else:
        raise hosted_refusal(tool.name)
    vars(gated_tool)["ungated"] = tool
    return gated_tool


def is_gated(tool: Any) -> bool:
    """A computer's actions are checked with the reply that asks for them."""
    return "ungated" in vars(tool) or isinstance(tool, sdk.ComputerTool)


def skip_approval_if_malformed(tools: list[Any], reply: Sequence[Any]) -> None:
    """The SDK would pause by itself on arguments that aren't JSON. Those get a refusal instead."""
    for item in reply:
        if item.type == "function_call":
            if not item.arguments.strip():
                item.arguments = "{}"
            if parse_function_tool_arguments(item.arguments) is None:
                for tool in tools:
                    if tool.name == item.name and isinstance(tool, sdk.FunctionTool):
                        tool.needs_approval = vars(tool)["ungated"].needs_approval


class _Function:
    """The SDK asks whether to pause, runs the guardrails, and invokes the tool, in that order."""

    def __init__(self, run: Run, agent: str, original: sdk.FunctionTool) -> None:
        self._run, self._agent, self._original = run, agent, original
        # `copy` would rebuild the tool's schema, on every turn.
        self.tool = tool = object.__new__(type(original))
        vars(tool).update(vars(original), ungated=original)
        # A FunctionTool that was made by hand has a plain function, with nothing to bind.
        bind = getattr(original.on_invoke_tool, "__agents_bind_function_tool__", None)
        self._invoke: Any = bind(tool) if bind else original.on_invoke_tool
        # The SDK turns a tool's exception into a result, and tells only this function.
        if bind and (note := getattr(self._invoke, "_on_handled_error", None)):
            self._invoke._on_handled_error = partial(self._on_error, note)
        tool.on_invoke_tool = self.invoke
        tool.needs_approval = self._needs_approval
        before = sdk.ToolInputGuardrail(self._before, "normstream")
        after = sdk.ToolOutputGuardrail(self._after, "normstream")
        tool.tool_input_guardrails = [*(original.tool_input_guardrails or ()), before]
        tool.tool_output_guardrails = [after, *(original.tool_output_guardrails or ())]

    def _call(self, id: str, arguments: Callable[[], Any]) -> Call:
        run, name = self._run, self._original.qualified_name
        return run.hook.call(
            lambda: Intent(run.conversation, self._agent, name, arguments(), id), maskable=True
        )

    async def _ask(self, id: str, arguments: Callable[[], Any], *, hold: bool) -> Asked:
        asked = self._run.asked[self._agent, id] = Asked(pausing=True)
        try:
            call = self._call(id, arguments)
            await call.admit(awaiting, hold=hold)
        except Blocked as blocked:
            asked.refusal, asked.pausing = blocked, hold and isinstance(blocked, Held)
        else:
            asked.call, asked.pausing = call, False
        return asked

    async def _needs_approval(self, context: Any, arguments: dict[str, Any], id: str) -> bool:
        if self._original.needs_approval is not False:
            own = await evaluate_function_tool_approval(
                self._original, context, json.dumps(arguments), id
            )
            if own.outcome != "invoke":
                self._run.asked[self._agent, id] = Asked(pausing=True)
                return True
        if not self._run.may_pause:
            return False
        return (await self._ask(id, lambda: arguments, hold=True)).pausing

    async def _before(self, data: sdk.ToolInputGuardrailData) -> Verdict:
        context = data.context
        key = self._agent, context.tool_call_id
        # Approved in the SDK alone, a call arrives here unasked, and waits for the gate's approval.
        asked = self._run.asked.get(key) or await self._ask(
            context.tool_call_id, partial(_parse, context.tool_arguments), hold=False
        )
        if asked.refusal is None or asked.pausing:  # guardrails may be set to run before a pause
            return Verdict.allow()
        del self._run.asked[key]
        return Verdict.reject_content(refusal_text(asked.refusal))

    async def invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        key = self._agent, context.tool_call_id
        asked = self._run.asked.get(key) or Asked()
        # An agent as a tool goes on after its own pause with no guardrail, having been admitted.
        if asked.call is None and not asked.pausing and self._original._is_agent_tool:
            asked = self._run.asked[key] = Asked(self._call(key[1], partial(_parse, arguments)))
        if (call := asked.call) is None:
            raise NormstreamError(
                f"{self.tool.name} was not run, since the gate has not allowed it"
            )
        if call.masked_args is not None:
            arguments = context.tool_arguments = as_text(call.masked_args)
        try:
            call.arguments = partial(_parse, arguments)
            await call.confirm(awaiting)
        except Blocked as blocked:
            asked.refusal = blocked
            return refusal_text(blocked)
        if self._original._is_agent_tool and call.event is not None:
            self._run.agent_calls.add(call.event.id)
            self._run.starting.add(call.event.id)
        entered = call.enter()
        try:
            return await self._invoke(context, arguments)
        except CancelledError:
            asked.error = TimeoutError("it timed out or was cancelled")
            raise
        except Exception as error:
            del self._run.asked[key]
            masked = await call.report(awaiting, None, error, maskable=True)
            if not masked:
                raise
            failure = masked_error(error, masked["error"])
        finally:
            leave(entered)
        raise failure  # out here, so that the original does not become its context

    def _on_error(self, note: Any, tool: Any, error: Exception, text: str, context: Any) -> None:
        self._run.asked[self._agent, context.tool_call_id].error = error
        note(tool, error, text, context)

    async def _after(self, data: sdk.ToolOutputGuardrailData) -> Verdict:
        asked = self._run.asked.pop((self._agent, data.context.tool_call_id))
        assert asked.call is not None
        if asked.refusal is not None:
            return Verdict.reject_content(refusal_text(asked.refusal))
        masked = Masked()
        try:
            with self._run.hook.failing_closed():
                masked = await asked.call.report(
                    awaiting, self._result(data), asked.error, maskable=True
                )
            if isinstance(asked.error, Blocked):  # what an agent or a function inside it did
                raise asked.error
        except Blocked as blocked:
            return Verdict.reject_content(refusal_text(blocked))
        if not masked:
            return Verdict.allow()
        text = as_text(masked.get("content", self._result(data)))
        if "error" in masked and isinstance(error := asked.error, Exception):
            # The output may quote the error.
            text = text.replace(str(error), str(masked_error(error, masked["error"])))
        return await self._replaced(data, text)

    async def _replaced(self, data: sdk.ToolOutputGuardrailData, text: str) -> Verdict:
        """Only a rejection can replace an output. The SDK then skips the tool's own guardrails."""
        for guardrail in self._original.tool_output_guardrails or ():
            verdict = await guardrail.run(replace(data, output=text))
            if verdict.behavior["type"] != "allow":
                return verdict
        return Verdict.reject_content(text)

    def _result(self, data: sdk.ToolOutputGuardrailData) -> Any:
        """The SDK gives a program, or a tool with an output schema, JSON. Otherwise it is `str`."""
        if isinstance(output := data.output, str):
            return output
        caller = data.context.tool_call and data.context.tool_call.caller
        is_json = self._original.output_json_schema or (caller and caller.type == "program")
        return output if is_json else as_shown(output, str(output))


def _parse(arguments: str) -> Any:
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments  # makes no event, and the refusal says why


def _around(
    run: Run,
    agent: str,
    tool: str,
    function: Callable[..., Any],
    describe: Callable[..., tuple[str | None, Any]],
    with_masked: Callable[..., tuple[Any, ...]],
    refused: Callable[[str], Any] = str,
) -> Callable[..., Any]:
    async def gated_function(*given: Any) -> Any:
        def intent() -> Intent:
            id, args = describe(*given)
            return Intent(run.conversation, agent, tool, args, id)

        async def body() -> Any:
            result = function(*given)
            return await result if isawaitable(result) else result

        def rewrite(masked: dict[str, Any]) -> None:
            nonlocal given
            given = with_masked(masked, *given)

        return await run.hook.run(
            awaiting,
            intent,
            body,
            refused,
            rewrite=rewrite,
            write=lambda output, masked: with_masked_content(output, masked["content"]),
        )

    return gated_function


def _shell_call(request: Any) -> tuple[str, Any]:
    action = request.data.action
    args = action.model_dump() if hasattr(action, "model_dump") else asdict(action)
    return request.data.call_id, args


def _masked_shell_call(masked: dict[str, Any], request: Any) -> tuple[Any]:
    call = copy(request.data)
    call.action = with_mask(call.action, masked)
    if hasattr(call, "raw"):  # the provider's item, with the command as it was
        call.raw = None
    return (replace(request, data=call),)


def _masked_patch(masked: dict[str, Any], operation: Any) -> tuple[Any]:
    return (replace(operation, **masked),)


def _patch(operation: Any) -> tuple[str | None, Any]:
    fields = ("type", "path", "diff", "move_to")
    return operation.call_id, {name: getattr(operation, name) for name in fields}


def _failed_patch(text: str) -> ApplyPatchResult:
    return ApplyPatchResult(status="failed", output=text)
