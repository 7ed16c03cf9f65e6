"""Named lists in a policy: where each comes from, and how rules and norms refer to one."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PrivateAttr, StrictBool, StrictInt

from normstream.schemas.errors import Location
from normstream.schemas.settings import Settings, Text

_TAKE_A_LIST = ("in", "not_in", "domain", "allow")


class ListSource(Settings):
    """A list's file. Without one, an operator supplies the entries."""

    file: Text | None = Field(default=None, description="A text or CSV file, beside the policy.")
    column: Text | Annotated[StrictInt, Field(ge=1)] | None = Field(
        default=None, description="A CSV column's heading, or its number if there is no header."
    )
    allow_empty: StrictBool = Field(default=False, description="Accept a list with no entries.")

    # Set by the loader. A policy that comes back from a log has none, so it reads no file.
    _path: Path | None = PrivateAttr(default=None)

    @property
    def path(self) -> Path | None:
        return self._path


def _spelled_out(source: object) -> object:
    return {"file": source} if isinstance(source, str) else {} if source is None else source


ListDeclaration = Annotated[
    ListSource, BeforeValidator(_spelled_out, json_schema_input_type=str | ListSource | None)
]


@dataclass(frozen=True)
class ListName:
    """The operand `{list: NAME}` in a condition."""

    name: str

    @staticmethod
    def of(operand: object) -> "ListName | None":
        name = operand.get("list") if isinstance(operand, dict) and len(operand) == 1 else None
        return ListName(name) if isinstance(name, str) else None


def lists_named_in(value: Any, at: Location = ()) -> Iterator[tuple[str, Location]]:
    """Each list that a rule or a norm uses, and where. `value` is its settings as JSON."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from lists_named_in(item, (*at, index))
    elif isinstance(value, dict):
        under = next((key for key in reversed(at) if isinstance(key, str)), None)
        if isinstance(value.get("list"), str) and under in _TAKE_A_LIST:
            yield value["list"], at
        for key, item in value.items():
            yield from lists_named_in(item, (*at, key))
