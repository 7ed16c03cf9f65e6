"""Verified identity, as the engine enforces it on either host."""

import asyncio
import uuid
from contextlib import closing

import pytest

from normstream import Blocked, Decisions, Event, Executor, Gate
from normstream.client.requester import Requester, blocking, run_sync
from normstream.schemas.records import Cancel, Claim, Preview, Probe, Upcoming, Watch
from normstream.schemas.wire import encode_record
from normstream.streams.identity.holder import Holder
from normstream.streams.identity.permissions import Permissions
from normstream.streams.target import Target
from tests.contract.test_consumers import running
from tests.support.consuming import take


@pytest.fixture(scope="module")
def host(deployment):
    with closing(Target(**deployment.where).open_host(deployment.key)) as opened:
        yield opened


@pytest.fixture(scope="module")
def gate(deployment):
    """On the log itself, since a gate on the service always has an identity."""
    with Gate(**deployment.where) as opened:
        yield opened


@pytest.fixture
def caller(host):
    """Makes a function that sends records as the service does for a token's holder."""

    def make(team, **permissions):
        holder = Holder(team, Permissions(subject=team, team=team, agents=["*"], **permissions))

        def send(record, purpose="check"):
            record, requester = holder.authorize(record, purpose), Requester(host)
            if isinstance(record, Cancel):
                return host.abandon(host.send(record, encode_record(record)))
            if isinstance(record, Event):
                asking = requester.decision(record, requester.submit(record, purpose), blocking)
            else:
                asking = requester.ask(record, blocking)
            return holder.view(run_sync(asking))

        return send

    return make


def rules(decision):
    return [finding.rule for finding in decision.findings]


def test_a_gate_cannot_give_itself_an_identity(gate, call):
    refused = gate.check(call("read", identity={"subject": "boss"}))
    assert (refused.verdict, rules(refused)) == ("block", ["invalid-event"])


@pytest.mark.parametrize("other", [{}, {"tenant": "globex"}])
def test_nobody_else_learns_of_an_event_or_disturbs_it(caller, call, conversation, other):
    ann, eve = caller("ann"), caller("eve", **other)
    held, allowed = ann(call("refund", {"amount": 900}, id="held")), ann(call("read", id="ok"))
    assert (held.verdict, allowed.verdict) == ("pending", "allow")
    for id in ("held", "ok", "never sent"):
        for kind in (Watch, Claim):
            assert rules(eve(kind(conversation=conversation, event=id))) == ["unknown-event"]
        eve(Cancel(conversation=conversation, event=id))
    result = Event(conversation=conversation, kind="tool_result", agent="support", reply_to="ok")
    answers = [eve(each) for each in (result, call("read", id="ok"), call("wipe"))]
    assert not any(answer.repeat for answer in answers)
    if not other:
        assert [rules(answer) for answer in answers] == [["not-your-conversation"]] * 3
    assert ann(Claim(conversation=conversation, event="ok")).allowed
    assert ann(call("refund", {"amount": 900}, id="held")).verdict == "pending"
    assert ann(call("read", id="never sent")).allowed


def test_a_holder_with_no_tenant_never_finds_a_tenants_call(caller, call, conversation):
    assert caller("same", tenant="acme")(call("read", id="e1"))
    found = caller("same")(Claim(conversation=conversation, event="e1"))
    assert rules(found) == ["unknown-event"]


def test_who_may_join_a_conversation(gate, caller, call):
    assert gate.check(call("read"))
    assert rules(caller("ann")(call("read"))) == ["not-your-conversation"]
    assert caller("gateway", any_conversation=True)(call("read"))
    other = uuid.uuid4().hex
    assert caller("team", claims={"n": 1})(call("read", id="e1", conversation=other))
    assert caller("team", claims={"n": 2})(call("read", id="e1", conversation=other)).repeat


def test_a_result_cannot_borrow_another_tools_name(caller, call, conversation):
    ann = caller("ann", reports=["read_faq"])
    assert ann(call("read_order", id="e1"), "run")
    fields = {"conversation": conversation, "agent": "support", "reply_to": "e1"}
    assert not ann(Event(kind="tool_result", tool="read_faq", **fields))


def test_a_shared_limit_shows_only_a_teams_own_share(caller, call, conversation):
    def spend(team, amount, where):
        args = {"customer": conversation, "amount": amount}
        return caller(team)(call("spend", args, id=f"by-{team}", conversation=where + conversation))

    assert spend("ann", 60, "a")
    (own,) = spend("ann", 50, "b").findings
    assert "110" in own.reason and f"a{conversation}" in own.conversations
    shown = spend("eve", 50, "c")
    assert rules(shown) == ["per-customer"]
    assert not any(
        text in shown.model_dump_json() for text in ("by-ann", "110 ", "reach", '"a' + conversation)
    )


def test_a_probe_shows_no_halts(caller, call, conversation):
    caller("ann")(call("wipe"))
    status = caller("eve")(Probe(conversation=conversation, budgets=True))
    assert (status.halts, status.budgets, bool(status.policy)) == ([], [], True)


def test_a_probe_tells_only_the_owner_whether_a_conversation_is_halted(caller, call, conversation):
    assert caller("ann")(call("read"))
    harmless = Upcoming(kind="tool_result", agent="support", tool="spend")
    probe = Probe(conversation=conversation, upcoming=harmless)
    assert [caller(team)(probe).could_stop for team in ("ann", "eve")] == [False, True]


def test_a_probe_gives_a_holder_nothing_that_is_for_operators(caller):
    asks = {"details": True, "budgets": True, "grants": True, "lists": True}
    status = caller("eve")(Probe(conversation="c", preview=Preview(approval="any", time=0), **asks))
    assert status == caller("eve")(Probe(conversation="c"))
    assert not (status.budgets or status.grants or status.histories or status.obstacles)


async def test_a_tools_result_counts_only_from_its_executor(
    deployment, gate, operator, caller, call, conversation
):
    tool, executions = f"read_{conversation}", asyncio.Queue()
    assert gate.check(call(tool, id="before", conversation=f"early {conversation}"))
    executor = Executor(
        **deployment.where,
        key=deployment.key,
        require_identity=True,
        on_execution=executions.put_nowait,
    )
    executor.tool(tool)(lambda: executor.current_call.identity["subject"])
    ann = caller("ann")
    async with running(executor), asyncio.timeout(60):
        assert (await executions.get()).outcome == "refused"
        assert ann(call(tool, id="e1"))
        assert (await executions.get()).outcome == "ok"
    wanted = {"conversation": conversation, "kind": "tool_result", "start": "earliest"}
    async with Decisions(**deployment.where, **wanted) as results:
        (result,) = await take(results, 1)
    assert (result.verdict, result.input.content) == ("allow", "ann")
    assert result.input.identity == {"subject": "ann", "team": "ann", "reported_by": "executor"}

    # The executor is down now, which changes nothing.
    assert rules(gate.check(call(tool))) == ["unverified-caller"]
    intent = call(tool, id="e2")
    assert ann(intent)
    forged = {"conversation": conversation, "kind": "tool_result", "agent": "support"}
    for names in ({"reply_to": "e2"}, {"tool": tool}, {"reply_to": "e1", "tool": tool}):
        for send in (gate.check, ann, lambda event: ann(event, "observe")):
            assert rules(send(Event(**forged, **names))) == ["executor-only"]
    assert not gate.check(Event(**forged, reply_to="e2", tool="read_other"))
    assert gate.admit(call("read_other", id="e3"))
    assert not gate.check(Event(**forged, reply_to="e3", tool=tool))
    assert rules(ann(Claim(conversation=conversation, event="e2"))) == ["executor-only"]
    with pytest.raises(Blocked, match="an executor runs"):
        gate.admit(intent)

    assert operator.executed_tools()[tool] is True
    operator.release_tools(tool)
    assert gate.admit(intent)
