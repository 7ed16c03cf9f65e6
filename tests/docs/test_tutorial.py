"""Follows the tutorial in order, as a reader would, and checks the output that it shows."""

import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.docs.pages import BLOCKS, TUTORIAL
from tests.docs.spelling import check_spelling
from tests.docs.terminal import Terminal
from tests.support.processes import Process
from tests.support.shared import ROOT

pytestmark = pytest.mark.programs  # it starts LangChain four times


def test_the_tutorial_works_as_written(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "XDG_STATE_HOME": str(tmp_path / "state")}
    terminal, waiting = Terminal(tmp_path, env), None

    with ExitStack() as stack:
        for block in (each for each in BLOCKS if each.page == TUTORIAL):
            if block.language != "sh":  # a file to save, which its first line names
                (terminal.folder / block.text.split()[1]).write_text(block.text)
            elif "is waiting for approval" in block.output:  # it gets a terminal of its own
                waiting = Process("bash", "-c", block.text, env=terminal.env, cwd=terminal.folder)
                stack.enter_context(waiting).wait_for("is waiting for approval")
                block.check_output(waiting.output)
            else:
                block.check_output("".join(typed(terminal, each) for each in block.commands()))
                if "approvals approve" in block.text:
                    assert waiting.wait(60) == 0, waiting.output
        assert "T9 support: I refunded 800 for D1." in waiting.output


def typed(terminal, command):
    if command.startswith("pip "):  # the tests' environment has it already
        check_spelling(command)
        return ""
    printed = terminal.type(command)
    terminal.folder = Path(terminal.env["PWD"])
    if command == "normstream approvals list":
        terminal.words[r"\bID\b"] = re.search(r"^(\S+) .* big-refund", printed, re.M)[1]
    return printed
