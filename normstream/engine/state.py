"""Everything that one partition remembers. The order of fields is part of the stored format."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from math import inf
from operator import itemgetter
from typing import Any, Literal, TypeVar
from weakref import proxy

from normstream.engine.compiled import CompiledPolicy, compile_logged
from normstream.engine.ports import Entry, Output, Reply
from normstream.engine.store import Row, Store, Stored
from normstream.evaluators.tally import Demand
from normstream.schemas.decision import Decision, Outcome, Purpose, Verdict
from normstream.schemas.errors import PolicyError
from normstream.schemas.plain import decode, digest_of, encode
from normstream.schemas.policy import Retention
from normstream.schemas.records import Rejection, Response, Waiting

SEP = "\x1f"  # no name contains it
NOBODY = ""  # as an owner: no caller may cancel
_META, _POLICY = "m", "p"
V = TypeVar("V", bound=Stored)


class Seen(Stored):
    """An event's id: what was decided, and what became of the call."""

    digest: str
    owner: str | None  # the one request that may cancel it
    verdict: Verdict | Literal["asking", "cancelled"] = "asking"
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

    def decision(self, event: str, conversation: str, *, repeat: bool) -> Decision:
        fields: dict[str, Any] = {"findings": [], **(self.details or {})}
        fields.update(event=event, conversation=conversation, verdict=self.verdict, repeat=repeat)
        return Decision(policy=self.policy, rule=self.rule, outcome=self.outcome, **fields)


class Conversation(Stored):
    norms: dict[str, dict[str, Any]]  # by slot


class Bucket(Stored):
    state: dict[str, Any]


class Remembered(Stored):
    """A result that a lookup may read."""

    event: str
    data: Any


class Halted(Stored):
    conversation: str | None
    agent: str | None
    note: str
    evidence: list[str]


class Reservation(Stored):
    """The ledger's record of one question. With no answer, it is a tombstone."""

    answer: dict[str, Any] | None
    event: str = ""
    charged_at: float = 0.0
    charges: list[tuple[str, Demand]] = []  # noqa: RUF012  (msgspec copies it)


class Notice(Stored):
    """An announcement that has not been delivered."""

    question: dict[str, Any]


class Early(Stored):
    """A record from before the first policy."""

    time: float
    data: str
    purpose: Purpose
    caller: str | None
    replay: str | None


class Parked(Stored):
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


class State:
    def __init__(self, partition: int, *, tracked: bool) -> None:
        self.partition = partition
        self.offset = -1
        self.now = 0.0
        self.control = 0
        self.policy: CompiledPolicy | None = None
        self.policy_error: str | None = None
        self.unusable_policy: PolicyError | None = None  # in force, but it can't be compiled here
        self.outputs: list[Output] = []
        self.sweep_at = -inf
        self._policy_changed = False
        self._tracked = tracked
        self._stores: dict[str, Store[Any]] = {}
        # No cycle, since a worker seldom collects those, and a partition that leaves must be freed.
        state: State = proxy(self)
        self.halts = self._store("h", Halted, keep=_is_live)
        self.ids = self._store("i", Seen, keep=lambda key: key in state.parked.values)
        self.conversations = self._store("c", Conversation, keep=partial(_is_halted, state))
        self.buckets = self._store("b", Bucket, keep=partial(_is_endless_budget, state))
        self.results = self._store("r", Remembered)
        self.reservations = self._store("l", Reservation)
        self.parked = self._store("w", Parked, keep=lambda key: True)
        self.notices = self._store("n", Notice)
        self.early = self._store("e", Early)
        # The rest are few, and are read straight from their `values`.
        self.bulky: list[Store[Any]] = [
            self.ids,
            self.conversations,
            self.buckets,
            self.results,
            self.reservations,
        ]

    @property
    def retention(self) -> Retention:
        return self.policy.retention if self.policy else Retention()

    def count(self) -> int:
        """The entries that the policy bounds. Other stores gain at most a few for each of these."""
        ids, buckets = self.ids, self.buckets
        return len(ids.values) + ids.shelved + len(buckets.values) + buckets.shelved

    def is_full(self) -> bool:
        return self.count() >= self.retention.max_entries

    def set_policy(self, policy: CompiledPolicy) -> None:
        self.policy, self.policy_error, self.unusable_policy = policy, None, None
        self._policy_changed = True
        self.sweep_at = -inf

    def sweep(self) -> None:
        if self.policy is not None:
            now, lifetime = self.now, self.policy.lifetime
            oldest = min(store.expire(now - lifetime, now) for store in self._stores.values())
            # A little early, so that rounding can't make a restored engine expire differently.
            self.sweep_at = min(oldest, now) + lifetime - 0.001

    def new_id(self, offset: int, time: float, what: str) -> str:
        """Names a question. The time keeps an answer from fitting another log."""
        return f"{self.partition}-{offset}-{digest_of([round(time * 1000), what])[:8]}"

    def reply(self, caller: str | None, response: Response | Waiting) -> None:
        if caller is not None:
            self.outputs.append(Reply(caller, response))

    def reject(self, entry: Entry, reason: str, *, forged: bool = False) -> None:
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

    def rows(self, *, whole: bool) -> list[Row]:
        rows: list[Row] = [
            (_META, 0.0, encode([self.offset, self.now, self.control, self.policy_error]))
        ]
        if self.unusable_policy:
            raise self.unusable_policy
        if self.policy and (whole or self._policy_changed):
            rows.append((_POLICY, 0.0, encode(self.policy.plain)))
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
                self.offset, self.now, self.control, self.policy_error = decode(data)
            elif key == _POLICY:
                try:
                    self.policy = compile_logged(decode(data))
                except PolicyError as error:
                    self.unusable_policy = error
            else:
                self._stores[key[0]].restore(key[1:], touched, data)

    def _store(
        self, prefix: str, kind: type[V], keep: Callable[[str], bool] | None = None
    ) -> Store[V]:
        store = self._stores[prefix] = Store(prefix, kind, tracked=self._tracked, keep=keep)
        return store


def conversation_key(replay: str | None, conversation: str) -> str:
    return f"{replay or ''}{SEP}{conversation}"


def _is_halted(state: State, key: str) -> bool:
    return _is_live(key) and key + SEP in state.halts.values


def _is_endless_budget(state: State, key: str) -> bool:
    bound = state.policy.tallies.get(key.split(SEP, 3)[2]) if state.policy else None
    return _is_live(key) and bound is not None and not bound.norm.memory


def _is_live(key: str) -> bool:
    """Every key starts with the replay that it belongs to, if any."""
    return key.startswith(SEP)
