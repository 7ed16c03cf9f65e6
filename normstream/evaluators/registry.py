"""Norm registry: finds the class that `use` names."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from normstream.evaluators.norm import Norm
from normstream.schemas.errors import suggest

ENTRY_POINTS = "normstream.norms"
# Each is the class of that name, capitalised, in the module of that name.
BUILT_IN = (
    "actions",
    "coalition",
    "conflict",
    "contract",
    "deadlock",
    "deception",
    "delegation",
    "directives",
    "flow",
    "judge",
    "limit",
    "loop",
    "pattern",
    "pin",
    "proportionality",
    "role",
    "schema",
    "sequence",
)


def find_norm(use: str) -> type[Norm[Any]]:
    """A built-in norm, an entry point, or `module:Class`. Raises ValueError."""
    if use in BUILT_IN:
        target = f"normstream.evaluators.norms.{use}:{use.capitalize()}"
    elif ":" in use or "." in use:
        target = use
    else:
        installed = {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
        if use not in installed:
            raise ValueError(f"unknown norm '{use}'; {suggest(use, [*BUILT_IN, *installed])}")
        target = installed[use]
    try:
        found = resolve_name(target)
    except Exception as error:  # importing runs the user's module
        raise ValueError(f"cannot import '{target}': {error}") from None
    if not (isinstance(found, type) and issubclass(found, Norm)):
        raise ValueError(f"'{target}' is not a subclass of normstream.evaluators.norm.Norm")
    return found
