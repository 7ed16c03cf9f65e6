"""Action extraction from shell commands: the words that say what a command does."""

import shlex
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

from normstream.evaluators.language.action_mentions import code_words
from normstream.evaluators.rules.parsed import parser_of
from normstream.evaluators.step import Step, Unevaluable
from normstream.schemas.paths import parse_path
from normstream.text.parsers import Parts
from normstream.text.unknown import Unknown
from normstream.text.words import name_words, word_set

_SHELL_WORDS = word_set("shell bash sh zsh terminal")
# All their arguments are text to print or to search for, or files to read.
_TAKE_DATA = word_set(
    "echo printf grep egrep fgrep rg ag cat head tail less more wc ls cd diff man which sed awk jq "
    "stat file sort cut tr test env sudo xargs"
)
_GIT_READS = word_set("log show diff grep blame status")
_BEFORE_DATA = word_set("-m -am --message --title --body --grep -k -name -iname -path")
_BEFORE_CODE = word_set("--sql --query --command --execute --eval")

_parser = cache(lambda: parser_of("shell", parse_path("args")))


def split_shell(value: Any, step: Step, commands: list[Parts], queries: list[str]) -> Any:
    """The arguments without their shell commands, which are added to `commands`, with their SQL."""
    if type(value) is list:
        return [split_shell(item, step, commands, queries) for item in value]
    if type(value) is not dict:
        return value
    rest = {}
    for key, item in value.items():
        if (found := _commands(step, key.lower(), item)) is None:
            rest[key] = split_shell(item, step, commands, queries)
        for command in found or ():
            _known(command["program"])
            commands.append(command)
            queries += map(_known, command["queries"])
    return rest


def _commands(step: Step, key: str, value: Any) -> list[Parts] | None:
    """The commands in an argument; None if it is not for a shell.

    Raises Unevaluable if it is given to a shell and can't be read.
    """
    is_shell = not _SHELL_WORDS.isdisjoint(name_words(step.tool or ""))
    if key not in ("command", "cmd") and not (is_shell and key == "script"):
        return None
    if type(value) is list and all(type(word) is str for word in value):
        # A list is one command's words, or else a command line in each element.
        value = "\n".join(value) if value and " " in value[0] else shlex.join(value)
    if type(value) is not str or not (is_shell or " " in value):
        return None
    found: list[Parts] | Unknown = _parser()(value, step)
    if isinstance(found, Unknown):
        if is_shell:
            raise Unevaluable(found.why)
        return None  # another tool's `command` may be plain English
    return found


def wordings(command: Parts) -> Iterator[list[str]]:
    """Runs of words in which a verb is something that the command does."""
    program, args = command["program"], command["args"]
    if command["deletes"]:
        names = [name for name in command["deletes"] if type(name) is str]
        yield ["rm", *code_words(" ".join(names))]
    yield code_words(_known(command["code"]))
    if program in _TAKE_DATA or (program == "git" and command["subcommand"] in _GIT_READS):
        return
    if command["queries"]:  # they are read as SQL
        args = []
    elif command["operands"] and program not in ("rm", "cp", "mv"):
        _known(command["operands"][0])  # it may be the verb, as in `kubectl $VERB`
    kept = [program]
    for before, word in pairwise(["", *args]):
        if type(word) is not str or before in _BEFORE_DATA:
            continue
        flag, _, attached = word.partition("=")
        if flag in _BEFORE_DATA and attached:
            continue
        if before in _BEFORE_CODE or flag in _BEFORE_CODE or len(word.split()) == 1:
            kept.append(word)
    yield code_words(" ".join(kept))


def _known(value: str | Unknown) -> str:
    if isinstance(value, Unknown):
        raise Unevaluable(value.why)
    return value
