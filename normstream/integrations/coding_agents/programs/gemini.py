"""The adapter for Gemini CLI, whose payloads have no id for a call or a sub-agent."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

from normstream.integrations.coding_agents import tools
from normstream.integrations.coding_agents.programs.base import Answer, Payload, Stages, end_turn
from normstream.integrations.coding_agents.tools import BadPayload, Call, Fields, Files, text
from normstream.schemas.event import as_text

_ATTACHED = "--- Content from referenced files ---"
_ENVELOPE = re.compile(r"<untrusted_context>\n(.*)\n</untrusted_context>", re.S)
_FAILED = re.compile(r"^Exit Code: -?[1-9]\d*$", re.M)
_TRACKER = ("create_task", "update_task", "get_task", "list_tasks", "add_dependency", "visualize")
_PLANNING = ("write_todos", "update_topic", "enter_plan_mode", "exit_plan_mode")
_MAX_FOLDERS = 2_000


class _GeminiFiles(Files):
    def spellings(self, path: str) -> Iterable[str]:
        """Gemini CLI also drops a leading `@`, opens `file:` URLs and undoes percent-encoding."""
        plain = [*super().spellings(path)]
        if path.startswith("@"):
            plain.append(path[1:].lstrip("/\\"))
        if path.startswith("file://"):
            plain.append(urlsplit(path).path)
        for spelling in plain:
            yield spelling
            for _ in range(4):  # it decodes again each time it resolves the path
                yield (spelling := unquote(spelling))


class Gemini(Payload):
    name, title = "gemini", "Gemini CLI"
    stages: ClassVar[Stages] = {
        "BeforeAgent": "prompt",
        "BeforeTool": "call",
        "AfterTool": "result",
        "AfterAgent": "reply",
    }
    renamed: ClassVar[dict[str, str]] = {
        **dict.fromkeys([*_PLANNING, *(f"tracker_{verb}" for verb in _TRACKER)], "plan.update"),
        **dict.fromkeys(
            ["read_background_output", "list_background_processes"], tools.SHELL_OUTPUT
        ),
        "google_web_search": "web.search",
        "ask_user": "user.ask",
        "activate_skill": "skill.load",
        "save_memory": "memory.save",
    }

    @property
    def cwd(self) -> str:
        if self.fields.get("tool_name") != "run_shell_command":
            return super().cwd
        return str(Path(super().cwd, text(self.input, "dir_path", default="")))

    @property
    def workspace(self) -> str | None:
        return super().cwd

    def files(self) -> Files:
        return _GeminiFiles(self.cwd)

    def known_calls(self, tool: str, given: Fields, files: Files) -> list[Call] | None:
        if server := self.fields.get("mcp_context"):
            return tools.mcp(text(server, "server_name"), text(server, "tool_name"), given)
        folder = text(given, "dir_path", default="")
        match tool:
            case "run_shell_command":
                return [Call(tools.SHELL, {"command": text(given, "command")})]
            case "read_file":
                return files.read(text(given, "file_path"))
            case "read_many_files":
                if not isinstance(paths := given.get("include"), list):
                    raise BadPayload("the payload's 'include' is missing or is not a list")
                return [call for path in paths for call in files.read(path)]
            case "write_file":
                return files.write(text(given, "file_path"), text(given, "content"))
            case "replace":
                path, new = text(given, "file_path"), text(given, "new_string")
                found = _files_ending(path, Path(files.cwd)) if given.get("old_string") else ()
                return [call for each in (path, *found) for call in files.write(each, new)]
            case "glob" | "list_directory":
                return files.names(folder, text(given, "pattern", default=""))
            case "grep_search" | "search_file_content":
                glob = text(given, "include_pattern", "include", default="")
                return files.search(folder, text(given, "pattern"), glob)
            case "web_fetch":
                words = [word for name in ("url", "prompt") for word in _words(given, name)]
                if not (urls := dict.fromkeys(word for word in words if "://" in word)):
                    raise BadPayload("give web_fetch a whole URL, with https://")
                return [Call(tools.FETCH, {"url": url}) for url in urls]
            case "invoke_agent":
                return tools.hand_off(tools.SPAWN, text(given, "agent_name"), text(given, "prompt"))
        return None

    def outcome(self) -> tuple[Any, str | None]:
        response = self.fields["tool_response"]
        parts, error = response.get("llmContent"), response.get("error")
        content = "\n".join(map(_text_of, parts if isinstance(parts, list) else [parts]))
        if not error and self.tool == "run_shell_command" and (codes := _FAILED.findall(content)):
            error = codes[-1]
        return content, as_text(error) if error else None

    def prompt(self) -> tuple[str, list[tuple[str, str]]]:
        """The files that a prompt mentions with `@` are pasted after it."""
        own, _, attached = text(self.fields, "prompt").partition(_ATTACHED)
        return own, [(tools.READ, attached)] if attached else []

    def reply(self) -> str:
        return text(self.fields, "prompt_response", default="")

    @property
    def can_rewrite_input(self) -> bool:
        return True

    def with_input(self, rewritten: Fields) -> Answer:
        if self.input.keys() - rewritten.keys():  # it merges, so a masked name would stay
            return super().with_input(rewritten)
        return self._specific(tool_input=rewritten)

    def with_output(self, shown: str) -> Answer:
        return self.deny(f"\n<untrusted_context>\n{shown}\n</untrusted_context>")

    def deny(self, reason: str) -> Answer:
        return end_turn(reason) if self.stage == "reply" else {"decision": "deny", "reason": reason}


def _words(given: Fields, name: str) -> list[str]:
    # JavaScript counts the byte order mark as white space, and a few control characters not.
    return re.split(r"[^\S\x1c-\x1f\x85]|\ufeff", text(given, name, default=""))


def _text_of(part: Any) -> str:
    if isinstance(part, dict) and "inlineData" in part:
        return f"[{part['inlineData'].get('mimeType')}]"
    shown = as_text(part.get("text", part) if isinstance(part, dict) else part)
    return inside[1] if (inside := _ENVELOPE.fullmatch(shown)) else shown


def _files_ending(path: str, root: Path) -> Iterator[str]:
    """If a relative path names no file, `replace` edits the one whose path ends that way."""
    if Path(path).is_absolute() or (root / path).exists():
        return
    ending = path.removeprefix("@").replace("\\", "/")
    folders = deque([str(root)])
    for _ in range(_MAX_FOLDERS):
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.path.endswith(ending):
                    yield entry.path
        if not folders:
            return
    raise BadPayload(f"there is no file {path} in {root}; give its absolute path")
