"""Prometheus metrics about the policy: verdicts, what each rule does, open requests, and halts."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.io import DecisionOutput
from normstream.engine.workload import Workload

if TYPE_CHECKING:
    from normstream.streams.embedded.host import EmbeddedHost

MAX_RULES = 500  # named in labels; the rest are counted together
OTHER = "(other)"
_HALTS = [("operator", s) for s in ("everything", "tenant", "agent", "conversation")]


class PolicyMetrics(Collector):
    """`workloads` is called from the thread that answers a scrape."""

    def __init__(
        self, registry: CollectorRegistry, workloads: Callable[[], list[Workload]]
    ) -> None:
        self._workloads = workloads
        self._hits: dict[tuple[str, str, bool], int] = {}
        self._verdicts = {"allow": 0, "block": 0, "pending": 0}
        self._named: set[str] = set()
        registry.register(self)

    @classmethod
    def watch(cls, registry: CollectorRegistry, host: "EmbeddedHost") -> None:
        """Exports the metrics of an embedded log, which has no worker to do so."""
        metrics, earlier = cls(registry, lambda: [host.workload()]), host.on_decision

        def on_decision(output: DecisionOutput) -> None:
            earlier(output)
            metrics.count(output)

        host.on_decision = on_decision

    def count(self, output: DecisionOutput) -> None:
        """Counts each rule once for an event, however often the event is decided."""
        decision = output.decision
        self._verdicts[decision.verdict] += 1
        if decision.repeat or output.entry.replay is not None:
            return
        findings, matched = decision.findings, decision.rule
        if decision.approval is not None and decision.verdict != "pending":
            # The rest were counted when the event was held.
            matched = None
            findings = [f for f in findings if f.action in ("block", "halt") and not f.observed]
        for finding in findings:
            self._hit(finding.rule, finding.action, finding.observed)
            matched = None if finding.rule == matched else matched
        if matched is not None:  # a rule that allows leaves no finding
            self._hit(matched, "allow", False)

    def describe(self) -> list[Metric]:
        return []  # so that registering doesn't collect

    def collect(self) -> Iterator[Metric]:
        counter = CounterMetricFamily("normstream_decisions", "Decisions made.", labels=["verdict"])
        for verdict, count in self._verdicts.items():
            counter.add_metric((verdict,), count)
        yield counter

        loads = self._workloads()
        # A series that starts at zero lets Prometheus see its first increase.
        policies = {load.policy for load in loads if load.policy}
        hits = dict.fromkeys(chain.from_iterable(map(self._series_of, policies)), 0)
        counter = CounterMetricFamily(
            "normstream_rule_hits",
            "Events that a rule matched or a norm objected to.",
            labels=("rule", "action", "observed"),
        )
        for (rule, action, observed), count in (hits | self._hits).items():
            counter.add_metric((rule, action, str(observed).lower()), count)
        yield counter

        requests: Counter[str] = Counter()
        for load in loads:
            for rule, count in load.requests.items():
                requests[self._label(rule)] += count
        gauge = GaugeMetricFamily(
            "normstream_open_requests", "Events that are held for a person.", labels=("rule",)
        )
        for rule, count in requests.items():
            gauge.add_metric((rule,), count)
        yield gauge

        now = time.time()
        oldest = min((load.oldest_request or now for load in loads), default=now)
        yield GaugeMetricFamily(
            "normstream_oldest_request_age_seconds",
            "How long the oldest open request has waited.",
            max(now - oldest, 0),
        )

        gauge = GaugeMetricFamily("normstream_halts", "Halts in force.", labels=("by", "scope"))
        for kind in _HALTS:  # every partition has a copy of these
            gauge.add_metric(kind, max((load.halts[kind] for load in loads), default=0))
        by_rules = ("rule", "conversation")
        gauge.add_metric(by_rules, sum(load.halts[by_rules] for load in loads))
        yield gauge

    def _hit(self, rule: str, action: str, observed: bool) -> None:
        key = self._label(rule), action, observed
        self._hits[key] = self._hits.get(key, 0) + 1

    def _label(self, rule: str) -> str:
        if len(self._named) < MAX_RULES:
            self._named.add(rule)
        return rule if rule in self._named else OTHER

    def _series_of(self, policy: CompiledPolicy) -> Iterator[tuple[str, str, bool]]:
        """A large policy leaves half of the names to whichever rules are hit first."""
        clauses = chain(
            ((clause, False) for clause in (policy.default, *policy.norms)),
            ((rule, file.observed) for file in policy.files for rule in file.rules),
        )
        for clause, in_observed_file in islice(clauses, MAX_RULES // 2):
            observed = clause.observed or in_observed_file
            observed |= policy.observing and clause.action != "allow"
            yield self._label(clause.name), clause.action, observed
