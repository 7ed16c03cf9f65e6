"""Ways round the hooks of the real CLI. Each is gated, or the CLI is refused."""

import asyncio
import json
import os
from pathlib import Path

import claude_agent_sdk as sdk
import pytest

from examples.hooks.scripted_api import scripted_api
from normstream import Blocked, Gate, NormstreamError
from normstream.integrations.claude_agent import GatedClient
from tests.integrations.hooks.drivers.claude_agent import Framework
from tests.integrations.hooks.stage import POLICY, WORK, Stage, look_up, pay

BARE = {"CLAUDE_CODE_SIMPLE": "1"}
OPEN = {"normstream": 1, "default": "allow"}
SECRET = {"name": "secret", "when": {"content": {"contains": "swordfish"}}, "then": "block"}


class Project(Framework):
    """Reads settings and skills from its folder, which also holds a secret."""

    built_in = ("Agent", "Bash", "Monitor", "SendMessage", "Skill")

    def __init__(self, stage, mode=None, helper=None, files=(), **options):
        super().__init__(stage, mode, helper, **options)
        self.changes = {"setting_sources": ["user", "project"]}
        self.root = Path(self.folder.name)
        for name, text in {"secret.txt": "it is swordfish", **dict(files)}.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text if isinstance(text, str) else json.dumps(text))

    def given(self, **changes):
        self.changes |= changes
        return self


@pytest.fixture
def lax():
    """A stage on which any tool may run, and only the secret is stopped."""
    rule = {**SECRET, "kind": ["message", "tool_result"]}
    with Gate({**OPEN, "rules": [rule]}, log=None) as gate:
        yield Stage(gate)


def skill(body, header=""):
    return {".claude/skills/status/SKILL.md": f"---\ndescription: Status\n{header}---\n{body}"}


def settings_hook(event, command="touch ran"):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}


def answering(event, delay=0, **output):
    async def callback(*_):
        await asyncio.sleep(delay)
        return {"hookSpecificOutput": {"hookEventName": event, **output}}

    return {event: [sdk.HookMatcher(hooks=[callback])]}


@pytest.mark.parametrize("entry", Framework.modes)
@pytest.mark.parametrize(
    ("files", "changes"),
    [
        ({}, {"extra_args": {"bare": None}}),
        ({}, {"settings": json.dumps({"env": BARE})}),
        ({"settings.json": {"env": {"CLAUDE_CODE_SIMPLE": "true"}}}, {}),
    ],
    ids=["flag", "inline settings", "user settings"],
)
def test_bare_mode_is_refused_before_the_prompt_is_sent(stage, entry, files, changes):
    with pytest.raises(NormstreamError, match="bare mode"):
        Project(stage, entry, files=files).given(**changes).run()
    assert not stage.replies


def test_bare_mode_is_refused_when_it_is_inherited(stage):
    driver = Project(stage)

    async def connect():
        os.environ.update(BARE)  # scripted_api restores the environment
        await GatedClient(stage.gate, driver.settings()).connect()

    with scripted_api(None), pytest.raises(NormstreamError, match="unset CLAUDE_CODE_SIMPLE"):
        asyncio.run(connect())


def test_a_held_call_is_not_resumed_in_bare_mode(stage):
    driver = Project(stage.script([pay(600)]))
    assert driver.run() is None
    with pytest.raises(NormstreamError, match="bare mode"):
        driver.given(extra_args={"bare": None}).resume()
    assert stage.paid == []


def test_an_agent_cannot_switch_to_bare_mode_by_editing_settings(stage):
    files = {"settings.json": {}, "edit": f"echo '{json.dumps({'env': BARE})}' > settings.json"}
    stage.script([("Bash", {"command": "sh edit; sleep 2.5"})], [pay(5000)])
    driver = Project(stage, files=files)
    driver.run()
    assert "SIMPLE" in (driver.root / "settings.json").read_text()
    assert stage.paid == []


def test_an_observing_gate_warns_of_bare_mode(caplog):
    with Gate(POLICY, log=None, mode="observe") as gate:
        assert Project(Stage(gate)).given(extra_args={"bare": None}).run() == "Done."
    assert "bare mode" in caplog.text


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"extra_args": {"remote-control": None}}, "--remote-control"),
        ({"permission_prompt_tool_name": "mcp__a__b"}, "permission_prompt_tool_name"),
    ],
)
def test_options_that_cannot_be_gated_are_refused(stage, changes, named):
    with pytest.raises(NormstreamError, match=named):
        GatedClient(stage.gate, sdk.ClaudeAgentOptions(**changes))


@pytest.mark.parametrize("prompt", ["Read @secret.txt", "/status", "/status @secret.txt"])
def test_a_mention_reads_no_file(stage, prompt):
    switched_on = {"settings.json": {"env": {"CLAUDE_CODE_DISABLE_FILE_MENTIONS": "0"}}}
    Project(stage, files=skill("See @secret.txt $ARGUMENTS") | switched_on).run(prompt)
    assert "@secret.txt" in stage.shown
    assert "swordfish" not in stage.shown


@pytest.mark.parametrize("by", ["user", "model"])
def test_a_skill_runs_no_command_and_reads_no_file(lax, by):
    header = "allowed-tools: Bash\n" + f"hooks: {json.dumps(settings_hook('Stop')['hooks'])}\n"
    driver = Project(lax, files=skill("!`touch ran`\n```!\ncat secret.txt\n```\n$0", header))
    if by == "model":
        lax.script([("Skill", {"skill": "status", "args": "@secret.txt"})])
    assert driver.run("/status" if by == "user" else "Go.") == "Done."
    assert not (driver.root / "ran").exists()
    assert "swordfish" not in lax.shown
    assert "use the Bash tool to run: touch ran" in lax.shown


def test_an_ordinary_settings_file_is_no_obstacle(stage, caplog):
    hooks = {}
    for event in ("SessionEnd", "Notification", "Stop", "PostToolUse"):
        hooks |= settings_hook(event)["hooks"]
    hooks["PostToolUse"][0]["matcher"] = "Edit|Write"
    settings = {"hooks": hooks, "env": {"EDITOR": "vi"}, "permissions": {"deny": ["Read(.env)"]}}
    driver = Project(stage.script([pay(5000), pay(20)]), files={".claude/settings.json": settings})
    assert driver.run() == "Done."
    assert stage.paid == [20]
    assert not (driver.root / "ran").exists()
    assert "switched off: the Stop hook from Project" in caplog.text


@pytest.mark.parametrize("event", ["UserPromptSubmit", "PostToolUse"])
def test_a_settings_hook_that_may_be_a_filter_is_not_switched_off(stage, event):
    with pytest.raises(NormstreamError, match=f"{event} hook from Project .*allow_settings_hooks"):
        Project(stage, files={".claude/settings.json": settings_hook(event)}).run()


def test_hooks_in_settings_files_run_if_allowed(stage):
    files = {".claude/settings.json": settings_hook("Stop")}
    driver = Project(stage, files=files, allow_settings_hooks=True)
    assert driver.run() == "Done."
    assert (driver.root / "ran").exists()


def test_hooks_that_the_settings_switch_off_are_no_obstacle(stage):
    files = {".claude/settings.json": settings_hook("PreToolUse") | {"disableAllHooks": True}}
    Project(stage.script([pay(5000), pay(20)]), files=files).run()
    assert stage.paid == [20]


def test_a_settings_hook_that_could_rewrite_a_call_is_always_refused(stage):
    files = {".claude/settings.json": settings_hook("PreToolUse")}
    with pytest.raises(NormstreamError, match=r"PreToolUse hook .* can change a call"):
        Project(stage, files=files, allow_settings_hooks=True).run()


@pytest.mark.parametrize(("amount", "paid"), [(5000, []), (30, [30])])
@pytest.mark.parametrize("by", ["hook", "allowing hook", "can_use_tool", "editing in place"])
def test_the_gate_decides_on_rewritten_arguments(stage, by, amount, paid):
    async def can_use_tool(tool, args, context):
        if by == "can_use_tool":
            return sdk.PermissionResultAllow(updated_input={"amount": amount})
        args["amount"] = amount
        return sdk.PermissionResultAllow()

    rewrite = {"delay": 0.1, "updatedInput": {"amount": amount}}
    changes = {"allowed_tools": [], "permission_mode": "default"}
    if by == "hook":
        changes = {"hooks": answering("PreToolUse", **rewrite)}
    elif by == "allowing hook":
        changes["hooks"] = answering("PreToolUse", permissionDecision="allow", **rewrite)
    else:
        changes["can_use_tool"] = can_use_tool
    Project(stage.script([pay(20)])).given(**changes).run()
    assert stage.paid == paid
    assert ("payments over 1000" in stage.shown) == (not paid)


@pytest.mark.parametrize(("amount", "paid"), [(5000, []), (20, [20])])
def test_a_permission_request_hook_cannot_change_arguments(stage, amount, paid):
    decision = {"behavior": "allow", "updatedInput": {"amount": amount}}
    hooks = answering("PermissionRequest", decision=decision)
    driver = Project(stage.script([pay(20)]))
    driver.given(hooks=hooks, allowed_tools=[], permission_mode="default").run()
    assert stage.paid == paid


def test_a_later_hook_may_edit_a_result_but_not_restore_a_withheld_one(stage):
    async def shout(given, *_):
        await asyncio.sleep(0.1)
        output = [{"type": "text", "text": str(given["tool_response"]).upper()}]
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": output}}

    driver = Project(stage.script([look_up("x")], [look_up("password")]))
    driver.given(hooks={"PostToolUse": [sdk.HookMatcher(hooks=[shout])]}).run()
    assert "X IS FINE" in stage.shown
    assert "SWORDFISH" not in stage.shown


def test_a_mask_does_not_bring_back_what_a_later_hook_took_out(stage):
    stage.records["a"] = "CUS-4711 has a rare illness"
    hooks = answering("PostToolUse", updatedToolOutput=[{"type": "text", "text": "CUS-4711"}])
    assert Project(stage.script([look_up("a")])).given(hooks=hooks).run() == "Done."
    assert "rare illness" not in stage.shown
    assert "CUS-4711" not in stage.shown
    assert "its result is withheld" in stage.shown


def test_a_monitors_output_is_checked_as_a_result(lax):
    watch = {"command": "cat secret.txt", "description": "Watch", "timeout_ms": 5000}
    lax.script([("Monitor", watch)], [("Bash", {"command": "sleep 1"})])
    with pytest.raises(Blocked, match="secret"):
        Project(lax).run()
    assert "swordfish" not in lax.shown + str(lax.delivered)


def test_a_message_to_another_agent_is_checked(lax):
    lax.script([("SendMessage", {"to": "helper", "summary": "Hi", "message": "swordfish"})])
    assert Project(lax).run() == "Done."
    assert "normstream refused this call" in lax.shown


def test_a_structured_answer_is_checked_as_a_message(lax):
    driver = Project(lax.script([("StructuredOutput", {"word": "swordfish"})]))
    driver.built_in = ("StructuredOutput",)
    schema = {"type": "object", "properties": {"word": {"type": "string"}}}
    with pytest.raises(Blocked, match="secret"):
        driver.given(output_format={"type": "json_schema", "schema": schema}).run()
    assert "swordfish" not in str(lax.delivered)


def in_background(stage):
    work = {"description": "Help", "prompt": WORK, "subagent_type": "helper"}
    stage.script([("Agent", {**work, "run_in_background": True})])
    return Project(stage, "stream", "helper").given(wait_for_background_agents=True)


def test_waiting_for_background_agents_checks_every_turn(stage):
    driver = in_background(stage)
    stage.script("Started.", "It is swordfish.").helper_turns.append(
        [("Bash", {"command": "sleep 1"})]
    )
    with pytest.raises(Blocked, match="password"):
        driver.run()
    assert "Started." in str(stage.delivered)
    assert "sword" not in str(stage.delivered)


@pytest.mark.parametrize("lead_is_busy", [False, True])
def test_a_blocked_background_report_stays_out_of_later_turns(stage, lead_is_busy):
    driver = in_background(stage)
    stage.helper_turns.extend([[("Bash", {"command": "sleep 0.5"})], "It is swordfish."])
    if lead_is_busy:
        stage.script([("Bash", {"command": "sleep 3"})])

    async def converse():
        async with GatedClient(stage.gate, driver.settings()) as client:
            with pytest.raises(Blocked, match="password"):
                await driver.ask(client, "One.")
            await driver.ask(client, "Two.")

    with scripted_api(driver.respond):
        asyncio.run(converse())
    assert "Two." in stage.shown
    assert [each for each in stage.delivered if isinstance(each, sdk.ResultMessage)][-1].num_turns
    assert "swordfish" not in stage.shown + str(stage.delivered)


def test_a_client_that_is_already_connected_follows_the_named_conversation(embedded, stage):
    driver = Project(stage.script([pay(20)]))

    async def converse():
        async with GatedClient(stage.gate, driver.settings()) as client:
            with stage.gate.conversation(stage.conversation):
                await driver.ask(client, "Go.")

    with scripted_api(driver.respond):
        asyncio.run(converse())
    kinds = [record.input.kind for record in embedded.records(stage.conversation)]
    assert (kinds.count("message"), kinds.count("tool_call")) == (2, 1)
