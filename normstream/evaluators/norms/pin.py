"""Trust on first use for an MCP server's definitions: a later change needs a person's approval.

The ledger keeps the pins, so they are shared by all of a tenant's conversations.
"""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, ClassVar

from normstream.evaluators.norm import State, Violation
from normstream.evaluators.reasons import quotable
from normstream.evaluators.step import Step, Unevaluable
from normstream.evaluators.tally import Demand, Tally, TallySettings
from normstream.schemas.definitions import PIN_SLOT, PINNED, TOOLS
from normstream.schemas.event import as_text
from normstream.schemas.json_values import digest_of
from normstream.schemas.policy import NormSettings, Policy

_VERSIONS_KEPT = 16  # a team's machines may run several accepted versions at once
_TEXT_KEPT = 20_000  # characters of a definition, to show a difference from
_SHOWN, _CHANGE_SHOWN = 700, 300  # characters of all changes, and of one
_WORDS_COMPARED = 500  # comparing takes quadratic time


class Pin(Tally[TallySettings]):
    settings_model: ClassVar[type[NormSettings]] = NormSettings
    default_action = "approve"
    kinds = ("tool_result",)

    def __init__(self, settings: Any, policy: Policy) -> None:
        given: dict[str, Any] = dict(settings) | {"per": ["tool"], "window": None}
        given["kind"] = given["kind"] or list(self.kinds)  # a condition alone would select calls
        super().__init__(TallySettings.model_construct(**given), policy)
        self.slot = PIN_SLOT

    def demands(self, step: Step) -> list[Demand]:
        event, tool = step.event, step.tool or ""
        if event.kind != "tool_result" or not tool.endswith(PINNED) or self.selects(step) is False:
            return []
        if event.truncated:
            raise Unevaluable("the definition is too large to compare")
        args = event.args or {}
        server = as_text(args.get("server"))
        return [
            {
                "key": digest_of([server, name]),
                "what": quotable(name, 100),
                "digest": digest_of(definition),
                "fields": _shortened(dict(_fields(definition, ""))),
                "approved": False,
                "waits_for": as_text(args.get("waits_for"))[:80],
                "since": 2,
            }
            for name, definition in _definitions(step)
        ]

    def test(self, demand: Demand, now: float, bucket: State) -> Violation | None:
        if not bucket or demand["digest"] in bucket["accepted"]:
            return None
        if demand["fields"] == {"instructions": ""}:  # to stop giving instructions harms nobody
            return None
        changes = list(_changes(bucket["fields"], demand["fields"]))
        shown = quotable("; ".join(changes), _SHOWN)
        is_whole = "" not in demand["fields"] and shown and "..." not in shown
        rest = "" if is_whole else " (this may not be all; read the whole of it in the event)"
        return Violation(f"the server has changed {demand['what']}: {shown}{rest}")

    def charge(self, demand: Demand, event: str, now: float, bucket: State) -> None:
        accepted = bucket.get("accepted", [])
        if not accepted or (demand["approved"] and demand["digest"] not in accepted):
            bucket["accepted"] = [*accepted, demand["digest"]][-_VERSIONS_KEPT:]
            bucket["fields"] = demand["fields"]

    def give_back(self, demand: Demand, event: str, charged: float, bucket: State) -> None:
        """A pin stays, since without it any later definition would pass as the first."""


def _definitions(step: Step) -> Iterator[tuple[str, Any]]:
    if not (step.tool or "").endswith(TOOLS):
        yield "its instructions", {"instructions": step.text}
        return
    tools = step.data.get("tools") if isinstance(step.data, dict) else None
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict):
            yield f"the tool {as_text(tool.get('name'))}", tool


def _fields(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Each innermost value as text, with its path."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _fields(value[key], f"{path}.{key}" if path else key)
    else:
        yield path, as_text(value)


def _shortened(fields: dict[str, str]) -> dict[str, str]:
    """As many as fit. An empty path marks that some are left out."""
    kept: dict[str, str] = {}
    room = _TEXT_KEPT
    for path, text in fields.items():
        if (room := room - len(path) - len(text)) < 0:
            return kept | {"": ""}
        kept[path] = text
    return kept


def _changes(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    for path in sorted((old.keys() | new.keys()) - {""}):
        if path not in new:
            yield f"{path} is gone"
        elif path not in old:
            yield f"{path} is new, {_quoted(new[path])}"
        elif old[path] != new[path]:
            yield f"{path} {' and '.join(_edits(old[path], new[path]))}"


def _edits(before: str, after: str) -> Iterator[str]:
    old, new = before.split(" "), after.split(" ")
    if max(len(old), len(new)) > _WORDS_COMPARED:
        old, new = before.split(". ", _WORDS_COMPARED), after.split(". ", _WORDS_COMPARED)
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            lost, gained = (
                _quoted(" ".join(old[start:end])),
                _quoted(" ".join(new[new_start:new_end])),
            )
            yield {"insert": f"gains {gained}", "delete": f"loses {lost}"}.get(
                kind, f"has {gained} in place of {lost}"
            )


def _quoted(text: str) -> str:
    # Invisible characters are spelled out, because a model reads them and a person would not.
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return f'"{quotable(visible, _CHANGE_SHOWN)}"'
