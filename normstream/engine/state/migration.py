"""State migration: brings the state that an earlier release stored up to date.

Engine version 1 kept no conversation's tenant, and gave each spelling of an account number a bucket
of its own. On Kafka, the ledger's rows used to be among the partition's others.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec

from normstream.engine.state import quotas
from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.store import Row, Store, packed
from normstream.engine.state.structs import Count, Tenancy
from normstream.engine.state.tenants import ANYONE
from normstream.evaluators.common.amounts import add
from normstream.evaluators.common.group_keys import current_key
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import KINDS, call_digest, content_digest
from normstream.schemas.json_values import to_plain
from normstream.schemas.wire import read_event


class _Names(msgspec.Struct):
    kind: str
    conversation: str
    id: str = ""
    tenant: str | None = None
    context: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


def upgrade(state: State, records: Iterable[bytes]) -> None:
    """Rows keep their keys. Each conversation notes the tenants that may go on using them."""
    users: dict[str, set[str]] = {name: set() for name in _conversations(state)}
    held = [pending for _, pending in state.pending.items()]
    read = msgspec.json.Decoder(_Names).decode
    for data in chain(records, (pending.data.encode() for pending in held)):
        with suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
            names = read(data)
            if names.kind in KINDS and names.conversation in users:
                users[names.conversation].add(names.tenant or "")
                _note_call(state, names, data)
    for conversation, tenants in sorted(users.items()):
        if tenants != {""}:
            tenancy = Tenancy(0.0, sorted(tenants - {""})[:2], sorted(tenants) or [ANYONE])
            state.tenancies.put(f"{SEP}{conversation}", tenancy, state.now)
    _respell_buckets(state)
    state.version = 2


def _respell_buckets(state: State) -> None:
    slots = {slot for slot, bound in state.tallies.items() if bound.norm.folds_keys}
    for key in sorted(state.buckets.keys()):
        replay, holder, slot, name = key.split(SEP, 3)
        new_key = SEP.join((replay, holder, slot, current_key(name) if slot in slots else name))
        if new_key != key and (bucket := state.buckets.get(key)) is not None:
            other = state.buckets.get(new_key)
            bucket.state = _merged(bucket.state, other.state if other else {})
            state.buckets.put(new_key, bucket, state.now)
            state.buckets.remove(key)
    for key, conversation in state.conversations.items():
        for buckets in (conversation.norms.get(slot, {}) for slot in slots):
            for name in sorted(buckets):
                if (new_name := current_key(name)) != name:
                    buckets[new_name] = _merged(buckets.pop(name), buckets.get(new_name, {}))
                    state.conversations.put(key, conversation, state.now)


def _merged(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Two buckets of a limit or a sequence as one, with all that was charged to either."""
    merged = other | one
    if "total" in one and "total" in other:
        merged["total"] = str(add(Decimal(one["total"]), Decimal(other["total"])))
        merged["spans"] = sorted(one["spans"] + other["spans"], key=itemgetter(1))
    for name in {"recent", "running"} & one.keys() & other.keys():
        merged[name] = sorted(one[name] + other[name])
    if "start" in one and "start" in other:
        merged["start"] = min(one["start"], other["start"])
    return merged


def _note_call(state: State, names: _Names, data: bytes) -> None:
    """Gives a call what it needs to be known in another context, and to be decided again."""
    key = f"{SEP}{names.conversation}{SEP}{names.id}"
    id_record = state.ids.get(key) if names.kind == "tool_call" else None
    if id_record is None:
        return
    details = id_record.details or {}
    is_approved = (
        id_record.verdict == "allow" and id_record.outcome is None and "approval" in details
    )
    if not (names.context or is_approved):
        return
    with suppress(InvalidRecord):
        event, serialized = read_event(data, "")
        if event.context and id_record.digest == content_digest(event, serialized):
            id_record.call_digest = call_digest(event)
    if is_approved:
        rules = [each["rule"] for each in to_plain(details["findings"])]
        asked = {"approval": details["approval"], "rules": rules}
        id_record.votes = [signoff | asked for signoff in to_plain(details["signoffs"])]
    state.ids.put(key, id_record, state.now)


def _conversations(state: State) -> Iterator[str]:
    """The conversations that have state, leaving out replays."""
    for store in (state.ids.lasting, state.conversations, state.results):
        yield from (key.split(SEP)[1] for key in store.keys() if key.startswith(SEP))  # noqa: SIM118
    for key in state.buckets.keys():  # noqa: SIM118
        if key.startswith(f"{SEP}c"):
            yield key.split(SEP)[1][1:]
    for key, halted in state.halts.items():
        if key.startswith(SEP) and halted.evidence and halted.conversation:
            yield halted.conversation


def take_ledger_rows(state: State) -> Iterator[Row]:
    """Removes the shared buckets, the reservations and the judge's budget, and yields them."""
    yield from state.header_rows(with_policy=True)
    held: Counter[str] = Counter()
    shared = [key for key in state.buckets.keys() if key.split(SEP)[1][0] == "t"]  # noqa: SIM118
    for key, bucket in state.buckets.items(shared):
        held.update(bucket.holders or ())
        quotas.add_entries(state, bucket.holders, -1)
        yield _take(state.buckets, key, bucket)
    for holder, entries in held.items():
        yield state.counts.prefix + holder, state.now, packed(Count(state.now, entries))
    stores: list[Store[Any]] = [state.reservations, state.spending]
    for store in stores:
        yield from (_take(store, key, value) for key, value in store.items())


def _take(store: Store[Any], key: str, value: Any) -> Row:
    store.remove(key)
    return store.prefix + key, value.touched, packed(value)
