"""Field paths, such as `args.items[*].price`."""

import json
import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from normstream.schemas.errors import suggest
from normstream.schemas.event import Usage
from normstream.schemas.parsers import PARSERS

NESTED_ROOTS = ("args", "context", "content", "usage", "results", "cites", "identity")
FLAT_ROOTS = ("agent", "role", "to", "tool", "kind", "tenant", "id", "conversation", "error")
EACH = None  # the key that stands for [*]
PART = "#part"  # the root of a path to a part of a parsed field; its first key is the parser's name

_ROOT = re.compile(r"[^.\[]*")
_STEP = re.compile(r'\.([^.\[\]]+)|\[(\*)\]|\[(-?\d+)\]|\[("(?:[^"\\]|\\.)*")\]')


class Path(NamedTuple):
    text: str
    root: str
    keys: tuple[str | int | None, ...]

    @property
    def fans_out(self) -> bool:
        return EACH in self.keys


def parse_path(text: str) -> Path:
    root = _ROOT.match(text)[0]  # type: ignore[index]  # the pattern matches any text
    if root not in NESTED_ROOTS + FLAT_ROOTS:
        hint = suggest(root, NESTED_ROOTS + FLAT_ROOTS)
        raise ValueError(f"'{text}' does not start with a field of an event; {hint}")
    keys = _steps(text, len(root))
    if keys and root in FLAT_ROOTS:
        raise ValueError(f"'{root}' is text and has no fields; write '{root}' alone")
    if root == "usage" and (len(keys) != 1 or keys[0] not in Usage.__annotations__):
        choices = (f"usage.{name}" for name in Usage.__annotations__)
        raise ValueError(f"'{text}' is not a measure of usage; {suggest(text, choices)}")
    if root == "results" and not (keys and isinstance(keys[0], str)):
        raise ValueError(f"'{text}' names no lookup; write results.NAME.FIELD")
    return Path(text, root, tuple(keys))


def parse_part(text: str, parser: str) -> Path:
    """A path such as `flags[*]`, inside the test named `parser`."""
    known = PARSERS[parser]
    name = _ROOT.match(text)[0]  # type: ignore[index]  # the pattern matches any text
    if name not in known.parts + known.lists:
        hint = suggest(name, (*known.parts, *known.lists, *known.tests))
        raise ValueError(f"{known.noun} has no part '{name}'; {hint}")
    keys = _steps(text, len(name))
    if keys and name in known.parts:
        raise ValueError(f"'{name}' is one value; write '{name}' alone")
    if len(keys) > 1 or any(isinstance(key, str) for key in keys):
        raise ValueError(f"'{name}' is a list; write {name}, {name}[0] or {name}[*]")
    return Path(text, PART, (parser, name, *keys))


def _steps(text: str, position: int) -> list[str | int | None]:
    keys: list[str | int | None] = []
    while position < len(text):
        step = _STEP.match(text, position)
        if step is None:
            raise ValueError(f"'{text}' is not a path; write steps as .key, [0], [*] or [\"a.b\"]")
        name, each, index, quoted = step.groups()
        keys.append(EACH if each else int(index) if index else name or json.loads(quoted))
        position = step.end()
    return keys


def _checked(text: str) -> str:
    parse_path(text)
    return text


PathText = Annotated[str, AfterValidator(_checked)]
