"""Dry runs of approvals: what would block each announced request if it were approved now."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from normstream.client.operator import Operator
from normstream.schemas.errors import NormstreamError
from normstream.schemas.records import Approval

_PAUSE_SECONDS = 0.2  # between two requests, so that a long queue doesn't flood the log


class Obstacles:
    """`found` has the reasons, for those of `requests` that have any. Both are by request id."""

    def __init__(self, operator: Operator, on_change: Callable[[], None]) -> None:
        self.requests: dict[str, Approval] = {}
        self.found: dict[str, list[str]] = {}
        self._operator, self._on_change = operator, on_change

    async def check(self, approval: str) -> None:
        """With no reply from a worker, the last one stands. The engine checks again in any case."""
        if (request := self.requests.get(approval)) is not None:
            with suppress(NormstreamError):
                findings = await asyncio.to_thread(self._operator.obstacles, request)
                reasons = [f"{each.rule}: {each.reason}" for each in findings]
                if reasons != self.found.get(approval, []):
                    self.found[approval] = reasons
                    self._on_change()

    async def run(self, every: float) -> None:
        """No decision announces a halt or a refilled budget, so it has to ask."""
        while True:
            await asyncio.sleep(every)
            for closed in self.found.keys() - self.requests.keys():
                del self.found[closed]
            for approval in list(self.requests):
                await self.check(approval)
                await asyncio.sleep(_PAUSE_SECONDS)
