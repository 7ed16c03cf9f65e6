"""The hook's entries in a program's settings: one command for each event."""

import math
import re
import shlex
import sys
from itertools import pairwise
from typing import Any

from normstream.integrations.coding_agents.programs import PROGRAMS
from normstream.integrations.coding_agents.shim import DEFAULT_TIMEOUT

Entry = dict[str, Any]

_OURS = re.compile(rf"\bnormstream'? hook ({'|'.join(PROGRAMS)})\b")
_SPARE_SECONDS = 10  # so that the hook denies before the program gives up on it
# If Python itself is gone, the shell's status would be 127, which means "go ahead".
_OR_DENY = " || { echo 'the normstream hook failed; see normstream hook status' >&2; exit 2; }"
# At the end of a turn, status 2 would mean "keep working", and the agent would never stop.
_OR_GIVE_UP = " || exit 1"


def hook_entries(program: str, options: dict[str, str]) -> dict[str, Entry]:
    """By event. `options` are the hook's, without their dashes."""
    # With -P, a package named normstream in the agent's working folder is not imported.
    words = [sys.executable, "-P", "-m", "normstream", "hook", program]
    words += [word for name, value in options.items() for word in (f"--{name}", value)]
    command = shlex.join([*words, "--specific-hooks"] if program == "cursor" else words)
    needed = float(options.get("timeout", DEFAULT_TIMEOUT)) + float(options.get("wait", 0))
    seconds = math.ceil(needed) + _SPARE_SECONDS
    return {
        event: _entry(program, command, seconds, fails_closed=stage in ("prompt", "call", "result"))
        for event, stage in PROGRAMS[program].stages.items()
    }


def _entry(program: str, command: str, seconds: int, *, fails_closed: bool) -> Entry:
    command += _OR_DENY if fails_closed else _OR_GIVE_UP
    if program == "gemini":  # it has no setting for failing closed, and counts milliseconds
        return {
            "name": "normstream",
            "type": "command",
            "command": command,
            "timeout": seconds * 1000,
        }
    if program == "cursor":
        return {"command": command, "timeout": seconds, "failClosed": fails_closed}
    closed = {"onFailure": "block"} if fails_closed else {}
    return {"type": "command", "command": command, "timeout": seconds, **closed}


def is_ours(entry: object) -> bool:
    return isinstance(entry, dict) and _OURS.search(str(entry.get("command"))) is not None


def options_of(entry: Entry) -> dict[str, str]:
    """The options that an installed command has."""
    words = shlex.split(entry["command"])
    return {name[2:]: value for name, value in pairwise(words) if name.startswith("--")}
