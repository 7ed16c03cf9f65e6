"""What the norms that read text cost on prose, code, logs and JSON, beside the last release.

For each policy, both releases start a new process, read about 1 MB to warm up, and then take turns
on the same texts. No process sees a text twice. Each release runs its own starter policies.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

from benchmarks.deployment import RELEASE, release_environment
from benchmarks.features import NORMS
from tests.support.shared import ROOT, read_lines

SIZES = {"100 KB": (100_000, 1), "500 B": (500, 15)}  # characters, and turns in a batch
BATCHES = 3  # of each kind of text; the first only warms up
TEXTS = 3  # in a turn
READERS = ("no norm", "flow", "pattern", "actions", "role", "directives")
# For each starter: a call whose result is the text, and one that sends the text on.
STARTERS = {
    "coding": (("file.read", {"path": "a.txt"}), ("file.write", {"path": "b.txt"}, "content")),
    "support": (("kb.get", {"id": "7"}), ("email.send", {"to": "a@b.example"}, "body")),
    "research": (("docs.read", {"id": "7"}), ("email.send", {"to": "a@b.example"}, "body")),
}


def sources():
    """Four kinds of real text, each as one long string."""

    def contents(name, kind):
        events = read_lines(f"{name}.events.jsonl.gz")
        return [e["content"] for e in events if e["kind"] == kind and e.get("content")]

    def joined(items):
        return "\n".join(item if isinstance(item, str) else json.dumps(item) for item in items)

    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[::3]
    return {
        "prose": joined(contents("whowhen", "message")),
        "code": joined(module.read_text(encoding="utf-8") for module in modules),
        "logs": joined(contents("swestudy", "tool_result")),
        "JSON": joined(
            contents("tau", "tool_result") + read_lines("agentdojo.events.jsonl.gz")[:2000]
        ),
    }


def pieces(source, size, count):
    """Spread evenly over the source."""
    step = (len(source) - size) // count
    return [source[at * step : at * step + size] for at in range(count)]


def scenarios():
    """By name: the policy, and the events of a turn as (kind, tool, args, the text's argument)."""
    send = ("tool_call", "send", {"to": "a@b.example"}, "body")
    turn = [("message", None, None, None), send, ("tool_result", None, None, None)]
    found = {}
    for name, uses in [(name, [name]) for name in READERS] + [("all five", READERS[1:])]:
        norms = [{"name": use, "use": use, **NORMS[use]} for use in uses if use != "no norm"]
        agents = {"support": {"role": "support"}}
        found[name] = {"normstream": 1, "default": "allow", "agents": agents, "norms": norms}, turn
    for name, (read, write) in STARTERS.items():
        events = [("tool_call", *read, None), turn[2], turn[0], ("tool_call", *write)]
        found[f"{name} starter"] = name, events
    return found


class Player:
    """A process that runs `text_player.py` on one release."""

    def __init__(self, stack, environment):
        command = [sys.executable, Path(__file__).with_name("text_player.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, env=os.environ | environment, **pipes)
        self._process = stack.enter_context(process)

    def seconds(self, policy, events, texts):
        print(json.dumps([policy, events, texts]), file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())


def compare(players, scenario, texts, size, turns):
    """For each kind of text, each player's microseconds for an event that carries one."""
    totals = {kind: [0.0] * len(players) for kind in texts}
    for batch in range(BATCHES):
        for kind, source in texts.items():
            cut = pieces(source, size, BATCHES * turns * TEXTS)[batch::BATCHES]
            for index, player in enumerate(players):
                seconds = player.seconds(*scenario, cut)
                totals[kind][index] += seconds * 1e6 / len(cut) / (BATCHES - 1) if batch else 0
    return totals


def measure(texts=None, names=None):
    texts, figures = texts or sources(), {}
    with tempfile.TemporaryDirectory() as folder:
        environments = {"PYTHONPATH": str(ROOT)}, release_environment(folder)
        for name, scenario in scenarios().items():
            if names and name not in names:
                continue
            with ExitStack() as stack:
                players = [Player(stack, environment) for environment in environments]
                for label, size in SIZES.items():
                    times = compare(players, scenario, texts, *size)
                    row = {kind: f"{now:.0f} ({then:.0f})" for kind, (now, then) in times.items()}
                    ratio = geometric_mean(then / now for now, then in times.values())
                    table = figures.setdefault(f"CPU µs an event (and in {RELEASE}), {label}", {})
                    table[name] = row | {"times as fast": round(ratio, 2)}
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(names=sys.argv[1:]), indent=2, ensure_ascii=False))
