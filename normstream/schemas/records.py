"""Record models: everything on a log besides events, and the engine's questions."""

from datetime import datetime
from functools import partial
from operator import eq
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from normstream.schemas.decision import Finding, Signoff
from normstream.schemas.event import IDENTITY, Event, Kind, Name, PlainObject
from normstream.schemas.judges import JudgeBudget
from normstream.schemas.policy import GrantScope


def added(default: Any, description: str) -> Any:
    """A field that earlier releases lack. It is omitted while unset, so old signatures verify."""
    return Field(default, description=description, exclude_if=partial(eq, default))


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class AboutEvent(Message):
    conversation: Name
    event: Name
    tenant: Name | None = added(None, "The event's.")
    identity: PlainObject | None = added(None, IDENTITY)


class Claim(AboutEvent):
    """Asks to be the one attempt that runs an allowed call."""

    kind: Literal["claim"] = "claim"
    digest: str | None = Field(default=None, description="Of the event the claimant would run.")
    maskable: bool = added(False, "As on an event.")


class Cancel(AboutEvent):
    """The caller gave up and runs nothing."""

    kind: Literal["cancel"] = "cancel"


class Watch(AboutEvent):
    """Asks for an event's final decision, now or when there is one."""

    kind: Literal["watch"] = "watch"
    maskable: bool = added(False, "As on an event.")


class Upcoming(Message):
    """An event whose content does not exist yet. With no `agent`, it may be anyone's."""

    kind: Kind
    tenant: str | None = None
    agent: str | None = None
    to: str | None = None
    tool: str | None = None


class Ask(Message):
    """One shared norm's part in a reservation."""

    norm: str
    slot: str
    demand: dict[str, Any]
    binding: bool = Field(description="Whether a violation would stop the event.")


class Preview(Message):
    """Asks what would block a held event if it were approved at `time`."""

    approval: str
    time: float
    tenant: Name | None = None
    asks: list[Ask] = Field(default=[], description="With these, the tenant's ledger answers.")


class Probe(Message):
    """Asks a partition for its `Status`, and changes nothing."""

    kind: Literal["probe"] = "probe"
    conversation: Name | None = None
    budgets: bool = False
    identity: PlainObject | None = added(None, IDENTITY)
    upcoming: Upcoming | None = added(None, "Asks whether this event could be stopped.")
    tool_names: list[Name] | None = added(None, "Asks which names of one tool the policy uses.")
    details: bool = added(False, "Asks for the halts' histories and the budgets' conversations.")
    preview: Preview | None = added(None, "Asks for the obstacles to an approval.")
    grants: bool = added(False, "Asks for the grants in force.")
    lists: bool = added(False, "Asks for the named lists in force.")


class Tick(Message):
    """Moves the log's clock, so that a deadline fires on a quiet log."""

    kind: Literal["tick"] = "tick"


class Run(Message):
    """One run of an agent function under `enforce`."""

    kind: Literal["run"] = "run"
    conversation: Name
    agent: Name
    policy: str
    version: str | None = Field(default=None, description="Of the policy or contract.")
    input_hash: str
    output_hash: str | None = None
    duration: float
    cost: float | None = None
    violations: list[Finding]
    outcome: Literal["passed", "blocked", "error"]
    tenant: Name | None = added(None, "The conversation's.")
    identity: PlainObject | None = added(None, IDENTITY)


class Signed(Message):
    """A record that counts only with the signature of a key that agents don't hold."""

    signature: str = ""


class Attestation(Signed):
    """Vouches for one record's `identity`. Only its signature travels, in a Kafka header."""

    attests: str = Field(description="A digest of the record and its other headers.")


class Answer(Signed):
    """A model's, the ledger's or a webhook's answer to a `Question`."""

    kind: Literal["answer"] = "answer"
    question: str
    value: Any = None
    error: str | None = None


class Vote(Signed):
    """A person's answer to an `Approval`."""

    kind: Literal["vote"] = "vote"
    approval: str
    by: Name
    approve: bool
    note: str = Field(default="", max_length=2000)
    grant: GrantScope | None = added(None, "Also approves later uses of the same call or tool.")
    lasts: Annotated[float, Field(gt=0)] | None = added(None, "Seconds until the grant ends.")


class Revoke(Signed):
    """A person ends a `Grant`."""

    kind: Literal["revoke"] = "revoke"
    grant: str
    by: Name
    note: str = Field(default="", max_length=2000)


class ToLedger(Signed):
    tenant: str | None = None
    replay: str | None = None
    question: str


class Reserve(ToLedger):
    """Asks a tenant's ledger for room under all the shared norms that apply, or none."""

    kind: Literal["reserve"] = "reserve"
    event: str
    asks: list[Ask]
    asked: float = Field(description="Log time, in seconds since the epoch.")
    answer: bool = Field(default=True, description="False for what is spent whatever the answer.")
    dry_run: bool = added(False, "Only asks whether there is room, and charges nothing.")
    conversation: Name | None = added(None, "Set when the asks are observations to aggregate.")
    observed: bool = added(False, "Findings on these observations are to have no effect.")
    origin: Name | None = added(None, "The event's conversation, which later evidence names.")
    team: str | None = added(None, "A digest of the team that sent the event, if verified.")
    change: int = added(1, "The number of the change that set the policy of the one who asks.")


class Release(ToLedger):
    """Gives a reservation back: all of it, or what the norms in the named slots hold."""

    kind: Literal["release"] = "release"
    norms: list[str] | None = None


class JudgeTokens(ToLedger):
    """About one request to the judge, which `question` names. All tenants share the budget."""

    budget: JudgeBudget
    input: int = Field(ge=0)
    output: int = Field(ge=0)


class ReserveTokens(JudgeTokens):
    """Charges the most that the request can use, if that fits. The reply is a `Receipt`."""

    kind: Literal["reserve_tokens"] = "reserve_tokens"


class SettleTokens(JudgeTokens):
    """Corrects the charge to what the request used."""

    kind: Literal["settle_tokens"] = "settle_tokens"


class Scope(Message):
    """The events that match every name given. With none, everything."""

    conversation: Name | None = None
    agent: Name | None = None
    note: str = ""
    tenant: Name | None = added(None, "Without it, every tenant.")


def scope_text(conversation: str | None, agent: str | None, tenant: str | None) -> str:
    parts = (agent and f"the agent {agent}", conversation and f"the conversation {conversation}")
    named = (" in ".join(filter(None, parts)), tenant and f"the tenant {tenant}")
    return " of ".join(filter(None, named)) or "everything"


class Halt(Scope):
    do: Literal["halt"] = "halt"


class Resume(Scope):
    do: Literal["resume"] = "resume"


class ListPart(Signed):
    """Some entries of one version of a named list. They have no effect until a `Control` comes."""

    kind: Literal["list_part"] = "list_part"
    name: Name
    digest: Name
    number: int = Field(ge=0)
    entries: list[str] = Field(min_length=1)


class ListVersion(Message):
    name: Name
    digest: Name
    parts: int = Field(ge=0, le=100_000, description="How many `ListPart` records it has.")
    entries: int = Field(ge=0)
    from_file: bool = Field(default=False, description="It is what the policy's own file held.")


class SetLists(Message):
    do: Literal["lists"] = "lists"
    lists: list[ListVersion]


class SetPolicy(Message):
    do: Literal["policy"] = "policy"
    policy: dict[str, Any]
    rollback: bool | None = added(None, "It goes back to a policy that was in force before.")
    lists: list[ListVersion] | None = added(None, "These come into force together with it.")


class SetExecutor(Message):
    """From now on only an executor may run these tools and report their results."""

    do: Literal["executor"] = "executor"
    tools: list[Name]
    require_identity: bool = Field(default=False, description="Their callers must be verified.")
    release: bool = Field(default=False, description="Ends that instead.")


Change = Halt | Resume | SetExecutor | SetPolicy | SetLists


class Control(Signed):
    """An operator's change. Numbers start at 1, and each partition takes them in order."""

    kind: Literal["control"] = "control"
    number: int
    change: Annotated[Change, Field(discriminator="do")]
    by: str = ""


Unsigned = Event | Claim | Cancel | Watch | Probe | Tick | Run
_ForLedger = Reserve | Release | ReserveTokens | SettleTokens
Record = Unsigned | Answer | Vote | Revoke | _ForLedger | Control | ListPart


class Question(Message):
    """Something the engine needs from outside. `kind` picks who answers."""

    id: str
    kind: str
    rule: str
    payload: dict[str, Any]
    deadline: float = Field(description="Log time, in seconds since the epoch.")


class Requirement(Message):
    """What one rule needs before it lets a held event go."""

    rule: str
    by: list[str] | None
    quorum: int
    grant: GrantScope | None = added(None, "The widest grant that the rule permits.")
    grant_lasts: float | None = added(None, "The longest, in seconds.")


class Approval(Message):
    """An event that is held for people to answer."""

    id: str
    event: Event
    findings: list[Finding]
    requirements: list[Requirement]
    signoffs: list[Signoff]
    asked: datetime
    expires: datetime


class Grant(Message):
    """A person's approval that also stands for an agent's later calls in one conversation."""

    id: str
    scope: GrantScope
    conversation: str
    tenant: str | None
    agent: str
    tool: str
    arguments: str | None = Field(description="Of the one call, shortened and without secrets.")
    rules: list[str]
    by: str
    note: str
    made: datetime
    expires: datetime


class Rejection(Message):
    """A record that changed nothing because it was unreadable, forged, altered or re-sent."""

    partition: int
    offset: int
    time: datetime
    reason: str
    forged: bool = False


def partition_of(question: str) -> int | None:
    """Ids of questions and approvals start with the partition that asked."""
    head = question.partition("-")[0]
    return int(head) if head.isdecimal() and len(head) < 7 else None
