"""`normstream hook`: guards a coding agent, and installs itself in that agent's settings."""

import os
import shlex
import shutil
import sys
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from normstream.cli.options.common import combined
from normstream.cli.output.terminal import say
from normstream.integrations.coding_agents import PROGRAM_NAMES, shim
from normstream.integrations.coding_agents.programs import PROGRAMS
from normstream.integrations.coding_agents.setup import codex_trust, diagnosis, probe
from normstream.integrations.coding_agents.setup.entries import hook_entries, options_of
from normstream.integrations.coding_agents.setup.settings_files import (
    SCOPES,
    SettingsFile,
    open_settings,
    settings_path,
)
from normstream.schemas.errors import NormstreamError
from normstream.schemas.json_values import digest
from normstream.streams.embedded.log_path import default_log

_DEFAULT_POLICIES = {
    "user": "~/.normstream/policy.yaml",
    "project": "policy.yaml",
    "managed": "/etc/normstream/policy.yaml",
}
_MANAGED_LOG = "~/.normstream/managed.db"  # users can't write beside a managed policy
_SECONDS = click.FloatRange(0, 86_400)

_programs = click.argument("programs", nargs=-1, type=click.Choice(PROGRAM_NAMES))
_settings_option = click.option(
    "--settings",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The settings file of one program, in place of the scope's own.",
)
_hook_options = combined(
    click.option("--policy", metavar="FILE", help="Decide on this machine."),
    click.option("--log", metavar="PATH", help="An embedded log. By default, beside the policy."),
    click.option("--url", help="Decide through the service at this address."),
    click.option("--token", help=f"For --url. By default, {shim.TOKEN}."),
    click.option("--token-file", metavar="FILE", help="A file that holds the token."),
    click.option("--agent", help="The agent's name in events. By default, the program's."),
    click.option("--wait", type=_SECONDS, help="Seconds to wait for an approver. By default, 0."),
    click.option("--timeout", type=_SECONDS, help="Seconds to decide in. By default, 20."),
)


@click.group()
def command() -> None:
    """Guard a coding agent: Claude Code, Codex, Gemini CLI or Cursor.

    Start with `normstream hook install`. It makes the program run the command named after it.
    """


def _add_hook(program: str) -> None:
    """The entry point runs the shim without click. These commands give it help and a place here."""

    @command.command(program, help=f"Answer {PROGRAMS[program].title}'s payload on stdin.")
    @_hook_options
    @click.option("--specific-hooks", is_flag=True, hidden=True)
    def answer(specific_hooks: bool, **options: Any) -> None:
        words = [f"--{name}={value}" for name, value in _given(options).items()]
        sys.exit(shim.run(program, words + ["--specific-hooks"] * specific_hooks))


for _name in PROGRAM_NAMES:
    _add_hook(_name)


@command.command()
@_programs
@click.option("--scope", type=click.Choice(SCOPES), default="user", show_default=True)
@_settings_option
@_hook_options
def install(programs: tuple[str, ...], scope: str, settings: Path | None, **given: Any) -> None:
    """Add the hook to the settings of the programs named, or of all that are found.

    With neither --policy nor --url, it writes the coding starter, unless a policy is there already.
    """
    found = programs or [name for name in PROGRAM_NAMES if _is_present(name)]
    if not found:
        raise click.UsageError(f"no coding agent was found; name one of {', '.join(PROGRAM_NAMES)}")
    opened = [each for each, _ in _open(found, [scope], settings)]
    options = _prepare(_given(given), scope)
    edits = [(each, hook_entries(each.program, options)) for each in opened]
    for each, entries in edits:
        each.install(entries)
        # A hook that can't decide would refuse all the agent's work, so it is tried first.
        probe.probe_command(each.program, entries[probe.prompt_event(each.program)]["command"])
    for each, entries in edits:
        each.save()
        say(f"Added the hook to {each.path}, for {PROGRAMS[each.program].title}.")
        if each.program == "codex" and scope != "managed":
            try:
                codex_trust.trust(each.path, entries)
            except NormstreamError as error:
                say(f"Warning: Codex could not be told to trust it: {error}.")
        for problem in diagnosis.switches(each, scope):
            say(f"Warning: {problem}.")
    say(_describe(options))
    say("Restart running sessions. `normstream hook status` tests that the hook is called.")


@command.command()
@_programs
@click.option("--scope", type=click.Choice(SCOPES), help="By default, user and project.")
@_settings_option
def uninstall(programs: tuple[str, ...], scope: str | None, settings: Path | None) -> None:
    """Remove the hook from the settings. The policy and the log stay."""
    scopes = [scope] if scope else ["user", "project"]
    opened = [each for each, _ in _open(programs, scopes, settings) if each.installed()]
    for each in opened:
        each.uninstall()
        each.save()
        say(f"Removed the hook from {each.path}.")
    if not opened:
        say(f"The hook is not in the {' or '.join(scopes)} settings.")


@command.command()
@_programs
@click.option("--scope", type=click.Choice(SCOPES), help="By default, all three.")
@_settings_option
def status(programs: tuple[str, ...], scope: str | None, settings: Path | None) -> None:
    """Test that the hook is installed, can decide and is called in this folder. Exits 1 if not.

    It starts each program with a prompt that the hook stops, so no model is asked.
    """
    opened = _open(programs, [scope] if scope else list(SCOPES), settings)
    installed = [(each, its_scope) for each, its_scope in opened if each.installed()]
    expected = programs or [name for name in PROGRAM_NAMES if _is_present(name)]
    missing = [name for name in expected if all(each.program != name for each, _ in installed)]
    sound = [_report(each, its_scope) for each, its_scope in installed]
    for name in missing:
        say(f"{PROGRAMS[name].title}: not installed; run `normstream hook install {name}`.")
    if not installed and not missing:
        say("The hook is not installed; run `normstream hook install`.")
    sys.exit(0 if sound and all(sound) and not missing else 1)


def _report(settings: SettingsFile, scope: str) -> bool:
    program, title = settings.program, PROGRAMS[settings.program].title
    entry = settings.installed()[0].entry
    say(f"{title}: installed in {settings.path}.")
    called = probe.last_called(program)
    problems = [*diagnosis.gaps(settings), *diagnosis.switches(settings, scope)]
    try:
        probe.probe_command(program, entry["command"])
        say(f"  {_describe(options_of(entry))}")
        if not problems and probe.can_probe(program):
            probe.probe_program(program)
            say(f"  Proven: {title} was started, and it called the hook.")
        elif not problems:
            when = f"{datetime.fromtimestamp(called):%Y-%m-%d %H:%M}" if called else "never"
            say(f"  Not proven, since {title} can't be started from here. Last called: {when}.")
    except NormstreamError as error:
        problems.append(str(error))
    for problem in problems:
        say(*f"  Problem: {problem}".splitlines())
    return not problems


def _open(programs: Any, scopes: list[str], path: Path | None) -> list[tuple[SettingsFile, str]]:
    if path is not None:
        if len(programs) != 1:
            raise click.UsageError("--settings needs exactly one program")
        return [(open_settings(programs[0], path.absolute()), scopes[0])]
    # In the home folder, the project's file is the user's.
    places = {
        (program, settings_path(program, scope)): scope
        for program in programs or PROGRAM_NAMES
        for scope in reversed(scopes)
    }
    return [(open_settings(*place), scope) for place, scope in places.items()]


def _given(options: dict[str, Any]) -> dict[str, str]:
    return {
        name.replace("_", "-"): f"{value:g}" if isinstance(value, float) else value
        for name, value in options.items()
        if value is not None
    }


def _prepare(options: dict[str, str], scope: str) -> dict[str, str]:
    """The options as they go into the settings, once the policy or the token is on disk."""
    token = options.pop("token", None) or os.environ.get(shim.TOKEN)
    try:
        if "url" not in options:
            if not options.keys() & {"policy", "log"}:
                options["policy"] = _default_policy(scope)
            if scope == "managed":
                options.setdefault("log", _MANAGED_LOG)
        elif token and "token-file" not in options and scope != "managed":
            options["token-file"] = _store_token(options["url"], token)
    except OSError as error:
        raise NormstreamError(f"cannot write {error.filename}: {error.strerror}") from None
    for name in options.keys() & set(shim.PATH_OPTIONS):
        if not options[name].startswith("~/"):  # the hook expands that, for whoever runs it
            options[name] = str(Path(options[name]).absolute())
    return options


def _default_policy(scope: str) -> str:
    path = Path(_DEFAULT_POLICIES[scope]).expanduser().absolute()
    if not os.path.lexists(path):
        path.parent.mkdir(mode=0o700 if scope == "user" else 0o755, exist_ok=True)
        path.write_bytes(files("normstream.policy").joinpath("starters/coding.yaml").read_bytes())
        say(f"Wrote the coding starter to {path}. Edits to it take effect at once.")
    if Path("policy.yaml").exists() and not path.samefile("policy.yaml"):
        say("To use the policy.yaml in this folder instead, add --policy policy.yaml.")
    return str(path)


def _store_token(url: str, token: str) -> str:
    """Settings files get committed and shared, so the token goes in a file of its own."""
    path = Path.home() / ".normstream" / f"token-{digest(f'{url} {token}'.encode())[:12]}"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(token)
    return str(path)


def _describe(options: dict[str, str]) -> str:
    if "url" in options:
        return f"The service at {options['url']} decides."
    log = options.get("log") or str(default_log(Path(options["policy"]).expanduser()))
    follow = f"`normstream tail --log {shlex.quote(str(Path(log).expanduser()))}`"
    return f"{options.get('policy', 'The policy on the log')} decides. Follow it with {follow}."


def _is_present(program: str) -> bool:
    on_path = shutil.which(probe.EXECUTABLES[program]) is not None
    return on_path or settings_path(program, "user").parent.is_dir()
