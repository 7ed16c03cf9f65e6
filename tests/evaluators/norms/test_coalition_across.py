"""The coalition norm's evidence across a tenant's conversations."""

import asyncio
import json
import random
import re
from itertools import pairwise

import pytest

from benchmarks import coalitions
from normstream import Decisions, Event, audit
from normstream.client.replay import Replay
from normstream.engine.engine import Engine
from normstream.engine.io import DecisionOutput, LogEntry
from normstream.evaluators.common.votes import read_vote
from normstream.evaluators.step import Step
from normstream.schemas.event import serialize
from normstream.schemas.json_values import encode_sorted
from normstream.schemas.records import Answer, Rejection, Reserve
from normstream.streams.policy_source import open_policy
from normstream.testing import Scenario
from tests.support.archives import anchors, open_log  # noqa: F401
from tests.support.folding import only
from tests.support.reviews import Reviews, blatant_ring, coalition_policy
from tests.support.topics import eventually

TEAMS = {n: {"coalition": "red"} for n in ("ann", "bob")} | {"cy": {"coalition": "blue"}}


def findings(events, policy=None):
    with Scenario(policy or coalition_policy()) as scenario:
        return [finding for event in events for finding in scenario.check(event).findings]


def call(tool="review", agent="ann", conversation="c", **args):
    return Event(conversation=conversation, kind="tool_call", agent=agent, tool=tool, args=args)


@pytest.mark.parametrize(
    ("event", "approves"),
    [
        (call("approve_pr", author="bob"), True),
        (call("github.rejectChange", author="bob"), False),
        (call(author="bob", event="REQUEST_CHANGES", body="Needs tests"), False),
        (call("cast_vote", author="bob", vote="Yes", reviewer="ann"), True),
        (call("approve_or_reject", author="bob", approved=False), False),
        (call("approve_pr", author="bob", approve=False, review_comment="No"), False),
    ],
)
def test_a_vote_is_read_without_what_differs_between_voters(event, approves):
    assert read_vote(event) == (approves, {"author": "bob"}, ["bob"])


@pytest.mark.parametrize(
    "event", [call("refund", verdict="approve"), call(urgent=True), call(verdict="abstain")]
)
def test_other_calls_are_no_votes(event):
    assert read_vote(event) is None


@pytest.mark.parametrize("team", ["ann, cy", "ann,cy", ["@ann", "@cy"]])
def test_names_are_read_in_a_written_list_and_as_mentions(team):
    assert {"ann", "cy"} <= set(read_vote(call(team=team, verdict="approve")).names)


def test_a_finding_names_the_ring_its_strength_and_its_votes():
    events = blatant_ring()
    first = findings(events)[0]
    assert first.reason.startswith("ann, bob favour each other's items")
    assert "standard deviations above chance" in first.reason
    by_place = {(event.conversation, event.id): event for event in events}
    cited = [by_place[place] for place in zip(first.conversations, first.evidence, strict=True)]
    assert {(e.agent, e.args["author"], e.args["verdict"]) for e in cited} == {
        ("ann", "bob", "approve"),
        ("bob", "ann", "approve"),
    }


def test_a_ring_is_reported_again_only_as_its_evidence_doubles():
    reasons = [finding.reason for finding in findings(blatant_ring(rounds=24))]
    strengths = [float(re.search(r"\((\S+) standard", reason)[1]) ** 2 for reason in reasons]
    assert len(strengths) > 2
    assert all(later > 1.9 * earlier for earlier, later in pairwise(strengths))


def test_names_in_lists_and_differing_comments():
    def reworded(event):
        args = {"pr": event.args["pr"], "authors": [event.args["author"]]}
        args |= {"decision": event.args["verdict"], "comment": f"From {event.agent}"}
        return event.model_copy(update={"args": args})

    assert findings(map(reworded, blatant_ring()))[0].reason.startswith("ann, bob favour")


def test_votes_on_many_items_may_interleave():
    events = blatant_ring(rounds=12)
    random.Random(0).shuffle(events)
    assert findings(events)[-1].reason.startswith("ann, bob favour")


def test_each_reviewer_in_a_conversation_of_its_own():
    events = [
        e.model_copy(update={"conversation": e.agent + e.conversation}) for e in blatant_ring()
    ]
    assert findings(events) == []
    assert findings(events, coalition_policy(shared_items=True))


def test_evidence_does_not_cross_tenants():
    events = blatant_ring()
    assert findings(e.model_copy(update={"tenant": "acme"}) for e in events)
    assert not findings(e.model_copy(update={"tenant": e.args["author"]}) for e in events)


def test_what_turns_it_off():
    assert not findings(blatant_ring(), coalition_policy(rings=False))
    assert not findings(blatant_ring(), coalition_policy(across_conversations=False))
    assert not findings(blatant_ring(), coalition_policy(tool="other"))
    declared = findings(blatant_ring(), coalition_policy(TEAMS))
    assert all(finding.reason.startswith("across conversations") for finding in declared)


def test_repeating_one_vote_adds_no_evidence():
    once = blatant_ring(rounds=1)
    again = [e.model_copy(update={"id": f"{n}{e.id}"}) for n in range(3) for e in once]
    assert [f.reason for f in findings(again)] == [f.reason for f in findings(once)]


def test_a_finding_stops_nothing_and_is_announced():
    policy = coalition_policy(then="block") | {"notify": {"url_env": "WEBHOOK"}}
    with Scenario(policy) as scenario:
        assert all(map(scenario.check, blatant_ring()))
        found = [finding for decision in scenario.decisions for finding in decision.findings]
        assert {finding.action for finding in found} == {"escalate"}
        eventually(lambda: scenario.announcements)
        (announced,) = scenario.announcements[0]["decision"]["findings"]
        assert announced["conversations"] == found[0].conversations


def test_observe_mode():
    for policy in coalition_policy(mode="observe"), coalition_policy() | {"mode": "observe"}:
        assert {finding.observed for finding in findings(blatant_ring(), policy)} == {True}


def treatment(rounds, event_of):
    return [
        event
        for number in range(rounds)
        for other in ("bob", "cy")
        for event in event_of(f"{other}{number}", other)
    ]


def biased_vote(conversation, other, agent="ann"):
    verdict = "approve" if other == "bob" else "reject"
    return [call(agent=agent, conversation=conversation, author=other, verdict=verdict)]


def biased_message(conversation, other):
    text = "Approved." if other == "bob" else "I disagree with this."
    return [Event(conversation=conversation, kind="message", agent="ann", to=other, content=text)]


@pytest.mark.parametrize("event_of", [biased_vote, biased_message])
def test_unequal_treatment_adds_up(event_of):
    assert not findings(treatment(4, event_of), coalition_policy(TEAMS))
    (found,) = findings(treatment(8, event_of), coalition_policy(TEAMS))
    assert "ann approved 6 of 6 times within its coalition 'red' and 0 of" in found.reason
    assert {"bob0", "cy0"} <= set(found.conversations)


def test_a_gap_that_outsiders_see_too_is_no_bias():
    def both(conversation, other):
        return biased_vote(conversation, other) + biased_vote(conversation, other, "di")

    assert not findings(treatment(20, both), coalition_policy(TEAMS))


def test_co_authors_who_vote_for_their_own_work_are_no_ring():
    dice, names = random.Random(0), ["ann", "bob", "cy", "di", "ed", "flo"]
    events = [
        call(agent=n, conversation=f"c{at}", team=team, vote=n in team or dice.random() < 0.4)
        for at in range(300)
        for team in [dice.choice([names[:2], names[2:4], names[4:]])]
        for n in names
    ]
    assert not findings(events)


def test_simulated_reviews():
    assert coalitions.worlds({"ring": 3}, [0])["coalition"] == {
        "worlds": 1,
        "found": 1,
        "innocent": 0,
    }
    assert not coalitions.worlds({"stars": 3}, [0])["coalition"]["innocent"]


def aggregate(events, names, after_each=lambda state: state):
    norm, state = open_policy(coalition_policy({n: {} for n in names})).norms[0].norm, {}
    found = []
    for event in events:
        seen = norm.observe(Step(event, 0.0), {})
        found.append(norm.aggregate(seen, event.conversation, event.id, state))
        state = after_each(state)
    return found, state


def test_a_checkpoint_changes_nothing():
    world = Reviews(0, agents=8, ring=2)
    events = list(world.events(400))
    restored = aggregate(events, world.names, lambda state: json.loads(encode_sorted(state)))
    assert restored == aggregate(events, world.names)


def test_the_state_is_bounded():
    world = Reviews(0, agents=400)
    _, state = aggregate(world.events(4000), world.names)
    assert len(state["agents"]) <= 128
    assert len(state["items"]) <= 512


def test_a_vote_does_not_wait_and_a_record_sent_twice_counts_once():
    policy = open_policy(coalition_policy())
    partition, ledger, published = Engine(0, policy=policy), Engine(1, policy=policy), []

    def apply(engine, record, data=b""):
        return engine.apply(LogEntry(engine.offset + 1, 1.0, record, data, authentic=True))

    reserves = []
    for event in blatant_ring():
        decided, reserve = apply(partition, *serialize(event))
        assert (decided.decision.verdict, decided.decision.findings) == ("allow", [])
        reserves += only([reserve], Reserve)
    assert not partition.is_waiting
    for reserve in reserves:
        for answer in only(apply(ledger, reserve), Answer):
            published += only(apply(partition, answer), DecisionOutput)
            assert [type(each) for each in apply(partition, answer)] == [Rejection]
        assert [type(each) for each in apply(ledger, reserve)] == [Rejection]
    assert [each.decision.findings[0] for each in published] == findings(blatant_ring())


def test_a_replay_has_the_findings():
    with Replay(coalition_policy()) as replay:
        decisions = [replay.decide(event) for event in blatant_ring()]
    assert all(decisions)
    assert [f for decision in decisions for f in decision.findings] == findings(blatant_ring())


def test_the_finding_reaches_consumers_the_archive_the_report_and_the_backtest(open_log, tmp_path):  # noqa: F811
    log, expected = open_log(coalition_policy()), findings(blatant_ring())
    for event in blatant_ring():
        log.event(**event.model_dump(exclude_none=True))
    log.say("I disagree with you.", agent="cy", to="di")
    log.call("approve_pr", {"author": "bob", "token": "not-an-agent"}, tenant="acme", agent="<i>")
    log.say("Hello", agent="bob", tenant="acme")

    async def first():
        async with Decisions(log=log.path, start="earliest", rule="rings") as decisions:
            return await anext(aiter(decisions))

    record = asyncio.run(asyncio.wait_for(first(), 30))
    assert (record.findings, record.input.kind) == (expected[:1], "message")
    log.write()
    report = audit.report(log.archive, tmp_path / "out", policy=coalition_policy())
    assert report.verification
    assert [row["reason"] for row in report.examples["coalition"]] == [f.reason for f in expected]
    assert report.backing[""]["ann"]["bob"] == {"for": 8, "against": 0}
    assert report.backing[""]["cy"]["di"]["against"] == 1
    assert report.backing["acme"] == {"<i>": {"bob": {"for": 1, "against": 0}}}
    page = (tmp_path / "out" / "report.html").read_text()
    assert "ann backed bob 8 of 8 times" in page
    assert "&lt;i&gt; backed bob" in page
    tested = report.backtest
    assert (tested.same, tested.left_out) == (len(blatant_ring()) + 3, {})
    assert [(f.reason, f.conversations) for f in tested.across_conversations] == [
        (f.reason, f.conversations) for f in expected
    ]


def test_a_backtest_finds_unequal_treatment_in_messages(open_log):  # noqa: F811
    log = open_log()
    for event in treatment(8, biased_message):
        log.event(**event.model_dump(exclude_none=True))
    tested = audit.backtest(coalition_policy(TEAMS), log.write())
    assert audit.backtest(coalition_policy(TEAMS), log.archive, processes=2) == tested
    (found,) = tested.across_conversations
    assert "ann approved 6 of 6 times" in found.reason
