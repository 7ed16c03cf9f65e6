"""The `sequence` norm: ordering constraints and separation of duties between two steps."""

from collections import Counter
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from normstream.evaluators.common.group_keys import Keys, Row, bucket_key, call_key, owner_paths
from normstream.evaluators.common.sliding_window import SlidingWindow, move_all
from normstream.evaluators.norm import State, Violation
from normstream.evaluators.norms.sequence.prerequisites import Permits, is_withdrawn
from normstream.evaluators.reasons import NAME_FIELDS, name_list, owner_label
from normstream.evaluators.rules.conditions import compile_condition, describe_condition
from normstream.evaluators.rules.selector import CompiledSelector, glob_matcher
from normstream.evaluators.step import Step, Unevaluable
from normstream.evaluators.tally import Demand, Move, Tally, TallySettings
from normstream.schemas.conditions import parse_condition, paths_in
from normstream.schemas.event import KINDS
from normstream.schemas.paths import parse_path
from normstream.schemas.policy import HOUR, Match, Policy, Selector
from normstream.schemas.settings import show_duration

_RELATIONS = ("after", "never_after", "separate_from")
_RESULT_ROOTS = ("content", "error")
_AGENT = parse_path("agent")
_ONE = Decimal(1)
# How long a call without a result keeps blocking the steps that its result might concern.
_RESULT_TIMEOUT = HOUR
_MAX_RUNNING = 100


def _tool_selector(value: object) -> object:
    return {"tool": value} if isinstance(value, str | list) else value


Earlier = Annotated[
    Selector, BeforeValidator(_tool_selector, json_schema_input_type=str | list[str] | Selector)
]


class SequenceSettings(TallySettings):
    after: Earlier | None = Field(default=None, description="What must have succeeded first.")
    never_after: Earlier | None = Field(default=None, description="What must not have happened.")
    separate_from: Earlier | None = Field(
        default=None, description="What the same agent must not have done."
    )
    match: Match = Field(default_factory=dict, description="Fields that the two steps share.")
    once: StrictBool = Field(default=False, description="Each success permits one event.")
    give_back_failed: StrictBool = Field(
        default=False, description="A call whose result is an error counts as not made."
    )

    @property
    def earlier(self) -> Selector:
        earlier = self.after or self.never_after or self.separate_from
        assert earlier is not None
        return earlier

    @model_validator(mode="after")
    def _one_relation(self) -> Self:
        given = [name for name in _RELATIONS if getattr(self, name) is not None]
        if len(given) != 1:
            raise ValueError("give exactly one of 'after', 'never_after' and 'separate_from'")
        if not self.earlier.model_dump(exclude_none=True):
            raise ValueError(f"'{given[0]}' is empty; name the earlier step, as in {{tool: NAME}}")
        if self.once and not self.after:
            raise ValueError("'once' goes with 'after'")
        return self


class Sequence(Tally[SequenceSettings]):
    """The earlier step is A and the one being judged is B.

    B's demand has `needs`. A's has `does`: grant or void a permit, mark what B may not follow,
    or open and close the time in which A runs and only its result will say what it concerns.
    """

    settings_model = SequenceSettings
    state_depends_on = (*_RELATIONS, "match", "per")

    def __init__(self, settings: SequenceSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self.reads_whole_event = False
        self.refunds_errors = settings.give_back_failed
        self._requires = settings.after is not None
        if self.selects.kinds == frozenset(KINDS) and not settings.kind:
            self.selects = CompiledSelector(settings, ["tool_call"])
        self._permits = Permits(settings.window, once=settings.once)
        self._marks = SlidingWindow(settings.window)

        pairs = [(path, path) for path in owner_paths(settings.per)]
        pairs += [(parse_path(b), parse_path(a)) for b, a in sorted(settings.match.items())]
        if settings.separate_from:
            pairs.insert(0, (_AGENT, _AGENT))
        # Fold spellings for prohibitions but not for permits, so that doubt never allows more.
        fold = self.folds_keys = not self._requires
        self._b_keys = Keys((b for b, _ in pairs), fold=fold)
        self._a_keys = Keys((a for _, a in pairs), fold=fold)
        early = [(b, a) for b, a in pairs if a.root not in _RESULT_ROOTS]
        self._b_early = Keys((b for b, _ in early), fold=fold)
        self._a_early = Keys((a for _, a in early), fold=fold)

        earlier = settings.earlier
        whole = CompiledSelector(earlier, every=self._requires)
        call_terms, result_terms = _split(earlier.when or {})
        of_call = {"kind": ["tool_call", "tool_result"], "when": call_terms or None}
        self._a_message = whole if "message" in whole.kinds else None
        self._a_call = None
        if whole.kinds - {"message"}:
            self._a_call = CompiledSelector(
                earlier.model_copy(update=of_call), every=self._requires
            )
        outcome = parse_condition(result_terms) if result_terms else None
        self._outcome = outcome and compile_condition(outcome, every=self._requires)
        self._named_by_result = len(early) < len(pairs)
        self._on_result = bool(
            self._requires or outcome or self._named_by_result or "tool_call" not in whole.kinds
        )
        self._holds = self._named_by_result and not self._requires and self._a_call is not None
        self._kinds = self.selects.kinds | (whole.kinds & {"message"})
        if self._a_call:
            self._kinds |= {"tool_call", "tool_result"} if self._on_result else {"tool_call"}
        a_paths = [*whole.paths, *self._a_keys.paths]
        self._a_reads_args = self._on_result and any(path.root == "args" for path in a_paths)
        self._b_reads_args = "tool_result" in self.selects.kinds and any(
            path.root == "args" for path in (*self.selects.paths, *self._b_keys.paths)
        )
        self._a_tool = glob_matcher(earlier.tool or ["*"])
        self.paths += [*a_paths, *self._b_keys.paths]
        self._a_name = _describe(earlier, whole)

    def may_quote(self) -> bool:
        return bool(self.settings.match) or not NAME_FIELDS.issuperset(self.settings.per)

    def reads_args_of(self, tool: str) -> bool:
        return self._b_reads_args or (self._a_reads_args and self._a_tool(tool))

    def trusts_results_of(self, tool: str) -> bool:
        return self._requires and self._a_call is not None and self._a_tool(tool)

    def demands(self, step: Step) -> list[Demand]:
        if step.event.kind not in self._kinds:
            return []
        asked = self._as_b(step) if self.selects(step) is not False else []
        try:
            done = self._as_a(step)
        except Unevaluable:
            if not self._requires:
                raise
            done = []  # an unevaluable A grants no permit, but is not blocked for that
        if not (asked and done):
            return asked or done
        merged: dict[str, Demand] = {}
        for demand in (*asked, *done):
            merged.setdefault(demand["key"], {}).update(demand)
        return list(merged.values())

    def test(self, demand: Demand, now: float, bucket: State) -> Violation | None:
        if "needs" not in demand:
            return None
        if self._requires:
            permitted = self._permits.suffice(demand, now, bucket)
            return None if permitted else self._not_permitted(demand, bucket)
        if running := _running(now, bucket):
            reason = f"{demand['what']} must wait for the result of {self._a_name}"
            return Violation(f"{reason}, which may concern the same thing", [running[-1][2]])
        if not self._marks.used(now, bucket):
            return None
        past = f"{self._a_name}{_for(demand)}{self._within()}"
        if self.settings.separate_from:
            reason = f"{demand['by']} did {past}, so another agent must do {demand['what']}"
        else:
            reason = f"{demand['what']} is not allowed after {past}"
        return Violation(reason, self._marks.evidence(now, bucket))

    def charge(self, demand: Demand, event: str, now: float, bucket: State) -> None:
        if self._requires and "needs" in demand:
            self._permits.take(demand, event, now, bucket)
        match demand.get("does"):
            case "grant":
                self._permits.grant(demand, event, now, bucket)
            case "void":
                self._permits.void(event, bucket)
            case "mark":
                self._marks.charge(_ONE, event, now, bucket)
            case "open":
                started = [now, demand["call"], event]
                bucket["running"] = [*_running(now, bucket), started][-_MAX_RUNNING:]
            case "close":
                _close(demand["call"], bucket)

    def give_back(self, demand: Demand, event: str, charged: float, bucket: State) -> None:
        if self._requires:
            self._permits.give_back(event, charged, bucket)
            if demand.get("does") == "grant":
                self._permits.ungrant(event, demand["call"], charged, bucket)
        elif demand.get("does") == "open":
            _close(demand["call"], bucket)
        elif demand.get("does") == "mark":
            self._marks.give_back(_ONE, event, charged, bucket)

    def correct_times(self, move: Move, bucket: State) -> None:
        self._marks.correct_times(move, bucket)
        for name in ("taken", "running"):
            move_all(bucket.get(name, ()), move)
        permits = [*bucket.get("permits", ()), *(entry[2] for entry in bucket.get("taken", ()))]
        move_all(permits, lambda time: min(time, move(time)))  # a permit is never extended

    def _as_b(self, step: Step) -> list[Demand]:
        # With `tool: "stripe.*"` and `after: stripe.verify`, stripe.verify itself needs no permit.
        first = self._requires and self.settings.earlier.tool and self._a_call
        if first and first(step) is True:
            return []
        rows = self._b_keys.rows(step)
        if self._requires and not rows:
            raise Unevaluable(f"{self._b_keys.listed} is empty")
        what = name_list([step.tool or "this message"])
        shown = 1 if self.settings.separate_from else 0
        terms: Demand = {"what": what, "by": step.event.agent} if shown else {"what": what}
        counts = Counter(rows) if len(rows) > 1 else dict.fromkeys(rows, 1)  # Counter is slow
        paths = self._b_keys.paths[shown:]
        if self.shared and (executed := sorted(filter(self.trusts_results_of, step.executed))):
            terms["executed"] = executed
        demands: list[Demand] = [
            {
                "key": bucket_key(row),
                "needs": count,
                "who": owner_label(paths, row[shown:], step),
                **terms,
            }
            for row, count in counts.items()
        ]
        if self._holds:
            keys = dict.fromkeys(map(_running_key, self._b_early.rows(step)))
            demands += [{"key": key, "needs": 1, "what": what} for key in keys]
        return demands

    def _as_a(self, step: Step) -> list[Demand]:
        kind = step.event.kind
        selects = self._a_message if kind == "message" else self._a_call
        truth = selects is not None and selects(step)
        if truth is False or (self._requires and truth is not True):
            return []
        if kind == "message":
            return self._demands_of_a("grant" if self._requires else "mark", step)
        if kind == "tool_result":
            return self._as_result_of_a(step) if self._on_result else []
        if self._holds:
            return self._demands_of_a("open", step)
        return [] if self._on_result else self._demands_of_a("mark", step)

    def _as_result_of_a(self, step: Step) -> list[Demand]:
        event = step.event
        holds = self._outcome(step) if self._outcome else True
        if self._requires:
            # A result that names a call which was never allowed proves nothing.
            if event.error or (step.call is None and event.reply_to is not None):
                return []
            return self._demands_of_a(
                "grant" if holds is True else "void", step, spent=holds is not True
            )
        demands = []
        if holds is True or (holds is not False and not event.error):
            try:
                demands = self._demands_of_a("mark", step, spent=True)
            except Unevaluable:
                if not event.error:
                    raise
        if self._holds and step.call:
            demands += self._demands_of_a("close", step, spent=True)
        return demands

    def _demands_of_a(self, does: str, step: Step, *, spent: bool = False) -> list[Demand]:
        if does in ("open", "close"):
            keys = map(_running_key, self._a_early.rows(step))
        else:
            keys = map(bucket_key, self._a_keys.rows(step))
        terms: Demand = {"does": does, "call": call_key(step)} | ({"spent": True} if spent else {})
        # Within one conversation, the engine itself remembers whose word it took.
        is_result = does == "grant" and self.shared and step.event.kind == "tool_result"
        if is_result and step.tool not in step.executed:
            terms["self_reported"] = step.tool
        return [{"key": key, **terms} for key in dict.fromkeys(keys)]

    def _not_permitted(self, demand: Demand, bucket: State) -> Violation:
        needs = f"{demand['what']} first needs {self._a_name} to succeed"
        reason = f"{needs}{_for(demand)}{self._within()}"
        if "refused" in bucket:
            return Violation(f"{reason}; the latest result does not qualify", [bucket["refused"]])
        if bucket.get("taken") and not bucket["permits"]:
            _, user, (_, permit, *_) = bucket["taken"][-1]
            return Violation(f"{reason}; the last success was already used", [permit, user])
        if (latest := bucket.get("permits", ())[-1:]) and is_withdrawn(latest[0], demand):
            reason += "; the latest result came from a caller, and only its executor's count"
        return Violation(reason, [permit[1] for permit in latest])

    def _within(self) -> str:
        window = self.settings.window
        return f" in the last {show_duration(window)}" if window else ""


def _split(when: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The terms about the call, and the terms about what it returned."""
    call: dict[str, Any] = {}
    result: dict[str, Any] = {}
    for key, value in when.items():
        paths = paths_in(parse_condition({key: value}))
        (result if any(path.root in _RESULT_ROOTS for path in paths) else call)[key] = value
    return call, result


def _describe(earlier: Selector, selection: CompiledSelector) -> str:
    text = name_list(earlier.tool or ()).replace(", ", " or ")
    text = text or ("a message" if selection.kinds == {"message"} else "a step")
    if doers := earlier.agent or earlier.role:
        text += f" by {name_list(doers)}"
    return f"{text} ({describe_condition(selection.condition)})" if selection.condition else text


def _for(demand: Demand) -> str:
    return f" for {demand['who']}" if demand["who"] else ""


def _running_key(row: Row) -> str:
    return bucket_key((None, *row))


def _running(now: float, bucket: State) -> list[list[Any]]:
    """[time, call, event id] for each A whose result is still due."""
    return [entry for entry in bucket.get("running", ()) if now < entry[0] + _RESULT_TIMEOUT]


def _close(call: str, bucket: State) -> None:
    if "running" in bucket:
        bucket["running"] = [entry for entry in bucket["running"] if entry[1] != call]
