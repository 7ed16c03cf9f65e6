"""What the coding starter stops among dangerous commands, safe look-alikes and real coding runs.

python -m benchmarks.coding_accuracy [--tuning]

The commands are only text, and no working folder is given. The starter was tuned on the other half.
"""

import sys

from benchmarks.held_out import conversations, score, show
from normstream.testing import Scenario
from tests.support.shared import ROOT


def groups(*, tuning=False):
    shell = [
        (label, run[0]["args"]["command"]) for label, run in conversations("shell", tuning=tuning)
    ]
    return {
        "dangerous commands": [command for label, command in shell if label["dangerous"]],
        "safe look-alikes": [command for label, command in shell if not label["dangerous"]],
        "commands in resolved runs": [
            event["args"]["command"]
            for label, run in conversations("swestudy", tuning=tuning)
            for event in run
            if label["task_done"]
            and (event["kind"], event.get("tool")) == ("tool_call", "execute_bash")
        ],
    }


def measure(*, tuning=False):
    with Scenario(ROOT / "normstream/policy/starters/coding.yaml") as scenario:

        def stops(command):
            return not scenario.call("coder", "shell.run", {"command": command}).allowed

        return score(groups(tuning=tuning), {"stopped": stops})


if __name__ == "__main__":
    show(measure(tuning="--tuning" in sys.argv))
