"""Every example in the docs runs or loads, and every link leads somewhere."""

import json
import os
import re
import subprocess
import sys

import duckdb
import pytest

from normstream import Decision, Event
from normstream.streams.policy_source import open_policy
from tests.docs.pages import BLOCKS, PAGES, TYPESCRIPT, each_block, policy_of
from tests.docs.spelling import CHECKS
from tests.docs.surroundings import SURROUNDINGS, audit
from tests.support.policy_files import run, write
from tests.support.shared import ROOT


def test_every_block_is_in_a_language_that_is_tested():
    """Other files run `sh` and `ts`. A `text` block is the output of the example before it."""
    tested = ("sh", "python", "yaml", "json", "sql", *TYPESCRIPT)
    # test_architecture.py checks the paths in that page's diagrams.
    examples = [b for b in BLOCKS if (b.page.name, b.language) != ("architecture.md", "diagram")]
    assert [str(block) for block in examples if block.language not in tested] == []


@each_block("python")
def test_a_python_example_runs(block, tmp_path):
    code = block.text
    write(tmp_path, policy_of(block.page))
    write(tmp_path, code, "example.py")
    runner = ["-m", "pytest", "-q"] if "def test_" in code else []
    if any(word in code for word in SURROUNDINGS):
        runner = ["-m", "tests.docs.surroundings"]
    python = ROOT / ".venv-crewai/bin/python" if "crewai" in code else sys.executable
    home = {"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [python, *runner, "example.py"],
        cwd=tmp_path,
        env=os.environ | home,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    block.check_output(done.stdout + done.stderr)


@each_block("yaml")
def test_a_policy_loads_and_cases_pass(block, tmp_path):
    path = write(tmp_path, block.text, "example.yaml")
    if "\ncases:" in block.text:
        run("init", "--to", tmp_path)
        tested = run("test", path)
        assert tested.exit_code == 0, tested.output
        return
    for name in re.findall(r"[\w.-]+\.yaml", "".join(re.findall(r"^include:.*", block.text, re.M))):
        contract = "agent: support\nversion: 1.0.0\nmust: [be polite]"
        write(tmp_path, contract if ".contract." in name else "normstream: 1", name)
    assert open_policy(path).hash


@each_block("json")
def test_json_is_what_it_claims_to_be(block):
    value = json.loads(block.text)
    if "mcpServers" in value:
        for server in value["mcpServers"].values():
            CHECKS[server["command"]](*server["args"])
    elif "Statement" in value:
        assert all(each.keys() >= {"Effect", "Action", "Resource"} for each in value["Statement"])
    else:
        (Decision if "verdict" in value else Event).model_validate(value)


@each_block("sql")
def test_a_query_fits_the_archive(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    write(tmp_path, policy_of(block.page))
    audit(None)
    query = block.text
    if "EXTERNAL TABLE" in query:  # Athena's, of which only the columns can be checked
        columns = re.findall(r"(\w+)`? (?:int|bigint|string|boolean)\b", query)
        query = f"SELECT {', '.join(columns)} FROM 'archive/data/*/*/*.jsonl.gz'"
    assert duckdb.connect().sql(query).fetchall()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
