"""The `contract` norm: clauses about one run of an agent, from its input to its output.

`context.run` says which run an event belongs to. Without it, the conversation is the run.
"""

from decimal import Decimal
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from normstream.evaluators.common.amounts import ZERO, add, exact, show_amount, subtract, usage_of
from normstream.evaluators.common.costs import Costs
from normstream.evaluators.norm import Norm, State, Violation
from normstream.evaluators.norms.contract.outcomes import OutcomeSettings, OutcomeTest
from normstream.evaluators.reasons import excerpt
from normstream.evaluators.step import Step, Unevaluable
from normstream.schemas.event import USER, Amount, Event, Name, as_text
from normstream.schemas.policy import Policy
from normstream.schemas.settings import Text

Phase = Literal["input", "step", "output"]
Measure = Literal["input_tokens", "output_tokens", "milliseconds", "cost", "tool_calls", "steps"]

MAX_OPEN_RUNS = 200
MAX_INPUT = 8000
MAX_STEPS = 40
MAX_STEP = 400
MAX_VALUE = 20_000
_CHARACTERS_A_TOKEN = 4
_REACHED: dict[Measure, str] = {
    "input_tokens": "the input has {} tokens",
    "output_tokens": "the output has {} tokens",
    "milliseconds": "the run took {} ms",
    "cost": "the run's cost reached {}",
    "tool_calls": "the run would reach {} tool calls",
    "steps": "the run would reach {} steps",
}


class ContractSettings(OutcomeSettings):
    of: Name | None = Field(default=None, description="The agent. Without it: any but the user.")
    at: Phase = Field(default="output", description="Where `rule` or `not_empty` is checked.")
    rule: Text | None = Field(default=None, description="Plain English, for the policy's judge.")
    not_empty: bool = False
    measure: Measure | None = None
    max: Amount | None = Field(default=None, description="Of the measure. Equality passes.")

    @model_validator(mode="after")
    def _one_clause(self) -> Self:
        if (self.measure is None) != (self.max is None):
            raise ValueError("'measure' and 'max' go together")
        if sum(map(bool, (self.measure, self.not_empty, self.rule or self.tests_a_value))) != 1:
            raise ValueError("give one of 'measure', 'not_empty', 'rule', or a test of 'field'")
        if self.field and (self.at != "output" or bool(self.rule) == self.tests_a_value):
            raise ValueError("'field' is read at the output, for either 'rule' or a test")
        return self


class Contract(Norm[ContractSettings]):
    settings_model = ContractSettings
    state_depends_on = ("of", "measure", "field", "result_of", "index")

    def __init__(self, settings: ContractSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self._outcome = OutcomeTest(settings) if settings.field else None
        self._costs = Costs(policy.prices)
        self._keeps_history = bool(settings.rule and not settings.field and settings.at != "input")
        self._remembers = bool(self._keeps_history or settings.result_of) or (
            settings.measure not in (None, "input_tokens", "output_tokens")
        )
        if settings.rule:
            self.asks.add("judge")

    def check(self, step: Step, state: State) -> Violation | None:
        event, settings = step.event, self.settings
        key, phase = self._run_and_phase(event)
        if phase is None or event.kind == "tool_result":
            return None
        run = state.get("runs", {}).get(key, {})
        if key and not run and phase != "input" and state.get("overflowed"):
            raise Unevaluable(f"over {MAX_OPEN_RUNS} runs were left open, and this was forgotten")
        if settings.measure:
            used, maximum = self._used(step, key, phase, run), exact(settings.max or 0)
            if used <= maximum:
                return None
            reached = _REACHED[settings.measure].format(show_amount(used))
            return Violation(f"{reached}, over the contract's {show_amount(maximum)}", [event.id])
        if phase != settings.at and (settings.at, phase) != ("step", "output"):
            return None
        if settings.not_empty:
            empty = not step.text.strip()
            return Violation(f"the {phase} must not be empty", [event.id]) if empty else None
        if self._outcome:
            return self._check_outcome(self._outcome, step, run)
        latest = {"input" if phase == "input" else "output": event.content}
        if phase == "step":
            latest = {"next_step": _event_fields(step)}
        earlier = {name: run[name] for name in ("input", "steps", "steps_left_out") if name in run}
        context = {name: value for name, value in (event.context or {}).items() if name != "run"}
        reported = {"context": context, "usage": event.usage}
        return self._judge(step, earlier | latest | {k: v for k, v in reported.items() if v})

    def commit(self, step: Step, state: State) -> None:
        self._remember(step, state, allowed=True)

    def stopped(self, step: Step, state: State) -> None:
        self._remember(step, state, allowed=False)

    def _run_and_phase(self, event: Event) -> tuple[str, Phase | None]:
        """The event's run, and its part in it: None if it is not this agent's."""
        agent = self.settings.of
        own = event.agent == agent if agent else event.agent != USER
        run = (event.context or {}).get("run")
        if isinstance(run, dict) and run.get("phase") in ("input", "step", "output"):
            key = f"run {as_text(run.get('id'))[:200]}"
            if event.kind != "message" or run["phase"] == "step":
                return key, "step" if own else None
            if run["phase"] == "input":
                return key, "input" if agent in (None, event.to) else None
            return key, "output" if own else None
        if own:
            return "", "output" if event.kind == "message" else "step"
        addressed = agent in (None, event.to) or (event.to is None and event.agent == USER)
        return "", "input" if addressed and event.kind == "message" else None

    def _used(self, step: Step, key: str, phase: Phase, run: State) -> Decimal:
        event, usage = step.event, step.event.usage or {}
        match self.settings.measure, phase:
            case "input_tokens", "input":
                return exact(usage.get("input_tokens", len(step.text) // _CHARACTERS_A_TOKEN))
            case "input_tokens", "output":
                return usage_of(event, "input_tokens")
            case "output_tokens", "output":
                if "tokens" in usage and "output_tokens" not in usage:
                    return subtract(usage_of(event, "tokens"), usage_of(event, "input_tokens"))
                return exact(usage.get("output_tokens", len(step.text) // _CHARACTERS_A_TOKEN))
            case "milliseconds", "output":
                elapsed = round(step.now - run.get("since", step.now), 3)
                return exact(usage.get("duration", elapsed)).scaleb(3)
            case "cost", "step" | "output":
                return add(Decimal(run.get("used", 0)), self._costs.of(event))
        counts = self._counts(event, key, phase)
        return add(Decimal(run.get("used", 0)), counts) if counts else ZERO

    def _counts(self, event: Event, key: str, phase: Phase) -> int:
        """A step is a tool call or a message, except the output that ends a marked run."""
        if event.kind == "message" and self.settings.measure == "steps":
            return int(phase == "step" or (phase == "output" and not key))
        return int(event.kind == "tool_call" and self.settings.measure in ("tool_calls", "steps"))

    def _check_outcome(self, outcome: OutcomeTest, step: Step, run: State) -> Violation | None:
        found = run.get("found") if self.settings.result_of else outcome.read(step)
        if found is None:
            return Violation(f"the run lacks the result of {self.settings.result_of} to check")
        if "unknown" in found:
            raise Unevaluable(found["unknown"])
        if self.settings.rule:
            return self._judge(step, {"value": found["value"]})
        fault = outcome.fault(found["value"])
        return Violation(fault, [found["event"]]) if fault else None

    def _judge(self, step: Step, material: dict[str, Any]) -> Violation | None:
        violation = self.ask_judge(step, self.settings.rule or "", material)
        return violation and Violation(violation.reason, [step.event.id])

    def _remember(self, step: Step, state: State, *, allowed: bool) -> None:
        if not self._remembers:
            return
        event = step.event
        key, phase = self._run_and_phase(event)
        if phase is None or (phase == "input" and not allowed):
            return
        runs = state.setdefault("runs", {})
        if key and phase == "output":
            runs.pop(key, None)
            return
        if key not in runs and len(runs) >= MAX_OPEN_RUNS:
            # A run whose agent raised has no output to close it.
            del runs[min(filter(None, runs), key=lambda name: (runs[name]["since"], name))]
            state["overflowed"] = True
        run = runs.setdefault(key, {"since": step.now})
        if phase == "input":
            run["since"] = step.now
        elif self.settings.measure == "cost":  # spent even if the event was blocked
            run["used"] = str(add(Decimal(run.get("used", 0)), self._costs.known(event)))
        elif allowed and self._counts(event, key, phase):
            run["used"] = run.get("used", 0) + 1
        if allowed and self._keeps_history:
            _note_for_judge(step, phase, run)
        if self._outcome and event.kind == "tool_result" and step.tool == self.settings.result_of:
            position = run["results"] = run.get("results", -1) + 1
            if self.settings.index in (None, position):
                run["found"] = self._outcome.read(step, limit=MAX_VALUE)


def _note_for_judge(step: Step, phase: Phase, run: State) -> None:
    if phase == "input":
        run["input"] = excerpt(step.text, MAX_INPUT)
    elif phase == "output":
        # These steps have been judged, and must not count against every later reply.
        run.pop("steps", None)
        run.pop("steps_left_out", None)
    else:
        steps = run.setdefault("steps", [])
        steps.append(excerpt(as_text(_event_fields(step)), MAX_STEP))
        if len(steps) > MAX_STEPS:
            del steps[0]
            run["steps_left_out"] = run.get("steps_left_out", 0) + 1


def _event_fields(step: Step) -> dict[str, Any]:
    event = step.event
    parts: dict[str, Any] = {"kind": event.kind, "tool": step.tool, "to": event.to}
    parts |= {"args": event.args, "content": event.content, "error": event.error}
    return {name: value for name, value in parts.items() if value is not None}
