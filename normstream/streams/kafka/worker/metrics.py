"""The worker's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from normstream.engine.workload import Workload
from normstream.streams.telemetry.policy_metrics import PolicyMetrics

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"normstream_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"normstream_{name}", meaning, labels, registry=registry)

        def seconds(name: str, meaning: str, *labels: str) -> Histogram:
            name = f"normstream_{name}_seconds"
            return Histogram(name, meaning, labels, registry=registry, buckets=_SECONDS)

        self.workloads: list[Workload] = []  # a recent copy, since a scrape comes on another thread
        self.rules = PolicyMetrics(registry, lambda: self.workloads)
        self.records = counter("records", "Records read from the events topic.")
        self.rejections = counter("rejections", "Records that changed nothing.", "cause")
        self.forwarded = counter("forwarded", "Records that came to the wrong partition.")
        self.delay = seconds("decision_delay", "Age of the oldest record of each batch decided.")
        self.answers = seconds("answer", "Time to answer a question.", "kind", "outcome")
        self.checkpoints = seconds("checkpoint", "Time to write a checkpoint.", "kind")
        self.checkpoint_bytes = counter("checkpoint_bytes", "Bytes of checkpoints written.")
        self.checkpoint_failures = counter("checkpoint_failures", "Checkpoints left unfinished.")
        self.partitions = gauge("partitions", "This worker's partitions.", "state")
        self.lag = gauge("lag_records", "Records not yet read.", "partition")
        self.entries = gauge("state_entries", "Of retention.max_entries.", "partition")
        self.memory_limit = gauge("memory_limit_bytes", "The container's or the machine's.")
        self.unsent = gauge("unsent_bytes", "Output that no broker has acknowledged.")
        self.policy = gauge("policy_partitions", "Partitions under each policy.", "policy")
