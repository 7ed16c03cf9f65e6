"""Chat importer: finds lists of messages in a log, and makes conversations of them.

A list may be bare, a field of an object, a request with its response, or one message a line.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from normstream.client.replay import Item
from normstream.importers import langchain
from normstream.importers.authorship import RUNTIME, is_sub_agents
from normstream.importers.documents import Document
from normstream.importers.messages import is_message, message_parts, time_of
from normstream.importers.transcript import Part, Source, Transcript, left_out, stamp_parts
from normstream.importers.values import (
    Json,
    api_usage,
    as_list,
    as_object,
    first,
    first_text,
    parsed,
)
from normstream.schemas.event import USER
from normstream.schemas.json_values import digest

_LISTS = ("messages", "chat_history", "history", "traj", "trajectory", "transcript")
_MORE_LISTS = ("conversation", "message_thread", "input", "items", "data")
_WRAPPERS = ("request", "body", "params", "kwargs", "task_result", "result", "llm_context")
_SESSION = ("conversation_id", "session_id", "sessionId", "thread_id")
_COLLECTIONS = ("conversations", "runs", "results", "simulations", "sessions", "data")
_SAMPLED = 50


class Dialect(NamedTuple):
    """How to recognise a format's messages, and how to read a list of them."""

    is_message: Callable[[Any], bool]
    parts: Callable[[list[Any], Source], list[Part]]
    narrow: Callable[[Any], Any] = lambda value: value  # selects the part with messages

    def messages(self, value: Any, depth: int = 3) -> list[Any] | None:
        """The list of messages that a value is or holds."""
        value = self.narrow(value)
        if isinstance(value, list):
            found = any(self.is_message(_unwrapped(each)) for each in value[:_SAMPLED])
            return value if found else None
        if isinstance(value, dict) and depth:
            for key in _LISTS + _MORE_LISTS + _WRAPPERS:
                if inner := self.messages(parsed(value.get(key)), depth - 1):
                    return inner
        return None

    def sample(self, value: Any) -> list[Any]:
        """The first messages of the first conversation."""
        for each in self.conversations(value):
            if found := self.messages(each) or _answers(each):
                return [_unwrapped(message) for message in found[:_SAMPLED]]
            if self.is_message(_unwrapped(each)):
                return [_unwrapped(each)]
        return []

    def conversations(self, value: Any) -> list[Any]:
        if self.messages(value) is not None:
            return [value]
        if isinstance(value, list):
            return value
        held = first(as_object(value), *_COLLECTIONS)
        return held if isinstance(held, list) and held else [value]

    def read(self, documents: Iterable[Document], source: Source) -> Iterator[Item]:
        threads = _Threads(source)
        loose: dict[str | None, tuple[int, list[Any]]] = {}
        for line, document, _ in documents:
            for value in self.conversations(document):
                messages, answers = self.messages(value), _answers(value)
                fields = as_object(value)
                session = first_text(fields, *_SESSION)
                if messages is None and self.is_message(_unwrapped(value)):
                    loose.setdefault(session, (line, []))[1].append(value)
                elif messages or answers:
                    said = [*(messages or _prompt(fields)), *answers]
                    parts = self.parts([_unwrapped(message) for message in said], source)
                    stamp_parts(parts, None, time_of(fields))
                    yield from threads.add(session, parts, line, is_request=bool(answers))
                elif _is_bookkeeping(value):
                    source.left_out[_BOOKKEEPING] += 1
                else:
                    yield source.refuse(line, "there are no messages here")
        for session, (line, values) in loose.items():
            parts = self.parts([_unwrapped(value) for value in values], source)
            yield from threads.add(session, parts, line, is_request=False)


@dataclass
class _Threads:
    """Joins requests into conversations: one that extends an earlier history continues it."""

    source: Source
    _named: dict[str, Transcript] = field(default_factory=dict)
    _ends: dict[str, Transcript] = field(default_factory=dict)  # by the digest of the history

    def add(
        self, session: str | None, parts: list[Part], line: int, *, is_request: bool
    ) -> Iterator[Item]:
        if session is None and not is_request:
            return self.source.transcript().items(parts, line)
        so_far, known, start = ascii(session), None, 0
        last = max((index for index, part in enumerate(parts) if part.is_event), default=0)
        for index, part in enumerate(parts):
            if part.is_event:
                so_far = digest(f"{so_far}{part.fingerprint()}".encode())
                if index < last and so_far in self._ends:
                    known, start = so_far, index + 1
        if known is not None:
            transcript = self._ends.pop(known)
        else:
            transcript = self._named.get(session or "") or self.source.transcript(session)
        if session is not None:
            self._named[session] = transcript
        self._ends[so_far] = transcript
        return transcript.items(parts[start:], line)


_BOOKKEEPING = "records that are not messages"


def _is_bookkeeping(value: Any) -> bool:
    """Session logs have typed lines, such as summaries, between their messages."""
    fields = as_object(value)
    return isinstance(fields.get("type"), str) and not {"role", "message", "source"} & set(fields)


def _unwrapped(value: Any) -> Any:
    """Session logs put each message in an envelope, with its time."""
    fields = as_object(value)
    inner = first(fields, "message", "payload", "raw_item", "config")
    if isinstance(inner, dict) and "role" not in fields:
        return {"timestamp": first(fields, "timestamp", "created_at"), "envelope": fields} | inner
    return value


def _prompt(fields: Json) -> list[Json]:
    text = (as_object(fields.get("request")) or fields).get("input")
    return [{"role": "user", "content": text}] if isinstance(text, str) else []


def _answers(value: Any) -> list[Any]:
    """The messages of the response that a record is or holds, the first with its usage."""
    fields = as_object(value)
    response = as_object(parsed(first(fields, "response", "completion")))
    response = as_object(response.get("body")) or response or fields
    if choices := as_list(response.get("choices")):
        answers = [as_object(choices[0]).get("message")]
    elif response is not fields and is_message(response):
        answers = [response]
    else:
        answers = as_list(response.get("output"))
    if not any(map(is_message, answers)):
        return []
    counted = next((a for a in answers if as_object(a).get("type") != "reasoning"), None)
    time, used = first(response, "created", "created_at"), response.get("usage")
    about = {"created": time, "model": response.get("model")}
    return [about | {"usage": used if a is counted else None} | as_object(a) for a in answers]


def role_parts(messages: list[Any], source: Source) -> list[Part]:
    """A chat between the user and one assistant, or several that have names."""
    parts: list[Part] = []
    responses: set[str] = set()
    for message in messages:
        if langchain.is_saved(message):
            message = langchain.chat_message(message)
        elif not is_message(message) and _is_bookkeeping(message):
            parts.append(left_out(_BOOKKEEPING))
            continue
        fields = as_object(message)
        # A response that is logged block by block has its usage in every one.
        response = first_text(fields, "id") if api_usage(fields.get("usage")) else None
        read = message_parts(fields | {"usage": None} if response in responses else message)
        if response and any(part.usage for part in read):
            responses.add(response)
        if is_sub_agents(fields):
            # The log doesn't name the sub-agent, so it goes by its parent's name.
            for part in read:
                if part.kind == "message":
                    part.agent = RUNTIME if part.agent == RUNTIME else source.agent
                    part.to = source.agent
        parts += read
    said = (part for part in parts if part.kind in ("message", "tool_call"))
    speakers = {part.agent or source.agent for part in said} - {USER, RUNTIME}
    only = next(iter(speakers), source.agent) if len(speakers) < 2 else None
    for part in parts:
        if part.kind == "message" and part.to is None:
            part.to = only if part.agent in (USER, RUNTIME) else USER
            if part.agent == USER and part.named in speakers:  # one agent's words, shown to another
                part.agent, part.to = part.named, None
    return parts


CHAT = Dialect(lambda value: is_message(value) or langchain.is_saved(value), role_parts)


def recognises(value: Any) -> bool:
    return bool(CHAT.sample(value))
