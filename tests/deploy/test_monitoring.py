import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client import CollectorRegistry

from normstream.sinks.archive import metrics as archiver
from normstream.slack.server import behind_gauge
from normstream.streams.kafka.worker import metrics as worker
from tests.support.shared import ROOT
from tests.support.tools import require

pytestmark = pytest.mark.programs

FILES = ROOT / "deploy/helm/normstream/files"
GROUPS = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]
PANELS = json.loads((FILES / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def promtool(*words):
    done = subprocess.run([require("promtool"), *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_alerts_fire_on_their_faults_and_only_then():
    promtool("check", "rules", "--lint-fatal", FILES / "alerts.yaml")
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yaml"))


def test_the_dashboards_queries_are_valid(tmp_path):
    rules = [
        {"record": f"panel{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_every_metric_that_they_read_is_exported():
    registry = CollectorRegistry()
    worker.Metrics(registry), archiver.Metrics(registry), behind_gauge(registry)
    suffixes = {"counter": "_total", "histogram": "_bucket", "gauge": ""}
    exported = {family.name + suffixes[family.type] for family in registry.collect()}
    queries = [*QUERIES, *(rule["expr"] for group in GROUPS for rule in group["rules"])]
    assert set(re.findall(r"normstream_\w+", " ".join(queries))) - exported == set()
