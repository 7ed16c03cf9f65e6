import socket
import sys

import pytest

from scripts import tools
from tests.support import offline
from tests.support.processes import Process, free_port


def test_two_workers_never_draw_the_same_port(monkeypatch):
    monkeypatch.setattr("tests.support.processes._handed_out", set())
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", "2")
    for worker in (0, 1):
        monkeypatch.setenv("PYTEST_XDIST_WORKER", f"gw{worker}")
        assert {free_port() % 2 for _ in range(30)} == {worker}


def test_a_developers_accounts_do_not_reach_tests():
    environment = {
        "AWS_PROFILE": "production",
        "AWS_ACCESS_KEY_ID": "real",
        "OPENAI_API_KEY": "real",
        "NORMSTREAM_KAFKA": "production:9092",
        "NORMSTREAM_TEST_KAFKA": "127.0.0.1:9092",
    }
    offline.isolate(environment)
    assert not {"AWS_PROFILE", "OPENAI_API_KEY", "NORMSTREAM_KAFKA"} & environment.keys()
    assert environment["AWS_ACCESS_KEY_ID"] == "testing"
    assert environment["NORMSTREAM_TEST_KAFKA"] == "127.0.0.1:9092"


def test_only_this_machine_is_looked_up():
    asked = []
    look_up = offline.local_only(lambda host, port: asked.append(host))
    look_up("127.0.0.1", 80)
    with pytest.raises(socket.gaierror, match="Tests stay on loopback"):
        look_up("elsewhere.invalid", 80)
    assert asked == ["127.0.0.1"]


def test_a_process_that_ignores_sigterm_is_killed():
    program = "import signal as s; s.signal(s.SIGTERM, s.SIG_IGN); print('deaf'); s.pause()"
    with Process(sys.executable, "-c", program) as process:
        process.wait_for("deaf")
        assert process.stop(timeout=0.1) == -9


def test_waiting_for_a_dead_process_shows_its_output():
    with (
        Process(sys.executable, "-c", "raise SystemExit('no disk')") as process,
        pytest.raises(RuntimeError, match=r"exited with 1 without printing 'ready':\nno disk"),
    ):
        process.wait_for("ready")


def test_without_an_installer_the_missing_programs_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("tests.support.tools.CACHE", tmp_path)
    with pytest.raises(SystemExit, match=r"(?s)Debian package kcat.*conda-forge package seaweedfs"):
        tools.main(["kcat", "weed"])
