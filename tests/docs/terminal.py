"""Types a page's commands into bash, one after another."""

import re
import signal
import subprocess
from contextlib import ExitStack
from urllib.request import urlopen

from tests.support.processes import Process, free_port
from tests.support.shared import ROOT

# Commands that run until Ctrl-C: what each prints once it works, and whether it has /readyz.
SERVICES = {
    r"make kafka": ("Kafka is ready", False),
    r"normstream worker": ('"message": "ready"', True),
    r"normstream archive run(?!.* --once)": ("wrote a segment", True),
    r"normstream console(?!.* --issue-links)": ("The console is running", True),
    r"normstream demo --console": ("Approver visitor: http", True),
    r"normstream serve": ("serving decisions", True),
    r"normstream mcp .*--listen": ("listening on", False),
    r"normstream tail(?!.* --count)": ("Following decisions", False),
}
# Variables pass from one command to the next, as in one shell.
_KEEPING_VARIABLES = 'set -ao pipefail\n{}\nstatus=$?\nenv -0 > "$0"\nexit $status'


class Terminal:
    """`words` maps a pattern in the docs, such as an address, to what stands for it here."""

    def __init__(self, folder, env):
        self.folder, self.env, self.words = folder, env, {}
        self.dialogues = {}  # by a command's pattern: its input, and a check of its output
        self._services = ExitStack()

    def type(self, written):
        """Returns what the command printed. It must exit 0, or as `# exits N` says."""
        command = written
        for pattern, meant in self.words.items():
            command = re.sub(pattern, meant, command)
        for pattern, readiness in SERVICES.items():
            if re.search(pattern, command):
                return self._start(command, *readiness)
        dialogues = (d for pattern, d in self.dialogues.items() if re.search(pattern, command))
        given, check = next(dialogues, ("", None))
        variables = self.folder / ".variables"
        done = subprocess.run(
            ["bash", "-c", _KEEPING_VARIABLES.format(command), variables],
            cwd=self.folder,
            env=self.env,
            input=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=120,  # a new service belongs in SERVICES
        )
        stated = re.search(r"# exits (\d+)$", written)
        assert done.returncode == (int(stated[1]) if stated else 0), f"{command}\n{done.stdout}"
        assert check is None or check(done.stdout), f"{command}\n{done.stdout}"
        self.env = dict(pair.split("=", 1) for pair in variables.read_text().split("\0")[:-1])
        return done.stdout

    def _start(self, command, sign, has_health):
        port, is_make = free_port(), "make " in command
        env = self.env | {"NORMSTREAM_PORT": port, "NORMSTREAM_METRICS_PORT": port}
        folder = ROOT if is_make else self.folder
        if is_make:
            env |= {"KAFKA_PORT": port, "KAFKA_DATA": self.folder / f"kafka-{port}"}
            command = re.sub(r"(?<=KAFKA_PORT=)\d+", str(port), command)
            self.words[r"localhost:9092"] = f"127.0.0.1:{port}"
        if "normstream serve" in command:
            env["NORMSTREAM_SERVE_PORT"] = self.words[r"\b8600\b"] = str(free_port())
            command = command.replace("--port 8600", f"--port {env['NORMSTREAM_SERVE_PORT']}")
        command = re.sub(r"(?<=--listen )\d+", str(port), command)
        service = Process("bash", "-c", f"exec env {command}", env=env, cwd=folder)
        self._services.enter_context(service)
        service.wait_for(sign)
        if has_health:
            service.wait_until(lambda: _is_ready(port), "being ready")
        if not is_make:  # make passes on only SIGTERM, and exits as killed by it
            self._services.callback(_interrupt, service)
        return service.output

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._services.close()


def _is_ready(port):
    try:
        with urlopen(f"http://127.0.0.1:{port}/readyz", timeout=10):
            return True
    except OSError:
        return False


def _interrupt(service):
    assert service.running, service.output
    service.send_signal(signal.SIGINT)
    assert service.wait(60) == 0, service.output
