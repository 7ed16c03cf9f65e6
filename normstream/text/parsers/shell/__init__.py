"""Static analysis of a shell command line: every command that it would run, with its parts.

`syntax` walks the parse tree and `expansion` turns its nodes into words. `commands` makes the parts
of each command, with what `options`, `wrappers` and `effects` know about common programs.
"""

from normstream.text.parsers import Parts, Place
from normstream.text.parsers.shell.commands import Line
from normstream.text.parsers.shell.options import Arguments
from normstream.text.parsers.shell.words import Unreadable
from normstream.text.unknown import Unknown


def parse(text: str, place: Place) -> list[Parts] | Unknown:
    try:
        return Line(text).found
    except Unreadable as error:
        return Unknown(f"the command {error}")


def splits_flags(program: str) -> bool:
    """Whether a word such as `-rf` is only ever found as its letters."""
    return "-rf" not in Arguments(program, ["-rf"]).flags
