"""Parse tree walker: finds the simple commands of a script, with their input and redirections.

It follows the working folder and plain variables where they are certain, and otherwise marks them
unknown. It never decides that a branch is skipped.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple, Protocol

from tree_sitter import Node

from normstream.text.parsers.shell.expansion import Expander
from normstream.text.parsers.shell.scope import Scope
from normstream.text.parsers.shell.tree import parse_tree
from normstream.text.parsers.shell.words import (
    AMBIGUOUS,
    INDEXED_CALL,
    NO_INPUT,
    SOME_OUTPUT,
    UNKNOWN_OUTPUT,
    Stream,
    Unreadable,
    is_known,
)

_MAX_TURNS = 16  # of a `for` loop that is read once for each value
_GAP = re.compile(rb"(?:[ \t]|\\\n)*\r?")
_DASH = re.compile(rb"[ \t]+-[ \t]*")
_NAME = re.compile(r"(?<![$\w./-])(?<!\$\{)[A-Za-z_]\w*")
_CHANGES_FOLDER = re.compile(r"\b(?:cd|pushd|popd)\b")
_SIMPLE = frozenset(("command", "declaration_command", "unset_command"))
_QUOTED = ("raw_string", "ansi_c_string")
_REDIRECTS = frozenset(("file_redirect", "heredoc_redirect", "herestring_redirect"))
_SEQUENCES = frozenset(("program", "compound_statement", "do_group", "subshell"))
_BRANCHES = frozenset(("if_statement", "elif_clause", "else_clause", "case_statement", "case_item"))
_REPEATED = frozenset(("while_statement", "c_style_for_statement", "function_definition"))
_STATEMENTS = frozenset(
    (
        *("list", "pipeline", "redirected_statement", "negated_command", "test_command"),
        *("for_statement", "variable_assignment", "variable_assignments"),
    )
).union(_SIMPLE, _SEQUENCES, _BRANCHES, _REPEATED)


class Command(NamedTuple):
    words: list[str]
    stdin: Stream
    scope: Scope
    reads: Sequence[str] = ()  # the files that it is redirected from
    writes: Sequence[str] = ()


class Listener(Protocol):
    depth: int
    programs: list[str]  # of the commands so far

    def run(self, command: Command) -> Stream: ...

    def script(self, text: str, stdin: Stream, scope: Scope) -> Stream: ...

    def spend(self, characters: int) -> None: ...

    def descend(self) -> None: ...


class Script(Expander):
    def __init__(self, text: str, listener: Listener, stdin: Stream, scope: Scope) -> None:
        super().__init__(text)
        self._text, self._listener, self._stdin, self._scope = text, listener, stdin, scope

    def read(self) -> Stream:
        return self._walk(parse_tree(self.source))

    def spend(self, characters: int) -> None:
        self._listener.spend(characters)

    def variable(self, name: str) -> str | None:
        if name == "HOME" and name not in self._mentions:
            return self._scope.home
        return self._scope.variables.get(name)

    def substitute(self, script: Node | str) -> Stream:
        with self._subshell():
            if isinstance(script, str):
                return self._listener.script(script, self._stdin, self._scope)
            if self.source[script.start_byte] == ord(">"):
                self._stdin = UNKNOWN_OUTPUT
            return self._sequence(script)

    def scan(self, node: Node) -> None:
        self._listener.descend()
        for child in node.children:
            kind = child.type
            if kind == "comment":
                self._check_comment(child)
            elif kind in _STATEMENTS:
                self._walk(child)
                self._scope.settle()
            elif kind in _REDIRECTS:
                self._simple([], [child])
            elif kind.endswith("_substitution") or kind in ("string", "expansion"):
                self.value(child)
            elif child.child_count:
                self.scan(child)
            # Inside ${...} in double quotes, single quotes protect nothing.
            elif child.is_named and (kind not in _QUOTED or node.type == "expansion"):
                self.loose(text := self.text(child))
                if "<(" in text or ">(" in text:
                    raise Unreadable(AMBIGUOUS)
        self._listener.depth -= 1

    @cached_property
    def _mentions(self) -> Counter[str]:
        """How often each name stands without a `$`, as it does where it is given a value."""
        return Counter(_NAME.findall(self._text))

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        outer = self._scope, self._stdin
        self._scope = self._scope.copy()
        yield
        self._scope, self._stdin = outer

    def _walk(self, node: Node, redirects: Sequence[Node] = ()) -> Stream:
        """Notes the commands of a statement, and gives what it prints."""
        self._listener.descend()
        kind, output = node.type, UNKNOWN_OUTPUT
        if kind in _SIMPLE:
            output = self._simple(node.children, redirects)
        elif kind == "list":
            self._list(node, redirects)
        elif kind == "pipeline":
            output = self._pipeline(node, redirects)
        elif kind == "negated_command":
            self._walk(node.named_children[-1], redirects)
            self._scope.settle()
        elif kind == "redirected_statement":
            body = node.child_by_field_name("body")
            own = [*(child for child in node.children if child != body), *redirects]
            output = self._simple([], own) if body is None else self._walk(body, own)
        elif redirects:
            outer = self._stdin
            self._simple([], redirects, keep_input=True)
            self._walk(node)
            self._stdin = outer
        elif kind == "subshell":
            with self._subshell():
                output = self._sequence(node)
        elif kind == "program" or (kind in _SEQUENCES and node.children[0].type != "(("):
            output = self._sequence(node)
        elif kind == "variable_assignment":
            self._assign(node)
        elif kind == "for_statement":
            self._for(node)
        elif kind == "comment":
            self._check_comment(node)
        else:
            self._compound(node)
        self._listener.depth -= 1
        return output

    def _sequence(self, node: Node) -> Stream:
        outputs = []
        children = node.children
        for child, after in zip_longest(children, children[1:]):
            if not child.is_named:
                continue
            if child.type in _REDIRECTS:  # as in $(<file)
                self._simple([], [child])
                outputs.append(UNKNOWN_OUTPUT)
            elif after is not None and after.type == "&":
                with self._subshell():
                    outputs.append(self._walk(child))
            else:
                outputs.append(self._walk(child))
            self._scope.settle()
        return outputs[0] if len(outputs) == 1 else UNKNOWN_OUTPUT

    def _list(self, node: Node, redirects: Sequence[Node]) -> None:
        # A chain nests to the left, and may be longer than the limit on depth.
        chain: list[Node] = []
        while node.type == "list":
            node, *rest = node.children
            chain += reversed(rest)
        self._walk(node)
        operator = ""
        while chain:
            node = chain.pop()
            if node.is_named:
                self._conditional(node, operator, () if chain else redirects)
            else:
                operator = node.type

    def _conditional(self, node: Node, operator: str, redirects: Sequence[Node]) -> None:
        if operator == "||":
            self._scope.settle()
        with self._scope.branch():
            self._walk(node, redirects)
        if operator == "||":
            self._scope.settle()

    def _pipeline(
        self, node: Node, redirects: Sequence[Node], stdin: Stream | None = None
    ) -> Stream:
        stages, stream = node.named_children, stdin or self._stdin
        for stage in stages:
            if stage.type == "comment":
                self._check_comment(stage)
                continue
            first = len(self._listener.programs)
            with self._subshell():
                self._stdin = stream
                output = self._walk(stage, redirects if stage is stages[-1] else ())
                inner = self._scope
            # The grammar may put the rest of a chain inside the last stage, and zsh runs that
            # stage in the same shell.
            if stage is stages[-1]:
                self._scope.merge(inner)
            stream = self._sourced(output, stream, first)
        return stream

    def _sourced(self, stream: Stream, earlier: Stream, first: int) -> Stream:
        """The stream, as coming from `earlier` and from the programs found since `first`."""
        sources = dict.fromkeys((*earlier.sources, *self._listener.programs[first:]))
        return Stream(stream.text, tuple(sources), stream.lists_files)

    def _compound(self, node: Node) -> None:
        kind, scope = node.type, self._scope
        if kind in _REPEATED:
            # The body runs again, or later, so what held before it may no longer hold.
            scope.forget(for_good=kind == "function_definition")
            if _CHANGES_FOLDER.search(self._text if scope.is_blind else self.text(node)):
                scope.change_folder(SOME_OUTPUT)
        if kind == "test_command":
            self._check_test(node)
        with scope.branch():
            self.scan(node)
        scope.settle()

    def _for(self, node: Node) -> None:
        name, body = (node.child_by_field_name(field) for field in ("variable", "body"))
        assert name is not None and body is not None
        values = self.words(node.children_by_field_name("value"))
        if not 0 < len(values) <= _MAX_TURNS:
            values = [SOME_OUTPUT]
        if values == [SOME_OUTPUT] and _CHANGES_FOLDER.search(self.text(body)):
            self._scope.change_folder(SOME_OUTPUT)
        if self.text(name).isupper():  # it may be one that programs read, such as PATH
            word = f"{self.text(name)}={SOME_OUTPUT}"
            self._listener.run(Command(["env", word], NO_INPUT, self._scope))
        is_only = self.text(name) not in _NAME.findall(self.text(body))
        for value in values:
            self.spend(body.end_byte - body.start_byte)
            self._remember(self.text(name), value, is_only=is_only)
            with self._scope.branch():
                self._walk(body)
        self._scope.variables.pop(self.text(name), None)

    def _assign(self, node: Node) -> None:
        word = self._assignment(node)
        self._listener.run(Command(["env", word], NO_INPUT, self._scope))
        name, _, value = word.partition("=")
        self._remember(name, value, is_only=self._mentions[name] == 1)

    def _assignment(self, node: Node) -> str:
        word = self.value(node)
        if INDEXED_CALL.search(word):
            raise Unreadable(AMBIGUOUS)
        return word

    def _remember(self, name: str, value: str, *, is_only: bool) -> None:
        """`is_only` says that nothing else in reach could set the variable."""
        is_certain = is_only and "IFS" not in self._mentions and is_known(value)
        self._scope.assign(name, value if is_certain else None)

    def _simple(
        self, children: list[Node], redirects: Sequence[Node], *, keep_input: bool = False
    ) -> Stream:
        first = len(self._listener.programs)
        parts = _Redirections(self._stdin)
        assignments, dash, end = [], [], -1
        for child in (*children, *redirects):
            kind = child.type
            # The grammar drops the dash of `python - <<EOF`.
            if kind in _REDIRECTS and _DASH.fullmatch(self.source, max(end, 0), child.start_byte):
                dash = ["-"]
            else:
                self._check_gap(end, child)
            end = child.end_byte
            if kind in _REDIRECTS:
                self._redirect(child, parts)
            elif kind == "variable_assignment" and not parts.arguments:
                assignments.append(self._assignment(child))
            elif kind == "comment":
                self._check_comment(child)
            elif kind == "subshell":  # as in `time (make)`
                self._walk(child)
            else:
                parts.arguments.append(child)
        words = self.words(parts.arguments) + dash
        stdin = parts.stdin
        if len(self._listener.programs) > first:
            stdin = self._sourced(stdin, self._stdin, first)
        if not words and not keep_input and parts.writes:
            words = [":"]  # `> file` empties it, as `: > file` does
        if keep_input or words == ["exec"]:
            self._stdin = stdin
        if assignments:  # `A=1 make` does what `env A=1 make` does
            self._listener.run(Command(["env", *assignments], NO_INPUT, self._scope))
        output = self._listener.run(Command(words, stdin, self._scope, parts.reads, parts.writes))
        if parts.diverts_output:  # what it prints no longer reaches a pipe or a substitution
            output = UNKNOWN_OUTPUT
        for operator, rest in parts.rest:
            if operator == "|":
                output = self._pipeline(rest, (), self._sourced(output, stdin, first))
            else:
                self._conditional(rest, operator, ())
        return output

    def _redirect(self, node: Node, parts: "_Redirections") -> None:
        if node.type == "heredoc_redirect":
            return self._here_document(node, parts)
        children = [child for child in node.children if child.type != "file_descriptor"]
        operator, targets = children[0].type, children[1:]
        descriptor = node.child_by_field_name("descriptor")
        parts.diverts_output |= (
            self.text(descriptor).lstrip("0") == "1" if descriptor else ">" in operator
        )
        for before, child in zip(children, targets, strict=False):
            self._check_gap(before.end_byte, child)
        if operator.endswith("&-"):
            parts.arguments += targets
            return None
        # The grammar takes the arguments after a redirection for more of its targets.
        count = 1
        while count < len(targets) and self.is_unbroken(
            targets[count - 1].end_byte, targets[count].start_byte
        ):
            count += 1
        parts.arguments += targets[count:]
        if operator == "<<<":
            parts.stdin = Stream("".join(map(self.value, targets[:count])) + "\n")
            return None
        files = self.words(targets[:count])
        if operator.endswith("&") and all(file.rstrip("-").isdigit() for file in files):
            return None  # another descriptor, and no file
        if operator.startswith("<"):
            parts.reads += files
            parts.stdin = UNKNOWN_OUTPUT
        else:
            parts.writes += files
        return None

    def _here_document(self, node: Node, parts: "_Redirections") -> None:
        found = {child.type: child for child in node.children}
        if not found.keys() >= {"heredoc_start", "heredoc_body", "heredoc_end"}:
            raise Unreadable("has a here-document with no end")
        opening, body = self.text(found["heredoc_start"]), found["heredoc_body"]
        delimiter = re.fullmatch(r"""\\?([\w.!@%+-]+)|'([^'\\]+)'|"([^"\\$`]+)\"""", opening)
        if delimiter is None:
            raise Unreadable(AMBIGUOUS)
        # The grammar ends a here-document at some lines where bash reads on, so find the end again.
        start = self.source.rfind(b"\n", 0, body.start_byte) + 1
        word = delimiter[delimiter.lastindex or 0].encode()
        closing = re.compile(b"(?m)^%s%s\r?$" % (b"\t*" * ("<<-" in found), re.escape(word)))
        end = closing.search(self.source, start)
        if end is None or end.end() - found["heredoc_end"].end_byte not in (0, 1):
            raise Unreadable("has a here-document whose end can't be told for certain")
        text = self.between(start, end.start())
        if opening == word.decode():  # unquoted, so it is expanded
            if "\\\n" in text and closing.search(f"{text}.".replace("\\\n", "").encode()):
                raise Unreadable(AMBIGUOUS)
            text = self.interpolate(body, start, end.start(), "$`\\")
        parts.stdin = Stream(text)
        operator = ""
        for child in node.children:
            kind = child.type
            if kind in ("&&", "||"):
                operator = kind
            elif kind in _REDIRECTS:
                self._redirect(child, parts)
            elif kind in _STATEMENTS:
                parts.rest.append((operator or "|", child))
            elif child.is_named and not kind.startswith(("heredoc", "file_desc", "comment")):
                parts.arguments.append(child)

    def _check_gap(self, end: int, child: Node) -> None:
        """Only blanks may part a command's words. The grammar also skips some line ends."""
        if end >= 0 and not _GAP.fullmatch(self.source, end, child.start_byte):
            raise Unreadable(AMBIGUOUS)

    def _check_test(self, node: Node) -> None:
        if INDEXED_CALL.search(self.text(node)):
            raise Unreadable(AMBIGUOUS)
        # `[` is a plain command, so to bash the `>` of `[ a > b ]` is a redirection.
        todo = [*node.children] if node.children[0].type == "[" else []
        while todo:
            child = todo.pop()
            if child.type.endswith("_expression"):
                todo += child.children
            elif not child.is_named and not {*"<>|&()"}.isdisjoint(child.type):
                raise Unreadable(AMBIGUOUS)

    def _check_comment(self, node: Node) -> None:
        """In bash a comment starts only where a word could."""
        before = self.source[max(node.start_byte - 2, 0) : node.start_byte]
        if before[-1:] not in b" \t\n;&|(" or before[:-1] == b"\\":
            raise Unreadable(AMBIGUOUS)


class _Redirections:
    """What a simple command's redirections come to, and the nodes that were among them."""

    __slots__ = ("arguments", "diverts_output", "reads", "rest", "stdin", "writes")

    def __init__(self, stdin: Stream) -> None:
        self.stdin = stdin
        self.diverts_output = False
        self.arguments: list[Node] = []
        self.reads: list[str] = []
        self.writes: list[str] = []
        self.rest: list[tuple[str, Node]] = []  # what follows on a here-document's first line
