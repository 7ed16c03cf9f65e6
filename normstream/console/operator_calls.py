"""Thread pools and caches for the operator's blocking calls."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from math import inf
from typing import TypeVar

from normstream.client.operator import Operator
from normstream.console.single_flight import SingleFlight
from normstream.schemas.decision import Finding
from normstream.schemas.errors import NormstreamError
from normstream.schemas.records import Approval
from normstream.schemas.replies import HaltHistory
from normstream.streams.target import Target
from normstream.streams.telemetry.lag import measure_lag

T = TypeVar("T")


class OperatorCalls:
    def __init__(self, target: Target) -> None:
        self._host = target.open_host()
        self.operator = Operator(self._host)
        self._is_embedded = target.log is not None
        # Separate pools, so that reads which hang cannot delay an answer or a halt.
        self._read_pool = ThreadPoolExecutor(8, "normstream-read")
        self._write_pool = ThreadPoolExecutor(4, "normstream-write")
        # On Kafka every status request writes a record to the log, so ask less often.
        self._ttl = 1.0 if self._is_embedded else 5.0
        self.approvals = self._cached(self._open_approvals, 2.0 if self._is_embedded else 5.0)
        self.statuses = self._cached(partial(self.operator.status, budgets=True), self._ttl)
        self.policies = self._cached(self.operator.policies, inf)
        self.lag = SingleFlight(partial(measure_lag, target), self._ttl)
        self.halts = lru_cache(64)(self._halts)
        self.obstacles = lru_cache(64)(self._obstacles)
        self.grants = self._cached(self.operator.grants, self._ttl)

    async def keep_up(self) -> None:
        """Polls an embedded host, which only catches up with the log when it is called."""
        status = self._cached(self.operator.status, 0)
        while self._is_embedded:
            await status.get()
            await asyncio.sleep(0.1)

    async def act(self, work: Callable[[], T]) -> T:
        """Runs a write, then invalidates the caches that it may have changed."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._write_pool, work)
        finally:
            self.approvals.invalidate()
            self.statuses.invalidate()
            self.grants.invalidate()
            self.halts.cache_clear()
            self.obstacles.cache_clear()

    async def close(self) -> None:
        with suppress(NormstreamError):
            await asyncio.to_thread(self._host.close)
        for threads in (self._read_pool, self._write_pool):
            threads.shutdown(wait=False, cancel_futures=True)

    def _open_approvals(self) -> dict[str, Approval]:
        return {approval.id: approval for approval in self.operator.approvals()}

    def _halts(self, conversation: str | None) -> SingleFlight[list[HaltHistory]]:
        return self._cached(partial(self.operator.halt_histories, conversation), self._ttl)

    def _obstacles(self, approval: str) -> SingleFlight[list[Finding]]:
        held = (self.approvals.value or {})[approval]
        return self._cached(partial(self.operator.obstacles, held), self._ttl)

    def _cached(self, read: Callable[[], T], ttl: float) -> SingleFlight[T]:
        return SingleFlight(
            lambda: asyncio.get_running_loop().run_in_executor(self._read_pool, read), ttl
        )
