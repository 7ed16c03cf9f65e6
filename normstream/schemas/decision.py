"""Decision models: the engine's verdict on an event, and the findings behind it."""

from datetime import datetime
from itertools import compress
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from normstream.schemas.event import Event, trusted

Action = Literal["allow", "log", "mask", "warn", "escalate", "approve", "block", "halt"]
Verdict = Literal["allow", "block", "pending"]
Outcome = Literal["ok", "error", "unknown"]
# check: the publisher only asks. run: it runs the call itself, so an allow is its claim.
# observe: it goes ahead whatever the verdict.
Purpose = Literal["check", "run", "observe"]

STRENGTH: dict[Action, int] = {action: rank for rank, action in enumerate(get_args(Action))}
INVALID = "invalid-event"  # the rule reported for a record that is not a valid event
HALTED = "halted"  # the rule reported for an event that a halt stops
FORBIDDEN = "forbidden"  # for a record that its sender's token does not cover
POLICY_CHANGED = "policy-changed"  # refuses a claim until the call is submitted again
STOPPING: frozenset[Action] = frozenset({"approve", "block", "halt"})
MASKABLE_FIELDS = ("args", "content", "error")


class Masked(TypedDict, total=False):
    """The fields of an event that a mask changed. Each replaces the event's own, whole."""

    args: dict[str, Any]
    content: Any
    error: str


class Finding(BaseModel):
    """One rule's or norm's objection."""

    model_config = ConfigDict(frozen=True)

    rule: str
    action: Action
    reason: str
    evidence: list[str] = Field(default=[], description="Ids of the events behind the finding.")
    conversations: list[str] | None = Field(
        default=None,
        description="The conversation of each event in `evidence`, if the norm spans several.",
        exclude_if=lambda value: value is None,
    )
    agents: list[str] | None = Field(
        default=None,
        description="Those involved, such as a coalition's members or the sides of a quarrel.",
        exclude_if=lambda value: value is None,
    )
    foreign: list[int] | None = Field(
        default=None,
        description="Positions in `evidence` of other teams' events, which a token doesn't show.",
        exclude_if=lambda value: value is None,
    )
    to: str | None = Field(default=None, description="The supervisor to tell.")
    observed: bool = Field(default=False, description="Recorded in observe mode, without effect.")


class Signoff(BaseModel):
    """One person's answer to a request for approval."""

    model_config = ConfigDict(frozen=True)

    by: str
    approve: bool
    note: str = ""
    grant: str | None = Field(
        default=None,
        description="Id of the grant, if this person answered an earlier request for this one too.",
        exclude_if=lambda value: value is None,
    )


class Decision(BaseModel):
    """The verdict on one event. It is true only when the caller may go ahead."""

    model_config = ConfigDict(frozen=True)

    event: str
    conversation: str
    verdict: Verdict
    policy: str = Field(description="Hash of the policy that decided; empty if none did.")
    findings: list[Finding]
    rule: str | None = Field(default=None, description="The rule that matched.")
    would_be: Verdict | None = Field(default=None, description="The verdict without observe mode.")
    approval: str | None = Field(default=None, description="Id of the request for approval.")
    signoffs: list[Signoff] | None = None
    repeat: bool = Field(default=False, description="This id had been presented before.")
    outcome: Outcome | None = Field(
        default=None, description="Set when the call was already released: how that attempt ended."
    )
    tenant: str | None = Field(default=None, description="The event's.")
    masked: Masked | None = Field(
        default=None,
        description="Use these in place of the event's fields. Only in a reply.",
        exclude_if=lambda value: value is None,
    )

    @property
    def allowed(self) -> bool:
        return self.verdict == "allow" and self.outcome is None

    @property
    def reason(self) -> str:
        """Why, in the words of the strongest finding that took effect."""
        if self.outcome is not None:
            return f"this call was already released (outcome: {self.outcome}) and won't run again"
        told = [f for f in self.findings if not f.observed and f.action != "log"]
        return max(told, key=lambda f: STRENGTH[f.action]).reason if told else ""

    def __bool__(self) -> bool:
        return self.allowed

    def plain(self) -> dict[str, object]:
        """The JSON form, without optional fields that say nothing."""
        own = self.__dict__
        fields = dict(compress(own.items(), own.values()))
        fields["policy"] = own["policy"]
        fields["findings"] = list(map(plain_finding, own["findings"])) if own["findings"] else []
        return fields


class DecisionRecord(Decision):
    """A decision as consumers read it: with its event and its place in the log."""

    input: Event
    partition: int
    offset: int = Field(description="Where the event is.")
    decided_at: int = Field(description="Offset of the record that led to this decision.")
    time: datetime
    purpose: Purpose = "check"
    replay: str | None = Field(default=None, description="Set on replayed events: never run them.")


_UNSET = {name: field.default for name, field in Decision.model_fields.items()}
_GIVEN = {"event", "conversation", "verdict", "policy", "findings", "rule", "tenant"}


def trusted_decision(
    event: Event, verdict: Verdict, policy: str, findings: list[Finding], rule: str | None
) -> Decision:
    """Builds a Decision without validation, in half the time. The values must be valid."""
    fields, about = _UNSET.copy(), event.__dict__
    fields["event"], fields["conversation"] = about["id"], about["conversation"]
    fields["verdict"], fields["policy"], fields["rule"] = verdict, policy, rule
    fields["findings"], fields["tenant"] = findings.copy(), about["tenant"]
    return trusted(Decision, fields, _GIVEN)  # a frozen model never changes that set


def plain_finding(finding: Finding) -> dict[str, object]:
    return {
        key: value
        for key, value in finding.__dict__.items()
        if value is not None and value is not False
    }


def refusal(event: str, conversation: str, rule: str, reason: str, policy: str = "") -> Decision:
    """A block that no rule of the policy asked for."""
    finding = Finding(rule=rule, action="block", reason=reason)
    return Decision(
        event=event, conversation=conversation, verdict="block", policy=policy, findings=[finding]
    )
