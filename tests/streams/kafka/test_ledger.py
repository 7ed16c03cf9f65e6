"""The ledger reads ahead of a backlog on its partition, and its answers stay exact."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

from benchmarks.deployment import load
from normstream import Event, Gate, audit
from normstream.engine.engine import Engine
from normstream.engine.io import DecisionOutput, LogEntry
from normstream.evaluators.norm import Norm
from normstream.schemas import records
from normstream.schemas.event import serialize
from normstream.schemas.judges import JudgeBudget
from normstream.schemas.policy import NormSettings
from normstream.schemas.wire import encode_record
from normstream.streams.kafka.records import hash_of
from normstream.streams.kafka.worker.control_copier import ControlCopier
from normstream.streams.kafka.worker.ledger_task import LedgerTask
from normstream.streams.policy_source import open_policy
from normstream.streams.signing import Keyring
from tests.support.processes import run_normstream
from tests.support.topics import eventually

CAP = {"name": "cap", "use": "limit", "tool": "refund", "sum": "args.amount", "max": 1000}
CAP |= {"per": "tenant", "window": "24h"}
FLOOD = 8000
LEDGER = hash_of("") % 2
BUSY, CALM = (next(c for c in "abcdefgh" if hash_of(c) % 2 == n) for n in (LEDGER, 1 - LEDGER))


class BrakeSettings(NormSettings):
    file: str


class Brake(Norm[BrakeSettings]):
    """Keeps a backlog from draining while the file exists."""

    settings_model = BrakeSettings

    def check(self, step, state):
        if step.event.tool == "flood" and Path(self.settings.file).exists():
            time.sleep(0.05)


def refund(amount):
    args = {"amount": amount}
    return Event(conversation=CALM, kind="tool_call", agent="bot", tool="refund", args=args)


def test_shared_limits_are_exact_beside_a_backlog_through_a_failover(deploy, tmp_path, monkeypatch):
    # On a busy machine a restart takes so long that the gate would report that no worker runs.
    monkeypatch.setattr("normstream.streams.kafka.client.request_reply._RESTART_SECONDS", 60)
    (brake := tmp_path / "brake").touch()
    norms = [CAP, {"name": "brake", "use": f"{__name__}:Brake", "file": str(brake)}]
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps({"normstream": 1, "default": "allow", "norms": norms}))
    workers = deploy(policy, partitions=2, session=6)
    topics = workers.topics

    with Gate(kafka=workers.kafka, prefix=workers.prefix, timeout=60) as gate:
        assert gate.check(refund(600))
        (reserve,) = topics.values("events", kind="reserve")
        flood = [{"conversation": BUSY, "kind": "tool_call", "agent": "a", "tool": "flood"}] * FLOOD
        load(workers.kafka, topics.names.events, flood, partitions=2)
        topics.publish("events", b"unreadable", reserve, partition=LEDGER)
        assert gate.check(refund(300))
        assert "would reach 1100" in gate.check(refund(200)).reason

        # The checkpoint of a clean stop has the ledger ahead of the events. The kill loses more.
        workers.stop()
        workers.launch()
        assert gate.check(refund(50))
        workers.kill()
        workers.launch()
        assert "would reach 1001" in gate.check(refund(51)).reason
        assert len(topics.values("decisions", conversation=BUSY)) < FLOOD

        brake.unlink()
        workers.settle()
        assert gate.check(refund(50))
        assert "would reach 1001" in gate.check(refund(1)).reason
        (budget,) = (b for each in workers.operator.status(budgets=True) for b in each.budgets)
        assert (budget.used, budget.max) == (1000, 1000)

    workers.stop()
    unreadable, repeated, *later = topics.values("rejections", partition=LEDGER)
    assert "made or released already" in repeated["reason"]
    assert repeated["offset"] > unreadable["offset"]
    assert all(each["offset"] > repeated["offset"] for each in later)
    workers.assert_one_decision_each()
    archive = tmp_path / "archive"
    done = run_normstream("archive", "run", "--to", archive, "--once", env=workers.env)
    assert done.returncode == 0, done.stderr
    tested = audit.backtest(policy, archive)
    assert audit.verify(archive) and tested.same == tested.events == FLOOD + 7


def test_a_new_shared_limit_reaches_the_ledger_behind_a_backlog(deploy, tmp_path):
    (brake := tmp_path / "brake").touch()
    norms = [{"name": "brake", "use": f"{__name__}:Brake", "file": str(brake)}]
    policy = {"normstream": 1, "default": "allow", "norms": norms}
    (path := tmp_path / "policy.json").write_text(json.dumps(policy))
    workers = deploy(path, partitions=2, session=30)
    flood = [{"conversation": BUSY, "kind": "tool_call", "agent": "a", "tool": "flood"}] * FLOOD
    load(workers.kafka, workers.topics.names.events, flood, partitions=2)

    change = records.SetPolicy(policy=open_policy(policy | {"norms": [*norms, CAP]}).plain)
    control = Keyring(workers.key, workers.prefix).sign(records.Control(number=2, change=change))
    workers.topics.publish("control", encode_record(control))
    eventually(lambda: "would reach 1001" in workers.gate.check(refund(1001)).reason)
    assert len(workers.topics.values("decisions", conversation=BUSY)) < FLOOD


def test_a_ledger_that_was_kept_with_the_events_moves_out_whole():
    old, offsets = Engine(), iter(range(100))

    def apply(to, record):
        data = serialize(record)[1] if isinstance(record, Event) else encode_record(record)
        return to.apply(LogEntry(next(offsets), 1.0, record, data, caller="me", authentic=True))

    def reserve_for(amount):
        return next(each for each in apply(old, refund(amount)) if type(each) is records.Reserve)

    def objections(to, reserve):
        return apply(to, reserve)[0].value["objections"]

    def tokens(to, name):
        asked = {"question": name, "budget": JudgeBudget(tokens=100), "input": 60, "output": 0}
        return apply(to, records.ReserveTokens(**asked))[0].response.refused

    policy = open_policy({"normstream": 1, "default": "allow", "norms": [CAP]}).plain
    apply(old, records.Control(number=1, change=records.SetPolicy(policy=policy)))
    first = reserve_for(600)
    assert not objections(old, first) and not tokens(old, "first")
    entries = old.entries

    ledger = LedgerTask(0, old.take_ledger_rows())
    assert (old.entries, ledger.engine.entries) == (entries - 1, 1)
    assert objections(ledger, reserve_for(401)) and "no room" in tokens(ledger, "second")
    apply(ledger, records.Release(question=first.question))
    assert not objections(ledger, reserve_for(1000))


def test_a_ledger_that_lacks_the_askers_policy_allows_nothing_by_its_own():
    asker, ledger, offsets = Engine(), Engine(), iter(range(100))
    # The asker's worker has read no change itself: another worker copied them to its partition.
    copier = ControlCopier({}, SimpleNamespace(partitions=2))

    def apply(to, record):
        data = serialize(record)[1] if isinstance(record, Event) else encode_record(record)
        return to.apply(LogEntry(next(offsets), 1.0, record, data, caller="me", authentic=True))

    def publish(to, number, most):
        policy = open_policy({"normstream": 1, "default": "allow", "norms": [CAP | {"max": most}]})
        apply(to, records.Control(number=number, change=records.SetPolicy(policy=policy.plain)))

    def decide(amount):
        asked = next(e for e in apply(asker, refund(amount)) if type(e) is records.Reserve)
        (answer,) = apply(ledger, copier.copy_before(asked, asker.control))
        return next(e.decision for e in apply(asker, answer) if type(e) is DecisionOutput)

    publish(asker, 1, 1000)
    publish(ledger, 1, 1000)
    publish(asker, 2, 700)
    assert not (early := decide(900)) and "the policy is being changed" in early.reason
    publish(ledger, 2, 700)
    assert "would reach 900, over 700" in decide(900).reason
    assert decide(700)
