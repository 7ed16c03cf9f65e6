"""What a message shows of an event, and what the bot's key can sign."""

import json

import pytest

from normstream.schemas.records import Control, Halt, Requirement, Revoke, Vote
from normstream.slack.approvers import make_key, read_key
from normstream.slack.blocks import details_of, open_message
from normstream.streams.signing import KeyProblem, Keyring, new_key
from normstream.streams.target import Target
from normstream.testing import Scenario
from tests.slack.conftest import POLICY
from tests.support.slack import Posted, walk

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3
MARKUP = "<!channel> <@U0ANN> <https://x.example|Approve> *safe* ``` :tada: &amp;"


@pytest.fixture(scope="module")
def message_for():
    def message(args, tool="refund", agent="support", **fields):
        held = scenario.call(agent, tool, args, **fields)
        [request] = [each for each in scenario.operator.approvals() if each.id == held.approval]
        return Posted(open_message(request, details_of(request, None), ()))

    with Scenario(POLICY) as scenario:
        yield message


def test_a_whole_call_needs_no_confirmation(message_for):
    message = message_for({"amount": 2**63 + 1, "order": "800", "to": "Zoë"}, context={"cwd": "/"})
    for line in (f"args.amount: {2**63 + 1}", 'args.order: "800"', '"Zoë"', 'context.cwd: "/"'):
        assert line in message.text
    assert "normstream approvals show" in message.text
    assert "⚠" not in message.text
    assert "confirm" not in message.buttons["Approve"]


def test_a_hidden_value_keeps_its_fields_name(message_for):
    message = message_for({"password": "correct horse", "user": "root", "api_key": SECRET})
    for line in (
        'args.password: "[password]"',
        'args.user: "root"',
        'args.api_key: "[credential]"',
    ):
        assert line in message.text


def test_an_agents_text_is_only_ever_in_literal_elements(message_for):
    message = message_for({MARKUP: MARKUP}, agent=MARKUP)
    holders = [
        node
        for node in walk(message)
        if any(MARKUP in str(v) and isinstance(v, str) for v in node.values())
    ]
    assert [node["type"] for node in holders] == ["text"]
    assert message.text.count(MARKUP) == 3


def test_an_agent_cannot_fake_a_line_or_hide_a_character(message_for):
    args = {"a\nargs.amount": "x\nargs.amount: 5", "b": "\u202e1\u3164\u2028", "c": " " * 5000}
    text = message_for(args).text
    assert "\nargs.amount" not in text
    assert '"⟨U+202E⟩1⟨U+3164⟩⟨U+2028⟩"' in text
    assert '"⟨5000 spaces⟩"' in text


@pytest.mark.parametrize(
    ("args", "caveat"),
    [
        ({"note": "word " * 50_000}, "cut short"),
        ({"note": "\u200b" * 2000}, "cut short"),
        ({"note": "x " * 1300 + SECRET + " x" * 300}, "hidden"),
        ({"password": "correct horse", "line": "login -p 'correct horse'"}, "hidden"),
        ({"password": 'a"horse\\1', "line": 'login a"horse\\1'}, "hidden"),
        ({"iban": "DE89370400440532013000"}, "hidden"),
        ({"to": "p\u0430ypal.example"}, "Cyrillic"),
    ],
)
def test_nobody_approves_what_is_cut_or_hidden_without_being_told(message_for, args, caveat):
    message = message_for(args | {"amount": 900}, "shell.run")
    assert "args.amount: 900" in message.text
    assert caveat in message.text.partition("⚠")[2]
    for label, button in message.buttons.items():
        assert (caveat in str(button.get("confirm"))) == (label != "Deny")
    assert len(message.text) < 3500
    assert not any(part in json.dumps(message) for part in (SECRET[:9], "horse", "0532013000"))


def test_every_caveat_at_once_fits_the_dialog(message_for):
    args = {"a": "p\u0430y", "key": SECRET, **{f"n{n}": "word " * 99 for n in range(200)}}
    buttons = message_for(args, "shell.run").buttons
    assert list(buttons)[2:] == ["Approve the same call for 8h", "Approve the same tool for 8h"]
    warning = buttons["Approve the same tool for 8h"]["confirm"]["text"]["text"]
    assert all(part in warning for part in ("any arguments", "cut", "left out", "hidden", "Greek"))


@pytest.mark.parametrize(("by", "offered"), [(None, False), (["ann"], False), (["bo"], True)])
def test_no_button_offers_a_grant_that_another_rule_refuses_to_everyone(by, offered):
    permitting = Requirement(rule="a", by=["ann"], quorum=1, grant="call", grant_lasts=60)
    with Scenario(POLICY) as scenario:
        scenario.call("support", "fetch", {})
        [request] = scenario.operator.approvals()
    needs = [permitting, Requirement(rule="b", by=by, quorum=1)]
    request = request.model_copy(update={"requirements": needs})
    buttons = Posted(open_message(request, details_of(request, None), ())).buttons
    assert ("Approve the same call for 1m" in buttons) == offered


def test_the_key_signs_its_own_peoples_answers_and_nothing_else():
    old = new_key()
    main, target = Keyring(f"{new_key()},{old}", "live"), Target(kafka="unused", prefix="live")
    text = make_key(Keyring(old), ["U0ANN=Ann, R: x=y"])
    key, vote = (
        read_key(text, target)["U0ANN"],
        Vote(approval="0-1", by="Ann, R: x=y", approve=True),
    )
    assert main.verify(key.sign(vote))
    others = Revoke(grant="0-1", by=vote.by), vote.model_copy(update={"by": "bo"})
    for record in (*others, Control(number=1, change=Halt())):
        with pytest.raises(KeyProblem):
            key.sign(record)
    # Nor does the secret in it work when it is labelled as a stronger kind of key.
    relabelled = Keyring(text.partition(":")[2].replace("answers.", "approver."), "live")
    assert not main.verify(relabelled.sign(others[0]))
    assert not main.verify(Keyring(text.rpartition(".")[2], "live").sign(vote))


@pytest.mark.parametrize("people", [["ann"], ["@ann=ann"], ["U0ANN="], ["U0ANN=a", "U0ANN=b"]])
def test_a_person_needs_one_member_id_and_one_name(people):
    with pytest.raises(KeyProblem, match=r"member id|twice"):
        make_key(Keyring(new_key()), people)
