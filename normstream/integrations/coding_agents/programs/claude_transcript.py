"""A reader of Claude Code's transcript, the only place that says a person declined a call."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_TAIL_BYTES = 4_000_000  # it is read at every turn, so only its end is new


def calls_not_run(transcript: Path) -> Iterator[tuple[str, str]]:
    """The id of each call that was denied before it ran, and why.

    The format is undocumented. What can't be read yields nothing, and so stays charged.
    """
    for line in _tail(transcript).splitlines():
        if b"toolDenial" not in line:
            continue
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            entry = json.loads(line)
            is_rejected = entry.get("permissionDecision", {}).get("decision") == "reject"
            if is_rejected or entry.get("toolDenialBeforeRun") is True:
                [block] = [each for each in entry["message"]["content"] if "tool_use_id" in each]
                by_person = entry.get("toolDenialByPerson")
                why = "the person declined it" if by_person else "Claude Code did not permit it"
                yield str(block["tool_use_id"]), why


def _tail(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
                return file.read(_TAIL_BYTES)
    return b""
