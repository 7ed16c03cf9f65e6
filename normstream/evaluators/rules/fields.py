"""Field access: compiles a path, such as `args.amount`, to a function that reads it."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any
from unicodedata import category, normalize

from normstream.evaluators.step import Step, Unevaluable
from normstream.schemas.calendar import TIME, TIME_PARTS, zone_named
from normstream.schemas.conditions import TYPE_NAMES
from normstream.schemas.json_values import encode
from normstream.schemas.paths import EACH, PART, Path
from normstream.text.unknown import Unknown as Unknown

Reader = Callable[[Step], Any]
ITEM = "#item"  # in a step's memo: the parts of the command, path, URL or statement under test


def reader(path: Path) -> Reader:
    """Reads one value or an Unknown; for a path with [*], a list of those."""
    if path.root == PART:
        return _part_reader(path)
    if path.root == TIME:
        zone, read = zone_named(str(path.keys[0])), TIME_PARTS[str(path.keys[1])].read
        return lambda step: read(datetime.fromtimestamp(step.moment, zone))
    root = _root_reader(path)
    keys = path.keys[1:] if path.root == "results" else path.keys
    missing = Unknown(f"{path.text} is missing", absent=True)
    if path.fans_out:
        return lambda step: _walk_each(root(step), keys, missing, path)
    if len(keys) == 1 and isinstance(key := keys[0], str):

        def read_key(step: Step) -> Any:
            value = root(step)
            if type(value) is dict:
                return value.get(key, missing)
            return _walk(value, keys, missing, path)

        return read_key
    if keys:
        return lambda step: _walk(root(step), keys, missing, path)
    return lambda step: missing if (value := root(step)) is None else value


def require(value: Any) -> Any:
    if type(value) is Unknown:
        raise Unevaluable(value.why)
    return value


def is_absent(value: Any) -> bool:
    return value is None or (type(value) is Unknown and value.absent)


def key_text(value: Any, path: Path, *, fold: bool) -> str:
    """A value as the key of a tally or a lookup.

    `fold` ignores case and invisible characters. Use it where a new spelling could evade a limit,
    such as a customer's budget, and not where a look-alike could gain a permission.
    """
    if type(value) is str and value.isascii():  # the usual case
        return value.strip().lower() if fold else value
    if require(value) is None or (fold and isinstance(value, dict | list)):
        raise Unevaluable(f"{path.text} is {describe_type(value)}, not a name or a number")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else encode(value).decode()
    if fold and not text.isascii():
        text = "".join(char for char in normalize("NFKC", text) if category(char) != "Cf")
    return text.strip().casefold() if fold else text


def describe_type(value: object) -> str:
    name = TYPE_NAMES[type(value)]
    return "null or NaN" if value is None else f"an {name}" if name == "object" else f"a {name}"


def leaves(value: Any) -> Iterator[Any]:
    """Every string, number, boolean and null inside a JSON value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def _part_reader(path: Path) -> Reader:
    if len(path.keys) == 1:
        return lambda step: step.memo[ITEM]
    name, keys = path.keys[1], path.keys[2:]
    if not keys:
        return lambda step: step.memo[ITEM][name]
    if path.fans_out:
        return lambda step: items if type(items := step.memo[ITEM][name]) is list else [items]
    missing = Unknown(f"{path.text} is missing", absent=True)
    return lambda step: _walk(step.memo[ITEM][name], keys, missing, path)


def _root_reader(path: Path) -> Reader:
    match path.root:
        case "role" | "tool":
            return attrgetter(path.root)
        case "args":
            return _read_args
        case "identity":  # a host may hold it as a subclass of dict
            return lambda step: step.event.identity and dict(step.event.identity)
        case "content":
            return partial(_read_data, path) if path.keys else _read_content
        case "results":
            name = str(path.keys[0])
            none = Unknown(f"there is no earlier '{name}' result", absent=True)
            return lambda step: step.lookup(name, step) if step.lookup else none
    return attrgetter(f"event.{path.root}")


_CUT = Unknown("the result was too long to be read whole")
_REPEATED = Unknown("the content's JSON repeats a key, so it has no one value")
_MARKED = "#repeats"  # in a step's memo: its data, with _REPEATED at each repeated key


def _read_args(step: Step) -> Any:
    return step.event.args if step.call is None else step.call.args


def _read_content(step: Step) -> Any:
    event = step.event
    if event.truncated:
        return _CUT
    return "" if event.content is None and event.kind != "tool_call" else event.content


def _read_data(path: Path, step: Step) -> Any:
    if step.event.truncated:
        return _CUT
    if type(step.event.content) is str and repeats_a_key(step):
        keys = tuple(takewhile(lambda key: key is not EACH, path.keys))
        if _REPEATED in leaves(_walk(step.memo[_MARKED], keys, _CUT, path)):
            return _REPEATED
    return step.data


def repeats_a_key(step: Step) -> bool:
    """Whether the content is JSON text that repeats a key. Parsers differ on which value counts."""
    if _MARKED not in step.memo:
        text, marked = step.event.content, None
        # Each value that parsing drops takes a colon with it, which is quick to check first.
        if (type(text) is str and type(step.data) in (dict, list)) and (
            "\\u003" in text or text.count(":") != encode(step.data).count(b":")
        ):
            marked = json.loads(text, object_pairs_hook=_mark_repeats)
        step.memo[_MARKED] = marked if marked and _REPEATED in leaves(marked) else None
    return step.memo[_MARKED] is not None


def _mark_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    marked: dict[str, Any] = {}
    for key, value in pairs:
        marked[key] = _REPEATED if key in marked else value
    return marked


def _walk(value: Any, keys: tuple[str | int | None, ...], missing: Unknown, path: Path) -> Any:
    for key in keys:
        if type(value) is dict and type(key) is str:
            value = value.get(key, missing)
        elif type(value) is list and type(key) is int:
            value = value[key] if -len(value) <= key < len(value) else missing
        else:
            return _dead_end(value, missing, path)
    return value


def _walk_each(
    value: Any, keys: tuple[str | int | None, ...], missing: Unknown, path: Path
) -> list[Any]:
    if EACH not in keys:
        return [_walk(value, keys, missing, path)]
    split = keys.index(EACH)
    items = _walk(value, keys[:split], missing, path)
    if type(items) is not list:
        return [_dead_end(items, missing, path)]
    rest = keys[split + 1 :]
    return [found for item in items for found in _walk_each(item, rest, missing, path)]


def _dead_end(value: Any, missing: Unknown, path: Path) -> Unknown:
    if type(value) is Unknown:
        return value
    if value is None:
        return missing
    return Unknown(f"{path.text} cannot be read, because part of it is {describe_type(value)}")
