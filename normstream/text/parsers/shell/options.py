"""Option parsing in the manner of getopt: splits a command's arguments into flags and operands."""

from functools import cache
from typing import NamedTuple

from normstream.text.parsers.shell.option_tables import OPTIONS
from normstream.text.parsers.shell.words import MANY, ONE, SOME_WORDS, is_known

_OF_SUBCOMMANDS = frozenset(key.partition(" ")[0] for key in OPTIONS if " " in key)


class _Option(NamedTuple):
    names: tuple[str, ...]
    takes: str  # "=" for a value, "?" for one that must be attached, "" for none


class _Table(NamedTuple):
    options: dict[str, _Option]
    ordered: bool  # options end at the first operand
    whole: bool  # a word after one dash is one option, not several letters
    valued: bool  # an option that isn't listed takes a value


class Arguments:
    """`flags` has every spelling of each flag. `values` has the flags' values, under each name."""

    __slots__ = ("flags", "operands", "subcommand", "values")

    def __init__(self, program: str, args: list[str]) -> None:
        self.flags: list[str] = []
        self.operands: list[str] = []
        self.values: dict[str, list[str]] = {}
        self.subcommand = ""
        if args:
            self._read(program, args)

    def has(self, *names: str) -> bool:
        return any(name in self.flags for name in names)

    def given(self, *names: str) -> list[str]:
        return [value for name in names for value in self.values.get(name, ())]

    def last(self, *names: str) -> str | None:
        """The value that counts when an option is repeated."""
        values = self.given(*names)
        return values[-1] if values else None

    def _read(self, program: str, args: list[str]) -> None:
        listed = program in OPTIONS
        table = _table(program if listed else "")
        operands, flags = self.operands, self.flags
        rest, ended, in_doubt = args[::-1], False, False
        if program == "tar" and args[0].isalpha():  # `tar xf` is `tar -xf`
            rest[-1] = f"-{args[0]}"
        while rest:
            word = rest.pop()
            if not ended and word[:1] == "-" and word != "-":
                if word == "--":
                    ended = True
                    flags.append(word)
                elif not self._flag(word, rest, table, listed):
                    in_doubt = True
                continue
            if not ended and (word[:1] == ONE or MANY in word):
                flags.append(SOME_WORDS)
            if program == "git" and not operands:
                word = word.lower() if is_known(word) else word  # as git reads its aliases
            operands.append(word)
            if len(operands) == 1:
                # After a flag that may take a value, this word could be that value.
                self.subcommand = SOME_WORDS if in_doubt else word
            ended = ended or table.ordered
            if len(operands) <= 2 and program in _OF_SUBCOMMANDS:
                key = " ".join((program, *operands))
                if key in OPTIONS:
                    table, ended = _table(key), False

    def _flag(self, word: str, rest: list[str], table: _Table, listed: bool) -> bool:
        """Returns whether it is certain that the next word was rightly taken or left."""
        if MANY in word:
            self.flags.append(SOME_WORDS)
            rest.append(SOME_WORDS)
        if word[1] == "-" or table.whole:
            name, attached, value = word.partition("=")
            option = table.options.get(name) or _abbreviated(name, table)
            self.flags += dict.fromkeys((name, *option.names)) if option else [name]
            takes = option.takes if option else "=" * table.valued
            if attached or (takes == "=" and rest):
                self._value(option.names if option else (name,), value if attached else None, rest)
            return bool(option or attached)
        if not listed and len(word) > 2:  # it may be one long option, as in `java -jar`
            self.flags.append(word.partition("=")[0])
        certain = True
        for index, letter in enumerate(word[1:], 2):
            name = f"-{letter}"
            if letter in (ONE, MANY):
                self.flags.append(SOME_WORDS)
                return False
            if not letter.isalnum() and name not in table.options:
                break
            option = table.options.get(name) or _Option((name,), "=" * table.valued)
            certain = certain and name in table.options
            self.flags += option.names
            if option.takes:
                if word[index:] or (option.takes == "=" and rest):
                    self._value(option.names, word[index:] or None, rest)
                break
        return certain

    def _value(self, names: tuple[str, ...], value: str | None, rest: list[str]) -> None:
        if value is None:
            value = rest.pop()
            if MANY in value:  # its first word is the value, and more may follow
                rest.append(SOME_WORDS)
        for name in names:
            self.values.setdefault(name, []).append(value)


def _abbreviated(name: str, table: _Table) -> _Option | None:
    """getopt and git take the start of a long option for the whole."""
    if len(name) < 3 or name[1] != "-" or table.valued or not is_known(name):
        return None
    found = [option for known, option in table.options.items() if known.startswith(name)]
    if len(found) < 2:
        return found[0] if found else None
    return _Option(tuple(name for option in found for name in option.names), "")


@cache
def _table(key: str) -> _Table:
    entries = OPTIONS.get(key, "").split()
    options: dict[str, _Option] = {}
    for entry in entries:
        if entry[0] == "-":
            names = entry.rstrip("=?")
            option = _Option(tuple(names.split("/")), entry[len(names) :])
            options |= dict.fromkeys(option.names, option)
    return _Table(options, "ORDERED" in entries, "WHOLE" in entries, "VALUED" in entries)
