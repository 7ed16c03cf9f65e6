"""CrewAI's tests in its own environment, the examples, and what happens without a framework."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.shared import ROOT

CREWAI = ROOT / ".venv-crewai" / "bin" / "python"


def run(python, *arguments, **environment):
    assert os.access(python, os.X_OK), f"{python} is missing; `make env-crewai` makes it"
    return subprocess.run(
        [python, *arguments], cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )


def test_crewai(kafka, tmp_path):
    folder = ROOT / "tests/integrations/hooks"
    names = ("contract", "everyday", "masks", "crewai")
    files = [path for name in names for path in folder.glob(f"test_{name}.py")]
    done = run(
        CREWAI,
        *("-m", "pytest", "-q", "--disable-warnings", "-p", "no:cacheprovider", *files),
        NORMSTREAM_TEST_CREWAI="1",
        NORMSTREAM_TEST_KAFKA=kafka,
        XDG_DATA_HOME=str(tmp_path),
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


def test_the_judge_works_with_the_openai_release_that_crewai_needs():
    selection = ("tests/judges/test_llm.py", "-k", "openai and not anthropic")
    done = run(CREWAI, "-m", "pytest", "-q", "-p", "no:cacheprovider", *selection)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


def test_the_judges_extra_accepts_the_openai_release_of_each_environment():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    [accepted] = [Requirement(line).specifier for line in extras["openai"]]
    for name in ("constraints.txt", "constraints-crewai.txt"):
        [version] = re.findall(r"(?m)^openai==(.+)$", (ROOT / name).read_text())
        assert version in accepted


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples/hooks").glob("*_example.py")), ids=lambda path: path.stem
)
def test_an_example_refunds_only_what_the_policy_allows(example, tmp_path):
    python = CREWAI if "crewai" in example.name else sys.executable
    done = run(python, example, XDG_DATA_HOME=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert "Refunded 75." in done.stdout
    assert "Refunded 5000." not in done.stdout
    assert "refunds over 500 are not allowed" in done.stdout


@pytest.mark.parametrize(
    ("module", "package"),
    [
        ("autogen", "autogen_agentchat"),
        ("claude_agent", "claude_agent_sdk"),
        ("crewai", "crewai"),
        ("langchain", "langchain"),
        ("openai_agents", "agents"),
    ],
)
def test_a_missing_framework_names_its_extra(module, package, monkeypatch):
    hook = f"normstream.integrations.{module}"
    for loaded in [name for name in sys.modules if name.startswith((hook, f"{package}."))]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, package, None)
    extra = module.replace("_", "-")
    with pytest.raises(ImportError, match=rf"pip install 'normstream\[{extra}\]'"):
        __import__(hook)
