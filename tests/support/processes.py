"""Child processes that are always ended, by their own id. Needs only the standard library."""

import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NORMSTREAM = (sys.executable, "-m", "normstream")

_handed_out = set()


def port_is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_port():
    """A loopback port below the ephemeral range, so no client takes it while its server is down."""
    # A server binds its port seconds later, so each pytest worker draws from ports of its own.
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    while True:
        port = random.SystemRandom().randrange(12_000 + worker, 32_000, workers)
        if port not in _handed_out and port_is_free(port):
            _handed_out.add(port)
            return port


def _environment(changes):
    merged = {**os.environ, "PYTHONUNBUFFERED": "1", **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


class Process:
    """A running program, with stdout and stderr in one file. In `env`, None unsets a variable."""

    def __init__(self, *command, env=None, cwd=None, log=None):
        self.command = [str(word) for word in command]
        self._scratch = None if log else tempfile.TemporaryDirectory(prefix="normstream-log-")
        self.log = Path(log or Path(self._scratch.name, "output.log"))
        with self.log.open("ab") as output:
            self._first_byte = output.tell()
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=_environment(env),
                cwd=cwd,
            )
        self.pid = self._child.pid

    @property
    def running(self):
        return self._child.poll() is None

    @property
    def output(self):
        return self.log.read_bytes()[self._first_byte :].decode(errors="replace")

    def wait_until(self, ready, what, timeout=120):
        """Polls `ready`; fails with the program's output if it exits or the time runs out."""
        deadline = time.monotonic() + timeout
        while True:
            was_running = self.running
            if ready():
                return
            if not was_running or time.monotonic() > deadline:
                cause = f"ran for {timeout} s" if was_running else f"exited with {self.wait()}"
                raise RuntimeError(
                    f"{Path(self.command[0]).name} {cause} without {what}:\n{self.output[-4000:]}"
                )
            time.sleep(0.05)

    def wait_for(self, text, timeout=120):
        self.wait_until(lambda: text in self.output, f"printing {text!r}", timeout)

    def wait(self, timeout=None):
        return self._child.wait(timeout)

    def send_signal(self, number):
        self._child.send_signal(number)

    def kill(self):
        self._child.kill()
        return self.wait()

    def stop(self, timeout=30):
        """SIGTERM, then SIGKILL after `timeout` seconds. Returns the exit status."""
        self._child.terminate()
        self._child.send_signal(signal.SIGCONT)  # a paused process can't act on SIGTERM
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def start_normstream(*args, **options):
    """Starts a long-running command. Use it in a `with`, or through the `spawn` fixture."""
    return Process(*NORMSTREAM, *args, **options)


def run_normstream(*args, env=None, timeout=120, **options):
    """Runs a command to its end, and kills it at the timeout. Returns the CompletedProcess."""
    return subprocess.run(
        [*NORMSTREAM, *map(str, args)],
        env=_environment(env),
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        **options,
    )


class Server:
    """A server that keeps its ports and data from one start to the next."""

    process = None

    def launch(self):
        raise NotImplementedError

    def wait_until_ready(self):
        raise NotImplementedError

    def start(self):
        try:
            self.launch()
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        if self.process:
            self.process.stop()

    def kill(self):
        if self.process:
            self.process.kill()

    def restart(self):
        self.stop()
        return self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
