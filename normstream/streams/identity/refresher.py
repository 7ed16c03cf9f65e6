"""Request coalescing: callers that all need a fresh copy of something share one read of it."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic


class Refresher:
    """Reads start at least `pause` seconds apart, however many callers ask."""

    def __init__(self, read: Callable[[], Awaitable[None]], pause: float) -> None:
        self.read_at = -inf  # when the last read that succeeded began, on the monotonic clock
        self._read, self._pause = read, pause
        self._tried_at = -inf
        self._task: asyncio.Task[None] | None = None

    def start(self) -> asyncio.Task[None]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
            # A failure goes to those who wait for it, and there may be none.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._task

    async def fresh_as_of(self, moment: float) -> None:
        """Returns after a read that began no earlier than `moment`. Raises what the read raises."""
        while self.read_at < moment:
            await asyncio.shield(self.start())

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        await asyncio.sleep(max(self._tried_at + self._pause - monotonic(), 0))
        started = self._tried_at = monotonic()
        await self._read()
        self.read_at = started
