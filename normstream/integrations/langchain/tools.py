"""The life cycle of a call in a tool node: approval by interrupt, the run, and its messages."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from normstream.client.errors import AlreadyReleased, Blocked, Held
from normstream.client.masks import with_mask
from normstream.client.requester import WaitStrategy
from normstream.integrations.call import Call
from normstream.integrations.hook import Hook, Intent, refusal_text
from normstream.integrations.langchain import messages as find
from normstream.integrations.langchain.callbacks import AsAllowed
from normstream.integrations.langchain.conversation import Conversation
from normstream.integrations.langchain.embargo import Embargo, cover_attached, is_watched
from normstream.integrations.langchain.results import recording, result_of
from normstream.integrations.results import with_masked_content
from normstream.schemas.decision import Masked

Handler = Callable[[Any], Awaitable[Any]]


class ToolCall:
    def __init__(
        self,
        hook: Hook,
        request: ToolCallRequest,
        waiter: WaitStrategy,
        *,
        agent: str | None,
        to: str | None,
        messages_key: str,
        streams: bool,
        is_last: bool,
    ) -> None:
        self._hook, self._request, self._waiter = hook, request, waiter
        self._agent, self._key, self._streams, self._is_last = agent, messages_key, streams, is_last
        # Earlier middleware may have chosen another tool than the one that the model named.
        self._tool: str = request.tool.name if request.tool else request.tool_call["name"]
        self._to = to
        self._is_answer = bool(request.tool and request.tool.return_direct)
        self._returned: list[Any] = []
        self._embargo = Embargo(total=not streams)
        self._own: ToolMessage | None = None  # the message that answers the call
        self._extras: list[BaseMessage] = []  # the other messages that the tool adds
        self._is_masked = False  # whether `_own` was masked

    async def run(self, handler: Handler) -> Any:
        """What the tool node gets: the tool's output, or a refusal for the model to read."""
        asked = self._request.tool_call
        try:
            call = self._hook.call(self._intent, self._mask_arguments)
            call.arguments = lambda: self._request.tool_call["args"]
            try:
                await self._admit(call)
            except AlreadyReleased:
                # A node runs again from its start when one of its calls is resumed.
                if (output := call.cached_result()) is None:
                    raise
                return output
            try:
                output = await self._run(call, handler)
            except BaseException as error:
                await self._embargo.drop(self._waiter, error)
                raise
        except Blocked as blocked:
            text = refusal_text(blocked)
            return ToolMessage(text, name=asked["name"], tool_call_id=asked["id"], status="error")
        call.cache_result(output)
        return output

    @cached_property
    def _conversation(self) -> Conversation:
        request = self._request
        return Conversation(
            self._hook, request.runtime.config, request.state, self._agent, self._key
        )

    def _intent(self) -> Intent:
        asked, runtime = self._request.tool_call, self._request.runtime
        conversation = self._conversation
        source = next(
            (
                message
                for message in reversed(conversation.history)
                if isinstance(message, AIMessage)
                and any(each["id"] == asked["id"] for each in message.tool_calls)
            ),
            None,
        )
        task = runtime.execution_info and runtime.execution_info.task_id
        return Intent(
            conversation.id,
            conversation.agent(source),
            self._tool,
            asked["args"],
            asked["id"] or "call",
            (source and source.id) or task,
        )

    def _mask_arguments(self, masked: dict[str, Any]) -> None:
        asked = self._request.tool_call
        changed = asked.copy()
        changed["args"] = with_mask(asked["args"], masked)
        self._request = self._request.override(tool_call=changed)

    def _mask_result(self, output: Any, masked: Masked) -> Any:
        own = self._own
        if own is None or self._embargo.pushed or any(map(find.text_of, self._extras)):
            raise ValueError("the result was read from several messages")
        if "error" in masked:
            own.content = masked["error"]
        else:
            own.content = with_masked_content(own.content, masked["content"])
        self._is_masked = True
        return output

    async def _admit(self, call: Call) -> None:
        settings = self._request.runtime.config.get("configurable", {})
        can_interrupt = bool(settings.get(CONFIG_KEY_CHECKPOINTER))
        while True:
            try:
                return await call.admit(self._waiter, hold=can_interrupt)
            except Held as held:
                if not can_interrupt or call.event is None:
                    raise
                request = {
                    "approval": held.decision.approval,
                    "reason": held.reason,
                    "tool": call.event.tool,
                    "args": (held.decision.masked or {}).get("args", call.event.args),
                }
            interrupt(request)  # whatever it is resumed with, only the gate's answer counts

    async def _run(self, call: Call, handler: Handler) -> Any:
        waiter, request, embargo = self._waiter, self._request, self._embargo
        watched = cover_attached(request.tool) or is_watched(request.runtime.config)
        if watched and embargo.total and call.event and not self._is_answer:
            embargo.total = await self._hook.could_stop(
                waiter, self._conversation.id, "tool_result", call.event.agent, tool=self._tool
            )
        try:
            output = await call.run(
                waiter,
                lambda: self._invoke(handler),
                self._read,
                (GraphBubbleUp,),
                self._mask_result,
            )
        except GraphInterrupt:
            await call.suspend(waiter)
            raise
        except ParentCommand as jump:
            await call.report(waiter, *self._read(jump.args[0]))
            await self._deliver(call, jump.args[0])
            raise
        except Exception as error:
            is_masked = call.result_decision is not None and call.result_decision.masked
            # Watchers may see an error only if the gate has allowed it as it is.
            if not (is_masked or isinstance(error, Blocked | GraphBubbleUp)):
                await embargo.lift(waiter)
            raise
        await self._deliver(call, output)
        return output

    async def _invoke(self, handler: Handler) -> Any:
        request, embargo = self._request, self._embargo
        shared = request.runtime.config
        config = embargo.cover(shared)
        if not (self._is_last or self._hook.observing):
            check = AsAllowed(self._tool, request.tool_call["args"])
            config["callbacks"].handlers.insert(0, check)
        writer = embargo.deferring(request.runtime.stream_writer)
        runtime = replace(request.runtime, config=config, stream_writer=writer)
        tool = request.tool and recording(request.tool, config, self._returned)
        # The tool node keeps this dict, and uses it for any tool that later middleware picks.
        original = dict(shared)
        shared.update(config)
        try:
            with embargo.around(config):
                return await handler(
                    ToolCallRequest(request.tool_call, tool, request.state, runtime)
                )
        finally:
            shared.update(original)

    def _read(self, output: Any) -> tuple[Any, str | None]:
        """Every message that a tool adds is part of its result."""
        if isinstance(output, ToolMessage) and not self._embargo.pushed:
            self._own = output
            return result_of(output, self._returned, [])
        if self._conversation.holds_objects:
            find.normalize(output)
        added = [*self._embargo.pushed, *find.written(output, self._key)]
        asked = self._request.tool_call["id"]
        answers = (m for m in added if isinstance(m, ToolMessage) and m.tool_call_id == asked)
        self._own = [None, *answers][-1]
        # A handoff carries the whole history along, sometimes under new ids.
        known = set(map(_words, self._conversation.history))
        self._extras = [m for m in added if m is not self._own and _words(m) not in known]
        texts = [text for text in map(find.text_of, self._extras) if text]
        return result_of(self._own, self._returned, texts)

    async def _deliver(self, call: Call, output: Any) -> None:
        """Checks what the tool passes on in its agent's name, and then lets watchers see it."""
        conversation, waiter = self._conversation, self._waiter
        if (event := call.event) is not None:
            for message in self._extras:
                if not isinstance(message, ToolMessage) and (text := find.text_of(message)):
                    await conversation.check_message(waiter, event.agent, None, text)
            if self._is_answer and self._own is not None:
                to = self._to or conversation.listener
                if self._embargo.pushed:  # those are held already, as they were written
                    await conversation.check_message(
                        waiter, event.agent, to, find.text_of(self._own)
                    )
                elif await conversation.check_masking(waiter, event.agent, to, self._own):
                    self._is_masked = True
            await conversation.hand_off(waiter, output, event)
            for message in self._extras:
                conversation.mark(message, event.agent)
            if self._own is not None and self._own.response_metadata:
                conversation.mark(self._own, event.agent)
        await self._embargo.lift(waiter, output, self._own if self._is_masked else None)


def _words(message: BaseMessage) -> tuple[str, str | None, str]:
    return message.type, message.name, find.text_of(message)
