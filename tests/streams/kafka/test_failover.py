import json
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from normstream import Event, Gate
from normstream.client.replay import Replay
from normstream.schemas.errors import Unavailable
from normstream.schemas.event import serialize
from normstream.streams.kafka.client import host
from normstream.streams.kafka.records import hash_of
from tests.support import cluster
from tests.support.llm_server import LLMServer, Reply
from tests.support.shared import read_lines
from tests.support.topics import eventually

TRACES_POLICY = {
    "normstream": 1,
    "default": "allow",
    "rules": [
        {"name": "no-deletes", "tool": "delete_*", "then": "block"},
        {
            "name": "money",
            "tool": "send_money",
            "when": {"args.amount": {"gt": 50}},
            "then": "approve",
        },
    ],
    "norms": [
        {"name": "loops", "use": "loop", "then": "block"},
        {"name": "quarrels", "use": "conflict", "then": "escalate", "to": "supervisor"},
        {"name": "cliques", "use": "coalition", "then": "warn"},
        {"name": "calls", "use": "limit", "tool": "*", "max": 8, "then": "block"},
    ],
}


def written(folder, policy):
    (path := folder / "policy.json").write_text(json.dumps(policy))
    return path


def owner_of(workers, partition):
    mine = f'normstream_lag_records{{partition="{partition}"}}'
    return next(worker for worker in workers.running if mine in worker.get("/metrics")[1])


@pytest.mark.shared
def test_the_corpora_are_decided_as_embedded_even_with_a_worker_killed(deploy, tmp_path):
    events = [
        serialize(Event.model_validate({k: v for k, v in line.items() if k != "time"}))
        for corpus in ("agentdojo", "tau", "whowhen")
        for line in read_lines(f"{corpus}.events.jsonl.gz")
    ]
    policy = written(tmp_path, TRACES_POLICY)
    with Replay(policy) as embedded:
        expected = list(embedded.run(events))
    assert {decision.verdict for decision in expected} == {"allow", "block", "pending"}

    workers = deploy(policy, count=2, args=("--checkpoint-interval", 0.3))
    for kill_at in (None, len(events) // 2):
        with Replay(policy, kafka=workers.kafka, prefix=workers.prefix) as replay:
            for number, decision in enumerate(replay.run(events)):
                assert decision == expected[number]
                if number == kill_at:
                    workers.kill(workers.running[0])
        assert number == len(events) - 1
    assert len(workers.running) == 1
    workers.assert_one_decision_each()


def test_a_shared_budget_holds_across_three_workers_with_its_owner_killed(deploy):
    workers = deploy(count=3, partitions=6, args=("--checkpoint-interval", 0.2))
    victim = owner_of(workers, hash_of("") % 6)
    decided = threading.Semaphore(0)

    def spend(conversation):
        made = []
        for _ in range(3):
            event = Event(
                conversation=f"c{conversation}",
                kind="tool_call",
                agent="bot",
                tool="refund",
                args={"amount": 4, "customer": "cus_9"},
            )
            made.append(patient.check(event))
            decided.release()
        return made

    patient = Gate(kafka=workers.kafka, prefix=workers.prefix, timeout=90)
    with patient, ThreadPoolExecutor(200) as pool:
        races = pool.map(spend, range(200))
        for _ in range(60):
            assert decided.acquire(timeout=60)
        victim.kill()
        decisions = [decision for race in races for decision in race]
    # More would pass the limit, and fewer would mean that something was charged twice.
    assert Counter(d.findings[0].rule if d.findings else d.verdict for d in decisions) == {
        "allow": 250,
        "cap": 350,
    }
    budgets = [b for status in workers.operator.status(budgets=True) for b in status.budgets]
    assert [budget.used for budget in budgets if budget.norm == "cap"] == [1000]
    workers.assert_one_decision_each()


def test_approvals_halts_limits_and_the_policy_survive_a_kill_and_a_stop(deploy):
    workers = deploy(args=("--checkpoint-interval", 0.1))
    operator, changed = workers.operator, yaml.safe_load(workers.policy.read_text())
    changed["rules"].append({"name": "new", "tool": "new", "then": "allow"})
    published = operator.publish(changed)
    held = [workers.call(f"held-{number}", "wire") for number in range(2)]
    assert workers.call("c", "refund", amount=900, customer="x")
    eventually(lambda: workers.running[0].metric("normstream_checkpoint_seconds_count") >= 4)
    operator.halt(agent="bot", conversation="stopped")

    for request, kill in zip(held, (True, False), strict=True):
        worker = workers.restart(kill=kill)
        assert "differs from the policy last published" in worker.output
        assert workers.call("c", "new").policy == published
        assert "halted" in workers.call("stopped", "look").reason
        assert "would reach 1100" in workers.call("d", "refund", amount=200, customer="x").reason
        assert request.approval in [each.id for each in operator.approvals()]
        assert operator.approve(request.approval) == "allow"
    assert workers.started[1].wait() == 0
    assert operator.approvals() == []
    workers.assert_one_decision_each()


def test_a_worker_that_wakes_from_a_long_pause_undoes_nothing(deploy):
    workers = deploy(count=2, session=2, args=("--checkpoint-interval", 0.1))
    sleeper = owner_of(workers, hash_of("") % 4)
    assert workers.call("a", "refund", amount=400, customer="x")
    sleeper.send_signal(signal.SIGSTOP)
    assert all(workers.call(f"c{number}", "once") for number in range(8))
    assert workers.call("b", "refund", amount=400, customer="x")
    held = [workers.call(f"c{number}", "wire") for number in range(8)]
    for each in held:
        workers.operator.deny(each.approval)
    successor = next(worker for worker in workers.running if worker is not sleeper)
    eventually(lambda: workers.checkpointed() >= len(workers.topics.records("events")))
    listed, rebalances = workers.topics.records("approvals"), successor.output.count("assigned")
    sleeper.send_signal(signal.SIGCONT)
    eventually(lambda: successor.output.count("assigned") > rebalances)
    workers.settle()
    assert workers.topics.records("approvals") == listed
    assert not any(workers.call(f"c{number}", "once") for number in range(8))
    workers.kill(successor)
    assert "would reach 1200" in workers.call("c", "refund", amount=400, customer="x").reason
    workers.assert_one_decision_each()


@pytest.mark.programs
def test_a_partition_that_is_down_holds_back_no_new_policy_from_the_others(deploy, monkeypatch):
    workers = deploy(count=2, session=60)
    sleeper = owner_of(workers, hash_of("a") % 4)
    awake = next(c for c in "bcdefghij" if owner_of(workers, hash_of(c) % 4) is not sleeper)
    closed = yaml.safe_load(workers.policy.read_text()) | {"rules": []}
    workers.operator.status()  # so that connecting takes none of the short wait below
    sleeper.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(host, "_TIMEOUT", 3)
        with pytest.raises(Unavailable, match="change 2 is not in force everywhere yet: partition"):
            workers.operator.publish(closed)
        assert not workers.call(awake, "look")
        with pytest.raises(Unavailable, match="gave no reply"):
            workers.operator.publish(closed)
    sleeper.send_signal(signal.SIGCONT)
    eventually(lambda: {status.control for status in workers.operator.status()} == {2})
    assert not workers.call("a", "look")
    assert workers.operator.publish(closed) == workers.operator.policies()[-1].hash
    assert len(workers.operator.policies()) == 2


@pytest.mark.programs
def test_a_ledger_that_was_down_tests_a_call_against_the_policy_that_decides_it(
    deploy, monkeypatch
):
    workers = deploy(count=2, session=60)
    sleeper = owner_of(workers, hash_of("") % 4)
    awake = next(c for c in "abcdefghij" if owner_of(workers, hash_of(c) % 4) is not sleeper)
    policy = yaml.safe_load(workers.policy.read_text())
    policy["norms"][0]["max"] = 700
    assert workers.call(awake, "refund", amount=600, customer="x")
    workers.operator.status()  # so that connecting takes none of the short wait below
    sleeper.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(host, "_TIMEOUT", 3)
        with pytest.raises(Unavailable, match="not in force everywhere yet"):
            workers.operator.halt(conversation="another")
        with pytest.raises(Unavailable, match="not in force everywhere yet"):
            workers.operator.publish(policy)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(workers.call, awake, "refund", amount=300, customer="x")
        eventually(lambda: len(workers.topics.values("events", kind="reserve")) == 2)
        sleeper.send_signal(signal.SIGCONT)
        assert "would reach 900, over 700" in asked.result().reason
    assert workers.call(awake, "refund", amount=100, customer="x")
    assert workers.topics.values("events", kind="reserve")[-1]["change"] == 3


def test_a_worker_that_was_paused_for_longer_than_it_may_stall_joins_again(deploy, monkeypatch):
    start = "from normstream.streams.kafka.worker import faust_app; faust_app._STALLED_MS = 1500; "
    start += "import runpy; runpy.run_module('normstream', run_name='__main__')"
    monkeypatch.setattr(cluster, "NORMSTREAM", (sys.executable, "-c", start))
    workers = deploy(partitions=1, session=1)
    (worker,) = workers.running
    assert workers.call("c", "once")
    worker.send_signal(signal.SIGSTOP)
    time.sleep(2)
    restored = worker.output.count("partition restored")
    worker.send_signal(signal.SIGCONT)
    eventually(lambda: worker.output.count("partition restored") > restored)
    assert workers.call("c", "once").findings[0].rule == "only-once"


def test_a_stalled_judge_delays_nobody_else_and_is_asked_again_after_a_kill(deploy, tmp_path):
    def say(text):
        return workers.gate.check(Event(conversation=text, kind="message", agent="a", content=text))

    with LLMServer(lambda request: Reply.verdict("stall" in request.user)) as judge:
        norm = {"name": "careful", "use": "judge", "rule": "Be kind.", "then": "block"}
        policy = {"normstream": 1, "default": "allow", "norms": [norm]}
        policy["judge"] = judge.judge("openai", timeout="120s")
        workers = deploy(written(tmp_path, policy), partitions=1, env={"OPENAI_API_KEY": "test"})
        judge.queue.append(Reply(held_until=threading.Event()))
        with ThreadPoolExecutor() as pool:
            stalled = pool.submit(say, "stall")
            eventually(lambda: judge.requests)
            assert say("hello").allowed
            assert not stalled.done()
            workers.restart(kill=True)
            assert stalled.result().reason == "the judge says so"
    assert len(judge.requests) == 3  # what had been answered was not asked again
