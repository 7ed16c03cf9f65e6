"""Correlation of a model's response with its request, where no session names the conversation.

LiteLLM sends a response without the history, and perhaps to another instance. So each request
leaves a marker on the log: a watch, in its conversation, of an event named after LiteLLM's call.
A watch decides nothing and changes no state.
"""

import asyncio
import time
from contextlib import suppress
from math import inf

from cachetools import TTLCache
from pydantic import ValidationError

from normstream.client.requester import REPLY_TIMEOUT
from normstream.schemas.errors import Unavailable
from normstream.schemas.identity import TEAM
from normstream.schemas.json_values import digest_of
from normstream.schemas.records import Watch
from normstream.service.litellm.payloads import GuardrailRequest
from normstream.streams.feed import Feed, Positions
from normstream.streams.target import Target

KEPT_SECONDS = 1800.0  # LiteLLM gives a model ten minutes by default, and may try twice more
_MOST_KEPT = 200_000
_POLL_SECONDS = 0.01
_READ_SECONDS = 0.25
_PREFIX = "litellm-call-"
_MARK = f'"event":"{_PREFIX}'.encode()


def marker_of(body: GuardrailRequest) -> str:
    """A client may choose the call's id, so the key and the trace count too."""
    key = body.request_data.user_api_key_hash
    return _PREFIX + digest_of([key, body.litellm_call_id, body.litellm_trace_id])


class Markers:
    """The conversations of recent calls. It reads the log only once it has missed one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._kept: TTLCache[tuple[str, str], str] = TTLCache(_MOST_KEPT, KEPT_SECONDS)
        self._reader: asyncio.Task[None] | None = None
        self._wanted_at = self._read_up_to = -inf  # on the monotonic clock

    def add(self, team: str, marker: str, conversation: str) -> None:
        self._kept[team, marker] = conversation

    async def search(self, team: str, marker: str) -> str | None:
        """None if the log has no such marker. Raises Unavailable."""
        started = time.monotonic()
        while (found := self._kept.get((team, marker))) is None and self._read_up_to < started:
            if (now := time.monotonic()) > started + REPLY_TIMEOUT:
                raise Unavailable("this instance is behind in reading the log")
            self._wanted_at = now
            if self._reader is None:
                self._reader = asyncio.create_task(self._read())
            elif self._reader.done():
                failed, self._reader = self._reader, None
                raise Unavailable(f"the log can't be read: {failed.exception()}")
            await asyncio.sleep(_POLL_SECONDS)
        return found

    async def close(self) -> None:
        if self._reader is not None:
            self._reader.cancel()
            await asyncio.gather(self._reader, return_exceptions=True)

    async def _read(self) -> None:
        positions = await self._target.positions_at(time.time() - KEPT_SECONDS, "events")
        feed = await self._target.open_feed(["events"], start=dict(positions))
        try:
            while True:
                await self._take(feed, positions)
                if self._wanted_at > self._read_up_to:  # someone needs to know what is not there
                    now, bounds = time.monotonic(), await feed.bounds()
                    while any(positions[shard] < end for shard, (_, end) in bounds.items()):
                        await self._take(feed, positions)
                    self._read_up_to = now
        finally:
            await feed.close()

    async def _take(self, feed: Feed, positions: Positions) -> None:
        for item in await feed.read(_READ_SECONDS):
            positions[item.stream, item.partition] = item.offset + 1
            if _MARK in item.data:
                with suppress(ValidationError):
                    watch = Watch.model_validate_json(item.data)
                    self.add(str((watch.identity or {}).get(TEAM)), watch.event, watch.conversation)
