"""The architecture page names only files, classes and methods that exist."""

import re

from tests.support.shared import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
PACKAGE = ROOT / "normstream"


def test_every_path_exists():
    paths = re.findall(r"(?<![\w/])(?:\w+/)+(?:\w+\.py)?(?=[`\n])", PAGE)
    missing = [
        path
        for path in paths
        if not (
            (ROOT if path.startswith(("tests/", "docs/", "clients/", "deploy/")) else PACKAGE)
            / path
        ).exists()
    ]
    assert {"engine/limits/buckets.py", "streams/kafka/records.py", "cli/"} <= set(paths)
    assert missing == []


def test_every_name_is_defined_in_the_file_beside_it():
    pairs = re.findall(r"`([\w.]+)` in\s`([\w/]+\.py)`", PAGE)
    missing = [
        (name, path)
        for name, path in pairs
        for part in name.split(".")
        if not re.search(rf"(class |def |^){part}\b", (PACKAGE / path).read_text(), re.M)
    ]
    assert ("CheckpointStore.finish", "streams/kafka/worker/checkpoint_store.py") in pairs
    assert missing == []


def test_every_package_is_described():
    packages = [path.parent.name for path in PACKAGE.glob("*/__init__.py")]
    assert [name for name in packages if f"`{name}/`" not in PAGE] == []
