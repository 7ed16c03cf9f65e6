"""The TypeScript client: its own tests, and its package as a user gets it."""

import json
import re
import sys

import pytest

from tests.support.service import new_token, service_on_thread
from tests.support.shared import ROOT
from tests.support.typescript import CLIENT, STRICT, TSC, new_project, run

pytestmark = [pytest.mark.programs, pytest.mark.xdist_group("typescript")]

USE = """
const gate = new Gate({ agent: "support", conversation: CONVERSATION });
const refund = gate.tool("stripe.refund", ({ amount }) => `refunded ${amount}`);
const tools = guardTools(gate, { drop: { execute: () => "dropped" } });
refund({ customer: CONVERSATION, amount: 75 })
  .then(console.log)
  .then(() => tools.drop.execute({}, { toolCallId: "a" }))
  .catch((error) => console.log(error instanceof Blocked));
"""
IMPORTS = {
    "mjs": 'import { Blocked, Gate } from "normstream";\n'
    'import { guardTools } from "normstream/ai";',
    "cjs": 'const { Blocked, Gate } = require("normstream");\n'
    'const { guardTools } = require("normstream/ai");',
}
TYPED = """
import { type Decision, Gate } from "normstream";
import { guardTools } from "normstream/ai";

const gate = new Gate({ agent: "support", conversation: "typed" });
const lookup = gate.tool("orders.lookup", ({ id }: { id: number }) => ({ paid: id }));
const { paid }: { paid: number } = await lookup({ id: 7 });
const decision: Decision = await gate.check({ kind: "message", content: "Hello" });
console.log(paid, decision.verdict);

export function mistakes() {
  // @ts-expect-error
  lookup({ id: "7" });
  // @ts-expect-error
  gate.check({ kind: "call" });
  // @ts-expect-error
  guardTools(gate, { a: {} }, { unguarded: ["b"] });
}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return new_project(tmp_path_factory.mktemp("packed"))


@pytest.fixture
def service(tmp_path):
    with service_on_thread(ROOT / "examples/policy.yaml", tmp_path / "gate.db") as url:
        token = new_token({"log": tmp_path / "gate.db"}, agents=["support"])
        yield {"NORMSTREAM_SERVICE": url, "NORMSTREAM_TOKEN": token}


def test_its_own_tests_pass():
    printed = run("npm", "test", cwd=CLIENT, env={"PYTHON": sys.executable})
    assert int(re.search(r" pass (\d+)", printed)[1]) > 0


def test_the_package_brings_nothing_else_and_imports_only_itself(project):
    installed = project / "node_modules"
    assert [each.name for each in installed.glob("[!.]*")] == ["normstream"]
    assert (
        json.loads((installed / "normstream/package.json").read_text())
        .keys()
        .isdisjoint({"dependencies", "peerDependencies"})
    )
    code = "".join(file.read_text() for file in installed.glob("normstream/dist/*.js"))
    assert {name[:2] for name in re.findall(r'from "(.*?)";', code)} == {"./"}


@pytest.mark.parametrize("extension", IMPORTS)
def test_it_works_from_javascript(project, service, extension):
    program = project / f"use.{extension}"
    program.write_text(IMPORTS[extension] + USE.replace("CONVERSATION", f'"{extension}"'))
    assert run("node", "--no-warnings", program, cwd=project, env=service) == "refunded 75\ntrue\n"


def test_it_works_from_typescript(project, service):
    (project / "typed.ts").write_text(TYPED)
    run(TSC, *STRICT, "typed.ts", cwd=project)
    assert run("node", "typed.js", cwd=project, env=service) == "7 allow\n"
