"""The adapter for Claude Code."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from normstream.integrations.claude_protocol import (
    DELEGATING,
    content_of,
    masked_output,
    permission,
    replacement,
)
from normstream.integrations.coding_agents import tools
from normstream.integrations.coding_agents.programs.base import (
    Answer,
    Payload,
    Stages,
    end_turn,
    failure,
)
from normstream.integrations.coding_agents.programs.claude_transcript import calls_not_run
from normstream.integrations.coding_agents.tools import Call, Fields, Files, text
from normstream.integrations.mcp.results import outcome_of
from normstream.schemas.event import as_text

_PROMPTING_MODES = ("default", "acceptEdits", "plan")
# Grep takes several globs, parted by spaces, or by commas where there are no braces.
_GLOB = re.compile(r"[^\s{]*\{\S*|[^\s,]+")
_PLANNING = ("TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList")


def mcp_calls(tool: str, given: Fields) -> list[Call] | None:
    """For a name such as `mcp__shop__get_order`."""
    server, found, name = tool.removeprefix("mcp__").partition("__")
    return tools.mcp(server, name, given) if found and tool.startswith("mcp__") else None


class ClaudeCode(Payload):
    name, title = "claude-code", "Claude Code"
    stages: ClassVar[Stages] = {
        "UserPromptSubmit": "prompt",
        "PreToolUse": "call",
        "PreSkillShellCommand": "call",  # a skill's !`command`, which is no tool call
        "PostToolUse": "result",
        "PostToolUseFailure": "result",
        "PostToolBatch": "batch",
        "SubagentStop": "reply",
        "Stop": "reply",
        "SessionEnd": "end",
    }
    renamed: ClassVar[dict[str, str]] = {
        **dict.fromkeys([*_PLANNING, "EnterPlanMode", "ExitPlanMode"], "plan.update"),
        **dict.fromkeys(["TaskOutput", "TaskStop", "BashOutput", "KillShell"], tools.SHELL_OUTPUT),
        "WebSearch": "web.search",
        "AskUserQuestion": "user.ask",
        "Skill": "skill.load",
        "ToolSearch": "tool.search",
    }

    @property
    def workspace(self) -> str | None:
        return self.environment.get("CLAUDE_PROJECT_DIR")

    def known_calls(self, tool: str, given: Fields, files: Files) -> list[Call] | None:
        match tool:
            case "Monitor" if "command" not in given:
                return None
            case "Bash" | "PowerShell" | "Monitor":
                outside = {"unsandboxed": True} if given.get("dangerouslyDisableSandbox") else {}
                return [Call(tools.SHELL, {"command": text(given, "command"), **outside})]
            case "Read":
                return files.read(text(given, "file_path"))
            case "Write" | "Edit":
                return files.write(text(given, "file_path"), text(given, "content", "new_string"))
            case "MultiEdit":
                added = "\n".join(text(edit, "new_string") for edit in given["edits"])
                return files.write(text(given, "file_path"), added)
            case "NotebookEdit":
                source = text(given, "new_source", default="")
                return files.write(text(given, "notebook_path"), source)
            case "Glob":
                return files.names(text(given, "path", default=""), text(given, "pattern"))
            case "Grep":
                path, glob = (text(given, name, default="") for name in ("path", "glob"))
                pattern, globs = text(given, "pattern"), _GLOB.findall(glob) or [""]
                return [call for each in globs for call in files.search(path, pattern, each)]
            case "WebFetch":
                return [Call(tools.FETCH, {"url": text(given, "url")})]
            case "Agent" | "Task":
                kind = text(given, "subagent_type", default="general-purpose")
                return tools.hand_off(tools.SPAWN, kind, text(given, "prompt"))
            case "SendMessage" if isinstance(given.get("message"), str):
                return tools.hand_off(tools.MESSAGE, text(given, "to"), given["message"])
        return mcp_calls(tool, given)

    def outcome(self) -> tuple[Any, str | None]:
        if self.event == "PostToolUseFailure":
            return failure(text(self.fields, "error", default=""))
        response = self.fields["tool_response"]
        if self.tool in ("Write", "Edit") and isinstance(response, dict):
            # The response holds the whole file as it was, which the model is not shown.
            return as_text({"filePath": response.get("filePath")}), None
        if self.tool.startswith("mcp__") and isinstance(response, list):
            return outcome_of({"result": {"content": response}})
        if self.tool == "Read" and response.get("type") in ("image", "pdf"):
            return f"[{response['type']}]", None  # no rule can read it, and it may be large
        return content_of(self.tool, response), None

    def prompt(self) -> tuple[str, list[tuple[str, str]]]:
        """The output of a background command comes as a prompt, but the user didn't say it."""
        own, tag, rest = text(self.fields, "prompt").partition("<task-notification>")
        return own, [(tools.SHELL_OUTPUT, tag + rest)] if tag else []

    def calls_not_run(self) -> Iterable[tuple[object, str]]:
        if self.stage in ("call", "result"):  # those come too often to read a file for
            return ()
        path = text(self.fields, "agent_transcript_path", "transcript_path", default="")
        return calls_not_run(Path(path))

    @property
    def can_prompt(self) -> bool:
        entry_point = self.environment.get("CLAUDE_CODE_ENTRYPOINT", "")
        mode = self.fields.get("permission_mode", "default")
        is_attended = mode in _PROMPTING_MODES and not entry_point.startswith("sdk")
        return is_attended and self.event == "PreToolUse"

    def ask(self, reason: str, rewritten: Fields | None) -> Answer:
        return permission("ask", reason, **({"updatedInput": rewritten} if rewritten else {}))

    @property
    def can_rewrite_input(self) -> bool:
        return self.event == "PreToolUse"

    def with_input(self, rewritten: Fields) -> Answer:
        return self._specific(updatedInput=rewritten)

    @property
    def can_rewrite_output(self) -> bool:
        if self.event != "PostToolUse":
            return False
        return self._is_shown_as_json() or self._holding("") is not None

    def with_output(self, shown: str) -> Answer:
        if self._is_shown_as_json():
            return self._specific(
                updatedToolOutput=self.fields["tool_response"] | json.loads(shown)
            )
        if self.tool not in ("Bash", "Read"):
            return self._specific(updatedToolOutput=self._holding(shown))
        return self._specific(updatedToolOutput=masked_output(self.fields, shown))

    def deny(self, reason: str) -> Answer:
        if self.event == "PreToolUse":
            return permission("deny", reason)
        if self.stage in ("prompt", "call"):
            return {"decision": "block", "reason": reason}
        if self.event == "PostToolUse" and (output := self._holding(reason)):
            return self._specific(updatedToolOutput=output)
        return end_turn(reason)  # the only other way to keep a result from the model

    def _is_shown_as_json(self) -> bool:
        """Whether `outcome` gives the policy the whole response, and not just its text."""
        is_text = self.tool in ("Bash", "Read", *DELEGATING) or self.tool.startswith("mcp__")
        return not is_text and isinstance(self.fields["tool_response"], dict)

    def _holding(self, shown: str) -> Any:
        """A response in the tool's own shape that says only this, or None if it can't have one."""
        response = self.fields.get("tool_response")
        if self.tool == "Grep":
            return {"mode": "content", "numFiles": 0, "filenames": [], "content": shown}
        if self.tool == "WebFetch" and isinstance(response, dict):
            return response | {"result": shown, "codeText": ""}
        if self.tool in DELEGATING and isinstance(response, dict) and "content" in response:
            return response | {"content": [{"type": "text", "text": shown}]}
        return replacement(self.fields, shown)
