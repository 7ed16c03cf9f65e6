"""Every place that states the release's number agrees with pyproject.toml."""

import json
import tomllib

import yaml

from tests.support.shared import ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def read(name):
    return (json.loads if name.endswith(".json") else yaml.safe_load)((ROOT / name).read_text())


def test_the_chart_the_typescript_client_and_the_descriptions_have_the_same_version():
    chart = read("deploy/helm/normstream/Chart.yaml")
    lock = read("clients/typescript/package-lock.json")
    stated = {
        "Chart.yaml version": chart["version"],
        "Chart.yaml appVersion": chart["appVersion"],
        "package.json": read("clients/typescript/package.json")["version"],
        "package-lock.json": lock["version"],
        "package-lock.json packages": lock["packages"][""]["version"],
        "openapi.json": read("docs/schemas/openapi.json")["info"]["version"],
        "asyncapi.json": read("docs/schemas/asyncapi.json")["info"]["version"],
    }
    assert stated == dict.fromkeys(stated, VERSION)


def test_the_release_has_its_changelog_and_its_stored_sample():
    assert f"## {VERSION}" in (ROOT / "CHANGELOG.md").read_text().splitlines()
    assert (ROOT / f"tests/releases/{VERSION}.zip").exists()
