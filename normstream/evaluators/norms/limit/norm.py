"""The `limit` norm: counts and sums over a window, a calendar period or a whole conversation."""

import math
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    field_validator,
    model_validator,
)

from normstream.evaluators.common.amounts import (
    ZERO,
    add,
    amount_of,
    exact,
    show_amount,
    subtract,
    usage_of,
)
from normstream.evaluators.common.costs import Costs
from normstream.evaluators.common.group_keys import (
    Keys,
    Row,
    bucket_key,
    call_key,
    list_of,
    owner_paths,
)
from normstream.evaluators.common.sliding_window import SlidingWindow
from normstream.evaluators.norm import State, Violation
from normstream.evaluators.norms.limit import in_flight
from normstream.evaluators.norms.limit.periods import Periods
from normstream.evaluators.reasons import NAME_FIELDS, name_list, owner_label, stored_label
from normstream.evaluators.rules.fields import reader
from normstream.evaluators.rules.selector import CompiledSelector
from normstream.evaluators.step import Step, Unevaluable
from normstream.evaluators.tally import Demand, Move, Tally, TallySettings
from normstream.schemas.calendar import LONGEST, Period, ZoneName
from normstream.schemas.event import KINDS, Kind
from normstream.schemas.paths import Path, parse_path
from normstream.schemas.policy import Policy
from normstream.schemas.settings import Settings, parse_duration, show_duration

ELAPSED = "elapsed"
_TIMES = (ELAPSED, "usage.duration")
_NUMERIC_ROOTS = ("args", "context", "content", "usage", "results", "identity")
_NOUNS = {"message": "messages", "tool_call": "calls", "tool_result": "results"}
_ONE = Decimal(1)
_SPENT: Demand = {"passes": True, "spent": True}
_ONLY_BUCKET = bucket_key(())  # of a limit that has no field in `per`


def _numeric_path(text: str) -> Path:
    path = parse_path(text)
    is_whole = path.root in ("args", "context", "identity") and not path.keys
    if path.root not in _NUMERIC_ROOTS or is_whole or path.text == "usage.model":
        raise ValueError(f"'{text}' is never a number; name a field such as args.amount")
    return path


def _summable(text: str) -> str:
    return text if text == ELAPSED else _numeric_path(text).text


class FieldValue(Settings):
    field: str


def _maximum(value: object) -> object:
    """Validated here, because a pydantic union would report one mistake once per member."""
    if isinstance(value, FieldValue):
        value = value.model_dump()
    if isinstance(value, dict) and list(value) == ["field"]:
        _numeric_path(str(value["field"]))
        return value
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf:
        return value
    try:
        return show_duration(parse_duration(value))
    except ValueError:
        raise ValueError(
            f"{value!r} is not a maximum; write a number of 0 or more with no quotes, unit or "
            "thousands separator, {field: PATH}, or for time a duration such as 30m"
        ) from None


class LimitSettings(TallySettings):
    sum: Annotated[str, AfterValidator(_summable)] | None = Field(
        default=None, description="The field to add up, or 'elapsed'. Without it, events count."
    )
    max: Annotated[int | float | str | FieldValue, BeforeValidator(_maximum)] = Field(
        description="A number, {field: PATH}, or a duration when time is summed. Equality passes."
    )
    period: Period | None = Field(
        default=None, description="In place of `window`: the budget starts afresh with each one."
    )
    zone: ZoneName | None = Field(
        default=None, description="The time zone of `period`, such as Europe/Stockholm or UTC."
    )
    give_back_failed: StrictBool = Field(
        default=False, description="A call whose result is an error gets its charge back."
    )

    @field_validator("per")
    @classmethod
    def _in_one_order(cls, per: list[str]) -> list[str]:
        return sorted(set(per))  # reordering them must not reset a budget

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if isinstance(self.max, str) and self.sum not in _TIMES:
            raise ValueError(
                f"'max' is the duration {self.max}; write a plain number, or limit time with "
                "'sum: elapsed' or 'sum: usage.duration'"
            )
        if self.period and self.window:
            raise ValueError("give a sliding 'window' or a calendar 'period', not both")
        if bool(self.period) != bool(self.zone):
            raise ValueError("'period' and 'zone' go together, as in 'period: day, zone: UTC'")
        if self.sum == ELAPSED and self.period:
            raise ValueError("'elapsed' takes no 'period'")
        if self.sum == ELAPSED and (self.window or "conversation" not in self.per):
            raise ValueError("'elapsed' takes no 'window', and needs 'conversation' in 'per'")
        if self.give_back_failed and self.sum and self.sum.startswith(("usage.", ELAPSED)):
            raise ValueError(f"{self.sum} is spent even if a call fails; remove 'give_back_failed'")
        return self


class Limit(Tally[LimitSettings]):
    """Turns an event into demands, one for each budget that it is charged to.

    A demand has an `amount`, and `who` names the budget. It has `max` if the maximum comes from a
    field, `unknown` if that field cannot be read, and `passes` if it is charged without a test.
    Under a usage limit, a call adds a `starts` demand and its result an `ends` demand.
    Each calendar period has a bucket of its own, so a late refund goes to the period that paid.
    """

    settings_model = LimitSettings
    state_depends_on = ("sum", "per")

    def __init__(self, settings: LimitSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self.reads_whole_event = False
        self.refunds_errors = settings.give_back_failed
        self._charges = SlidingWindow(settings.window)
        self._periods = None
        if settings.period and settings.zone:
            self._periods = Periods(settings.period, settings.zone)
            self.memory = LONGEST[settings.period]
            self.slot += settings.period
        self._elapsed = settings.sum == ELAPSED
        self._sum = parse_path(settings.sum) if settings.sum and not self._elapsed else None
        self._read_sum = reader(self._sum) if self._sum else None
        self._measure = str(self._sum.keys[0]) if self._sum and self._sum.root == "usage" else None
        self._costs = Costs(policy.prices)
        self._sums_content = self._sum is not None and self._sum.root == "content"
        self._spent = self._elapsed or self._measure is not None
        maximum = settings.max
        self._max_path = parse_path(maximum.field) if isinstance(maximum, FieldValue) else None
        self._read_max = reader(self._max_path) if self._max_path else None
        self._max = ZERO
        if not isinstance(maximum, FieldValue):
            self._max = exact(parse_duration(maximum) if isinstance(maximum, str) else maximum)
        self.paths += [path for path in (self._sum, self._max_path) if path]

        self.folds_keys = True
        self.exact_key_paths = []
        self.reads_unselected = self._measure is not None
        self._keys = Keys(owner_paths(settings.per), fold=True)
        through = self._keys.through
        self._paired = self._sum is not None and list_of(self._sum) == through
        if through and self._sum and self._sum.fans_out and not self._paired:
            raise ValueError("'sum' and 'per' must step through the same list")

        kinds = self._kinds()
        self.selects = self._counts = CompiledSelector(settings.model_copy(update={"kind": kinds}))
        if self._measure and not settings.kind and kinds == ["tool_call"]:
            # What a tool used is known only from its result.
            both = {"kind": ["tool_call", "tool_result"]}
            self._counts = CompiledSelector(settings.model_copy(update=both))
        self._subject = self._describe(kinds)

    def may_quote(self) -> bool:
        return not NAME_FIELDS.issuperset(self.settings.per)

    def reads_args_of(self, tool: str) -> bool:
        return "tool_result" in self._counts.kinds and any(p.root == "args" for p in self.paths)

    def demands(self, step: Step) -> list[Demand]:
        kind = step.kind
        if kind not in self._counts.kinds or self._counts(step) is False:
            # The clock starts with the conversation, whichever events are limited.
            if self._elapsed and not self._keys.paths:
                return [{"key": _ONLY_BUCKET, "who": "", "passes": True, "spent": True}]
            return []
        terms: Demand = {"spent": True} if self._spent else {}
        if kind == "tool_result" and step.event.error and self._sums_content:
            return []  # a failed call has no figure to report
        amounts = self._amounts(step)
        if self._measure and kind == "tool_result" and not amounts[0]:
            with suppress(Unevaluable):
                return self._in_flight(
                    step, "ends", _SPENT, ZERO, dict.fromkeys(self._keys.rows(step))
                )
            return []
        if kind not in self.selects.kinds:
            terms["passes"] = True
        elif self._max_path and self._read_max:
            try:
                maximum = _amounts_in(self._read_max(step), self._max_path)
                terms["max"] = str(reduce(add, maximum, ZERO))
            except Unevaluable as error:
                # Not raised: a call that a person lets through must still be charged.
                terms["unknown"] = str(error)
        shares = self._shares(step, amounts)
        demands = [self._demand(owner, step, amount) | terms for owner, amount in shares.items()]
        if self._measure and kind == "tool_result":
            demands += self._in_flight(step, "ends", _SPENT, amounts[0], shares)
        elif self._measure and kind == "tool_call" and "tool_result" in self._counts.kinds:
            del terms["spent"]
            demands += self._in_flight(step, "starts", terms, ZERO, shares)
        return demands

    def _in_flight(
        self, step: Step, does: str, terms: Demand, cost: Decimal, owners: Iterable[Row]
    ) -> list[Demand]:
        if does == "ends" and step.call is None:
            return []
        terms = {does: call_key(step), "tool": step.tool, "cost": str(cost), "since": 2, **terms}
        return [self._demand(owner, step, ZERO) | terms for owner in owners]

    def _demand(self, owner: Row, step: Step, amount: Decimal) -> Demand:
        who = owner_label(self._keys.paths, owner, step) if owner else ""
        key = bucket_key(owner) if owner else _ONLY_BUCKET
        demand = {"key": key, "who": who, "amount": str(amount)}
        if self._periods:
            period = self._periods.label(step.moment)
            demand |= {"key": bucket_key((*owner, period)), "period": period}
        return demand

    def test(self, demand: Demand, now: float, bucket: State) -> Violation | None:
        if "passes" in demand:
            return None
        if "unknown" in demand:
            return Violation(f"the maximum cannot be told, because {demand['unknown']}")
        maximum = Decimal(demand["max"]) if "max" in demand else self._max
        used = self._used(now, bucket)
        total = add(used, Decimal(demand["amount"]))
        who = f" for {demand['who']}" if demand["who"] else ""
        if total <= maximum:
            expected = in_flight.expected(demand["tool"], now, bucket) if "starts" in demand else 0
            if not expected or add(total, expected) <= maximum:
                return None
            return Violation(
                f"{self._subject}{who} is {self._show(used)}, and with the calls that are running "
                f"would reach about {self._show(add(total, expected))}, over "
                f"{self._show(maximum)}; wait for them to finish",
                self._charges.evidence(now, bucket),
            )
        verb = "reached" if self._spent else "would reach"
        reason = f"{self._subject}{who} {verb} {self._show(total)}, over {self._show(maximum)}"
        if self._max_path:
            reason += f" ({self._max_path.text})"
        if self.settings.window:
            reason += f" in {show_duration(self.settings.window)}"
        elif "period" in demand:
            reason += f" in the {self.settings.period} {demand['period']} ({self.settings.zone})"
        if self._sum and not self._spent and used < maximum:
            reason += f"; {show_amount(subtract(maximum, used))} is left"
        elif (wait := self._charges.wait(subtract(total, maximum), now, bucket)) < math.inf:
            reason += f"; there is room again in {_rounded_up(wait)}"
        return Violation(reason, self.charged_by(now, bucket))

    def charged_by(self, now: float, bucket: State) -> list[str]:
        return [bucket["first"]] if "first" in bucket else self._charges.evidence(now, bucket)

    def charge(self, demand: Demand, event: str, now: float, bucket: State) -> None:
        if self._elapsed:
            if "start" not in bucket:
                bucket.update(start=now, first=event, who=demand["who"])
        elif "starts" in demand:
            in_flight.start(demand["tool"], demand["starts"], now, bucket)
        elif "ends" in demand:
            in_flight.end(demand["tool"], demand["ends"], Decimal(demand["cost"]), bucket)
        elif amount := Decimal(demand["amount"]):
            self._charges.charge(amount, event, now, bucket)
            bucket["who"] = demand["who"]
            if "period" in demand:
                bucket["period"] = demand["period"]
        if bucket and "max" in demand:
            bucket["max"] = demand["max"]

    def may_be_lost(self, demand: Demand, bucket: State) -> bool:
        if self._elapsed:
            return "start" in bucket
        if "starts" in demand:
            return not in_flight.reserves(demand["tool"], bucket)
        return not Decimal(demand["cost" if "ends" in demand else "amount"])

    def give_back(self, demand: Demand, event: str, charged: float, bucket: State) -> None:
        if "starts" in demand:
            in_flight.end(demand["tool"], demand["starts"], ZERO, bucket)
        elif not self._elapsed:
            self._charges.give_back(Decimal(demand["amount"]), event, charged, bucket)

    def correct_times(self, move: Move, bucket: State) -> None:
        self._charges.correct_times(move, bucket)
        in_flight.correct_times(move, bucket)
        if "start" in bucket:
            bucket["start"] = min(bucket["start"], move(bucket["start"]))  # or time is given back

    def use(self, now: float, bucket: State) -> tuple[str, float, float] | None:
        if "who" not in bucket or (self._periods and bucket["period"] != self._periods.label(now)):
            return None
        maximum = bucket.get("max", 0) if self._max_path else self._max
        who = stored_label(self._keys.paths, bucket["who"])
        return who, float(self._used(now, bucket)), float(maximum)

    def _used(self, now: float, bucket: State) -> Decimal:
        if self._elapsed:
            return exact(round(now - bucket.get("start", now), 3))
        return self._charges.used(now, bucket)

    def _amounts(self, step: Step) -> list[Decimal]:
        if self._measure == "cost":
            return [self._costs.of(step.event)]
        if self._measure:
            return [usage_of(step.event, self._measure)]
        if self._sum and self._read_sum:
            return _amounts_in(self._read_sum(step), self._sum)
        return [ZERO if self._elapsed else _ONE]

    def _shares(self, step: Step, amounts: list[Decimal]) -> dict[Row, Decimal]:
        """What each owner is charged. Elements of a list with one owner are added."""
        owners = self._keys.owners(step)
        if not self._paired:
            whole = reduce(add, amounts, ZERO)
            if not owners and self._sum and whole:
                raise Unevaluable(f"{self._keys.listed} is empty, so nobody can be charged")
            amounts = [whole] * len(owners)
        shares: dict[Row, Decimal] = {}
        for spellings, amount in zip(owners, amounts, strict=True):
            for owner in spellings:
                shares[owner] = add(shares.get(owner, ZERO), amount)
        return shares

    def _kinds(self) -> list[Kind]:
        """The kinds that the selector implies, or else the ones that have the fields named."""
        kinds = self.selects.kinds
        roots = {path.root for path in self.paths}
        if kinds == frozenset(KINDS) and not self.settings.kind:
            if roots & {"args", "tool", "results"}:
                kinds = frozenset({"tool_call"})
            elif roots & {"to", "content"}:
                kinds = frozenset({"message"})
            elif self._elapsed:
                kinds -= {"tool_result"}
            elif not self._measure:
                kinds = frozenset({"tool_call"})
        if self._sums_content and kinds == {"tool_call"}:
            raise ValueError("a call has no content; add 'kind: tool_result' to sum its result")
        return [kind for kind in KINDS if kind in kinds]

    def _describe(self, kinds: list[Kind]) -> str:
        tools = name_list(self.settings.tool or ())
        if self._elapsed:
            return "elapsed time"
        if self._sum is None:
            return f"{tools} {' and '.join(_NOUNS[kind] for kind in kinds)}".lstrip()
        return f"{tools} {self._sum.text.removeprefix('args.').removeprefix('usage.')}".lstrip()

    def _show(self, amount: Decimal) -> str:
        if self.settings.sum not in _TIMES:
            return show_amount(amount)
        seconds = float(amount)
        whole_minutes = seconds and seconds % 60 == 0
        return show_duration(seconds) if whole_minutes else f"{show_amount(amount)}s"


def _amounts_in(value: object, path: Path) -> list[Decimal]:
    values = value if path.fans_out and isinstance(value, list) else [value]
    return [amount_of(item, path) for item in values]


def _rounded_up(seconds: float) -> str:
    unit = 1 if seconds <= 120 else 60 if seconds <= 7200 else 3600
    return show_duration(math.ceil(seconds / unit) * unit)
