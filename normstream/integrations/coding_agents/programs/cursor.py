"""The adapter for Cursor, written from its documentation alone."""

import json
from pathlib import Path
from typing import Any, ClassVar

from normstream.integrations.coding_agents import tools
from normstream.integrations.coding_agents.programs.base import (
    Answer,
    Payload,
    Stage,
    Stages,
    failure,
)
from normstream.integrations.coding_agents.tools import BadPayload, Call, Fields, Files, text

_MCP = "MCP:"
_PATH = ("file_path", "path", "target_file", "target_notebook")
_CONTENT = ("content", "contents", "new_string")


class Cursor(Payload):
    name, title = "cursor", "Cursor"
    stages: ClassVar[Stages] = {
        "beforeSubmitPrompt": "prompt",
        "preToolUse": "call",
        "beforeMCPExecution": "call",
        "beforeReadFile": "call",
        "postToolUse": "result",
        "postToolUseFailure": "result",
        "subagentStop": "reply",
        "afterAgentResponse": "reply",
    }
    renamed: ClassVar[dict[str, str]] = {
        "WebSearch": "web.search",
        "TodoWrite": "plan.update",
        "AskQuestion": "user.ask",
    }

    def stage_of(self, event: str) -> Stage | None:
        if event == "beforeShellExecution":  # not installed, since preToolUse shows the same
            return "call"
        is_notice = event.startswith("after") and event not in self.stages
        return None if is_notice else super().stage_of(event)

    @property
    def has_specific_hook(self) -> bool:
        if self.event == "preToolUse" and self.tool.startswith(_MCP):
            return True
        return self.event in ("preToolUse", "postToolUse") and self.tool == "Read"

    @property
    def preview(self) -> str | None:
        return text(self.fields, "content", default="") if self.event == "beforeReadFile" else None

    @property
    def conversation(self) -> str:
        return text(self.fields, "conversation_id", "session_id")

    @property
    def sub_agent(self) -> str | None:
        return text(self.fields, "subagent_type") if self.event == "subagentStop" else None

    @property
    def workspace(self) -> str | None:
        return next(iter(self.fields.get("workspace_roots") or ()), None)

    @property
    def cwd(self) -> str:
        cwd = text(self.fields, "cwd", default="") or self.workspace or "/"
        is_shell = self.fields.get("tool_name") == "Shell"
        return str(Path(cwd, text(self.input, "working_directory", default="") if is_shell else ""))

    @property
    def tool(self) -> str:
        if self.event == "beforeMCPExecution":
            return _MCP + super().tool.removeprefix(_MCP)
        named = {"beforeShellExecution": "Shell", "beforeReadFile": "Read"}
        return named.get(self.event) or super().tool

    @property
    def input(self) -> Fields:
        if self.event in ("beforeShellExecution", "beforeReadFile"):
            return {name: self.fields.get(name) for name in ("command", "file_path")}
        if not isinstance(given := self.fields.get("tool_input"), str):
            return super().input
        if not isinstance(parsed := json.loads(given or "{}"), dict):
            raise BadPayload("the payload's 'tool_input' is not an object")
        return parsed

    def call_key(self, given: Fields) -> object:
        """The event for an MCP call has no id."""
        return [self.tool, given] if self.tool.startswith(_MCP) else super().call_key(given)

    def known_calls(self, tool: str, given: Fields, files: Files) -> list[Call] | None:
        if tool.startswith(_MCP):
            server = text(self.fields, "mcp_server_name", default="unknown")
            return tools.mcp(server, tool.removeprefix(_MCP), given)
        match tool:
            case "Shell":
                return [Call(tools.SHELL, {"command": text(given, "command")})]
            case "Read":
                return files.read(text(given, *_PATH))
            case "Write" | "Edit" | "StrReplace" | "EditNotebook":
                return files.write(text(given, *_PATH), text(given, *_CONTENT, default=""))
            case "Delete":
                return files.delete(text(given, *_PATH))
            case "Grep":
                path, glob = text(given, *_PATH, default=""), text(given, "glob", default="")
                return files.search(path, text(given, "pattern", default=""), glob)
            case "WebFetch" | "Fetch":
                return [Call(tools.FETCH, {"url": text(given, "url")})]
            case "Task":
                kind = text(given, "subagent_type", default="generalPurpose")
                return tools.hand_off(tools.SPAWN, kind, text(given, "prompt", "task", default=""))
        return None

    def outcome(self) -> tuple[Any, str | None]:
        if self.event == "postToolUseFailure":
            return failure(text(self.fields, "error_message", default=""))
        return self.fields["tool_output"], None

    def reply(self) -> str:
        return text(self.fields, "text", "summary", default="")

    @property
    def can_rewrite_output(self) -> bool:
        return self.event == "postToolUse" and self.tool.startswith(_MCP)

    def deny(self, reason: str) -> Answer:
        if self.stage == "call":
            for_agent = {} if self.event == "beforeReadFile" else {"agent_message": reason}
            return {"permission": "deny", "user_message": reason, **for_agent}
        if self.stage == "prompt":
            return {"continue": False, "user_message": reason}
        if self.can_rewrite_output:
            return {"updated_mcp_tool_output": {"content": [{"type": "text", "text": reason}]}}
        # Cursor has no way to withhold anything else.
        return {"additional_context": reason} if self.stage == "result" else {}

    def no_opinion(self, warning: str) -> Answer:
        """An empty object, since Cursor blocks on an answer that is not JSON."""
        return {"continue": True} if self.stage == "prompt" else {}
