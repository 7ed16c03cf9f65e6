"""Topics on a real broker whose policy imitates Confluent Cloud and MSK Serverless."""

import shlex
import subprocess
from pathlib import Path

import pytest
from aiokafka.admin import NewTopic

from normstream import NormstreamError
from tests.streams.kafka.conftest import Deployment
from tests.support.kafka import Broker, fetch_jars
from tests.support.processes import run_normstream
from tests.support.tools import require
from tests.support.topics import RawTopics, eventually


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("managed")
    source = Path(__file__).with_name("ManagedServices.java")
    compiling = (require("javac"), "-proc:none", "-cp", fetch_jars() / "*", "-d", folder, source)
    subprocess.run(compiling, check=True)
    properties = {"create.topic.policy.class.name": "ManagedServices"}
    with Broker(folder / "kafka", properties, classes=folder) as broker:
        yield broker.address


def verify(kafka, prefix):
    done = run_normstream("topics", "verify", "--kafka", kafka, "--prefix", prefix)
    return done.returncode, done.stdout


@pytest.mark.parametrize("service", ["confluent", "msk"])
def test_a_worker_creates_its_topics_and_decides(managed, service):
    with Deployment(managed, service, partitions=1, session=20) as workers:
        assert workers.call("c", "refund", amount=900, customer="x")
    assert verify(managed, service) == (0, f"The topics {service}.* are fit for use.\n")


@pytest.mark.parametrize("service", ["confluent", "msk"])
def test_the_plans_topics_are_accepted_and_fit(managed, service):
    topics = RawTopics(managed, prefix := f"{service}-planned")
    plan = run_normstream("topics", "plan", "--kafka", managed, "--prefix", prefix).stdout
    new = []
    for words in (shlex.split(line) for line in plan.splitlines() if "--create" in line):
        name, partitions, replicas, *settings = words[5::2]
        settings = dict(each.split("=") for each in settings)
        new.append(NewTopic(name, int(partitions), int(replicas), topic_configs=settings))
    errors = topics.admin(lambda admin: admin.create_topics(new)).topic_errors
    assert [code for _, code, *_ in errors] == [0] * 8
    eventually(lambda: len(topics.counts()) == 7)
    assert verify(managed, prefix) == (0, f"The topics {prefix}.* are fit for use.\n")


@pytest.mark.parametrize(
    ("service", "segment_bytes", "in_sync"),
    [("own", 32 << 20, "2"), ("confluent", 1 << 30, "2"), ("msk", 1 << 30, "1")],
)
def test_advice_is_followed_as_far_as_the_cluster_allows(
    managed, monkeypatch, service, segment_bytes, in_sync
):
    topics = RawTopics(managed, f"{service}-advice")
    plan = topics.names.plan(1, 1)
    for each in plan:  # as with three brokers, so that it differs from this broker's default
        each.advice["min.insync.replicas"] = "2"
    monkeypatch.setattr(topics.names, "plan", lambda *_: plan)
    topics.create(1)
    (has,) = topics.own_admin(lambda admin: admin.settings([topics.names.checkpoints])).values()
    assert (int(has["segment.bytes"]), has["min.insync.replicas"]) == (segment_bytes, in_sync)


def test_a_setting_that_is_needed_is_never_left_out(managed):
    with pytest.raises(NormstreamError, match=r"does not take message\.timestamp\.type"):
        RawTopics(managed, "strict").create(1)
