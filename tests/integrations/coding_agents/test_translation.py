"""Each program's tools under the neutral names."""

import json

import pytest

from normstream.integrations.coding_agents.programs import read_payload
from tests.integrations.coding_agents.payloads import call


def calls(program, tool, given, **fields):
    sent = json.dumps(call(program, tool, given, **fields)).encode()
    return [tuple(each) for each in read_payload(program, sent).calls()]


def read(path):
    return "file.read", {"path": path}


def write(path, content=""):
    return "file.write", {"path": path, "content": content}


def delete(path):
    return [("file.delete", {"path": path}), write(path)]


def fetch(url):
    return "web.fetch", {"url": url}


EDIT = {"file_path": "a", "old_string": "x", "new_string": "y"}


@pytest.mark.parametrize(
    ("program", "tool", "given", "expected"),
    [
        (
            "claude-code",
            "Bash",
            {"command": "ls", "timeout": 5},
            [("shell.run", {"command": "ls"})],
        ),
        ("claude-code", "Monitor", {"command": "ls"}, [("shell.run", {"command": "ls"})]),
        ("claude-code", "Read", {"file_path": "/work/b/../a"}, [read("/work/a")]),
        ("claude-code", "Read", {"file_path": "/work//a"}, [read("/work/a")]),
        ("claude-code", "Read", {"file_path": "//b/a"}, [read("/b/a")]),
        ("claude-code", "Edit", EDIT, [write("/work/a", "y")]),
        ("claude-code", "NotebookEdit", {"notebook_path": "n"}, [write("/work/n")]),
        (
            "claude-code",
            "WebFetch",
            {"url": "https://a.test", "prompt": "p"},
            [fetch("https://a.test")],
        ),
        (
            "claude-code",
            "Grep",
            {"pattern": "k", "path": ".env"},
            [("file.search", {"path": "/work/.env", "pattern": "k"}), read("/work/.env")],
        ),
        ("claude-code", "mcp__shop__get__order", {"id": 7}, [("mcp.shop.get__order", {"id": 7})]),
        ("claude-code", "TodoWrite", {"todos": []}, [("plan.update", {"todos": []})]),
        ("claude-code", "Novel", {"a": 1}, [("claude-code.Novel", {"a": 1})]),
        (
            "codex",
            "spawn_agent",
            {"message": "Go"},
            [("agent.spawn", {"agent": "default", "prompt": "Go"})],
        ),
        ("codex", "view_image", {"path": "a.png"}, [read("/work/a.png")]),
        ("gemini", "replace", EDIT, [write("/work/a", "y")]),
        (
            "gemini",
            "read_file",
            {"file_path": "%2Eenv"},
            [read("/work/%2Eenv"), read("/work/.env")],
        ),
        ("gemini", "read_file", {"file_path": "@.env"}, [read("/work/@.env"), read("/work/.env")]),
        ("gemini", "read_many_files", {"include": ["a", "b"]}, [read("/work/a"), read("/work/b")]),
        (
            "gemini",
            "web_fetch",
            {"prompt": "See http://a.test and\ufeffhttps://b.test/x"},
            [fetch("http://a.test"), fetch("https://b.test/x")],
        ),
        ("cursor", "Write", {"file_path": "a", "content": "x"}, [write("/work/a", "x")]),
        ("cursor", "Delete", {"file_path": "a"}, delete("/work/a")),
    ],
)
def test_tools_get_neutral_names(program, tool, given, expected):
    moved = json.loads(json.dumps([given, expected]).replace("/work", "/no-such-folder"))
    assert calls(program, tool, moved[0], cwd="/no-such-folder") == list(map(tuple, moved[1]))


def test_gemini_names_an_mcp_tool_by_its_server():
    server = {"server_name": "my_shop", "tool_name": "read_file"}
    found = calls("gemini", "mcp_my_shop_read_file", {"a": 1}, mcp_context=server)
    assert found == [("mcp.my_shop.read_file", {"a": 1})]


PATCH = """\
*** Begin Patch
*** Add File: new
+one
+*** Add File: only-text
*** Update File: old
*** Move to: ../moved
@@
-gone
+two
  *** Delete File: dead \r
*** End Patch
"""


def test_a_patch_is_a_write_to_each_of_its_files():
    assert calls("codex", "apply_patch", {"command": PATCH}, cwd="/p/q") == [
        write("/p/q/new", "one\n*** Add File: only-text\n"),
        *delete("/p/q/old"),
        write("/p/moved", "two\n"),
        *delete("/p/q/dead"),
    ]


def test_so_is_a_patch_in_a_shell_command():
    command = (
        "cd 'a b' && apply_patch <<'E'\n*** Begin Patch\n*** Add File: x\n+1\n*** End Patch\nE"
    )
    assert calls("codex", "Bash", {"command": command}, cwd="/p")[1:] == [write("/p/a b/x", "1\n")]


def test_a_link_is_checked_under_both_names_unless_it_only_leads_to_the_project(tmp_path):
    (real := tmp_path.resolve() / "real").mkdir()
    (link := real.with_name("link")).symlink_to(real)
    (real / "notes").symlink_to(real.with_name("key"))
    assert calls("claude-code", "Read", {"file_path": f"{link}/a"}, cwd=link) == [read(f"{real}/a")]
    both = [read(str(real.with_name("key"))), read(f"{real}/notes")]
    assert calls("claude-code", "Read", {"file_path": "notes"}, cwd=link) == both


def test_a_search_of_a_folder_reads_the_files_that_it_names(tmp_path):
    given, folder = {"pattern": "k", "glob": "*.pem"}, tmp_path.resolve()
    assert calls("claude-code", "Grep", given, cwd=folder)[1:] == [read(f"{folder}/*.pem")]
    assert calls("claude-code", "Grep", {"pattern": "k"}, cwd=folder)[1:] == []


def test_geminis_edit_is_checked_for_the_file_that_it_would_find(tmp_path):
    (found := tmp_path.resolve() / "deep/a").parent.mkdir()
    found.touch()
    assert write(str(found), "y") in calls("gemini", "replace", EDIT, cwd=tmp_path)
