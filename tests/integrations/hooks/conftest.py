import os
from importlib import import_module

import pytest

from normstream import Gate, Operator
from tests.integrations.hooks.stage import POLICY, Site, Stage
from tests.support.cluster import Workers
from tests.support.service import new_token, service_on_thread

# CrewAI's pins conflict with the others', so test_environments.py runs its tests in its own.
IN_CREWAI = os.environ.get("NORMSTREAM_TEST_CREWAI") == "1"
FRAMEWORKS = ["langchain", "langgraph", "autogen", "openai_agents", "claude_agent"]
collect_ignore = ["test_crewai.py"]
if IN_CREWAI:
    FRAMEWORKS = ["crewai"]


def driver_of(name):
    return import_module(f"tests.integrations.hooks.drivers.{name}").Framework


def pytest_generate_tests(metafunc):
    if "mode" in metafunc.fixturenames:
        pairs = [(name, mode) for name in FRAMEWORKS for mode in driver_of(name).modes]
        metafunc.parametrize(("name", "mode"), pairs)
    elif "door" in metafunc.fixturenames:
        pairs = [(name, door) for name in FRAMEWORKS for door in driver_of(name).side_doors]
        metafunc.parametrize(("name", "door"), pairs)
    elif "name" in metafunc.fixturenames:
        metafunc.parametrize("name", FRAMEWORKS)


@pytest.fixture
def framework(name):
    return driver_of(name)


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    log = tmp_path_factory.mktemp("hooks") / "log.sqlite"
    with Gate(POLICY, log=log) as gate, Site(gate, Operator(gate), log=log).following() as site:
        yield site


@pytest.fixture(scope="session")
def on_kafka(kafka):
    where = {"kafka": kafka, "prefix": f"hooks-{os.urandom(6).hex()}"}
    with (
        Workers(kafka, where["prefix"], POLICY, partitions=2, session=30) as workers,
        Gate(**where) as gate,
        Operator(**where, key=workers.key) as operator,
        Site(gate, operator, **where).following() as site,
    ):
        yield site


@pytest.fixture(scope="session")
def on_service(tmp_path_factory):
    log = tmp_path_factory.mktemp("hooks") / "log.sqlite"
    with (
        service_on_thread(POLICY, log) as url,
        Gate(url=url, token=new_token({"log": log})) as gate,
        Operator(log=log) as operator,
        Site(gate, operator, log=log).following() as site,
    ):
        yield site


@pytest.fixture(
    params=["embedded", "on_kafka", pytest.param("on_service", marks=pytest.mark.programs)]
)
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def stage(embedded):
    return Stage(embedded.gate)
