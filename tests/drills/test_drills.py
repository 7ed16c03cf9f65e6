"""A short drill keeps the guarantees, and one without their mechanisms breaks each."""

import json

import pytest

from drills import faults
from drills.network import ProxiedCluster
from drills.run import run
from drills.stage import Stage
from drills.without import MECHANISMS
from tests.support.s3 import S3Server

pytestmark = pytest.mark.timeout(900)
KILLS = ["worker-killed", "archiver-killed", "agent-killed", "executor-killed"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drill")
    with ProxiedCluster(folder / "kafka") as cluster, S3Server(folder / "s3") as s3:
        yield cluster, s3


@pytest.fixture
def drill(servers, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", servers[1].endpoint)

    def run_with(names, **options):
        stage = Stage(tmp_path, *servers, seed=1, partitions=4, session=3, **options)
        report = run(stage, count=len(names), events=2000, rate=200, names=names)
        print(json.dumps(report, indent=2))
        assert report["faults"].keys() == set(names)
        return report

    return run_with


def test_the_guarantees_hold(drill):
    others = ["worker-paused", "policy-changed-in-a-rebalance", "network-cut", "leader-killed"]
    clients = ["publisher-killed", "policy-changed-before-a-claim"]
    report = drill([*KILLS, *others, "s3-away", "judge-away", "clock-skewed", *clients])
    assert not any(report["guarantees"].values())
    assert report["events"] > 2000 and report["other records"]["vote"]
    assert {"pay.now", "pay.later", "mail"} <= report["side effects"].keys()
    assert all(report["transactions"].values()) and report["odd records"]


@pytest.mark.programs
def test_the_guarantees_hold_with_agents_on_the_service(drill):
    report = drill(["server-killed", "servers-killed-before-replies", "agent-killed"], servers=2)
    assert not any(report["guarantees"].values())
    assert report["events through the service"] > 20


def test_each_mechanism_that_is_taken_out_is_missed(drill):
    report = drill(["all-workers-killed", "archiver-killed"], without=tuple(MECHANISMS))
    found = {problem for problems in report["guarantees"].values() for problem in problems}
    assert {name for name, each in MECHANISMS.items() if each.problem not in found} == set()


def test_a_seed_fixes_the_plan_and_every_kind_of_fault_is_in_it():
    plan = faults.plan(7, 25)
    assert plan == faults.plan(7, 25) != faults.plan(8, 25)
    assert {fault for lane in plan.values() for _, fault in lane} == set(faults.FAULTS)
