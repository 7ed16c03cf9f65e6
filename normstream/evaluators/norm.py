"""The interface of every norm, built in or your own.

A norm is pure: no I/O, clock, randomness, `hash()` or set order. Its state is a dict of JSON
values, one per conversation, which starts empty and is checkpointed. Keep it bounded.
"""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from pydantic import Field, model_validator

from normstream.evaluators.rules.selector import CompiledSelector
from normstream.evaluators.step import Step, Unanswered, Unevaluable
from normstream.schemas.decision import Action
from normstream.schemas.event import KINDS, Kind
from normstream.schemas.json_values import digest_of
from normstream.schemas.paths import Path
from normstream.schemas.policy import NormSettings, Policy

State = dict[str, Any]
Score = Annotated[float, Field(ge=0, le=1)]
S = TypeVar("S", bound=NormSettings)


class Violation(NamedTuple):
    reason: str  # one sentence that tells an agent or a person what to do next
    evidence: Sequence[str] = ()  # ids of the events behind it
    agents: Sequence[str] = ()  # those involved, if there are several


class FixedViolation(Violation):
    """One whose reason takes nothing from the event but its tool's name, so it holds no secret."""


class Norm(Generic[S]):
    """Override `check`, and `commit` to remember. A ValueError in `__init__` is a load error."""

    settings_model: ClassVar[type[NormSettings]] = NormSettings
    default_action: ClassVar[Action] = "block"
    kinds: ClassVar[tuple[Kind, ...]] = KINDS  # what it can check
    # Settings under which old state would mean something else. Changing one starts afresh.
    state_depends_on: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: S, policy: Policy) -> None:
        self.settings = settings
        self.policy = policy  # with the agents of its includes merged in
        self.name = settings.name
        self.action: Action = settings.then or self.default_action
        self.selects = CompiledSelector(settings, self.kinds)
        self.asks: set[str] = set()  # the kinds of question that `check` may ask
        self.memory = 0.0  # seconds that an idle conversation's state must last at least
        self.paths: list[Path] = list(self.selects.paths)  # the fields that its settings name
        self.reads_whole_event = True  # False if it reads nothing of an event but `paths`
        plain = settings.model_dump(mode="json")
        shape = [settings.use, *(plain[name] for name in self.state_depends_on)]
        self.slot = f"{self.name}#{digest_of(shape)[:8]}"
        models = policy.model_dump(mode="json", include={"judge", "models"})
        self._answer_key = f"{self.name}#{digest_of([plain, models])[:8]}"

    def check(self, step: Step, state: State) -> Violation | None:
        """Judges an event that the norm's selector picks. It changes nothing, and may run twice.

        Raise Unevaluable when the event lacks what is needed.
        """
        raise NotImplementedError

    def mask(self, step: Step) -> dict[str, Any]:
        """For `then: mask`: the event's fields that change when what `check` found is replaced."""
        raise NotImplementedError

    def commit(self, step: Step, state: State) -> None:
        """Remembers an event that went through. It sees every event, selected or not."""

    def stopped(self, step: Step, state: State) -> None:
        """Like `commit`, for an event that was blocked."""

    def reads_args_of(self, tool: str) -> bool:
        """Whether results of this tool need their call's arguments in `step.call`."""
        return "tool_result" in self.selects.kinds and any(p.root == "args" for p in self.paths)

    def trusts_results_of(self, tool: str) -> bool:
        """Whether a result of this tool can make it pass a later event that it would stop."""
        return False

    def may_quote(self) -> bool:
        """Whether its reasons may hold values from events, which must then be scanned."""
        return True

    def may_object(self, step: Step) -> bool:
        """False if `check` passes this event whatever its values and the state, for backtests."""
        return True

    def ask(self, step: Step, kind: str, payload: dict[str, Any], timeout: float) -> Any:
        """The answer to a question, of which a check may ask one of each kind.

        The first time, this leaves `check`; the engine runs it again once the answer is logged.
        """
        answer = step.answers.get(self.answer_key(kind))
        if answer is None:
            raise Unanswered(kind, payload, timeout)
        value, error = answer
        if error is not None:
            raise Unevaluable(error)
        return value

    def answer_key(self, kind: str) -> str:
        return f"{self._answer_key}#{kind}"

    def ask_judge(self, step: Step, rule: str, material: Any) -> Violation | None:
        """The policy's judge on whether `material`, a JSON value, breaks `rule`."""
        judge = self.policy.judge
        if judge is None:
            raise Unevaluable("the policy names no judge")
        payload = {"rule": rule, "material": material, "judge": judge.model_dump(mode="json")}
        verdict = self.ask(step, "judge", payload, judge.timeout)
        return Violation(verdict["reason"]) if verdict["violated"] else None


class ScoringSettings(NormSettings):
    borderline: tuple[Score, Score] | None = Field(
        default=None, description="Scores in this range are decided by the policy's judge."
    )

    @model_validator(mode="after")
    def _low_then_high(self) -> Self:
        if self.borderline and self.borderline[0] > self.borderline[1]:
            raise ValueError("write 'borderline' as [low, high]")
        return self


ScoringS = TypeVar("ScoringS", bound=ScoringSettings)


class ScoringNorm(Norm[ScoringS]):
    """A norm that scores events from 0 (fine) to 1, and can leave close calls to the judge."""

    rule_in_words: ClassVar[str]

    def __init__(self, settings: ScoringS, policy: Policy) -> None:
        super().__init__(settings, policy)
        if settings.borderline:
            self.asks.add("judge")

    def in_doubt(self, score: float) -> bool:
        borderline = self.settings.borderline
        return borderline is not None and borderline[0] <= score <= borderline[1]

    def second_opinion(
        self, step: Step, material: Any, evidence: Sequence[str] = (), agents: Sequence[str] = ()
    ) -> Violation | None:
        """What `check` returns in place of its own verdict when the score is in doubt."""
        violation = self.ask_judge(step, self.rule_in_words, material)
        return violation and Violation(violation.reason, evidence, agents)
