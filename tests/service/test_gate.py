"""What is particular to a gate on the service. tests/contract has the rest."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest

from normstream import (
    AlreadyReleased,
    AsyncGate,
    Blocked,
    Event,
    Executor,
    Gate,
    NormstreamError,
    Operator,
    Undecided,
)
from normstream.streams.http import request_reply
from tests.contract.test_consumers import running
from tests.service.serving import POLICY, call, new_name, pay
from tests.support.processes import free_port
from tests.support.service import Client, new_token, service_on_thread
from tests.support.topics import eventually


@contextmanager
def proxy(answer):
    """`answer(path, body)` gives a status and a body, or None to drop the connection."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = answer(self.path, self.rfile.read(int(self.headers["content-length"])))
            if reply is None:
                return self.connection.shutdown(socket.SHUT_RDWR)
            with suppress(OSError):
                self.send_response(reply[0])
                self.end_headers()
                self.wfile.write(reply[1])
            return None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(post, path, body):
    name, _, query = path.removeprefix("/v1/").partition("?")
    status, reply = post.request(name, body, **dict(parse_qsl(query)))
    return status, json.dumps(reply).encode()


def test_after_a_lost_reply_a_call_runs_once_and_is_charged_once(served, post):
    paths = []

    def lose_the_first(path, body):
        paths.append(path.partition("?")[0])
        reply = forward(post, path, body)
        return reply if len(paths) > 1 else None

    event = pay()
    with proxy(lose_the_first) as url, Gate(url=url, token="t") as gate:
        assert gate.admit(Event(**event))
    assert "/v1/cancel" in paths
    assert post("admit", event)["outcome"] == "unknown"


def lose_the_first_claim(post):
    lost = []

    def answer(path, body):
        reply = forward(post, path, body)
        if b'"kind":"claim"' in body and not lost:
            return lost.append(reply)
        return reply

    return answer


def test_after_a_lost_claim_an_approved_call_runs_with_no_new_approval(served, post):
    event = pay(900)
    served.operator.approve(post("admit", event)["approval"])
    with proxy(lose_the_first_claim(post)) as url, Gate(url=url, token="t") as gate:
        assert gate.admit(Event(**event), wait=False).signoffs[0].by == "ann"
    assert post("admit", event)["outcome"] == "unknown"


async def test_after_a_lost_claim_an_executor_runs_the_call_once(tmp_path):
    where, ran = {"log": tmp_path / "log.db"}, []
    with service_on_thread(POLICY, where["log"]) as url:
        post = Client(url, new_token(where, "runner", executes=["pay"]))
        with proxy(lose_the_first_claim(post)) as lossy:
            executor = Executor(url=lossy, token="t")
            executor.tool("pay")(lambda amount: ran.append(amount))
            async with running(executor), AsyncGate(url=url, token=new_token(where)) as gate:
                await gate.result(await gate.check(Event(**pay())), timeout=20)
    assert ran == [5]


def test_a_lost_reply_does_not_take_a_call_from_the_attempt_that_runs_it(served, post):
    event, seen = pay(), []
    post("admit", event)

    def lose_the_first(path, body):
        seen.append(forward(post, path, body))
        return seen[-1] if len(seen) > 1 else None

    with (
        proxy(lose_the_first) as url,
        Gate(url=url, token="t") as gate,
        pytest.raises(AlreadyReleased),
    ):
        gate.admit(Event(**event))


def test_a_gate_that_gives_up_gets_the_charge_back(served, post):
    event, is_over, was_decided = pay(), threading.Event(), threading.Event()

    def stall(path, body):
        if "cancel" in path:
            was_decided.wait(20)
        reply = forward(post, path, body)
        if "cancel" not in path:
            was_decided.set()
            is_over.wait(20)
        return reply

    with proxy(stall) as url, Gate(url=url, token="t", timeout=0.3) as gate:
        with pytest.raises(Undecided, match="did not reply"):
            gate.admit(Event(**event))
        eventually(lambda: post("admit", event | {"id": new_name()})["verdict"] == "allow")
        is_over.set()


ALLOW = {"event": "e1", "conversation": "c", "verdict": "allow", "policy": "p", "findings": []}


@pytest.mark.parametrize(
    "reply",
    [
        (200, b"<html>ok</html>"),
        (200, b""),
        (200, b"[]"),
        (200, b'{"verdict":"allow"}'),
        (200, json.dumps(ALLOW | {"event": "another"}).encode()),
        (200, b'{"kind":"waiting","seconds":1}\n'),
        (500, json.dumps(ALLOW).encode()),
        (302, b""),
        (502, b"bad gateway"),
        None,
    ],
    ids=range(10),
)
def test_anything_but_a_decision_on_the_event_blocks(reply, monkeypatch):
    monkeypatch.setattr(request_reply, "SHUTDOWN_SECONDS", 0.01)
    with proxy(lambda *_: reply) as url, Gate(url=url, token="t") as gate:
        decision = gate.check(Event(**call(conversation="c")))
    assert (decision.verdict, decision.findings[0].rule) == ("block", "undecided")


def test_the_cause_is_named(served):
    event, nowhere = Event(**call()), f"http://127.0.0.1:{free_port()}"
    with Gate(url=nowhere, token="t") as gate:
        assert "can't be reached" in gate.check(event).reason
    with Gate(url=served.url, token=lambda: "nst_wrong") as gate:
        assert "401: this token is not known" in gate.check(event).reason
    with Gate(url=served.url, token=new_token({"log": served.log}, agents=["sales"])) as gate:
        with pytest.raises(Blocked, match="may not speak as 'support'") as raised:
            gate.admit(event)
        assert type(raised.value) is Blocked
        with pytest.raises(NormstreamError, match="an operator needs its log"):
            Operator(gate).approvals()
    with Gate(url=nowhere, token="t", mode="observe") as gate:
        assert gate.check(event)
    assert gate.dropped == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"url": "localhost:8600", "token": "t"}, "is like https://HOST:PORT"),
        ({"url": "http://localhost"}, "needs a token"),
        ({"url": "http://localhost", "token": "t", "kafka": "k:1"}, "`url` and `token` alone"),
    ],
)
def test_a_wrong_argument_is_refused(arguments, cause):
    with pytest.raises(NormstreamError, match=cause):
        Gate(**arguments)


FORKS = """
import os, sys
from normstream import Event, Gate
gate = Gate()
print([name for name in ("aiohttp", "confluent_kafka", "httptools") if name in sys.modules])
def asks():
    return all(
        gate.check(Event(conversation="forks", kind="message", agent="a")) for _ in range(20)
    )
assert asks()
sys.stdout.flush()
if not (child := os.fork()):
    sys.exit(not asks())
print(asks(), os.waitpid(child, 0)[1], asks())
"""


def test_a_gate_from_the_environment_is_light_and_survives_a_fork(served, monkeypatch):
    monkeypatch.setenv("NORMSTREAM_SERVICE", served.url)
    monkeypatch.setenv("NORMSTREAM_TOKEN", served.token)
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\nTrue 0 True\n", "")
