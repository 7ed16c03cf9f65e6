"""A masked response keeps the form that the server gave it."""

import json
from base64 import b64encode

import pytest

from normstream.integrations.mcp.results import outcome_of, with_outcome
from normstream.testing import Scenario

HIDE = {"name": "hide", "use": "pattern", "sets": "email", "then": "mask"}
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


def text(words):
    return {"type": "text", "text": words}


def responses(who):
    row, resource = {"to": who, "n": 1}, {"uri": "a://b", "text": who}
    results = [
        {"content": [text(f"a\n{who}"), IMAGE, {"type": "resource", "resource": resource}]},
        {"content": [text(who)], "structuredContent": {"result": who}},
        {"content": [text(who), IMAGE], "structuredContent": {"content": [text(who), IMAGE]}},
        {"content": [text(json.dumps(row, sort_keys=True))], "structuredContent": row},
        {"content": [text(json.dumps([who]))], "structuredContent": {"result": [who]}},
        {"content": [], "structuredContent": row},
        {"content": [text("found")], "structuredContent": row},
        {"content": [text(who)], "structuredContent": {"text": who, "n": 1}},
        {"content": [text("found")], "structuredContent": {"n": 1}, "extra": who},
        {"content": [text("found")], "extra": who},
        {"content": [text(f"no {who}")], "isError": True},
        who,
    ]
    errors = [{"code": 7, "message": who}, {"code": 7, "message": "no", "data": row}]
    return [{"result": each} for each in results] + [{"error": each} for each in errors]


def masked(response, **settings):
    with Scenario({"default": "allow", "norms": [HIDE | settings]}) as scenario:
        decision = scenario.result(scenario.call("a", "t"), *outcome_of(response))
    return with_outcome(response, decision.masked)


@pytest.mark.parametrize(
    "pair", list(zip(responses("ann@corp.io"), responses("[email]"), strict=True))
)
def test_only_what_was_found_changes(pair):
    assert masked(pair[0]) == pair[1]


def test_a_file_becomes_its_masked_text():
    blob = {"type": "resource", "resource": {"blob": b64encode(b"to ann@corp.io").decode()}}
    assert masked({"result": {"content": [blob]}}) == {"result": {"content": [text("to [email]")]}}


def test_a_norm_for_errors_alone_masks_the_text_of_a_failure():
    failed = {"result": {"content": [text("no ann@corp.io")], "isError": True}}
    only_errors = {"field": "error", "kind": "tool_result"}
    assert masked(failed, **only_errors)["result"]["content"] == [text("no [email]")]
