import json
import subprocess
import sys

import pytest

from tests.support.kafka import POM
from tests.support.processes import Process
from tests.support.shared import ROOT
from tests.support.tools import require


def resolve(tmp_path, settings):
    env_file = tmp_path / ".env"
    env_file.write_text(settings)
    command = [require("docker-compose"), "--env-file", env_file, "config", "--format", "json"]
    env = {"HOME": str(tmp_path)}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    result = resolve(tmp_path_factory.mktemp("compose"), "NORMSTREAM_KEY=k\nKAFKA_PORT=19092\n")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("settings", ["", "NORMSTREAM_KEY=\n"])
def test_no_key_is_refused_with_the_way_to_make_one(tmp_path, settings):
    result = resolve(tmp_path, settings)
    assert result.returncode != 0
    assert "normstream keys new" in result.stderr


def test_ports_are_published_on_loopback_only(services):
    published = {
        (name, port.get("host_ip"), port["published"])
        for name, service in services.items()
        for port in service.get("ports", [])
    }
    assert published == {
        ("kafka", "127.0.0.1", "19092"),
        ("console", "127.0.0.1", "8700"),
        ("service", "127.0.0.1", "8600"),
    }


def test_sign_in_reaches_the_console_and_the_slack_bot_gets_no_main_key(tmp_path):
    given = "NORMSTREAM_KEY=k\nCOMPOSE_PROFILES=slack\nNORMSTREAM_VIEWER_GROUP=staff\n"
    services = json.loads(resolve(tmp_path, given + "NORMSTREAM_SLACK_KEY=s\n").stdout)["services"]
    console, bot = (services[name]["environment"] for name in ("console", "slack"))
    assert (console["NORMSTREAM_VIEWER_GROUP"], console["NORMSTREAM_OIDC_ISSUER"]) == (
        "staff",
        None,
    )
    assert (bot["NORMSTREAM_SLACK_KEY"], "NORMSTREAM_KEY" in bot) == ("s", False)
    assert services["slack"]["ports"][0]["host_ip"] == "127.0.0.1"


def test_kafka_advertises_the_published_port_and_keeps_its_data(services):
    kafka = services["kafka"]
    assert "HOST://127.0.0.1:19092" in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert [mount["target"] for mount in kafka["volumes"]] == [
        kafka["environment"]["KAFKA_LOG_DIRS"]
    ]


def test_kafka_is_the_version_that_tests_run(services):
    version = services["kafka"]["image"].partition(":")[2]
    assert f"<version>{version}</version>" in POM.read_text()


def test_the_bucket_step_makes_the_bucket_and_can_run_again(services, s3):
    for _ in range(2):
        with Process(sys.executable, "-c", *services["bucket"]["command"], env=s3.env) as step:
            assert step.wait(60) == 0, step.output
    assert "normstream" in [bucket["Name"] for bucket in s3.client.list_buckets()["Buckets"]]
