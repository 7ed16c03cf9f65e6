from prometheus_client import CollectorRegistry

from normstream.streams.telemetry.policy_metrics import MAX_RULES, OTHER, PolicyMetrics
from normstream.testing import Scenario

RULES = [
    {"name": "trial", "tool": "read", "then": "block", "mode": "observe"},
    {"name": "reads", "tool": "read", "then": "allow"},
    {"name": "ask", "tool": "pay", "then": "approve"},
    {"name": "never", "tool": "wipe", "then": "halt"},
]


def watched(rules):
    scenario, registry = Scenario({"default": "block", "rules": rules}), CollectorRegistry()
    PolicyMetrics.watch(registry, scenario._host)

    def samples(name):
        found = (each for family in registry.collect() for each in family.samples)
        return {tuple(s.labels.values()): s.value for s in found if s.name == f"normstream_{name}"}

    return scenario, samples


def test_each_rule_is_counted_once_for_an_event_and_starts_at_zero():
    scenario, samples = watched(RULES)
    with scenario:
        scenario.call("a", "read", id="twice"), scenario.call("a", "read", id="twice")
        scenario.approve(scenario.call("a", "pay", {"n": 1}))
        scenario.deny(scenario.call("a", "pay", {"n": 2}))
        assert samples("rule_hits_total") == {
            ("trial", "block", "true"): 1,
            ("reads", "allow", "false"): 1,
            ("ask", "approve", "false"): 2,
            ("approval", "block", "false"): 1,
            ("never", "halt", "false"): 0,
            ("default", "block", "false"): 0,
        }
        assert samples("decisions_total") == {("allow",): 3, ("block",): 1, ("pending",): 2}


def test_open_requests_their_age_and_halts(monkeypatch):
    scenario, samples = watched(RULES)
    with scenario:
        assert samples("oldest_request_age_seconds") == {(): 0}
        first = scenario.call("a", "pay", {"n": 1})
        scenario.advance("1m")
        scenario.call("a", "pay", {"n": 2})
        now = scenario.operator.approvals()[1].asked.timestamp() + 30
        monkeypatch.setattr("normstream.streams.telemetry.policy_metrics.time.time", lambda: now)
        assert samples("open_requests") == {("ask",): 2}
        assert samples("oldest_request_age_seconds") == {(): 90}
        scenario.approve(first)
        assert samples("oldest_request_age_seconds") == {(): 30}
        scenario.call("a", "wipe", conversation="other")
        scenario.operator.halt(agent="b")
        in_force = {labels for labels, count in samples("halts").items() if count}
        assert in_force == {("rule", "conversation"), ("operator", "agent")}
        scenario.operator.halt(agent="*")
        assert samples("halts")["operator", "everything"] == 1


def test_the_number_of_series_is_bounded():
    rules = [{"name": f"r{n}", "tool": f"t{n}", "then": "warn"} for n in range(MAX_RULES + 100)]
    scenario, samples = watched(rules)
    with scenario:
        for rule in rules:
            scenario.call("a", rule["tool"])
        hits = samples("rule_hits_total")
    assert len({rule for rule, *_ in hits}) == MAX_RULES + 1
    assert (hits[OTHER, "warn", "false"], sum(hits.values())) == (100, len(rules))
