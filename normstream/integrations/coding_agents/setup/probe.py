"""End-to-end probes: they send a prompt that the hook notes and stops, so no model sees it."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from select import select
from time import monotonic
from typing import Any

from normstream.integrations.coding_agents.activation import make_run_folder
from normstream.integrations.coding_agents.exchange import PROBE
from normstream.integrations.coding_agents.notes import Notes
from normstream.integrations.coding_agents.programs import PROGRAMS
from normstream.integrations.coding_agents.setup.processes import end_group
from normstream.integrations.coding_agents.shim import RUN_FOLDER
from normstream.schemas.errors import NormstreamError

EXECUTABLES = {"claude-code": "claude", "codex": "codex", "gemini": "gemini", "cursor": "cursor"}
_TIMEOUT = 60.0
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def prompt_event(program: str) -> str:
    return next(event for event, stage in PROGRAMS[program].stages.items() if stage == "prompt")


def probe_command(program: str, command: str) -> None:
    """Runs the hook's command as the program would. Raises unless a policy decided."""
    prompt = PROBE + secrets.token_hex(8)
    payload = {"hook_event_name": prompt_event(program), "prompt": prompt, "cwd": str(Path.cwd())}
    sent = json.dumps(payload | {"session_id": "normstream-probe"})
    done = subprocess.run(command, shell=True, input=sent, capture_output=True, text=True)
    try:
        answer = json.loads(done.stdout)
        said = answer.get("reason") or answer["user_message"]
    except (ValueError, LookupError):
        said = (done.stderr or done.stdout).strip()
    cause = said.removeprefix("normstream could not decide: ")
    _confirm(prompt, f"the hook can't decide: {cause}")


def can_probe(program: str) -> bool:
    return program in _HEADLESS and shutil.which(EXECUTABLES[program]) is not None


def probe_program(program: str) -> None:
    """Starts the program itself in this folder. Raises unless it calls the hook."""
    prompt = PROBE + secrets.token_hex(8)
    # The program is told that its model is here. It connects only if it has skipped the hook.
    with socket.create_server(("127.0.0.1", 0)) as model, tempfile.TemporaryFile() as output:
        arguments, variables = _HEADLESS[program](f"http://127.0.0.1:{model.getsockname()[1]}")
        with subprocess.Popen(
            [EXECUTABLES[program], *arguments, prompt],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process:
            try:
                _wait(process, model, prompt)
            finally:
                end_group(process)
        output.seek(0)
        printed = _COLOUR.sub("", output.read().decode(errors="replace"))
    said = printed.strip().rpartition("\n")[2][:400]
    _confirm(prompt, "it did not call the hook" + (f"; it last said: {said}" if said else ""))


def _wait(process: subprocess.Popen[bytes], model: socket.socket, prompt: str) -> None:
    deadline = monotonic() + _TIMEOUT
    while process.poll() is None and monotonic() < deadline and _read(prompt) is None:
        if select([model], [], [], 0.1)[0]:
            with model.accept()[0] as connection:
                # Claude Code opens a connection early, before it has anything to send.
                if select([connection], [], [], 1)[0] and connection.recv(4) == b"POST":
                    return


def _confirm(prompt: str, otherwise: str) -> None:
    if (note := _read(prompt)) is None:
        raise NormstreamError(otherwise)
    if not note["decided"]:
        raise NormstreamError(f"the hook can't decide: {note['reason']}")


def last_called(program: str) -> float | None:
    called: float | None = _read(f"called {program}")
    return called


def _read(key: str) -> Any:
    folder = Path(RUN_FOLDER).expanduser()
    make_run_folder(str(folder))
    with closing(Notes(folder)) as notes:
        return notes.read(key)


def _claude_code(url: str) -> tuple[list[str], dict[str, str]]:
    arguments = ["--no-session-persistence", "--strict-mcp-config", "-p"]
    return arguments, {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "probe"}


def _codex(url: str) -> tuple[list[str], dict[str, str]]:
    provider = f'model_providers.probe={{name="probe",base_url="{url}",wire_api="responses"}}'
    settings = ["-c", 'model_provider="probe"', "-c", provider]
    return ["exec", "--skip-git-repo-check", "--ephemeral", *settings], {}


def _gemini(url: str) -> tuple[list[str], dict[str, str]]:
    return ["-p"], {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "probe"}


_HEADLESS: dict[str, Callable[[str], tuple[list[str], dict[str, str]]]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini": _gemini,
}
