"""Lists in a backtest: which versions it starts with, and when a lookup can't be trusted."""

from collections.abc import Iterable, Mapping
from typing import Any

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.evaluators.named_list import NamedList
from normstream.evaluators.rules.fields import leaves
from normstream.schemas.event import Event
from normstream.sinks.archive.reader import Archive
from normstream.sinks.redaction import TOKEN
from normstream.streams.list_source import ListFile
from normstream.text.sensitive.scanner import kinds_in


def lists_from_files(policy: CompiledPolicy, archive: Archive) -> list[NamedList]:
    """A list's file stands in for the time before the log first had that list.

    If the archive's beginning is gone, the log may have had another version, so it can't.
    """
    earlier = archive.policies.values()
    files = []
    for name, source in policy.lists.items():
        had = [name in each.lists for each in earlier]
        is_new = not any(had) if archive.missing_until else not all(had)
        if source.path and had and is_new:
            files.append(ListFile(name, source.path, source))
    return [file.parse() for file in files]


def is_in_doubt(lists: Mapping[str, NamedList], names: Iterable[str], values: Any) -> bool:
    """Whether one of these lists is missing from the archive, or may hide one of these values."""
    for name in names:
        if (entries := lists.get(name)) is None:
            return True
        if entries.index(_has_tokens) and _would_hide(name, values):
            return True
    return False


def _has_tokens(entries: Iterable[str]) -> bool:
    return any("[" in entry and TOKEN.search(entry) for entry in entries)


def _would_hide(name: str, values: Any) -> bool:
    """The list's name may have made an entry a secret that the event's field did not."""
    return bool(
        kinds_in({name: [str(each) for each in leaves(values) if type(each) in (str, int)]})
    )


def values_of(event: Event) -> list[Any]:
    return [event.args, event.content, event.context, event.agent, event.to]
