"""Message extraction from LangGraph's states, updates and commands, whatever their shape."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    convert_to_messages,
)
from langgraph.types import Command, Overwrite, Send
from pydantic import BaseModel

from normstream.integrations.hook import tokens
from normstream.schemas.event import Usage


def history(state: Any, key: str = "messages") -> list[BaseMessage]:
    """The messages of a state."""
    if isinstance(state, Mapping):
        return _converted(state.get(key))
    return _converted(state if isinstance(state, list) else getattr(state, key, None))


def written(output: Any, key: str = "messages") -> list[BaseMessage]:
    """Every message that a node's or tool's output writes or sends, under any key."""
    return [each for each in _written(output, key) if not isinstance(each, RemoveMessage)]


def normalize(output: Any) -> None:
    """Turns an output's shorthand for human messages into objects, so that they can be marked."""
    for update in _updates(output):
        given = update.get("messages") if isinstance(update, dict) else None
        if not _is_overwrite(given) and any(map(is_human, messages := _converted(given))):
            update["messages"] = messages
        for message in _written(update, "messages"):
            if is_human(message) and message.id is None:
                message.id = str(uuid4())


def structured_response(output: Any, state: Any) -> Any:
    """The structured answer that a node's output adds to the state, if any."""
    key = "structured_response"
    answers = (value for each in _updates(output) for name, value in fields_of(each) if name == key)
    earlier = dict(fields_of(state)).get(key)
    return next((answer for answer in answers if answer is not earlier), None)


def targets(output: Any) -> Iterator[str | Send]:
    """Where an output's commands go next."""
    for each in output if isinstance(output, list | tuple) else [output]:
        goto = each.goto if isinstance(each, Command) else each if isinstance(each, Send) else ()
        yield from [goto] if isinstance(goto, str | Send) else goto


def unanswered(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The human messages since a model or a tool last spoke."""
    start = len(messages)
    while start and not isinstance(messages[start - 1], AIMessage | ToolMessage):
        start -= 1
    return [message for message in messages[start:] if is_human(message)]


def is_human(message: BaseMessage) -> bool:
    if isinstance(message, ChatMessage):
        return message.role in ("user", "human")
    return isinstance(message, HumanMessage)


def text_of(message: BaseMessage) -> str:
    """A message's words, with those of any text documents attached to it."""
    text = str(message.text)
    if isinstance(message.content, str):
        return text
    attached = (b.get("text") for b in message.content_blocks if b["type"] == "text-plain")
    return "\n".join(filter(None, (text, *attached)))


def set_text(message: BaseMessage, text: str) -> None:
    """Replaces all that `text_of` reads. In place, since parent graphs hold the same object."""
    if isinstance(message.content, str):
        message.content = text
        return
    places = [n for n, block in enumerate(message.content) if _has_words(block)]
    blocks = [block for block in message.content if not _has_words(block)]
    blocks.insert(places[0] if places else 0, {"type": "text", "text": text})
    message.content = blocks


def with_message_objects(update: Any) -> Any:
    """A node's update with message objects in place of shorthand, so that they can be masked."""
    if isinstance(update, dict) and "messages" in update and not _is_overwrite(update["messages"]):
        return {**update, "messages": history(update)}
    return update


def _has_words(block: Any) -> bool:
    return bool(text_of(HumanMessage([block])))


def usage_of(message: BaseMessage, asked: str | None) -> Usage | None:
    """`asked` is the model's name in the request, for a provider whose reply names none."""
    used = message.usage_metadata if isinstance(message, AIMessage) else None
    if not used:
        return None
    about, cached = message.response_metadata, used.get("input_token_details", {})
    return tokens(
        used["input_tokens"],
        used["output_tokens"],
        about.get("model_name") or about.get("model") or asked,
        cache_read=cached.get("cache_read"),
        cache_write=cached.get("cache_creation"),
    )


def fields_of(update: Any) -> Sequence[tuple[str, Any]]:
    """The keys that an update writes, with their values."""
    if isinstance(update, Mapping):
        return list(update.items())
    if isinstance(update, BaseModel):
        return [(name, getattr(update, name)) for name in type(update).model_fields]
    if is_dataclass(update):
        return [(each.name, getattr(update, each.name)) for each in fields(update)]
    return []


def _updates(output: Any) -> Iterator[Any]:
    if isinstance(output, Command):
        pairs = output.update
        if isinstance(pairs, list | tuple) and all(isinstance(each, tuple) for each in pairs):
            yield from ({key: value} for key, value in pairs)
        else:
            yield output.update
        yield from (target.arg for target in targets(output) if isinstance(target, Send))
    elif isinstance(output, Send):
        yield output.arg
    elif isinstance(output, list | tuple) and any(isinstance(o, Command | Send) for o in output):
        for each in output:
            yield from _updates(each)
    else:
        yield output


def _written(output: Any, key: str) -> Iterator[BaseMessage]:
    for update in _updates(output):
        if isinstance(update, BaseMessage):
            yield update
        elif isinstance(update, list):
            yield from _converted(update) if update is output else _objects(update)
        else:
            for name, value in fields_of(update):
                yield from _converted(value) if name == key else _objects(value)


def _objects(value: Any) -> list[BaseMessage]:
    return [each for each in _listed(value) if isinstance(each, BaseMessage)]


def _converted(value: Any) -> list[BaseMessage]:
    found = _listed(value)
    if all(issubclass(kind, BaseMessage) for kind in set(map(type, found))):
        return found
    return list(convert_to_messages(found))


def _is_overwrite(value: Any) -> bool:
    return isinstance(value, Overwrite) or (isinstance(value, dict) and "__overwrite__" in value)


def _listed(value: Any) -> list[Any]:
    if _is_overwrite(value):
        value = value.value if isinstance(value, Overwrite) else value["__overwrite__"]
    if isinstance(value, list):
        return value
    # A tuple is one message, as (role, content), or else several.
    if isinstance(value, tuple) and not (value and isinstance(value[0], str)):
        return list(value)
    return [] if value is None else [value]
