"""Every test here runs on each host: an embedded log, Kafka with real workers, and the service."""

import threading
import time
import uuid
from pathlib import Path

import pytest

from normstream import Event, Gate, Operator
from tests.support.cluster import Workers
from tests.support.processes import run_normstream
from tests.support.service import ServiceProcess, new_token

POLICY = Path(__file__).with_name("policy.yaml")

_SERVICE_ON_KAFKA = pytest.param("service-on-kafka", marks=pytest.mark.programs)
# These speak to the log alone, so with the service they would only repeat themselves.
_WITHOUT_THE_SERVICE = {POLICY.with_name(f"test_{name}.py") for name in ("identity", "rollback")}


def pytest_collection_modifyitems(items):
    items[:] = [
        item
        for item in items
        if not (item.path in _WITHOUT_THE_SERVICE and "[service" in item.name)
    ]


class Deployment:
    def __init__(self, key=None, service=None, **where):
        self.service = service  # the URL and token, if gates go through the service
        self.where, self.key = where, key
        self.flags = [word for name, value in where.items() for word in (f"--{name}", value)]

    def gate(self, kind=Gate, **options):
        return kind(**(self.service or self.where), **options)

    def cli(self, *words):
        return run_normstream(*words, *self.flags, env={"NORMSTREAM_KEY": self.key})


@pytest.fixture(scope="package", params=["embedded", "kafka", "service", _SERVICE_ON_KAFKA])
def deployment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    if request.param == "embedded":
        Gate(POLICY, log=folder / "log.db").close()
        yield Deployment(log=str(folder / "log.db"))
        return
    if request.param == "service":
        log = str(folder / "log.db")
        with ServiceProcess(POLICY, "--log", log) as service:
            yield Deployment(
                service={"url": service.url, "token": new_token({"log": log})}, log=log
            )
        return
    kafka, prefix = request.getfixturevalue("kafka"), f"contract-{uuid.uuid4().hex}"
    with Workers(kafka, prefix, POLICY, count=2, session=10) as workers:
        if request.param == "kafka":
            yield Deployment(workers.key, kafka=kafka, prefix=prefix)
            return
        env = {
            "NORMSTREAM_KEY": workers.key,
            "NORMSTREAM_KAFKA": kafka,
            "NORMSTREAM_PREFIX": prefix,
        }
        rights = ("--agent", "*", "--user", "--any-tenant", "--any-conversation")
        token = run_normstream("tokens", "new", *rights, env=env, check=True).stdout.strip()
        with ServiceProcess(env=env) as service:
            address = {"url": service.url, "token": token}
            yield Deployment(workers.key, address, kafka=kafka, prefix=prefix)


@pytest.fixture(scope="package")
def gate(deployment):
    with deployment.gate() as opened:
        yield opened


@pytest.fixture(scope="package")
def operator(deployment):
    with Operator(**deployment.where, key=deployment.key, name="ann") as opened:
        yield opened


@pytest.fixture
def conversation():
    return uuid.uuid4().hex


@pytest.fixture
def call(conversation):
    def make(tool, args=None, **fields):
        fields = {"conversation": conversation, "agent": "support", **fields}
        return Event(kind="tool_call", tool=tool, args=args, **fields)

    return make


@pytest.fixture
def request_for(operator, conversation):
    """Waits until this test's conversation has an open request for approval."""

    def find():
        for _ in range(400):
            for approval in operator.approvals():
                if approval.event.conversation == conversation:
                    return approval
            time.sleep(0.05)
        raise AssertionError("nothing was held")

    return find


@pytest.fixture
def meanwhile():
    threads = []

    def start(work):
        threads.append(threading.Thread(target=work))
        threads[-1].start()

    yield start
    for thread in threads:
        thread.join()
