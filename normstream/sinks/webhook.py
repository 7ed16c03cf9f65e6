"""Webhook for approvals and escalations, signed to Standard Webhooks. Slack accepts it."""

import asyncio
import hmac
import logging
import os
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from html import escape
from typing import Any

import aiohttp

from normstream.evaluators.reasons import stored_reason
from normstream.schemas.errors import Unavailable
from normstream.schemas.event import as_text
from normstream.schemas.json_values import encode
from normstream.sinks.redaction import Redactor

_MAX_BACKOFF = 60.0
_RETRYABLE = (408, 425, 429)
_SHOWN = 1500  # characters of the event in the text
_LARGEST_EVENT = 20_000  # bytes; of a larger event, the receiver gets only the excerpt
_PREFIX = "whsec_"
_UNKEYED = os.urandom(32)

logger = logging.getLogger("normstream")


async def deliver(notification: dict[str, Any]) -> None:
    """Retries until the receiver accepts it or refuses it permanently, or until cancelled."""
    settings = notification["notify"]
    url, secret = os.environ.get(settings["url_env"]), os.environ.get(settings["secret_env"], "")
    try:
        if not url:
            raise Unavailable(f"the variable {settings['url_env']} holds no webhook address")
        key = _key_of(secret, settings["secret_env"])
        await _post(
            url, notification["id"], _body(notification, Redactor(secret.encode() or _UNKEYED)), key
        )
    except Unavailable as error:
        logger.error("an announcement was not delivered: %s", error)
        raise


def _key_of(secret: str, variable: str) -> bytes:
    """Standard Webhooks writes a key as `whsec_` and Base64, with or without padding."""
    if not secret.startswith(_PREFIX):
        return secret.encode()
    with suppress(ValueError):
        if key := b64decode(secret.removeprefix(_PREFIX) + "=="):
            return key
    raise Unavailable(f"the variable {variable} starts with {_PREFIX}, but the rest is not Base64")


def _signature(key: bytes, id: str, timestamp: str, body: bytes) -> str:
    mac = hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{b64encode(mac).decode()}"


async def _post(url: str, id: str, body: bytes, key: bytes) -> None:
    backoff = 0.5
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), trust_env=True) as session:
        while True:
            now = str(int(time.time()))
            headers = {"content-type": "application/json", "webhook-id": id}
            headers["webhook-timestamp"] = now
            if key:
                headers["webhook-signature"] = _signature(key, id, now, body)
            # The address is itself a secret, so no error's own text is passed on.
            try:
                async with session.post(
                    url, data=body, headers=headers, allow_redirects=False
                ) as r:
                    cause = f"status {r.status}"
                    if r.status < 300:
                        return
                    if r.status < 500 and r.status not in _RETRYABLE:
                        raise Unavailable(f"the webhook refused it with {cause}")
            except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
                raise Unavailable("the webhook's address is not an http or https URL") from None
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = type(error).__name__
            logger.warning("the webhook failed with %s; trying again in %g s", cause, backoff)
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _MAX_BACKOFF)


def _body(notification: dict[str, Any], redacted: Redactor) -> bytes:
    facts = redacted({key: value for key, value in notification.items() if key != "notify"})
    is_approval = facts["type"] == "approval"
    subject = "approval" if is_approval else "decision"
    original = (notification["approval"] if is_approval else notification)["event"]
    # An announcement that release 0.2.0 left waiting may quote a secret.
    reasoned = [
        finding | {"reason": stored_reason(finding["reason"], original)}
        for finding in facts[subject]["findings"]
    ]
    about = facts[subject] = facts[subject] | {"findings": reasoned}
    event = about["event"] if is_approval else facts["event"]
    what = as_text(event.get("args") or event.get("content"))[:_SHOWN]
    findings = [finding for finding in about["findings"] if not finding["observed"]]
    supervisors = ", ".join(dict.fromkeys(f["to"] for f in findings if f["to"]))
    lines = [
        ("Approval needed" if is_approval else "Escalation")
        + (f" for {supervisors}" if supervisors else ""),
        f"{event['agent']} in {event['conversation']}: {event.get('tool') or 'message'} {what}",
        *(f"{finding['rule']}: {finding['reason']}" for finding in findings),
    ]
    if is_approval:
        lines.append(f"Answer by {about['expires']}: normstream approvals show {about['id']}")
    if len(encode(event)) > _LARGEST_EVENT:
        event = {key: event[key] for key in ("id", "conversation", "kind", "agent")}
    facts = facts | ({"approval": about | {"event": event}} if is_approval else {"event": event})
    # Each line is escaped and flattened, so an agent's text can't add mentions, links or lines.
    text = "\n".join(escape(" ".join(line.split()), quote=False) for line in lines)
    return encode({"text": text, "mrkdwn": False, "unfurl_links": False, "normstream": facts})
