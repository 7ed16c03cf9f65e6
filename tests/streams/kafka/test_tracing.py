"""A caller's trace reaches a collector with the decision in it, from either host."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.cluster import KEY, Workers
from tests.support.processes import Process
from tests.support.shared import ROOT

POLICY = ROOT / "examples/policy.yaml"
CALLER = """
import asyncio
from opentelemetry import trace
from normstream import Event, Executor, Gate
from normstream.streams.telemetry.tracing import export_if_asked

export_if_asked("caller")
call = Event(conversation="c", kind="tool_call", agent="support", tool="orders.get")
with Gate(*{policy}, **{where}) as gate, trace.get_tracer("t").start_as_current_span("turn"):
    assert gate.check(call).allowed

async def execute():
    done = asyncio.Queue()
    executor = Executor(**{where}, on_execution=done.put_nowait)
    executor.tool("orders.get")(lambda: "shipped")
    running = asyncio.create_task(executor.run())
    assert (await done.get()).ran
    running.cancel()

asyncio.run(execute())
"""


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                server.spans += [span for scope in resource.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        server.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        server.env["OTEL_SDK_DISABLED"] = "false"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def call(collector, *policy, **where):
    script = CALLER.format(policy=policy, where=where)
    with Process(
        sys.executable, "-c", script, env=collector.env | {"NORMSTREAM_KEY": KEY}
    ) as caller:
        assert caller.wait(120) == 0, caller.output


def assert_one_trace(spans):
    decide, decide_result, execute, turn = sorted(
        spans, key=lambda s: (s.name, s.end_time_unix_nano)
    )
    assert (decide.name, execute.name) == ("normstream decide", "normstream execute")
    assert {span.trace_id for span in spans} == {turn.trace_id}
    assert decide.parent_span_id == execute.parent_span_id == turn.span_id
    assert decide_result.parent_span_id == execute.span_id
    assert {a.key: a.value.string_value for a in decide.attributes}["normstream.verdict"] == "allow"


def test_embedded(collector, tmp_path):
    call(collector, str(POLICY), log=str(tmp_path / "log.db"))
    assert_one_trace(collector.spans)


def test_on_kafka(collector, kafka, prefix):
    with Workers(kafka, prefix, POLICY, env=collector.env) as workers:
        call(collector, kafka=kafka, prefix=prefix)
        workers.stop()
    assert_one_trace(collector.spans)
