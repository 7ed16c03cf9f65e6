"""List administration: how an operator reads the lists in force, and sends new versions."""

import os
from collections.abc import Iterable
from pathlib import Path

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.schemas.errors import PolicyError, Unavailable, suggest
from normstream.schemas.lists import ListSource
from normstream.schemas.policy import Policy
from normstream.schemas.records import ListVersion, Probe, SetLists
from normstream.schemas.replies import ListStatus
from normstream.streams import list_source
from normstream.streams.host import Host

Entries = str | os.PathLike[str] | Iterable[str | int]
_PROBE = Probe(lists=True)


def in_force(host: Host, names: Iterable[str]) -> dict[str, ListStatus | None]:
    """None for a list that some partition has never had."""
    statuses = host.statuses(_PROBE)
    return {name: min(list_source.named(name, statuses), key=_health) for name in sorted(names)}


def declared(policy: Policy | None) -> dict[str, ListSource]:
    return {k: v for part in policy.parts() for k, v in part.lists.items()} if policy else {}


def replace(
    host: Host,
    policy: Policy | None,
    name: str,
    entries: Entries,
    column: str | int | None,
    by: str,
) -> ListStatus:
    sources = declared(policy)
    if name not in sources:
        hint = suggest(name, sources) if sources else "name it under 'lists', and publish"
        raise PolicyError(f"the policy in force has no list named {name!r}; {hint}")
    source = sources[name]
    if column is not None:
        if column == "" or (isinstance(column, int) and column < 1):
            raise PolicyError("a column is a heading, or a number from 1")
        source = source.model_copy(update={"column": column})
    if isinstance(entries, str | os.PathLike):
        new = list_source.ListFile(name, Path(entries), source).parse()
    else:
        new = list_source.list_of_values(name, entries, source)
    statuses = host.statuses(_PROBE)
    if not list_source.is_in_force(new, statuses):
        version = list_source.send(new, statuses, host.add_list_part, from_file=False)
        host.control(SetLists(lists=[version]), by)
    return require_loaded(host, [name])[0]


def send_changed(host: Host, policy: CompiledPolicy) -> list[ListVersion]:
    """Sends the lists whose files have changed. A control record must then put them in force."""
    lists = list_source.read_lists(policy)
    statuses = host.statuses(_PROBE) if lists else []
    changed = (each for each in lists if list_source.is_new(each, statuses))
    return [
        list_source.send(each, statuses, host.add_list_part, from_file=True) for each in changed
    ]


def require_loaded(host: Host, names: list[str]) -> list[ListStatus]:
    loaded = []
    for name, status in in_force(host, names).items() if names else ():
        if status is None or not status.loaded:
            raise Unavailable(
                f"part of the list {name!r} is missing, so whatever depends on it fails closed; "
                "send it again"
            )
        loaded.append(status)
    return loaded


def _health(status: ListStatus | None) -> int:
    return 0 if status is None else 1 + status.loaded
