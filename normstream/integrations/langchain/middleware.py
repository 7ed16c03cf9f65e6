"""The middleware: wraps an agent's model calls and tool calls, and a graph's nodes."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar
from copy import copy
from functools import partial
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langgraph._internal._runnable import RunnableCallable, coerce_to_runnable
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import ParentCommand
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.pregel import Pregel

from normstream.client.decorators import as_coroutine
from normstream.client.gate import BaseGate, Wait
from normstream.client.requester import WaitStrategy, awaiting, blocking, run_sync
from normstream.integrations.hook import Hook, Intent
from normstream.integrations.langchain import messages as find
from normstream.integrations.langchain.callbacks import (
    Check,
    DirectCalls,
    Meter,
    NoHostedTools,
    add_checks,
    refuse_hosted,
)
from normstream.integrations.langchain.conversation import RUN, Conversation
from normstream.integrations.langchain.embargo import Embargo, cover_attached, is_watched
from normstream.integrations.langchain.graphs import (
    GATED,
    gated_copy,
    runnables_in,
    tool_node_options,
)
from normstream.integrations.langchain.tools import Handler, ToolCall

_CHECKED = "normstream_heard"
# The replies that the gate has allowed while the current node of an agent has been running.
_allowed_in_node: ContextVar[list[Any]] = ContextVar("normstream_allowed_in_node")


class _State(AgentState[Any], total=False):  # type: ignore[call-arg]
    normstream_run: Annotated[str | None, PrivateStateAttr]
    normstream_heard: Annotated[list[str], PrivateStateAttr]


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
        self._messages_key = "messages"
        setattr(self, GATED, self)

    def tool_node(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A gated ToolNode, for a graph of your own."""
        gated = copy(self)
        gated._messages_key = options.get("messages_key", "messages")
        node = ToolNode(
            tools,
            wrap_tool_call=gated.wrap_tool_call,
            awrap_tool_call=gated.awrap_tool_call,
            **options,
        )
        setattr(node, GATED, self)
        return node

    def node(self, function: Any) -> Any:
        """A node of your own, with the messages that it reads and adds checked."""
        if hasattr(function, GATED):
            return function
        if isinstance(function, ToolNode):
            return self.tool_node(**tool_node_options(function))
        if isinstance(function, Pregel):
            return self.graph(function)
        inner = coerce_to_runnable(function, name=None, trace=False)
        node = _intercepted(inner, partial(self._node, runnables_in(inner)))
        setattr(node, GATED, self)
        return node

    def graph(self, graph: Any) -> Any:
        """A copy of a compiled graph with every node gated, such as langgraph-supervisor's."""

        def gate_node(runnable: Any, agent: str | None) -> Any:
            gated = copy(self)
            gated._agent = self._agent or agent
            return gated.node(runnable)

        return gated_copy(graph, gate_node, None)

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return run_sync(self._begin(state, blocking))

    async def abefore_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return await self._begin(state, awaiting)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return run_sync(self._model_call(request, as_coroutine(handler), blocking))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await self._model_call(request, handler, awaiting)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return run_sync(self._tool_call(request, handler, blocking).run(as_coroutine(handler)))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return await self._tool_call(request, handler, awaiting).run(handler)

    def _tool_call(self, request: ToolCallRequest, handler: Any, waiter: WaitStrategy) -> ToolCall:
        return ToolCall(
            self._hook,
            request,
            waiter,
            agent=self._agent,
            to=self._to,
            messages_key=self._messages_key,
            streams=self._streams,
            # The last middleware is handed the tool node's own function.
            is_last=handler.__module__ != create_agent.__module__,
        )

    async def _begin(self, state: _State, waiter: WaitStrategy) -> dict[str, Any]:
        conversation = Conversation(self._hook, get_config(), state, self._agent)
        changed = await conversation.check_input(waiter)
        checked = [message.id for message in find.unanswered(conversation.history)]
        # The id is kept in the state, since trimming the history would start a new conversation.
        return {RUN: conversation.id, _CHECKED: checked} | (
            {"messages": changed} if changed else {}
        )

    async def _model_call(
        self, request: ModelRequest[Any], handler: Handler, waiter: WaitStrategy
    ) -> Any:
        if not self._allow_hosted:
            refuse_hosted(request.tools, vars(request.model) | request.model_settings)
        conversation = Conversation(self._hook, get_config(), request.state, self._agent)
        await conversation.check_added_input(
            waiter, request.messages, request.state.get(_CHECKED, ())
        )
        to = self._to or conversation.listener
        meter = Meter()

        async def check(response: Any, pushed: list[BaseMessage]) -> BaseMessage | None:
            # A structured response is a second copy of the reply, which would stay unmasked.
            changeable = (
                () if pushed or response.structured_response is not None else response.result
            )
            masked = await conversation.check_replies(
                waiter, [*response.result, *pushed], to, meter, changeable
            )
            if response.structured_response is not None and len(response.result) > 1:
                # It came as a tool call, which no tool node will see.
                answer = response.structured_response
                await conversation.check_message(waiter, conversation.agent(), to, answer)
            allowed = [*map(find.text_of, response.result), response.structured_response]
            _allowed_in_node.get([]).extend(allowed)
            return masked

        embargo = await self._embargo(waiter, conversation, to, [request.model])
        return await self._run_checked(waiter, embargo, [meter], partial(handler, request), check)

    def _checking_rewrites(self, node: Any) -> Any:
        """An agent's node, in which other middleware may write or change a reply."""
        return _intercepted(node, self._check_rewrites)

    async def _check_rewrites(self, state: Any, handler: Handler, waiter: WaitStrategy) -> Any:
        conversation = Conversation(self._hook, get_config(), state, self._agent)
        known = set(map(_identity, conversation.history))
        allowed: list[Any] = []
        token = _allowed_in_node.set(allowed)
        try:
            update = await handler(state)
        finally:
            _allowed_in_node.reset(token)
        # The history is read again, since middleware may have changed a message in place.
        messages = (*conversation.history, *find.written(update))
        replies = {_identity(each) for each in messages if isinstance(each, AIMessage)} - known
        answers = [*sorted(text for _, text in replies), find.structured_response(update, state)]
        for answer in answers:
            if answer not in ("", None, *allowed):
                to = self._to or conversation.listener
                await conversation.check_message(waiter, conversation.agent(), to, answer)
        return update

    async def _node(
        self, models: list[Any], state: Any, handler: Handler, waiter: WaitStrategy
    ) -> Any:
        conversation = Conversation(self._hook, get_config(), state, self._agent)
        changed = await conversation.check_input(waiter)
        # Taken now, since the node may change its state in place.
        known = {_identity(message): message for message in find.written(state)}
        meter = Meter()

        async def check(update: Any, pushed: list[BaseMessage]) -> BaseMessage | None:
            if conversation.holds_objects:
                find.normalize(update)
            objects = find.with_message_objects(update) if conversation.holds_objects else update
            added = {_identity(each): each for each in (*pushed, *find.written(objects))}
            new = [message for key, message in added.items() if key not in known]
            # Shorthand gives new objects each time that it is read, so none of those can be masked.
            changeable = () if pushed else find.written(objects)
            masked = await conversation.check_replies(waiter, new, self._to, meter, changeable)
            if masked is not None and objects is not update:
                update["messages"] = objects["messages"]
            if (answer := find.structured_response(update, state)) is not None:
                await conversation.check_message(waiter, conversation.agent(), self._to, answer)
            await conversation.hand_off(waiter, update, None)
            return masked

        def intent(tool: str, args: Any, id: str) -> Intent:
            return Intent(conversation.id, conversation.agent(), tool, args, id)

        for model in models:
            if isinstance(model, BaseChatModel) and not self._allow_hosted:
                refuse_hosted((), vars(model))
        embargo = await self._embargo(waiter, conversation, self._to, models)
        direct = DirectCalls(self._hook, embargo, intent)
        update = await self._run_checked(
            waiter, embargo, [direct, meter], partial(handler, state), check
        )
        if changed and conversation.holds_objects and isinstance(update, dict):
            # Some channels store each write, and would not keep a change made in place.
            added = find.history(update)
            if added and changed[0] not in added:
                return {**update, "messages": [*changed, *added]}
        return update

    async def _embargo(
        self, waiter: WaitStrategy, conversation: Conversation, to: str | None, models: list[Any]
    ) -> Embargo:
        """Tokens pass as they come if nothing could stop the reply. The gate is asked each time."""
        has_handlers = sum(map(cover_attached, models)) > 0
        if self._streams:
            return Embargo(total=False)
        if not (has_handlers or is_watched(get_config())):
            return Embargo(total=True)
        agent = conversation.agent()
        return Embargo(
            total=await self._hook.could_stop(waiter, conversation.id, "message", agent, to)
        )

    async def _run_checked(
        self,
        waiter: WaitStrategy,
        embargo: Embargo,
        checks: list[Check],
        body: Callable[[], Awaitable[Any]],
        check: Callable[[Any, list[BaseMessage]], Awaitable[BaseMessage | None]],
    ) -> Any:
        """Runs a model call or a node, and lets watchers see its output once `check` returns.

        `check` returns a message if it has masked one.
        """
        config = embargo.cover(get_config())
        if embargo.total:  # the `messages` stream then gets the reply whole, when the node ends
            config["tags"] = [*config.get("tags", ()), TAG_NOSTREAM]
        add_checks(
            config["callbacks"], checks if self._allow_hosted else [*checks, NoHostedTools()]
        )
        try:
            try:
                with embargo.around(config):
                    output = await body()
            except ParentCommand as jump:
                await embargo.lift(waiter, jump.args[0], await check(jump.args[0], embargo.pushed))
                raise
            masked = await check(output, embargo.pushed)
        except BaseException as error:
            await embargo.drop(waiter, error)
            raise
        await embargo.lift(waiter, output, masked)
        return output


def _intercepted(inner: Any, around: Callable[..., Coroutine[Any, Any, Any]]) -> Any:
    """A node that calls `around` with the state, a way to run `inner`, and a way to wait."""

    def sync(state: Any) -> Any:
        return run_sync(around(state, as_coroutine(inner.invoke), blocking))

    async def in_loop(state: Any) -> Any:
        return await around(state, inner.ainvoke, awaiting)

    return RunnableCallable(sync, in_loop, name=inner.get_name(), trace=False)


def _identity(message: BaseMessage) -> tuple[object, str]:
    """Includes the text, since a message that keeps its id replaces the earlier one."""
    return message.id or id(message), find.text_of(message)
