"""Document parser: reads a YAML or JSON file into values that can be traced to their lines."""

import json
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from normstream.policy.diagnostics import explain_errors
from normstream.policy.scalars import check_typing
from normstream.policy.yaml_values import Parser, YamlMistake, read_yaml
from normstream.schemas.errors import Location, PolicyError, Problem
from normstream.schemas.json_values import TOO_DEEP, RepeatedKey, to_plain, unique_keys

MAX_FILE_BYTES = 8_000_000
M = TypeVar("M", bound=BaseModel)

_NO_URLS = "nothing is fetched from a URL; save the file and give its path"
_SYNTAX_HINTS = {
    "mapping values are not allowed": "check the indentation, and quote text that has ': '",
    "unknown escape": "put a regular expression in single quotes",
    "hexdecimal": "put text with backslashes in single quotes",
    "alphabetic or numeric": "quote a path that has [*], and text that starts with * or &",
    "nesting depth": TOO_DEEP,
    "cannot start any token": "put a value that starts with @, % or ` in quotes",
    "expected ',' or": "close the bracket, and quote a path or text that has [ ] { } or a comma",
    "end of stream": "close the quote",
    "expected ':'": "write 'key: value', with a space after the colon",
}


class Document:
    """`name` is None for values that come from Python."""

    def __init__(self, data: Any, name: str | None = None, source: bytes = b"") -> None:
        self.data = data
        self.name = name
        self.source = source

    def beside(self, path: str) -> Path:
        """A path that this file names, which starts from the file's own folder."""
        return Path(self.name or "").parent / path

    def read_beside(self, path: str, *location: str | int) -> "Document":
        """Reads the file that is named at `location`."""
        if "://" in path:
            raise self.error(_NO_URLS, *location)
        if not os.path.isfile(target := self.beside(path)):  # noqa: PTH113  # never raises
            raise self.error(f"there is no file '{target}'", *location)
        return read_document(target)

    def line(self, location: Location) -> int | None:
        """The line of the last of these keys that the file has."""
        node = self._tree
        if node is None:
            return None
        mark = node.start_mark
        for key in location:
            if isinstance(node, yaml.MappingNode):
                pair = next((pair for pair in node.value if pair[0].value == key), None)
                if pair is None:
                    break
                mark, node = pair[0].start_mark, pair[1]
            elif isinstance(node, yaml.SequenceNode) and key in range(len(node.value)):
                node = node.value[key]
                mark = node.start_mark
        return int(mark.line) + 1

    def problem(self, message: str, *location: str | int) -> Problem:
        return Problem(message, location, self.name, self.line(location))

    def error(self, message: str, *location: str | int) -> PolicyError:
        return PolicyError([self.problem(message, *location)])

    def validate(self, model: type[M], value: object, *at: str | int) -> M:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            mistakes = explain_errors(error, model)
        raise in_file_order(self.problem(message, *at, *keys) for keys, message in mistakes)

    @cached_property
    def _tree(self) -> Any:
        # Parsed lazily, because line numbers are only needed to report mistakes.
        try:
            trees = list(yaml.compose_all(self.source, Parser))
        except yaml.YAMLError:  # JSON that is not YAML
            return None
        return next((tree for tree in trees if tree.value), None)


def in_file_order(problems: Iterable[Problem]) -> PolicyError:
    return PolicyError(sorted(problems, key=lambda problem: problem.line or 0))


def read_document(path: str | os.PathLike[str]) -> Document:
    name = os.fspath(path)
    if "://" in name:
        raise _refusal(name, _NO_URLS)
    if "\n" in name:
        raise PolicyError("expected the path of a file, not its text")
    return parse_document(read_bytes(name, MAX_FILE_BYTES), name)


def read_bytes(name: str, limit: int) -> bytes:
    """Raises PolicyError for a file that can't be read, or has over `limit` bytes."""
    try:
        with Path(name).open("rb") as file:
            # A read allocates all that it asks for. A pipe's size is given as 0.
            data = file.read(min(os.fstat(file.fileno()).st_size or limit, limit) + 1)
    except (OSError, ValueError) as error:
        raise _refusal(name, f"cannot be read: {getattr(error, 'strerror', error)}") from None
    _check_size(data, limit, name)
    return data


def parse_document(source: bytes, name: str) -> Document:
    _check_size(source, MAX_FILE_BYTES, name)
    data = _read_json(source, name)
    if data is None:
        try:
            data = read_yaml(source)
        except YamlMistake as error:
            raise _refusal(name, str(error), error.line) from None
        except yaml.reader.ReaderError as error:
            line = source.count(b"\n", 0, error.position) + 1
            message = f"not UTF-8 text ({error.reason}); save the file as UTF-8"
            raise _refusal(name, message, line) from None
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, source, name) from None
    if data is None:
        raise _refusal(name, "the file is empty")
    return Document(data, name, source)


def _check_size(data: bytes, limit: int, name: str) -> None:
    if len(data) > limit:
        raise _refusal(name, f"the file is over the limit of {limit // 10**6} MB")


def _read_json(source: bytes, name: str) -> Any:
    """Returns None to leave the file to the YAML reader, which can locate a duplicate key."""
    try:
        data = json.loads(source, object_pairs_hook=unique_keys)
    except (RepeatedKey, UnicodeError):
        return None
    except RecursionError:
        raise _refusal(name, TOO_DEEP) from None
    except ValueError as error:
        if not name.lower().endswith(".json") or not isinstance(error, json.JSONDecodeError):
            return None
        message = f"not JSON: {error.msg} at column {error.colno}; "
        hint = "use straight double quotes, no comments, and no comma in a number or before } or ]"
        raise _refusal(name, message + hint, error.lineno) from None
    try:
        to_plain(data)
    except ValueError as error:
        raise _refusal(name, str(error)) from None
    return data


def _syntax_error(error: yaml.MarkedYAMLError, source: bytes, name: str) -> PolicyError:
    marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
    lines = source.decode(errors="replace").replace("\0", "").splitlines()
    for number in (number for number in marks if number < len(lines)):
        try:
            if "\t" in lines[number]:
                raise ValueError("YAML takes no tab here; indent with spaces")
            for word in filter(None, lines[number].lstrip("\ufeff").split(" ")):
                check_typing(word)
        except ValueError as cause:
            return _refusal(name, str(cause), number + 1)
    problem = error.problem or ""
    hints = (hint for sign, hint in _SYNTAX_HINTS.items() if sign in problem)
    opened = f" (in what starts on line {marks[1] + 1})" if len(set(marks)) > 1 else ""
    message = f"not YAML: {problem}{opened}; {next(hints, 'check the indentation and quotes')}"
    return _refusal(name, message, marks[0] + 1 if marks else None)


def _refusal(name: str, message: str, line: int | None = None) -> PolicyError:
    return PolicyError([Problem(message, (), name, line)])
