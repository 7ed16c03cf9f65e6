import json

import pytest

from normstream import Event, Gate
from normstream.sinks.redaction import Redactor
from normstream.text.sensitive.scanner import redact

SECRET = "tr0ub4dor&3xyz"


@pytest.mark.parametrize(
    ("repeat", "hidden"),
    [
        (f"login {SECRET}", "login [password]"),
        (f"LOGIN {SECRET.upper()}", "LOGIN [password]"),
        (f"run -x{SECRET}", "run -x[password]"),
        ("/in?p=tr0ub4dor%263xyz&u=ann", "/in?p=[password]&u=ann"),
        ("caf\u00e9 tr0ub\u200b4dor&3xyz!", "caf\u00e9 [password]!"),
        (json.dumps({"line": SECRET}), '{"line":"[password]"}'),
        ([{"argv": ["login", "ann", SECRET]}], [{"argv": ["login", "ann", "[password]"]}]),
    ],
)
def test_a_named_secret_is_hidden_where_another_field_repeats_it(repeat, hidden):
    assert redact({"a": repeat, "password": SECRET}) == {"a": hidden, "password": "[password]"}


@pytest.mark.parametrize(
    "named", [{"Authorization": "Bearer k8Zq2mVx91Lp"}, {"passwords": ["k8Zq2mVx91Lp"]}]
)
def test_so_is_the_part_that_matters(named):
    assert redact(named | {"log": "sent k8Zq2mVx91Lp"})["log"] in (
        "sent [credential]",
        "sent [password]",
    )


def test_a_repeat_gets_the_same_token():
    first, second = Redactor(b"key")(f"password={SECRET} {SECRET}").split()
    assert first == f"password={second}" and SECRET not in second


def test_words_numbers_variables_and_markers_stay():
    value = {"pin": "4821", "pwd": "word", "n": 4821, "text": "48210 passwords, token = raws; raws"}
    assert redact(value) == value | {
        "pin": "[password]",
        "pwd": "[password]",
        "text": "48210 passwords, token = [credential]; raws",
    }
    long = {"password": "password", "pin": "password"}
    assert redact(long) == dict.fromkeys(long, "[password]")


def test_calling_a_records_kind_a_password_does_not_erase_it():
    record = {"kind": "tool_call", "args": {"password": "tool_call"}, "error": "bad tool_call"}
    assert Redactor(b"key")(record)["kind"] == "tool_call"
    assert redact(record, record=True)["error"] == "bad [password]"


def test_a_mask_covers_repeats_in_every_field():
    norms = [{"name": "hide", "use": "pattern", "then": "mask"}]
    gate = Gate({"normstream": 1, "default": "allow", "norms": norms}, log=None)
    fields = {"content": {"password": SECRET, "ran": f"su {SECRET}"}, "error": f"bad {SECRET}"}
    event = Event(
        conversation="c", kind="tool_result", agent="a", tool="t", maskable=True, **fields
    )
    assert gate.check(event).masked == {
        "content": {"password": "[password]", "ran": "su [password]"},
        "error": "bad [password]",
    }
