"""`normstream topics`, and what a worker shows of itself."""

import json
import logging
import socket
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from aiokafka.admin import NewTopic

from normstream.schemas.errors import NormstreamError
from normstream.streams.kafka.topics import Topics
from normstream.streams.telemetry.http_server import Monitor
from normstream.streams.telemetry.log_format import JsonLines
from tests.support.cluster import KEY
from tests.support.processes import run_normstream
from tests.support.topics import RawTopics, eventually


def create(kafka, prefix, change=lambda topic: None):
    plan = json.loads(
        run_normstream(
            "topics", "plan", "--kafka", kafka, "--prefix", prefix, "--partitions", 2, "--json"
        ).stdout
    )
    new = []
    for topic in plan:
        change(topic)
        shape = (topic["name"], topic["partitions"], topic["replicas"])
        new.append(NewTopic(*shape, topic_configs=topic["settings"]))
    topics = RawTopics(kafka, prefix)
    topics.admin(lambda admin: admin.create_topics(new))
    names = [topic["name"] for topic in plan]
    eventually(lambda: len(topics.own_admin(lambda a: topics.names.counts(a, *names))) == len(new))


def test_topics_made_from_the_plan_are_fit(kafka, prefix):
    create(kafka, prefix)
    done = run_normstream("topics", "verify", "--kafka", kafka, "--prefix", prefix)
    assert (done.returncode, "fit for use" in done.stdout) == (0, True)


def test_unfit_topics_are_named_and_no_worker_uses_them(running, kafka, prefix):
    def spoil(topic):
        match topic["role"]:
            case "events":
                del topic["settings"]["message.timestamp.type"]
            case "checkpoints":
                topic["partitions"], topic["settings"]["cleanup.policy"] = 3, "compact,delete"
            case "decisions":
                del topic["settings"]["max.message.bytes"]
            case "control":
                del topic["settings"]["retention.ms"]

    create(kafka, prefix, spoil)
    env = {"NORMSTREAM_KAFKA": kafka, "NORMSTREAM_PREFIX": prefix, "NORMSTREAM_KEY": KEY[:8]}
    verify = run_normstream("topics", "verify", env=env)
    worker = run_normstream("worker", env=env | {"NORMSTREAM_POLICY": running.policy})
    assert (verify.returncode, worker.returncode) == (1, 2)
    assert "short enough to guess" in worker.stderr
    for said in (verify.stdout, worker.stderr):
        assert "events has message.timestamp.type=CreateTime, and needs LogAppendTime" in said
        assert "checkpoints has 3 partitions, and needs 2" in said
        assert "checkpoints has cleanup.policy=compact,delete" in said
        assert "decisions has max.message.bytes=" in said
        assert "control has retention.ms=" in said


def test_three_replicas_must_have_two_in_step():
    assert {topic.advice["min.insync.replicas"] for topic in Topics("p").plan(4, 3)} == {"2"}


def test_a_worker_counts_its_decisions_and_logs_json(running, name):
    (worker,) = running.running
    before = worker.metric("normstream_decisions_total", verdict="block")
    assert not running.call(name, "unknown")
    eventually(lambda: worker.metric("normstream_decisions_total", verdict="block") == before + 1)
    assert worker.get("/healthz") == (200, "ok\n")
    lines = [json.loads(line) for line in worker.output.splitlines()]
    assert {"level": "info", "host": "127.0.0.1", "port": worker.port}.items() <= lines[0].items()
    assert running.key not in worker.output


def test_a_log_line_is_one_line_without_secrets_or_escapes():
    secret = "AKIA" + "IOSFODNN7RE4LKEY"
    record = logging.makeLogRecord(
        {"msg": "a\n\x1b[2J %s", "args": (secret,), "key": secret, "n": 1}
    )
    line = JsonLines().format(record)
    assert (line.isprintable(), secret in line, json.loads(line)["n"]) == (True, False, 1)


def test_health_follows_the_beats_and_readiness_gives_its_reason():
    def get(monitor, path):
        try:
            return urlopen(f"http://127.0.0.1:{monitor.port}{path}").status
        except HTTPError as error:
            return error.code, error.read().decode().split()[0]

    with Monitor() as monitor, Monitor(timeout=-1) as stalled:
        assert (get(monitor, "/healthz"), get(monitor, "/readyz")) == (200, (503, "starting"))
        monitor.beat()
        assert get(monitor, "/readyz") == 200
        assert get(stalled, "/healthz") == (503, "stalled")


def test_a_taken_metrics_port_is_named():
    taken = socket.create_server(("127.0.0.1", 0))
    with taken, pytest.raises(NormstreamError, match="--metrics-port"):
        Monitor(port=taken.getsockname()[1]).__enter__()
