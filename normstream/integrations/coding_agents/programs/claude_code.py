"""The adapter for Claude Code."""

from typing import Any, ClassVar

from normstream.integrations.claude_results import content_of, replacement
from normstream.integrations.coding_agents import tools
from normstream.integrations.coding_agents.programs.base import Answer, Payload, Stages, end_turn
from normstream.integrations.coding_agents.tools import Call, Fields, Files, text

_PROMPTING_MODES = ("default", "acceptEdits", "plan")
_PLANNING = ("TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList")


def permission(decision: str, reason: str) -> Fields:
    output = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}}


def mcp_calls(tool: str, given: Fields) -> list[Call] | None:
    """For a name such as `mcp__shop__get_order`."""
    server, found, name = tool.removeprefix("mcp__").partition("__")
    return tools.mcp(server, name, given) if found and tool.startswith("mcp__") else None


class ClaudeCode(Payload):
    name, title = "claude-code", "Claude Code"
    stages: ClassVar[Stages] = {
        "UserPromptSubmit": "prompt",
        "PreToolUse": "call",
        "PostToolUse": "result",
        "PostToolUseFailure": "result",
        "SubagentStop": "reply",
        "Stop": "reply",
    }
    renamed: ClassVar[dict[str, str]] = {
        **dict.fromkeys([*_PLANNING, "EnterPlanMode", "ExitPlanMode"], "plan.update"),
        **dict.fromkeys(["TaskOutput", "TaskStop", "BashOutput", "KillShell"], tools.SHELL_OUTPUT),
        "WebSearch": "web.search",
        "AskUserQuestion": "user.ask",
        "Skill": "skill.load",
        "ToolSearch": "tool.search",
    }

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
                return files.search(path, text(given, "pattern"), glob)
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
            return None, text(self.fields, "error", default="") or "failed"
        return content_of(self.tool, self.fields["tool_response"]), None

    def prompt(self) -> tuple[str, list[tuple[str, str]]]:
        """The output of a background command comes as a prompt, but the user didn't say it."""
        own, tag, rest = text(self.fields, "prompt").partition("<task-notification>")
        return own, [(tools.SHELL_OUTPUT, tag + rest)] if tag else []

    def can_prompt(self, entry_point: str) -> bool:
        mode = self.fields.get("permission_mode", "default")
        return mode in _PROMPTING_MODES and not entry_point.startswith("sdk")

    def ask(self, reason: str) -> Answer:
        return permission("ask", reason)

    def deny(self, reason: str) -> Answer:
        if self.stage == "call":
            return permission("deny", reason)
        if self.stage == "prompt":
            return {"decision": "block", "reason": reason}
        if self.event == "PostToolUse" and (output := replacement(self.fields, reason)):
            return self._with_output(output)
        return end_turn(reason)  # the only other way to keep a result from the model

    def _with_output(self, output: Any) -> Fields:
        return {"hookSpecificOutput": {"hookEventName": self.event, "updatedToolOutput": output}}
