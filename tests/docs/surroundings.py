"""Runs an example from the docs, with whatever its page takes for granted."""

import ast
import asyncio
import runpy
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

from normstream import Event, Gate

HOOKS = Path(__file__).resolve().parents[2] / "examples/hooks"


def names_in(example):
    sys.path.insert(0, str(HOOKS))
    names = runpy.run_path(str(HOOKS / f"{example}_example.py"))
    return names | {"gate": Gate(HOOKS / "policy.yaml", log=None)}


def langchain(stack):
    from langgraph.graph import MessagesState, StateGraph

    names = names_in("langchain")
    graph = StateGraph(MessagesState)
    return names | {"tools": [names["refund"]], "graph": graph, "call_model": lambda state: state}


def crewai(stack):
    names = names_in("crewai")

    class Brief(names["BaseLLM"]):
        def call(self, *args, **options):
            return "Final Answer: done."

    agent = names["Agent"](role="support", goal="Help", backstory="Kind", llm=Brief(model="brief"))
    task = names["Task"](description="Say so.", expected_output="A word", agent=agent)
    return names | {"crew": names["Crew"](agents=[agent], tasks=[task])}


def autogen(stack):
    from autogen_agentchat.teams import RoundRobinGroupChat
    from autogen_core import AgentId, SingleThreadedAgentRuntime
    from autogen_core.tools import StaticWorkbench

    from normstream.integrations.autogen import GatedWorkbench

    names = names_in("autogen")
    for name in ("writer", "critic"):
        names[name] = names["AssistantAgent"](name, names["ScriptedModel"]())
    classes = (RoundRobinGroupChat, SingleThreadedAgentRuntime, GatedWorkbench)
    names |= {each.__name__: each for each in classes}
    return names | {"workbench": StaticWorkbench([]), "self": SimpleNamespace(id=AgentId("a", "c"))}


def openai_agents(stack):
    names = names_in("openai_agents")
    model = names["ScriptedModel"]([[names["assistant_message"]("Done.")]])
    return names | {"agent": names["Agent"]("support", model=model), "session": None}


def claude_agent(stack):
    from claude_agent_sdk import ClaudeAgentOptions

    scripted_api = runpy.run_path(str(HOOKS / "scripted_api.py"))["scripted_api"]
    home = stack.enter_context(scripted_api(lambda request: [{"type": "text", "text": "Done."}]))
    gate = Gate(HOOKS / "policy.yaml", log=None)
    return {"gate": gate, "options": ClaudeAgentOptions(tools=[], cwd=home)}


def audit(stack, archive="archive"):
    from normstream.cli import main

    with Gate("policy.yaml", log="log.db") as gate:
        gate.tool("stripe.refund", agent="support")(lambda customer, amount: None)("cus_9", 75)
        gate.check(Event(conversation="c", kind="tool_call", agent="support", tool="db.drop"))
    main(["archive", "run", "--log", "log.db", "--to", archive, "--once"], standalone_mode=False)
    shutil.copy("policy.yaml", "new.yaml")
    return {}


def sagemaker(stack):
    import boto3
    from moto import mock_aws

    stack.enter_context(mock_aws())
    boto3.client("s3").create_bucket(Bucket="records")
    return audit(stack, "s3://records/archive") | {"role": "arn:aws:iam::123456789012:role/audit"}


def service(stack):
    from tests.support.service import new_token, service_on_thread

    url = stack.enter_context(service_on_thread("policy.yaml", "gate.db"))
    return {"SERVICE": url, "TOKEN": new_token({"log": "gate.db"}, agents=["support"])}


def executor_service(stack):
    from tests.support.service import new_token, service_on_thread

    url, where = (
        stack.enter_context(service_on_thread("policy.yaml", "gate.db")),
        {"log": "gate.db"},
    )
    agent = new_token(where, agents=["support"], tenant="acme", reports=[])
    executor = new_token(where, "executor", executes=["stripe.*"])
    return {"SERVICE": url, "AGENT_TOKEN": agent, "EXECUTOR_TOKEN": executor}


# The first word that an example contains picks its surroundings.
SURROUNDINGS = {
    "EXECUTOR_TOKEN": executor_service,
    "Gate(url=SERVICE, token=TOKEN)": service,
    "GateMiddleware": langchain,
    "crewai": crewai,
    "autogen": autogen,
    "GatedWorkbench": autogen,
    "openai_agents": openai_agents,
    "claude_agent": claude_agent,
    "sagemaker": sagemaker,
    "audit.": audit,
}


def main(file):
    source = Path(file).read_text()
    surround = next(make for word, make in SURROUNDINGS.items() if word in source)
    with ExitStack() as stack:
        code = compile(source, file, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if awaited := eval(code, surround(stack)):
            asyncio.run(awaited)


if __name__ == "__main__":
    main(sys.argv[1])
