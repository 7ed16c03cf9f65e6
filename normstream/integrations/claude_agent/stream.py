"""The output filter: checks the CLI's messages before the application gets them."""

from collections.abc import AsyncIterator
from dataclasses import replace

import claude_agent_sdk as sdk

from normstream.client.errors import Blocked
from normstream.client.requester import awaiting
from normstream.integrations.claude_agent.hooks import Hooks
from normstream.integrations.claude_agent.usage import Meter
from normstream.integrations.claude_protocol import text_of
from normstream.integrations.hook import Hook
from normstream.schemas.event import as_text

_ANSWERING = ("StructuredOutput", "SendUserMessage")  # tools whose input goes to the user


class StreamFilter:
    def __init__(self, hook: Hook, hooks: Hooks, streams: bool, resumes: bool) -> None:
        self.in_turn = False
        self._hook, self._hooks, self._streams = hook, hooks, streams
        self._meter = Meter(resumes)
        self._masked: dict[str, str] = {}  # this turn's masked replies, by what the model wrote

    async def checked(self, stream: AsyncIterator[sdk.Message]) -> AsyncIterator[sdk.Message]:
        unchecked: list[sdk.StreamEvent] = []
        async for message in stream:
            if isinstance(message, sdk.ResultMessage):
                self.in_turn = False
            elif _is_part_of_turn(message):
                self.in_turn = True
            if self._hooks.stopped is not None:
                raise self._hooks.stopped
            try:
                with self._hook.failing_closed():
                    masked = await self._check(message)
            except Blocked as blocked:
                self._hooks.stopped = blocked
                raise
            if masked is not None and isinstance(message, sdk.AssistantMessage):
                self._masked[_words(message).strip()] = masked
                message = replace(message, content=[sdk.TextBlock(masked)])
                unchecked = _streaming(unchecked, masked)
            elif isinstance(message, sdk.ResultMessage) and self._masked:
                message = self._with_masked_answer(message)
            if self._follows_withheld_report(message):
                continue
            if self._streams:
                yield message
            elif _is_from_subagent(message):
                if shown := _without_words(message):  # only its final report is checked
                    yield shown
            elif isinstance(message, sdk.StreamEvent):
                unchecked.append(message)
            elif isinstance(message, sdk.AssistantMessage | sdk.ResultMessage):
                # Content that is still here at the result was cut off, and never checked.
                if isinstance(message, sdk.ResultMessage):
                    unchecked = [each for each in unchecked if not _is_content(each)]
                for each in (*unchecked, message):
                    yield each
                unchecked.clear()
            else:
                yield message

    def _with_masked_answer(self, message: sdk.ResultMessage) -> sdk.ResultMessage:
        """The result repeats the last reply."""
        answer, masked, self._masked = message.result, self._masked, {}
        for written in sorted(masked, key=len, reverse=True):
            answer = answer and answer.replace(written, masked[written])
        return replace(message, result=answer)

    def _follows_withheld_report(self, message: sdk.Message) -> bool:
        """A background subagent's report can arrive after `Blocked` has been raised for it."""
        if isinstance(message, sdk.TaskNotificationMessage):
            return message.task_id in self._hooks.withheld
        if isinstance(message, sdk.ResultMessage) and self._hooks.withheld:
            is_report = (message.origin or {}).get("kind") == "task-notification"
            return is_report and message.num_turns == 0
        return False

    async def _check(self, message: sdk.Message) -> str | None:
        """Returns a reply's words if they were masked."""
        hook, hooks = self._hook, self._hooks
        if isinstance(message, sdk.AssistantMessage):
            parent = message.parent_tool_use_id
            agent = hooks.subagents.get(parent, "subagent") if parent else hooks.agent
            text, usage = "" if parent else _words(message), self._meter.of_reply(message)
            if text or usage:
                # An answer that is a tool's input has gone to that tool as it was written.
                maskable = [getattr(block, "text", None) for block in message.content] == [text]
                return await hook.check_turn(
                    awaiting,
                    message.session_id,
                    agent,
                    hooks.caller,
                    text,
                    usage,
                    maskable=maskable,
                )
        elif isinstance(message, sdk.ResultMessage):
            if rest := self._meter.rest_of(message):
                await hook.check_usage(awaiting, message.session_id, hooks.agent, rest)
        elif isinstance(message, sdk.UserMessage) and isinstance(message.content, list):
            for block in message.content:
                if isinstance(block, sdk.ToolResultBlock) and block.is_error:
                    await hooks.failed(block.tool_use_id, text_of(block.content))
        return None


def _streaming(partials: list[sdk.StreamEvent], text: str) -> list[sdk.StreamEvent]:
    """The partial messages of a masked reply, with its text in one piece."""
    first = next((n for n, each in enumerate(partials) if _is_content(each)), None)
    delta = {"delta": {"type": "text_delta", "text": text}}
    return [
        replace(each, event=each.event | delta) if place == first else each
        for place, each in enumerate(partials)
        if place == first or not _is_content(each)
    ]


def _words(message: sdk.AssistantMessage) -> str:
    words = []
    for block in message.content:
        if isinstance(block, sdk.TextBlock):
            words.append(block.text)
        elif isinstance(block, sdk.ToolUseBlock) and block.name in _ANSWERING:
            words.append(as_text(block.input))
    return "\n".join(words)


def _is_content(partial: sdk.StreamEvent) -> bool:
    return bool(partial.event["type"] == "content_block_delta")


def _is_from_subagent(message: sdk.Message) -> bool:
    nested = sdk.AssistantMessage | sdk.UserMessage | sdk.StreamEvent
    return isinstance(message, nested) and bool(message.parent_tool_use_id)


def _is_part_of_turn(message: sdk.Message) -> bool:
    """Background work also sends messages between turns, and no result follows those."""
    if isinstance(message, sdk.SystemMessage):
        return bool(message.subtype == "init")
    return not _is_from_subagent(message) and not isinstance(message, sdk.RateLimitEvent)


def _without_words(message: sdk.Message) -> sdk.Message | None:
    if isinstance(message, sdk.AssistantMessage):
        content = [block for block in message.content if not isinstance(block, sdk.TextBlock)]
        return replace(message, content=list(content)) if content else None
    return None if isinstance(message, sdk.StreamEvent) else message
