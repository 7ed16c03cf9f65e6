"""A request's message history: its events with their ids, and the messages that replace some."""

from collections import Counter
from dataclasses import dataclass

from normstream.importers.authorship import RUNTIME
from normstream.importers.content import is_media, text_of
from normstream.importers.messages import MODELS, message_parts, role_of
from normstream.importers.transcript import OpenCalls, Part
from normstream.importers.values import Json, as_list
from normstream.schemas.event import USER, as_text
from normstream.schemas.json_values import digest
from normstream.service.litellm.payloads import GuardrailReply, GuardrailRequest, Refused


@dataclass
class Entry:
    """A prompt or a result. Its id is the same each time that a history repeats it."""

    id: str
    part: Part
    row: int
    replacement: str | None = None
    is_withheld: bool = False


class History:
    """The model's own turns make no entries, since they were decided as responses."""

    def __init__(self, body: GuardrailRequest) -> None:
        self._is_chat = bool(body.structured_messages)
        self._texts = body.texts or []
        self._rows = body.structured_messages or [
            {"role": "user", "content": text} for text in self._texts
        ]
        self.entries: list[Entry] = []
        self._turn_starts = 0
        calls, seen = OpenCalls(), Counter[str]()
        for row, message in enumerate(self._rows):
            is_models = role_of(message) in MODELS
            for part in message_parts(message):
                if part.kind == "unreadable" and not is_models:
                    raise Refused(f"message {row + 1} can't be read: {part.content}")
                if part.kind == "tool_call":
                    calls.add(part)
                elif part.kind == "tool_result" or (part.kind == "message" and not is_models):
                    self._add(part, row, calls, seen)
            # A last message of the model's is only the start that the client gives its reply.
            if is_models and row < len(self._rows) - 1:
                self._turn_starts = row + 1

    @property
    def opening(self) -> str:
        """System prompts count only where there is nothing else, since many hold the time."""
        return self.entries[0].id if self.entries else "".join(self._texts[:1])

    def is_current(self, entry: Entry) -> bool:
        """Whether the model has yet to answer it."""
        return entry.row >= self._turn_starts

    def is_question(self, entry: Entry) -> bool:
        """Whether it is in the last message, and no result. Without it there is nothing to ask."""
        is_last = entry.row == self.entries[-1].row and self.is_current(entry)
        return entry.part.kind == "message" and (is_last or not self._is_chat)

    def reply(self) -> GuardrailReply:
        changed: dict[int, list[Entry]] = {
            entry.row: [] for entry in self.entries if entry.replacement is not None
        }
        if not changed:
            return GuardrailReply(action="NONE")
        for entry in self.entries:
            changed.get(entry.row, []).append(entry)
        rows = [
            _rewritten(message, changed[row]) if row in changed else message
            for row, message in enumerate(self._rows)
        ]
        if self._is_chat:  # `texts` would miss the results of the Responses API
            return GuardrailReply(action="GUARDRAIL_INTERVENED", structured_messages=rows)
        return GuardrailReply(action="GUARDRAIL_INTERVENED", texts=[r["content"] for r in rows])

    def _add(self, part: Part, row: int, calls: OpenCalls, seen: Counter[str]) -> None:
        if part.kind == "tool_result":
            part.call = calls.take(part)
        elif part.agent != USER:
            part.agent = RUNTIME
        gist = part.fingerprint()
        if part.call is not None:
            gist = digest(f"{gist} {part.call.fingerprint()}".encode())
        seen[gist] += 1
        kind = "prompt" if part.kind == "message" else "result"
        self.entries.append(Entry(f"{kind}-{gist}-{seen[gist]}", part, row))


def _rewritten(message: Json, entries: list[Entry]) -> Json:
    text = "\n".join(
        as_text(entry.part.content) if entry.replacement is None else entry.replacement
        for entry in entries
    )
    # A document of plain text is part of `text` already.
    media = [b for b in as_list(message.get("content")) if is_media(b) and text_of(b) is None]
    if not media or any(entry.is_withheld for entry in entries):
        return message | {"content": text}
    return message | {"content": [{"type": "text", "text": text}, *media]}
