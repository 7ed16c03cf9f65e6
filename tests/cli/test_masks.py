import json

import pytest

from tests.support.policy_files import run, write

EVENT = {"conversation": "c", "kind": "tool_call", "agent": "a", "tool": "post"}
EVENT["args"] = {"to": "ann@corp.io"}


@pytest.fixture
def policy(tmp_path):
    text = """
    normstream: 1
    default: allow
    rules: [{name: raw, tool: post, when: {args.to: {matches: "@"}}, then: block}]
    norms: [{name: hide, use: pattern, sets: email, then: mask}]
    """
    return write(tmp_path, text)


def test_check_and_explain_show_the_mask(policy):
    assert "hide: pattern, mask" in run("check", policy).output
    said = run("explain", policy, json.dumps(EVENT)).output
    assert "hide (pattern, mask): MASKS" in said and 'masked args: {"to":"[email]"}' in said
    assert "Verdict: allow" in said and "ann@" not in said


def test_a_replay_masks_whoever_sent_the_event(policy, tmp_path):
    events = write(tmp_path, json.dumps(EVENT), "events.jsonl")
    decision = json.loads(run("replay", policy, events, "--json").stdout)
    assert (decision["verdict"], decision["masked"]) == ("allow", {"args": {"to": "[email]"}})


@pytest.mark.parametrize(
    ("rest", "code", "said"),
    [
        ('expect: {verdict: allow, masked: {args: {to: "[email]"}}}', 0, ""),
        ("maskable: false, expect: block", 0, ""),
        ("expect: {verdict: allow, masked: {}}", 1, "expected the masked fields {}, got"),
        ("expect: {verdict: allow, masked: {to: x}}", 2, "only args, content and error"),
    ],
)
def test_a_case_can_expect_a_mask(policy, tmp_path, rest, code, said):
    step = f"{{call: post, args: {{to: ann@corp.io}}, {rest}}}"
    done = run("test", write(tmp_path, f"cases: [{{name: c, steps: [{step}]}}]", "cases.yaml"))
    assert done.exit_code == code and said in done.output, done.output
