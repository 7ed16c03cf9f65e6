"""Settings files: where each program keeps its hooks, and how ours are added and removed."""

import json
import os
import re
import sys
import tempfile
import tomllib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

from normstream.integrations.coding_agents.setup.entries import Entry, is_ours
from normstream.integrations.coding_agents.setup.json_text import JsonText
from normstream.schemas.errors import NormstreamError

SCOPES = ("user", "project", "managed")
_MAX_BYTES = 8_000_000
_BEGIN, _END = "# normstream's hooks begin", "# normstream's hooks end"
_BLOCK = re.compile(rf"(\r?\n)?^{_BEGIN}.*?^{_END}\r?\n?", re.S | re.M)


class _Places(NamedTuple):
    folder: str
    file: str
    managed: str
    on_macos: str
    variable: str = ""  # names a folder in place of the user's


_SUPPORT = "/Library/Application Support"
_PLACES = {
    "claude-code": _Places(
        ".claude",
        "settings.json",
        "/etc/claude-code/managed-settings.json",
        f"{_SUPPORT}/ClaudeCode/managed-settings.json",
        "CLAUDE_CONFIG_DIR",
    ),
    "codex": _Places(
        ".codex",
        "hooks.json",
        "/etc/codex/requirements.toml",
        "/etc/codex/requirements.toml",
        "CODEX_HOME",
    ),
    "gemini": _Places(
        ".gemini",
        "settings.json",
        "/etc/gemini-cli/settings.json",
        f"{_SUPPORT}/GeminiCli/settings.json",
    ),
    "cursor": _Places(
        ".cursor", "hooks.json", "/etc/cursor/hooks.json", f"{_SUPPORT}/Cursor/hooks.json"
    ),
}


def settings_path(program: str, scope: str) -> Path:
    places = _PLACES[program]
    if scope == "managed":
        return Path(places.on_macos if sys.platform == "darwin" else places.managed)
    if scope == "project":
        return Path.cwd() / places.folder / places.file
    if program == "gemini" and (home := os.environ.get("GEMINI_CLI_HOME")):
        return Path(home, places.folder, places.file)
    return Path(os.environ.get(places.variable) or Path.home() / places.folder, places.file)


def user_files(program: str) -> list[Path]:
    """The user's own files in which the hook can be switched off."""
    path = settings_path(program, "user")
    return [path, path.with_name("config.toml")] if program == "codex" else [path]


def open_settings(program: str, path: Path) -> "SettingsFile":
    """Raises NormstreamError if the file is there but can't be understood."""
    return (_TomlSettings if path.suffix == ".toml" else _JsonSettings)(program, path)


class Installed(NamedTuple):
    event: str
    location: tuple[str | int, ...]
    entry: Entry
    matcher: object


class SettingsFile(ABC):
    """Edits are made in memory, until `save`."""

    value: dict[str, Any]

    def __init__(self, program: str, path: Path) -> None:
        self.program, self.path = program, path
        try:
            if path.exists() and (not path.is_file() or path.stat().st_size > _MAX_BYTES):
                raise ValueError("it is not a file of at most 8 MB")
            self._saved = path.read_bytes().decode() if path.exists() else ""
            self._load(self._saved)
            if not isinstance(self.value, dict):
                raise ValueError("it doesn't hold a JSON object")
            hooks = self.value.get("hooks", {})
            if not isinstance(hooks, dict):
                raise ValueError("its 'hooks' is not an object")
        except UnicodeDecodeError:
            raise NormstreamError(f"{path} is not UTF-8 text; save it as UTF-8") from None
        except (OSError, ValueError) as error:
            raise NormstreamError(f"cannot read {path}: {error}") from None

    def installed(self) -> list[Installed]:
        found = []
        for event, groups in self.value.get("hooks", {}).items():
            for index, group in enumerate(groups if isinstance(groups, list) else ()):
                place = ("hooks", event, index)
                if is_ours(group):  # Cursor's entries are not in groups
                    found.append(Installed(event, place, group, group.get("matcher")))
                elif isinstance(group, dict) and isinstance(group.get("hooks"), list):
                    found += [
                        Installed(event, (*place, "hooks", number), entry, group.get("matcher"))
                        for number, entry in enumerate(group["hooks"])
                        if is_ours(entry)
                    ]
        return found

    @abstractmethod
    def install(self, entries: dict[str, Entry]) -> None: ...

    @abstractmethod
    def uninstall(self) -> None: ...

    def save(self) -> None:
        """Replaces the file in one step, since a running program may read it at any time."""
        if (text := self._text()) == self._saved:
            return
        target = self.path.resolve()  # a link, as into a repository of dotfiles, stays a link
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                new = Path(folder, target.name)
                new.write_bytes(text.encode())
                new.chmod(target.stat().st_mode if target.exists() else 0o644)
                if target.exists() and os.geteuid() == 0:
                    os.chown(new, target.stat().st_uid, target.stat().st_gid)
                new.replace(target)
        except OSError as error:
            raise NormstreamError(f"cannot write {self.path}: {error.strerror}") from None
        self._saved = text

    @abstractmethod
    def _load(self, text: str) -> None: ...

    @abstractmethod
    def _text(self) -> str: ...


class _JsonSettings(SettingsFile):
    def _load(self, text: str) -> None:
        self._json = JsonText(text, comments=self.program == "gemini")
        self.value = self._json.value

    def _text(self) -> str:
        return self._json.text

    def install(self, entries: dict[str, Entry]) -> None:
        # An entry is replaced where it stands, since Codex trusts each hook by its position.
        kept = {
            each.event: each.location
            for each in self.installed()
            if each.event in entries and not each.matcher
        }
        for event, location in kept.items():
            self._json.replace(location, entries[event])
        self._remove([each for each in self.installed() if each.location not in kept.values()])
        if self.program == "cursor" and "version" not in self.value:
            self._json.append([], 1, "version")
        if "hooks" not in self.value:
            self._json.append([], {}, "hooks")
        for event, entry in entries.items():
            if event not in kept:
                self._add(event, entry if self.program == "cursor" else {"hooks": [entry]})
        self.value = self._json.value

    def uninstall(self) -> None:
        self._remove(self.installed())

    def _add(self, event: str, group: Entry) -> None:
        hooks = self._json.value["hooks"]
        if event not in hooks:
            self._json.append(["hooks"], [group], event)
        elif not isinstance(hooks[event], list):
            raise NormstreamError(f"cannot edit {self.path}: its 'hooks.{event}' is not a list")
        else:
            self._json.append(["hooks", event], group)

    def _remove(self, found: list[Installed]) -> None:
        """Also removes the group, the event and `hooks` itself if nothing else is left in them."""
        for _, location, _, _ in reversed(found):
            self._json.remove(location)
            hooks, (_, event, index, *in_group) = self._json.value["hooks"], location
            # Codex would stop trusting the hooks after this one if their positions changed.
            holds_place = self.program == "codex" and index != len(hooks[event]) - 1
            if in_group and not hooks[event][index]["hooks"] and not holds_place:
                self._json.remove(location[:3])
            if not self._json.value["hooks"][event]:
                self._json.remove(location[:2])
            if not self._json.value["hooks"] and self.program != "cursor":
                self._json.remove(location[:1])
        self.value = self._json.value


class _TomlSettings(SettingsFile):
    """Codex's managed settings. The hooks are a marked block at the end of the file."""

    def _load(self, text: str) -> None:
        self.value, self._toml = tomllib.loads(text), text

    def _text(self) -> str:
        return self._toml

    def install(self, entries: dict[str, Entry]) -> None:
        self.uninstall()
        lines = ["", _BEGIN]
        if "features" not in self.value:
            lines += ["[features]", "hooks = true"]
        if "hooks" not in self.value:
            lines += ["[hooks]", f"managed_dir = {_toml(str(Path(sys.executable).parent))}"]
        for event, entry in entries.items():
            lines += [f"[[hooks.{event}]]", f"[[hooks.{event}.hooks]]"]
            lines += [f"{key} = {_toml(value)}" for key, value in entry.items()]
        try:
            self._load(self._toml + "\n".join([*lines, _END, ""]))
        except ValueError as error:
            raise NormstreamError(f"cannot add the hooks to {self.path}: {error}") from None

    def uninstall(self) -> None:
        self._load(_BLOCK.sub("", self._toml))


def _toml(value: object) -> str:
    """TOML writes text and numbers as JSON does."""
    return json.dumps(value, ensure_ascii=False)
