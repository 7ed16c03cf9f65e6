"""List loading for hosts: turns a file or values into the records that put a list on a log."""

import logging
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from pathlib import Path
from weakref import WeakValueDictionary

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.evaluators.named_list import NamedList
from normstream.policy.document import read_bytes
from normstream.policy.list_files import MAX_FILE_BYTES, checked_entries, parse_entries
from normstream.schemas.errors import PolicyError, Problem
from normstream.schemas.json_values import encode
from normstream.schemas.lists import ListSource
from normstream.schemas.records import ListPart, ListVersion
from normstream.schemas.replies import ListStatus, Status

# With four bytes to a character at most, a part stays well within Kafka's limit for a record.
PART_LENGTH = 400_000

_parsed: WeakValueDictionary[str, NamedList] = WeakValueDictionary()  # by `ListFile.hash`

logger = logging.getLogger("normstream")


class ListFile:
    """A list's file, read but not parsed, which is enough to tell whether it has changed."""

    def __init__(self, name: str, path: Path, source: ListSource) -> None:
        self.name, self.path, self._source = name, path, source
        self._data = read_bytes(str(path), MAX_FILE_BYTES)
        hashed = sha256(encode([name, path.suffix, source.column, source.allow_empty]))
        hashed.update(self._data)
        self.hash = hashed.hexdigest()

    def parse(self) -> NamedList:
        if (found := _parsed.get(self.hash)) is None:
            entries = parse_entries(self._data, self.path, self._source.column)
            found = _parsed[self.hash] = _list_of(self.name, entries, self._source, str(self.path))
        return found


def list_files(policy: CompiledPolicy) -> list[ListFile]:
    return [ListFile(name, each.path, each) for name, each in policy.lists.items() if each.path]


def read_lists(policy: CompiledPolicy) -> list[NamedList]:
    """The lists that the policy's files hold now. Raises PolicyError."""
    return [file.parse() for file in list_files(policy)]


def list_of_values(name: str, values: Iterable[object], source: ListSource) -> NamedList:
    return _list_of(name, checked_entries(values), source, None)


def send(
    entries: NamedList,
    statuses: Sequence[Status],
    add_part: Callable[[ListPart], object],
    *,
    from_file: bool,
) -> ListVersion:
    """Sends the parts, unless they are in force. A control record must then name the result."""
    name, digest = entries.name, entries.digest
    if not is_in_force(entries, statuses):
        for number, text in sorted(entries.parts.items()):
            add_part(ListPart(name=name, digest=digest, number=number, entries=text.split("\n")))
    parts = len(entries.parts)
    return ListVersion(
        name=name, digest=digest, parts=parts, entries=len(entries), from_file=from_file
    )


def named(name: str, statuses: Sequence[Status]) -> list[ListStatus | None]:
    """What each partition has under this name. With no statuses, as for one that has nothing."""
    found = [next((e for e in status.lists or () if e.name == name), None) for status in statuses]
    return found or [None]


def is_in_force(entries: NamedList, statuses: Sequence[Status]) -> bool:
    """Whether every partition has the whole of this very version."""
    now = named(entries.name, statuses)
    return all(each and each.loaded and each.digest == entries.digest for each in now)


def is_new(entries: NamedList, statuses: Sequence[Status]) -> bool:
    """Whether a policy's file says something new. One that doesn't must undo no replacement."""
    for current in named(entries.name, statuses):
        if current is None or entries.digest not in current.seen:
            return True
        if entries.digest == current.digest and not (current.loaded and len(current.seen) == 1):
            return True  # a part is missing, or the file has caught up with a replacement
    if current is not None and current.digest != entries.digest:
        logger.warning(
            "the file of the list %r is not new, so the version that %s loaded since stays in "
            "force; to go back to the file, run `normstream lists replace`",
            *(entries.name, current.by),
        )
    return False


def _list_of(name: str, entries: list[str], source: ListSource, file: str | None) -> NamedList:
    if not entries and not source.allow_empty:
        # An export that failed is the likelier cause, and an empty deny-list stops nothing.
        message = f"the list '{name}' has no entries; if it may be empty, set 'allow_empty: true'"
        raise PolicyError([Problem(message, (), file)])
    text = "\n".join(entries)
    made = NamedList.shared(name, sha256(f"{name}\n{text}".encode()).hexdigest()[:32])
    start = number = 0
    while start < len(text):
        end = text.find("\n", start + PART_LENGTH)
        end = len(text) if end < 0 else end
        made.parts.setdefault(number, text[start:end])
        start, number = end + 1, number + 1
    return made
