"""A loopback server that answers as Anthropic's Messages and OpenAI's Chat Completions APIs do.

with LLMServer(lambda request: Reply.verdict("refund" in request.user)) as server:
    policy = {..., "judge": server.judge("anthropic")}
"""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROVIDERS = ("anthropic", "openai")
_PATHS = {"/v1/messages": "anthropic", "/v1/chat/completions": "openai"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass
class Request:
    provider: str
    headers: dict
    body: dict

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers["authorization"].split()[-1]

    @property
    def system(self):
        return self.body.get("system") or self.body["messages"][0]["content"]

    @property
    def user(self):
        return self.body["messages"][-1]["content"]

    @property
    def schema(self):
        if self.provider == "anthropic":
            return self.body.get("output_config", {}).get("format", {}).get("schema")
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")


@dataclass
class Reply:
    text: str = ""  # of the model, or of the error when `status` is not 200
    status: int = 200
    ending: str = "done"  # or "cut off", or "refused"
    tokens: tuple = (100, 20)
    raw: bytes | None = None  # a whole body, as a broken server might send
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})  # of an error
    lost: bool = False  # the connection closes with no reply
    cached: int = 0  # input tokens that Anthropic's API counts apart
    held_until: threading.Event | None = field(default=None, repr=False)

    @classmethod
    def verdict(cls, violated, reason="the judge says so", **more):
        return cls(json.dumps({"reason": reason, "violated": violated}), **more)


class LLMServer:
    """Replies with what is in `queue`, and then with what `respond` returns for the request."""

    def __init__(self, respond=lambda request: Reply.verdict(False)):
        self.respond = respond
        self.queue = deque()
        self.requests = []
        self.at_once = self.most_at_once = 0
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def judge(self, provider="anthropic", **settings):
        """The `judge` section of a policy that uses this server."""
        url = self.url if provider == "anthropic" else f"{self.url}/v1"
        return {"provider": provider, "model": "small", "base_url": url, "retries": 0} | settings


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(_PATHS.get(self.path, "openai"), headers, body)
        with server.lock:
            server.requests.append(request)
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
            reply = _mistake(self.path, request) or (server.queue and server.queue.popleft())
        reply = reply or server.respond(request)
        while reply.held_until and not (reply.held_until.wait(0.01) or server.closing.is_set()):
            pass
        with server.lock:
            server.at_once -= 1
        if reply.lost:
            return
        data = reply.raw if reply.raw is not None else json.dumps(_body(request, reply)).encode()
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(reply.status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            for name, value in reply.headers.items() if reply.status != 200 else ():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *args):
        pass


def _mistake(path, request):
    """The error that the real service would give for a request that breaks its rules."""
    if path not in _PATHS:
        return Reply("unknown path", 404)
    anthropic = request.provider == "anthropic"
    if not ("authorization" in request.headers or (anthropic and "x-api-key" in request.headers)):
        return Reply("no API key", 401)
    if not {"model", "messages", *["max_tokens"] * anthropic} <= request.body.keys():
        return Reply("a required field is missing", 400)
    if anthropic and any(turn["role"] == "system" for turn in request.body["messages"]):
        return Reply("system is a top-level parameter", 400)
    if schema := request.schema:
        closed = schema.get("additionalProperties") is False
        if not closed or set(schema["required"]) != set(schema["properties"]):
            return Reply("a schema must be closed, and require every property", 400)
    return None


def _body(request, reply):
    if reply.status != 200:
        error = {"type": _ERROR_TYPES.get(reply.status, "api_error"), "message": reply.text}
        return {"type": "error", "error": error}
    sent, received = reply.tokens
    if request.provider == "anthropic":
        stops = {"done": "end_turn", "cut off": "max_tokens", "refused": "refusal"}
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": [{"type": "text", "text": reply.text}],
            "stop_reason": stops.get(reply.ending, reply.ending),
            "stop_sequence": None,
            "usage": {
                "input_tokens": sent - reply.cached,
                "cache_read_input_tokens": reply.cached,
                "output_tokens": received,
            },
        }
    stops = {"done": "stop", "cut off": "length", "refused": "stop"}
    message = {"role": "assistant", "content": reply.text, "refusal": None}
    if reply.ending == "refused":
        message |= {"content": None, "refusal": "I can't help with that."}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": request.body["model"],
        "choices": [
            {"index": 0, "message": message, "finish_reason": stops.get(reply.ending, reply.ending)}
        ],
        "usage": {
            "prompt_tokens": sent,
            "completion_tokens": received,
            "total_tokens": sent + received,
        },
    }
