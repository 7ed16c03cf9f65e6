"""The commands here are only text to parse. Nothing runs them."""

import shlex
from time import process_time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normstream.schemas.parsers import PARSERS
from normstream.text.parsers import NOWHERE
from normstream.text.parsers.shell import parse
from normstream.text.parsers.shell.option_tables import OPTIONS
from normstream.text.parsers.shell.words import MAX_LENGTH
from normstream.text.parsers.shell.wrappers import WRAPPERS
from normstream.text.unknown import Unknown


def shown(value):
    return "?" if type(value) is Unknown else [*map(shown, value)] if type(value) is list else value


def part(text, name):
    """That part of each command; "?" for what is unknown."""
    found = parse(text, NOWHERE)
    return "?" if type(found) is Unknown else [shown(command[name]) for command in found]


RUNS_IT = [
    *("a; zap x", "a && zap x", "a || zap x", "a | zap x", "a & zap x", "a\nzap x", "! zap x"),
    *("(zap x)", "{ zap x; }", "a $(zap x)", 'a "$(zap x)"', "a `zap x`", "a <(zap x)"),
    *("a > $(zap x)", "A=$(zap x)", "a $((1 + $(zap x)))", "[ -f $(zap x) ]", "a ${b:-$(zap x)}"),
    *("a ${b:-`zap x`}", 'a "${b#$(zap x)}"', "a `b \\`zap x\\``", "a \"${b:-'$(zap x)'}\""),
    *("if a; then zap x; fi", "while a; do zap x; done", "case a in b) zap x;; esac"),
    *("f() { zap x; }", "for f in x; do zap $f; done", "p=zap; $p x", "$(echo zap) x"),
    *("z\\ap x", "'za'p x", 'z"a"p x', "$'\\x7aap' x", "za\\\np x", "/usr/bin/zap x", "./zap x"),
    *("ZAP x", "zap.exe x", "zap >out x", ">out zap x", "A=1 zap x", "a && zap 2>&1 x"),
    *("sudo -u me zap x", "sudo --user me -- zap x", "env -i A=1 zap x", "env -S 'zap x'"),
    *("timeout -s KILL 5 zap x", "nice -n 5 nohup zap x", "time { zap x; }", "command -p zap x"),
    *("bash -c 'zap x'", "sh -euo pipefail -c 'zap x'", "bash +o posix -lc 'zap x'", "eval zap x"),
    *("echo 'zap x' | sh", "printf 'zap x\\n' | bash -s", "bash <<< 'zap x'", "su me -c 'zap x'"),
    *("bash <<'E'\nzap x\nE", "cat <<E | sh\nzap x\nE", "cat <<E && zap x\na\nE"),
    *("cat <<E\n  $(zap x)\nE", "cat <<E\n`zap x`\nE", "trap 'zap x' EXIT", "watch -n1 'zap x'"),
    *("echo x | xargs -n1 zap", "echo x | xargs -I% sh -c 'zap %'", "parallel zap ::: x"),
    *("find . -exec zap x \\;", "ssh -p 22 host zap x", "ssh host <<E\nzap x\nE", "flock f zap x"),
    *("docker exec -it -u root box zap x", "docker compose -f a.yml run --rm web zap x"),
    *("kubectl -n a exec pod -- zap x", "uv run --with a zap x", "npx -y zap x", "python -m zap x"),
    *("coproc A { zap x; }", "exec <<< 'zap x'; sh", "uv tool run zap x"),
    *("git -c alias.a='!zap x' a", "git rebase -x 'zap x' main", "GIT_PAGER='zap x' git log"),
]


@pytest.mark.parametrize("text", RUNS_IT)
def test_a_command_is_found_however_it_is_run(text):
    assert "zap x" in part(text, "text")


@pytest.mark.parametrize(
    "text",
    [
        *("echo zap x", "a 'b; zap x'", 'a "b && zap x"', "a '$(zap x)'", 'a "\\$(zap x)"'),
        *("a # ; zap x", "a \\; zap x", "cat <<'E'\n$(zap x)\nE", "cat > f <<E\nzap x\nE"),
        *("command -v zap", "bash script.sh zap x", "python - <<'E'\nzap x\nE"),
        "git commit -m \"$(cat <<'E'\nDon't `zap x` (ever)\nE\n)\"",
    ],
)
def test_quoted_text_and_here_documents_are_data(text):
    programs = part(text, "program")
    assert programs != "?"
    assert not {"zap", "?"} & {*programs}


@pytest.mark.parametrize(
    "text",
    [
        *("$A x", '"$(a)" x', "/bin/za? x", 'eval "$A"', 'sh -c "a $B"', "a | sh", "sh < <(a)"),
        *("bash <(a)", "source <(a)", "a | xargs sh -c", "a | xargs -I{} sh -c 'b {}'", "sudo $A"),
        *("a && p=ls; $p", "p=ls; p=zap; $p", "p=ls; read $'\\x70'; $p", "(p=ls); $p", "p=ls & $p"),
        *("hash -p /bin/zap ls", "sed '1e zap' a", "docker run $A b c", "ssh -$A host b"),
        *("p=ls; IFS=l; $p", "find . -exec sh -c 'a {}' \\;", "a | parallel", "timeout $T a"),
    ],
)
def test_a_command_that_only_running_would_show_is_unknown(text):
    assert "?" in part(text, "program")


@pytest.mark.parametrize(
    "text",
    [
        *("a 'b", "a $(b", "a |", "a\0b", "a\n\\zap x", "a \\\r\nzap x", "a\r#; zap x"),
        *("let 'a[$(zap x)]'", "test -v 'a[`zap x`]'"),
        *("[ a > b ]", "[ a || zap ]", "a='b[$(zap x)]'; echo $((a))", "echo ${a@P}"),
        *("cat <<E\nEx\necho '\nE\nzap x #'", "cat <<E\na", "a " * MAX_LENGTH, "a;" * 1001),
        *("(" * 200 + "a" + " )" * 200, "sudo " * 200 + "a"),
    ],
    ids=lambda text: text[:30],
)
def test_a_line_that_is_malformed_ambiguous_or_too_big_is_unknown(text):
    assert part(text, "program") == "?"


@pytest.mark.parametrize("spelling", ["-f", "--force", "-uf", "--forc", "'-f'", "-{u,f}"])
def test_a_flag_has_all_its_spellings(spelling):
    (flags,) = part(f"git -C repo push origin {spelling}", "flags")
    assert {"-f", "--force"} <= {*flags}


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("git --no-pager -c a=b log", "subcommand", "log"),
        ("kubectl -n prod delete pod a", "subcommand", "delete"),
        ("tool --level high run", "subcommand", "?"),
        ("git commit -m --force", "flags", ["-m", "--message"]),
        ("git push --force-with-lease", "flags", ["--force-with-lease"]),
        ("rm -- -r", "flags", ["--"]),
        ('git push "$A"', "flags", ["?"]),
        ('git commit -m "$A"', "flags", ["-m", "--message"]),
        ("git commit -m $A", "operands", ["commit", "?"]),
        ("a b{1..2} '{c,d}' ''", "args", ["b1", "b2", "{c,d}", ""]),
        ("a < in > out 2>&1", "redirects", ["in", "out"]),
        ("a <<< b", "input", "b\n"),
        ("a | b | sudo c", "piped_from", ["a", "b"]),
        ("grep -A 2 .env notes", "reads", ["notes"]),
        ("curl -F f=@key -d @body a.com", "reads", ["body", "key"]),
        ("cp a/b c", "writes", ["c", "c/b"]),
        ("sed -i s/a/b/ f 2>/dev/null", "writes", ["f"]),
        ("sed -n '/a/w out/b' f", "writes", ["out/b"]),
        ("sed 's/a/w b/' f", "writes", []),
        ("wget -P a example.com/b?c", "writes", ["a/b"]),
        ("tar xf a.tar -C b", "writes", ["b"]),
        ("cd /etc && rm a", "deletes", ["/etc/a"]),
        ("cd /tmp; rm a", "deletes", ["/tmp/a", "a"]),
        ("(cd /etc); rm a", "deletes", ["a"]),
        ("cd $A && rm a /b", "deletes", ["?", "/b"]),
        ('d=$(mktemp -d); rm -r "$d" $HOME/a', "deletes", ["/tmp/tmp.XXXXXXXXXX", "~/a"]),
        ("find src -name '*.pyc' | xargs rm", "deletes", ["src/**/*.pyc"]),
        ("find src -name '*.pyc' 2>/dev/null | xargs rm", "deletes", ["src/**/*.pyc"]),
        ('d=$(mktemp -d >/dev/null); rm -r "$d"/*', "deletes", ["?"]),
        *((f'rm "/$(echo a {to})"', "deletes", ["?"]) for to in (">&2", "1>b", "&>b", ">&-")),
        ('rm "/$(./echo a)"', "deletes", ["?"]),
        ('echo() { :; }; rm "/$(echo a)"', "deletes", ["?"]),
        ("env -C /a -C /b rm c", "deletes", ["/b/c"]),
        ("docker run -w /a -w /b image rm c", "deletes", ["/b/c"]),
        ("git -C /a -C ~ -C b rm c /d", "writes", ["~/b/c", "/d"]),
        ("git -C /a grep -C 3 b c", "reads", ["/a/c"]),
        ("git restore --staged a", "writes", []),
        ("git restore --staged --worktree a", "writes", ["a"]),
        ("find src -name a -o -name b -delete", "deletes", ["src/**/*"]),
        ("curl -H 'A: b' -o c example.com/d", "urls", ["http://example.com/d"]),
        ("scp a me@host:/b", "urls", ["ssh://me@host/b"]),
        ("echo a > /dev/tcp/host/80", "urls", ["tcp://host:80"]),
        ("psql -d a -c '\\dt' -c 'select 1'", "queries", ["select 1"]),
        ("echo 'select 1' | mysql a", "queries", ["select 1\n"]),
        ("python3.12 -uc 'print(1)' a", "code", "print(1)"),
        ("a | python", "code", "?"),
        ("a | python b.py", "code", ""),
    ],
)
def test_the_parts_of_the_last_command(text, name, expected):
    assert part(text, name)[-1] == expected


def test_a_loop_that_changes_folder_may_be_anywhere():
    assert "?" in part("while a; do rm b; cd ..; done", "deletes")[1]


def test_what_could_change_a_program_is_a_command_of_its_own():
    """Otherwise a rule that allows `git` would allow any code."""
    assert part("LD_PRELOAD=a.so git log", "program") == ["env", "git"]
    assert part("PATH=.; git log", "program") == ["env", "git"]
    assert part("/tmp/git log", "program") == ["/tmp/git", "git"]


_NESTINGS = [
    *(f"a {joiner} {{}}".format for joiner in (";", "&&", "||", "|", "&", "\n")),
    *("( {} )".format, "{{ {}; }} > f".format, 'a "$( {} )"'.format, "a <( {} )".format),
    *("if a; then {}; fi".format, "for i in 1 2; do {}; done".format, "{} && b".format),
    lambda text: f"sudo -u a bash -c {shlex.quote(text)}",
    lambda text: f"eval {shlex.quote(text)}",
    lambda text: f"ssh host {shlex.quote(text)}",
]
_TEXT = st.text(st.characters(min_codepoint=7, codec="utf-8") | st.sampled_from("'\"\\$`{,}# \n"))


@settings(max_examples=200, deadline=None)
@given(st.lists(_TEXT, max_size=3), st.lists(st.sampled_from(_NESTINGS), max_size=4))
def test_a_planted_command_is_found_with_its_arguments_or_the_line_is_unknown(args, nestings):
    text = shlex.join(["zap", *args])
    for nest in nestings:
        text = nest(text)
    found = parse(text, NOWHERE)
    assert type(found) is Unknown or ["zap", *args] in [[c["program"], *c["args"]] for c in found]


_TOKENS = [*"'\"\\$`{},#()[]<>|&;=*~- \n\ta", "$(", "${", "<<E", "\nE\n", "<<<", "$'", "-c ", "-- "]
_TOKENS += ["for a in ", "; do ", "; done", "cd ", "-exec ", "{} ", "-I", "-m ", "::: ", "$a "]


@settings(max_examples=400, deadline=None)
@given(st.sampled_from(sorted({*OPTIONS, *WRAPPERS})), st.lists(st.sampled_from(_TOKENS)))
def test_any_text_gives_all_the_parts_or_is_unknown(program, tokens):
    found = parse(f"{program} {''.join(tokens)}", NOWHERE)
    names = {*PARSERS["shell"].parts, *PARSERS["shell"].lists}
    assert type(found) is Unknown or all(command.keys() == names for command in found)


@pytest.mark.parametrize(
    ("start", "repeated", "end"),
    [("", "<", ""), ("cat <<E\n", "$a ", "\nE"), ("", "#\n", ""), ("a ", "{b,c}", "")],
)
def test_a_hostile_line_takes_little_time(start, repeated, end):
    """Each of these would take many seconds if time grew with the square of the length."""
    started = process_time()
    parse(start + repeated * (120_000 // len(repeated)) + end, NOWHERE)
    assert process_time() - started < 2
