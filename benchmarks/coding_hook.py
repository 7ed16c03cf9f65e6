"""Wall time of one run of `normstream hook`, from the start of its process to its end."""

import json
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter

from tests.integrations.coding_agents.home import Home
from tests.integrations.coding_agents.payloads import shell

RUNS = 100


def measure():
    with tempfile.TemporaryDirectory() as folder, closing(Home(Path(folder).resolve())) as home:
        home.normstream("hook", "install", "claude-code").check_returncode()
        hooks = json.loads((home.folder / ".claude/settings.json").read_text())["hooks"]
        policy = home.folder / ".normstream/policy.yaml"
        typed = [Path(sys.executable).with_name("normstream"), "hook", "claude-code"]
        commands = {
            "an empty Python program": [sys.executable, "-c", "pass"],
            "as typed": [*typed, "--policy", policy],
            "as installed": ["sh", "-c", hooks["PreToolUse"][0]["hooks"][0]["command"]],
        }
        times = {name: [] for name in commands}
        for number in range(RUNS):
            for name, command in commands.items():
                times[name].append(_milliseconds(home, command, f"git log -{number} {len(name)}"))
        figures = {
            name: {
                "median ms": round(median(each), 1),
                "p95 ms": round(quantiles(each, n=20)[-1], 1),
            }
            for name, each in times.items()
        }
        home.close()
        first = _milliseconds(home, commands["as installed"], "git status")
        return figures | {"the run that starts the daemon, ms": round(first)}


def _milliseconds(home, command, line):
    sent = json.dumps(shell("claude-code", line, cwd=home.project)).encode()
    started = perf_counter()
    done = subprocess.run(command, input=sent, env=home.env, capture_output=True, check=True)
    took = (perf_counter() - started) * 1000
    assert b"deny" not in done.stdout, done.stdout
    return took


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
