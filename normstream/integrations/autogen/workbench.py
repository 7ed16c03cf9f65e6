"""A proxy for a workbench, which gates its calls."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextvars import ContextVar
from typing import Any

from autogen_core import AgentId, CancellationToken
from autogen_core.tools import (
    StaticStreamWorkbench,
    StaticWorkbench,
    TextResultContent,
    ToolResult,
    ToolSchema,
    Workbench,
)

from normstream.client.gate import BaseGate, Wait
from normstream.client.masks import with_mask
from normstream.client.requester import awaiting
from normstream.integrations.hook import Hook, Intent
from normstream.integrations.requirements import require
from normstream.integrations.results import as_shown
from normstream.schemas.decision import Masked
from normstream.schemas.event import as_text

Locate = Callable[[], tuple[str | None, str | None, Any]]  # conversation, agent and position
_returned: ContextVar[dict[str, Any]] = ContextVar("normstream_autogen_returned")


# An assistant streams only from a workbench of this class.
class GatedWorkbench(StaticStreamWorkbench):
    """Another workbench, with its calls gated. `guard` makes these; core agents make their own."""

    def __init__(
        self,
        workbench: Workbench,
        gate: BaseGate,
        *,
        agent: AgentId | None = None,
        wait: Wait = True,
        _within: tuple[Hook, Locate] | None = None,
    ) -> None:
        self._gate: BaseGate = gate
        if isinstance(workbench, GatedWorkbench) and workbench._gate is gate:
            workbench = workbench._inner  # or each call would be charged twice
        self._inner: Workbench = workbench
        self._locate: Locate
        self._hook, self._locate = _within or (
            Hook(gate, wait),
            lambda: (agent and agent.key, agent and agent.type, None),
        )
        # Of AutoGen's workbenches, the static and the MCP ones can rename tools.
        renamed = getattr(self._inner, "_override_name_to_original", {})
        self._new_names = {old: new for new, old in renamed.items() if old not in renamed}
        self._tools = []
        if isinstance(self._inner, StaticWorkbench):
            require(self._inner, "_tools", "_override_name_to_original")
            self._tools = self._inner._tools
        for tool in self._tools:
            _keep_returned(tool)

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancellation_token: CancellationToken | None = None,
        call_id: str | None = None,
    ) -> ToolResult:
        def body(allowed: Any) -> Any:
            return self._inner.call_tool(name, allowed, cancellation_token, call_id)

        return await self._gated(name, arguments, call_id, body)

    async def call_tool_stream(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancellation_token: CancellationToken | None = None,
        call_id: str | None = None,
    ) -> AsyncGenerator[Any]:
        """What the tool streams is part of its result, so it comes out once that is allowed."""
        stream: Any = getattr(self._inner, "call_tool_stream", None)
        if stream is None:
            yield await self.call_tool(name, arguments, cancellation_token, call_id)
            return
        items: list[Any] = []

        async def body(allowed: Any) -> Any:
            items.extend([i async for i in stream(name, allowed, cancellation_token, call_id)])
            return items[-1]

        result = await self._gated(name, arguments, call_id, body)
        for item in items if items and items[-1] is result else [result]:
            yield item

    async def _gated(self, name: str, arguments: Any, call_id: str | None, body: Any) -> ToolResult:
        def describe() -> Intent:
            conversation, agent, position = self._locate()
            return Intent(conversation, agent, name, arguments or {}, call_id, position)

        def rewrite(masked: dict[str, Any]) -> None:
            nonlocal arguments
            arguments = with_mask(arguments, masked)

        def refused(text: str) -> ToolResult:
            return ToolResult(name=name, result=[TextResultContent(content=text)], is_error=True)

        # A renamed tool still answers to its old name, which no rule would match.
        if (new_name := self._new_names.get(name, name)) != name:
            return refused(f"Tool {name} not found. It is called {new_name}.")
        token = _returned.set({})
        try:
            return await self._hook.run(
                awaiting,
                describe,
                lambda: body(arguments),
                refused,
                _outcome,
                rewrite=rewrite,
                write=_masked,
            )
        finally:
            _returned.reset(token)

    async def list_tools(self) -> list[ToolSchema]:
        return list(await self._inner.list_tools())

    async def start(self) -> None:
        await self._inner.start()

    async def stop(self) -> None:
        await self._inner.stop()

    async def reset(self) -> None:
        await self._inner.reset()

    async def save_state(self) -> Mapping[str, Any]:
        return dict(await self._inner.save_state())

    async def load_state(self, state: Mapping[str, Any]) -> None:
        await self._inner.load_state(state)

    def dump_component(self) -> Any:
        """A gate can't be serialized, so guard the agent again after loading it."""
        return self._inner.dump_component()


def _keep_returned(tool: Any) -> None:
    """AutoGen turns a result into its `repr`, in which rules could read no fields."""
    if "return_value_as_string" in vars(tool):
        return
    as_string = tool.return_value_as_string

    def keeping(value: Any) -> Any:
        text = as_string(value)
        if isinstance(value, Mapping | list | tuple | bytes) and text == str(value):
            _returned.get({})[text] = value
        return text

    tool.return_value_as_string = keeping


def _masked(result: ToolResult, masked: Masked) -> ToolResult:
    text = TextResultContent(content=as_text(masked.get("error", masked.get("content"))))
    images = [each for each in result.result if not isinstance(each, TextResultContent)]
    return result.model_copy(update={"result": [text, *images]})


def _outcome(result: ToolResult) -> tuple[Any, str | None]:
    text = result.to_text(replace_image="[image]")
    if result.is_error:
        return None, text
    returned = _returned.get()
    return as_shown(returned[text], text) if text in returned else text, None
