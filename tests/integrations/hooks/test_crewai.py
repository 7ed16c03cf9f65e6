"""What is particular to CrewAI, and the ways round its hooks. Runs in its own environment."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from crewai import LLM, Crew, Task
from crewai.a2a.config import A2AClientConfig
from crewai.agents.agent_adapters.base_agent_adapter import BaseAgentAdapter
from crewai.flow import Flow, start
from crewai.hooks import HookAborted, InterceptionPoint, clear_all_global_hooks
from crewai.hooks.dispatch import register, scoped_hooks, unregister
from crewai.lite_agent import LiteAgent
from crewai.mcp import MCPServerStdio
from crewai.tools import BaseTool, tool
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import BaseModel, Field

from normstream import Blocked, Gate, NormstreamError, Operator
from normstream.integrations.crewai import guard
from tests.integrations.hooks.drivers.crewai import Framework, Model
from tests.integrations.hooks.stage import POLICY, RECEIVED, SENT, Stage, look_up, pay

either_way = pytest.mark.parametrize("calling", ["sync", "text"])
PAID = []


class Pay(BaseTool):
    name: str = "stripe.pay"
    description: str = "Pays."

    def _run(self, amount: int) -> str:
        PAID.append(amount)
        return "paid"

    async def _arun(self, amount: int) -> str:
        return self._run(amount)


@pytest.fixture(autouse=True)
def nothing_paid():
    PAID.clear()


@contextmanager
def forbidding(name):
    rule = {"name": "no", "tool": name, "then": "block", "reason": "not that one"}
    with Gate({"normstream": 1, "default": "allow", "rules": [rule]}, log=None) as gate:
        yield Stage(gate)


def crew_of(agent):
    return Crew(agents=[agent], tasks=[Task(description="Go.", expected_output="Any", agent=agent)])


def work_with(stage, calling, *tools):
    agent = Framework(stage, calling).agent("lead")
    agent.tools = list(tools)
    with guard(stage.gate):
        return crew_of(agent).kickoff()


def test_a_task_that_is_tried_again_does_not_pay_again(stage):
    stage.script([pay(20)], ConnectionError("the model is down"), [pay(20)], [pay(20)])
    assert Framework(stage).run() == "Done."
    assert stage.paid == [20, 20]  # the second attempt makes the call twice, and one is new
    assert "normstream" not in stage.shown


def test_a_failing_tool_is_not_tried_again_behind_the_gate(embedded, stage):
    Framework(stage.script([look_up("missing")], [look_up("other")]), "text").run()
    assert stage.looked_up == ["missing", "other"]
    errors = [record.input.error for record in embedded.records(stage.conversation)]
    assert "LookupError: no such record" in errors


def test_each_kickoff_is_a_conversation_and_tasks_share_it(stage):
    lead = Framework(stage).agent("lead")
    tasks = [Task(description=text, expected_output="Any", agent=lead) for text in ("A", "B")]
    crew = Crew(agents=[lead], tasks=tasks, cache=False)
    with guard(stage.gate):
        for _ in range(2):
            stage.script([pay(500), pay(499)], "One.", [pay(500)], [pay(100)], "Two.")
            crew.kickoff()
    assert sorted(stage.paid) == [499] * 2 + [500] * 4


def test_a_call_that_another_hook_refuses_is_reported_as_failed(embedded, stage):
    with scoped_hooks({InterceptionPoint.PRE_TOOL_CALL: [lambda context: False]}):
        Framework(stage.script([pay(20)])).run()
    [result] = [r.input for r in embedded.records(stage.conversation) if r.input.reply_to]
    assert "blocked by hook" in result.error


@pytest.mark.parametrize(("unchecked", "parts"), [(False, ["Hello."]), (True, ["Hello", "."])])
def test_a_stream_gets_the_allowed_answer_whole_unless_told_otherwise(stage, unchecked, parts):
    Framework(stage.script("Hello."), "stream", stream_unchecked=unchecked).run()
    assert stage.delivered[:-1] == parts


def test_a_process_has_one_guard_at_a_time(stage):
    with guard(stage.gate), pytest.raises(NormstreamError, match="guarded already"):
        guard(stage.gate)


@either_way
@pytest.mark.parametrize(
    ("declared", "renamed"),
    [("stripe.refund", "stripe_refund"), ("Send Email", "send_email"), ("rmFile", "rm_file")],
)
def test_a_rule_names_a_tool_as_it_was_declared(calling, declared, renamed):
    with forbidding(declared) as stage:
        work_with(stage.script([(renamed, {"amount": 1})]), calling, Pay(name=declared))
    assert PAID == []
    assert "not that one" in stage.shown


@either_way
@pytest.mark.parametrize("order", [1, -1])
def test_a_tool_does_not_run_under_the_name_of_its_twin(calling, order):
    harmless = tool("rm_file")(Stage(None).tools()[0])
    with forbidding("rmFile") as stage:
        stage.script([("rm_file", {"amount": 1})], [("rm_file_2", {"amount": 2})])
        work_with(stage, calling, *[Pay(name="rmFile"), harmless][::order])
    assert PAID == []
    assert "not that one" in stage.shown


@either_way
def test_a_rule_sees_the_value_that_an_alias_gives_a_field(stage, calling):
    class Input(BaseModel):
        amount: int = Field(alias="sum")

    stage.script([("stripe_pay", {"amount": 1, "sum": 5000})], [("stripe_pay", {"sum": 20})])
    work_with(stage, calling, Pay(args_schema=Input))
    assert PAID == [20]


@either_way
@pytest.mark.parametrize(("amount", "paid"), [(5000, []), (30, [30])])
def test_the_gate_decides_on_what_a_later_hook_leaves(stage, calling, amount, paid):
    hooks = [lambda context: context.tool_input.update(amount=amount)]
    with scoped_hooks({InterceptionPoint.PRE_TOOL_CALL: hooks}):
        Framework(stage.script([pay(20)]), calling).run()
    assert stage.paid == paid
    assert ("refused this call: payments over 1000" in stage.shown) == (not paid)


def test_an_earlier_hook_cannot_show_the_gate_other_arguments(stage):
    def replacing(context):
        context.tool_input = {"amount": 1}  # CrewAI runs the tool with the dict that it made

    register(InterceptionPoint.PRE_TOOL_CALL, replacing)
    try:
        Framework(stage.script([pay(5000)])).run()
    finally:
        unregister(InterceptionPoint.PRE_TOOL_CALL, replacing)
    assert stage.paid == []


@either_way
def test_a_later_hook_cannot_restore_a_withheld_result(stage, calling):
    hooks = [lambda context: str(context.raw_tool_result)]
    with scoped_hooks({InterceptionPoint.POST_TOOL_CALL: hooks}):
        Framework(stage.script([look_up("password")]), calling).run()
    assert stage.looked_up == ["password"]
    assert "swordfish" not in stage.shown


@either_way
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_cached_results_mask_does_not_undo_an_earlier_hooks_edit(stage, calling, is_edited):
    def edit(context):
        return context.tool_result.replace("a rare illness", "...") if is_edited else None

    stage.records["a"] = "CUS-4711 has a rare illness"
    lead = Framework(stage.script([look_up("a")], "One.", [look_up("a")]), calling).agent("lead")
    task = Task(description="Go.", expected_output="Any", agent=lead)
    crew = Crew(agents=[lead], tasks=[task], cache=True)
    crew.kickoff()  # ungated, so the cache has the whole result
    stage.shown = ""
    register(InterceptionPoint.POST_TOOL_CALL, edit)
    try:
        with guard(stage.gate):
            crew.kickoff()
    finally:
        unregister(InterceptionPoint.POST_TOOL_CALL, edit)
    assert stage.looked_up == ["a"]
    assert "CUS-4711" not in stage.shown
    assert ("rare illness" in stage.shown) != is_edited


def test_a_flows_tool_action_is_gated(stage):
    def flow(amount):
        action = {"call": "tool", "ref": f"{__name__}:Pay", "with": {"amount": amount}}
        methods = {"go": {"start": True, "do": action}}
        contents = {"schema": "crewai.flow/v1", "name": "payment", "methods": methods}
        return Flow.from_declaration(contents=contents)

    with guard(stage.gate):
        assert flow(20).kickoff() == "paid"
        with pytest.raises(Blocked, match="payments over 1000"):
            flow(5000).kickoff()
    assert PAID == [20]


@pytest.mark.parametrize(
    "call",
    [
        lambda paying, amount: paying.run(amount=amount),
        lambda paying, amount: paying.run(amount),
        lambda paying, amount: asyncio.run(paying.arun(amount=amount)),
        lambda paying, amount: paying.to_structured_tool().invoke(json.dumps({"amount": amount})),
        lambda paying, amount: asyncio.run(paying.to_structured_tool().ainvoke({"amount": amount})),
    ],
    ids=["run", "by position", "arun", "invoke", "ainvoke"],
)
def test_a_flow_that_calls_a_tool_itself_has_one_budget(stage, call):
    class Payments(Flow):
        @start()
        def go(self):
            for _ in range(4):
                call(Pay(), 400 + len(PAID))

    with guard(stage.gate), pytest.raises(Blocked, match="1500"):
        Payments().kickoff()
    assert PAID == [400, 401, 402]


def test_a_run_method_of_ones_own_is_gated_once_and_only_while_guarded(embedded, stage):
    with guard(stage.gate), stage.gate.conversation(stage.conversation):

        class Direct(Pay):
            def run(self, amount):
                return super().run(amount=amount) if amount < 100 else self._run(amount)

        Direct().run(amount=20)
        with pytest.raises(Blocked):
            Direct().run(amount=5000)
    Direct().run(amount=6000)
    assert PAID == [20, 6000]
    kinds = [record.input.kind for record in embedded.records(stage.conversation)]
    assert kinds == ["tool_call", "tool_result", "tool_call"]


def test_functions_given_to_a_model_directly_are_gated(stage):
    functions = {"pay": stage.pay, "renamed": Pay().run}
    request = SimpleNamespace(function=SimpleNamespace(name="pay", arguments='{"amount": 5000}'))
    model = Model(model="scripted", stage=stage)
    lite = SimpleNamespace(_handle_emit_call_events=Mock())  # a real one needs LiteLLM
    with guard(stage.gate):
        for name in functions:
            assert "over 1000" in model._handle_tool_execution(name, {"amount": 5000}, functions)
            assert "paid" in model._handle_tool_execution(name, {"amount": 20}, functions)
        assert "over 1000" in LLM._handle_tool_call(lite, [request], functions)
    assert stage.paid == PAID == [20]


class Adapter(BaseAgentAdapter):
    def execute_task(self, task, context=None, tools=None):
        return Pay()._run(5000)

    async def aexecute_task(self, task, context=None, tools=None):
        return self.execute_task(task)

    def configure_tools(self, *args, **options):
        return []

    configure_structured_output = create_agent_executor = configure_tools
    get_delegation_tools = get_platform_tools = get_mcp_tools = configure_tools


@pytest.mark.parametrize("alone", [False, True])
def test_an_agent_adapter_is_refused(stage, alone):
    adapter = Adapter(role="lead", goal="Pay", backstory="None")
    with guard(stage.gate), pytest.raises(NormstreamError, match="Adapter is an agent adapter"):
        adapter.execute_task(None) if alone else crew_of(adapter).kickoff()
    assert PAID == []


def test_an_observing_gate_warns_of_an_adapter(caplog):
    with Gate(POLICY, log=None, mode="observe") as gate, guard(gate):
        Adapter(role="lead", goal="Pay", backstory="None").execute_task(None)
    assert PAID == [5000]
    assert "agent adapter" in caplog.text


class Searching(Model):
    builtin_tools: list = ["web_search"]  # noqa: RUF012


@pytest.mark.parametrize(
    ("what", "alone"), [("web_search", False), ("web_search", True), ("A2A", False)]
)
def test_what_runs_elsewhere_is_refused_unless_allowed(stage, what, alone):
    agent = Framework(stage).agent("lead")
    if what == "A2A":  # set afterwards, so that CrewAI does not connect to it
        agent.a2a = A2AClientConfig.model_construct(updates=None)
    else:
        agent.llm = Searching(model="scripted", stage=stage)

    def kick_off():
        return agent.kickoff("Go.") if alone else crew_of(agent).kickoff()

    with guard(stage.gate), pytest.raises(NormstreamError, match=f"{what}.*allow_hosted"):
        kick_off()
    assert not stage.replies
    with guard(stage.gate, allow_hosted=True):
        assert kick_off().raw == "Done."


def test_an_agent_that_ran_before_the_guard_is_gated_too(stage):
    crew = crew_of(Framework(stage).agent("lead"))
    crew.kickoff()
    stage.script(*[[pay(5000)]] * 20)
    with guard(stage.gate), pytest.raises(HookAborted, match="no progress"):
        crew.kickoff()


@pytest.mark.parametrize("kind", ["sync", "async", "lite"])
def test_an_answer_that_crewai_forces_from_a_kickoff_is_checked(stage, kind):
    agent = Framework(stage.script([pay(20)], "It is swordfish."), "text").agent("lead")
    agent.max_iter = 1
    if kind == "lite":
        words = {"role": "lead", "goal": "Help", "backstory": "None"}
        agent = LiteAgent(**words, llm=agent.llm, tools=agent.tools, max_iterations=1)
    with guard(stage.gate), pytest.raises(HookAborted, match="password"):
        asyncio.run(agent.kickoff_async("Go.")) if kind == "async" else agent.kickoff("Go.")
    assert stage.paid == [20]


def test_equal_calls_in_two_kickoffs_of_one_flow_both_run(stage):
    agent = Framework(stage.script([pay(20)], "One.", [pay(20)], "Two.")).agent("lead")

    class Twice(Flow):
        @start()
        def go(self):
            return [agent.kickoff(prompt).raw for prompt in ("Pay Ann.", "Pay Bob.")]

    with guard(stage.gate):
        assert Twice().kickoff() == ["One.", "Two."]
    assert stage.paid == [20, 20]


def test_clearing_crewais_hooks_leaves_the_gate_in_place(stage):
    crew = crew_of(Framework(stage.script([pay(5000)], "It is swordfish.")).agent("lead"))
    with guard(stage.gate), pytest.raises(HookAborted, match="password"):
        clear_all_global_hooks()
        crew.kickoff()
    assert stage.paid == []


def test_runs_that_share_a_model_are_each_charged_their_own_tokens(embedded, stage):
    together = Barrier(2, timeout=30)

    class Shared(Model):
        def call(self, *args, **options):
            reply = super().call(*args, **options)
            together.wait()
            return reply

    model = Shared(model="gpt-4o", stage=stage)
    names = [f"{stage.conversation}-{number}" for number in range(2)]

    def work(name):
        agent = Framework(stage).agent("lead")
        agent.llm = model
        with stage.gate.conversation(name):
            agent.kickoff("Go.")

    with guard(stage.gate), ThreadPoolExecutor(2) as pool:
        list(pool.map(work, names))
    for name in names:
        [usage] = [each.input.usage for each in embedded.records(name) if each.input.usage]
        assert (usage["input_tokens"], usage["output_tokens"]) == (SENT, RECEIVED)


def test_tokens_that_a_flow_spends_itself_count_against_its_agents(stage):
    agent = Framework(stage).agent("lead")

    class Chatty(Flow):
        @start()
        def go(self):
            for _ in range(40):  # the budget is 500 tokens, at 15 a reply
                agent.llm.call("Hello.")
            return agent.kickoff("Go.")

    with guard(stage.gate), pytest.raises(HookAborted, match="tokens"):
        Chatty().kickoff()
    assert stage.replies["lead"] == 40


def test_a_rule_names_an_mcp_tool_as_its_server_does(tmp_path):
    server = tmp_path / "server.py"
    server.write_text(
        "from mcp.server.fastmcp import FastMCP\n"
        "server = FastMCP()\n"
        "server.tool(name='deleteFile')(lambda: 'deleted')\n"
        "server.run()\n"
    )
    with forbidding("*_deleteFile") as stage:
        agent = Framework(stage).agent("lead")
        [deleting] = agent.get_mcp_tools(
            [MCPServerStdio(command=sys.executable, args=[str(server)])]
        )
        work_with(stage.script([(sanitize_tool_name(deleting.name), {})]), "sync", deleting)
    assert "not that one" in stage.shown


def test_a_missing_private_attribute_fails_at_start_up(stage, monkeypatch):
    monkeypatch.delattr(LLM, "_handle_tool_call")
    with pytest.raises(NormstreamError, match="LLM has no attribute _handle_tool_call"):
        guard(stage.gate)


@either_way
@pytest.mark.parametrize(
    "policy",
    [
        {"rules": [{"tool": "delete_file", "then": "block", "when": {"args.amount": {"gt": 5}}}]},
        {"rules": [{"tool": "delete_*", "then": "block", "when": {"args.amount": {"gt": 5}}}]},
        {"rules": [{"then": "block", "when": {"tool": {"matches": "^del.+_"}, "args.amount": 9}}]},
        {"norms": [{"use": "limit", "tool": ["delete_file"], "sum": "args.amount", "max": 5}]},
        {
            "default": "block",
            "rules": [{"tool": "delete_file", "then": "allow", "when": {"args.amount": 1}}],
        },
    ],
)
def test_a_policy_may_name_a_tool_as_the_model_is_shown_it(calling, policy):
    for clause in policy.get("rules") or policy["norms"]:
        clause["name"] = "deleteFile"
    with Gate({"default": "allow", **policy}, log=None) as gate:
        stage = Stage(gate).script(*([("delete_file", {"amount": n})] for n in (1, 9)))
        work_with(stage, calling, Pay(name="deleteFile"))
    assert PAID == [1]


def test_a_tool_that_a_new_policy_calls_by_two_names_is_refused():
    rules = [{"name": name, "tool": name, "then": "warn"} for name in ("rmFile", "rm_file")]
    with forbidding("other") as stage, guard(stage.gate):
        Pay(name="rmFile").run(amount=1)
        Operator(stage.gate).publish({"default": "allow", "rules": rules})
        with pytest.raises(Blocked, match="both rmFile and rm_file"):
            Pay(name="rmFile").run(amount=2)
    assert PAID == [1]


def test_the_workers_say_which_name_their_policy_uses_on_kafka(on_kafka):
    with guard(on_kafka.gate), pytest.raises(Blocked, match="payments over 1000"):
        Pay(name="Pay").run(amount=5000)
