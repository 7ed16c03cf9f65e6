"""Fixtures for every test: real servers on loopback, and an environment that can't call out."""

import contextlib
import gc
import os
import re
import socket
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.support import offline
from tests.support.kafka import Broker
from tests.support.processes import start_normstream

offline.isolate(os.environ)
socket.getaddrinfo = offline.local_only(socket.getaddrinfo)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # torch would take every core from the servers

settings.register_profile(
    "deterministic",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("deterministic")

# Claude Code's CLI, CrewAI's own environment, and the drills' three brokers.
_NEEDS_PROGRAMS = re.compile(
    r"tests/(drills/|integrations/hooks/(test_environments|.*claude)"
    r"|streams/kafka/test_(own_broker|failover)|sinks/archive/test_kafka_to_s3)"
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector off what the tests import, which takes half a second to walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A folder's tests share servers, so they run in one process."""
    for item in items:
        if _NEEDS_PROGRAMS.match(item.nodeid):
            item.add_marker(pytest.mark.programs)
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """A shared broker's address. A test that stops its broker makes its own `Broker`."""
    address = os.environ.get("NORMSTREAM_TEST_KAFKA")
    if not address:
        with Broker(tmp_path_factory.mktemp("kafka")) as broker:
            yield broker.address
        return
    host, _, port = address.rpartition(":")
    if host not in ("127.0.0.1", "localhost") or not port.isdecimal():
        pytest.fail(f"NORMSTREAM_TEST_KAFKA must be 127.0.0.1:PORT, not {address}.", pytrace=False)
    try:
        socket.create_connection(("127.0.0.1", int(port)), timeout=10).close()
    except OSError as error:
        pytest.fail(f"No broker at NORMSTREAM_TEST_KAFKA={address}: {error}", pytrace=False)
    yield f"127.0.0.1:{port}"


@pytest.fixture
def no_collection():
    """For tests of how CPU time grows. One full collection can outweigh the work."""
    from normstream.text.sensitive.scanner import kinds_in

    kinds_in(" " * 100_000)  # so can compiling the prefilter, which the first long text does
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def prefix():
    """A topic prefix that no other test, and no earlier run, has used."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A shared `S3Server`: `endpoint`, `env`, a boto3 `client` and `new_bucket()`."""
    from tests.support.s3 import S3Server  # boto3 is slow to import

    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    """A new bucket's name. For this test, boto3 and child processes use the shared server."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    return s3.new_bucket()


@pytest.fixture
def spawn():
    """Starts `normstream ARGS...` as a `Process`, and ends it with the test."""
    with contextlib.ExitStack() as started:
        yield lambda *args, **options: started.enter_context(start_normstream(*args, **options))
