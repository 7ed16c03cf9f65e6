"""Parsers for the inputs and outputs of a span, which all formats of trace share."""

import re
from typing import Any

from normstream.importers.messages import is_message, message_parts
from normstream.importers.transcript import Part, call_part, unreadable
from normstream.importers.values import as_list, as_object, first, parsed

_MESSAGE_LIST = re.compile(r'\s*\[\s*\{\s*"(role|parts|content)"')
_CUT = "a span's messages are not valid JSON; was it cut at the exporter's limit on attributes?"


def parts_of(value: Any, role: str) -> list[Part]:
    """Reads messages. Any other value becomes one message in this role."""
    messages = as_list(listed := parsed(value))
    if isinstance(listed, str) and _MESSAGE_LIST.match(listed):
        return [unreadable(_CUT)]
    if messages and not any(map(is_message, messages)):
        messages = [{"role": role, "content": value}]
    return [part for message in messages for part in message_parts(message)]


def tool_call(tool: str, args: Any, call_id: str | None) -> Part:
    """Its `args` are None if they weren't recorded. Wrappers may log `*args, **kwargs`."""
    fields = as_object(args)
    if isinstance(fields.get("kwargs"), dict) and isinstance(fields.get("args"), list):
        positional = fields["args"]
        named = positional[0] if len(positional) == 1 else None
        if not isinstance(named, dict):
            named = {"args": positional} if positional else {}
        args = named | fields["kwargs"]
    call = call_part(tool, args, call_id)
    if args is None:
        call.args = None
    return call


def request_of(given: Any, prompts: Any = None) -> Any:
    return first(as_object(parsed(given)), "messages", "input", "prompts") or prompts or given


def response_of(result: Any) -> Any:
    response = as_object(parsed(result))
    if choices := as_list(response.get("choices")):
        return first(as_object(choices[0]), "message", "text")
    return response.get("output") or result
