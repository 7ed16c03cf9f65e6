"""Exception types, and helpers for their messages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

Location = tuple[str | int, ...]


class NormstreamError(Exception):
    """Base of every error that normstream raises on purpose."""


class InvalidRecord(NormstreamError, ValueError):
    """Bytes or values that are not an event, or an event past a limit."""


class TooLarge(InvalidRecord):
    """A record past the limit on its size."""


class Unavailable(NormstreamError):
    """The log cannot be reached or written, or nobody is deciding."""


@dataclass(frozen=True)
class Problem:
    """One mistake in a policy. `location` is the path of keys that leads to it."""

    message: str
    location: Location = ()
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return ": ".join(part for part in (place, dotted(self.location), self.message) if part)


class PolicyError(NormstreamError, ValueError):
    """A policy that cannot be loaded or published."""

    def __init__(self, problems: str | Sequence[Problem]) -> None:
        self.problems = [Problem(problems)] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(map(str, self.problems)))


def suggest(word: object, known: Iterable[str]) -> str:
    """The likeliest intended word, or else all the choices."""
    choices = sorted(known)
    close = get_close_matches(str(word), choices, n=1)
    return f"did you mean '{close[0]}'?" if close else f"use one of: {', '.join(choices)}"


def dotted(location: Iterable[str | int]) -> str:
    """A path of keys as it is written in a message, such as `rules[0].when`."""
    steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in location)
    return "".join(steps).removeprefix(".")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"
