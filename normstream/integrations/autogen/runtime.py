"""An intervention handler, which gates the messages of a core runtime."""

from contextlib import suppress
from typing import Any

from autogen_agentchat.messages import BaseChatMessage
from autogen_core import (
    AgentId,
    DropMessage,
    FunctionCall,
    MessageContext,
    SingleThreadedAgentRuntime,
)
from autogen_core.tool_agent import ToolAgent

from normstream.client.errors import Blocked
from normstream.client.requester import awaiting
from normstream.integrations.autogen.chat import is_maskable, text_of
from normstream.integrations.hook import Hook, caller
from normstream.integrations.requirements import require
from normstream.integrations.results import with_masked_content
from normstream.schemas.errors import NormstreamError


def intervene(runtime: SingleThreadedAgentRuntime, hook: Hook, allow_ungated: bool) -> None:
    require(runtime, "_intervention_handlers", "_message_queue")
    others = runtime._intervention_handlers or ()
    others = [each for each in others if not isinstance(each, _Intervention)]
    runtime._intervention_handlers = [*others, _Intervention(hook, runtime, allow_ungated)]


class _Intervention:
    """The key of an agent, or the source of a topic, is the conversation."""

    def __init__(
        self, hook: Hook, runtime: SingleThreadedAgentRuntime, allow_ungated: bool
    ) -> None:
        self._hook, self._runtime, self._allow_ungated = hook, runtime, allow_ungated

    async def on_send(
        self, message: Any, *, message_context: MessageContext, recipient: AgentId
    ) -> Any:
        """What is raised here reaches the sender."""
        sender, id = message_context.sender, message_context.message_id
        if isinstance(message, FunctionCall) and await self._runs_ungated(recipient):
            self._runtime._message_queue.task_done()
            raise NormstreamError(
                f"{recipient.type}, a ToolAgent, runs tools out of the gate's reach; call them "
                "through a GatedWorkbench, or pass allow_ungated=True"
            )
        return await self._check_message(message, recipient.key, sender, recipient.type, id)

    async def on_publish(self, message: Any, *, message_context: MessageContext) -> Any:
        topic, sender = message_context.topic_id, message_context.sender
        try:
            return await self._check_message(
                message, topic.source, sender, None, message_context.message_id
            )
        except Blocked:
            return DropMessage

    async def on_response(self, message: Any, *, sender: AgentId, recipient: AgentId | None) -> Any:
        if message is None:
            return None
        to = recipient.type if recipient else caller()
        return await self._check_message(message, sender.key, sender, to, None)

    async def _runs_ungated(self, id: AgentId) -> bool:
        with suppress(LookupError):  # which the runtime reports itself
            agent: object = await self._runtime.try_get_underlying_agent_instance(id)
            return isinstance(agent, ToolAgent) and not self._allow_ungated
        return False

    async def _check_message(
        self, message: Any, conversation: str, sender: Any, to: str | None, id: str | None
    ) -> Any:
        is_chat = isinstance(message, BaseChatMessage)
        content, maskable = (text_of(message), is_maskable(message)) if is_chat else (message, True)
        agent = sender.type if sender else caller()
        try:
            if type(message).__module__.startswith("autogen_agentchat.teams"):
                raise NormstreamError("a team hangs when it loses a message; use guard(team, gate)")
            masked = await self._hook.check_message(
                awaiting, conversation, agent, to, content, id=id, maskable=maskable
            )
            with self._hook.failing_closed():
                if masked is not None and is_chat:
                    changed = with_masked_content(message.content, masked)
                    message = message.model_copy(update={"content": changed})
                elif masked is not None:
                    message = with_masked_content(message, masked)
        except NormstreamError:
            # The runtime would wait for a stopped message for ever, in `stop_when_idle`.
            self._runtime._message_queue.task_done()
            raise
        return message
