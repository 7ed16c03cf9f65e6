"""Long polling for executors: reads the decisions from a cursor that the executor keeps.

Any instance can serve any poll. An instance keeps a feed open between an executor's polls only
because opening one on Kafka is slow.
"""

import asyncio
from collections.abc import Callable, Collection
from time import monotonic

import msgspec

from normstream.streams.feed import Feed, Positions
from normstream.streams.host import Host
from normstream.streams.identity.executors import oldest_runnable
from normstream.streams.target import Target

Cursor = list[tuple[int, int]]  # for each partition, the next offset to read
_SLICE_SECONDS = 0.5  # how soon a poll notices a shutdown
_IDLE_SECONDS = 120.0
_REPLY_BYTES = 4_000_000


class _Call(msgspec.Struct):
    kind: str
    tool: str | None = None


class _Decided(msgspec.Struct):
    verdict: str
    input: _Call
    outcome: str | None = None
    purpose: str = "check"
    replay: str | None = None


_read_decided = msgspec.json.Decoder(_Decided).decode


class IntentFeeds:
    def __init__(self, host: Host, target: Target) -> None:
        self._host, self._target = host, target
        # By holder: a feed, where it stands if that is known, and when it was last used.
        self._idle: dict[str, tuple[Feed, Positions | None, float]] = {}

    async def poll(
        self,
        holder: str,
        tools: Collection[str],
        cursor: Cursor | None,
        seconds: float,
        is_closing: Callable[[], bool],
    ) -> tuple[list[bytes], Cursor]:
        """The next allowed calls of these tools. With no cursor, from the oldest that may run."""
        give_up = monotonic() + seconds
        if cursor is None:
            at = await oldest_runnable(self._host, self._target)
        else:
            at = {("decisions", partition): offset for partition, offset in cursor}
        feed = await self._feed_at(holder, at)
        found: list[bytes] = []
        size, is_read_ahead = 0, False
        try:
            while True:
                left = give_up - monotonic()
                for item in await feed.read(min(max(left, 0), _SLICE_SECONDS)):
                    if is_read_ahead := size > _REPLY_BYTES:
                        break
                    at[item.stream, item.partition] = item.offset + 1
                    if _is_intent(item.data, tools):
                        found.append(item.data)
                        size += len(item.data)
                if found or monotonic() >= give_up or is_closing():
                    break
        except BaseException:
            await feed.close()
            raise
        await self._keep(holder, feed, None if is_read_ahead else at)
        return found, sorted((partition, offset) for (_, partition), offset in at.items())

    async def close_idle(self, seconds: float = _IDLE_SECONDS) -> None:
        old = [name for name, idle in self._idle.items() if idle[2] + seconds <= monotonic()]
        await asyncio.gather(*[self._idle.pop(name)[0].close() for name in old])

    async def _feed_at(self, holder: str, at: Positions) -> Feed:
        if (idle := self._idle.pop(holder, None)) is None:
            return await self._target.open_feed(["decisions"], start=dict(at))
        if idle[1] != at:
            await idle[0].seek(at)
        return idle[0]

    async def _keep(self, holder: str, feed: Feed, at: Positions | None) -> None:
        if holder in self._idle:  # another executor has the same token
            await feed.close()
        else:
            self._idle[holder] = feed, at, monotonic()


def _is_intent(data: bytes, tools: Collection[str]) -> bool:
    try:
        decided = _read_decided(data)
    except (msgspec.MsgspecError, RecursionError):
        return False
    is_live = decided.purpose == "check" and decided.replay is None
    is_allowed = decided.verdict == "allow" and decided.outcome is None
    return (
        is_live and is_allowed and decided.input.kind == "tool_call" and decided.input.tool in tools
    )
