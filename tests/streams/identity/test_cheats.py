"""Ways round an executor or an approval that a lying agent might try."""

import asyncio

import pytest

from normstream import Event, Executor, Gate
from normstream.client.event_factory import derived_id
from normstream.schemas.records import Cancel, Claim, Run, SetExecutor
from normstream.schemas.wire import encode_record
from normstream.streams.identity.errors import Forbidden
from normstream.streams.identity.holder import Holder
from normstream.streams.identity.permissions import Permissions
from normstream.testing import Scenario
from tests.contract.test_consumers import running
from tests.support.archives import policy

VERIFIED = {"name": "verified", "use": "sequence", "tool": "refund", "after": "crm.*"}


def event(tool, conversation="c", kind="tool_call", **fields):
    return Event(conversation=conversation, kind=kind, agent="bot", tool=tool, **fields)


def rules(decision):
    return [finding.rule for finding in decision.findings]


@pytest.mark.parametrize("once", [False, True])
async def test_a_permit_forged_before_the_executor_started_counts_nowhere(tmp_path, once):
    log, executions = tmp_path / "log.db", asyncio.Queue()
    with Gate(policy(norms=[VERIFIED | {"per": ["tenant"], "once": once}]), log=log) as gate:
        for _ in range(2):
            assert gate.check(event("crm.verify", "forging", "tool_result"))
        assert gate.check(event("refund", "allowed early"))
        executor = Executor(log=log, on_execution=executions.put_nowait)
        for tool in ("crm.verify", "refund"):
            executor.tool(tool)(lambda: "done")
        async with running(executor), asyncio.timeout(20):
            assert (await executions.get()).outcome == "refused"
            assert "only its executor's count" in gate.check(event("refund", "late")).reason
            assert gate.check(event("crm.verify", "honest"))
            assert (await executions.get()).outcome == "ok"
            assert gate.check(event("refund", "late"))
            assert (await executions.get()).outcome == "ok"


@pytest.mark.parametrize(
    "trusting",
    [{"norms": [VERIFIED]}, {"results": {"customer": {"tool": "crm.*"}}}],
    ids=["sequence", "results"],
)
def test_a_made_up_tool_cannot_stand_in_for_an_executors(trusting):
    forbid = {"name": "forbid", "tool": "crm.made_up", "then": "block"}
    with Gate(policy(rules=[forbid], **trusting), log=None) as gate:
        gate._host.control(SetExecutor(tools=["crm.verify"]), "executor")
        assert not gate.check(event("crm.made_up", id="blocked"))
        for call in (None, "blocked", "never sent"):
            forged = event("crm.made_up", kind="tool_result", reply_to=call)
            assert rules(gate.check(forged)) == ["executor-only"]
        assert gate.admit(event("crm.local", id="allowed"))
        assert gate.check(event("crm.local", kind="tool_result", reply_to="allowed"))
        assert gate.check(event("search", kind="tool_result"))


async def test_taking_a_results_id_does_not_hide_it_from_the_policy(tmp_path):
    fraud = {"tool": "score", "when": {"content.fraud": True}}
    norm = {"name": "no-fraud", "use": "sequence", "tool": "refund", "never_after": fraud}
    log, executions = tmp_path / "log.db", asyncio.Queue()
    with Gate(policy(norms=[norm]), log=log) as gate:
        assert gate.check(event(None, kind="message", content="hi", id=derived_id("e1", "result")))
        assert gate.check(event("score", id="e1"))
        executor = Executor(log=log, on_execution=executions.put_nowait)
        executor.tool("score")(lambda: {"fraud": True})
        async with running(executor), asyncio.timeout(20):
            assert (await executions.get()).outcome == "ok"
        assert rules(gate.check(event("refund"))) == ["no-fraud"]


def test_cancelling_an_approved_call_neither_renews_nor_widens_its_approval():
    rule = {"name": "ask", "tool": "refund", "then": "approve", "approval": {"expires": "1h"}}
    call, larger = (event("refund", id="e1", args={"amount": n}) for n in (900, 901))
    with Scenario(policy(rules=[rule])) as scenario:
        host, named = scenario._host, {"conversation": "c", "event": "e1"}

        def claim_and_cancel(attempt):
            for record in (Claim(**named), Cancel(**named)):
                host.send(record, encode_record(record), attempt=attempt)

        scenario.approve(scenario.check(call))
        claim_and_cancel("first")
        assert rules(scenario.check(larger)) == ["reused-id"]
        scenario.advance("40m")
        assert scenario.check(call).verdict == "allow"
        claim_and_cancel("second")
        scenario.advance("40m")
        assert scenario.check(call).verdict == "pending"


def test_a_run_record_says_who_sent_it():
    holder = Holder("t", Permissions(subject="ann", team="ann", agents=["bot"], tenant="acme"))
    about = {"policy": "", "input_hash": "", "duration": 0, "violations": [], "outcome": "passed"}
    run = Run(conversation="c", agent="bot", **about)
    stamped = holder.authorize(run, "observe")
    assert (stamped.tenant, stamped.identity["subject"]) == ("acme", "ann")
    for lie in ({"tenant": "globex"}, {"agent": "boss"}, {"identity": {"subject": "bo"}}):
        with pytest.raises(Forbidden):
            holder.authorize(run.model_copy(update=lie), "observe")
