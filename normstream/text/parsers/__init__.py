"""Parsers for arguments that have a grammar of their own: commands, paths, URLs and SQL.

Each module that `schemas.parsers` names defines:

- `parse(text, place)`, which gives a list with a dict of parts for each thing in the text, or an
  `Unknown` if the text can't be read. A part is a JSON value, None where there is none, or an
  `Unknown`; a list may hold `Unknown`s too.
- a `PartTestFactory` for each of its own tests, under that test's name.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from normstream.text.unknown import Unknown


class Place(NamedTuple):
    """The caller's working folder and home folder, where it gave them."""

    cwd: str | None = None
    home: str | None = None


NOWHERE = Place()
Parts = dict[str, Any]
PartTest = Callable[[Parts], bool | Unknown]
# It takes the test's values, and whether a match lets the event through. A test that holds for any
# of the values is returned. A bad value raises ValueError.
PartTestFactory = Callable[[tuple[str, ...], bool], PartTest]
