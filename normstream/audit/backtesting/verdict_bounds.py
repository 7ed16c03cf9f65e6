"""Verdict bounds: the new policy's verdict on one event, or the reason that it is unknown.

The engine decides on what the archive holds, which may be less than the live engine had. So each
clause that could stop the event is treated in one of three ways:

- Its replayed outcome is trusted, if it read nothing hidden or uncertain.
- Its recorded outcome is used, if the old policy had the same clause and the same history.
- Otherwise it is left open. The verdict is known only if no open clause could change it.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any

from normstream.audit.backtesting.archive_order import RecordedDecision, RecordedFinding
from normstream.audit.backtesting.case import (
    REDACTED,
    UNASKED,
    UNCERTAIN_HISTORY,
    UNREPRODUCED,
    ActionRange,
    BoundedVerdict,
    Case,
    UnchangedClauses,
    finding_of,
    strongest,
    verdict_in,
)
from normstream.audit.backtesting.divergence import EVERY_BUCKET, Divergence, DivergenceFlags
from normstream.audit.backtesting.redacted_inputs import LEDGER_PHASE, RESPELLED, NormInputs
from normstream.audit.backtesting.rule_bounds import RuleBounds
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.findings import APPROVE, BLOCK, HALT, verdict_of
from normstream.evaluators.rules.selector import glob_matcher
from normstream.evaluators.step import Step
from normstream.evaluators.tally import Tally
from normstream.schemas.decision import Decision, Finding, Verdict
from normstream.sinks.archive.fingerprints import Fingerprint, fingerprint

_ALLOWED = (BoundedVerdict("allow"), BoundedVerdict("allow", counterfactual=True))


class VerdictBounds:
    def __init__(
        self, policy: CompiledPolicy, old: Mapping[str, Fingerprint], divergence: Divergence
    ) -> None:
        self._policy, self._divergence, self._rules = policy, divergence, RuleBounds(policy)
        new = fingerprint(policy.plain)
        known = {**old, policy.hash: new}
        self._unchanged = cache(lambda name: UnchangedClauses(known.get(name), new))
        remembering = (*policy.committers, *policy.stop_watchers)
        norms = (NormInputs(n, remembers=n in remembering) for n in policy.norms if n.stops)
        self._norms = sorted(norms, key=attrgetter("phase"))
        self._tallies_on = lru_cache(maxsize=4096)(self._tallies_select)
        self._phases = [(n, list(each)) for n, each in groupby(self._norms, attrgetter("phase"))]

    def evaluate(self, case: Case, old: RecordedDecision) -> BoundedVerdict:
        """Called at the first decision and, for a held event, again once people have answered."""
        flags, new, observing = (
            self._divergence.of_conversation(case),
            case.decisions[-1],
            case.observing,
        )
        flags.respelled |= case.line.respelled
        was, now = verdict_in(old, observing), verdict_in(new, observing)
        doubts = case.line.redacted or case.unanswered or flags.redacted or flags.uncertain
        doubts = doubts or flags.halt_changed
        if was == now == "allow" and not (doubts or self._is_at_risk(case, flags)):
            return _ALLOWED[flags.changed]
        found = self._range(case, old, flags)
        low, high = found.low, max(found.low, found.high)
        if case.held is not None or new.signoffs:  # people have answered, now or by a grant
            unmet = APPROVE if new.verdict == "pending" else 0
            low, high = (rank if rank >= BLOCK else unmet for rank in (low, high))
        verdict: Verdict | None = verdict_of(low) if verdict_of(low) == verdict_of(high) else None
        rule, reason = found.sure if verdict else found.open
        # Under the policy in force, the record is right even if the replay disagrees.
        may_differ = old.policy != self._policy.hash or found.counterfactual
        if verdict not in (None, was) and not may_differ:
            verdict, reason = None, UNREPRODUCED
        if not observing:  # under observation everything goes ahead, so history stays as it was
            halts, may_halt = low == HALT, high == HALT > low
            flags.halt_uncertain |= may_halt or halts != _halts(new)
            flags.halt_changed |= may_differ and (may_halt or halts != _halts(old))
            self.note(case, uncertain=verdict != now, changed=may_differ and verdict != was)
            flags.changed |= flags.halt_changed
        flags.redacted |= case.line.redacted
        return BoundedVerdict(verdict, rule, reason, found.counterfactual, found.from_record)

    def note(self, case: Case, *, uncertain: bool, changed: bool) -> None:
        """Sets the divergence flags of the event's conversation, and of its buckets."""
        if uncertain or changed:
            flags = self._divergence.of_conversation(case)
            flags.uncertain, flags.changed = flags.uncertain or uncertain, flags.changed or changed
            step = _step(case, flags)
            for inputs in self._norms:
                keys = inputs.bucket_keys(step)
                if inputs.tally and self._is_hidden(inputs, case, step, flags):
                    keys.append(EVERY_BUCKET)
                self._divergence.flag_buckets(
                    inputs, case, keys, uncertain=uncertain, changed=changed
                )

    def _is_at_risk(self, case: Case, flags: DivergenceFlags) -> bool:
        """Whether a tally whose state has diverged may apply to the event."""
        tallies, divergence = self._tallies_on(case.event.kind, case.event.tool), self._divergence
        if not tallies:
            return False
        if flags.changed or divergence.has_gaps:
            return True
        return any(tally.shared for tally in tallies) and divergence.is_ledger_flagged()

    def _tallies_select(self, kind: str, tool: str | None) -> list[Tally[Any]]:
        return [
            tally
            for inputs in self._norms
            if (tally := inputs.tally) and kind in tally.selects.kinds
            if kind != "tool_call" or glob_matcher(tally.selects.selector.tool or ["*"])(tool or "")
        ]

    def _range(self, case: Case, old: RecordedDecision, flags: DivergenceFlags) -> ActionRange:
        found, new = ActionRange(counterfactual=flags.changed), case.decisions[-1]
        step, unchanged = _step(case, flags), self._unchanged(old.policy)
        if refusal := finding_of(new, "approval"):
            found.add(BLOCK, refusal.rule, refusal.reason)
        was, now = finding_of(old, "halted"), finding_of(new, "halted")
        if flags.halt_changed and flags.halt_uncertain:
            found.leave_open(BLOCK, "halted", UNCERTAIN_HISTORY)
        elif halt := now if flags.halt_changed else was:
            found.add(BLOCK, halt.rule, halt.reason)
        if self._policy.observing and not case.observing:
            return found
        self._rules.evaluate(found, case, step, old, unchanged, flags)
        for phase, norms in self._phases:
            low, possible = found.low, set(found.possible)
            for inputs in norms:
                # Models and the ledger are asked only if nothing blocks. While the event is held,
                # the ledger is asked only about the limits that would block.
                waits = phase == LEDGER_PHASE and inputs.bound.rank < BLOCK and case.held is None
                bar = APPROVE if waits else BLOCK
                is_reached = not phase or low < bar
                # If an open clause would skip this phase, its action is a lower bound.
                at_least = min((rank for rank in possible if phase and rank >= bar), default=HALT)
                if inputs.tally and self._is_hidden(inputs, case, step, flags):
                    # Even which bucket it concerns may be hidden.
                    self._divergence.flag_buckets(
                        inputs, case, [EVERY_BUCKET], uncertain=True, changed=False
                    )
                counts = case.observing or not inputs.bound.observed
                # A mask's selector reads the event as it came, so `step` can't rule it out.
                has_objected = inputs.bound.masks and finding_of(new, inputs.bound.name)
                if is_reached and counts and (has_objected or inputs.concerns(step)):
                    finding = self._evaluate_norm(found, inputs, case, step, old, flags)
                    if finding is not None:
                        found.add(min(inputs.bound.rank, at_least), finding.rule, finding.reason)
                        if inputs.bound.rank > at_least:
                            found.leave_open(inputs.bound.rank, *found.open)
        return found

    def _is_hidden(
        self, inputs: NormInputs, case: Case, step: Step, flags: DivergenceFlags
    ) -> bool:
        redacted = case.line.redacted
        return (redacted or flags.redacted) and inputs.reads_hidden(step, redacted=redacted)

    def _evaluate_norm(
        self,
        found: ActionRange,
        inputs: NormInputs,
        case: Case,
        step: Step,
        old: RecordedDecision,
        flags: DivergenceFlags,
    ) -> Finding | RecordedFinding | None:
        """The norm's finding, if it is known to have one."""
        bound, new, unchanged = inputs.bound, case.decisions[-1], self._unchanged(old.policy)
        if inputs.masks_all_it_finds and (case.event.maskable or case.line.replay):
            return finding_of(new, bound.name)  # what redaction hid would be masked, not blocked
        buckets = self._divergence.of_buckets(inputs, case, step)
        found.counterfactual |= buckets.changed
        looks_back = inputs.remembers or inputs.reads_results
        why = None
        if self._is_hidden(inputs, case, step, flags) or (inputs.remembers and flags.redacted):
            why = REDACTED
        elif bound.name in case.unanswered:
            why = UNASKED
        elif (
            buckets.uncertain
            or (looks_back and flags.uncertain)
            or not self._was_reached(inputs, case, new)
        ):
            why = UNCERTAIN_HISTORY
        was, now = finding_of(old, bound.name), finding_of(new, bound.name)
        is_recorded = bound.name in unchanged.norms and not (
            buckets.changed or (looks_back and flags.changed)
        )
        is_recorded = is_recorded and (was is not None or self._was_reached(inputs, case, old))
        if why is None and is_recorded and (was is None) != (now is None):
            why, is_recorded = UNREPRODUCED, False
        if why is None:
            return now
        if is_recorded:
            found.from_record = True
            return was
        found.leave_open(bound.rank, bound.name, why)
        return None

    def _was_reached(
        self, inputs: NormInputs, case: Case, decision: Decision | RecordedDecision
    ) -> bool:
        """Whether the engine got as far as this norm's phase."""
        if not inputs.phase or decision.verdict == "allow":
            return True
        later = {other.bound.name for other in self._norms if other.phase >= inputs.phase}
        waits = inputs.phase == LEDGER_PHASE and inputs.bound.rank < BLOCK
        held = waits and (case.held is None or decision.verdict == "pending")
        return strongest(decision, False, later)[0] < (APPROVE if held else BLOCK)


def _step(case: Case, flags: DivergenceFlags) -> Step:
    step = case.engine.step(case.event, case.conversation)
    step.memo[RESPELLED] = flags.respelled or case.line.respelled
    return step


def _halts(decision: Decision | RecordedDecision) -> bool:
    return any(each.action == "halt" and not each.observed for each in decision.findings)
