"""Socket activation: the first hook binds the socket, and hands it to a new daemon.

Hooks that come meanwhile queue on that socket, so none has to poll and only one daemon starts.
Everything here runs inside the run folder.
"""

import _socket
import fcntl
import json
import os
import site
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep, time

from normstream.integrations.coding_agents.shim import HookError, try_connect

DAEMON = "normstream.integrations.coding_agents.daemon"
_LOGS_KEPT_SECONDS = 30 * 86_400


def make_run_folder(folder: str) -> None:
    for each in (Path(folder).parent, Path(folder)):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextmanager
def socket_lock(deadline: float) -> Iterator[None]:
    """Held while a socket is made or removed. It ends with its process, so it is never stale."""
    with Path("lock").open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if monotonic() > deadline:
                    raise HookError("another hook took too long to start the daemon") from None
                sleep(0.005)
        yield


def activate(name: str, options: dict[str, str], deadline: float) -> _socket.socket:
    """Connects to the daemon, and starts it unless another hook just has."""
    with socket_lock(deadline):
        if connection := try_connect(name, deadline):
            return connection
        Path(f"{name}.sock").unlink(missing_ok=True)
        for log in Path().glob("*.log"):  # each upgrade leaves one behind
            if log.stat().st_mtime < time() - _LOGS_KEPT_SECONDS:
                log.unlink()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{name}.sock")
            listener.listen(socket.SOMAXCONN)
            connection = try_connect(name, deadline)
            _start(name, options, listener.fileno())
    if connection is None:
        raise HookError("the hook's socket could not be opened")
    return connection


def _start(name: str, options: dict[str, str], listener: int) -> None:
    # The daemon must run this very copy of the package, however this process came to import it.
    root = str(Path(__file__).parents[3])
    environment = dict(os.environ)
    if root not in site.getsitepackages():
        given = environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [root, given]))
    with Path(f"{name}.log").open("w") as log:
        daemon = subprocess.Popen(
            [sys.executable, "-P", "-m", DAEMON, name, str(listener)],
            stdin=subprocess.PIPE,  # the options may hold a token, which `ps` must not show
            stdout=log,
            stderr=log,
            pass_fds=[listener],
            env=environment,
            start_new_session=True,
        )
    assert daemon.stdin is not None
    with daemon.stdin:
        daemon.stdin.write(json.dumps(options).encode())
