"""A proxy between one AgentChat agent and whoever runs it."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent, UserProxyAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import (
    BaseChatMessage,
    CodeGenerationEvent,
    HandoffMessage,
    MemoryQueryEvent,
    ModelClientStreamingChunkEvent,
    TextMessage,
    ThoughtEvent,
    ToolCallExecutionEvent,
    ToolCallRequestEvent,
)
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeResult
from autogen_core.models import AssistantMessage, SystemMessage

from normstream.client.errors import Blocked
from normstream.client.masks import with_mask
from normstream.client.requester import awaiting
from normstream.integrations.autogen.chat import Chat, MeteredClient, is_maskable, text_of, usage_of
from normstream.integrations.autogen.workbench import GatedWorkbench
from normstream.integrations.hook import Intent, caller, refusal_text
from normstream.integrations.requirements import require
from normstream.schemas.event import USER

MEMORY = "memory"  # the tool whose results are what an agent recalls


class Member:
    """Replaces the agent's methods in place. A later `guard` may move it to another chat."""

    def __init__(self, agent: Any, chat: Chat) -> None:
        self.chat, self._agent = chat, agent
        self.in_team = False
        self.on_reset: Callable[[], None] | None = None
        self._name: str = USER if isinstance(agent, UserProxyAgent) else agent.name
        self._position = 0
        self._inside = ContextVar("normstream_inside_agent", default=False)
        if isinstance(agent, AssistantAgent):
            require(agent, "_workbench", "_handoffs", "_model_client")
            require(agent.model_context, "_messages")
        if isinstance(agent, CodeExecutorAgent):
            require(agent, "_model_client")
            self._execute = agent.execute_code_block
            agent.execute_code_block = self._on_code
        self._reset, agent.on_reset = agent.on_reset, self._on_reset
        self._stream, agent.on_messages_stream = agent.on_messages_stream, self._on_stream
        self._answer, agent.on_messages = agent.on_messages, self._on_messages

    def join(self, chat: Chat, *, in_team: bool) -> None:
        self.chat, self.in_team, self.on_reset, agent = chat, in_team, None, self._agent
        if isinstance(agent, AssistantAgent):
            agent._workbench = [
                GatedWorkbench(each, chat.gate, _within=(chat.hook, self._locate))
                for each in agent._workbench
            ]
        if isinstance(agent, CodeExecutorAgent) and agent._model_client is not None:
            agent._model_client = MeteredClient(agent._model_client, chat, self._name)

    def _locate(self) -> tuple[str | None, str | None, Any]:
        return self.chat.conversation, self._name, self._position

    async def _on_reset(self, cancellation_token: CancellationToken) -> None:
        if self.on_reset is not None:
            self.on_reset()
        await self._reset(cancellation_token)

    async def _on_messages(self, messages: Any, cancellation_token: CancellationToken) -> Any:
        if self._inside.get():
            return await self._answer(messages, cancellation_token)
        stream = self._on_stream(messages, cancellation_token)
        return [each async for each in stream if isinstance(each, Response)][-1]

    async def _on_stream(
        self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken
    ) -> AsyncGenerator[Any]:
        chat, refusal, is_live = self.chat, None, False
        held: list[Any] = []
        try:
            checked = await chat.check_input(messages, None if self.in_team else self._name)
            async with aclosing(self._stream(checked, cancellation_token)) as stream:
                while (item := await self._next(stream)) is not None:
                    message = item.chat_message if isinstance(item, Response) else item
                    if isinstance(message, ModelClientStreamingChunkEvent):
                        is_live = is_live or (not held and await self._may_stream())
                        if not is_live:
                            held.append(item)
                            continue
                    elif isinstance(message, ToolCallExecutionEvent):
                        refusal = await self._hand_off(message)
                    elif isinstance(message, HandoffMessage) and refusal:
                        said = TextMessage(content=refusal, source=message.source)
                        item = Response(chat_message=said, inner_messages=item.inner_messages)
                        chat.note(said)
                    else:
                        inner = item.inner_messages if isinstance(item, Response) else None
                        unmasked = text_of(message)
                        for each in (*(inner or ()), message):
                            await self._check(each)
                        if held and (text := text_of(message)) != unmasked:  # it was masked
                            held = [held[0].model_copy(update={"content": text})]
                    for each in (*held, item):
                        if isinstance(each, ModelClientStreamingChunkEvent):
                            chat.chunks.put(each.id, True)
                        yield each
                    held.clear()
                    is_live = isinstance(message, ModelClientStreamingChunkEvent)
        except Blocked as blocked:
            chat.stopped = blocked
            raise

    async def _may_stream(self) -> bool:
        chat, to = self.chat, None if self.in_team else caller()
        return chat.streams or not await chat.hook.could_stop(
            awaiting, chat.conversation, "message", self._name, to
        )

    async def _next(self, stream: AsyncGenerator[Any]) -> Any:
        # An agent's stream may call its own on_messages, which must not be checked twice.
        token = self._inside.set(True)
        try:
            return await anext(stream, None)
        finally:
            self._inside.reset(token)

    async def _check(self, message: Any) -> None:
        if self.chat.verdict(message):  # already, or by an agent inside this one
            return
        try:
            await self._judge(message)
        except Blocked:
            self._forget(message)
            raise
        self.chat.note(message)

    async def _judge(self, message: Any) -> None:
        chat, agent = self.chat, self._agent
        client = getattr(agent, "_model_client", None)  # an agent of your own may have none
        is_metered = isinstance(client, MeteredClient)
        usage = None if is_metered else usage_of(message.models_usage, client)
        to, text = None if self.in_team else caller(), ""
        if isinstance(message, MemoryQueryEvent):
            recalled = "\n".join(str(each.content) for each in message.content)
            return await chat.hook.check_output(
                awaiting, chat.conversation, self._name, MEMORY, recalled
            )
        if isinstance(message, HandoffMessage):
            if isinstance(agent, AssistantAgent):
                return None  # checked as the result of its tool
            to = message.target
        if isinstance(message, BaseChatMessage | ThoughtEvent | CodeGenerationEvent):
            text = text_of(message)
        elif isinstance(message, ToolCallRequestEvent) and isinstance(agent, AssistantAgent):
            # Some models give every turn's call the same id.
            self._position = len(agent.model_context._messages)
        elif not usage:
            return None
        masked = await chat.hook.check_turn(
            awaiting, chat.conversation, self._name, to, text, usage, maskable=is_maskable(message)
        )
        return None if masked is None else chat.mask(message, masked)

    def _forget(self, message: Any) -> None:
        """Takes what was stopped out of the model's context.

        Providers refuse a history that has a call with no result, so the agent would be dead.
        """
        if not isinstance(self._agent, AssistantAgent):
            return
        history = self._agent.model_context._messages
        if isinstance(message, MemoryQueryEvent):
            while history and isinstance(history[-1], SystemMessage):
                history.pop()
        elif message.models_usage and history and isinstance(history[-1], AssistantMessage):
            history.pop()

    async def _hand_off(self, event: ToolCallExecutionEvent) -> str | None:
        """Turns the result of a handoff that may not happen into an error, and returns it."""
        chat = self.chat
        chat.note(event)
        handoffs = self._agent._handoffs if isinstance(self._agent, AssistantAgent) else {}
        result = next((each for each in event.content if each.name in handoffs), None)
        if result is None:
            return None
        # The results of the reply's other calls go to the target too.
        others = [each.content for each in event.content if each.name not in handoffs]
        target, text = handoffs[result.name].target, "\n".join([result.content, *others])
        try:
            await chat.hook.check_message(awaiting, chat.conversation, self._name, target, text)
        except Blocked as blocked:
            # The model's context holds this very object.
            result.content, result.is_error = refusal_text(blocked), True
            return refusal_text(blocked)
        return None

    async def _on_code(self, code_blocks: Any, cancellation_token: CancellationToken) -> CodeResult:
        args = {"blocks": code_blocks}
        return await self.chat.hook.run(
            awaiting,
            lambda: Intent(self.chat.conversation, self._name, "execute_code", args, None),
            lambda: self._execute(args["blocks"], cancellation_token),
            lambda text: CodeResult(exit_code=1, output=text),
            lambda ran: (None, ran.output) if ran.exit_code else (ran.output, None),
            rewrite=lambda masked: args.update(with_mask(args, masked)),
            write=lambda ran, masked: replace(ran, output=masked.get("error") or masked["content"]),
        )
