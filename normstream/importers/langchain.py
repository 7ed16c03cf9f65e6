"""LangChain importer: its message objects, as they are saved to a file or put in a trace."""

from typing import Any

from normstream.importers.values import Json, as_list, as_object, first_text

_ROLES = {"human": "user", "ai": "assistant"} | {
    role: role for role in ("user", "assistant", "system", "tool", "function")
}
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")


def is_saved(value: Any) -> bool:
    """Whether `model_dump`, `messages_to_dict` or `dumpd` wrote this message.

    A `type` alone doesn't tell, since other logs have lines of the type `user` or `system` too.
    """
    fields = as_object(value)
    if fields.get("type") == "constructor":
        return "content" in as_object(fields.get("kwargs"))
    body = fields if "content" in fields else as_object(fields.get("data"))
    return "content" in body and "additional_kwargs" in body


def chat_message(saved: Any) -> Json:
    """A saved message as a chat log has it, with its tokens and its model."""
    message = as_object(with_role(saved))
    model = first_text(as_object(message.get("response_metadata")), "model_name", "model")
    return {"usage": message.get("usage_metadata"), "model": model} | message


def with_role(value: Any) -> Any:
    """Any of LangChain's forms of a message, as one with a role."""
    if isinstance(value, list) and len(value) == 2 and value[0] in tuple(_ROLES):
        return {"role": _ROLES[value[0]], "content": value[1]}
    fields = as_object(value)
    kind = first_text(fields, "type") or ""
    if kind == "constructor":
        path = as_list(fields.get("id"))  # of its class
        kind, fields = str(path[-1]) if path else "", as_object(fields.get("kwargs"))
    elif "content" not in fields and (kind in _ROLES or is_saved(fields)):
        fields = as_object(fields.get("data"))
    role = fields.get("role") or _ROLES.get(kind.lower().partition("message")[0])
    if role is None or not {"content", "tool_calls"} & set(fields):
        return value
    extra = as_object(fields.get("additional_kwargs"))
    calls = fields.get("tool_calls") or extra.get("tool_calls")
    content = fields.get("content")
    if calls and isinstance(content, list):  # the provider's own blocks repeat the calls
        content = [block for block in content if as_object(block).get("type") not in _CALL_BLOCKS]
    return fields | {"role": role, "content": content, "tool_calls": calls}
