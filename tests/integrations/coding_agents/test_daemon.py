"""The command as a program runs it: the shim, and the life of its daemon."""

import json
import os
import shutil
import signal
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.integrations.coding_agents.home import POLICY, is_running
from tests.integrations.coding_agents.payloads import denial, payload, shell
from tests.support.shared import ROOT

FORBIDDEN = shell("codex", "forbidden")


def is_refused(home, *options, **env):
    return "off limits" in denial("codex", home.hook("codex", FORBIDDEN, *options, **env))


def wait_for_end(process):
    deadline = time.monotonic() + 20
    while is_running(process):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_racing_hooks_share_one_daemon_and_another_replaces_it_if_it_dies(home):
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: is_refused(home), range(4)))
    [first] = home.daemons()
    assert is_refused(home)
    assert (home.daemons(), home.run_folder.stat().st_mode & 0o777) == ([first], 0o700)

    os.kill(first, signal.SIGKILL)
    wait_for_end(first)
    assert is_refused(home)
    [second] = home.daemons()

    assert second != first


@pytest.mark.programs  # it has to wait for a timeout
def test_a_daemon_that_hangs_denies_in_time_and_is_replaced(home):
    assert is_refused(home, "--timeout", "5")
    os.kill(hung := home.daemons()[0], signal.SIGSTOP)
    try:
        late = home.hook("codex", FORBIDDEN, "--timeout", "5")
        assert "no decision came in time" in denial("codex", late)
        assert is_refused(home, "--timeout", "5")
    finally:
        os.kill(hung, signal.SIGKILL)


@pytest.mark.programs  # it has to wait for a timeout
def test_a_call_that_is_allowed_too_late_is_recorded_as_not_run_and_costs_nothing(home):
    home.policy.write_text(POLICY + "  - {name: one, use: limit, tool: shell.run, max: 1}")
    assert is_refused(home, "--timeout", "3")
    with closing(sqlite3.connect(home.log)) as busy:
        busy.execute("BEGIN IMMEDIATE")
        late = home.hook("codex", shell("codex", "ls"), "--timeout", "3")
    assert "no decision came in time" in denial("codex", late)
    deadline = time.monotonic() + 20
    while not (home.decisions()[-1].input.error or "").startswith("not run: the hook had given"):
        assert time.monotonic() < deadline
    assert home.hook("codex", shell("codex", "ls"), "--timeout", "3") is None


@pytest.mark.programs  # it copies and compiles the package
def test_an_upgrade_gets_a_daemon_of_its_own(home):
    package = shutil.copytree(ROOT / "normstream", home.folder / "site/normstream")
    home.env["PYTHONPATH"] = str(package.parent)
    assert is_refused(home)
    for file in package.rglob("*.py"):  # an installer writes every file again
        file.write_text(file.read_text().replace("refused this call", "now refuses"))
    assert "now refuses" in denial("codex", home.hook("codex", FORBIDDEN))


def test_an_idle_daemon_ends_and_takes_its_socket_along(home):
    assert is_refused(home, NORMSTREAM_HOOK_IDLE_SECONDS="0.05")
    wait_for_end(*home.daemons())
    assert list(home.run_folder.glob("*.sock")) == []


def test_the_usual_path_imports_nothing_slow(home):
    assert is_refused(home)
    code = "from normstream.__main__ import main; main()"
    command = [sys.executable, "-S", "-X", "importtime", "-c", code, "hook", "codex"]
    done = home.run(*command, "--policy", home.policy, input=json.dumps(FORBIDDEN))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "off limits" in done.stdout
    assert "zlib" in imported
    assert imported & {"click", "pydantic", "json", "re", "typing", "enum", "pathlib"} == set()

    for sent in ("", "[]", '{"hook_event_name": "BeforeTool", "tool_input": {}}'):
        done = home.normstream("hook", "codex", "--policy", home.policy, input=sent)
        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr.startswith("normstream could not decide: ")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--wiat", "5"], "'--wiat' is no option"),
        (["--url", "http://127.0.0.1:1"], "--url needs a token"),
    ],
)
def test_a_mistaken_command_denies(options, cause, home):
    assert cause in denial("gemini", home.hook("gemini", shell("gemini", "ls"), *options))


def test_a_run_folder_that_others_can_write_is_refused_without_prolonging_a_turn(home):
    home.run_folder.mkdir(parents=True)
    home.run_folder.chmod(0o777)
    answer = home.hook("claude-code", payload("claude-code", "Stop"))
    assert (answer["continue"], "chmod 700" in answer["stopReason"]) == (False, True)
