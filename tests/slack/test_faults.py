"""The bot across restarts, with Slack failing, beside a webhook, and on Kafka."""

import asyncio
import json

import pytest

from normstream import Gate
from normstream.slack.approvers import make_key
from normstream.streams.signing import Keyring, new_key
from tests.slack.conftest import POLICY, embedded_bot, running_bot
from tests.support.cluster import Workers
from tests.support.slack import Posted
from tests.support.webhooks import receiving

pytestmark = pytest.mark.programs


def test_a_restart_posts_nothing_twice_and_catches_up(bot):
    (_, first), (answered, second) = bot.hold("refund", {"n": 1}), bot.hold("refund", {"n": 2})
    _, expiring = bot.hold("hurry")
    assert bot.process.stop() == 0
    bot.operator.approve(answered.approval, by="di")
    copy = bot.slack.messages["9" * 10] = Posted(second, ts="9" * 10, bot_id="B0OTHER")
    bot.start()
    bot.shows(second, "Approved by di.")
    bot.shows(expiring, "not approved in time")
    bot.slack.click(first, "Deny", "U0ANN")
    bot.shows(first, "Denied by ann.")
    assert ("args.n: 2" in second.text, len(bot.slack.messages)) == (True, 4)
    assert copy.buttons


def test_slack_failing_loses_and_doubles_nothing(bot):
    bot.slack.faults["chat.postMessage"] = ["ratelimited", "bad gateway", "no reply"]
    held, message = bot.hold("refund")
    bot.slack.faults["chat.update"] = ["internal_error"]
    bot.operator.deny(held.approval, by="di")
    bot.shows(message, "Denied by di.")
    assert bot.slack.about(held.approval) == [message]


def test_a_message_that_slack_finds_too_long_is_sent_shorter(bot):
    bot.slack.faults["chat.postMessage"] = ["msg_blocks_too_long"]
    _, message = bot.hold("refund", {"note": "long " * 400, "amount": 900})
    assert "args.amount: 900" in message.text
    assert "cut short" in message.buttons["Approve"]["confirm"]["text"]["text"]


def test_a_deleted_message_comes_back_at_the_next_change(bot):
    held, message = bot.hold("wire")
    del bot.slack.messages[message["ts"]]
    bot.operator.approve(held.approval, by="ann")
    bot.process.wait_until(lambda: bot.slack.about(held.approval), "posting again", 30)


def test_the_webhook_still_hears_of_a_request(bot, tmp_path, monkeypatch):
    policy = tmp_path / "policy.yaml"
    policy.write_text(POLICY.read_text() + "notify: {}\n")
    with receiving(monkeypatch) as receiver, Gate(policy, **bot.where) as gate:
        monkeypatch.setattr(bot, "gate", gate)
        held, _ = bot.hold("refund")
        body = json.loads(receiver.posts.get(timeout=30)[1])
    bot.operator.publish(POLICY)
    assert body["normstream"]["approval"]["id"] == held.approval


async def test_a_request_that_is_withdrawn_or_replaced_says_so(tmp_path):
    with embedded_bot(tmp_path) as bot:
        call = asyncio.create_task(bot.gate.tool("refund", agent="support")(asyncio.sleep)(0))
        await asyncio.to_thread(bot.process.wait_until, lambda: bot.slack.messages, "posting", 30)
        call.cancel()
        await asyncio.wait([call])
        [withdrawn] = bot.slack.messages.values()
        bot.shows(withdrawn, "It was withdrawn")

        _, first = bot.hold("refund")
        stricter = {"name": "finance", "tool": "refund", "then": "approve"}
        bot.operator.publish({"default": "allow", "rules": [stricter]})
        bot.slack.click(first, "Approve", "U0ANN")
        bot.shows(first, "there is a new request")
        [request] = bot.operator.approvals()
        bot.process.wait_until(lambda: bot.slack.about(request.id), "posting the new one", 30)
        [second] = bot.slack.about(request.id)
        assert ("finance needs 1" in second.text, "so far" in second.text) == (True, False)


def test_on_kafka_without_the_main_key(kafka, prefix):
    with (
        Workers(kafka, prefix, POLICY, partitions=2) as workers,
        running_bot({"kafka": kafka, "prefix": prefix}, workers.key) as bot,
    ):
        assert workers.key not in str(bot.env)
        held, message = bot.hold("wire")
        bot.slack.click(message, "Approve", "U0ANN")
        bot.shows(message, "Approved so far by ann.")
        bot.slack.click(message, "Approve", "U0BO")
        assert [each.by for each in bot.gate.wait(held).signoffs] == ["ann", "bo"]
        bot.shows(message, "Approved by ann, bo.")
        bot.shows(bot.hold("hurry")[1], "not approved in time")

        held, message = bot.hold("refund")
        bot.process.stop()
        bot.start(NORMSTREAM_SLACK_KEY=make_key(Keyring(new_key()), ["U0ANN=ann"]))
        bot.slack.click(message, "Approve", "U0ANN")
        bot.shows(message, "did not count")
        assert [each.id for each in bot.operator.approvals()] == [held.approval]

        workers.kill()
        bot.slack.click(message, "Deny", "U0ANN")
        bot.shows(message, "may still count")
