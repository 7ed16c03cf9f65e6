"""What someone gets who installs the package, where the tests otherwise see the checkout."""

import subprocess
import sys
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.shared import ROOT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as packed:
        packed.extractall(folder)
    return folder


def files_in(root):
    found = (path for path in (root / "normstream").rglob("*") if path.is_file())
    return {str(p.relative_to(root)) for p in found if "__pycache__" not in p.parts}


def test_it_holds_every_file_of_the_package(wheel):
    assert files_in(wheel) == files_in(ROOT)
    assert "normstream/py.typed" in files_in(wheel)


def test_the_core_install_brings_no_torch(wheel):
    brought, waiting = set(), list(metadata.distributions(path=[str(wheel)]))
    while waiting:
        for needed in map(Requirement, waiting.pop().requires or ()):
            name = canonicalize_name(needed.name)
            if name not in brought and (not needed.marker or needed.marker.evaluate({"extra": ""})):
                brought.add(name)
                waiting.append(metadata.distribution(name))
    assert ("faust-streaming" in brought, "torch" in brought) == (True, False)
