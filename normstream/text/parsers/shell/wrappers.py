"""Wrapper programs, such as `sudo`, `xargs` and `bash -c`: the commands that each one runs."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

from normstream.text.parsers.shell.effects import files_found, sed_scripts
from normstream.text.parsers.shell.options import Arguments
from normstream.text.parsers.shell.words import MANY, SOME_OUTPUT, SOME_WORDS, Stream, is_known

_ASSIGNMENT = re.compile(r"[^=\0\1]+=")
_STANDARD_INPUT = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")
# Settings whose value is a command that some program will run.
_COMMAND_VARIABLE = re.compile(
    r"(?:(?:GIT_)?(?:PAGER|EDITOR|ASKPASS)|VISUAL|MANPAGER|PROMPT_COMMAND|LESSOPEN|SSH_ASKPASS"
    r"|GIT_(?:SSH|SSH_COMMAND|EXTERNAL_DIFF|SEQUENCE_EDITOR|PROXY_COMMAND))=\|?(.*)",
    re.S,
)
_GIT_SETTING = re.compile(
    r"(?:(alias\.)[^=]*|core\.(?:pager|editor|sshcommand|fsmonitor|askpass)|pager\.[^=]*"
    r"|diff\.external|sequence\.editor|credential\.helper)=(!?)(.*)",
    re.S | re.I,
)
_SSH_SETTING = re.compile(r"(?:proxy|local|remote)command[= ](.*)", re.S | re.I)
_SED_RUNS = re.compile(r"(?:^|[;\n{]) ?[\d,$]{0,20} ?e(?: |$)|/[gip]{0,3}e[gip]{0,3}(?:;|$)")
_PLACEHOLDER = re.compile(r"\{[\d./#%]{0,4}\}")
_MAX_INPUTS = 16  # that are put in a command one by one


class Inner(NamedTuple):
    """A command as words, or a script as text."""

    runs: list[str] | str
    folder: str | None = None  # where it runs, if elsewhere
    has_input: bool = True  # whether the wrapper's standard input is left for it


class Call(NamedTuple):
    program: str
    words: list[str]  # after the program
    arguments: Arguments
    stdin: Stream


Wrapper = Callable[[Call], Iterator[Inner]]


def _after(count: int) -> Wrapper:
    """The command follows this many operands."""

    def wrapper(call: Call) -> Iterator[Inner]:
        operands = call.arguments.operands
        shifted = any(MANY in word for word in operands[:count])
        folder = call.arguments.last("--chdir", "--directory", "--cwd")
        yield from map(Inner, call.arguments.given("--call"))
        yield Inner([SOME_WORDS] if shifted else operands[count:], folder)

    return wrapper


def _env(call: Call) -> Iterator[Inner]:
    """Also sudo, which takes assignments too."""
    arguments = call.arguments
    words = arguments.operands[arguments.operands[:1] == ["-"] :]
    if split := arguments.given("--split-string"):
        yield Inner(" ".join(("env", *split, *map(shlex.quote, words))))
        return
    count = next((i for i, word in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
    yield from _command_variables(words[:count])
    if arguments.has("--edit"):
        yield Inner(["vi", *words])
    elif words[count:]:
        yield Inner(words[count:], arguments.last("--chdir"))
    elif arguments.has("--shell", "--login"):
        yield from _from_input(call)


def _command_variables(words: list[str]) -> Iterator[Inner]:
    for found in filter(None, map(_COMMAND_VARIABLE.match, words)):
        yield Inner(found[1], has_input=False)


def _export(call: Call) -> Iterator[Inner]:
    return _command_variables(call.arguments.operands)


def _command(call: Call) -> Iterator[Inner]:
    # `command -v git` only looks the name up.
    if not call.arguments.has("-v", "-V") or len(call.arguments.operands) > 1:
        yield Inner(call.arguments.operands)


def _from_input(call: Call) -> Iterator[Inner]:
    yield Inner(SOME_OUTPUT if call.stdin.lists_files else call.stdin.text, has_input=False)


def _shell(call: Call) -> Iterator[Inner]:
    # `+o name` is an option too.
    words = [
        "-" + word[1:] if word in ("+o", "+O", "+e", "+x", "+u") else word for word in call.words
    ]
    arguments = Arguments(call.program, words)
    operands = arguments.operands[arguments.operands[:1] == ["-"] :]
    first = operands[0] if operands else ""
    if arguments.has("-c") or first.startswith("+"):
        yield Inner(SOME_OUTPUT if first.startswith("+") else first)
    elif not is_known(first) and (len(operands) > 1 or "/" not in first):
        yield Inner(SOME_OUTPUT)  # it may be -c
    elif first.startswith(_STANDARD_INPUT) and first != "/dev/stdin":
        yield Inner(SOME_OUTPUT)
    elif first in ("", "/dev/stdin") or arguments.has("-s"):
        yield from _from_input(call)


def _su(call: Call) -> Iterator[Inner]:
    if scripts := call.arguments.given("--command"):
        yield from map(Inner, scripts)
    elif call.arguments.has("--user"):
        yield Inner(call.arguments.operands)
    else:
        yield from _from_input(call)


def _joined(call: Call) -> Iterator[Inner]:
    yield Inner(" ".join(call.arguments.operands))


def _trap(call: Call) -> Iterator[Inner]:
    if len(call.arguments.operands) > 1:
        yield Inner(call.arguments.operands[0])


def _alias(call: Call) -> Iterator[Inner]:
    for word in call.arguments.operands:
        if "=" in word:  # more words follow where it is used
            yield Inner(f'{word.partition("=")[2]} "$@"')


def _flock(call: Call) -> Iterator[Inner]:
    rest = call.arguments.operands[1:]
    yield Inner(rest[1] if rest[1:] and rest[0] in ("-c", "--command") else rest)


def _xargs(call: Call) -> Iterator[Inner]:
    arguments, text = call.arguments, call.stdin.text
    words = arguments.operands or ["echo"]
    is_plain = is_known(text) and not re.search(r"""['"\\]""", text)
    if not text or not is_plain or arguments.has("--arg-file", "--delimiter"):
        text = SOME_WORDS
    marks = arguments.given("-I", "--replace") or ["{}"] * arguments.has("--replace")
    if not marks:
        yield Inner([*words, *text.split()], has_input=False)
        return
    lines = text.strip().split("\n") if is_known(text) else [SOME_OUTPUT]
    for line in lines if len(lines) <= _MAX_INPUTS else [SOME_OUTPUT]:
        yield _filled(words, marks[-1], line.strip(), is_glob=call.stdin.lists_files)


def _filled(words: list[str], mark: str, value: str, *, is_glob: bool) -> Inner:
    """The command with `value` in place of `mark`."""

    def fill(word: str) -> str:
        # A file's name that is put into a script may be any code at all.
        is_unknown = (is_glob and " " in word) or len(value) * word.count(mark) > 4096
        return word.replace(mark, SOME_OUTPUT if is_unknown else value)

    return Inner([*map(fill, words)] if mark and is_known(mark) else [SOME_WORDS], has_input=False)


def _parallel(call: Call) -> Iterator[Inner]:
    words = call.arguments.operands
    end = next((i for i, word in enumerate(words) if word.startswith(":::")), len(words))
    inputs, script = words[end + 1 :], " ".join(words[:end])
    is_listed = words[end : end + 1] == [":::"] and ":::" not in "".join(inputs)
    is_listed = (
        is_listed and len(inputs) <= _MAX_INPUTS and set(_PLACEHOLDER.findall(script)) <= {"{}"}
    )
    if not script:  # then each input is a command
        yield from map(Inner, inputs if is_listed else [SOME_OUTPUT])
        return
    for value in map(shlex.quote, inputs) if is_listed else ['"$@"']:
        pieces = _PLACEHOLDER.split(script)
        filled = value.join(pieces) if len(value) * len(pieces) < 4096 else SOME_OUTPUT
        yield Inner(filled if pieces[1:] else f"{script} {value}", has_input=False)


def _find(call: Call) -> Iterator[Inner]:
    found = files_found(call.words)
    words = iter(call.words)
    for word in words:
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            command: list[str] = []
            for each in words:
                if each == ";" or (each == "+" and command[-1:] == ["{}"]):
                    break
                command.append(each)
            for files in found if len(found) <= _MAX_INPUTS else [SOME_OUTPUT]:
                yield _filled(command, "{}", files, is_glob=True)


def _fd(call: Call) -> Iterator[Inner]:
    for index, word in enumerate(call.words):
        if word in ("-x", "-X", "--exec", "--exec-batch"):
            command = [each for each in call.words[index + 1 :] if not _PLACEHOLDER.search(each)]
            yield Inner([*command, SOME_OUTPUT], has_input=False)
            return


def _ssh(call: Call) -> Iterator[Inner]:
    for found in filter(None, map(_SSH_SETTING.match, call.arguments.given("-o"))):
        yield Inner(found[1], has_input=False)
    if operands := call.arguments.operands:
        # ssh takes options after the host as well, up to the command's first word.
        if MANY in operands[0] or SOME_WORDS in operands:
            yield Inner(SOME_OUTPUT)
        elif operands[1:]:
            after = call.words[call.words.index(operands[0]) + 1 :]
            yield Inner(" ".join(after[after.index(operands[1]) :]), "~")
        elif call.stdin.text:
            yield next(_from_input(call))._replace(folder="~")


def _container(call: Call) -> Iterator[Inner]:
    operands = call.arguments.operands
    skipped = operands[:1] in (["compose"], ["container"])
    if operands[skipped : skipped + 1] in (["run"], ["exec"]):
        # An unquoted variable in the image's place may hold options, and the image too.
        shifted = any(MANY in word for word in operands[: skipped + 2])
        entry = [SOME_WORDS] if shifted else call.arguments.given("--entrypoint")
        yield Inner([*entry, *operands[skipped + 2 :]], call.arguments.last("-w"))


def _kubectl(call: Call) -> Iterator[Inner]:
    if call.arguments.subcommand in ("exec", "run", "debug", "rsh"):
        words = call.words
        yield Inner(
            words[words.index("--") + 1 :] if "--" in words else call.arguments.operands[2:]
        )


def _git(call: Call) -> Iterator[Inner]:
    arguments = call.arguments
    settings = arguments.given("-c")
    settings += [
        f"{each.partition('=')[0]}={SOME_OUTPUT}" for each in arguments.given("--config-env")
    ]
    if arguments.subcommand == "config" and len(arguments.operands) > 2:
        settings.append("=".join(arguments.operands[-2:]))
    for found in filter(None, map(_GIT_SETTING.match, settings)):
        script = f"git {found[3]}" if found[1] and not found[2] else found[3]
        more = arguments.operands[1:] if found[1] and arguments.subcommand != "config" else []
        yield Inner(" ".join((script, *map(shlex.quote, more))), has_input=False)
    yield from _option_scripts(call)
    if arguments.operands[:2] in (["submodule", "foreach"], ["bisect", "run"]):
        yield Inner(" ".join(arguments.operands[2:]))


def _option_scripts(call: Call) -> Iterator[Inner]:
    names = ("--exec", "--upload-pack", "--open-files-in-pager", "--pre", "--rsh", "--sh-exec")
    for script in call.arguments.given(*names, "--to-command", "--use-compress-program"):
        yield Inner(script, has_input=False)


def _python(call: Call) -> Iterator[Inner]:
    """A module that is run is a program, as in `python -m pip`."""
    for module in call.arguments.given("-m")[:1]:
        start = next(i for i, word in enumerate(call.words) if word.endswith(module))
        yield Inner([module, *call.words[start + 1 :]])


def _subcommands(*names: str) -> Wrapper:
    after = _after(1)
    return lambda call: after(call) if call.arguments.subcommand in names else iter(())


def _uv(call: Call) -> Iterator[Inner]:
    is_tool = call.arguments.operands[:2] == ["tool", "run"]
    return _after(2)(call) if is_tool else _subcommands("run")(call)


def _coproc(call: Call) -> Iterator[Inner]:
    return _after(call.words[1:2] == ["{"])(call)  # a group may have a name before it


def _hash(call: Call) -> Iterator[Inner]:
    if call.arguments.has("-p"):  # it gives a program another's name
        yield Inner(SOME_OUTPUT)


def _sed(call: Call) -> Iterator[Inner]:
    if any(map(_SED_RUNS.search, sed_scripts(call.arguments))):
        yield Inner(SOME_OUTPUT)


def _terminal(call: Call) -> Iterator[Inner]:
    """tmux and screen take commands in many ways, so any word with a space is read as one."""
    yield from (Inner(word, has_input=False) for word in call.words if " " in word)
    if call.program == "screen" and not call.arguments.has("-X", "-r", "-x"):
        yield Inner(call.arguments.operands)


def _environment_manager(call: Call) -> Iterator[Inner]:
    """mise and nix-shell take a script as an option, and mise a command after `--`."""
    yield from map(Inner, call.arguments.given("--command"))
    if call.arguments.subcommand in ("exec", "x") and "--" in call.words:
        yield Inner(call.words[call.words.index("--") + 1 :])


def _direnv(call: Call) -> Iterator[Inner]:
    return _after(2)(call) if call.arguments.subcommand == "exec" else iter(())


_GROUPS: dict[str, Wrapper] = {
    "builtin exec nohup setsid busybox toybox nice ionice stdbuf time strace ltrace nsenter "
    "unshare systemd-run sshpass caffeinate xvfb-run unbuffer fakeroot proxychains torsocks noglob "
    "pkexec npx bunx uvx": _after(0),
    "timeout chroot taskset chrt": _after(1),
    "env sudo doas cross-env": _env,
    "export declare typeset local readonly": _export,
    "command": _command,
    "sh bash dash zsh ksh ash mksh fish source .": _shell,
    "su runuser script": _su,
    "at batch": _from_input,
    "eval watch": _joined,
    "trap": _trap,
    "alias": _alias,
    "flock": _flock,
    "xargs": _xargs,
    "parallel": _parallel,
    "find": _find,
    "fd fdfind": _fd,
    "ssh": _ssh,
    "docker podman nerdctl docker-compose": _container,
    "kubectl oc": _kubectl,
    "git": _git,
    "rg rsync tar nc ncat netcat": _option_scripts,
    "python": _python,
    "uv": _uv,
    "coproc": _coproc,
    "hash": _hash,
    "sed": _sed,
    "pipx poetry pipenv pdm hatch conda mamba micromamba": _subcommands("run"),
    "npm pnpm yarn bundle": _subcommands("exec", "dlx"),
    "tmux screen": _terminal,
    "mise nix-shell": _environment_manager,
    "direnv": _direnv,
}
WRAPPERS = {name: wrapper for names, wrapper in _GROUPS.items() for name in names.split()}
