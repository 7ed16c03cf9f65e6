"""Shell words after expansion, the limits of a command line, and what passes through a pipe.

A word is text. Where a piece of it can't be known, a control character marks the place, so the mark
survives slicing and joining. A command line that holds those characters itself is refused.
"""

import re
from typing import NamedTuple

from normstream.text.unknown import Unknown

MAX_LENGTH = 128 * 1024  # characters; Linux passes no longer argument to `bash -c`
MAX_COMMANDS = 1000
MAX_DEPTH = 100
MAX_WORK = 8 * MAX_LENGTH  # characters read or made in all, since loops and wrappers repeat some

ONE = "\0"  # an unknown piece of one word, as in "$x"
MANY = "\1"  # an unknown piece that may also split into more words, as in $x
SOME_OUTPUT = f"{ONE}$(...)"
SOME_WORDS = f"{MANY}$(...)"
NOT_KNOWN = Unknown("part of the command comes from a variable or from another command's output")
AMBIGUOUS = "is written in a way that shells may read differently; write it more plainly"
# Arithmetic runs a substitution in an array's index, even in text that was quoted.
INDEXED_CALL = re.compile(r"\w\[[^\][\0\1]*?(?:\$\(|`)")


class Unreadable(Exception):
    """The whole line can't be read. The message follows the words "the command"."""


class Stream(NamedTuple):
    """What a command reads on standard input, or prints."""

    text: str = ""
    sources: tuple[str, ...] = ()  # the programs that it came from
    lists_files: bool = False  # whether the text is a glob for the file names that it holds


NO_INPUT = Stream()
UNKNOWN_OUTPUT = Stream(SOME_OUTPUT)


def is_known(word: str) -> bool:
    return ONE not in word and MANY not in word


def value_of(word: str) -> str | Unknown:
    return NOT_KNOWN if ONE in word or MANY in word else word


def as_written(word: str) -> str:
    return word.replace(ONE, "").replace(MANY, "")
