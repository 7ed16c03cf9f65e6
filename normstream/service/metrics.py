"""Prometheus metrics of the service. Plain counters cost a tenth of the library's locked ones."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

_BOUNDS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.0, 10.0, 60.0)


class Metrics(Collector):
    """One thread counts, and any may collect."""

    def __init__(self) -> None:
        self._requests: defaultdict[tuple[bytes, int], int] = defaultdict(int)
        # For each path: a count for each bucket, one for what is slower, and the sum.
        self._seconds: defaultdict[bytes, list[float]] = defaultdict(
            lambda: [0] * (len(_BOUNDS) + 2)
        )

    def count(self, path: bytes, status: int, seconds: float) -> None:
        self._requests[path, status] += 1
        histogram = self._seconds[path]
        histogram[bisect_left(_BOUNDS, seconds)] += 1
        histogram[-1] += seconds

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "normstream_service_requests",
            "Requests. The status is 0 if the client left first.",
            labels=["path", "status"],
        )
        for (path, status), count in self._requests.copy().items():
            requests.add_metric([path.decode(), str(status)], count)
        seconds = HistogramMetricFamily(
            "normstream_service_request_seconds",
            "From a request's first byte to its response.",
            labels=["path"],
        )
        for path, (*counts, total) in self._seconds.copy().items():
            buckets = zip([*map(str, _BOUNDS), "+Inf"], accumulate(counts), strict=True)
            seconds.add_metric([path.decode()], list(buckets), total)
        yield from (requests, seconds)
