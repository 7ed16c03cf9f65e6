"""State of one partition: its stores, and their rows in a checkpoint."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from math import inf
from operator import itemgetter
from typing import Any, TypeVar

import msgspec

from normstream.engine.clock import Clock
from normstream.engine.compiled_policy import BoundTally, CompiledPolicy, compile_logged
from normstream.engine.io import LogEntry, Output, Reply
from normstream.engine.limits.judge_budget import Spending
from normstream.engine.state.lists import CurrentList, Lists, StoredPart
from normstream.engine.state.store import Row, Store, Stored
from normstream.engine.state.structs import (
    NEVER,
    Bucket,
    BufferedRecord,
    Conversation,
    Count,
    Denial,
    EarlierPolicy,
    ExecutedTool,
    Grants,
    HaltRecord,
    IdempotencyRecord,
    Notice,
    Owner,
    PendingEvent,
    Reservation,
    StoredResult,
    Tenancy,
    Unclaimed,
)
from normstream.schemas.decision import Decision, refusal
from normstream.schemas.errors import PolicyError
from normstream.schemas.json_values import decode, digest_of, encode
from normstream.schemas.policy import Retention
from normstream.schemas.records import Rejection
from normstream.schemas.replies import Response, Waiting

VERSION = 2  # of the stored rows, and of how the engine decides
SEP = "\x1f"  # no name contains it
NOBODY = ""  # as an owner: no caller may cancel
_META, _POLICY = "m", "p"
_QUOTAS_FROM = 0.25  # below this fill nothing is counted, so that quotas usually cost nothing
V = TypeVar("V", bound=Stored)


def conversation_of(key: str) -> str:
    """The key of the conversation, from the key of one of its events."""
    return key.rpartition(SEP)[0]


class Ids:
    """The submitted ids. They are in two stores, because some expire sooner than others."""

    def __init__(self, lasting: Store[IdempotencyRecord], brief: Store[IdempotencyRecord]) -> None:
        self.lasting, self.brief = lasting, brief

    def get(self, key: str) -> IdempotencyRecord | None:
        brief, lasting = self.brief, self.lasting
        if key in brief.values or key in lasting.values or brief.table or lasting.table:
            return brief.get(key) or lasting.get(key)
        return None  # the usual case, a new id, skips both calls

    def put(self, key: str, id_record: IdempotencyRecord, now: float) -> None:
        is_new = id_record.touched == NEVER
        (self.brief if id_record.is_brief else self.lasting).put(key, id_record, now, is_new)
        if not is_new:
            other = self.lasting if id_record.is_brief else self.brief
            if other.get(key) is not None:
                other.remove(key)


class State:
    def __init__(self, partition: int, *, tracked: bool, version: int = VERSION) -> None:
        self.version = version
        self.partition = partition
        self.offset = -1
        self.clock = Clock()
        self.now = 0.0  # a copy of `clock.now`
        self.control = 0
        self.ledger: State | None = None  # if another engine keeps it; only a status reads it
        self.policy: CompiledPolicy | None = None
        self.tallies: dict[str, BoundTally] = {}  # the policy's, by slot
        self.retention = Retention()
        self.quotas_from = self.retention.max_entries * _QUOTAS_FROM  # compare with `count`
        self.policy_error: str | None = None
        self.unusable_policy: PolicyError | None = None  # in force, but it can't be compiled here
        self.outputs: list[Output] = []
        self.sweep_at = -inf
        # Offsets that are not stored: the last charge that must outlast a power cut, and how far
        # the log is known to be on disk.
        self.last_charge = self.flushed = -1
        self._policy_changed = False
        self._tracked = tracked
        self._stores: dict[str, Store[Any]] = {}
        self.halts = self._store("h", HaltRecord)
        self.halted_agents: frozenset[str] | None = None  # a cache of the agents in `halts`
        self.resumed = self._store("z", HaltRecord)
        self.ids = Ids(self._store("i", IdempotencyRecord), self._store("j", IdempotencyRecord))
        self.conversations = self._store("c", Conversation)
        self.tenancies = self._store("t", Tenancy)
        self.owners = self._store("o", Owner)
        self.executed = self._store("v", ExecutedTool)
        self.buckets = self._store("b", Bucket)
        self.results = self._store("r", StoredResult)
        self.reservations = self._store("l", Reservation)
        self.counts = self._store("k", Count)
        self.denials = self._store("d", Denial)
        self.grants = self._store("g", Grants)
        self.pending = self._store("w", PendingEvent)
        self.unclaimed = self._store("u", Unclaimed)
        self.earlier_policies = self._store("q", EarlierPolicy)
        self.notices = self._store("n", Notice)
        self.early = self._store("e", BufferedRecord)
        self.spending = self._store("s", Spending)
        self.lists = Lists(self._store("x", StoredPart), self._store("y", CurrentList))
        # The other stores stay in memory, so code may read the keys of their `values`.
        # A value must come from `get` or `items`, which decode what was restored.
        self.spillable: list[Store[Any]] = [
            self.ids.lasting,
            self.ids.brief,
            self.conversations,
            self.tenancies,
            self.owners,
            self.buckets,
            self.results,
            self.reservations,
            self.counts,
        ]

    @property
    def stores(self) -> Iterable[Store[Any]]:
        return self._stores.values()

    @property
    def changed_at(self) -> int:
        """The last control record, other than a policy, that outdated the allows before it."""
        if not self.executed.values:
            return self.lists.changed_at
        return max(self.lists.changed_at, *(each.control for _, each in self.executed.items()))

    def count(self) -> int:
        """The entries that `max_entries` bounds. Other stores grow in proportion to these."""
        lasting, brief, buckets = self.ids.lasting, self.ids.brief, self.buckets
        in_memory = len(lasting.values) + len(brief.values) + len(buckets.values)
        return in_memory + lasting.spilled + brief.spilled + buckets.spilled

    def remember_policy(self) -> None:
        """Before a change, so that a call which is decided again can skip the norms it passed."""
        if self.policy is not None and self.version > 1:
            earlier = EarlierPolicy(0.0, self.policy.norm_digests)
            self.earlier_policies.put(self.policy.hash, earlier, self.now)

    def set_policy(self, policy: CompiledPolicy) -> None:
        self.remember_policy()
        self._use(policy)
        self.policy_error = self.unusable_policy = None
        self._policy_changed = True
        self.sweep_at = -inf

    def new_id(self, offset: int, time: float, what: str) -> str:
        """An id for a question. It includes the time, so that no answer fits another log."""
        return f"{self.partition}-{offset}-{digest_of([round(time * 1000), what])[:8]}"

    def refusal(self, event: str, conversation: str, rule: str, reason: str) -> Decision:
        return refusal(event, conversation, rule, reason, self.policy.hash if self.policy else "")

    def reply(
        self, caller: str | None, response: Response | Waiting, *, durable: bool = False
    ) -> None:
        if caller is not None:
            self.outputs.append(Reply(caller, response, durable))

    def reject(self, entry: LogEntry, reason: str, *, forged: bool = False) -> None:
        time = datetime.fromtimestamp(self.now, UTC)
        self.outputs.append(
            Rejection(
                partition=self.partition,
                offset=entry.offset,
                time=time,
                reason=reason,
                forged=forged,
            )
        )

    def header_rows(self, *, with_policy: bool) -> list[Row]:
        meta: list[object] = [self.offset, self.now, self.control, self.policy_error]
        if self.version > 1:
            meta.append(self.clock)
        rows: list[Row] = [(_META, 0.0, encode(meta))]
        if self.policy and with_policy:
            rows.append((_POLICY, 0.0, encode(self.policy.plain)))
        return rows

    def rows(self, *, whole: bool) -> list[Row]:
        if self.unusable_policy:
            raise self.unusable_policy
        rows = self.header_rows(with_policy=whole or self._policy_changed)
        self._policy_changed = False
        for store in self._stores.values():
            rows += store.rows(whole=whole)
        return rows

    def walk_rows(self) -> Iterator[Row]:
        for store in self._stores.values():
            store.forget_changes()
        self._policy_changed = True
        for store in self._stores.values():
            yield from store.walk_rows()

    def restore(self, rows: Iterable[Row]) -> None:
        latest = {row[0]: row for row in rows}
        for key, touched, data in sorted(latest.values(), key=itemgetter(1)):
            if data is None:
                continue
            if key == _META:
                self.offset, self.now, self.control, self.policy_error, *clock = decode(data)
                self.clock = msgspec.convert(clock[0], Clock) if clock else Clock(self.now)
                self.version = VERSION if clock else 1
            elif key == _POLICY:
                try:
                    self._use(compile_logged(decode(data)))
                except PolicyError as error:
                    self.unusable_policy = error
            else:
                self._stores[key[0]].restore(key[1:], touched, data)
        self.lists.refresh()
        self.last_charge = self.offset  # any of the records before may have been one

    def _use(self, policy: CompiledPolicy) -> None:
        self.policy, self.tallies, self.retention = policy, policy.tallies, policy.retention
        self.quotas_from = self.retention.max_entries * _QUOTAS_FROM

    def _store(self, prefix: str, kind: type[V]) -> Store[V]:
        store = self._stores[prefix] = Store(prefix, kind, tracked=self._tracked)
        return store
