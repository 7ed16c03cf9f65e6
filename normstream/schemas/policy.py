"""Policy models: the rules and norms that agents are held to."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    WithJsonSchema,
    model_validator,
)

from normstream.schemas.conditions import Condition
from normstream.schemas.decision import STRENGTH, Action
from normstream.schemas.errors import Location, Problem
from normstream.schemas.event import Kind, Name
from normstream.schemas.json_values import digest_of
from normstream.schemas.judges import JudgeSettings, ModelSettings, Prices
from normstream.schemas.lists import ListDeclaration
from normstream.schemas.paths import PathText
from normstream.schemas.settings import Duration, Globs, OneOrMore, Settings, Text, as_list

Mode = Literal["enforce", "observe"]
GrantScope = Literal["call", "tool"]
HOUR = 3600.0


def _argument_pairs(value: object) -> object:
    names = as_list(value)
    if not isinstance(names, list):
        return names
    paths = [str(name) if "." in str(name) else f"args.{name}" for name in names]
    return dict(zip(paths, paths, strict=True))


# A field of this event: the field of the earlier call or result that must equal it.
# A list of argument names stands for the same argument on both sides.
Match = Annotated[
    dict[PathText, PathText],
    BeforeValidator(_argument_pairs, json_schema_input_type=str | list[str] | dict[str, str]),
]


def _not_mask(action: Action) -> Action:
    if action == "mask":
        raise ValueError("only a norm with 'use: pattern' can mask, since it finds what to replace")
    return action


ActionButMask = Annotated[
    Action,
    AfterValidator(_not_mask),
    WithJsonSchema({"type": "string", "enum": [each for each in STRENGTH if each != "mask"]}),
]


class Agent(Settings):
    role: Name | None = None
    coalition: Name | None = None


class ApprovalTerms(Settings):
    """Who may release a held event, how many must, and how long they have."""

    by: Globs | None = None
    quorum: int = Field(default=1, ge=1, strict=True)
    expires: Duration = 24 * HOUR
    grant: GrantScope | None = Field(
        default=None,
        description="Lets an approver also allow the same call, or tool, later on.",
    )
    grant_lasts: Duration = Field(default=24 * HOUR, description="The longest that a grant lasts.")

    @model_validator(mode="after")
    def _quorum_can_be_met(self) -> Self:
        if self.by and self.quorum > len(set(self.by)) and not set("*?") & set("".join(self.by)):
            raise ValueError(f"a quorum of {self.quorum} needs that many names in 'by'")
        return self

    @model_validator(mode="after")
    def _permits_what_it_bounds(self) -> Self:
        if self.grant is None and "grant_lasts" in self.model_fields_set:
            raise ValueError("'grant_lasts' needs 'grant: call' or 'grant: tool' beside it")
        return self


class Selector(Settings):
    """Which events something applies to. Names are globs."""

    kind: OneOrMore[Kind] | None = None
    agent: Globs | None = None
    role: Globs | None = None
    recipient: Globs | None = None
    tool: Globs | None = None
    when: Condition | None = None


class Clause(Selector):
    """What rules and norms have in common."""

    name: Name
    description: str | None = None
    reason: Text | None = Field(default=None, description="Replaces the generated reason.")
    to: Name | None = Field(default=None, description="The supervisor to tell.")
    approval: ApprovalTerms = ApprovalTerms()
    mode: Mode = "enforce"


class Rule(Clause):
    then: ActionButMask


class NormSettings(Clause):
    """Base of every norm's settings. Without `then`, the norm's own default applies."""

    use: Text
    then: ActionButMask | None = None


class NormSpec(NormSettings):
    """A norm as written. Its own keys are checked when the policy is compiled."""

    model_config = ConfigDict(extra="allow")

    then: Action | None = None


class Lookup(Settings):
    """Names the latest result of a tool, so that `results.NAME.FIELD` can read it."""

    tool: Globs
    match: Match = Field(default_factory=dict)


class Retention(Settings):
    """How long and how much one log partition remembers."""

    horizon: Duration = 7 * 24 * HOUR
    allow_lasts: Duration = HOUR
    max_entries: int = Field(default=500_000_000, ge=1)
    max_waiting: int = Field(default=10_000, ge=1)


class Notify(Settings):
    """Where approvals and escalations are announced. Both values name environment variables."""

    url_env: Text = "NORMSTREAM_WEBHOOK_URL"
    secret_env: Text = "NORMSTREAM_WEBHOOK_SECRET"


class Policy(Settings):
    normstream: Literal[1] = 1
    description: str | None = None
    version: str | None = Field(default=None, description="Your own label, kept in run records.")
    mode: Mode = "enforce"
    default: ActionButMask = Field(description="For tool calls that no rule matches.")
    include: list["str | Policy"] = Field(default_factory=list)
    agents: dict[Name, Agent] = Field(default_factory=dict)
    results: dict[Name, Lookup] = Field(default_factory=dict)
    lists: dict[Name, ListDeclaration] = Field(
        default_factory=dict, description="Named lists, for `in`, `not_in` and flow's `allow`."
    )
    rules: list[Rule] = Field(default_factory=list)
    norms: list[NormSpec] = Field(default_factory=list)
    prices: dict[Name, Prices] = Field(
        default_factory=dict, description="By a glob of the model's name, for usage.cost."
    )
    judge: JudgeSettings | None = None
    models: ModelSettings = ModelSettings()
    notify: Notify | None = None
    retention: Retention = Retention()

    # Set by the loader: turns a path of keys into the file and line it came from.
    _locate: Callable[[Location], tuple[str, int | None]] | None = PrivateAttr(default=None)

    def problem(self, message: str, *location: str | int) -> Problem:
        file, line = self._locate(location) if self._locate else (None, None)
        return Problem(message, location, file, line)

    def parts(self) -> Iterator["Policy"]:
        """This policy, then every policy that it includes."""
        yield self
        for included in self.include:
            if isinstance(included, str):
                raise ValueError(f"the include '{included}' has not been loaded")
            yield from included.parts()

    def plain(self) -> dict[str, Any]:
        """The form that goes on a log."""
        return {"normstream": 1} | self.model_dump(mode="json", exclude_defaults=True)

    def hash(self) -> str:
        return policy_hash(self.plain())


def policy_hash(plain: dict[str, Any]) -> str:
    return digest_of(plain)[:16]
