"""A stand-in for Slack on loopback: the four methods that the bot calls, and signed clicks."""

import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import requests
from slack_sdk.models.blocks import Block

TOKEN, SIGNING_SECRET, CHANNEL, BOT = "xoxb-for-tests", "signing secret", "C0OPS", "B0BOT"


def walk(node):
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict | list):
            yield from walk(child)


class Posted(dict):
    @property
    def text(self):
        """What a reader sees above the buttons."""
        shown = [block for block in self["blocks"] if block["type"] != "actions"]
        parts = (f"@{n['user_id']}" if "user_id" in n else n.get("text") for n in walk(shown))
        return "".join(part for part in parts if isinstance(part, str))

    @property
    def buttons(self):
        return {n["text"]["text"]: n for n in walk(self["blocks"]) if n.get("type") == "button"}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_json = "json" in self.headers.get("Content-Type", "")
        args = dict(parse_qsl(url.query)) | dict(json.loads(body) if is_json else parse_qsl(body))
        method = url.path.removeprefix("/api/")
        fault = (self.server.faults.get(method) or [None]).pop(0)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            reply = {"error": "invalid_auth"}
        elif args.get("channel", CHANNEL) != CHANNEL:
            reply = {"error": "channel_not_found"}
        elif fault in (None, "no reply"):
            reply = getattr(self.server, method.replace(".", "_"))(**args)
        else:
            reply = {"error": fault}
        if fault == "bad gateway":
            self.send_error(502)
        elif fault != "no reply":
            self.send_response(429 if fault == "ratelimited" else 200)
            self.send_header("Retry-After", "1")
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"ok": "error" not in reply, **reply}).encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


class Workspace(ThreadingHTTPServer):
    """`faults` lists, by method, what goes wrong in its next calls."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api_url, self.request_url = f"http://127.0.0.1:{self.server_port}/api/", None
        self.messages, self.faults = {}, {}
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def about(self, approval):
        return [each for each in list(self.messages.values()) if approval in json.dumps(each)]

    def click(self, message, label, member, *, secret=SIGNING_SECRET, age=0, channel=CHANNEL):
        button = message.buttons[label]
        payload = {
            "type": "block_actions",
            "user": {"id": member, "username": "ann", "name": "ann", "team_id": "T0CORP"},
            "container": {"type": "message", "message_ts": message["ts"], "channel_id": channel},
            "channel": {"id": channel, "name": "ops"},
            "message": message,
            "actions": [{key: button[key] for key in ("type", "action_id", "text", "value")}],
        }
        return self.send(urlencode({"payload": json.dumps(payload)}), secret, age)

    def send(self, body, secret=SIGNING_SECRET, age=0):
        now = str(int(time.time() - age))
        signature = hmac.digest(secret.encode(), f"v0:{now}:{body}".encode(), "sha256").hex()
        headers = {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": f"v0={signature}"}
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        return requests.post(self.request_url, body, headers=headers, timeout=3).status_code

    def auth_test(self):
        return {"team_id": "T0CORP", "user_id": "U0BOT", "bot_id": BOT}

    def chat_postMessage(self, channel, text, blocks, unfurl_links, unfurl_media):
        assert (unfurl_links, unfurl_media) == (False, False)
        ts = f"{time.time():.6f}"
        self.messages[ts] = Posted(type="message", bot_id=BOT, ts=ts, **_content(text, blocks))
        return {"channel": channel, "ts": ts}

    def chat_update(self, channel, ts, text, blocks):
        if ts not in self.messages:
            return {"error": "message_not_found"}
        self.messages[ts].update(_content(text, blocks))
        return {"channel": channel, "ts": ts}

    def conversations_history(self, channel, oldest, limit, cursor="0"):
        """Newest first, in pages of two."""
        found = [each for ts, each in reversed(self.messages.items()) if float(ts) > float(oldest)]
        end = int(cursor) + 2
        more = {"response_metadata": {"next_cursor": str(end)}} if end < len(found) else {}
        return {"messages": found[end - 2 : end], "has_more": bool(more), **more}


def _content(text, blocks):
    """The SDK's models know Slack's limits. Slack gives each block an id."""
    checked = [Block.parse(block).to_dict() for block in blocks]
    return {"text": text, "blocks": [{"block_id": f"b{n}", **b} for n, b in enumerate(checked)]}
