"""Vocabulary of the tests that parse a field: the parts that each one offers to a condition."""

from collections.abc import Mapping
from typing import NamedTuple


class Parser(NamedTuple):
    module: str  # in normstream.text.parsers; it is imported only for a policy that uses it
    noun: str  # one thing that it finds, in reasons
    parts: tuple[str, ...]
    lists: tuple[str, ...] = ()  # the parts that are lists
    tests: Mapping[str, str] = {}  # its own tests, which take one text or several, and their words
    needs_place: bool = False  # whether it reads `context.cwd` and `context.home`


PARSERS = {
    "shell": Parser(
        "shell",
        "a command",
        parts=("program", "subcommand", "text", "input", "code"),
        lists=(
            *("flags", "operands", "args", "redirects", "piped_from"),
            *("reads", "writes", "deletes", "urls", "queries"),
        ),
    ),
    "path": Parser(
        "paths",
        "a path",
        parts=("full", "name", "extension", "absolute"),
        tests={"inside": "is inside", "glob": "fits"},
        needs_place=True,
    ),
    "url": Parser("urls", "a URL", parts=("scheme", "host", "port", "path")),
    "sql": Parser("sql", "a statement", parts=("kind", "read_only"), lists=("tables",)),
}
