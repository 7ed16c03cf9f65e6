"""Simple commands: makes the parts of each, and follows wrappers to the commands that they run."""

import re

from normstream.schemas.parsers import PARSERS
from normstream.text.parsers import Parts
from normstream.text.parsers.shell import effects
from normstream.text.parsers.shell.option_tables import OPTIONS
from normstream.text.parsers.shell.options import Arguments
from normstream.text.parsers.shell.scope import Scope
from normstream.text.parsers.shell.syntax import Command, Script
from normstream.text.parsers.shell.words import (
    AMBIGUOUS,
    INDEXED_CALL,
    MAX_COMMANDS,
    MAX_DEPTH,
    MAX_LENGTH,
    MAX_WORK,
    NO_INPUT,
    NOT_KNOWN,
    SOME_OUTPUT,
    UNKNOWN_OUTPUT,
    Stream,
    Unreadable,
    as_written,
    is_known,
    value_of,
)
from normstream.text.parsers.shell.wrappers import WRAPPERS, Call, Inner
from normstream.text.parsers.wildcards import has_wildcard
from normstream.text.unknown import Unknown
from normstream.text.words import word_set

_CONTROL = re.compile("[\0-\6]")
_SYSTEM_FOLDER = re.compile(r"(?:/usr(?:/local)?|/opt/homebrew)?/s?bin")
_VERSIONED = re.compile(r"(python|pypy|perl|ruby|php|lua|node|pip)(?:js|[\d.]*)")
_NOT_KNOWN = Unknown("it runs a command that comes from a variable, a pipe or another's output")
_HIDDEN_COMMAND: Parts = dict.fromkeys(PARSERS["shell"].parts + PARSERS["shell"].lists, _NOT_KNOWN)
_SAME_SHELL = word_set("eval command builtin time source .")
_SETS_VARIABLES = word_set(
    "read mapfile readarray getopts let unset declare typeset local eval source . trap"
)
_NO_FILES = word_set("- /dev/null /dev/stdin /dev/stdout /dev/stderr /dev/tty") | {""}
# The grammar reads these as programs after `time`, `coproc` or `!`, and then misreads the rest.
_KEYWORDS = frozenset(("{", "!", "if", "then", "else", "elif", "while", "until", "do"))


class Line:
    """One command line. `found` has the parts of each command, wrappers before what they run."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise Unreadable(f"is longer than {MAX_LENGTH:,} characters")
        if _CONTROL.search(text):
            raise Unreadable("holds a control character")
        self.found: list[Parts] = []
        self.programs: list[str] = []
        self.depth = 0
        self._work = 0
        self.script(text, NO_INPUT, Scope())

    def spend(self, characters: int) -> None:
        self._work += characters
        if self._work > MAX_WORK:
            raise Unreadable(f"expands to more than {MAX_WORK:,} characters")

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unreadable(f"is nested more than {MAX_DEPTH} levels deep")

    def script(self, text: str, stdin: Stream, scope: Scope) -> Stream:
        if not is_known(text):
            self._add(_HIDDEN_COMMAND, SOME_OUTPUT)
            return UNKNOWN_OUTPUT
        self.spend(len(text))
        return Script(text, self, stdin, scope).read()

    def run(self, command: Command) -> Stream:
        words, stdin, scope = command[:3]
        while words and words[0] in _KEYWORDS:
            words = words[1:]
        written, args = (words[0], words[1:]) if words else ("", [])
        text = " ".join(words)
        self.spend(len(text) + len(stdin.text) + len(stdin.sources))
        folder, _, program = written.rpartition("/")
        if not is_known(program) or (program != "[" and has_wildcard(program)):
            self._add(_HIDDEN_COMMAND, SOME_OUTPUT)
            scope.forget()
            return UNKNOWN_OUTPUT
        program, kind = _identify(program)
        given = Arguments(kind, args)
        names_variables = kind in _SETS_VARIABLES or (kind in ("printf", "test") and "-v" in args)
        if names_variables and INDEXED_CALL.search(text):
            raise Unreadable(AMBIGUOUS)
        parts = self._parts(program, kind, args, given, command)
        may_be_another = written != program and not _SYSTEM_FOLDER.fullmatch(folder)
        if may_be_another:
            # `./git` may be git, and may be anything else, so it is judged under both names.
            self._add(parts | {"program": value_of(written), "text": as_written(text)}, written)
        self._add(parts, program)
        if kind in WRAPPERS:
            for inner in WRAPPERS[kind](Call(kind, args, given, stdin)):
                self._run_inner(inner, stdin, scope, same_shell=kind in _SAME_SHELL)
        if kind in ("cd", "pushd", "popd"):
            target = given.operands[0] if given.operands else "~" if kind == "cd" else "-"
            scope.change_folder(SOME_OUTPUT if target[:1] in "-+" or kind == "popd" else target)
        elif kind in _SETS_VARIABLES or (kind == "printf" and given.has("-v")):
            scope.forget()
        elif kind in ("export", "readonly"):
            for word in given.operands:
                name = word.partition("=")[0]
                if not is_known(name):
                    scope.forget()
                scope.assign(name, None)
        # Once a function is defined, even `echo` may be one.
        if command.reads or may_be_another or scope.is_blind:
            return UNKNOWN_OUTPUT
        return effects.output(kind, args, given, stdin)

    def _run_inner(self, inner: Inner, stdin: Stream, scope: Scope, *, same_shell: bool) -> None:
        if not inner.runs:
            return
        self.descend()
        if not same_shell:
            scope = Scope(scope.folders, scope.home)
        if inner.folder is not None:
            scope = Scope(tuple(scope.locate(inner.folder)), scope.home)
        stdin = stdin if inner.has_input else Stream("", stdin.sources)
        if isinstance(inner.runs, str):
            self.script(inner.runs, stdin, scope)
        else:
            self.run(Command(inner.runs, stdin, scope))
        self.depth -= 1

    def _add(self, parts: Parts, program: str) -> None:
        if len(self.found) == MAX_COMMANDS:
            raise Unreadable(f"runs more than {MAX_COMMANDS:,} commands")
        self.found.append(parts)
        self.programs.append(program)

    def _parts(
        self, program: str, kind: str, args: list[str], given: Arguments, command: Command
    ) -> Parts:
        stdin, scope = command.stdin, command.scope
        redirects = [*command.reads, *command.writes]
        reads, writes, deletes = effects.files(kind, args, given)
        if kind == ":" or (kind == "cat" and args == ["/dev/null"]):
            deletes = [*command.writes]  # it prints nothing, so the files are emptied

        def paths(*names: str) -> list[str | Unknown]:
            located = [path for n in names if n not in _NO_FILES for path in scope.locate(n)]
            self.spend(sum(map(len, located)))
            return _values(located)

        subcommand = given.subcommand
        return {
            "program": program,
            "subcommand": NOT_KNOWN if has_wildcard(subcommand) else value_of(subcommand),
            "flags": _values(given.flags),
            "operands": _values(given.operands),
            "args": _values(args),
            "text": as_written(" ".join((program, *args))),
            "redirects": _values(redirects),
            "input": NOT_KNOWN if stdin.lists_files else value_of(stdin.text),
            "piped_from": _values(list(stdin.sources)),
            "reads": paths(*reads, *command.reads) if reads or command.reads else [],
            "writes": paths(*writes, *deletes, *command.writes)
            if writes or deletes or redirects
            else [],
            "deletes": paths(*deletes) if deletes else [],
            "urls": _values(effects.urls(kind, given, redirects)),
            "queries": _values(effects.queries(kind, given, stdin)),
            "code": value_of(effects.code(kind, given, stdin)),
        }


def _values(words: list[str]) -> list[str | Unknown]:
    if not words or is_known("".join(words)):
        return [*words]
    return [*map(value_of, words)]


def _identify(program: str) -> tuple[str, str]:
    """The program's usual name, and the name under which the tables know it."""
    if program in OPTIONS:
        return program, program
    # macOS and Windows find `GIT` and `git.exe` too.
    plain = program.lower().removesuffix(".exe")
    if plain in OPTIONS or program.isupper() or program.endswith(".exe"):
        program = plain
    if versioned := _VERSIONED.fullmatch(program):
        return program, versioned[1].replace("pypy", "python")
    return program, program
