import json

import pytest

from tests.support.policy_files import run, write

POLICY = """
    normstream: 1
    default: block
    results:
      order: {tool: lookup, match: [id]}
    rules:
      - {name: lookups, tool: lookup, then: allow}
      - {name: over, tool: refund, when: {args.n: {gt: {field: results.order.paid}}}, then: block}
      - {name: refunds, tool: refund, then: allow}
    norms:
      - {name: few, use: limit, tool: lookup, max: 1}
"""
REFUND = {"agent": "a", "tool": "refund", "args": {"id": 7, "n": 20}}
HISTORY = [
    {"id": "l", "kind": "tool_call", "agent": "a", "tool": "lookup", "args": {"id": 7}},
    {"kind": "tool_result", "agent": "a", "reply_to": "l", "content": {"paid": 50}},
]


@pytest.fixture
def policy(tmp_path):
    return write(tmp_path, POLICY)


def test_each_rule_gets_its_reason(policy):
    result = run("explain", policy, json.dumps(REFUND))
    assert result.exit_code == 0
    for said in (
        "lookups (line 6, allow): no match: it is for the tool lookup, not refund",
        "over (line 7, block): MATCHED: it cannot be evaluated, as there is no earlier 'order'",
        "refunds (line 8, allow): not reached: it would match, but 'over' comes first",
        "few (limit, block): does not apply",
        "Verdict: block",
    ):
        assert said in result.stdout


@pytest.mark.parametrize("form", ["json", "jsonl", "stdin"])
def test_earlier_events_are_history(policy, tmp_path, form):
    events = [e | {"conversation": "c"} for e in (*HISTORY, REFUND | {"kind": "tool_call"})]
    text = "\r\n\r\n".join(map(json.dumps, events)) if form == "jsonl" else json.dumps(events)
    path = write(tmp_path, text.encode("utf-8-sig"), f"events.{form}")
    result = run("explain", policy, "-" if form == "stdin" else path, stdin=text)
    assert "but the event has args.n = 20, results.order.paid = 50" in result.stdout
    assert "Verdict: allow" in result.stdout


def test_a_foreign_condition_is_explained_in_its_own_terms(tmp_path):
    rule = "{name: r, tool: t, decision: deny, attributes: {subject.role: guest}}"
    event = {"agent": "a", "tool": "t", "context": {"subject": {"role": "admin"}}}
    said = run("explain", write(tmp_path, f"rules: [{rule}]"), json.dumps(event)).stdout
    assert 'subject.role eq "guest", but the event has context.subject.role = "admin"' in said
    assert "no rule matched, and the default is allow" in said


@pytest.mark.parametrize(
    ("event", "says"),
    [
        ('{"tool": "t"}', "'agent' is missing"),
        ('{"agent": "a", "kind": "toolcall"}', "did you mean 'tool_call'?"),
        ('{"agent": "a", "tool": "t", "arguments": {}}', "did you mean 'args'?"),
        ('{"agent": ', "EVENT:"),
        ("[]", "one JSON object"),
        ("none.json", "No such file"),
        ("none.jsonl", "No such file"),
    ],
)
def test_a_bad_event_is_named(policy, event, says):
    result = run("explain", policy, event)
    assert result.exit_code == 2
    assert says in result.stderr
