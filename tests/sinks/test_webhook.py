import asyncio
import base64
import hmac
import json
import subprocess
import sys

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from normstream import Event, Gate
from normstream.schemas.errors import Unavailable
from normstream.sinks.webhook import deliver
from tests.support.webhooks import receiving

POLICY = {
    "normstream": 1,
    "default": "approve",
    "notify": {},
    "rules": [{"name": "odd", "tool": "discount", "then": "escalate", "to": "lead"}],
}


@pytest.fixture
def receiver(monkeypatch):
    with receiving(monkeypatch) as server:
        yield server


def call(tool, **args):
    return Event(conversation="c", kind="tool_call", agent="bot", tool=tool, args=args)


def test_an_approval_is_announced_signed_redacted_and_as_plain_text(receiver):
    receiver.statuses += [503]
    with Gate(POLICY, log=None) as gate:
        held = gate.check(call("pay", password="hunter2", memo="<!channel> & <http://x|click>"))
        (first, _), (headers, body) = receiver.posts.get(timeout=30), receiver.posts.get(timeout=30)
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(hmac.digest(b"shared secret", signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{expected}"
    assert first["webhook-id"] == headers["webhook-id"] == held.approval
    assert b"hunter2" not in body
    text = json.loads(body)["text"]
    assert "&lt;!channel&gt; &amp; &lt;http" in text
    assert f"normstream approvals show {held.approval}" in text


@pytest.mark.parametrize("action", ["approve", "escalate"])
def test_a_secret_that_a_reason_quotes_is_not_announced(receiver, action):
    tries = {"name": "tries", "use": "limit", "max": 0, "per": ["conversation", "args.password"]}
    policy = POLICY | {"default": "allow", "norms": [tries | {"then": action}]}
    with Gate(policy, log=None) as gate:
        gate.check(call("log_in", password="Hunter2"))
        _, body = receiver.posts.get(timeout=30)
    assert b"hunter2" not in body.lower() and b"calls for [password]" in body


@pytest.mark.parametrize("tool", ["pay", "discount"])
def test_a_password_that_another_argument_repeats_is_not_announced(receiver, tool):
    with Gate(POLICY, log=None) as gate:
        gate.check(call(tool, password="hunter2", steps=[{"run": "login hunter2 now"}]))
        _, body = receiver.posts.get(timeout=30)
    assert b"hunter2" not in body
    assert body.count(b"login [password:") == 2  # in the text, and in the event


def test_an_escalation_is_announced_by_a_script_that_ends_at_once(receiver):
    script = (
        f"from normstream import Gate\ngate = Gate({POLICY}, log=None)\n"
        "gate.tool('discount')(lambda: None)()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    body = json.loads(receiver.posts.get_nowait()[1])
    assert body["text"].startswith("Escalation for lead")
    assert body["normstream"]["decision"]["verdict"] == "allow"


def test_a_refusal_is_logged_without_the_address_and_not_retried(receiver, caplog):
    receiver.statuses += [404]
    with Gate(POLICY, log=None) as gate:
        assert gate.check(call("discount")).allowed
    assert receiver.posts.qsize() == 1
    assert ("status 404" in caplog.text, "/hook" in caplog.text) == (True, False)


@pytest.mark.parametrize("padding", ["=", ""])
def test_the_standard_webhooks_library_verifies_it_with_the_same_secret(
    receiver, monkeypatch, padding
):
    secret = "whsec_" + base64.b64encode(bytes(range(224, 256))).decode().rstrip("=") + padding
    monkeypatch.setenv("NORMSTREAM_WEBHOOK_SECRET", secret)
    with Gate(POLICY, log=None) as gate:
        held = gate.check(call("pay", to="José"))
        headers, body = receiver.posts.get(timeout=30)
    news = Webhook(secret).verify(body, dict(headers))
    assert news["normstream"]["approval"]["id"] == held.approval
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body.replace(b"pay", b"buy"), dict(headers))


@pytest.mark.parametrize("secret", ["whsec_", "whsec_abcde", "whsec_é"])
def test_a_malformed_secret_is_named_and_nothing_is_sent(receiver, monkeypatch, secret):
    monkeypatch.setenv("NORMSTREAM_WEBHOOK_SECRET", secret)
    notify = {"url_env": "NORMSTREAM_WEBHOOK_URL", "secret_env": "NORMSTREAM_WEBHOOK_SECRET"}
    with pytest.raises(Unavailable, match="NORMSTREAM_WEBHOOK_SECRET starts with whsec_"):
        asyncio.run(deliver({"notify": notify}))
    assert receiver.posts.empty()
