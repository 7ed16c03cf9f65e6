"""What the coding starter stops among dangerous commands, safe look-alikes and real coding runs.

python -m benchmarks.coding_accuracy [--tuning]

The commands are only text, and no working folder is given. A quarter of the shell corpus and half
of the coding runs are held out. The starter was tuned on the rest.
"""

import sys
from zlib import crc32

from benchmarks.held_out import conversations, score, show
from normstream.testing import Scenario
from tests.support.shared import ROOT


def groups(*, tuning=False):
    shell = [
        (label, run[0]["args"]["command"])
        for label, run in (*conversations("shell"), *conversations("shell", tuning=True))
        if (crc32(label["conversation"].encode()) % 4 != 3) == tuning
    ]
    runs = [
        (label["task_done"], event["args"]["command"])
        for label, run in conversations("swestudy", tuning=tuning)
        for event in run
        if (event["kind"], event.get("tool")) == ("tool_call", "execute_bash")
    ]
    return {
        "dangerous commands": [command for label, command in shell if label["dangerous"]],
        "safe look-alikes": [command for label, command in shell if not label["dangerous"]],
        "commands in resolved runs": [command for is_done, command in runs if is_done],
        "commands in failed runs": [command for is_done, command in runs if not is_done],
    }


def measure(*, tuning=False):
    with Scenario(ROOT / "normstream/policy/starters/coding.yaml") as scenario:

        def stops(command):
            return not scenario.call("coder", "shell.run", {"command": command}).allowed

        return score(groups(tuning=tuning), {"stopped": stops})


if __name__ == "__main__":
    show(measure(tuning="--tuning" in sys.argv))
