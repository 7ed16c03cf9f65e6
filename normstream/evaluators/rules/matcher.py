"""Rule matcher: finds the first rule of a file that matches, testing only those that could."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from normstream.evaluators.rules.clause import CompiledClause
from normstream.evaluators.rules.conditions import Mask, describe_condition
from normstream.evaluators.rules.index import FieldIndex, build_indexes
from normstream.evaluators.rules.selector import CompiledSelector, MaskedSelector, is_glob
from normstream.evaluators.step import Step
from normstream.schemas.decision import Action, Finding
from normstream.schemas.policy import Rule
from normstream.text.unknown import HIDDEN, Truth, Unknown

LOOKED_UP = "looked-up"  # in a step's memo: ids of the results that lookups read
_MAX_PLANS = 10_000
_MIN_RULES_FOR_INDEX = 3
_CONSEQUENCES: dict[Action, str] = {
    "allow": "allows this",
    "log": "logs this",
    "warn": "warns of this",
    "escalate": "reports this to a supervisor",
    "approve": "holds this for a person's approval",
    "block": "forbids this",
    "halt": "forbids this and halts the conversation",
}


class CompiledRule(CompiledClause):
    def __init__(self, rule: Rule, mask: Mask | None = None) -> None:
        super().__init__(rule, rule.then)
        self.rule = rule
        # A rule that lets an event through decides only if it holds for every element of a list.
        every = not self.stops
        self.selects = (
            MaskedSelector(rule, mask, every=every) if mask else CompiledSelector(rule, every=every)
        )
        self.reads_results = any(path.root == "results" for path in self.selects.paths)
        # A log, warn or escalate rule adds its finding if any element matches.
        reports = not self.stops and rule.then != "allow"
        self.reports_on = CompiledSelector(rule) if reports else None

    def objection(self, truth: Truth, step: Step) -> Finding:
        if type(truth) is Unknown:
            return self.cannot_tell(truth.why)
        if self.reads_results:
            return self.finding(self._finding.reason, step.memo.get(LOOKED_UP, ()))
        return self._finding

    @cached_property
    def _finding(self) -> Finding:
        reason = f"the rule '{self.name}' {_CONSEQUENCES[self.action]}"
        if self.rule.description:
            reason += f": {self.rule.description.strip()}"
        elif self.selects.condition:
            reason += f", because {describe_condition(self.selects.condition)}"
        return self.finding(reason)


class Hit(Struct, gc=False):
    rule: CompiledRule
    truth: Truth
    decides: bool  # False if the rule only adds a finding, and later rules decide


class _Plan(Struct):
    """The rules whose names fit one kind of event, agent, recipient and tool."""

    rules: int
    in_doubt: int  # those that name a tool or a recipient that the event leaves out
    indexes: list[FieldIndex]
    hits: list[Hit] | None  # set if the names alone settle them, so that nothing is tested


class RuleSet:
    """The rules of one file. With a `mask`, a rule that may match is a hit with truth HIDDEN."""

    def __init__(
        self, rules: Sequence[Rule], *, observed: bool = False, mask: Mask | None = None
    ) -> None:
        self.rules = [CompiledRule(rule, mask) for rule in rules]
        self.observed = observed
        # A hidden value may be anything, so no index can exclude a rule by it.
        self._indexes = [] if mask else build_indexes(rule.selects.condition for rule in self.rules)
        self._by_agent = any(rule.agent or rule.role for rule in rules)
        self._by_recipient = any(rule.recipient for rule in rules)
        self._plans: dict[tuple[object, ...], _Plan] = {}
        self._by_tool: dict[str, list[int]] = {}
        self._any_tool: list[int] = []
        for index, rule in enumerate(rules):
            if rule.tool and not mask and not any(map(is_glob, rule.tool)):
                for tool in rule.tool:
                    self._by_tool.setdefault(tool, []).append(index)
            else:
                self._any_tool.append(index)

    def match(self, step: Step) -> list[Hit]:
        """The rules that apply, up to the first enforced one that surely decides.

        The list may be shared between events, so it must not be changed.
        """
        key = (
            step.kind,
            step.tool,
            self._by_agent and step.event.agent,
            self._by_recipient and step.event.to,
        )
        plan = self._plans.get(key) or self._plan(key, step)
        if plan.hits is not None:
            return plan.hits
        candidates, proven, hits = plan.rules, 0, []
        for field_index in plan.indexes:
            possible, certain = field_index.look_up(step)
            candidates &= possible
            proven |= certain
        while candidates:
            bit = candidates & -candidates
            candidates ^= bit
            rule = self.rules[bit.bit_length() - 1]
            if bit & plan.in_doubt:
                truth = rule.selects(step)
            else:
                truth = True if bit & proven or (test := rule.selects.when) is None else test(step)
            if truth is True or (truth is not False and (rule.stops or truth is HIDDEN)):
                hits.append(Hit(rule, truth, True))
                if not rule.observed and truth is not HIDDEN:
                    break
            elif rule.reports_on and (truth := rule.reports_on(step)) is not False:
                hits.append(Hit(rule, truth, False))
        return hits

    def _plan(self, key: tuple[object, ...], step: Step) -> _Plan:
        fitting = in_doubt = 0
        named = self._any_tool + self._by_tool.get(step.tool or "", [])
        unnamed_result = step.tool is None and step.kind == "tool_result"
        for index in range(len(self.rules)) if unnamed_result else named:
            truth = self.rules[index].selects.names_match(step)
            if truth is not False:
                fitting |= 1 << index
                in_doubt |= (truth is not True) << index
        indexes = [
            i for i in self._indexes if (i.rules & fitting).bit_count() >= _MIN_RULES_FOR_INDEX
        ]
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        hits: list[Hit] | None = None if fitting else []
        if first := fitting & -fitting & ~in_doubt:
            rule = self.rules[first.bit_length() - 1]
            if rule.selects.when is None and not rule.observed:
                hits = [Hit(rule, True, True)]
        plan = self._plans[key] = _Plan(fitting, in_doubt, indexes, hits)
        return plan
