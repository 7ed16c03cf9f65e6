"""A password that another field repeats is hidden there too."""

import pytest

from normstream import Event
from normstream.cli.output.events import event_text
from normstream.sinks.redaction import Redactor
from normstream.text.sensitive.scanner import redact

PASSWORD = "Tr0ub4dor&3x"


def test_a_repeat_gets_the_same_token_in_every_free_text():
    event = {"args": {"password": PASSWORD, "steps": [f"type {PASSWORD}!"]}, "content": PASSWORD}
    token = (redactor := Redactor(b"key")).token("password", PASSWORD)
    assert redactor(event) == {
        "args": {"password": token, "steps": [f"type {token}!"]},
        "content": token,
    }


@pytest.mark.parametrize("name", ["agent", "tool", "conversation"])
def test_an_agent_cannot_hide_a_name_by_calling_it_a_password(name):
    shown = redact({name: PASSWORD, "args": {"password": PASSWORD}}, record=True)
    assert shown == {name: PASSWORD, "args": {"password": "[password]"}}


def test_the_terminals_line_for_an_event_hides_it():
    args = {"note": f"try {PASSWORD}", "password": PASSWORD}
    line = event_text(Event(conversation="c", kind="tool_call", agent="a", tool="login", args=args))
    assert ("try [password]" in line, PASSWORD in line) == (True, False)
