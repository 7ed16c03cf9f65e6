"""Masks on the paths that only one framework has."""

import asyncio
from pathlib import Path

import agents as sdk
import pytest
from agents.testing import ScriptedModel, assistant_message
from autogen_agentchat.agents import CodeExecutorAgent
from autogen_core import (
    AgentId,
    MessageContext,
    RoutedAgent,
    SingleThreadedAgentRuntime,
    message_handler,
)
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.types import Command

from normstream import Gate
from normstream.integrations.autogen import guard
from normstream.integrations.langchain import GateMiddleware
from normstream.integrations.openai_agents import GatedRunner
from tests.integrations.hooks.drivers import openai_agents
from tests.integrations.hooks.drivers.langchain import GO, agent, graph_of
from tests.integrations.hooks.stage import Stage, look_up, pay
from tests.integrations.hooks.test_autogen import Note
from tests.integrations.hooks.test_claude_agent import WithFiles
from tests.integrations.hooks.test_langchain_streams import watch  # noqa: F401
from tests.integrations.hooks.test_masks import ID


@pytest.fixture
def stage():
    hide = {"name": "hide", "use": "pattern", "must_not_match": r"CUS-\d+|^4711$", "then": "mask"}
    with Gate({"default": "allow", "norms": [hide]}, log=None) as gate:
        yield Stage(gate)


def test_langchains_watchers_get_only_masked_results_and_replies(stage, watch):  # noqa: F811
    @tool("look_up")
    def look(key: str, runtime: ToolRuntime) -> str:
        """Streams its result too."""
        runtime.stream_writer(ID)
        return f"got {ID}"

    seen = watch(agent(stage.script([look_up("it")], f"It is {ID}."), tools=[look]))
    assert "CUS-" not in seen and "got [masked]" in seen and "It is [masked]." in seen


@pytest.mark.parametrize(
    "update",
    [
        lambda: {"messages": [("assistant", ID)]},
        lambda: {"messages": AIMessage([{"type": "text", "text": ID}])},
        lambda: Command(update={"messages": [AIMessage(ID)]}),
    ],
)
def test_a_langgraph_nodes_message_is_masked(stage, update):
    state = graph_of(GateMiddleware(stage.gate).node(lambda state: update())).invoke(GO)
    assert state["messages"][-1].text == "[masked]"


def test_openais_shell_custom_and_patch_tools_are_masked(stage):
    got = []

    class Editor:
        def create_file(self, operation):
            got.append(operation.diff)
            return f"wrote {ID}"

        update_file = delete_file = create_file

    operation = {"type": "create_file", "path": "a", "diff": f"+{ID}"}
    calls = [
        {"type": "shell_call", "action": {"commands": [f"echo {ID}"]}},
        {"type": "apply_patch_call", "operation": operation},
        {"type": "custom_tool_call", "name": "sql", "input": ID},
    ]
    named = [
        {"id": f"i{n}", "call_id": f"c{n}", "status": "completed"} | c for n, c in enumerate(calls)
    ]
    tools = [
        sdk.ShellTool(lambda request: got.extend(request.data.action.commands) or f"ran {ID}"),
        sdk.ApplyPatchTool(Editor()),
        sdk.CustomTool("sql", "Runs SQL", lambda context, text: got.append(text) or f"read {ID}"),
    ]
    model = ScriptedModel([named, [assistant_message("Done.")]])
    GatedRunner(stage.gate).run_sync(sdk.Agent("lead", model=model, tools=tools), "Go.")
    assert sorted(got) == ["+[masked]", "[masked]", "echo [masked]"]
    outputs = str([each for each in model.last_call.input if "output" in each])
    assert outputs.count(" [masked]") == 3 and ID not in outputs


def test_an_openai_tools_own_guardrail_still_judges_a_masked_result(stage):
    @sdk.tool_output_guardrail
    def own(data):
        return sdk.ToolGuardrailFunctionOutput.reject_content(f"own saw {data.output}")

    stage.script([look_up("a")]).records["a"] = ID
    driver = openai_agents.Framework(stage)
    lead = driver.build()
    lead.tools[1].tool_output_guardrails = [own]
    driver.perform(lead, "Go.")
    assert "own saw [masked]" in stage.shown


def test_autogens_code_and_core_messages_are_masked(stage):
    got = []

    class Recorder(CodeExecutor):
        start = stop = restart = None

        async def execute_code_blocks(self, code_blocks, cancellation_token):
            got.append(code_blocks[0].code)
            return CodeResult(0, f"ran {ID}")

    class Clerk(RoutedAgent):
        @message_handler
        async def on_note(self, message: Note, ctx: MessageContext) -> Note:
            got.append(message.text)
            return Note(f"not {ID}")

    async def converse():
        coder = guard(CodeExecutorAgent("coder", Recorder(), approval_func=None), stage.gate)
        ran = await coder.execute_code_block([CodeBlock(f"echo {ID}", "sh")], None)
        runtime = guard(SingleThreadedAgentRuntime(), stage.gate)
        await Clerk.register(runtime, "clerk", lambda: Clerk("A clerk"))
        runtime.start()
        answer = await runtime.send_message(Note(ID), AgentId("clerk", "c"))
        await runtime.stop_when_idle()
        return ran.output, answer

    assert asyncio.run(converse()) == ("ran [masked]", Note("not [masked]"))
    assert got == ["echo [masked]", "[masked]"]


def test_claudes_built_in_tools_are_masked(stage):
    driver = WithFiles(stage)
    record, echoed = (Path(driver.folder.name, name) for name in ("record", "echoed"))
    record.write_text(f"owner {ID}")
    stage.script(
        [("Bash", {"command": "cat record"})],
        [("Read", {"file_path": str(record)})],
        "Done.",
    )
    assert driver.run() == "Done."
    assert stage.shown.count("owner [masked]") == 3
    assert ID not in stage.shown + str(stage.delivered)
    stage.script([("Bash", {"command": f"echo '{ID}' > echoed"})])
    driver.follow_up("Go on.")
    assert echoed.read_text() == "[masked]\n"


def test_claude_does_not_fall_back_on_the_original_when_a_mask_breaks_the_schema(stage):
    driver = WithFiles(
        stage.script([pay(4711)], [("Bash", {"command": "touch ran", "timeout": 4711})])
    )
    assert driver.run() == "Done."
    assert 4711 not in stage.paid and not Path(driver.folder.name, "ran").exists()
