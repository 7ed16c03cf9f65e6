from types import SimpleNamespace

import pytest

from normstream import Operator
from tests.service.litellm.shop import GATEWAY, POLICY, Log
from tests.support.service import new_token, service_on_thread


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    log = tmp_path_factory.mktemp("litellm") / "log.db"
    with service_on_thread(POLICY, log) as url, Operator(log=log, name="ann") as operator:
        token = new_token({"log": log}, "litellm", **GATEWAY)
        yield SimpleNamespace(url=url, log=log, token=token, operator=operator)


@pytest.fixture
def log(shop):
    return Log(log=shop.log)
