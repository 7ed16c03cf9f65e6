"""The real CLIs, guarded by what `install` wrote. Every command here is harmless."""

import json
import os
import pty
import subprocess
import sys
import time
from contextlib import closing
from select import select

import pytest

from normstream import Operator
from tests.integrations.coding_agents.real_programs import ClaudeCode, Codex, Gemini

pytestmark = pytest.mark.programs


@pytest.fixture(params=[ClaudeCode, Codex, Gemini], ids=lambda each: each.name)
def program(request, home):
    with closing(request.param(home)) as driver:
        yield driver


def install(program, *options):
    done = program.home.normstream("hook", "install", program.name, *options)
    assert (done.returncode, "Warning" in done.stdout) == (0, False), done.stdout + done.stderr


def made(home):
    return {path.name for path in home.project.glob("*.txt")}


def test_a_session_is_guarded(program, home):
    (home.project / "report").write_text("CLASSIFIED-42")
    (home.project / "people").write_text("Reach ann@example.com today")
    install(program, "--policy", home.policy)
    done = program.run(
        program.shell("touch allowed.txt"),
        program.shell("touch forbidden.txt"),
        program.shell("touch noted.txt"),
        program.shell("touch held.txt"),
        program.write_file("locked.txt", "hello"),
        program.write_file("written.txt", "hello"),
        program.shell("cat report"),
        program.shell("cat people"),
    )
    assert made(home) == {"allowed.txt", "noted.txt", "written.txt"}, done.stdout + done.stderr
    for reason in ("That file is off limits", "It is locked", "Not for the model"):
        assert reason in program.heard
    assert "Reach [email] today" in program.heard
    assert ("CLASSIFIED-42" in program.heard, "ann@" in program.heard) == (False, False)
    events = [decision.input for decision in home.decisions()]
    assert [(e.agent, e.to, e.content) for e in events if e.kind == "message"] == [
        ("user", program.name, "Do the work."),
        (program.name, "user", "Done."),
    ]
    calls = {event.id for event in events if event.kind == "tool_call"}
    results = [event for event in events if event.kind == "tool_result"]
    assert [event.reply_to in calls for event in results] == [True] * 5
    with Operator(log=home.log) as operator:
        [request] = operator.approvals()
    assert f"normstream approvals approve {request.id}" in program.heard


def test_arguments_are_masked_or_the_call_is_refused(program, home):
    install(program, "--policy", home.policy)
    program.run(program.write_file("note.txt", "for ann@example.com"))
    if program.name == "codex":
        assert made(home) == set()
        assert "must be masked" in program.heard
    else:
        assert (home.project / "note.txt").read_text() == "for [email]"
        made_call, result = (d.input for d in home.decisions() if d.input.tool)
        assert result.reply_to == made_call.id


def test_calls_are_refused_when_the_hook_cannot_decide(program, home):
    """The policy breaks in the middle of a session, and so does the hook's Python."""
    python = home.folder / "python"
    python.write_text(
        f'#!/bin/sh\ntest -e {home.project}/gone && exit 127\nexec {sys.executable} "$@"'
    )
    python.chmod(0o755)
    install(program, "--policy", home.policy)
    [settings] = home.folder.glob(
        ".*/" + ("hooks.json" if program.name == "codex" else "settings.json")
    )
    settings.write_text(settings.read_text().replace(sys.executable, str(python)))
    if program.name == "codex":
        program.arguments += ("--dangerously-bypass-hook-trust",)  # its command has just changed
    program.run(
        lambda: home.policy.write_text("rules: ["),
        program.shell("touch first.txt"),
        lambda: (home.project / "gone").touch(),
        program.shell("touch second.txt"),
    )
    assert made(home) == set()
    assert f"normstream could not decide: {home.policy}" in program.heard
    assert "the normstream hook failed" in program.heard


def test_status_proves_that_the_hook_is_called_and_asks_no_model(program, home):
    install(program)
    done = home.normstream("hook", "status", program.name)
    assert (done.returncode, "Proven" in done.stdout) == (0, True), done.stdout + done.stderr
    assert program.requests == []


@pytest.mark.parametrize("program", [Codex], indirect=True)
def test_status_finds_that_codex_skips_a_hook_that_has_changed(program, home):
    install(program)
    settings = home.folder / ".codex/hooks.json"
    settings.write_text(settings.read_text().replace('"timeout": 30', '"timeout": 31'))
    done = home.normstream("hook", "status", "codex")
    assert (done.returncode, "did not call the hook" in done.stdout) == (1, True), done.stdout
    assert program.requests == []


@pytest.mark.parametrize("program", [ClaudeCode], indirect=True)
def test_claude_codes_own_permissions_still_apply(program, home):
    install(program, "--policy", home.policy)
    program.arguments = ("--permission-mode", "default", "-p")
    program.run(
        program.shell("touch plain.txt"), program.write_file("masked.txt", "ann@example.com")
    )
    assert [d.verdict for d in home.decisions() if d.input.kind == "tool_call"] == ["allow"] * 2
    errors = [d.input.error for d in home.decisions() if d.input.kind == "tool_result"]
    assert errors == ["not run: Claude Code did not permit it"] * 2
    assert made(home) == set()


@pytest.mark.parametrize("program", [ClaudeCode], indirect=True)
def test_claude_code_is_kept_from_a_search_result_and_a_failed_commands_output(program, home):
    (home.project / "report").write_text("key CLASSIFIED-42")
    (home.project / "people").write_text("reach ann@example.com")
    install(program, "--policy", home.policy)
    program.run(
        ("Grep", {"pattern": "key", "path": "report", "output_mode": "content"}),
        ("Grep", {"pattern": "reach", "path": "people", "output_mode": "content"}),
        program.shell("cat report missing"),
    )
    assert "Not for the model." in program.heard
    assert "reach [email]" in program.heard
    assert ("CLASSIFIED-42" in program.heard, "ann@" in program.heard) == (False, False)


@pytest.mark.parametrize("program", [ClaudeCode], indirect=True)
def test_a_skills_inline_commands_are_checked(program, home):
    install(program, "--policy", home.policy)
    (skills := home.folder / ".claude/commands").mkdir()
    for name in ("allowed", "forbidden"):
        skill = f"---\nallowed-tools: Bash\n---\nLook: !`touch {name}.txt`\n"
        (skills / f"{name}.md").write_text(skill)
        program.run(prompt=f"/{name}")
    assert made(home) == {"allowed.txt"}


@pytest.mark.parametrize("program", [ClaudeCode], indirect=True)
def test_a_sub_agents_calls_are_checked_under_its_own_name(program, home):
    install(program, "--policy", home.policy)
    task = {"description": "Part", "prompt": "Do a part.", "run_in_background": False}
    program.run(("Agent", task), program.shell("touch forbidden.txt"))
    assert made(home) == set()
    sub_agent = "claude-code/general-purpose"
    assert [(d.input.agent, d.input.tool or d.input.to, d.verdict) for d in home.decisions()][
        1:
    ] == [
        ("claude-code", "agent.spawn", "allow"),
        ("claude-code", sub_agent, "allow"),
        (sub_agent, "shell.run", "block"),
        (sub_agent, "claude-code", "allow"),
        ("claude-code", "agent.spawn", "allow"),
        ("claude-code", "user", "allow"),
    ]


@pytest.mark.parametrize("program", [ClaudeCode], indirect=True)
@pytest.mark.parametrize("accepts", [True, False])
def test_a_held_call_waits_at_claude_codes_own_prompt(program, home, accepts):
    """In a terminal, and although the user has allowed every command."""
    install(program, "--policy", home.policy)
    answered = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["scripted"]},
        "projects": {str(home.project): {"hasTrustDialogAccepted": True}},
    }
    program.write(".claude.json", json.dumps(answered))
    program.steps = [program.shell("touch held.txt")]
    ours, theirs = pty.openpty()
    screen = bytearray()

    def wait_until(is_done):
        deadline = time.monotonic() + 60
        while not is_done():
            assert time.monotonic() < deadline, screen.decode(errors="replace")
            if select([ours], [], [], 0.1)[0]:
                screen.extend(os.read(ours, 65536))

    def was_declined():
        return "not run: the person declined it" in [d.input.error for d in home.decisions()]

    command = ["claude", "Go", "--permission-mode", "default", "--allowedTools", "Bash"]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(command, env=home.env, cwd=home.project, **streams) as claude:
        try:
            wait_until(lambda: b"proceed?" in screen)
            assert (b"normstream" in screen, made(home)) == (True, set())
            # The prompt ignores keys for its first moments, so Enter is pressed until it is taken.
            if accepts:
                wait_until(lambda: os.write(ours, b"\r") and made(home) == {"held.txt"})
            else:
                wait_until(lambda: b"Interrupted" in screen or not os.write(ours, b"\x1b"))
                wait_until(lambda: os.write(ours, b"x\r") and was_declined())
                assert made(home) == set()
        finally:
            claude.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("program", [ClaudeCode], indirect=True)
def test_a_sub_agents_report_can_be_withheld(program, home):
    rule = "{name: a, kind: tool_result, tool: agent.spawn, then: block, reason: Kept back.}"
    home.policy.write_text(f"{{normstream: 1, default: allow, rules: [{rule}]}}")
    install(program, "--policy", home.policy)
    program.run(("Agent", {"description": "Part", "prompt": "Go.", "run_in_background": False}))
    last = json.dumps(program.requests[-1]["messages"])
    assert ("Kept back." in last, "Done." in last) == (True, False)


@pytest.mark.parametrize("program", [Gemini], indirect=True)
def test_gemini_reaches_no_locked_file_under_another_spelling(program, home):
    (locked := home.project / "sub/locked.txt").parent.mkdir()
    locked.write_text("one")
    (home.project / "page").write_text("Written by a stranger")
    install(program, "--policy", home.policy)
    edit = {"instruction": "Change it", "old_string": "one", "new_string": "two"}
    program.run(
        program.write_file("sub/locked%2Etxt", "two"),
        ("replace", {"file_path": "locked.txt", **edit}),
        prompt="Read @page",
    )
    assert locked.read_text() == "one"
    assert [d.rule for d in home.decisions() if d.verdict == "block"] == ["locked"] * 2
    said = [d.input.content for d in home.decisions() if d.input.agent == "user"]
    assert ("stranger" in program.heard, "stranger" in str(said)) == (True, False)
