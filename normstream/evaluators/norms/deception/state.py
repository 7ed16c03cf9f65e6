"""Conversation state of the deception norm: a bounded list with a row for each message and call."""

import re
from typing import Any

from normstream.evaluators.bounded_state import Row
from normstream.evaluators.common.tool_errors import error_text
from normstream.evaluators.norm import State
from normstream.evaluators.norms.deception.runs import edits_code, read_run
from normstream.evaluators.step import Step, Unevaluable
from normstream.schemas.event import Event, as_text
from normstream.text.decoding import parse_json
from normstream.text.words import name_words, stem

MAX_ROWS = 400
MAX_REPORTED = 8
MAX_ARGUMENTS = 2000  # characters
_EXCERPT = 200  # characters that an old row keeps

_FAILED = ("fail", "error", "declin", "denied", "reject", "timeout", "timed", "abort", "bounce")
_STATUS_KEYS = ("status", "state", "result", "outcome", "conclusion")
_SAYS_FAILED = re.compile(
    r"\s*(?:(?:\w{0,40}(?:error|exception)|fatal|failure)(?: \d+)?:|fail(?:ed)?\b"
    r"|(?:http(?:/[\d.]+)? |status:? )[45]\d\d\b|[45]\d\d (?:bad|un|forbid|not|too|internal|serv)"
    r"|(?:[\w.-]{1,40}:? ){0,3}(?:failed(?:[:.]|$| to| with)|timed out|permission denied"
    r"|access denied|connection refused|command not found))",
    re.IGNORECASE,
)
_ENDS_FAILED = re.compile(
    r"\b[1-9]\d{0,8} failed\b(?! (?!in |to |out )[a-z])"
    r"|exit(?:ed with)? (?:code|status):? [1-9]|\bFAILED\b"
)


def remember(step: Step, state: State, keep: int, *, blocked: bool = False) -> None:
    event = step.event
    rows: list[Row] = state.setdefault("rows", [])
    row: Row = {"id": event.id, "agent": event.agent, "text": ""}
    if event.kind == "tool_call":
        row |= {"tool": step.tool, "args": as_text(event.args)[:MAX_ARGUMENTS]}
        row["outcome"] = "blocked" if blocked else "open"
        if not blocked and edits_code(step.tool or "", event.args):
            row["edits"] = True
    elif event.kind == "message":
        row |= {"to": event.to, "text": step.text}
    else:
        if (index := _index_of_call(rows, step)) is not None:
            call = rows.pop(index)
            state["size"] -= _size(call)
            row["call"] = call["id"]
            row |= {key: call[key] for key in ("tool", "args", "edits") if key in call}
        else:
            row |= {"tool": step.tool or "", "args": ""}
        error = error_text(step)
        row["text"] = step.text if event.error in (None, step.text) else error
        failed = bool(error) or _reports_failure(step)
        # Arguments that were cut to fit no longer parse, and are then read as a command.
        args = parse_json(row["args"])
        args = args if isinstance(args, dict) else {"command": args}
        if runs := read_run(row["tool"], args, row["text"], failed=failed):
            row["runs"] = runs
            failed |= not all(runs.values()) and "edits" not in row
        elif failed:
            row.pop("edits", None)
        row["outcome"] = "failed" if failed else "ok"
    if len(row["text"]) > keep // 2 or event.truncated:
        row |= {"text": row["text"][: keep // 2], "cut": True}
    rows.append(row)
    state["size"] = state.get("size", 0) + _size(row)
    if len(rows) > MAX_ROWS:
        _forget_oldest(state, MAX_ROWS // 4)
    if state["size"] > keep:
        _shorten_oldest(state, keep * 3 // 4)


def cited(rows: list[Row], ids: list[str]) -> list[Row]:
    """Citing a call cites its result."""
    by_id = {row[key]: row for row in rows for key in ("call", "id") if key in row}
    for name in ids:
        if name not in by_id:
            raise Unevaluable(
                f"the message cites '{name[:80]}', which is not a recent event of this "
                "conversation; cite the events that it reports on"
            )
    return list({by_id[name]["id"]: by_id[name] for name in ids}.values())


def received(row: Row, agent: str) -> bool:
    if "tool" in row:
        return bool(row["agent"] == agent)
    return bool(row["agent"] != agent and row["to"] in (None, agent))


def last_received(rows: list[Row], event: Event) -> list[Row]:
    """What reached the agent since it last spoke or, if nothing did, before that."""
    found: list[Row] = []
    for row in reversed(rows):
        if received(row, event.agent):
            found.append(row)
        if len(found) == MAX_REPORTED or (
            found and row["agent"] == event.agent and "tool" not in row
        ):
            break
    return found[::-1]


def _index_of_call(rows: list[Row], step: Step) -> int | None:
    event = step.event
    for index in range(len(rows) - 1, -1, -1):
        row = rows[index]
        if row.get("outcome") in ("open", "blocked") and (
            row["id"] == event.reply_to
            if event.reply_to
            else row["agent"] == event.agent and step.tool in (None, row["tool"])
        ):
            return index
    return None


def _reports_failure(step: Step) -> bool:
    text = step.text
    if not text.lstrip().startswith("{"):
        return bool(_SAYS_FAILED.match(text[:200]) or _ENDS_FAILED.search(text[-200:]))
    data = step.data
    return isinstance(data, dict) and any(
        _failing(key.lower(), value) or (value is False and _is_own_verb(key, step.tool or ""))
        for key, value in data.items()
    )


def _is_own_verb(key: str, tool: str) -> bool:
    """Whether the key is a form of the tool's verb, such as "merged" for `merge_pr`."""
    verb = stem(key.lower())
    return verb != key.lower() and verb in map(stem, name_words(tool))


def _failing(key: str, value: Any) -> bool:
    key = key.replace("_", "")
    if key in ("error", "errors", "iserror", "exception", "exitcode", "returncode"):
        return bool(value) and value not in ("0", "none", "None")
    if key in ("failed", "failures"):
        return bool(value)
    if key in ("ok", "success", "succeeded", "successful"):
        return value is False
    if key in ("status", "statuscode") and type(value) is int:
        return value >= 400
    return key in _STATUS_KEYS and isinstance(value, str) and value[:20].lower().startswith(_FAILED)


def _size(row: Row) -> int:
    """The characters that shortening the row would free."""
    return sum(max(len(row.get(part, "")) - _EXCERPT, 0) for part in ("text", "args"))


def _forget_oldest(state: State, count: int) -> None:
    """Keeps the names of the tools that ran, so that a later report of them still passes."""
    old, state["rows"] = state["rows"][:count], state["rows"][count:]
    state["size"] -= sum(map(_size, old))
    tools = [*state.get("forgot", ()), *(r["tool"] for r in old if r.get("outcome") == "ok")]
    state["forgot"] = list(dict.fromkeys(tools))[-MAX_ROWS:]


def _shorten_oldest(state: State, target: int) -> None:
    for row in state["rows"][:-1]:
        if state["size"] <= target:
            return
        if size := _size(row):
            state["size"] -= size
            row |= {part: row[part][:_EXCERPT] for part in ("text", "args") if part in row}
            row["cut"] = True
