"""What is malformed, too large, too slow or too much is refused, and harms nobody else."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack

import pytest

from normstream import Event
from normstream.engine.engine import Engine
from normstream.service import application, batching, http_server, server
from normstream.service.fair_queue import FairQueue
from tests.service.serving import POLICY, call, connect, head, new_name, pay, read_all
from tests.support.service import Client, new_token, service_on_thread
from tests.support.topics import eventually

BODY = json.dumps(call()).encode()


def statuses(text):
    return [int(status) for status in re.findall(r"HTTP/1\.1 (\d+)", text)]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"conversation":"\xff"}', 400, "not valid JSON"),
        (b"[]", 400, "one JSON object"),
        (b'{"args":' + b"[" * 100_000, 400, "deep"),
        (call(tol="x"), 400, "did you mean 'tool'"),
        (call(identity={"subject": "boss"}), 403, "identity"),
        (call(args={"x": "x" * 1_100_000}), 413, "over the limit of 1 MB"),
        (b" " * 20_000_000, 413, "over 4,000,000 bytes"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_refused_with_the_cause(post, body, status, cause):
    told, problem = post.request("check", body)
    assert (told, problem["status"]) == (status, status)
    assert cause in problem["detail"]
    assert post("check", call())["verdict"] == "allow"


@pytest.mark.parametrize(
    "query", [{"wait": "nan"}, {"wait": -1}, {"wait": 301}, {"attempt": "1"}, {"wiat": 1}]
)
def test_a_bad_parameter_is_refused_before_anything_is_charged(post, query):
    assert post.request("admit", event := pay(), **query)[0] == 400
    assert "repeat" not in post("admit", event)


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"\x16\x03\x01\x02\x00", 400),
        (
            b"POST /v1/check HTTP/1.1\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n",
            400,
        ),
        (b"POST /v1/check HTTP/1.1\r\ncontent-length: -1\r\n\r\n", 400),
        (b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n", 400),
        (b"POST /v1/check HTTP/1.1\r\nx: " + b"x" * 2_000_000, 431),
        (b"POST /v1/check HTTP/1.1\r\n" + b"x: x\r\n" * 20_000, 431),
        (b"POST /" + b"x" * 100_000, 431),
        (head("wrong", 3_000_000), 401),  # and its body is never waited for
    ],
    ids=range(8),
)
def test_bad_http_is_refused_and_the_connection_closed(served, request_, status):
    (connection := connect(served.url)).sendall(request_)
    assert statuses(read_all(connection)) == [status]


def test_endless_chunks_are_cut_off(served):
    (connection := connect(served.url)).sendall(head(served.token, None))
    connection.sendall((b"10000\r\n" + b" " * 65536 + b"\r\n") * 80)
    assert statuses(read_all(connection)) == [413]


def test_pipelined_requests_are_answered_in_order_up_to_a_bad_one(served):
    names = [new_name() for _ in range(300)]
    bodies = [json.dumps(call("wipe", conversation=name)).encode() for name in names]
    requests = [head(served.token, len(body)) + body for body in bodies]
    (connection := connect(served.url)).sendall(b"".join(requests) + b"nonsense\r\n\r\n")
    said = read_all(connection)
    assert re.findall(r'"conversation":"(\w+)"', said) == names
    assert statuses(said) == [200] * 300 + [400]


def test_what_other_clients_do_by_default_works(served):
    chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)
    offer = "connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AA\r\n"
    connection = connect(served.url)
    connection.sendall(head(served.token, len(BODY), more="expect: 100-continue\r\n"))
    assert statuses(connection.recv(100).decode()) == [100]
    connection.sendall(BODY + head(served.token, len(BODY), more=offer) + BODY)
    for byte in head(served.token, None) + chunked:
        connection.sendall(bytes([byte]))
    connection.sendall(head(served.token, len(BODY)).replace(b"HTTP/1.1", b"HTTP/1.0") + BODY)
    assert statuses(read_all(connection)) == [200] * 4


def test_a_slow_request_times_out_while_others_are_served(served, post, monkeypatch):
    post("check", call())
    monkeypatch.setattr(http_server, "REQUEST_SECONDS", 0.2)
    silent, in_head, in_body = (connect(served.url) for _ in range(3))
    in_head.sendall(b"POST /v1/check HTTP/1.1\r\nx")
    in_body.sendall(head(served.token, 100) + b"{")
    assert post("check", call())["verdict"] == "allow"
    assert [statuses(read_all(each)) for each in (silent, in_head, in_body)] == [[], [408], [408]]


def test_connections_that_send_nothing_cannot_lock_callers_out(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "_MAX_CONNECTIONS", 20)
    with service_on_thread(POLICY, tmp_path / "log.db") as url, ExitStack() as stack:
        for _ in range(60):
            stack.enter_context(connect(url))
        post = Client(url, new_token({"log": tmp_path / "log.db"}))
        assert post("check", call())["verdict"] == "allow"


def test_one_token_cannot_take_everything(tmp_path):
    where = {"log": tmp_path / "log.db"}
    with service_on_thread(POLICY, where["log"], token_concurrency=3) as url:
        greedy, other = (Client(url, new_token(where, name)) for name in ("greedy", "other"))
        with ExitStack() as stack:

            def is_refused_after_another_slow_request():
                stack.enter_context(connect(url)).sendall(head(greedy.token, 100))
                return greedy.request("check", call())[0] == 429

            # A slow request may itself be refused, while the quick one holds the last place.
            eventually(is_refused_after_another_slow_request, timeout=5)
            assert "limit of 3 open requests" in greedy.request("check", call())[1]["detail"]
            assert other("check", call())["verdict"] == "allow"
        eventually(lambda: greedy.request("check", call())[0] == 200)


def test_a_rate_counts_each_event_of_a_batch(tmp_path):
    where = {"log": tmp_path / "log.db"}
    with service_on_thread(POLICY, where["log"], token_rate=2) as url:
        greedy, other = (Client(url, new_token(where, name)) for name in ("greedy", "other"))
        greedy("batch", {"events": [call() for _ in range(100)]})
        status, problem = greedy.request("check", call())
        assert (status, "more than 2 requests a second" in problem["detail"]) == (429, True)
        assert other("check", call())["verdict"] == "allow"


@pytest.mark.parametrize(
    ("path", "size"), [("check", 50_000), ("observe", 50_000), ("admit", 90_000)]
)
def test_one_tokens_backlog_does_not_delay_another(tmp_path, monkeypatch, path, size):
    """The log's order shows who waited for whom, however fast the machine is."""
    where, opened = {"log": tmp_path / "log.db"}, threading.Event()
    greedy, other = (new_token(where, name) for name in ("greedy", "other"))
    take_turn, order, append = batching.Batcher._take_turn, [], Engine.apply

    def held_back(self):
        if opened.is_set():
            return take_turn(self)
        return self._loop.call_later(0.01, self._take_turn)

    def noting(self, entry):
        if isinstance(entry.record, Event):
            order.append(entry.record.identity["subject"])
        return append(self, entry)

    monkeypatch.setattr(batching.Batcher, "_take_turn", held_back)
    monkeypatch.setattr(Engine, "apply", noting)
    monkeypatch.setattr(application, "_MAX_BACKLOG_BYTES", 10 * size)
    with service_on_thread(POLICY, where["log"]) as url, ThreadPoolExecutor(16) as pool:
        events = [call(args={"text": "x" * size}) for _ in range(14)]
        bodies = [{"records": [event]} for event in events] if path == "observe" else events
        flood = [pool.submit(Client(url, greedy).request, path, body) for body in bodies]
        status, problem = next(as_completed(flood)).result()
        assert (status, "more than the service can decide" in problem["detail"]) == (429, True)
        push = FairQueue.push

        def telling(self, sender, size, item):
            push(self, sender, size, item)
            if size < 1000:
                opened.set()

        monkeypatch.setattr(FairQueue, "push", telling)
        assert Client(url, other)("check", call())["verdict"] == "allow"
        served = [each.result()[0] for each in flood].count(200)
    assert served >= 10
    assert order.count("greedy") == served
    assert order.index("other") <= 1  # one of the flood fits in the same turn


def test_records_other_than_events_have_limits_too(post):
    status, problem = post.request("records", {"kind": "probe", "tool_names": ["a"] * 17})
    assert (status, "16 names" in problem["detail"]) == (400, True)
    claim = {"kind": "claim", "conversation": "c", "event": "e", "digest": "x" * 1_100_000}
    assert post.request("records", claim)[0] == 413
