import subprocess
import sys

import jsonschema
import pytest
import yaml

from normstream import PolicyError
from normstream.evaluators.policy_schema import policy_schema
from normstream.testing import Scenario
from normstream.text.parsers import shell
from tests.docs.pages import BLOCKS
from tests.support.policy_files import run, write

FORCE_PUSH = {"program": "git", "subcommand": "push", "flags": {"contains": "--force"}}


def policy(then, *conditions):
    rules = [
        {"name": f"r{number}", "when": {"args.command": {"shell": condition}}, "then": then}
        for number, condition in enumerate(conditions)
    ]
    return {"default": "block" if then == "allow" else "allow", "rules": rules}


def allows(spec, command, **more):
    with Scenario(spec) as scenario:
        return scenario.call("coder", "shell.run", {"command": command}, **more).allowed


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("git push origin trunk && rm -f a", True),
        ("git commit -m 'never git push --force'", True),
        ("echo $A", True),
        ("ls; git push -f", False),
        ("git push $FLAGS", False),
        ("$GIT push --force", False),
        ("git push '", False),
        (["git", "status"], False),
    ],
)
def test_a_rule_that_stops_needs_one_command_that_may_match(command, allowed):
    assert allows(policy("block", FORCE_PUSH), command) is allowed


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("git status && git diff | pytest", True),
        ("git status && rm notes.txt", False),
        ("pytest $(rm notes.txt)", False),
        ("git $A", False),
        ("./git status", False),
    ],
)
def test_a_rule_that_allows_needs_all_commands_to_match(command, allowed):
    git = {"program": "git", "subcommand": {"in": ["status", "diff"]}}
    listed = {"any": [git, {"program": "pytest"}]}
    assert allows(policy("allow", listed), command) is allowed
    assert allows(policy("block", {"not": listed}), command) is allowed


def test_parsers_nest_and_the_outer_parts_are_there_afterwards():
    outside = {"writes[*]": {"path": {"not": {"inside": {"field": "context.root"}}}}}
    spec = policy("block", outside | {"subcommand": {"ne": "keep"}})
    context = {"cwd": "/app/src", "root": "/app"}
    assert allows(spec, "touch ../a", context=context)
    assert allows(spec, "touch keep /etc/a", context=context)
    assert not allows(spec, "cd .. && touch ../a", context=context)
    assert not allows(spec, "touch a", context={"cwd": "/app"})


def test_a_command_is_parsed_once_for_all_rules(monkeypatch):
    texts, parse = [], shell.parse
    monkeypatch.setattr(
        shell, "parse", lambda text, place: texts.append(text) or parse(text, place)
    )
    assert allows(policy("block", FORCE_PUSH, {"program": "rm"}), "ls")
    assert texts == ["ls"]


def test_a_policy_with_no_shell_test_does_not_load_the_parser():
    code = (
        "import sys, normstream.testing as t;"
        "t.Scenario({'default': 'allow', 'norms': [{'name': 'a', 'use': 'actions'}]})"
        ".call('a', 'b');"
        "sys.exit('tree_sitter' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("{shel: {program: rm}}", "did you mean 'shell'"),
        ("{shell: {progam: rm}}", "did you mean 'program'"),
        ("{shell: rm}", "takes a condition on the parts"),
        ("{shell: {flags: --force}}", "test each element with flags[*]"),
        ('{shell: {"program[*]": rm}}', "is one value"),
        ("{path: {insid: /tmp}}", "did you mean 'inside'"),
        ("{path: {glob: []}}", "takes text"),
    ],
)
def test_check_names_a_mistake(tmp_path, test, message):
    text = f"default: allow\nrules:\n  - {{name: a, then: block, when: {{args.a: {test}}}}}"
    result = run("check", write(tmp_path, text))
    assert result.exit_code == 2
    assert message in result.stderr


def test_explain_shows_the_parts_that_a_rule_tests(tmp_path):
    when = "{args.a: {shell: {subcommand: log}}}"
    text = f"default: allow\nrules:\n- {{name: a, then: block, when: {when}}}"
    event = '{"agent": "a", "tool": "t", "args": {"a": "git log; git $A"}}'
    shown = " ".join(run("explain", write(tmp_path, text), event).output.split())
    assert 'read as (program = "git", subcommand = "log")' in shown
    assert '(program = "git", subcommand = unknown)' in shown


def test_the_editor_schema_knows_the_parts():
    is_valid = jsonschema.Draft202012Validator(policy_schema()).is_valid
    assert is_valid(
        policy("block", {"any": [FORCE_PUSH, {"reads[*]": {"path": {"glob": "*.pem"}}}]})
    )
    assert not is_valid(policy("block", {"progam": "git"}))


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("git commit -m 'Warn before rm runs'", True),
        ("grep -rn 'DROP TABLE' migrations/ | grep delete", True),
        ("cat > notes.md <<E\nDelete the old files.\nE", True),
        ("ls $DIR", True),
        ("rm -rf data/", False),
        ("r'm' data", False),
        ("sudo sh -c 'unlink data'", False),
        ("kubectl delete pod web", False),
        ("psql -c 'DROP TABLE users'", False),
        ("dbtool --sql 'DROP TABLE users'", False),
        ("python -c 'import shutil; shutil.rmtree(\"a\")'", False),
        ("$TOOL data", False),
        ("kubectl $VERB pod web", False),
        ("echo 'a", False),
    ],
)
def test_the_actions_norm_reads_commands_and_not_their_data(command, allowed):
    norm = {"name": "n", "use": "actions", "forbidden": ["delete", "drop table"]}
    assert allows({"default": "allow", "norms": [norm]}, command) is allowed


def test_the_documented_force_push_rule():
    block = next(b for b in BLOCKS if (b.page.name, b.language) == ("arguments.md", "yaml"))
    spec = yaml.safe_load(block.text)
    for forced in ("git push -f", "git push origin +main", "sudo git -C app push --force"):
        assert not allows(spec, forced)
    assert allows(spec, 'git push origin main; git commit -m "never git push --force"')


@pytest.mark.parametrize(
    ("test", "cure"),
    [
        ({"shell": {"program": "/bin/rm"}}, "the name alone"),
        ({"shell": {"program": {"in": ["ls", "git push"]}}}, "the name alone"),
        ({"shell": {"subcommand": "stash drop"}}, "one word"),
        ({"shell": {"flags": {"contains": "force"}}}, "with its dashes"),
        ({"shell": {"flags[*]": "--mode=777"}}, "no value"),
        ({"shell": {"program": "rm", "flags": {"contains": "-rf"}}}, "-rf as -r and -f"),
        ({"path": {"extension": ".pem"}}, "the last dot"),
        ({"path": {"glob": "*.{pem,key}"}}, "as a list"),
        ({"path": {"glob": ["*.pem", "secrets/"]}}, "a folder as"),
        ({"path": {"inside": "/home/*/.ssh"}}, "use glob"),
        ({"url": {"scheme": "http://"}}, "without ://"),
        ({"url": {"host": "*.example.com"}}, "use domain"),
        ({"url": {"host": "example.com:8080"}}, "address alone"),
        ({"url": {"path": {"starts_with": "admin"}}}, "starts with /"),
    ],
)
def test_a_value_that_could_never_match_is_refused(test, cure):
    rule = {"name": "r", "when": {"args.a": test}, "then": "block"}
    with pytest.raises(PolicyError, match=cure):
        Scenario({"default": "allow", "rules": [rule]})


@pytest.mark.parametrize(
    ("condition", "command"),
    [
        ({"program": "find", "flags": {"contains": "-delete"}}, "find . -delete"),
        ({"program": "mytool", "flags[*]": "-wipe"}, "mytool -wipe"),
        ({"program": "/opt/app/bin/wipe"}, "/opt/app/bin/wipe"),
        ({"flags[*]": {"contains": "force"}}, "git push -f"),
    ],
)
def test_look_alikes_of_those_values_do_match(condition, command):
    assert not allows(policy("block", condition), command)
