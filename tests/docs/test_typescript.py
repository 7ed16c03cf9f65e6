"""Every TypeScript example in the docs type-checks and runs, with the packed client."""

import pytest

from tests.docs.pages import BLOCKS, TYPESCRIPT, policy_of
from tests.support.policy_files import write
from tests.support.service import new_token, service_on_thread
from tests.support.typescript import NODE, STRICT, TSC, new_project, run

pytestmark = [pytest.mark.programs, pytest.mark.xdist_group("typescript-docs")]

EXAMPLES = [block for block in BLOCKS if block.language in TYPESCRIPT]
# What the pages take for granted: a model. This one asks for a refund, and repeats the outcome.
SURROUNDINGS = """
import { MockLanguageModelV3 } from "ai/test";

declare global {
  var model: import("ai").LanguageModel;
}
const input = JSON.stringify({ customer: "cus_9", amount: 75 });
const call = { type: "tool-call", toolCallId: "call_1", toolName: "refund", input };
const usage = { inputTokens: {}, outputTokens: {} };
globalThis.model = new MockLanguageModelV3({
  doGenerate: async ({ prompt }: any): Promise<any> => {
    const text = prompt.at(-1).content[0].output?.value;
    const [part, unified] = text ? [{ type: "text", text }, "stop"] : [call, "tool-calls"];
    return { content: [part], finishReason: { unified }, usage, warnings: [] };
  },
});
"""


def file_of(block):
    return f"{block.page.stem}-{block.line}.ts"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = new_project(tmp_path_factory.mktemp("examples"), "ai", "zod")
    write(folder, SURROUNDINGS, "surroundings.ts")
    for block in EXAMPLES:
        write(folder, block.text, file_of(block))
    return folder


def test_the_examples_type_check(project):
    files = ["surroundings.ts", *map(file_of, EXAMPLES)]
    run(TSC, *STRICT, "--noEmit", "--skipLibCheck", *files, cwd=project)


@pytest.mark.parametrize("block", EXAMPLES, ids=str)
def test_an_example_runs(block, project, tmp_path):
    log = tmp_path / "gate.db"
    given = ["--import", "./surroundings.ts"] if "model" in block.text else []
    with service_on_thread(write(tmp_path, policy_of(block.page)), log) as url:
        token = new_token({"log": log}, agents=["support"], user=True)
        env = {"NORMSTREAM_SERVICE": url, "NORMSTREAM_TOKEN": token}
        block.check_output(run(*NODE, *given, file_of(block), cwd=project, env=env))
