"""What becomes of a call between its request for approval and its run."""

import asyncio
import time

import pytest
import yaml

from normstream import AlreadyReleased, Blocked, Executor, Held
from tests.contract.conftest import POLICY

BASE = yaml.safe_load(POLICY.read_text())
CAP = {"name": "cap", "use": "limit", "tool": "refund", "sum": "args.amount", "max": 1000}
CAP |= {"per": ["args.customer"], "window": "24h"}


@pytest.fixture
def publish(operator):
    def with_more(rules=(), norms=(), **more):
        extended = {"rules": [*rules, *BASE["rules"]], "norms": [*norms, *BASE["norms"]]}
        operator.publish(BASE | extended | more)

    yield with_more
    operator.publish(POLICY)


@pytest.fixture
def refund(call, conversation):
    return lambda amount, **more: call(
        "refund", {"amount": amount, "customer": conversation}, **more
    )


def hold(gate, event):
    with pytest.raises(Held) as held:
        gate.admit(event, wait=False)
    return held.value.decision.approval


@pytest.mark.parametrize(
    "stricter",
    [
        {"rules": [{"name": "stop", "tool": "refund", "then": "block"}], "norms": [CAP]},
        {"norms": [CAP | {"max": 800}]},
        {"norms": [CAP, CAP | {"name": "each", "max": 800, "per": ["conversation"]}]},
    ],
    ids=["rule", "shared limit", "new limit"],
)
def test_an_approved_call_meets_the_policy_in_force(gate, operator, publish, refund, stricter):
    publish(norms=[CAP])
    operator.approve(hold(gate, event := refund(900, id="r1")))
    publish(**stricter)
    with pytest.raises(Blocked) as blocked:
        gate.admit(event, wait=False)
    assert blocked.type is Blocked
    publish(norms=[CAP])
    assert gate.admit(refund(500)) and gate.admit(refund(500))  # its charge came back


def test_under_a_policy_that_still_allows_it_it_runs_and_is_charged_once(
    gate, operator, publish, refund
):
    loop = {"name": "no-loops", "use": "loop", "then": "block"}
    publish(norms=[CAP, loop])
    operator.approve(hold(gate, event := refund(900, id="r1")))
    publish(norms=[CAP | {"max": 1100}, loop])
    assert gate.admit(event, wait=False)
    with pytest.raises(AlreadyReleased):
        gate.admit(event)
    assert [bool(gate.check(refund(amount))) for amount in (201, 200)] == [False, True]


def test_a_policy_that_needs_more_approvers_asks_them(gate, operator, publish, refund):
    operator.approve(hold(gate, event := refund(900, id="r1")))
    publish([{"name": "boss", "tool": "refund", "then": "approve", "approval": {"by": "bo"}}])
    operator.approve(hold(gate, event), by="bo")
    assert gate.admit(event, wait=False)


async def test_an_executor_runs_only_what_the_policy_in_force_allows(
    deployment, gate, publish, call, conversation
):
    tool, ran, executions = f"read_{conversation}", [], asyncio.Queue()
    assert gate.check(call(tool, {"n": 1}, id="e1")) and gate.check(call(tool, {"n": 2}, id="e2"))
    stop = {"name": "stop", "tool": tool, "when": {"args.n": 1}, "then": "block"}
    await asyncio.to_thread(publish, [stop])
    executor = Executor(**deployment.where, key=deployment.key, on_execution=executions.put_nowait)
    executor.tool(tool)(lambda n: ran.append(n))
    running = asyncio.create_task(executor.run())
    outcomes = [(await executions.get()).outcome for _ in range(2)]
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert (outcomes, ran) == (["refused", "ok"], [2])


@pytest.mark.parametrize("first", [None, {"request": "r1"}])
def test_it_resumes_once_under_another_requests_context(gate, operator, refund, first):
    operator.approve(hold(gate, refund(900, id="r1", context=first)))
    with pytest.raises(Blocked, match="different event"):
        gate.admit(refund(901, id="r1", context=first))
    assert gate.admit(refund(900, id="r1", context={"request": "r2"}))
    for context in (first, None, {"request": "r3"}):
        with pytest.raises(AlreadyReleased):
            gate.admit(refund(900, id="r1", context=context))


def test_one_that_nobody_claims_in_time_is_refunded(gate, operator, publish, refund):
    quick = {"name": "quick", "tool": "refund", "when": {"args.amount": 900}, "then": "approve"}
    quick["approval"] = {"expires": "3s"}
    publish([quick], [CAP], retention={"allow_lasts": "1s"})
    operator.approve(hold(gate, event := refund(900, id="r1")))
    assert not gate.check(refund(200))
    give_up = time.monotonic() + 20
    while not gate.check(refund(200, conversation="elsewhere")):
        assert time.monotonic() < give_up
        time.sleep(0.2)
    with pytest.raises(Blocked, match="too long ago"):
        gate.admit(event)
    assert not gate.check(event)


def test_nobody_is_asked_about_what_a_shared_limit_forbids(
    gate, operator, publish, refund, conversation
):
    publish(norms=[CAP])
    assert gate.admit(refund(200))
    blocked = gate.check(refund(900))
    assert (blocked.verdict, blocked.approval) == ("block", None)
    assert "would reach 1100, over 1000" in blocked.reason
    assert not [each for each in operator.approvals() if each.event.conversation == conversation]
    held = gate.check(refund(800))  # and a request holds no room while it waits
    assert gate.admit(refund(100))
    assert operator.approve(held.approval) == "block"


def test_a_denied_call_opens_no_further_request(gate, operator, refund):
    operator.deny(gate.check(refund(900)).approval, "not our order")
    again = gate.check(refund(900, context={"try": 2}))
    assert (again.verdict, again.approval) == ("block", None)
    assert "denied by ann: not our order" in again.reason
    for other in (refund(901), refund(900, tenant="globex")):
        operator.deny(gate.check(other).approval)
