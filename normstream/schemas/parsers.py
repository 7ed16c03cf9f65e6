"""Vocabulary of the tests that parse a field: the parts that each one offers to a condition."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args


class Parser(NamedTuple):
    module: str  # in normstream.text.parsers; it is imported only for a policy that uses it
    noun: str  # one thing that it finds, in reasons
    parts: tuple[str, ...]
    lists: tuple[str, ...] = ()  # the parts that are lists
    tests: Mapping[str, str] = {}  # its own tests, which take one text or several, and their words
    needs_place: bool = False  # whether it reads `context.cwd` and `context.home`
    # What a part can be, as its values or its type. A test against anything else is a mistake.
    values: Mapping[str, tuple[str, ...] | type] = {}
    shown_for: Mapping[str, str] = {}  # the part that `explain` shows for one of its own tests
    lower_case: tuple[str, ...] = ()  # the parts that never have a capital letter
    # Keys that say how to read the text: the choices of each, or None for a list of names.
    settings: Mapping[str, tuple[str, ...] | None] = {}
    # For a part or a test: an expression that finds a value which can never match, and the cure.
    mistakes: Mapping[str, tuple[str, str]] = {}


_SQL_KINDS = (
    *("select", "insert", "update", "delete", "merge", "truncate", "create", "alter", "drop"),
    *("grant", "revoke", "copy", "set", "show", "transaction"),
)
SqlDialect = Literal[
    "bigquery", "duckdb", "mysql", "oracle", "postgres", "snowflake", "sqlite", "tsql"
]

PARSERS = {
    "shell": Parser(
        "shell",
        "a command",
        parts=("program", "subcommand", "text", "input", "code"),
        lists=(
            *("flags", "operands", "args", "redirects", "piped_from"),
            *("reads", "writes", "deletes", "urls", "queries"),
        ),
        values=dict.fromkeys(("program", "subcommand", "text", "input", "code"), str),
        mistakes={
            "program": (
                r"^(/usr(/local)?|/opt/homebrew)?/s?bin/[^/]+$|^[^/]*\s|[*?]",
                "write the name alone, as in {program: git, subcommand: push}",
            ),
            "subcommand": (r"\s", "it is one word; test the next ones in operands"),
            "flags": (r"^[^-]|[=\s]", "write a flag with its dashes and no value, as in --force"),
        },
    ),
    "path": Parser(
        "paths",
        "a path",
        parts=("full", "name", "extension", "absolute"),
        tests={"inside": "is inside", "glob": "fits"},
        needs_place=True,
        values={"full": str, "name": str, "extension": str, "absolute": bool},
        lower_case=("extension",),
        mistakes={
            "extension": (r"[.*]", "write what follows the last dot, as in pem"),
            "inside": (r"\*", "it takes no wildcards; use glob, with /** at the end"),
            "glob": (
                r"\{[^{}]*,[^{}]*\}|[^/]/$",
                "write alternatives as a list, and a folder as **/keys/**",
            ),
        },
    ),
    "url": Parser(
        "urls",
        "a URL",
        parts=("scheme", "host", "port", "path", "private"),
        tests={"domain": "is in the domain", "network": "is in the network"},
        values={"scheme": str, "host": str, "port": int, "path": str, "private": bool},
        shown_for={"domain": "host", "network": "host"},
        lower_case=("scheme", "host"),
        mistakes={
            "scheme": (r"[:/]", "write it without ://, as in https"),
            "host": (
                r"[*/@[]|.\.$|^[^:]*:[^:]*$",
                "write a name or an address alone, or use domain to cover subdomains",
            ),
            "path": (r"^[^/]", "a path starts with /"),
        },
    ),
    "sql": Parser(
        "sql",
        "a statement",
        parts=("kind", "read_only", "all_rows"),
        tests={"tables": "uses the tables"},
        shown_for={"tables": "tables"},
        values={"kind": _SQL_KINDS, "read_only": bool, "all_rows": bool},
        settings={"dialect": get_args(SqlDialect), "pure_functions": None},
    ),
}
