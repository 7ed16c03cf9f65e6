"""Gates LangChain agents and LangGraph tool nodes."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from normstream.client.errors import AlreadyReleased, Blocked, Held
from normstream.client.exchange import Pause, awaiting, blocking, finish
from normstream.client.gate import BaseGate, Wait
from normstream.integrations.hook import (
    Call,
    Hook,
    Intent,
    Recent,
    caller,
    hosted_refusal,
    needing,
    refusal_text,
    running_call,
    tokens,
)
from normstream.schemas.plain import digest_of

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        HumanMessage,
        ToolMessage,
        convert_to_messages,
    )
    from langchain_core.runnables import RunnableConfig
    from langchain_core.runnables.config import var_child_runnable_config
    from langgraph._internal._runnable import RunnableCallable, coerce_to_runnable
    from langgraph.config import get_config
    from langgraph.constants import TAG_NOSTREAM
    from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
    from langgraph.prebuilt import ToolNode
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command, Send, interrupt

__all__ = ["GateMiddleware"]

_RUN = "normstream_run"
_CHECKPOINTER = "__pregel_checkpointer"
# Graphs often pass one agent's words to the next as a HumanMessage. They are not the user's.
_written_by_agents: Recent[bool] = Recent(10_000)


class _State(AgentState[Any], total=False):  # type: ignore[call-arg]
    normstream_run: Annotated[str | None, PrivateStateAttr]


class GateMiddleware(AgentMiddleware[_State, Any, Any]):
    """Put it last in `middleware`, so that it sees calls as they will run."""

    state_schema = _State

    def __init__(
        self,
        gate: BaseGate,
        *,
        agent: str | None = None,
        to: str | None = None,
        wait: Wait = True,
        stream_unchecked: bool = False,
        allow_hosted: bool = False,
    ) -> None:
        self._hook = Hook(gate, wait)
        self._agent, self._to = agent, to
        self._streams = stream_unchecked or self._hook.observing
        self._allow_hosted = allow_hosted or self._hook.observing

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A gated ToolNode, for a graph of your own."""
        return ToolNode(
            tools,
            wrap_tool_call=self.wrap_tool_call,
            awrap_tool_call=self.awrap_tool_call,
            **options,
        )

    def node(self, function: Any) -> Any:
        """A node of your own, with the messages that it reads and adds checked."""
        inner = coerce_to_runnable(function, name=None, trace=False)

        async def run(state: Any, body: Callable[[], Awaitable[Any]], pause: Pause) -> Any:
            await self._hear(state, pause)
            with self._holding_tokens():
                update = await body()
            known = {message.id or id(message) for message in _messages(state)}
            added = [each for each in _messages(update) if (each.id or id(each)) not in known]
            await self._check_replies(state, added, self._to, pause)
            await self._hand_off(state, update, None, pause)
            return update

        def sync(state: Any) -> Any:
            return finish(run(state, _as_coroutine(inner.invoke, state), blocking))

        async def in_loop(state: Any) -> Any:
            return await run(state, lambda: inner.ainvoke(state), awaiting)

        return RunnableCallable(sync, in_loop, name=inner.get_name(), trace=False)

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return finish(self._hear(state, blocking))

    async def abefore_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return await self._hear(state, awaiting)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return finish(self._model_call(request, _as_coroutine(handler, request), blocking))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await self._model_call(request, lambda: handler(request), awaiting)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return finish(self._tool_call(request, _as_coroutine(handler, request), blocking))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return await self._tool_call(request, lambda: handler(request), awaiting)

    async def _hear(self, state: Any, pause: Pause) -> dict[str, Any]:
        config, messages = get_config(), _messages(state)
        conversation, agent = _conversation(config, state), self._name(config)
        start = len(messages)
        while start and not isinstance(messages[start - 1], AIMessage | ToolMessage):
            start -= 1
        for message in messages[start:]:
            if not isinstance(message, HumanMessage):
                continue
            text, sender = str(message.text), message.name or caller()
            if not _written_by_agents.get(digest_of((conversation, text))):
                await self._hook.say(pause, conversation, sender, agent, text, id=message.id)
        # Kept in the state, since trimming the history would otherwise start a new conversation.
        return {_RUN: conversation}

    async def _model_call(
        self, request: ModelRequest[Any], body: Callable[[], Awaitable[Any]], pause: Pause
    ) -> Any:
        hosted = [tool.get("type") or [*tool] for tool in request.tools if _is_hosted(tool)]
        if hosted and not self._allow_hosted:
            raise hosted_refusal(hosted[0])
        with self._holding_tokens():
            response: ModelResponse[Any] = await body()
        # An agent that is a node of a larger graph writes where any other may read.
        nested = "|" in get_config()["configurable"].get("checkpoint_ns", "")
        to = self._to or (None if nested and running_call() is None else caller())
        await self._check_replies(request.state, response.result, to, pause)
        if response.structured_response is not None and len(response.result) > 1:
            # It came as a tool call, which no tool node will see.
            config = get_config()
            conversation, answer = (
                _conversation(config, request.state),
                response.structured_response,
            )
            await self._hook.say(pause, conversation, self._name(config), to, answer)
        return response

    async def _check_replies(
        self, state: Any, messages: Sequence[BaseMessage], to: str | None, pause: Pause
    ) -> None:
        config = get_config()
        conversation = _conversation(config, state)
        for message in messages:
            if isinstance(message, HumanMessage):
                _written_by_agents.put(digest_of((conversation, str(message.text))), True)
            if not isinstance(message, ToolMessage):
                used = getattr(message, "usage_metadata", None) or {}
                usage = tokens(used.get("input_tokens"), used.get("output_tokens"))
                agent = self._name(config, message)
                await self._hook.turn(pause, conversation, agent, to, str(message.text), usage)

    async def _tool_call(
        self, request: ToolCallRequest, body: Callable[[], Awaitable[Any]], pause: Pause
    ) -> Any:
        asked = request.tool_call
        try:
            call = self._hook.call(lambda: self._intent(request))
            try:
                await self._admit(call, request.runtime.config, pause)
            except AlreadyReleased:
                # A node runs again from its start when one of its calls is resumed.
                if (output := call.kept()) is None:
                    raise
                return output
            try:
                output = await call.run(pause, body, _result, (GraphBubbleUp,))
            except GraphInterrupt:
                await call.suspend(pause)
                raise
            except ParentCommand as jump:
                await call.report(pause, *_result(jump.args[0]))
                await self._hand_off(request.state, jump.args[0], call, pause)
                raise
            await self._hand_off(request.state, output, call, pause)
        except Blocked as blocked:
            text = refusal_text(blocked)
            return ToolMessage(text, name=asked["name"], tool_call_id=asked["id"], status="error")
        call.keep(output)
        return output

    async def _admit(self, call: Call, config: RunnableConfig, pause: Pause) -> None:
        can_interrupt = bool(config.get("configurable", {}).get(_CHECKPOINTER))
        while True:
            try:
                return await call.admit(pause, hold=can_interrupt)
            except Held as held:
                if not can_interrupt or call.event is None:
                    raise
                request = {
                    "approval": held.decision.approval,
                    "reason": held.reason,
                    "tool": call.event.tool,
                    "args": call.event.args,
                }
            interrupt(request)  # whatever it is resumed with, only the gate's answer counts

    async def _hand_off(self, state: Any, output: Any, call: Call | None, pause: Pause) -> None:
        for command in output if isinstance(output, list) else [output]:
            if not isinstance(command, Command):
                continue
            config, event = get_config(), call and call.event
            agent = event.agent if event else self._name(config)
            goto = command.goto
            for target in [goto] if isinstance(goto, str | Send) else goto:
                name = target.node if isinstance(target, Send) else str(target)
                if name != "__end__":
                    content, id = (event.args or "", event.id) if event else ("", None)
                    conversation = _conversation(config, state)
                    await self._hook.say(pause, conversation, agent, name, content, id=id)

    def _intent(self, request: ToolCallRequest) -> Intent:
        asked, runtime = request.tool_call, request.runtime
        source = next(
            (
                message
                for message in reversed(_messages(request.state))
                if isinstance(message, AIMessage)
                and any(each["id"] == asked["id"] for each in message.tool_calls)
            ),
            None,
        )
        task = runtime.execution_info and runtime.execution_info.task_id
        return Intent(
            _conversation(runtime.config, request.state),
            self._name(runtime.config, source),
            asked["name"],
            asked["args"],
            asked["id"] or "call",
            (source and source.id) or task,
        )

    def _name(self, config: RunnableConfig, message: BaseMessage | None = None) -> str | None:
        name: str | None = config.get("metadata", {}).get("lc_agent_name")
        return self._agent or (message and message.name) or name

    @contextmanager
    def _holding_tokens(self) -> Iterator[None]:
        """Streams get the whole message once it has been allowed."""
        config = get_config()
        tags = [*config.get("tags", ()), *([] if self._streams else [TAG_NOSTREAM])]
        token = var_child_runnable_config.set({**config, "tags": tags})
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)


def _as_coroutine(function: Callable[[Any], Any], given: Any) -> Callable[[], Awaitable[Any]]:
    async def body() -> Any:
        return function(given)

    return body


def _conversation(config: RunnableConfig, state: Any) -> str | None:
    if (thread := config.get("configurable", {}).get("thread_id")) is not None:
        return str(thread)
    if isinstance(state, Mapping) and (run := state.get(_RUN)):
        return str(run)
    return next((message.id for message in _messages(state)), None)


def _messages(holder: Any) -> list[BaseMessage]:
    """The messages in a state, an update or a tool's output."""
    if isinstance(holder, Command):
        holder = holder.update
    if isinstance(holder, Mapping):
        holder = holder.get("messages")
    found = getattr(holder, "messages", holder)
    if isinstance(found, BaseMessage):
        return [found]
    if not isinstance(found, list):
        return []
    if all(issubclass(kind, BaseMessage) for kind in set(map(type, found))):
        return found
    return [
        message
        for each in found
        for message in (
            _messages(each) if isinstance(each, Command) else convert_to_messages([each])
        )
    ]


def _result(output: Any) -> tuple[Any, str | None]:
    results = [message for message in _messages(output) if isinstance(message, ToolMessage)]
    if not results:
        return None, None
    last = results[-1]  # a handoff may carry the whole history before its own result
    return (None, str(last.text)) if last.status == "error" else (last.content, None)


def _is_hosted(tool: Any) -> bool:
    described = ("function", "parameters", "input_schema")
    return isinstance(tool, dict) and not any(key in tool for key in described)
