"""Word expansion: quotes, escapes, braces, variables and substitutions, as far as they are known.

The grammar leaves some substitutions inside plain text, where bash would run them. So each piece of
text is searched again, and one that bash would split differently makes the line unreadable.
"""

import re
from abc import ABC, abstractmethod

from tree_sitter import Node

from normstream.text.parsers.shell.words import (
    AMBIGUOUS,
    MANY,
    ONE,
    SOME_OUTPUT,
    SOME_WORDS,
    Stream,
    Unreadable,
    is_known,
)

_MAX_WORDS = 256  # from the braces of one word
# Marks for the unquoted characters that mean something once a word's pieces are joined.
_OPEN, _COMMA, _CLOSE, _SPLIT, _QUOTE = "\2", "\3", "\4", "\5", "\6"
_MARK = str.maketrans("{,}", _OPEN + _COMMA + _CLOSE)
_UNMARK = str.maketrans(_OPEN + _COMMA + _CLOSE, "{,}", _QUOTE)
_PLAIN = re.compile(r"[^\s\\`$'\"{,};&|<>()]+")
_BARE_PIECE = re.compile(
    r"\\(.)|([ \t\n`'\";&|<>()]|\$[\w{\[@*#?!$-])|[^\\ \t\n`'\";&|<>()$]+|.", re.S
)
_ACTIVE = re.compile(
    r"\\(?P<escaped>.)|`(?P<ticks>(?:[^`\\]|\\.)*+)`|\$\((?P<call>[^()'\"\\#]*+)\)"
    r"|(?P<hidden>`|\$\(|\$\{[^}$]*@P)|\$\{(?P<braced>\w+)\}|\$(?P<name>\w+)|\$[{\[@*#?!$-]",
    re.S,
)
_ANSI = re.compile(
    r"\\(x[0-9a-fA-F]{1,2}|[0-7]{1,3}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|c.|.)", re.S
)
_ANSI_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_BRACES = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_RANGE = re.compile(r"(-?\d{1,9})\.\.(-?\d{1,9})|([A-Za-z])\.\.([A-Za-z])")
_VARIABLE = re.compile(r"\$(\w+|[?$#!])|\$\{(\w+)\}")
_BLANKS = re.compile(r"[ \t\n]+")


class Expander(ABC):
    def __init__(self, text: str) -> None:
        self.source = text.encode(errors="replace")

    @abstractmethod
    def variable(self, name: str) -> str | None:
        """Its value, if that is certain."""

    @abstractmethod
    def substitute(self, script: Node | str) -> Stream:
        """Notes the commands of a substitution, and gives what they print."""

    @abstractmethod
    def scan(self, node: Node) -> None:
        """Notes the commands anywhere below a node whose own value doesn't matter."""

    @abstractmethod
    def spend(self, characters: int) -> None: ...

    def text(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def between(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="replace")

    def is_unbroken(self, start: int, end: int) -> bool:
        """Whether a word goes on across this gap. Bash drops line continuations before it reads."""
        return not self.source[start:end].replace(b"\\\n", b"")

    def words(self, nodes: list[Node]) -> list[str]:
        """The words that a command's arguments become."""
        joined: list[list[str]] = []
        end = -1
        for node in nodes:
            start, previous, end = node.start_byte, end, node.end_byte
            piece = self._piece(node)
            if previous >= 0 and self.is_unbroken(previous, start):
                joined[-1].append(piece)
            else:
                joined.append([piece])
        words = []
        for pieces in joined:
            word = "".join(pieces)
            if word.isprintable():
                words += [word] if word else []
                continue
            for each in self._expand_braces(word) if _OPEN in word else [word]:
                words += [part.translate(_UNMARK) for part in each.split(_SPLIT) if part]
        return words

    def value(self, node: Node) -> str:
        """The text of an assignment or a here-string, which is never split."""
        return self._piece(node, quoted=True).translate(_UNMARK)

    def interpolate(self, node: Node, start: int, end: int, escapable: str) -> str:
        """The text between two offsets of a double-quoted string or a here-document."""
        pieces = []
        if self.source.find(b"$", start, end) >= 0 or self.source.find(b"`", start, end) >= 0:
            for child in node.named_children:
                if child.type not in ("string_content", "heredoc_content"):
                    # The grammar counts the blanks before an expansion as part of it.
                    text = self.text(child)
                    first = child.start_byte + len(text) - len(text.lstrip(" \t\r\n"))
                    pieces.append(self.loose(self.between(start, first), escapable))
                    pieces.append(self._piece(child, quoted=True))
                    start = child.end_byte
        return "".join((*pieces, self.loose(self.between(start, end), escapable)))

    def loose(self, text: str, escapable: str = "") -> str:
        """Expands text in which the grammar saw nothing to expand."""

        def expand(found: re.Match[str]) -> str:
            if char := found["escaped"]:
                return "" if char == "\n" else char if char in escapable else found[0]
            if found["hidden"]:
                raise Unreadable(AMBIGUOUS)
            if found["ticks"] is not None:
                return self._output(_without_escapes(found["ticks"]), quoted=True)
            if found["call"] is not None:
                return self._output(found["call"], quoted=True)
            return self._lookup(found["name"] or found["braced"] or "{...}", quoted=True)

        return _ACTIVE.sub(expand, text)

    def _piece(self, node: Node, *, quoted: bool = False) -> str:
        text = self.source[node.start_byte : node.end_byte].decode(errors="replace")
        if _PLAIN.fullmatch(text):
            return text
        kind = node.type
        if kind == "raw_string":
            return text[1:-1] or _QUOTE
        if kind == "string":
            return self.interpolate(node, node.start_byte + 1, node.end_byte - 1, '$`"\\') or _QUOTE
        if kind == "ansi_c_string":
            if (len(text) - 1 - len(text[:-1].rstrip("\\"))) % 2 or "'" in _ANSI.sub(
                "", text[2:-1]
            ):
                raise Unreadable(AMBIGUOUS)
            return unescape(text[2:-1]) or _QUOTE
        if kind in ("concatenation", "command_name", "translated_string", "variable_assignment"):
            return self._joined(node, quoted)
        if kind in ("simple_expansion", "expansion") and (
            plain := _VARIABLE.fullmatch(text.strip())
        ):
            return self._lookup(plain[1] or plain[2], quoted=quoted)
        if kind == "command_substitution":
            ticks = text.strip().removeprefix("$")
            if ticks[0] != "`":
                return self._output(node, quoted=quoted)
            if "`" in re.sub(r"(?s)\\.", "", ticks[1:-1]):
                raise Unreadable(AMBIGUOUS)
            return self._output(_without_escapes(ticks[1:-1]), quoted=quoted)
        if kind == "process_substitution":
            self.substitute(node)
            return "/dev/fd/63"
        if kind == "$" and self.source[node.end_byte : node.end_byte + 1] == b'"':
            return ""
        if kind == "brace_expression" or not node.child_count:
            return _BARE_PIECE.sub(_bare, text)
        if "@P" in text:  # a prompt string runs the substitutions in its value
            raise Unreadable(AMBIGUOUS)
        self.scan(node)
        if kind == "arithmetic_expansion":
            return f"{ONE}$((...))"
        return f"{ONE if quoted and '@' not in text else MANY}${{...}}"

    def _joined(self, node: Node, quoted: bool) -> str:
        pieces, end = [], node.start_byte
        for child in node.children:
            if not self.is_unbroken(end, child.start_byte):
                raise Unreadable(AMBIGUOUS)
            pieces.append(self._piece(child, quoted=quoted or node.type == "variable_assignment"))
            end = child.end_byte
        return "".join(pieces)

    def _lookup(self, name: str, *, quoted: bool) -> str:
        value = self.variable(name)
        if value is None:
            return f"{ONE if quoted or name in '?$#!' else MANY}${name}"
        self.spend(len(value))
        return value if quoted else _split(value)

    def _output(self, script: Node | str, *, quoted: bool) -> str:
        text = self.substitute(script).text.rstrip("\n")
        if not is_known(text):
            return SOME_OUTPUT if quoted else SOME_WORDS
        return text if quoted else _split(text)

    def _expand_braces(self, word: str) -> list[str]:
        todo, done = [word], []
        while todo:
            word = todo.pop()
            self.spend(len(word))
            if not (found := _BRACES.search(word)):
                done.append(word)
                continue
            choices = _choices(found[1])
            if choices is None or len(todo) + len(done) + len(choices) > _MAX_WORDS:
                return [f"{MANY}{{...}}"]
            before, after = word[: found.start()], word[found.end() :]
            todo += [before + choice + after for choice in reversed(choices)]
        return done


def unescape(text: str) -> str:
    """Backslash escapes, as `$'...'` and `printf` read them."""

    def char(found: re.Match[str]) -> str:
        code = found[1]
        if code[0] in "01234567":
            number = int(code, 8) & 0xFF
        elif code[0] in "xuU" and code[1:]:
            number = int(code[1:], 16)
        else:
            return ONE if code[0] == "c" else _ANSI_LETTERS.get(code, found[0])
        return chr(number) if 6 < number < 0xD800 else ONE

    return _ANSI.sub(char, text)


def _bare(found: re.Match[str]) -> str:
    if found[2]:
        raise Unreadable(AMBIGUOUS)
    return found[0].translate(_MARK) if found[1] is None else found[1].strip("\n")


def _split(value: str) -> str:
    return _BLANKS.sub(_SPLIT, value).replace(ONE, MANY)


def _without_escapes(backquoted: str) -> str:
    return re.sub(r"\\([$`\\])", r"\1", backquoted)


def _choices(inside: str) -> list[str] | None:
    """What one pair of braces stands for; None if that is too many to list."""
    if _COMMA in inside:
        return inside.split(_COMMA)
    ends = _RANGE.match(inside)
    if ends is None:
        return [f"{{{inside}}}"]
    if ends[0] != inside or re.search(r"(?<!\d)0\d", inside):  # a step, or padding
        return None
    first, last = (int(ends[1]), int(ends[2])) if ends[1] else (ord(ends[3]), ord(ends[4]))
    steps = range(first, last + 1) if first <= last else range(first, last - 1, -1)
    return [str(n) if ends[1] else chr(n) for n in steps] if len(steps) <= _MAX_WORDS else None
