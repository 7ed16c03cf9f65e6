import json

import pytest

from normstream import Event, Gate, Operator, PolicyError
from normstream.testing import Scenario
from tests.integrations.hooks.stage import until

CARD, ANN = "4111 1111 1111 1111", "ann@corp.io"
PASSWORD = "hunter2-Xk9!zq"


def policy(*rules, norms=(), **settings):
    sets = {} if "must_not_match" in settings else {"sets": ["secrets", "personal_data"]}
    mask = {"name": "hide", "use": "pattern", "then": "mask", **sets, **settings}
    return {"default": "allow", "rules": list(rules), "norms": [mask, *norms]}


def say(scenario, content, maskable=True, **fields):
    return scenario.message("support", content, maskable=maskable, **fields)


def post(scenario, args, maskable=True, **fields):
    return scenario.call("support", "post", args, maskable=maskable, **fields)


@pytest.mark.parametrize(
    ("settings", "content", "masked"),
    [
        ({}, f"Ask {ANN} about {CARD}.", "Ask [email] about [card]."),
        ({}, {"to": [ANN], "n": 1.5, "ok": None}, {"to": ["[email]"], "n": 1.5, "ok": None}),
        ({}, {"password": PASSWORD}, {"password": "[password]"}),
        ({}, f"password={PASSWORD} now", "password=[password] now"),
        ({}, f"postgres://app:{PASSWORD}@db/x", "postgres://app:[password]@db/x"),
        ({}, ["curl", "-u", f"app:{PASSWORD}"], ["curl", "-u", "app:[password]"]),
        ({}, "Authorization: Bearer q8Zk2Lm9Xw4Tn7Rb1Vc6", "Authorization: [credential]"),
        (
            {},
            {"card_number": 4111111111111111, "cvv": 737},
            {"card_number": "[card]", "cvv": "[card]"},
        ),
        ({}, {ANN: 1, "bob@corp.io": 2}, {"[email]": 1, "[email]#1": 2}),
        ({}, json.dumps({"to": ANN}), '{"to":"[email]"}'),
        ({}, "see ?to=ann%40corp.io&x=%20", "see ?to=[email]&x=%20"),
        ({"ignore": ".*@ours.io"}, f"me@ours.io, {ANN}", "me@ours.io, [email]"),
        ({"ignore": "737"}, {"cvv": 737, "to": ANN}, {"cvv": 737, "to": "[email]"}),
        (
            {"must_not_match": r"CUS-\d+"},
            "é CUS-1, CUS%2D2, CU\u200bS-3",
            "é [masked], [masked], [masked]",
        ),
        ({"must_not_match": r"^\d{6}$"}, {"a": 123456, "b": 12}, {"a": "[masked]", "b": 12}),
        ({"must_not_match": r"x\d"}, '{"x1": ["x2"]}', '{"[masked]":["[masked]"]}'),
        (
            {"field": "content.rows[*].to"},
            {"rows": [{"to": ANN, "cc": ANN}]},
            {"rows": [{"to": "[email]", "cc": ANN}]},
        ),
        (
            {"field": "content.a"},
            json.dumps({"a": ANN, "b": ANN}),
            f'{{"a":"[email]","b":"{ANN}"}}',
        ),
    ],
)
def test_what_is_found_is_replaced_and_the_rest_is_kept(settings, content, masked):
    with Scenario(policy(**settings)) as scenario:
        decision = say(scenario, content)
        assert (decision.verdict, decision.masked) == ("allow", {"content": masked})
        assert [finding.action for finding in decision.findings] == ["mask"]
        assert say(scenario, masked).findings == []


def test_arguments_results_and_errors_are_masked():
    with Scenario(policy()) as scenario:
        call = post(scenario, {"to": ANN})
        assert call.masked == {"args": {"to": "[email]"}}
        result = scenario.result(call, "sent", f"no {ANN} here", maskable=True)
        assert result.masked == {"error": "no [email] here"}


@pytest.mark.parametrize(
    ("settings", "content"),
    [
        ({"must_not_match": '"a":1'}, {"a": 1}),  # the match is the structure itself
        ({"must_not_match": "[a-z]{6}"}, "secret"),  # the marker matches too
        ({"must_not_match": "x"}, "x" * 200_000),  # too large once masked
        ({"must_match": "TICKET"}, ANN),
        ({"field": "content.to"}, {"cc": ANN}),
    ],
    ids=range(5),
)
def test_what_cannot_be_masked_is_blocked(settings, content):
    with Scenario(policy(**settings)) as scenario:
        decision = say(scenario, content)
        assert (decision.verdict, decision.masked) == ("block", None)


def test_a_result_that_was_cut_is_blocked():
    with Scenario(policy()) as scenario:
        result = scenario.result(post(scenario, {}), f"{ANN} " + "word " * 250_000, maskable=True)
        assert result.verdict == "block" and "too long" in result.reason


def test_a_caller_that_cannot_apply_a_mask_gets_a_block():
    with Scenario(policy()) as scenario:
        assert say(scenario, "hello", maskable=False).allowed
        refused = say(scenario, ANN, maskable=False)
        assert refused.verdict == "block" and "can't apply a mask" in refused.reason
        first = say(scenario, ANN, id="m")
        again = say(scenario, ANN, id="m", maskable=False)
        assert (again.verdict, again.masked) == ("block", None)
        assert {f.action for f in refused.findings + again.findings} == {"block"}
        assert say(scenario, ANN, id="m").masked == first.masked == {"content": "[email]"}
        assert say(scenario, "bob@corp.io", id="m").findings[0].rule == "reused-id"


def test_other_rules_judge_the_masked_form():
    raw = {"name": "raw", "tool": "post", "when": {"args.to": {"matches": "@"}}, "then": "block"}
    seen = {"name": "seen", "kind": "tool_result", "when": {"args.to": "[email]"}, "then": "warn"}
    with Scenario(policy(raw, seen, norms=[{"name": "cards", "use": "pattern"}])) as scenario:
        call = post(scenario, {"to": ANN, "text": CARD})
        assert call.allowed and scenario.result(call, "ok").rule == "seen"


def test_people_and_announcements_get_only_the_masked_form():
    ask = {"name": "ask", "tool": "post", "then": "approve"}
    with Scenario(policy(ask, to="lead") | {"notify": {}}) as scenario:
        held = post(scenario, {"to": ANN})
        [request] = scenario.operator.approvals()
        assert request.event.args == {"to": "[email]"}
        final = scenario.approve(held)
        assert final.allowed and final.masked == {"args": {"to": "[email]"}}
        assert sorted(finding.action for finding in final.findings) == ["approve", "mask"]
        assert post(scenario, {"to": ANN}, maskable=False).verdict == "block"
        until(lambda: len(scenario.announcements) == 3)
        assert ANN not in json.dumps(scenario.announcements)


def test_a_mask_outlasts_a_restart_and_a_policy_that_drops_it(tmp_path):
    ask, log = {"name": "ask", "tool": "post", "then": "approve"}, tmp_path / "log.db"
    fields = {"kind": "tool_call", "agent": "a", "tool": "post", "args": {"to": ANN}}
    event = Event(id="e", conversation="c", maskable=True, **fields)
    with Gate(policy(ask), log=log) as gate:
        held = gate.check(event)
    with Gate(log=log) as gate, Operator(gate, name="bea") as operator:
        operator.approve(held.approval)
    with Gate({"default": "allow", "rules": [ask]}, log=log) as gate:
        assert gate.check(Event(id="e", conversation="c", **fields)).verdict == "block"
        assert gate.admit(event).masked == {"args": {"to": "[email]"}}
        assert gate.check(event).outcome == "unknown"


@pytest.mark.parametrize("whole", [True, False])
def test_observe_mode_masks_nothing(whole):
    raw = {"name": "raw", "kind": "message", "when": {"content": {"matches": "@"}}, "then": "warn"}
    observed = policy(raw) | {"mode": "observe"} if whole else policy(raw, mode="observe")
    with Scenario(observed) as scenario:
        able, unable = say(scenario, ANN), say(scenario, ANN, maskable=False)
        assert able.allowed and unable.allowed and able.masked is None
        assert (able.findings[-1].action, able.findings[-1].observed) == ("mask", True)
        assert (unable.findings[-1].action, unable.would_be) == ("block", "block")
        # A whole policy predicts what enforcing it would do. One norm has no effect on the rest.
        assert ("raw" in [finding.rule for finding in able.findings]) is not whole


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"default": "mask"}, "only a norm with 'use: pattern'"),
        (policy({"name": "r", "then": "mask"}), "only a norm with 'use: pattern'"),
        (policy(norms=[{"name": "l", "use": "loop", "then": "mask"}]), "only a norm with"),
        (policy(field="context.user"), "only args, content and error"),
        (policy(field="args.to", kind="tool_result"), "once the call has a result"),
        (policy(sets=None, must_match="x"), "nothing to mask"),
    ],
)
def test_a_mask_that_could_never_work_is_refused(written, said):
    with pytest.raises(PolicyError, match=said):
        Scenario(written)


@pytest.mark.parametrize(
    ("sql", "masked"),
    [
        ("DELETE FROM users WHERE card = 4111111111111111", None),
        ("update users set paid = 0 where card in (4111111111111111)", None),
        ("DELETE FROM t WHERE card = '4111111111111111'", "DELETE FROM t WHERE card = '[card]'"),
        ("UPDATE t SET a = [b] -- 4111111111111111", "UPDATE t SET a = [b] -- [card]"),
    ],
)
def test_a_marker_never_becomes_a_column_in_a_write(sql, masked):
    norm = {"name": "hide", "use": "pattern", "sets": ["card"], "then": "mask"}
    call = {"kind": "tool_call", "agent": "a", "tool": "db", "args": {"sql": sql}}
    with Gate({"default": "allow", "norms": [norm]}, log=None) as gate:
        decision = gate.check(Event(conversation="c", maskable=True, **call))
    assert decision.allowed is (masked is not None)
    assert masked is None or decision.masked == {"args": {"sql": masked}}
