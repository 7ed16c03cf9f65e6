"""Erasure scope: which lines of an archive belong to one customer.

A conversation is identified by a tenant and an id. The conversation `default` is shared by every
event that names no conversation, so only single events are erased from it.
"""

from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from normstream.schemas.event import DEFAULT_CONVERSATION, KINDS
from normstream.schemas.json_values import decode, encode
from normstream.sinks.archive.errors import ArchiveError
from normstream.sinks.archive.lines import DECISION, ERASED, REJECTION, Line
from normstream.sinks.archive.matching import text_finder
from normstream.sinks.redaction import Redactor

Position = tuple[int, int | None]  # a partition and an offset among its events
Conversation = tuple[str, str]  # a tenant, or "" for none, and an id
_ABOUT_A_QUESTION = ("answer", "vote", "revoke", "reserve", "release")


class Erasure:
    """It reads the archive twice. `tenants` narrows `conversations` and `containing`."""

    def __init__(
        self,
        lines: Callable[[], Iterable[Line]],
        keys: list[Redactor],
        *,
        conversations: Collection[str],
        tenants: Collection[str],
        containing: Collection[str],
    ) -> None:
        def spellings(names: Collection[str]) -> dict[str, str]:
            return {shown: name for name in names for shown in (name, *(k(name) for k in keys))}

        self._ids, self._tenants = spellings(conversations), spellings(tenants)
        self._finders = {text: text_finder(text, keys) for text in containing}
        self._whole_tenants = not (conversations or containing)
        self._owners: dict[str, set[str]] = {}  # the tenants that use each conversation id
        self._chosen: set[Conversation] = set()
        self._single_events: set[tuple[str, str]] = set()  # tenants and event ids in `default`
        self._matching_lines: set[tuple[str, int, int]] = set()  # the lines that hold a wanted text
        self._positions: set[Position] = set()
        self._found: set[str] = set()
        self.conversations: set[Conversation] = set()  # those that lose events
        self._choose(lines())
        for line in lines():
            if line.kind in KINDS and line.conversation and self._is_chosen(line):
                self._positions.add((line.log_partition, line.log_offset))
                self.conversations.add((self._tenant_of(line), line.conversation))
                if line.conversation == DEFAULT_CONVERSATION and line.event:
                    self._single_events.add((self._tenant_of(line), line.event))
        asked = tenants if self._whole_tenants else [*conversations, *containing]
        self.unmatched = [name for name in asked if name not in self._found]

    def covers(self, line: Line) -> bool:
        if _is_exempt(line):
            return False
        if _where(line) in self._matching_lines or _event_position(line) in self._positions:
            return True
        if line.kind in KINDS:
            return False
        if self._whole_tenants and line.tenant in self._tenants:
            return True
        return line.conversation is not None and self._is_chosen(line)

    def uncited(self, line: Line) -> Line:
        """A line that stays, less the evidence that it cites from what is erased."""
        tenant = self._tenant_of(line)

        def is_erased(conversation: str, event: str) -> bool:
            if conversation == DEFAULT_CONVERSATION and (tenant, event) in self._single_events:
                return True
            return (tenant, conversation) in self._chosen

        return _without_evidence(line, is_erased)

    def _choose(self, lines: Iterable[Line]) -> None:
        picked: list[tuple[Line, list[str]]] = []
        named: dict[Conversation, None] = {}
        shared: set[str] = set()
        for line in lines:
            tenant, conversation = line.tenant or "", line.conversation
            if conversation and line.kind in ("message", "tool_call"):
                self._owners.setdefault(conversation, set()).add(tenant)
            if line.kind == DECISION and tenant and "tenant" not in decode(line.record):
                shared.add(conversation or "")
            if _is_exempt(line) or (tenant and self._tenants and tenant not in self._tenants):
                continue
            if self._whole_tenants and tenant in self._tenants and (tenant or conversation):
                self._found.add(self._tenants[tenant])
            if conversation and (self._whole_tenants or conversation in self._ids):
                named[tenant, conversation] = None
            if held := [text for text, holds in self._finders.items() if holds(line.record)]:
                # To cite a customer's conversation doesn't make this one theirs.
                own = _without_evidence(line, lambda *_: True)
                if held := [
                    text for text in held if own is line or self._finders[text](own.record)
                ]:
                    picked.append((line, held))
        # Release 0.2.0's decisions name no tenant. There, an event without a tenant belonged to
        # the conversation of the one tenant that used its id.
        for conversation in shared & self._owners.keys() - {DEFAULT_CONVERSATION}:
            if len(self._owners[conversation] - {""}) == 1:
                self._owners[conversation].discard("")
        for tenant, conversation in named:
            self._choose_named(tenant or self._sole_owner(conversation), conversation)
        for line, held in picked:
            tenant = self._tenant_of(line)
            if self._tenants and tenant not in self._tenants:
                continue
            self._found.update(held)
            self._matching_lines.add(_where(line))
            if line.conversation == DEFAULT_CONVERSATION:
                ids = (line.event, _call_of(line))
                self._single_events.update((tenant, id) for id in ids if id)
            elif line.conversation:
                self._chosen.add((tenant, line.conversation))

    def _choose_named(self, tenant: str, conversation: str) -> None:
        owners = sorted(self._owners.get(conversation, ()))
        if len(owners) > 1 and not self._tenants:
            raise ArchiveError(
                f"several tenants have a conversation '{conversation}'; say whose with --tenant: "
                + ", ".join(f"'{owner}'" for owner in owners[:20])
            )
        if not self._tenants or tenant in self._tenants:
            self._chosen.add((tenant, conversation))
            if conversation in self._ids:
                self._found.add(self._ids[conversation])

    def _is_chosen(self, line: Line) -> bool:
        tenant = self._tenant_of(line)
        if (tenant, line.conversation) in self._chosen:
            return True
        if line.conversation != DEFAULT_CONVERSATION or not self._single_events:
            return False
        return any((tenant, id) in self._single_events for id in (line.event, _call_of(line)))

    def _tenant_of(self, line: Line) -> str:
        """A result or a claim may leave its tenant out, if only one has that conversation id."""
        return line.tenant or self._sole_owner(line.conversation or "")

    def _sole_owner(self, conversation: str) -> str:
        owners = self._owners.get(conversation, ())
        return next(iter(owners)) if len(owners) == 1 else ""


def _without_evidence(line: Line, is_erased: Callable[[str, str], bool]) -> Line:
    """Blanks those of its citations across conversations. With none, it returns the same line."""
    if line.kind != DECISION or '"conversations":' not in line.record:
        return line
    record, is_changed = decode(line.record), False
    for finding in record["findings"]:
        for at, conversation in enumerate(finding.get("conversations") or ()):
            if conversation and is_erased(conversation, finding["evidence"][at]):
                finding["conversations"][at] = finding["evidence"][at] = ""
                is_changed = True
    return replace(line, record=encode(record).decode(), redacted=True) if is_changed else line


def _is_exempt(line: Line) -> bool:
    return line.kind == ERASED or (line.kind == "control" and '"do":"policy"' in line.record)


def _where(line: Line) -> tuple[str, int, int]:
    stream = line.kind if line.kind in (DECISION, REJECTION) else "events"
    return stream, line.log_partition, line.log_offset


def _call_of(line: Line) -> str | None:
    call: str | None = decode(line.record).get("reply_to") if line.kind == "tool_result" else None
    return call


def _event_position(line: Line) -> Position | None:
    """The position of the event that this line holds or refers to."""
    if line.kind in _ABOUT_A_QUESTION:
        record = decode(line.record)
        # A question's id starts with its event's partition and offset.
        about = record.get("question") or record.get("approval") or record.get("grant")
        place = (about or "").split("-")[:2]
        numbers = [int(part) for part in place if part.isdecimal()]
        return (numbers[0], numbers[1]) if len(numbers) == 2 else None
    offsets = {DECISION: line.event_offset, REJECTION: line.decided_at}
    return line.log_partition, offsets.get(line.kind, line.log_offset)
