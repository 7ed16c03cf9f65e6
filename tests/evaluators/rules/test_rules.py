import pickle
from datetime import date

import pytest

from normstream import Event, PolicyError
from normstream.schemas.decision import Decision, Finding, trusted_decision
from normstream.testing import Scenario


def policy(*rules, default="allow", **rest):
    named = [{"name": f"r{number}", **rule} for number, rule in enumerate(rules)]
    return {"normstream": 1, "default": default, "rules": named, **rest}


def holds(when, args):
    """True, False or None for unevaluable, as a block rule and an allow rule together show it."""
    blocks = Scenario(policy({"when": when, "then": "block"})).call("a", "t", args)
    allows = Scenario(policy({"when": when, "then": "allow"}, default="block")).call("a", "t", args)
    return {(False, True): True, (True, False): False, (False, False): None}[
        blocks.allowed, allows.allowed
    ]


@pytest.mark.parametrize(
    ("test", "value", "expected"),
    [
        (5, 5.0, True),
        ({"eq": 5000}, "5000", None),
        ({"eq": 1}, True, None),
        ({"ne": "a"}, "b", True),
        ({"ne": "a"}, None, None),
        ({"gt": 500}, 500, False),
        ({"gte": 500}, 500, True),
        ({"lt": 1}, 0.5, True),
        ({"lte": 1}, 2, False),
        ({"gt": 500}, "5000", None),
        ({"gt": 500}, float("nan"), None),
        ({"gt": 500}, None, None),
        ({"gt": 1, "lt": 3}, 3, False),
        ({"gt": "2027-01-01"}, date(2027, 2, 1), True),
        ({"gt": "2027-01-01"}, "1 March 2027", None),
        ({"gt": "2027-01-02"}, "2027-01-01T23:00:00-05:00", True),
        ({"lt": "2027-01-01"}, "soon", None),
        ({"in": ["a", "b"]}, "b", True),
        ({"in": ["admin"]}, "min", False),
        ({"not_in": [1, 2]}, 3, True),
        ({"not_in": [1, 2]}, "1", None),
        ({"contains": "rm"}, "rm -rf", True),
        ({"contains": "rm"}, ["rm"], True),
        ({"contains": "rm"}, ["rm -rf"], None),
        ({"not_contains": "rm"}, "ls", True),
        ({"exists": True}, 0, True),
        ({"exists": False}, None, True),
        ({"matches": "^cus_\\d+$"}, "cus_9", True),
        ({"matches": "(a+)+$"}, "a" * 5000 + "!", False),
        ({"matches": "1"}, 1, None),
        ({"gt": {"field": "args.other"}}, 11, True),
        ({"gt": {"field": "args.absent"}}, 11, None),
    ],
)
def test_operators(test, value, expected):
    assert holds({"args.x": test}, {"x": value, "other": 10}) is expected


def test_nested_groups_settle_despite_an_unknown_part():
    unknown, true, false = {"args.absent": 1}, {"args.x": 1}, {"args.x": 2}
    assert holds({"any": [unknown, true]}, {"x": 1}) is True
    assert holds({"all": [unknown, false]}, {"x": 1}) is False
    assert holds({"not": {"any": [unknown, false]}}, {"x": 1}) is None


def test_an_unevaluable_rule_says_why():
    script = Scenario(policy({"when": {"args.amount": {"gt": 500}}, "then": "block"}))
    assert "args.amount is missing" in script.call("a", "pay", {}).reason


def test_through_a_list_a_block_needs_one_element_and_an_allow_all():
    items = {"items": [{"price": 1}, {"price": 900}]}
    block = Scenario(policy({"when": {"args.items[*].price": {"gt": 500}}, "then": "block"}))
    allow = Scenario(
        policy({"when": {"args.items[*].price": {"lt": 500}}, "then": "allow"}, default="block")
    )
    assert block.call("a", "buy", items).verdict == "block"
    assert allow.call("a", "buy", items).verdict == "block"
    assert allow.call("a", "buy", {"items": [{"price": 1}]}).verdict == "allow"


def test_a_warning_that_cannot_be_evaluated_opens_nothing():
    script = Scenario(policy({"when": {"args.x": {"gt": 1}}, "then": "warn"}, default="block"))
    assert script.call("a", "t", {"x": 2}).verdict == "allow"
    assert [f.action for f in script.call("a", "t", {"x": "2"}).findings] == ["warn", "block"]


def test_names_roles_recipients_and_kinds():
    script = Scenario(
        policy(
            {"role": "intern", "recipient": "press.*", "then": "block"},
            {"agent": "bot-?", "tool": "db.*", "then": "allow"},
            {"kind": "tool_result", "when": {"content.secret": {"exists": True}}, "then": "block"},
            default="block",
            agents={"ivy": {"role": "intern"}},
        )
    )
    assert script.message("ivy", "hi", to="press.office").verdict == "block"
    assert script.message("ivy", "hi, all").verdict == "block"
    assert script.message("ivy", "hi", to="boss").verdict == "allow"
    assert script.call("bot-12", "db.read").verdict == "block"
    call = script.call("bot-1", "db.read")
    assert (call.verdict, call.rule) == ("allow", "r1")
    assert script.result(call, '{"secret": 1}').verdict == "block"
    assert script.result(call, {"rows": 1}).verdict == "allow"


def test_includes_add_their_matches_but_not_their_defaults():
    included = policy({"tool": "a", "then": "allow"}, {"tool": "b", "then": "block"})
    script = Scenario(policy({"tool": "b", "then": "allow"}, default="block", include=[included]))
    assert [script.call("x", tool).verdict for tool in "abc"] == ["allow", "block", "block"]


def test_observe_mode_for_a_file_a_rule_and_an_include():
    blocking = {"tool": "t", "then": "block"}
    for observed in (
        policy(blocking, mode="observe"),
        policy(blocking | {"mode": "observe"}),
        policy(include=[policy(blocking, mode="observe")]),
    ):
        decision = Scenario(observed).call("a", "t")
        assert (decision.verdict, decision.would_be) == ("allow", "block")
        assert [finding.observed for finding in decision.findings] == [True]


def test_an_observed_rule_hides_no_enforced_one():
    trial = {"tool": "t", "then": "allow", "mode": "observe"}
    for rest in (policy(trial, {"tool": "t", "then": "block"}), policy(trial, default="block")):
        decision = Scenario(rest).call("a", "t")
        assert (decision.verdict, decision.would_be) == ("block", "allow")


@pytest.mark.parametrize("wrap", [lambda paid: {"paid": paid}, lambda paid: f'{{"paid": {paid}}}'])
def test_a_rule_reads_the_latest_result_for_the_same_argument(wrap):
    over = {"args.amount": {"gt": {"field": "results.order.paid"}}}
    script = Scenario(
        policy(
            {"tool": "refund", "when": over, "then": "block"},
            results={"order": {"tool": "get_order", "match": "order"}},
        )
    )

    def refund(order, amount):
        return script.call("a", "refund", {"order": order, "amount": amount})

    assert "no earlier 'order' result" in refund(1, 5).reason
    looked_up = script.result(script.call("a", "get_order", {"order": 1}), wrap(40))
    script.result(script.call("a", "get_order", {"order": 2}), wrap(900))
    assert refund(1, 40).allowed
    assert refund(1, 41).findings[0].evidence == [looked_up.event]
    script.result(script.call("a", "get_order", {"order": 1}), error="gone")
    assert not refund(1, 40).allowed
    script.conversation = "another"
    assert not refund(2, 1).allowed


def test_reading_an_undeclared_result_is_a_load_error():
    with pytest.raises(PolicyError, match="no earlier result is named 'order'"):
        Scenario(policy({"when": {"results.order.paid": 1}, "then": "block"}))


def test_a_decision_made_without_validation_is_like_any_other():
    fields = {"event": "e", "conversation": "c", "verdict": "block", "policy": "p"}
    findings = [Finding(rule="r", action="block", reason="no")]
    event = Event(id="e", conversation="c", kind="message", agent="a", tenant="t")
    made = trusted_decision(event, "block", "p", findings, "r")
    validated = Decision(**fields, findings=findings, rule="r", tenant="t")
    findings.clear()
    assert pickle.dumps(made.__dict__) == pickle.dumps(validated.__dict__)
    assert made.__getstate__() == validated.__getstate__()
    assert pickle.loads(pickle.dumps(made)) == made.model_copy(deep=True) == validated
