"""Quotas: how many requests one token may have open, and how many it may send in a second."""

from time import monotonic

from normstream.service.problems import Problem

_LARGE_BYTES = 64_000
_LARGE_WEIGHT = 16


def weight_of(headers: dict[bytes, bytes]) -> int:
    """A large upload counts as several requests, which bounds the memory that one token takes."""
    length = headers.get(b"content-length")
    return 1 if length is not None and int(length) <= _LARGE_BYTES else _LARGE_WEIGHT


class Quota:
    """One token's count of open requests, and its token bucket."""

    __slots__ = ("credit", "open", "refilled")

    def __init__(self, credit: float) -> None:
        self.open, self.credit, self.refilled = 0, credit, monotonic()


class Quotas:
    """Each instance of the service counts for itself."""

    def __init__(self, concurrency: int, rate: float | None) -> None:
        self._concurrency, self._rate = concurrency, rate
        self._burst = max(rate or 0.0, 1.0)
        self._quotas: dict[str, Quota] = {}

    def take(self, holder: str, weight: int) -> Quota:
        """Raises a 429. The caller subtracts `weight` from `open` when the request ends."""
        quota = self._quotas.get(holder)
        if quota is None:
            quota = self._quotas[holder] = Quota(self._burst)
        if quota.open >= self._concurrency:
            raise self._too_many()
        if self._rate is not None:
            self._spend(quota, self._rate)
        quota.open += weight
        return quota

    def take_more(self, quota: Quota, more: int) -> None:
        """For the rest of a batch. It may overdraw the bucket, which later requests wait for."""
        if quota.open > self._concurrency:
            raise self._too_many()
        quota.open += more
        quota.credit -= more

    def _too_many(self) -> Problem:
        return Problem(429, f"this token is at its limit of {self._concurrency} open requests")

    def _spend(self, quota: Quota, rate: float) -> None:
        now = monotonic()
        quota.credit = min(quota.credit + (now - quota.refilled) * rate, self._burst)
        quota.refilled = now
        if quota.credit < 1:
            raise Problem(429, f"this token sends more than {rate:g} requests a second")
        quota.credit -= 1

    def forget_idle(self) -> None:
        now, rate = monotonic(), self._rate
        self._quotas = {
            holder: quota
            for holder, quota in self._quotas.items()
            if quota.open or (rate and quota.credit + (now - quota.refilled) * rate < self._burst)
        }
