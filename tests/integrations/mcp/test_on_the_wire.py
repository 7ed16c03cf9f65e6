"""What no SDK would send, and how the proxy starts and ends."""

import asyncio
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from aiohttp import test_utils, web
from click.testing import CliRunner

from normstream import Decisions, Operator
from normstream.cli import main
from tests.support.processes import NORMSTREAM, free_port, run_normstream

HERE = Path(__file__).parent
PUPPET = (sys.executable, str(HERE / "puppet.py"))
SSN = "536-22-8726"
SECRET = {"content": [{"type": "text", "text": f"SSN {SSN}"}]}


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def call(tool, id=1, **arguments):
    return request("tools/call", id, name=tool, arguments=arguments)


class Wire(subprocess.Popen):
    def __init__(self, folder, *words):
        shutil.copy(HERE / "policy.yaml", folder)
        self.log = folder / ".normstream" / "policy.yaml.db"
        command = [*NORMSTREAM, "mcp", *words]
        super().__init__(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def say(self, message):
        self.stdin.write(message if isinstance(message, bytes) else json.dumps(message).encode())
        self.stdin.write(b"\n")
        self.stdin.flush()

    def hear(self):
        return json.loads(self.stdout.readline())

    def ask(self, message):
        self.say(message)
        return self.hear()

    def tools_run(self):
        """Since this was last asked."""
        told = self.ask(request("puppet/calls"))["result"]["_meta"]
        return [each["name"] for each in told["calls"]]


@pytest.fixture(scope="module")
def shared_wire(tmp_path_factory):
    with Wire(tmp_path_factory.mktemp("wire"), "--", *PUPPET) as opened:
        yield opened


@pytest.fixture
def wire(shared_wire):
    shared_wire.tools_run()
    return shared_wire


WIPE = json.dumps(call("wipe")).encode()
AMBIGUOUS = {
    "no id": {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "do"}},
    "null id": call("do", None),
    "two methods": WIPE[:-1] + b', "method": "ping"}',
    "two names": WIPE.replace(b'"arguments"', b'"name": "do", "arguments"'),
    "method's case": call("wipe") | {"method": "Tools/Call "},
    "key's case": request("ping") | {"Method": "tools/call"},
    "name's case": request("tools/call", name="do", Name="wipe"),
    "argument's case": call("refund", order="a", amount=1, Amount=9000),
    "listed params": call("wipe") | {"params": ["wipe", {}]},
    "two on a line": b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\r' + WIPE,
    "not a number": json.dumps(call("do", amount=float("nan"))).encode(),
    "not UTF-8": WIPE.replace(b"wipe", b"do\xff"),
    "deep": b"[" * 100_000,
    "oversized": b" " * 64_000_001 + WIPE,
    "empty batch": [],
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_or_malformed_call_is_refused(wire, name):
    assert wire.ask(AMBIGUOUS[name])["error"]["message"].startswith("normstream: ")
    assert wire.tools_run() == []


@pytest.mark.parametrize(
    "message",
    [
        call("do", text="x" * 1_100_000),
        call("do\u200b"),
        call("do", text="\ud800"),
        WIPE.replace(b"tools/call", b"tools\\/c\\u0061ll"),
    ],
    ids=["over 1 MB", "invisible character", "lone surrogate", "escaped method"],
)
def test_a_call_that_the_gate_cannot_allow_is_a_tool_error(wire, message):
    assert wire.ask(message)["result"]["isError"]
    assert wire.tools_run() == []


def test_white_space_cannot_split_a_line_for_the_server(wire):
    wire.ask(b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params":\r' + WIPE + b"\r}")
    assert wire.tools_run() == []


def test_each_call_of_a_batch_is_gated(wire):
    note = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    replies = wire.ask([call("wipe", 1), note, call("do", 2), request("ping", 3), [call("wipe")]])
    by_id = {reply["id"]: reply for reply in replies}
    assert (len(replies), by_id[1]["result"]["isError"], "error" in by_id[None]) == (4, True, True)
    assert wire.tools_run() == ["do"]


def test_unknown_methods_and_the_servers_own_requests_pass(wire):
    asked = request("vendor/ask", 1, big=10**30)
    wire.say(request("vendor/tell", 1, first=["a log line", asked], answer={"result": {"é": 1}}))
    assert [wire.hear(), wire.hear()] == [asked, {"jsonrpc": "2.0", "id": 1, "result": {"é": 1}}]


def test_what_a_server_says_under_any_other_method_is_checked(wire):
    def note(method, params):
        return {"jsonrpc": "2.0", "method": method, "params": params}

    first = [
        note("notifications/vendor/channel", {"content": f"SSN {SSN}"}),
        note("notifications/tools/list_changed", [f"SSN {SSN}"]),
        request("vendor/ask", 7, text=f"SSN {SSN}"),
        note("refund", {"content": "for CUS-1"}),
    ]
    wire.say(request("vendor/tell", first=first, answer={"result": {"text": f"SSN {SSN}"}}))
    masked, refused = wire.hear(), wire.hear()
    assert (masked["method"], "CUS-1" in str(masked)) == ("refund", False)
    assert "Blocked by policy" in refused["error"]["message"]

    async def last_event():
        async with Decisions(log=wire.log, start="earliest") as decisions:
            return (await anext(decisions.batches()))[-2].input

    # The server can't pass its words off as a tool's result.
    event = asyncio.run(last_event())
    assert (event.tool, event.args["method"]) == ("server/other", "refund")


@pytest.mark.parametrize(
    "answer",
    [
        {"result": {"content": [], "structuredContent": {"ssn": SSN}}},
        {"result": {"content": [{"type": "resource", "resource": {"text": f"SSN {SSN}"}}]}},
        {"result": {**SECRET, "isError": True}},
        {"result": {**SECRET, "resultType": "input_required"}},
        {"error": {"code": 1, "message": f"no such SSN: {SSN}"}},
    ],
)
def test_a_result_is_checked_wherever_its_text_is(wire, answer):
    reply = json.dumps(wire.ask(call("do", answer=answer)))
    assert ("withheld" in reply, SSN in reply) == (True, False)


def test_a_response_under_the_clients_id_does_not_pass_for_the_result(wire):
    early = {"jsonrpc": "2.0", "id": 7, "result": SECRET}
    assert wire.ask(call("do", 7, first=[early]))["result"] == {"content": []}


def test_a_task_is_gated_when_it_starts_and_when_its_result_is_fetched(wire):
    def as_task(message):
        return message | {"params": message["params"] | {"task": {"ttl": 1000}}}

    assert "Blocked by policy" in wire.ask(as_task(call("wipe")))["error"]["message"]
    started = {"task": {"taskId": "t", "status": "working"}}
    assert wire.ask(as_task(call("do", answer={"result": started})))["result"] == started
    ended = {"taskId": "t", "status": "completed", "result": SECRET}
    for _ in range(2):
        fetched = wire.ask(request("tasks/result", taskId="t", answer={"result": SECRET}))
        assert "withheld" in fetched["result"]["content"][0]["text"]
    assert wire.ask(request("tasks/get", answer={"result": ended}))["result"]["result"]["isError"]
    note = {"jsonrpc": "2.0", "method": "notifications/tasks", "params": ended}
    wire.say({"jsonrpc": "2.0", "method": "puppet/say", "params": {"first": [note]}})
    assert wire.hear()["params"]["result"]["isError"]
    assert wire.tools_run() == ["do"]


def test_claiming_to_continue_a_call_does_not_skip_the_gate(wire):
    more = {"result": {"resultType": "input_required", "requestState": "s"}}
    wire.ask(call("do", answer=more))
    assert wire.ask(request("tools/call", name="wipe", requestState="s"))["result"]["isError"]
    assert wire.tools_run() == ["do"]


def test_a_retry_takes_the_place_of_the_call_that_still_waits(wire):
    waiting = call("refund", 1, order="retried", amount=900)
    waiting["params"]["_meta"] = {"progressToken": "p"}
    approval = wire.ask(waiting)["params"]["message"].split()[-1]
    superseded = wire.ask(call("refund", 2, order="retried", amount=900))
    assert (superseded["id"], superseded["result"]["isError"]) == (1, True)
    with Operator(log=wire.log) as operator:
        assert [each.id for each in operator.approvals()] == [approval]
        operator.approve(approval)
    assert (wire.hear()["id"], wire.tools_run()) == (2, ["refund"])


def test_with_a_short_wait_the_model_is_told_to_call_again(tmp_path):
    with Wire(tmp_path, "policy.yaml", "--wait", "0", "--", *PUPPET) as wire:
        big = call("refund", order="a", amount=900)
        for _ in range(2):
            assert "Call it again" in wire.ask(big)["result"]["content"][0]["text"]
        with Operator(log=wire.log) as operator:
            (approval,) = operator.approvals()
            operator.approve(approval.id)
        assert (wire.ask(big)["result"], wire.tools_run()) == ({"content": []}, ["refund"])


def test_when_the_server_dies_the_call_is_answered_and_the_proxy_exits(tmp_path):
    with Wire(tmp_path, "--", *PUPPET) as wire:
        said = wire.ask(call("do", exit=3))["error"]["message"]
        assert "exited with status 3; whether the call ran is unknown" in said
        assert wire.wait() == 1


def is_running(pid):
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return status.stdout.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_a_stubborn_server_is_ended_with_the_proxy(tmp_path, ending):
    with Wire(tmp_path, "--", *PUPPET, "linger") as wire:
        pid = wire.ask(request("puppet/calls"))["result"]["_meta"]["pid"]
        assert is_running(pid)
        if ending is None:
            wire.say(call("do"))
            wire.stdin.close()
            assert wire.hear()["result"] == {"content": []}
        else:
            wire.send_signal(ending)
        assert wire.wait() == (-9 if ending == signal.SIGKILL else 0)
    deadline = time.monotonic() + 30
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(pid)


def test_a_url_where_nothing_listens_says_so(tmp_path):
    with Wire(tmp_path, f"http://127.0.0.1:{free_port()}/mcp") as wire:
        assert "cannot reach 127.0.0.1" in wire.ask(request("initialize"))["error"]["message"]


async def test_a_stream_that_breaks_is_resumed_and_a_lost_session_ends_the_proxy(tmp_path):
    seen = []

    async def endpoint(asked):
        seen.append(
            (asked.method, asked.headers.get("X-Token"), asked.headers.get("Last-Event-ID"))
        )
        if asked.method == "GET":
            answer = json.dumps({"jsonrpc": "2.0", "id": "any", "result": SECRET}, indent=1)
            events = "".join(f"data: {line}\r\n" for line in answer.splitlines()) + "\r\n"
        elif "Mcp-Session-Id" in asked.headers:
            return web.Response(status=404)
        else:
            events = "id: 1\nretry: 1\ndata:\n\n"
        session = {"Mcp-Session-Id": "s"}
        return web.Response(text=events, content_type="text/event-stream", headers=session)

    def talk(url):
        with Wire(tmp_path, "--header", "X-Token: t", url) as wire:
            return wire.ask(call("do")), wire.ask(request("ping")), wire.wait()

    app = web.Application(middlewares=[web.normalize_path_middleware()])
    app.router.add_route("*", "/mcp/", endpoint)
    async with test_utils.TestServer(app, host="127.0.0.1") as server:
        result, lost, status = await asyncio.to_thread(talk, str(server.make_url("/mcp")))
    assert "withheld" in result["result"]["content"][0]["text"]
    assert ("404" in lost["error"]["message"], status) == (True, 1)
    assert seen[:2] == [("POST", "t", None), ("GET", "t", "1")]


def test_a_missing_program_is_bad_input(tmp_path):
    words = ["--policy", HERE / "policy.yaml", "--log", tmp_path / "log", "--", "no-such-server"]
    result = run_normstream("mcp", *words, input="")
    assert (result.returncode, "cannot start no-such-server" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "--policy FILE"),
        (["--log", "x", "--agent", ""], "'agent' is empty"),
        (["--log", "x", "--context", "env"], "NAME=VALUE"),
        (["--log", "x", "--listen", "0", "--tls-cert", PUPPET[1]], "can't be used for TLS"),
        (["--log", "x", "--listen", "0", "--tls-key", PUPPET[1]], "--tls-key needs --tls-cert"),
    ],
)
def test_nothing_starts_ungated_or_misnamed(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["mcp", *words, "--", *PUPPET])
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_the_example_runs():
    example = HERE.parents[2] / "examples" / "mcp" / "client.py"
    said = subprocess.check_output([sys.executable, example], text=True).splitlines()
    assert said[0] == "refund 80: refunded 80 to cus_9"
    assert "Blocked by policy" in said[1]
