from types import SimpleNamespace

import pytest

from normstream import Operator
from tests.service.serving import POLICY
from tests.support.service import Client, new_token, service_on_thread


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    log = tmp_path_factory.mktemp("service") / "log.db"
    with service_on_thread(POLICY, log) as url, Operator(log=log, name="ann") as operator:
        token = new_token({"log": log})
        yield SimpleNamespace(url=url, log=log, token=token, operator=operator)


@pytest.fixture
def post(served):
    return Client(served.url, served.token)
