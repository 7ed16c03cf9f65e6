"""The SDK's two entry points, gated."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import claude_agent_sdk as sdk

from normstream.client.errors import Blocked
from normstream.client.gate import BaseGate, Wait
from normstream.integrations.claude_agent.hooks import Hooks
from normstream.integrations.claude_agent.startup import Startup
from normstream.integrations.claude_agent.stream import StreamFilter
from normstream.integrations.claude_protocol import text_of
from normstream.integrations.hook import Hook
from normstream.integrations.requirements import require

Prompt = str | AsyncIterable[dict[str, Any]]

require(sdk.ClaudeSDKClient, "_receive_until_idle")


async def query(
    gate: BaseGate,
    *,
    prompt: Prompt | None = None,
    options: sdk.ClaudeAgentOptions | None = None,
    agent: str | None = None,
    wait: Wait = True,
    stream_unchecked: bool = False,
    allow_settings_hooks: bool = False,
) -> AsyncIterator[sdk.Message]:
    """The SDK's `query`. To go on with a deferred call, set `options.resume` and give no prompt."""
    # A client, because the SDK's own `query` sends the prompt before the CLI can be checked.
    client = GatedClient(
        gate,
        options and replace(options, wait_for_background_agents=False),
        agent=agent,
        wait=wait,
        stream_unchecked=stream_unchecked,
        allow_settings_hooks=allow_settings_hooks,
    )
    await client.connect(_messages(prompt))
    stream = sdk.ClaudeSDKClient.receive_messages(client)
    try:
        async for message in client._filter.checked(stream):
            yield message
    except Blocked:
        # The hooks now stop the CLI. Let it end by itself, so that its transcript is complete.
        if not isinstance(prompt, AsyncIterable):
            with suppress(sdk.ClaudeSDKError):
                async for _ in stream:
                    pass
        raise
    finally:
        await client.disconnect()


class GatedClient(sdk.ClaudeSDKClient):
    """The SDK's client, with the settings of `query`."""

    def __init__(
        self,
        gate: BaseGate,
        options: sdk.ClaudeAgentOptions | None = None,
        *,
        agent: str | None = None,
        wait: Wait = True,
        stream_unchecked: bool = False,
        allow_settings_hooks: bool = False,
    ) -> None:
        hook, options = Hook(gate, wait), options or sdk.ClaudeAgentOptions()
        self._startup = Startup(options, hook.observing, allow_settings_hooks)
        self._hooks = Hooks(hook, agent)
        self._filter = StreamFilter(
            hook, self._hooks, stream_unchecked or hook.observing, self._startup.resumes
        )
        super().__init__(self._hooks.added_to(self._startup.options))

    async def connect(self, prompt: Prompt | None = None) -> None:
        await self._startup.rehearse()
        secured = asyncio.Event()

        async def once_secured(messages: AsyncIterable[dict[str, Any]]) -> AsyncIterator[Any]:
            await secured.wait()
            async for message in self._noting(messages):
                yield message

        await super().connect(once_secured(prompt) if isinstance(prompt, AsyncIterable) else None)
        try:
            await self._startup.secure(self)
        except BaseException:
            await self.disconnect()
            raise
        secured.set()
        if isinstance(prompt, str):
            await self.query(prompt)

    async def query(self, prompt: Prompt, *args: Any, **kwargs: Any) -> Any:
        if isinstance(prompt, str):
            self._hooks.expect(prompt)
        else:
            prompt = self._noting(prompt)
        return await super().query(prompt, *args, **kwargs)

    def receive_messages(self) -> AsyncIterator[sdk.Message]:
        return self._checked(super().receive_messages())

    def _receive_until_idle(self, query: Any) -> AsyncIterator[sdk.Message]:
        """With `wait_for_background_agents`, `receive_response` reads from here instead."""
        return self._checked(super()._receive_until_idle(query))

    async def _checked(self, stream: AsyncIterator[sdk.Message]) -> AsyncIterator[sdk.Message]:
        try:
            async for message in self._filter.checked(stream):
                yield message
        except Blocked:
            # Read off the stopped turn, or the next one would begin with its end.
            if self._filter.in_turn:
                await self.interrupt()
                async for message in stream:
                    if isinstance(message, sdk.ResultMessage):
                        break
            self._hooks.stopped, self._filter.in_turn = None, False
            raise

    async def _noting(self, messages: AsyncIterable[dict[str, Any]]) -> AsyncIterator[Any]:
        async for each in messages:
            self._hooks.expect(text_of(each.get("message", {}).get("content", "")))
            yield each


async def _messages(prompt: Prompt | None) -> AsyncIterator[dict[str, Any]]:
    """Given a stream, the SDK closes the CLI's input once the run is over."""
    if isinstance(prompt, str):
        message = {"role": "user", "content": prompt}
        yield {"type": "user", "session_id": "", "message": message, "parent_tool_use_id": None}
    elif prompt is not None:
        async for each in prompt:
            yield each
