import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml

from tests.docs.pages import BLOCKS
from tests.docs.spelling import check_spelling
from tests.docs.terminal import Terminal
from tests.support.cluster import KEY
from tests.support.processes import free_port, start_normstream
from tests.support.shared import ROOT
from tests.support.tools import require

pytestmark = pytest.mark.programs

CHART, POLICY = ROOT / "deploy/helm/normstream", ROOT / "examples/policy.yaml"
REQUIRED = {
    "image.repository": "normstream",
    "kafka.brokers": "kafka:9092",
    "secret": "keys",
    "archiver.to": "s3://records/archive",
    "archiver.anchor": "s3://anchors/prod",
}


def helm(cluster, verb, *words, policy=POLICY, **values):
    settings = [f"--set={name}={value}" for name, value in (REQUIRED | values).items()]
    return cluster.run(
        "helm", verb, "gate", CHART, f"--set-file=policy={policy}", *settings, *words
    )


def rendered(done):
    assert done.returncode == 0, done.stderr
    return {
        (each["kind"], each["metadata"]["name"]): each
        for each in yaml.safe_load_all(done.stdout)
        if each
    }


@pytest.fixture(scope="module")
def installed(cluster):
    """In a namespace that admits only pods that meet Kubernetes' strictest security standard."""
    cluster.run("kubectl", "create", "namespace", "strict")
    label = "pod-security.kubernetes.io/enforce=restricted"
    assert cluster.run("kubectl", "label", "namespace", "strict", label).returncode == 0
    done = helm(cluster, "install", "--namespace=strict", **{"monitoring.dashboard": "true"})
    assert (done.returncode, done.stderr) == (0, "")
    listed = cluster.run("kubectl", "get", "deployments", "--namespace=strict", "--output=json")
    return json.loads(listed.stdout)["items"]


def admits(cluster, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
    words = ["create", "--namespace=strict", "--dry-run=server", "--filename=-"]
    return cluster.run("kubectl", *words, given=json.dumps(pod)).returncode == 0


def test_the_api_server_admits_the_chart_and_its_pods(cluster, installed):
    pods = {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in installed}
    assert set(pods) == {"gate-worker", "gate-service", "gate-archiver", "gate-console"}
    assert all(admits(cluster, spec) for spec in pods.values())
    assert not admits(cluster, pods["gate-worker"] | {"securityContext": {}})


def test_the_commands_in_the_docs_install_it(cluster, tmp_path):
    block = next(block for block in BLOCKS if block.page.stem == "kubernetes")
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    (tmp_path / "policy.yaml").symlink_to(POLICY)
    programs = [Path(each).parent for each in (sys.executable, require("helm"), require("kubectl"))]
    path = os.pathsep.join(map(str, [*programs, os.environ["PATH"]]))
    with Terminal(tmp_path, os.environ | cluster.env | {"PATH": path}) as terminal:
        for command in block.commands():
            terminal.type(command)
    assert cluster.run("kubectl", "get", "service", "normstream-service").returncode == 0


def test_an_upgrade_publishes_the_policy_only_if_it_changed(cluster, installed, tmp_path):
    def hooks(policy):
        words = ["--namespace=strict", "--dry-run=server", "--output=json"]
        done = helm(cluster, "upgrade", *words, policy=policy)
        found = json.loads(done.stdout)["hooks"]
        return [yaml.safe_load(hook["manifest"]) for hook in found if hook["kind"] == "Job"]

    changed = tmp_path / "policy.yaml"
    changed.write_text(POLICY.read_text().replace("max: 1000", "max: 50"))
    assert hooks(POLICY) == []
    [job] = hooks(changed)
    spec = job["spec"]["template"]["spec"]
    assert spec["containers"][0]["args"][:3] == ["policy", "publish", "/policy/policy.yaml"]
    assert admits(cluster, spec)
    # With no nodes the job never ends, so this upgrade fails. The next must not pass without it.
    failed = helm(cluster, "upgrade", "--namespace=strict", "--timeout=1s", policy=changed)
    assert "post-upgrade hooks failed" in failed.stderr
    assert (len(hooks(changed)), hooks(POLICY)) == (1, [])


@pytest.mark.parametrize("name", REQUIRED)
def test_a_missing_value_is_named(cluster, name):
    done = helm(cluster, "template", **{name: ""})
    assert done.returncode != 0
    assert f"set {name} to" in done.stderr


def test_a_policys_text_and_the_alerts_arrive_unchanged(cluster, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text('default: allow\r\ndescription: "{{ .Values.secret }} <é> \\t"\n\n  # ---\n')
    more = {"monitoring.prometheusOperator": "true"}
    objects = rendered(helm(cluster, "template", policy=policy, **more))
    assert (
        objects["ConfigMap", "gate-policy"]["data"]["policy.yaml"].encode() == policy.read_bytes()
    )
    alerts = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert objects["PrometheusRule", "gate-monitoring"]["spec"] == alerts


def test_the_slack_bot_is_admitted_and_gets_no_main_key(cluster, installed):
    values = {"slack.enabled": "true", "slack.channel": "C0OPS", "slack.secret": "bot"}
    values |= {"console.url": "https://ops.example", "console.replicas": 2}
    objects = rendered(helm(cluster, "template", **values))
    pod = objects["Deployment", "gate-slack"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert container["envFrom"] == [{"secretRef": {"name": "bot"}}]
    check_spelling(" ".join(["normstream", *container["args"]]))
    assert container["args"][-2:] == ["--console-url", "https://ops.example"]
    assert admits(cluster, pod)
    assert objects["Service", "gate-slack"]["spec"]["ports"][0]["port"] == 8800
    console = objects["Deployment", "gate-console"]["spec"]
    address = {"name": "NORMSTREAM_URL", "value": "https://ops.example"}
    assert console["replicas"] == 2
    assert address in console["template"]["spec"]["containers"][0]["env"]
    for name in ("slack.channel", "slack.secret"):
        assert f"set {name} to" in helm(cluster, "template", **values | {name: ""}).stderr


def test_each_containers_command_passes_its_probes_as_a_process(cluster, kafka, prefix, tmp_path):
    values = {
        "kafka.brokers": kafka,
        "kafka.prefix": prefix,
        "archiver.to": tmp_path / "archive",
        "archiver.anchor": tmp_path / "anchors",
    }
    objects = rendered(helm(cluster, "template", **values))
    with ExitStack() as running:
        for part in ("worker", "service", "archiver", "console"):
            [container] = objects["Deployment", f"gate-{part}"]["spec"]["template"]["spec"][
                "containers"
            ]
            ports = {
                each["name"]: (each["containerPort"], free_port()) for each in container["ports"]
            }
            here = {"0.0.0.0": "127.0.0.1", "/policy/policy.yaml": POLICY}
            here |= {str(theirs): ours for theirs, ours in ports.values()}
            env = {each["name"]: each["value"] for each in container["env"]}
            args = [here.get(word, word) for word in container["args"]]
            process = running.enter_context(
                start_normstream(*args, env=env | {"NORMSTREAM_KEY": KEY})
            )
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                asked = container[probe]["httpGet"]
                url = f"http://127.0.0.1:{ports[asked['port']][1]}{asked['path']}"
                process.wait_until(lambda url=url: answers(url), f"passing its {probe}", 60)


def answers(url):
    try:
        with urlopen(url, timeout=3) as response:
            return response.status == 200
    except OSError:
        return False
