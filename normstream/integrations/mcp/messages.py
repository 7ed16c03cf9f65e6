"""JSON-RPC parsing. The server is sent the parsed message, so it reads what the gate read."""

import json
from codecs import BOM_UTF8
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec

from normstream.schemas.json_values import decode_strictly

Message = dict[str, Any]
RequestId = str | int

MAX_MESSAGE_BYTES = 64_000_000
TOO_LONG = "a message is over the limit of 64 MB"
CALL = "tools/call"
CANCELLED = "notifications/cancelled"
PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32602, -32603
METHOD_NOT_FOUND = -32601
_ENVELOPE = ("jsonrpc", "id", "method", "params", "result", "error")
# JSON allows these in a string, but some readers end a line at them.
_LINE_ENDS = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"}


class NotRun(Exception):
    """Refuses a call before the gate is asked about it. The text is for the model."""


def read_strictly(line: bytes) -> Any:
    """Raises ValueError for what is not JSON, and for JSON that parsers disagree on."""
    try:
        return decode_strictly(line.removeprefix(BOM_UTF8).decode())
    except RecursionError:
        raise ValueError("the message is nested too deeply") from None


def read_leniently(data: bytes) -> list[Message]:
    """The messages in a line from the server; none if it holds something else."""
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError):
        try:  # slower, but it takes what some servers write, such as NaN or half a surrogate pair
            value = json.loads(data.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError):
            return []
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict) and "jsonrpc" in each]


def write(message: Any) -> bytes:
    """ASCII alone, so that a server reads what the gate read, whatever encoding it assumes."""
    with suppress(UnicodeError):
        if (data := msgspec.json.encode(message)).isascii():
            return data + b"\n"
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def write_utf8(message: Any) -> bytes:
    """For the client. Escaping all of a long result would take ten times as long."""
    try:
        data = msgspec.json.encode(message)
    except UnicodeError:  # half a surrogate pair
        return write(message)
    for line_end, escaped in _LINE_ENDS.items():
        if line_end[-1] in data:  # one byte is far quicker to look for
            data = data.replace(line_end, escaped)
    return data + b"\n"


def id_of(message: Any, key: str = "id") -> RequestId | None:
    value = message.get(key) if isinstance(message, dict) else None
    return value if type(value) in (str, int) else None


def part(message: Any, *keys: str) -> Message:
    """The object under these keys, or an empty one."""
    for key in keys:
        message = message.get(key) if isinstance(message, dict) else None
    return message if isinstance(message, dict) else {}


def fault_in(message: Any) -> str | None:
    """Why a client's message may not be passed on."""
    if not isinstance(message, dict):
        return "a message is one JSON object"
    if twin := lookalike(message, _ENVELOPE):
        return twin
    method = message.get("method")
    if "method" not in message:
        return None if "result" in message or "error" in message else "'method' is missing"
    if not isinstance(method, str) or not method.isprintable():
        return "'method' must be a name"
    if method != CALL and method.strip().casefold() == CALL:
        return f"write the method as {CALL}"
    if id_of(message) is None and ("id" in message or method == CALL):
        return "a request needs an 'id' that is a string or an integer"
    return None


def lookalike(fields: Collection[str], names: Collection[str]) -> str | None:
    """Some servers ignore a key's case, and would read the one that wasn't checked."""
    if (keys := "".join([*fields, *names])) == keys.casefold():  # the usual case
        return None
    folded = {name.casefold(): name for name in names}
    for key in fields:
        if (name := folded.get(key.casefold(), key)) != key:
            return f"the key {key[:80]!r} could be taken for {name[:80]!r}"
    return None


def error_reply(request: RequestId | None, code: int, text: str) -> Message:
    error = {"code": code, "message": f"normstream: {text}"}
    return {"jsonrpc": "2.0", "id": request, "error": error}


def tool_error(text: str) -> Message:
    """A result that the model reads, so that the run can go on."""
    content = [{"type": "text", "text": text}]
    return {"content": content, "isError": True, "resultType": "complete"}
