"""From a payload to its answer and the log, with the daemon's handler run in this process."""

import json
import threading
from contextlib import ExitStack, closing

import pytest

from normstream import Operator
from normstream.integrations.coding_agents.decider import Decider
from tests.integrations.coding_agents.home import POLICY
from tests.integrations.coding_agents.payloads import (
    PROGRAMS,
    call,
    denial,
    passing,
    payload,
    result,
    shell,
)
from tests.support.service import new_token, service_on_thread
from tests.support.shared import ROOT, SHARED

every_program = pytest.mark.parametrize("program", PROGRAMS)


class Hook:
    def __init__(self, home):
        self._home, self._decider = home, None
        self.restart()

    def restart(self, **options):
        self.close()
        local = {} if "url" in options else {"policy": str(self._home.policy)}
        self._decider = Decider(local | options, self._home.folder)

    def __call__(self, program, sent, entry_point="", specific=""):
        request = "\0".join([program, specific, entry_point, "", json.dumps(sent)])
        return json.loads(self._decider.answer(request.encode()) or "null")

    def close(self):
        if self._decider:
            self._decider.close()


@pytest.fixture
def hook(home):
    with closing(Hook(home)) as made:
        yield made


def requests(home):
    with Operator(log=home.log) as operator:
        return [request.id for request in operator.approvals()]


def approve(home, id):
    with Operator(log=home.log) as operator:
        operator.approve(id, by="ann")


def patch(*names):
    files = "".join(f"*** Add File: {name}\n+text\n" for name in names)
    return call("codex", "apply_patch", {"command": f"*** Begin Patch\n{files}*** End Patch\n"})


@every_program
def test_a_call_gets_no_opinion_or_a_denial_and_its_result_names_it(program, hook, home):
    assert hook(program, made := shell(program, "ls", cwd=home.project)) == passing(program)
    hook.restart()
    assert hook(program, result(program, made, "a \ud83d")) == passing(program)
    reason = denial(program, hook(program, shell(program, "touch forbidden")))
    assert reason == "normstream refused this call: That file is off limits."
    first, second, _ = (decision.input for decision in home.decisions())
    assert (first.agent, first.tool, first.args) == (program, "shell.run", {"command": "ls"})
    assert first.context["cwd"] == str(home.project)
    assert (second.reply_to, second.content) == (first.id, "a \ufffd")


@every_program
def test_a_held_call_runs_once_when_it_is_tried_again_after_its_approval(program, hook, home):
    def attempt():
        return hook(program, shell(program, "touch held"), entry_point="sdk-cli")

    reasons = {denial(program, attempt()), denial(program, attempt())}
    [id] = requests(home)
    assert all(f"normstream approvals approve {id} --log {home.log}" in each for each in reasons)
    approve(home, id)
    hook.restart()
    assert attempt() == passing(program)
    assert id not in denial(program, attempt())


def test_an_approval_covers_no_other_folder_or_conversation(hook, home):
    hook("codex", shell("codex", "touch held"))
    approve(home, *requests(home))
    for other in ({"cwd": "/elsewhere"}, {"session_id": "other"}):
        assert "waiting" in denial("codex", hook("codex", shell("codex", "touch held") | other))


def test_a_denied_request_stays_denied(hook, home):
    hook("codex", shell("codex", "touch held"))
    with Operator(log=home.log) as operator:
        operator.deny(*requests(home), by="ann")
    for _ in range(2):
        assert "denied by ann" in denial("codex", hook("codex", shell("codex", "touch held")))


def test_with_wait_the_hook_waits_for_an_approver(hook, home):
    hook.restart(wait="30")
    hook("codex", shell("codex", "ls"))
    answers = []
    waiting = threading.Thread(target=lambda: answers.append(hook("codex", shell("codex", "held"))))
    waiting.start()
    while waiting.is_alive() and not requests(home):
        waiting.join(0.01)
    approve(home, *requests(home))
    waiting.join()
    assert answers == [None]


def test_claude_code_prompts_its_user(hook, home):
    answer = hook("claude-code", shell("claude-code", "touch held"), entry_point="cli")
    assert answer["hookSpecificOutput"]["permissionDecision"] == "ask"
    assert requests(home) == []
    assert [signoff.by for signoff in home.decisions()[-1].signoffs] == ["claude-code prompt"]


@pytest.mark.parametrize(
    ("command", "mode"), [("deploy", "default"), ("held", "bypassPermissions")]
)
def test_but_not_in_place_of_a_quorum_or_where_prompts_are_off(command, mode, hook, home):
    answer = hook("claude-code", shell("claude-code", command, permission_mode=mode))
    assert requests(home)[0] in denial("claude-code", answer)


def test_a_prompt_does_not_get_a_call_past_a_shared_limit(hook, home):
    limit = "  - {name: once, use: limit, tool: shell.run, max: 1, per: [tenant]}\n"
    home.policy.write_text(POLICY + limit)
    hook("claude-code", shell("claude-code", "held"))
    other = shell("claude-code", "held", session_id="other")
    assert "refused" in denial("claude-code", hook("claude-code", other))


def one_command(home, stack, where):
    home.policy.write_text(
        POLICY + "  - {name: one, use: limit, tool: shell.run, max: 1, per: [tenant]}"
    )
    if where == "service":
        home.log.parent.mkdir()
        url = stack.enter_context(service_on_thread(home.policy, home.log))
        return {"url": url, "token": new_token({"log": home.log}, agents=["claude-code*"])}
    return {}


@pytest.mark.parametrize(
    ("where", "command"), [("here", "held"), ("here", "ls"), ("service", "ls")]
)
def test_a_declined_call_is_recorded_as_not_run_and_costs_nothing(where, command, hook, home):
    transcript = home.folder / "transcript.jsonl"
    ending = payload("claude-code", "SessionEnd", transcript_path=str(transcript))
    with ExitStack() as stack:
        hook.restart(**(options := one_command(home, stack, where)))
        hook("claude-code", made := shell("claude-code", command))
        entry = {"message": {"content": [{"tool_use_id": made["tool_use_id"]}]}}
        declined = {"toolDenialBeforeRun": True, "toolDenialByPerson": True}
        # An interrupted call may have run, and what a tool printed proves nothing.
        transcript.write_text(json.dumps(entry | {"toolUseResult": declined}))
        hook("claude-code", ending)
        assert "refused" in denial("claude-code", hook("claude-code", shell("claude-code", "pwd")))
        transcript.write_text(json.dumps(entry | declined))
        hook.restart(**options)
        assert (hook("claude-code", ending), hook("claude-code", ending)) == (None, None)
        assert hook("claude-code", shell("claude-code", "pwd")) is None
        [noted] = [each for each in home.decisions() if each.input.kind == "tool_result"]
    assert (noted.verdict, noted.input.error) == ("allow", "not run: the person declined it")
    assert noted.input.reply_to == home.decisions()[0].input.id


def test_the_starter_protects_the_hooks_files_wherever_they_are(hook, home, monkeypatch):
    policy, log = home.project / "guard/rules.yaml", home.project / "guard/events.db"
    policy.parent.mkdir()
    policy.write_text((ROOT / "normstream/policy/starters/coding.yaml").read_text())
    (config := home.project / "config").mkdir()
    (config / "settings.json").symlink_to(home.project / "dotfile")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(config))
    hook.restart(policy=str(policy), log=str(log))

    def passes(name):
        write = call("claude-code", "Write", {"file_path": name, "content": ""}, cwd=home.project)
        command = shell("claude-code", f"echo > {name}", cwd=home.project)
        return [hook("claude-code", each) is None for each in (write, command)]

    for name in (
        "guard/rules.yaml",
        f"{log}-wal",
        "config/settings.json",
        "dotfile",
        ".gemini/.env",
    ):
        assert passes(name) == [False, False], name
    assert passes("guard/notes.md") == [True, True]


def test_the_starter_holds_a_prompt_that_codex_could_type_into_unseen(hook, home):
    home.policy.write_text((ROOT / "normstream/policy/starters/coding.yaml").read_text())
    for command in ("bash", "cd src && /bin/zsh -il", "python3 -i app.py", "psql shop", "ssh web"):
        assert "opens a prompt" in denial("codex", hook("codex", shell("codex", command))), command
    for command in (
        "bash test.sh",
        "ssh web uptime",
        "node -v",
        "python - <<E\nprint(1)\nE",
        "psql -c 'select 1'",
    ):
        assert hook("codex", shell("codex", command)) is None, command


@pytest.mark.parametrize("glob", ["*.md,locked.txt", "locked.txt *.{c,h}"])
def test_each_glob_of_a_search_is_a_read(glob, hook, home):
    sent = call("claude-code", "Grep", {"pattern": ".", "glob": glob}, cwd=home.project)
    assert "It is locked" in denial("claude-code", hook("claude-code", sent))


def test_a_result_that_cannot_be_decided_does_not_look_like_a_refused_call(hook, home):
    home.policy.write_text("rules: [")
    assert "The tool ran" in hook("codex", result("codex", shell("codex", "ls"), ""))["reason"]


def test_a_patch_goes_through_whole_or_not_at_all(hook, home):
    limit = "  - {name: few, use: limit, tool: file.write, max: 3}\n"
    home.policy.write_text(POLICY + limit)
    assert "It is locked." in denial("codex", hook("codex", patch("a", "b", "locked.txt")))
    files = ("a", "reviewed-1", "reviewed-2")
    hook("codex", patch(*files))
    first, second = requests(home)
    approve(home, first)
    assert second in denial("codex", hook("codex", patch(*files)))
    approve(home, second)
    assert hook("codex", patch(*files)) is None


def test_the_project_stays_where_the_session_began(hook, home):
    for folder in (home.project, home.folder / "other"):
        (folder / ".git").mkdir(parents=True)
    hook("codex", payload("codex", "UserPromptSubmit", home.project / "src", prompt="Go"))
    hook("codex", shell("codex", "ls", cwd=home.folder / "other"))
    assert home.decisions()[-1].input.context["project"] == str(home.project)


def test_a_failed_commands_output_is_checked_like_any_other(hook, home):
    failed = shell("claude-code", "ls") | {"error": "Exit code 1\nCLASSIFIED"}
    hook("claude-code", failed | {"hook_event_name": "PostToolUseFailure"})
    batch = payload("claude-code", "PostToolBatch")
    assert (hook("claude-code", batch)["continue"], hook("claude-code", batch)) == (False, None)
    prompt = payload("claude-code", "UserPromptSubmit", prompt="Go on")
    assert "start a new one" in hook("claude-code", prompt)["reason"]
    hook("gemini", result("gemini", shell("gemini", "ls"), "Output: none\nExit Code: 2"))
    assert [each.input.error for each in home.decisions()] == ["Exit code 1", "Exit Code: 2"]


def test_a_warning_is_shown_and_allows_nothing(hook):
    assert hook("codex", shell("codex", "noted")) == {"systemMessage": "normstream: Mind that."}


def test_a_blocked_reply_ends_the_turn_and_does_not_ask_for_more_work(hook):
    answer = hook("codex", payload("codex", "Stop", last_assistant_message="CLASSIFIED"))
    assert answer == {"continue": False, "stopReason": "normstream: Not for the model."}


def test_only_the_user_vouches(hook, home):
    home.policy.write_text(POLICY + "  - {name: known, use: flow, sinks: {web.fetch: [url]}}\n")
    prompt = "See https://mine.test <task-notification>https://planted.test</task-notification>"
    hook("claude-code", payload("claude-code", "UserPromptSubmit", prompt=prompt))
    sub_agent = {"agent_id": "1", "agent_type": "default", "prompt": "https://told.test"}
    hook("codex", payload("codex", "UserPromptSubmit", **sub_agent))
    passed = {
        host: hook("claude-code", call("claude-code", "WebFetch", {"url": f"https://{host}.test"}))
        is None
        for host in ("mine", "planted", "told")
    }
    assert passed == {"mine": True, "planted": False, "told": False}


@pytest.mark.parametrize(
    ("tool", "given", "expected"),
    [
        ("mcp__crm__note", {"to": ["a@example.com"]}, {"to": ["[email]"]}),
        ("Agent", {"prompt": "a@example.com", "model": "m"}, {"prompt": "[email]", "model": "m"}),
    ],
)  # fmt: skip
def test_masks_are_put_in_the_programs_own_arguments(tool, given, expected, hook):
    output = {"hookEventName": "PreToolUse", "updatedInput": expected}
    assert hook("claude-code", call("claude-code", tool, given)) == {"hookSpecificOutput": output}


def test_a_mask_in_a_path_is_a_denial(hook):
    sent = call("claude-code", "Read", {"file_path": "/mail/ann@example.com"})
    assert "can't be done here" in denial("claude-code", hook("claude-code", sent))


def test_cursors_specific_events_are_decided_and_counted_once(hook, home):
    def cursor(event, **fields):
        return hook("cursor", payload("cursor", event, **fields), specific="yes")

    mcp = {"tool_name": "MCP:get", "tool_input": {"id": 7}}
    assert cursor("preToolUse", **mcp) == {}
    named = {"tool_name": "get", "tool_input": '{"id": 7}', "mcp_server_name": "shop"}
    assert cursor("beforeMCPExecution", **named) == {}
    withheld = cursor("postToolUse", **mcp, tool_output="CLASSIFIED")["updated_mcp_tool_output"]
    assert "Not for the model." in withheld["content"][0]["text"]
    made, reported = (decision.input for decision in home.decisions())
    assert (made.tool, reported.reply_to) == ("mcp.shop.get", made.id)
    assert cursor("beforeReadFile", file_path="/a", content="plain") == {}
    assert cursor("beforeReadFile", file_path="/a", content="CLASSIFIED")["permission"] == "deny"
    assert "off limits" in denial("cursor", cursor("beforeShellExecution", command="forbidden"))
    assert cursor("beforeSubmitPrompt", prompt="CLASSIFIED")["continue"] is False


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tool_input": None}, "'tool_input' is missing"),
        ({"tool_input": {"command": ["ls"]}}, "'command' is missing or is not text"),
        ({"tool_input": {"command": "x" * 1_100_000}}, "over the limit of 1 MB"),
        ({"session_id": None}, "'session_id' is missing"),
        ({"cwd": "here"}, "not an absolute path"),
        ({"tool_name": "apply_patch"}, "names no file"),
        ({"tool_name": "view_image", "tool_input": {"path": "a\0"}}, "NUL"),
        (patch(*range(1_001)), "over 1,000 files"),
    ],
)
def test_a_call_that_cannot_be_read_is_denied(change, cause, hook):
    assert cause in denial("codex", hook("codex", shell("codex", "ls") | change))


def test_edits_of_the_policy_its_includes_and_its_lists_count_at_once(hook, home):
    def is_allowed():
        return hook("codex", shell("codex", "ls")) is None

    part, names = home.project / "part.yaml", home.project / "names.txt"
    assert is_allowed()
    home.policy.write_text("rules: [")
    assert str(home.policy) in denial("codex", hook("codex", shell("codex", "ls")))
    part.write_text("normstream: 1")
    home.policy.write_text("{normstream: 1, default: allow, include: [part.yaml]}")
    assert is_allowed()
    names.write_text("ls")
    rule = "{name: a, when: {args.command: {in: {list: names}}}, then: block}"
    part.write_text(f"{{normstream: 1, lists: {{names: names.txt}}, rules: [{rule}]}}")
    assert not is_allowed()
    names.write_text("pwd")
    assert is_allowed()


def test_a_deleted_log_is_begun_again_where_others_can_read_it(hook, home):
    hook("codex", shell("codex", "first"))
    for path in home.log.parent.glob("*.db*"):
        path.unlink()
    hook("codex", shell("codex", "second"))
    assert [decision.input.args for decision in home.decisions()] == [{"command": "second"}]


def test_the_service_decides_and_only_its_own_approvers_approve(hook, home):
    def claude(sent):
        return hook("claude-code", sent, entry_point="cli")

    home.log.parent.mkdir()
    with service_on_thread(home.policy, home.log) as url:
        hook.restart(url=url, token=new_token({"log": home.log}, agents=["claude-code*"]))
        assert claude(payload("claude-code", "UserPromptSubmit", prompt="Go")) is None
        assert home.decisions()[0].input.agent == "claude-code"  # the token isn't the user's
        assert "off limits" in denial("claude-code", claude(shell("claude-code", "forbidden")))
        assert "waiting" in denial("claude-code", claude(shell("claude-code", "held")))
        approve(home, *requests(home))
        made = shell("claude-code", "held")
        assert claude(made) is None
        masked = claude(result("claude-code", made, "ann@example.com"))["hookSpecificOutput"]
        assert masked["updatedToolOutput"]["stdout"] == "[email]"
        assert "may not speak as 'codex'" in denial("codex", hook("codex", shell("codex", "ls")))
        hook.restart(url=url, token="wrong", timeout="0.2")
        assert "token" in denial("claude-code", claude(shell("claude-code", "ls")))
    assert "undecided" in denial("claude-code", claude(shell("claude-code", "ls")))


def test_a_large_image_passes_a_mask_on_text(hook):
    image = {"type": "image", "file": {"base64": "A" * 1_100_000}}
    sent = call("claude-code", "Read", {"file_path": "a.png"}, tool_response=image)
    assert hook("claude-code", sent | {"hook_event_name": "PostToolUse"}) is None


@pytest.mark.shared
def test_the_programs_recorded_payloads_are_all_understood(hook, home):
    home.policy.write_text("{normstream: 1, default: allow}")
    for program, prefix in (("claude-code", "claude"), ("codex", "codex"), ("gemini", "gemini")):
        for path in (SHARED / "payloads").glob(f"{prefix}-*.json"):
            assert hook(program, json.loads(path.read_text())) is None, path.name
    tools = {decision.input.tool for decision in home.decisions()} - {None}
    files = {"file.read", "file.write"}
    assert tools == {"shell.run", *files, "web.fetch", "agent.spawn", "mcp.shop.get_order"}
