"""State of one partition. The order of each struct's fields is part of the stored format."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from math import inf
from operator import itemgetter
from typing import Any, Literal, TypeVar

import msgspec

from normstream.engine.clock import Clock
from normstream.engine.compiled_policy import BoundTally, CompiledPolicy, compile_logged
from normstream.engine.io import LogEntry, Output, Reply
from normstream.engine.limits.judge_budget import Spending
from normstream.engine.state.lists import CurrentList, Lists, StoredPart
from normstream.engine.state.store import Row, Store, Stored
from normstream.evaluators.tally import Demand
from normstream.schemas.decision import Decision, Outcome, Purpose, Verdict, refusal
from normstream.schemas.errors import PolicyError
from normstream.schemas.json_values import decode, digest_of, encode
from normstream.schemas.policy import Retention
from normstream.schemas.records import Rejection, Response, Waiting

VERSION = 2  # of the stored rows, and of how the engine decides
SEP = "\x1f"  # no name contains it
NOBODY = ""  # as an owner: no caller may cancel
_META, _POLICY = "m", "p"
_QUOTAS_FROM = 0.25  # below this fill nothing is counted, so that quotas usually cost nothing
V = TypeVar("V", bound=Stored)


def conversation_of(key: str) -> str:
    """The key of the conversation, from the key of one of its events."""
    return key.rpartition(SEP)[0]


class Mask(msgspec.Struct, array_like=True):
    """What masks made of an event."""

    fields: dict[str, Any]  # as in `Decision.masked`
    findings: list[dict[str, Any]]
    digest: str  # of the masked event, which is the one that consumers of the decision know


class IdempotencyRecord(Stored):
    """What is kept under an event's id: its decision, and for a call, the outcome."""

    digest: str
    owner: str | None  # the one request that may cancel it
    verdict: Verdict | Literal["asking", "cancelled", "expired"] = "asking"
    policy: str = ""
    rule: str | None = None
    details: dict[str, Any] | None = None  # the rest of the decision
    agent: str | None = None
    tool: str | None = None
    outcome: Outcome | None = None  # set once the call is released
    valid_until: float = 0.0
    args: dict[str, Any] | None = None
    charged_at: float = 0.0
    charges: list[tuple[str, Demand]] | None = None  # by the slot of the norm
    reservation: tuple[str, str | None] | None = None  # the ledger's question, and the tenant
    is_brief: bool = False  # kept for `brief_lifetime` instead of the horizon
    call_digest: str | None = None  # recognises a call with a context in another context
    votes: list[dict[str, Any]] | None = None  # of an approved call, until its result comes
    holders: list[str] | None = None  # whose quotas it counts against
    has_claimant: bool = False  # a claim was refused as outdated, so the call has not run
    lists_at: int = 0  # `State.changed_at` when the call was allowed
    mask: Mask | None = None
    team: str | None = None  # of its sender, if that was verified
    identity: dict[str, Any] | None = None  # the sender's, for a call that an executor may run

    def blank(self, digest: str, owner: str | None) -> "IdempotencyRecord":
        """A blank record to take this one's place."""
        return IdempotencyRecord(
            self.touched,
            digest,
            owner,
            is_brief=self.is_brief,
            holders=self.holders,
            team=self.team,
        )

    def decision(self, event: str, conversation: str, *, repeat: bool) -> Decision:
        fields: dict[str, Any] = {"findings": [], **(self.details or {})}
        fields.update(event=event, conversation=conversation, verdict=self.verdict, repeat=repeat)
        if self.mask is not None and self.verdict != "block":
            fields["masked"] = self.mask.fields
        return Decision(policy=self.policy, rule=self.rule, outcome=self.outcome, **fields)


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
        brief, lasting = self.brief, self.lasting
        store, other = (brief, lasting) if id_record.is_brief else (lasting, brief)
        is_new = not id_record.touched
        store.put(key, id_record, now)
        if not is_new and other.get(key) is not None:
            other.remove(key)


class Conversation(Stored):
    norms: dict[str, dict[str, Any]]  # by slot
    lost_results: bool = False  # results that lookups could read have expired
    self_reported: list[str] | None = None  # tools whose results were trusted from their caller


class Tenancy(Stored):
    """The tenants that use one conversation id."""

    tenants: list[str]  # two at most, which is enough to know that there are several
    legacy: list[str] | None = None  # the tenants whose state engine 1 left under the bare id


class Owner(Stored):
    """The team that began a conversation."""

    team: str


class ExecutedTool(Stored):
    """A tool that only an executor runs."""

    require_identity: bool
    control: int = 0  # the number of the record that registered it, if that withdrew permits


class Bucket(Stored):
    state: dict[str, Any]
    holders: list[str] | None = None  # whose quotas it counts against


class Count(Stored):
    """How many entries count against one holder's quota."""

    entries: int


class Denial(Stored):
    lasts: float
    event: str
    reason: str


class GrantRecord(msgspec.Struct, array_like=True, gc=False):
    id: str
    by: str
    note: str
    rules: list[str]  # those that its approver was shown
    made: float
    lasts: float

    def is_live(self, now: float) -> bool:
        return now < self.made + self.lasts


class Grants(Stored):
    """The grants that cover one call, or one tool, of an agent in a conversation."""

    conversation: str
    tenant: str | None
    agent: str
    tool: str
    arguments: str | None  # for display; None if the grants cover the tool
    grants: list[GrantRecord]


class Unclaimed(Stored):
    """An approved call that is known not to have run."""

    purpose: Purpose


class EarlierPolicy(Stored):
    norms: dict[str, str]  # as `CompiledPolicy.norm_digests`


class StoredResult(Stored):
    """A result that a lookup may read."""

    event: str
    data: Any


class HaltRecord(Stored):
    conversation: str | None
    agent: str | None
    note: str
    evidence: list[str]  # empty when an operator made it
    tenant: str | None = None
    orders: list[tuple[float, str, str]] | None = None  # when, by whom and why; a resume is last


class Reservation(Stored):
    """The ledger's record of one question. With no answer, it is a tombstone."""

    answer: dict[str, Any] | None
    event: str = ""
    charged_at: float = 0.0
    charges: list[tuple[str, Demand]] = []  # noqa: RUF012  (msgspec copies it)


class Notice(Stored):
    """A webhook call that has not been delivered."""

    question: dict[str, Any]


class BufferedRecord(Stored):
    """A record from before the first policy."""

    time: float
    data: str
    purpose: Purpose
    caller: str | None
    replay: str | None


class PendingEvent(Stored):
    """An event that waits for answers, for the ledger or for people."""

    data: str
    offset: int
    time: float
    purpose: Purpose
    replay: str | None
    conversation: str
    callers: list[str]  # wait for the first decision
    watchers: list[str]  # wait for the final one
    answers: dict[str, tuple[Any, str | None]]
    questions: dict[str, tuple[str, dict[str, Any]]]  # id: the answer's key, and the Question
    votes: list[dict[str, Any]]  # each a Signoff, with the rules that it answered
    rounds: int = 0  # how often the ledger or people were asked
    reserve: dict[str, Any] | None = None
    reserve_answer: tuple[Any, str | None] | None = None
    approval: dict[str, Any] | None = None  # the open Approval, without its event
    deadline: float = 0.0
    voter: str | None = None  # waits to hear what became of the event
    allowed_under: str | None = None  # the earlier policy, if the call is being decided again
    had_dry_run: bool = False  # the ledger was consulted before people were asked
    may_have_run: bool = False  # under its earlier allow, so it is charged even if blocked
    cannot_mask: list[str] | None = None  # the callers and watchers that can't apply a mask
    approved_until: float = 0.0  # if its votes are from an attempt that was cancelled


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
        self.halted_agents: list[str] | None = None  # a cache of the agents that `halts` name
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
        # The other stores are small and stay in memory, so code may read their `values`.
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
        return max(self.lists.changed_at, *(each.control for each in self.executed.values.values()))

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
