"""Adapters: each coding agent's payloads in, and answers out in its own terms."""

import json
import re

from normstream.integrations.coding_agents.programs.base import Answer, Payload
from normstream.integrations.coding_agents.programs.claude_code import ClaudeCode
from normstream.integrations.coding_agents.programs.codex import Codex
from normstream.integrations.coding_agents.programs.cursor import Cursor
from normstream.integrations.coding_agents.programs.gemini import Gemini
from normstream.integrations.coding_agents.tools import BadPayload
from normstream.integrations.mcp.messages import read_strictly

PROGRAMS: dict[str, type[Payload]] = {
    program.name: program for program in (ClaudeCode, Codex, Gemini, Cursor)
}
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_payload(program: str, data: bytes, environment: dict[str, str] | None = None) -> Payload:
    try:
        fields = read_strictly(data)
        if _ESCAPED_SURROGATE.search(data):
            # A program may cut text in the middle of a character. It writes such a half as U+FFFD.
            fields = json.loads(_SURROGATE.sub("\ufffd", json.dumps(fields, ensure_ascii=False)))
    except ValueError as error:
        raise BadPayload(f"the payload is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise BadPayload("the payload is not a JSON object")
    # Cursor can also run the hooks in Claude Code's settings, and sends them its own payloads.
    return (Cursor if "cursor_version" in fields else PROGRAMS[program])(fields, environment or {})


def encode_answer(answer: Answer) -> bytes:
    """One line. No bytes at all mean no opinion."""
    return b"" if answer is None else json.dumps(answer).encode()


def failure_answer(program: str, data: bytes, cause: str) -> bytes:
    """The denial when the hook has failed. Raises if the payload doesn't say what to deny."""
    return encode_answer(read_payload(program, data).undecided(cause))
