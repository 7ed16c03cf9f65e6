import pytest

from normstream import PolicyError
from normstream.client.operator import Refused
from normstream.testing import Scenario

CHECK, PUBLISH = {"command": "cargo check"}, {"command": "cargo publish"}


def policy(*, before=(), norms=(), **terms):
    ask = {"name": "ask", "tool": "shell.*", "then": "approve", "approval": terms}
    return {"default": "allow", "rules": [*before, ask], "norms": list(norms)}


def run(scenario, args=CHECK, agent="coder", tool="shell.run", **fields):
    return scenario.call(agent, tool, args, **fields)


def grant(scenario, scope, by="ann", args=CHECK, **terms):
    held = run(scenario, args)
    scenario.operator.approve(held.approval, "fine", by=by, grant=scope, **terms)
    return scenario.latest(held)


def test_a_grant_for_a_call_covers_that_call_alone():
    with Scenario(policy(grant="call")) as scenario:
        assert grant(scenario, "call").allowed
        again = run(scenario)
        [listed] = scenario.operator.grants()
        assert again.allowed and again.approval is None
        assert [(each.by, each.note, each.grant) for each in again.signoffs] == [
            ("ann", "fine", listed.id)
        ]
        assert (listed.scope, listed.arguments) == ("call", '{"command":"cargo check"}')
        others = [
            run(scenario, PUBLISH),
            run(scenario, agent="reviewer"),
            run(scenario, tool="shell.root"),
            run(scenario, conversation="c2"),
            run(scenario, tenant="acme"),
            run(scenario, context={"cwd": "/"}),
            run(scenario, context={"user": "Ann"}),
        ]
        assert {each.verdict for each in others} == {"pending"}


def test_a_grant_for_a_tool_also_releases_the_calls_that_wait_already():
    with Scenario(policy(grant="tool")) as scenario:
        waiting, elsewhere = run(scenario, PUBLISH), run(scenario, PUBLISH, conversation="c2")
        grant(scenario, "tool")
        assert scenario.latest(waiting).allowed
        assert scenario.latest(waiting).approval == waiting.approval
        assert scenario.latest(elsewhere).verdict == "pending"
        assert run(scenario, {"command": "ls"}).allowed


@pytest.mark.parametrize(
    ("terms", "lasts"),
    [({}, "10m"), ({"grant_lasts": "10m"}, None), ({"grant_lasts": "1h"}, "10m")],
)
def test_a_grant_ends(terms, lasts):
    with Scenario(policy(grant="call", **terms)) as scenario:
        grant(scenario, "call", lasts=lasts)
        scenario.advance("599s")
        assert run(scenario).allowed
        scenario.advance("1s")
        assert scenario.operator.grants() == []
        assert run(scenario).verdict == "pending"


def test_a_long_grant_outlasts_the_sweeps():
    with Scenario(policy(grant="call", grant_lasts="30d")) as scenario:
        grant(scenario, "call")
        for _ in range(29):
            scenario.advance("1d")
            for _ in range(3):
                scenario.advance("5m")
                assert run(scenario).allowed


@pytest.mark.parametrize(
    ("terms", "asked", "cause"),
    [
        ({}, {"grant": "call"}, "'ask' permits no grant for the same call"),
        ({"grant": "call"}, {"grant": "tool"}, "permits no grant for the same tool"),
        ({"grant": "tool"}, {"grant": "call", "lasts": "25h"}, "at most 24h"),
        ({"grant": "tool"}, {"lasts": "1h"}, "say what to grant"),
        ({"grant": "tool"}, {"grant": "call", "lasts": "soon"}, "not a duration"),
        ({"grant": "tool"}, {"grant": "everything"}, "grant"),
    ],
)
def test_a_grant_that_is_not_permitted_leaves_the_request_open(terms, asked, cause):
    with Scenario(policy(**terms)) as scenario:
        held = run(scenario)
        with pytest.raises(Refused, match=cause):
            scenario.operator.approve(held.approval, **asked)
        assert scenario.operator.grants() == []
        assert scenario.approve(held).allowed


def test_a_message_cannot_be_granted():
    rule = {"name": "ask", "kind": "message", "then": "approve", "approval": {"grant": "tool"}}
    with Scenario({"default": "allow", "rules": [rule]}) as scenario:
        held = scenario.message("coder", "hello")
        with pytest.raises(Refused, match="only a tool call"):
            scenario.operator.approve(held.approval, grant="tool")


@pytest.mark.parametrize("per", [None, ["agent"]])
@pytest.mark.parametrize(("then", "verdict"), [("block", "block"), ("approve", "pending")])
def test_a_grant_lifts_no_block_limit_or_halt(per, then, verdict):
    never = {"name": "never", "tool": "*", "when": {"args.command": "rm"}, "then": "block"}
    cap = {"name": "cap", "use": "limit", "tool": "shell.run", "max": 3, "then": then}
    cap |= {"per": per} if per else {}
    with Scenario(policy(grant="tool", before=[never], norms=[cap])) as scenario:
        grant(scenario, "tool")
        assert run(scenario, {"command": "rm"}).verdict == "block"
        scenario.operator.halt(agent="coder")
        assert run(scenario).verdict == "block"
        scenario.operator.resume(agent="coder")
        assert [run(scenario).verdict for _ in range(3)] == ["allow", "allow", verdict]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (policy(grant_lasts="1h"), "'grant_lasts' needs"),
        (
            policy(
                norms=[{"name": "cap", "use": "limit", "max": 1, "approval": {"grant": "call"}}]
            ),
            "never lifts a limit",
        ),
    ],
)
def test_mistaken_terms_are_refused(written, cause):
    with pytest.raises(PolicyError, match=cause):
        Scenario(written)


def test_a_grant_is_one_vote_of_a_quorum():
    with Scenario(policy(grant="call", quorum=2)) as scenario:
        assert scenario.approve(grant(scenario, "call"), by="bo").allowed
        second = run(scenario)
        assert second.verdict == scenario.approve(second, by="Ann").verdict == "pending"
        assert [each.by for each in scenario.approve(second, by="bo").signoffs] == ["Ann", "bo"]
        assert grant(scenario, "call", by="bo").allowed
        assert run(scenario).allowed


def test_a_denial_ends_the_grants_that_were_made_on_that_request():
    with Scenario(policy(grant="tool", quorum=2)) as scenario:
        scenario.deny(grant(scenario, "tool"), by="bo")
        assert scenario.operator.grants() == []


def test_a_grant_for_the_tool_does_not_undo_a_denial():
    with Scenario(policy(grant="tool")) as scenario:
        scenario.deny(run(scenario, PUBLISH))
        grant(scenario, "tool")
        assert run(scenario, PUBLISH).verdict == "block"


def test_a_revoked_grant_covers_nothing():
    with Scenario(policy(grant="call")) as scenario:
        grant(scenario, "call")
        [listed] = scenario.operator.grants("c1")
        scenario.operator.revoke(listed.id, by="bo")
        assert run(scenario).verdict == "pending"
        with pytest.raises(Refused, match="no such grant"):
            scenario.operator.revoke(listed.id)


@pytest.mark.parametrize(
    "tighter",
    [
        policy(),
        policy(grant="call"),
        policy(grant="tool", by=["bo"]),
        policy(grant="tool", grant_lasts="1m"),
        policy(grant="tool", before=[{"name": "new", "tool": "*", "then": "approve"}]),
    ],
)
def test_a_grant_counts_only_as_far_as_the_policy_in_force_permits(tighter):
    with Scenario(policy(grant="tool")) as scenario:
        grant(scenario, "tool")
        scenario.advance("2m")
        scenario.operator.publish(tighter)
        assert run(scenario).verdict == "pending"


def test_a_listed_call_shows_no_secret():
    with Scenario(policy(grant="call")) as scenario:
        grant(scenario, "call", args={"command": "deploy", "password": "tr0ub4dor&3xyz"})
        assert "tr0ub4dor" not in scenario.operator.grants()[0].arguments
