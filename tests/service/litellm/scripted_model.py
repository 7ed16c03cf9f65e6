"""A scripted model on loopback that speaks Chat Completions, Messages and Responses."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel(ThreadingHTTPServer):
    """It answers with `text` and `calls`, which are (id, tool, arguments as text)."""

    text, calls = "", ()
    breaks_off = False  # a stream then ends before it says that it is complete

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        api = _APIS[self.path.partition("?")[0].rpartition("/")[2]]
        whole, events = api(self.server.text, self.server.calls)
        kind, body = "application/json", json.dumps(whole)
        if self.server.breaks_off:
            events = events[: -2 if api is _messages else -1]
        if request.get("stream"):
            kind, body = "text/event-stream", "".join(map(_frame, events))
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", len(body.encode()))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _pieces(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


def _chat(text, calls):
    head = {"id": uuid.uuid4().hex, "created": 1, "model": "gpt-4o"}
    made = [
        {"id": id, "type": "function", "function": {"name": tool, "arguments": args}}
        for id, tool, args in calls
    ]
    message = {"role": "assistant", "content": text or None, "tool_calls": made or None}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text))]
    for index, (call, (_, tool, args)) in enumerate(zip(made, calls, strict=True)):
        steps = [call | {"function": {"name": tool, "arguments": ""}}]
        steps += [{"function": {"arguments": piece}} for piece in _pieces(args)]
        deltas += [{"tool_calls": [step | {"index": index}]} for step in steps]
    choices = [*({"index": 0, "delta": delta} for delta in deltas), end | {"delta": {}}]
    whole = head | {"object": "chat.completion", "choices": [end | {"message": message}]}
    return whole, [head | {"object": "chat.completion.chunk", "choices": [c]} for c in choices]


def _messages(text, calls):
    usage, stop = {"input_tokens": 1, "output_tokens": 1}, "tool_use" if calls else "end_turn"
    head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "usage": usage}
    head |= {"model": "claude-sonnet-4-5", "content": []}
    blocks = [({"type": "text", "text": text}, {"text": ""}, "text_delta", "text", text)]
    blocks = blocks if text else []
    for id, tool, args in calls:
        block = {"type": "tool_use", "id": id, "name": tool, "input": json.loads(args)}
        blocks.append((block, {"input": {}}, "input_json_delta", "partial_json", args))
    events = [{"type": "message_start", "message": head}]
    for index, (block, blank, kind, field, body) in enumerate(blocks):
        steps = [("start", {"content_block": block | blank})]
        steps += [("delta", {"delta": {"type": kind, field: piece}}) for piece in _pieces(body)]
        for step, fields in [*steps, ("stop", {})]:
            events.append({"type": f"content_block_{step}", "index": index} | fields)
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage})
    whole = head | {"content": [block for block, *_ in blocks], "stop_reason": stop}
    return whole, [*events, {"type": "message_stop"}]


def _responses(text, calls):
    head = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "created_at": 1, "output": []}
    head |= {"model": "gpt-4o", "status": "in_progress"}
    content = [{"type": "output_text", "text": text, "annotations": []}]
    said = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    items = [(said, {"content": []}, "output_text", text)] if text else []
    for id, tool, args in calls:
        item, field, kind = {"type": "function_call"}, "arguments", "function_call_arguments"
        if tool == "apply_patch":  # a tool that takes free text
            item, field, kind = {"type": "custom_tool_call"}, "input", "custom_tool_call_input"
        item |= {"id": f"fc_{id}", "call_id": id, "name": tool, field: args}
        items.append((item, {field: ""}, kind, args))
    events = [("created", {"response": head})]
    for index, (item, blank, kind, body) in enumerate(items):
        item["status"], place = "completed", {"output_index": index}
        events.append(("output_item.added", place | {"item": item | blank}))
        within = place | {"item_id": item["id"], "content_index": 0}
        events += [(f"{kind}.delta", within | {"delta": piece}) for piece in _pieces(body)]
        events.append(("output_item.done", place | {"item": item}))
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    whole = head | {"status": "completed", "output": [item for item, *_ in items], "usage": usage}
    events.append(("completed", {"response": whole}))
    return whole, [{"type": f"response.{name}"} | fields for name, fields in events]


def _embeddings(*_):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    usage = {"prompt_tokens": 1, "total_tokens": 1}
    return {"object": "list", "model": "m", "data": data, "usage": usage}, []


_APIS = {
    "completions": _chat,
    "messages": _messages,
    "responses": _responses,
    "embeddings": _embeddings,
}
