"""Static checks of a program's settings: what is missing, and what switches the hook off."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from normstream.integrations.coding_agents.programs import PROGRAMS
from normstream.integrations.coding_agents.setup.settings_files import (
    SettingsFile,
    open_settings,
    settings_path,
)


def gaps(settings: SettingsFile) -> Iterator[str]:
    """What has been removed from, or narrowed in, the entries that `install` wrote."""
    whole = {e.event: e.entry for e in settings.installed() if e.matcher in (None, "", "*", ".*")}
    for event, stage in PROGRAMS[settings.program].stages.items():
        if event not in whole:
            yield f"the hook is not called for every {event}; install it again"
        elif whole[event].get("async"):
            yield f"the hook for {event} runs in the background, so it can stop nothing"
        elif stage == "call" and settings.program != "gemini" and not _fails_closed(whole[event]):
            yield f"the hook for {event} doesn't fail closed; install it again"


def switches(settings: SettingsFile, scope: str) -> Iterator[str]:
    """The settings that keep the program from calling the hook in this folder."""
    program = settings.program
    if scope == "managed" and program != "gemini":
        paths = [settings.path]
    else:
        paths = [settings_path(program, each) for each in ("managed", "project", "user")]
    if program == "claude-code" and scope != "managed":
        paths.insert(1, paths[1].with_name("settings.local.json"))
    if program == "codex" and scope != "managed":
        paths[1:] = [path.with_name("config.toml") for path in paths[1:]]
    layers = {path: open_settings(program, path).value for path in paths}  # the strongest first
    for name, off in _SWITCHES[program].items():
        if name in _ONLY_MANAGED and scope == "managed":
            continue
        values = ((path, _at(layer, name)) for path, layer in layers.items())
        path, value = next((pair for pair in values if pair[1] is not None), (None, None))
        if value is off or (isinstance(value, list) and off in value):
            yield f"{name} in {path} switches the hook off"
    if program == "codex" and scope != "managed" and not _has_trust(settings, layers[paths[-1]]):
        yield "Codex doesn't trust the hook yet; trust it under /hooks, or install it again"


_ONLY_MANAGED = ("allowManagedHooksOnly", "allow_managed_hooks_only")
_SWITCHES: dict[str, dict[str, object]] = {
    "claude-code": {"disableAllHooks": True, _ONLY_MANAGED[0]: True},
    "codex": {"features.hooks": False, _ONLY_MANAGED[1]: True},
    "gemini": {"hooksConfig.enabled": False, "hooksConfig.disabled": "normstream"},
    "cursor": {},
}


def _fails_closed(entry: dict[str, Any]) -> bool:
    return entry.get("onFailure") == "block" or entry.get("failClosed") is True


def _at(value: Any, name: str) -> Any:
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _has_trust(settings: SettingsFile, config: dict[str, Any]) -> bool:
    """Codex names a hook by its file, its event and its position."""
    trusted = {
        (Path(file).resolve(), *rest)
        for key, state in (_at(config, "hooks.state") or {}).items()
        if _at(state, "trusted_hash") and _at(state, "enabled") is not False
        for file, *rest in [key.rsplit(":", 3)]
    }
    return all(
        (settings.path.resolve(), "pre_tool_use", str(each.location[2]), str(each.location[-1]))
        in trusted
        for each in settings.installed()
        if each.event == "PreToolUse"
    )
