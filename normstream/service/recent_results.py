"""A cache of the results that executors have reported lately, which one reader of the log fills."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from cachetools import TTLCache
from pydantic import ValidationError

from normstream.schemas.decision import DecisionRecord
from normstream.schemas.errors import Unavailable
from normstream.schemas.identity import REPORTED_BY
from normstream.streams.target import Target

Key = tuple[str | None, str, str | None]  # the call's tenant, conversation and id
KEPT_SECONDS = 600.0
_KEPT_BYTES = 128 << 20
_SLICE_SECONDS = 0.5  # how soon a wait notices a shutdown, or that the reader has failed
_MARK = f'"{REPORTED_BY}":'.encode()


class RecentResults:
    """It starts to read at the first request, so a service with no executors pays nothing."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._kept: TTLCache[Key, bytes] = TTLCache(_KEPT_BYTES, KEPT_SECONDS, getsizeof=len)
        self._waiting: dict[Key, set[asyncio.Event]] = {}
        self._reader: asyncio.Task[None] | None = None

    async def wait(
        self,
        key: Key,
        may_read: Callable[[DecisionRecord], bool],
        seconds: float,
        is_closing: Callable[[], bool],
    ) -> DecisionRecord | None:
        """The final decision on that call's result; None if there is none in time."""
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read())
            self._reader.add_done_callback(lambda task: task.cancelled() or task.exception())
        reader, arrived, give_up = self._reader, asyncio.Event(), monotonic() + seconds
        self._waiting.setdefault(key, set()).add(arrived)
        try:
            while True:
                if (data := self._kept.get(key)) is not None:
                    record = DecisionRecord.model_validate_json(data)
                    if may_read(record):
                        return record
                if (left := give_up - monotonic()) <= 0 or is_closing():
                    return None
                if reader.done():
                    raise Unavailable(f"results can't be read: {reader.exception()}")
                arrived.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(arrived.wait(), min(left, _SLICE_SECONDS))
        finally:
            self._waiting[key].remove(arrived)
            if not self._waiting[key]:
                del self._waiting[key]

    async def close(self) -> None:
        if self._reader is not None:
            self._reader.cancel()
            await asyncio.wait([self._reader])

    async def _read(self) -> None:
        start = await self._target.positions_at(time.time() - KEPT_SECONDS)
        feed = await self._target.open_feed(["decisions"], start=start)
        try:
            while True:
                for item in await feed.read(1.0):
                    if _MARK in item.data:
                        with suppress(ValidationError):
                            self._add(DecisionRecord.model_validate_json(item.data), item.data)
        finally:
            await feed.close()

    def _add(self, record: DecisionRecord, data: bytes) -> None:
        """Only the engine sets that claim, and only on a result from the call's executor."""
        result = record.input
        key = result.tenant, result.conversation, result.reply_to
        is_final = record.verdict != "pending" and record.replay is None
        if is_final and REPORTED_BY in (result.identity or ()) and key not in self._kept:
            self._kept[key] = data
            for arrived in self._waiting.get(key, ()):
                arrived.set()
