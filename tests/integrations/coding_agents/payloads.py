"""Payloads in each program's form, and a way to read the answers."""

from itertools import count

_numbers = count()
_SHELLS = {"claude-code": "Bash", "codex": "Bash", "gemini": "run_shell_command", "cursor": "Shell"}
_CALLS = {"gemini": "BeforeTool", "cursor": "preToolUse"}
PROGRAMS = list(_SHELLS)


def payload(program, event, cwd="/work", **fields):
    if program == "cursor":
        common = {"conversation_id": "s", "cursor_version": "2.4", "workspace_roots": [str(cwd)]}
    else:
        common = {"session_id": "s", "cwd": str(cwd)}
    return {"hook_event_name": event, **common, **fields}


def call(program, tool, given, **fields):
    id = {} if program == "gemini" else {"tool_use_id": f"call-{next(_numbers)}"}
    event = _CALLS.get(program, "PreToolUse")
    return payload(program, event, tool_name=tool, tool_input=given, **id, **fields)


def shell(program, command, **fields):
    given = {"command": command, "description": f"Try {next(_numbers)}"}
    return call(program, _SHELLS[program], given, **fields)


def result(program, made, text):
    """The result of a shell command."""
    event, fields = {
        "claude-code": ("PostToolUse", {"tool_response": {"stdout": text, "stderr": ""}}),
        "codex": ("PostToolUse", {"tool_response": text}),
        "gemini": ("AfterTool", {"tool_response": {"llmContent": text}}),
        "cursor": ("postToolUse", {"tool_output": text}),
    }[program]
    return made | fields | {"hook_event_name": event}


def passing(program):
    return {} if program == "cursor" else None


def denial(program, answer):
    """The reason, if the answer is exactly that program's denial of a call."""
    if program == "gemini":
        reason = answer["reason"]
        assert answer == {"decision": "deny", "reason": reason}
    elif program == "cursor":
        reason = answer["agent_message"]
        assert answer == {"permission": "deny", "user_message": reason, "agent_message": reason}
    else:
        reason = answer["hookSpecificOutput"]["permissionDecisionReason"]
        output = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        assert answer == {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}}
    return reason
