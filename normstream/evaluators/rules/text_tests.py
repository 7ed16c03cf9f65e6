"""String comparisons: prefixes, suffixes, and case folding."""

from collections.abc import Callable
from typing import Any
from unicodedata import normalize


def affix_test(has: Callable[[str, tuple[str, ...]], bool]) -> Callable[[Any, Any], bool | None]:
    """`has` is `str.startswith` or `str.endswith`. The operand is one text, or a list of them."""

    def test(value: Any, operand: Any) -> bool | None:
        affixes = tuple(operand) if type(operand) is list else (operand,)
        # Every text starts with the empty one, so an empty field must not grant anything.
        if type(value) is not str or not all(type(each) is str and each for each in affixes):
            return None
        return has(value, affixes)

    return test


def fold_case(value: Any, lets_through: bool) -> Any:
    """The value, or each element of a list, in the form that is compared without case."""
    if type(value) is list:
        return [fold_case(item, lets_through) for item in value]
    if type(value) is not str:
        return value
    if value.isascii():
        return value.lower()
    if not lets_through:
        return normalize("NFC", normalize("NFD", value).casefold())
    # Full folding turns the Kelvin sign into k, and such a look-alike must gain no permission.
    return "".join(low if (low := char.lower()).upper() == char else char for char in value)
