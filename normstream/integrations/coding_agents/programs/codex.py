"""The adapter for Codex, which runs the tool if an answer has a key that it doesn't expect."""

import os
import re
import shlex
from typing import Any, ClassVar

from normstream.integrations.claude_protocol import permission
from normstream.integrations.coding_agents import tools
from normstream.integrations.coding_agents.patches import BEGIN, patch_calls
from normstream.integrations.coding_agents.programs.base import Answer, Payload, Stages, end_turn
from normstream.integrations.coding_agents.programs.claude_code import mcp_calls
from normstream.integrations.coding_agents.tools import Call, Fields, Files, text
from normstream.integrations.mcp.results import outcome_of
from normstream.schemas.event import as_text

# Codex applies a patch itself when a shell command has this form.
_PATCH_COMMAND = re.compile(r"\s*(?:cd\s([^&\n]+)&&\s*)?apply_?patch\b")


class Codex(Payload):
    name, title = "codex", "Codex"
    stages: ClassVar[Stages] = {
        "UserPromptSubmit": "prompt",
        "PreToolUse": "call",
        "PostToolUse": "result",
        "SubagentStop": "reply",
        "Stop": "reply",
    }
    renamed: ClassVar[dict[str, str]] = {
        **dict.fromkeys(["wait_agent", "close_agent"], "agent.wait"),
        "update_plan": "plan.update",
        "request_user_input": "user.ask",
        "tool_search": "tool.search",
    }

    def known_calls(self, tool: str, given: Fields, files: Files) -> list[Call] | None:
        match tool:
            case "Bash":
                command = text(given, "command")
                return [Call(tools.SHELL, {"command": command}), *_patch_in(command, files)]
            case "apply_patch":
                return patch_calls(text(given, "command"), files)
            case "view_image":
                return files.read(text(given, "path"))
            case "spawn_agent":
                kind = text(given, "agent_type", default="default")
                return tools.hand_off(tools.SPAWN, kind, _message(given))
            case "send_input" | "send_message":
                return tools.hand_off(tools.MESSAGE, text(given, "target", "id"), _message(given))
        return mcp_calls(tool, given)

    def outcome(self) -> tuple[Any, str | None]:
        response = self.fields["tool_response"]
        return (
            outcome_of({"result": response}) if self.tool.startswith("mcp__") else (response, None)
        )

    def deny(self, reason: str) -> Answer:
        if self.stage == "call":
            return permission("deny", reason)
        return (
            end_turn(reason) if self.stage == "reply" else {"decision": "block", "reason": reason}
        )


def _message(given: Fields) -> str:
    return "\n".join(as_text(given[name]) for name in ("message", "items") if given.get(name))


def _patch_in(command: str, files: Files) -> list[Call]:
    if BEGIN not in command or not (found := _PATCH_COMMAND.match(command)):
        return []
    folder = os.path.join(files.cwd, *shlex.split(found[1] or ""))  # noqa: PTH118
    return patch_calls(command, Files(folder))
