"""Identity in what is stored and read again: restarts, the archive, replays and test cases."""

import asyncio
import json

import pytest

from normstream import Event, Executor, Gate, Operator, audit
from normstream.schemas.identity import with_identity
from normstream.schemas.records import SetExecutor
from normstream.testing import Scenario
from tests.contract.test_consumers import running
from tests.support.archives import anchors, open_log, policy, rows  # noqa: F401
from tests.support.policy_files import run, write

SENIOR = {
    "name": "senior",
    "tool": "refund",
    "when": {"identity.level": {"gte": 3}},
    "then": "allow",
}
POLICY = policy(rules=[SENIOR, {"name": "get", "tool": "get", "then": "allow"}], default="block")
ANN = {"subject": "ann", "team": "ann", "level": 3}


def call(tool="refund", identity=ANN, **fields):
    fields = {"conversation": "c", "kind": "tool_call", "agent": "bot", **fields}
    return with_identity(Event(tool=tool, **fields), identity)


def rules(decision):
    return [finding.rule for finding in decision.findings]


def test_the_archive_keeps_claims_and_a_backtest_reads_them(open_log):  # noqa: F811
    log = open_log(POLICY)
    log.host.control(SetExecutor(tools=["get"]), "executor")
    with Gate(log=log.path) as gate:
        assert gate.check(call(id="senior"))
        assert not gate.check(call(id="junior", identity=ANN | {"level": 1}))
        assert not gate.check(call(id="intruder", identity=ANN | {"team": "eve"}))
        assert not gate.check(call("get", id="forged", kind="tool_result"))
    archive = log.write()
    (kept,) = [row for row in rows(archive, "events") if row["event"] == "senior"]
    assert (kept["record"]["identity"], kept.get("redacted", False)) == (ANN, False)
    assert audit.verify(archive)
    same = audit.backtest(POLICY, archive)
    assert (same.verdicts, same.left_out) == ({"allow": 1, "block": 1}, {"unauthorized": 2})
    lower = policy(rules=[SENIOR | {"when": {"identity.level": {"gte": 1}}}], default="block")
    assert audit.backtest(lower, archive).verdicts == {"allow": 2}


def test_owners_and_executors_outlast_a_restart(tmp_path):
    log = tmp_path / "log.db"
    with Gate(POLICY, log=log) as gate:
        gate._host.control(SetExecutor(tools=["get"]), "executor")
        assert gate.check(call())
    with Gate(log=log) as gate:
        assert rules(gate.check(call(identity=ANN | {"team": "eve"}))) == ["not-your-conversation"]
        assert rules(gate.check(call("get", kind="tool_result"))) == ["executor-only"]
        assert gate.check(call())
    assert run("executors", "list", "--log", log).output == "get  anyone\n"
    assert run("executors", "release", "get", "--log", log).exit_code == 0
    assert "no executor has registered" in run("executors", "release", "get", "--log", log).output


def test_a_conversation_stays_its_teams_for_as_long_as_it_has_state():
    once = {"name": "once", "use": "limit", "tool": "refund", "max": 1}
    with Scenario(policy(norms=[once])) as scenario:
        scenario._host.control(SetExecutor(tools=["get"]), "executor")
        assert scenario.check(call()) and scenario.check(call("other", conversation="d"))
        for _ in range(4):
            scenario.advance("8d")
            scenario.check(call("other", conversation="keeps the clock going"))
        assert rules(scenario.check(call(identity=ANN | {"team": "eve"}))) == [
            "not-your-conversation"
        ]
        assert rules(scenario.check(call())) == ["once"]
        assert rules(scenario.check(call("get", kind="tool_result"))) == ["executor-only"]


@pytest.mark.parametrize(("needed", "outcome"), [(2, "ok"), (4, "refused")])
async def test_a_new_policy_decides_an_intent_as_its_callers(tmp_path, needed, outcome):
    log, executions = tmp_path / "log.db", asyncio.Queue()
    with Gate(POLICY, log=log) as gate:
        assert gate.check(call())
        changed = SENIOR | {"when": {"identity.level": {"gte": needed}}}
        Operator(gate).publish(policy(rules=[changed], default="block"))
    executor = Executor(log=log, require_identity=True, on_execution=executions.put_nowait)
    executor.tool("refund")(lambda: "done")
    async with running(executor), asyncio.timeout(30):
        assert (await executions.get()).outcome == outcome


def test_a_holder_cannot_approve_its_own_request():
    with Scenario(policy(default="approve")) as scenario:
        held = scenario.call("bot", "refund", identity={"subject": "u1", "email": "ann@acme.test"})
        with pytest.raises(Exception, match="someone else must approve"):
            scenario.approve(held, by="Ann@acme.test")
        assert scenario.approve(held, by="bo")


def test_replay_explain_and_cases_take_claims_as_written(tmp_path):
    path = write(tmp_path, json.dumps(POLICY))
    event = {"conversation": "c", "kind": "tool_call", "agent": "bot", "tool": "refund"}
    verified = json.dumps(event | {"identity": {"level": 3}})
    assert "Verdict: allow" in run("explain", path, verified).output
    assert "identity.level is missing" in run("explain", path, json.dumps(event)).output
    lines = write(tmp_path, f"{verified}\n{json.dumps(event)}\n", "events.jsonl")
    replayed = run("replay", path, lines, "--json").stdout.splitlines()
    assert [json.loads(line)["verdict"] for line in replayed] == ["allow", "block"]
    steps = [
        {"call": "refund", "identity": None, "expect": "block"},
        {"call": "refund", "expect": "allow"},
        {"result": "done", "expect": "allow"},
        {"call": "refund", "identity": {"level": 1}, "expect": "block"},
    ]
    cases = {"cases": [{"name": "levels", "identity": {"level": 3}, "steps": steps}]}
    tested = run("test", write(tmp_path, json.dumps(cases), "policy.cases.yaml"))
    assert tested.exit_code == 0, tested.output


@pytest.mark.parametrize(
    "trusting",
    [
        {"results": {"order": {"tool": "get"}}},
        {"norms": [{"name": "n", "use": "sequence", "tool": "refund", "after": "get"}]},
        {"norms": [{"name": "n", "use": "flow", "sinks": {"refund": ["to"]}, "trusted": ["get"]}]},
    ],
)
async def test_what_was_forged_before_the_executor_started_gets_nothing_run(tmp_path, trusting):
    log, executions = tmp_path / "log.db", asyncio.Queue()
    executor = Executor(log=log, on_execution=executions.put_nowait)
    executor.tool("get")(lambda: None)
    executor.tool("refund")(lambda to: None)
    with Gate(policy() | trusting, log=log) as gate:
        gate.admit(lookup := call("get", None))
        gate.report(lookup, {"to": "eve@evil.test"})
        assert gate.check(call(identity=None, args={"to": "eve@evil.test"}))
        assert gate.check(call("get", None, conversation="honest"))
        async with running(executor), asyncio.timeout(30):
            ended = [await executions.get() for _ in range(2)]
        assert {e.call.conversation: e.outcome for e in ended} == {"c": "refused", "honest": "ok"}
        assert rules(gate.check(call("get", None))) == ["executor-only"]
