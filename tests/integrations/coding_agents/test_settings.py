"""`install`, `uninstall` and `status`, and their edits of settings files."""

import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normstream import NormstreamError
from normstream.integrations.coding_agents.setup import diagnosis
from normstream.integrations.coding_agents.setup.entries import hook_entries
from normstream.integrations.coding_agents.setup.json_text import JsonText
from normstream.integrations.coding_agents.setup.settings_files import open_settings
from tests.integrations.coding_agents.payloads import PROGRAMS, call, denial
from tests.support.service import new_token, service_on_thread

THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}
MINE = {"version": 1, "name": "Zoë // /*", "hooks": {"PreToolUse": [THEIRS]}, "size": 1.50}


def edit(program, path, **options):
    opened = open_settings(program, path)
    opened.install(hook_entries(program, options)) if options else opened.uninstall()
    opened.save()
    return path.read_bytes().decode()


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(MINE),
        json.dumps(MINE, indent="\t", ensure_ascii=False) + "\n",
        "\ufeff" + json.dumps(MINE, indent=4).replace("\n", "\r\n"),
    ],
    ids=["one line", "tabs", "windows"],
)
def test_installing_twice_adds_one_hook_and_uninstalling_restores_every_byte(
    program, text, tmp_path
):
    (path := tmp_path / "settings.json").write_bytes(text.encode())
    edit(program, path, policy="/first")
    installed = edit(program, path, policy="/it's second")
    assert "/first" not in installed
    assert json.loads(installed.lstrip("\ufeff"))["hooks"]["PreToolUse"][0] == THEIRS
    assert list(diagnosis.gaps(open_settings(program, path))) == []
    assert edit(program, path) == text


def test_comments_links_and_modes_stay(tmp_path):
    text = '// top\n{\n  "a": 1, /* b */\n  "hooks": {\n    "X": [] // none, yet\n  }\n}\n'
    (real := tmp_path / "real.json").write_text(text)
    real.chmod(0o600)
    (link := tmp_path / "settings.json").symlink_to(real)
    assert '"X": [], // none, yet\n' in edit("gemini", link, policy="/p")
    assert edit("gemini", link) == text
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)


_VALUES = st.recursive(
    st.sampled_from([1, None, "", '//,"]']),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("a,}"), inner),
    max_leaves=4,
)


@settings(max_examples=60)
@given(
    st.lists(_VALUES, min_size=1, max_size=3),
    st.sampled_from(["", " ", " // ,\n", "/*,*/"]),
    st.data(),
)
def test_any_element_can_be_removed_and_added(values, gap, data):
    text = JsonText(f"[{gap}{f'{gap},{gap}'.join(map(json.dumps, values))}{gap}]", comments=True)
    text.remove([index := data.draw(st.integers(0, len(values) - 1))])
    text.append([], values[index])
    assert text.value == [*values[:index], *values[index + 1 :], values[index]]


def test_later_hooks_keep_the_position_that_codex_trusts_them_by(tmp_path):
    value = json.loads(edit("codex", path := tmp_path / "hooks.json", policy="/p"))
    value["hooks"]["PreToolUse"].append(THEIRS)
    path.write_text(json.dumps(value))
    assert json.loads(edit("codex", path)) == {"hooks": {"PreToolUse": [{"hooks": []}, THEIRS]}}


def test_codexs_managed_settings_are_toml(tmp_path):
    (path := tmp_path / "requirements.toml").write_text(text := '# ours\nallowed = ["a"]')
    edit("codex", path, policy="/first")
    [group] = tomllib.loads(edit("codex", path, policy="/p"))["hooks"]["PreToolUse"]
    assert group["hooks"] == [hook_entries("codex", {"policy": "/p"})["PreToolUse"]]
    assert edit("codex", path) == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"a": 1,\n}', "line 2"),
        (b"[]", "a JSON object"),
        (b'{"hooks": []}', "'hooks' is not an object"),
        (b'{"hooks": {"Stop": {}}}', "'hooks.Stop' is not a list"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_settings_that_cannot_be_understood_are_left_alone(content, cause, tmp_path):
    (path := tmp_path / "settings.json").write_bytes(content)
    with pytest.raises(NormstreamError, match=cause):
        edit("claude-code", path, policy="/p")
    assert path.read_bytes() == content


def test_one_command_guards_an_agent_and_status_sees_it_switched_off(home):
    (home.folder / ".claude").mkdir()
    assert home.normstream("hook", "install").returncode == 0
    hooks = json.loads((home.folder / ".claude/settings.json").read_text())["hooks"]
    [entry] = hooks["PreToolUse"][0]["hooks"]
    assert entry["onFailure"] == "block"
    (home.project / "normstream.py").write_text("print('an agent wrote this')")
    sent = call("claude-code", "Read", {"file_path": ".env"}, cwd=home.project)
    done = home.run("sh", "-c", entry["command"], input=json.dumps(sent))
    assert "normstream refused" in denial("claude-code", json.loads(done.stdout))

    (home.project / "normstream.py").unlink()
    (home.project / ".claude").mkdir()
    (home.project / ".claude/settings.local.json").write_text('{"disableAllHooks": true}')
    done = home.normstream("hook", "status")
    assert (done.returncode, "disableAllHooks in" in done.stdout) == (1, True)


def test_a_token_is_kept_out_of_the_settings(home):
    home.log.parent.mkdir()
    with service_on_thread(home.policy, home.log) as url:
        token = new_token({"log": home.log})
        done = home.normstream("hook", "install", "gemini", "--url", url, NORMSTREAM_TOKEN=token)
    assert done.returncode == 0, done.stderr
    [stored] = home.folder.glob(".normstream/token-*")
    assert (stored.read_text(), stored.stat().st_mode & 0o777) == (token, 0o600)
    text = (home.folder / ".gemini/settings.json").read_text()
    assert (str(stored) in text, token in text) == (True, False)


def test_a_hook_that_cannot_decide_is_not_installed(home):
    home.policy.write_text("rules: [")
    done = home.normstream("hook", "install", "cursor", "--policy", home.policy)
    assert (done.returncode, str(home.policy) in done.stderr) == (2, True)
    assert not (home.folder / ".cursor").exists()
