"""Stored structs of a partition's state. The order of their fields is part of the stored format."""

from typing import Any, Literal

import msgspec

from normstream.engine.state.store import Stored
from normstream.evaluators.tally import Demand
from normstream.schemas.decision import Decision, Outcome, Purpose, Verdict

NEVER = -1.0  # the `touched` of an id's record that is not stored yet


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
