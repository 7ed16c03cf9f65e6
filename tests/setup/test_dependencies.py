"""What the source imports, what pyproject.toml declares and what is pinned all agree."""

import ast
import re
import subprocess
import sys
import tomllib
from functools import cache
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from normstream.audit import sagemaker
from tests.support.shared import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
# The parts of the package that need an extra. The rest must run on the core install.
OPTIONAL = (
    "console/oidc_client",
    "slack/",
    "integrations/mcp/http_listener",
    "integrations/mcp/http_session",
    *(f"integrations/{hook}/" for hook in ("autogen", "claude_agent", "crewai")),
    *(f"integrations/{hook}/" for hook in ("langchain", "openai_agents")),
    *(f"judges/{model}" for model in ("deberta", "embedding", "entailment", "model_loader")),
    "streams/telemetry/tracing",
)
# Nothing of ours imports these by name; pyproject.toml says why each is there.
INDIRECT = {"packaging", "tzdata"}
# These come with a declared package, as part of its interface.
PARTS = {"botocore", "pydantic-core"}


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


CORE = names(PROJECT["dependencies"])


@cache
def providers():
    """The core dependency that each top-level module comes from."""
    files = ((name, file) for name in CORE for file in metadata.files(name))
    return {file.parts[0].partition(".")[0]: name for name, file in files}


@cache
def imports():
    """The distributions that each source file imports, at its top or inside a function."""
    found = {}
    for path in (ROOT / "normstream").rglob("*.py"):
        modules = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
        modules -= {"normstream", *sys.stdlib_module_names}
        provided = (providers().get(module, module) for module in modules)
        found[path.relative_to(ROOT / "normstream").as_posix()] = names(provided) - PARTS
    return found


def test_the_core_imports_only_what_it_declares():
    core = {file: used for file, used in imports().items() if not file.startswith(OPTIONAL)}
    assert {file: used - CORE for file, used in core.items() if used - CORE} == {}


def test_each_core_dependency_is_needed_by_the_core():
    core = (used for file, used in imports().items() if not file.startswith(OPTIONAL))
    assert CORE - set().union(*core) == INDIRECT


def test_a_sagemaker_job_installs_all_that_a_verdict_can_need():
    layers = ("engine/", "evaluators/", "text/", "policy/", "schemas/")
    used = set().union(*(used for file, used in imports().items() if file.startswith(layers)))
    assert (used | {"tzdata"}) - names(sagemaker.NEEDS) == set()


@pytest.mark.parametrize(
    ("file", "extras"),
    [("constraints.txt", EXTRAS.keys() - {"crewai"}), ("constraints-crewai.txt", {"crewai"})],
)
def test_each_dependency_is_pinned_within_its_range(file, extras):
    pins = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / file).read_text(), re.M)
    pinned = {canonicalize_name(name): version for name, version in pins}
    lines = [*PROJECT["dependencies"], *(line for extra in extras for line in EXTRAS[extra])]
    wrong = [
        str(wanted)
        for wanted in map(Requirement, lines)
        if (version := pinned.get(canonicalize_name(wanted.name))) is None
        or not wanted.specifier.contains(version)
    ]
    assert wrong == []


def test_the_makefile_and_the_image_install_the_extras_that_they_need():
    tested = re.search(r"^EXTRAS := (.*)", (ROOT / "Makefile").read_text(), re.M)[1]
    assert set(tested.split(",")) == EXTRAS.keys() - {"crewai"}
    # Compose and the Helm chart run the bot and sign-in from this image.
    assert '".[sign-in,slack${EXTRAS:+,$EXTRAS}]"' in (ROOT / "Dockerfile").read_text()


LOADS = """
import sys
started = set(sys.modules)
def show():
    loaded = {name.partition(".")[0] for name in sys.modules.keys() - started}
    print(*sorted(name for name in loaded - sys.stdlib_module_names if name[0] != "_"))
import normstream
show()
cap = {"name": "cap", "use": "limit", "tool": "pay", "max": 1}
with normstream.Gate({"normstream": 1, "default": "allow", "norms": [cap]}, log="log.db") as gate:
    gate.tool("pay")(lambda: "paid")()
show()
"""


def test_importing_loads_no_dependency_and_a_gate_only_the_few_that_it_uses(tmp_path):
    command = [sys.executable, "-c", LOADS]
    done = subprocess.run(
        command, cwd=tmp_path, env={"PYTHONPATH": ROOT}, capture_output=True, text=True, check=True
    )
    on_import, on_call = (set(line.split()) for line in done.stdout.splitlines())
    assert on_import == {"normstream"}
    used = {providers()[module] for module in on_call & providers().keys()}
    assert used == {"google-re2", "isal", "msgspec", "pydantic", "pyyaml", "typing-extensions"}
