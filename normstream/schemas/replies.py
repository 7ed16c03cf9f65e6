"""Reply models: what the engine answers to a caller, besides a decision."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from normstream.schemas.decision import Decision, Finding, Verdict
from normstream.schemas.records import Ask, Grant, Halt, Message, added


class Budget(Message):
    norm: str
    key: str
    used: float
    max: float
    tenant: str | None = added(None, "Whose it is.")
    conversations: list[str] | None = added(None, "Those that charged it last, oldest first.")


class Order(Message):
    """Who halted or resumed, when and why. A rule's name is in quotes."""

    time: float
    by: str
    note: str


class HaltHistory(Message):
    """A halt with every order behind it, and the one that lifted it if it is over."""

    conversation: str | None
    agent: str | None
    tenant: str | None
    by_rule: bool = Field(description="A rule's halt covers only its event's tenant.")
    orders: list[Order]
    resumed: Order | None


class Obstacles(Message):
    """The answer to a `Preview`."""

    findings: list[Finding] = Field(default=[])
    asks: list[Ask] = Field(default=[], description="Shared limits, which only the ledger knows.")


class ListStatus(Message):
    """The version of a named list that is in force."""

    name: str
    digest: str
    entries: int
    loaded: bool = Field(description="False if a part is missing, so that it fails closed.")
    by: str
    since: datetime
    seen: list[str] = Field(description="Digests in force since the policy's file was last loaded.")


class Status(Message):
    """A partition's reply to a `Probe`."""

    kind: Literal["status"] = "status"
    partition: int
    offset: int
    policy: str
    version: str | None
    control: int = Field(description="Number of the last control record taken.")
    policy_error: str | None = Field(description="Why the last policy was refused, if it was.")
    halts: list[Halt] = Field(description="Up to 200, wide ones first, and the probed one's.")
    budgets: list[Budget] = Field(description="The fullest, when asked for.")
    could_stop: bool = added(True, "Whether a halt, rule or norm could stop `upcoming`.")
    tool_names: list[str] | None = added(None, "The probed names that the policy uses.")
    grants: list[Grant] | None = added(None, "The newest, when asked for.")
    lists: list[ListStatus] | None = added(None, "When asked for.")
    halted_tenants: list[str] | None = added(
        None, "If the probed conversation's halt that names no tenant stops only some, those."
    )
    histories: list[HaltHistory] | None = added(None, "Of `halts`, and of the latest resumed.")
    obstacles: Obstacles | None = added(None, "For the probe's `preview`.")


class Receipt(Message):
    """The reply to a `Vote`, a `Revoke`, a `ListPart` or a `Control`."""

    kind: Literal["receipt"] = "receipt"
    refused: str | None = None
    verdict: Verdict | None = Field(default=None, description="Of the held event, after a vote.")


class Waiting(Message):
    """An interim reply: the event is waiting, and the real one may take this much longer."""

    kind: Literal["waiting"] = "waiting"
    seconds: float


Response = Decision | Status | Receipt
