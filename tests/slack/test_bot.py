"""The bot as a process, on an embedded log, with a stand-in for Slack."""

import pytest
from click.testing import CliRunner

from normstream import Event
from normstream.cli import main
from tests.support.slack import Posted, walk


def test_a_click_is_that_persons_answer_and_a_late_one_is_told_so(bot):
    held, message = bot.hold("refund", {"amount": 900})
    assert "args.amount: 900" in message.text
    assert list(message.buttons) == ["Approve", "Deny"]
    links = [node["url"] for node in walk(message) if "url" in node]
    assert links == [f"https://ops.example/ns/#/inbox?id={held.approval}"]
    stale = Posted(message)
    assert bot.slack.click(message, "Approve", "U0BO") == 200
    final = bot.gate.wait(held)
    assert (final.allowed, [each.by for each in final.signoffs]) == (True, ["bo"])
    bot.shows(message, "Approved by bo.")
    assert (message.buttons, "args.amount: 900" in message.text) == ({}, True)
    bot.slack.click(stale, "Deny", "U0CY")
    bot.shows(message, "@U0CY clicked Deny, which did not count")
    assert "Approved by bo." in message.text


def test_refusals_and_a_quorum_show_in_the_message(bot):
    held, message = bot.hold("wire")
    for member, outcome in (
        ("U0GUEST", "not among this bot's approvers"),  # though their profile says "ann"
        ("U0CY", "cy may not answer this request"),
        ("U0ANN", "That alone was not enough"),
        ("U0ANN", "ann has already approved"),
    ):
        bot.slack.click(message, "Approve", member)
        bot.shows(message, outcome)
    bot.shows(message, "two-managers needs 2 of: ann, boApproved so far by ann.")
    bot.slack.click(message, "Deny", "U0BO")
    bot.shows(message, "Denied by bo.")
    assert bot.gate.wait(held).reason == "denied by bo"


def test_only_a_fresh_signed_click_in_the_channel_counts(bot):
    held, message = bot.hold("refund")
    for how, status in (({"secret": "other"}, 401), ({"age": 400}, 401), ({"channel": "C0X"}, 403)):
        assert bot.slack.click(message, "Approve", "U0ANN", **how) == status
    for body in ("", "payload=%7B", 'payload={"type":"view_submission"}'):
        assert bot.slack.send(body) == 400
    bot.operator.deny(held.approval, by="di")
    bot.shows(message, "Denied by di.")
    assert "clicked" not in message.text


def test_a_grant_covers_later_calls(bot):
    held, message = bot.hold("fetch", {"page": 1})
    assert list(message.buttons)[2:] == ["Approve the same call for 30m"]
    bot.slack.click(message, "Approve the same call for 30m", "U0ANN")
    bot.shows(message, "granted the same call for 30m")
    again = {"conversation": held.conversation, "agent": "support", "args": {"page": 1}}
    assert bot.gate.check(Event(kind="tool_call", tool="fetch", **again)).allowed
    assert [(each.by, each.scope) for each in bot.operator.grants()] == [("ann", "call")]


def test_a_halt_is_shown_before_an_approval_is_spent_on_it(bot):
    held, message = bot.hold("refund")
    unwarned = Posted(message)
    bot.operator.halt(held.conversation, by="di", note="fraud?")
    bot.shows(message, "it is blocked for good.halted:")
    bot.slack.click(unwarned, "Approve", "U0ANN")
    bot.shows(message, "did not count: it would have been blocked")
    assert held.approval in [each.id for each in bot.operator.approvals()]
    bot.operator.resume(held.conversation)
    bot.process.wait_until(lambda: "Approve" in message.buttons, "dropping the warning", 30)

    bot.operator.halt(held.conversation, by="di")
    bot.slack.click(message, "Approve", "U0ANN")
    bot.shows(message, "blocked for good")
    bot.slack.click(message, "Approve anyway", "U0ANN")
    bot.shows(message, "Approved by ann, but blocked")


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        ([], {"NORMSTREAM_KEY": "k"}, "without NORMSTREAM_KEY"),
        ([], {"SLACK_SIGNING_SECRET": " "}, "set SLACK_SIGNING_SECRET"),
        ([], {"NORMSTREAM_SLACK_KEY": "U0ANN:" + "ab" * 32}, "normstream keys slack"),
        ([], {"NORMSTREAM_SLACK_KEY": "U0ANN:approver.YW5u.ab"}, "normstream keys slack"),
        ([], {"SLACK_BOT_TOKEN": "xoxb-old"}, "check SLACK_BOT_TOKEN"),
        (["--slack-channel", "#ops"], {}, "the channel's id"),
        (["--slack-api-url", "ftp://127.0.0.1"], {}, "https://"),
        (["--console-url", "ops"], {}, "is not an address"),
    ],
)
def test_what_stops_it_starting_is_named(bot, monkeypatch, flags, env, cause):
    monkeypatch.setattr("normstream.streams.telemetry.log_format.log_as_json", lambda level: None)
    result = CliRunner().invoke(main, [*bot.args, "--port", "0", *flags], env=bot.env | env)
    assert (result.exit_code, cause in result.output) == (2, True), result.output
