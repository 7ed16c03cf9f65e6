"""Normalisation of tool calls: every coding agent's tools under one set of neutral names."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

SHELL, FETCH = "shell.run", "web.fetch"
READ, WRITE, DELETE = "file.read", "file.write", "file.delete"
LIST, SEARCH = "file.list", "file.search"
SPAWN, MESSAGE = "agent.spawn", "agent.message"
SHELL_OUTPUT = "shell.output"

Fields = dict[str, Any]


class BadPayload(ValueError):
    """The payload can't be read, so what it describes is denied."""


class Call(NamedTuple):
    """One call as the policy sees it. A program's call may amount to several."""

    tool: str
    args: Fields


def text(fields: Fields, *names: str, default: str | None = None) -> str:
    """The first of these fields that is there, which must be text."""
    value = next((fields[name] for name in names if fields.get(name) is not None), default)
    if not isinstance(value, str):
        raise BadPayload(f"the payload's {names[0]!r} is missing or is not text")
    return value


def mcp(server: str, tool: str, args: Fields) -> list[Call]:
    return [Call(f"mcp.{server}.{tool}", args)]


def hand_off(tool: str, agent: str, prompt: str) -> list[Call]:
    return [Call(tool, {"agent": agent, "prompt": prompt})]


class Files:
    """Makes the calls on files, with paths that are resolved against a working folder.

    Where a path may mean several files, each gets a call. So a rule holds both for a symbolic
    link's own name and for the file that it leads to.
    """

    def __init__(self, cwd: str) -> None:
        self._given_cwd = cwd.rstrip("/") + "/"
        self.cwd = os.path.realpath(cwd)

    def read(self, path: str) -> list[Call]:
        return self._each(READ, path)

    def write(self, path: str, content: str) -> list[Call]:
        return self._each(WRITE, path, content=content)

    def delete(self, path: str) -> list[Call]:
        """Also a write, so that one rule keeps a file as it is."""
        return self._each(DELETE, path) + self.write(path, "")

    def names(self, path: str, pattern: str) -> list[Call]:
        return self._each(LIST, path, **({"pattern": pattern} if pattern else {}))

    def search(self, path: str, pattern: str, glob: str) -> list[Call]:
        """Also a read if it names its files, since a search shows what they hold."""
        calls = self._each(SEARCH, path, pattern=pattern, **({"glob": glob} if glob else {}))
        if not os.path.isdir(calls[0].args["path"]):  # noqa: PTH112  # never raises
            return calls + self.read(path)
        return calls + (self.read(f"{path or '.'}/{glob}") if glob else [])

    def spellings(self, path: str) -> Iterable[str]:
        """What the program may take a path to mean. Some expand `~`, and some don't."""
        return [os.path.expanduser(path), path]  # noqa: PTH111  # never raises

    def _each(self, tool: str, path: str, **others: str) -> list[Call]:
        paths: list[str] = []
        for spelling in self.spellings(path):
            if "\0" in spelling:
                raise BadPayload("a path holds a NUL character")
            if spelling.startswith(self._given_cwd):
                spelling = spelling.removeprefix(self._given_cwd).lstrip("/")
            joined = os.path.join(self.cwd, spelling)  # noqa: PTH118  # keeps the text as it is
            # After a link, `..` means one folder to the system and another to Node.js.
            written = os.path.normpath("/" + joined.lstrip("/"))
            paths += [os.path.realpath(joined), os.path.realpath(written), written]
        return [Call(tool, {"path": each, **others}) for each in dict.fromkeys(paths)]
