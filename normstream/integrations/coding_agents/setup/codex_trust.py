"""A JSON-RPC client of Codex's app server, which marks the installed hooks as trusted.

Codex skips a hook that nobody has trusted, and `codex exec` doesn't even say so.
"""

import json
import shutil
import subprocess
from pathlib import Path
from threading import Timer
from typing import Any

from normstream.integrations.coding_agents.setup.entries import Entry
from normstream.integrations.coding_agents.setup.processes import end_group
from normstream.schemas.errors import NormstreamError

_TIMEOUT = 30.0


def trust(settings: Path, entries: dict[str, Entry]) -> None:
    """Trusts exactly these commands in this file. Raises NormstreamError with the cause."""
    if (codex := shutil.which("codex")) is None:
        raise NormstreamError("`codex` is not on PATH")
    commands = {entry["command"] for entry in entries.values()}
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(
        [codex, "app-server"], stdin=pipe, stdout=pipe, stderr=null, start_new_session=True
    ) as server:
        (timer := Timer(_TIMEOUT, end_group, [server])).start()
        try:
            _call(server, "initialize", {"clientInfo": {"name": "normstream", "version": "1"}})
            [listed] = _call(server, "hooks/list", {"cwds": [str(Path.cwd())]})["data"]
            state = {
                hook["key"]: {"trusted_hash": hook["currentHash"], "enabled": True}
                for hook in listed["hooks"]
                if hook.get("command") in commands and settings.samefile(hook["sourcePath"])
            }
            if len(state) < len(entries):
                raise NormstreamError(
                    f"Codex doesn't load {settings}; a project must be trusted in Codex first"
                )
            edit = {"keyPath": "hooks.state", "value": state, "mergeStrategy": "upsert"}
            _call(server, "config/batchWrite", {"edits": [edit]})
        except (OSError, LookupError, ValueError) as error:
            raise NormstreamError(f"Codex's app server was not understood: {error!r}") from None
        finally:
            timer.cancel()
            end_group(server)


def _call(server: subprocess.Popen[bytes], method: str, params: object) -> Any:
    assert server.stdin is not None
    assert server.stdout is not None
    server.stdin.write(
        json.dumps({"id": method, "method": method, "params": params}).encode() + b"\n"
    )
    server.stdin.flush()
    for message in map(json.loads, server.stdout):
        if message.get("id") == method:
            if "error" in message:
                raise NormstreamError(f"Codex refused {method}: {message['error'].get('message')}")
            return message["result"]
    raise NormstreamError(f"Codex's app server did not answer {method}")
