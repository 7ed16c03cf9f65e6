"""The conversation state that all agents under one `guard` share."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from autogen_agentchat.messages import BaseChatMessage, HandoffMessage, StructuredMessage
from autogen_core.models import CreateResult, RequestUsage

from normstream.client.errors import Blocked
from normstream.client.gate import BaseGate
from normstream.client.requester import awaiting
from normstream.integrations.cache import BoundedCache
from normstream.integrations.hook import Hook, caller, tokens
from normstream.integrations.results import with_masked_content
from normstream.schemas.event import USER, Usage, new_id


class Chat:
    def __init__(self, gate: BaseGate, hook: Hook, streams: bool, allow_ungated: bool) -> None:
        self.gate, self.hook = gate, hook
        self.streams = streams or hook.observing
        self.allow_ungated = allow_ungated or hook.observing
        self.conversation: str | None = None
        self.stopped: Blocked | None = None  # a team passes an error on only as text
        self.chunks: BoundedCache[bool] = BoundedCache(100_000)  # ids of chunks that may be shown
        # Whether each message was allowed. Its `source` proves nothing, since anyone can set it.
        self._verdicts: BoundedCache[bool] = BoundedCache(10_000)

    def reset(self) -> None:
        self.conversation, self._verdicts = None, BoundedCache(10_000)

    def verdict(self, message: Any) -> bool | None:
        return self._verdicts.get(self._key(message))

    def note(self, message: Any, allowed: bool = True) -> None:
        self._verdicts.put(self._key(message), allowed)

    def mask(self, message: Any, text: str) -> None:
        """In place, since a team and its agents hold the same object."""
        with self.hook.failing_closed():
            message.content = with_masked_content(message.content, text)

    def _key(self, message: Any) -> object:
        return self.hook.conversation_key(self.conversation), message.id, hash(text_of(message))

    async def check_input(
        self, messages: Sequence[BaseChatMessage], to: str | None
    ) -> list[BaseChatMessage]:
        """Checks the messages that no guarded agent wrote, and returns those to deliver."""
        self.conversation = self.conversation or (messages[0].id if messages else new_id())
        # A team hands a refused message over again, before each new one.
        earlier = [each for each in messages[:-1] if self.verdict(each) is not False]
        checked = [*earlier, *messages[-1:]]
        for message in checked:
            if not self.verdict(message):
                sender = caller() if message.source == USER else message.source
                try:
                    masked = await self.hook.check_message(
                        awaiting,
                        self.conversation,
                        sender,
                        to,
                        text_of(message),
                        id=message.id,
                        maskable=is_maskable(message),
                    )
                    if masked is not None:
                        self.mask(message, masked)
                except Blocked:
                    self.note(message, allowed=False)
                    raise
                self.note(message)
        return checked


class MeteredClient:
    """A model client that reports its tokens, for owners that put them on no message."""

    def __init__(self, client: Any, chat: Chat, agent: str) -> None:
        self.client: Any = client.client if isinstance(client, MeteredClient) else client
        self.chat, self._agent = chat, agent

    def __getattr__(self, name: str) -> Any:
        return getattr(self.client, name)

    async def create(self, *args: Any, **kwargs: Any) -> Any:
        result = await self.client.create(*args, **kwargs)
        await self._report(result)
        return result

    async def create_stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
        async with aclosing(self.client.create_stream(*args, **kwargs)) as stream:
            async for item in stream:
                if isinstance(item, CreateResult):
                    await self._report(item)
                yield item

    async def _report(self, result: CreateResult) -> None:
        chat, usage = self.chat, usage_of(result.usage, self.client)
        try:
            await chat.hook.check_usage(awaiting, chat.conversation, self._agent, usage)
        except Blocked as blocked:
            chat.stopped = blocked
            raise


def text_of(message: Any) -> str:
    """All of a message that a person or another model is given."""
    if isinstance(message, StructuredMessage):  # its format string may leave fields out
        whole: str = message.content.model_dump_json()
        return f"{message.to_text()}\n{whole}" if message.format_string else whole
    passed_on = message.context if isinstance(message, HandoffMessage) else ()
    return "\n".join([message.to_text(), *(str(each.content) for each in passed_on)])


def is_maskable(message: Any) -> bool:
    """Whether `content` is all its text. An event, such as a thought, is only a copy of that."""
    if isinstance(message, StructuredMessage):
        return not message.format_string
    return isinstance(message, BaseChatMessage) and text_of(message) == vars(message).get("content")


def usage_of(used: RequestUsage | None, client: Any) -> Usage | None:
    return used and tokens(used.prompt_tokens, used.completion_tokens, _model_of(client))


def _model_of(client: Any) -> str | None:
    """AutoGen has no public name for a model. Without one, a limit on cost fails closed."""
    if settings := getattr(client, "_create_args", None):
        return str(settings.get("model") or "") or None
    inner = getattr(client, "client", None)  # as in a cache round another client
    return _model_of(inner) if hasattr(inner, "model_info") else None
