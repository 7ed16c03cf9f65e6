"""Data masking: the form of an event that `then: mask` lets through, and who may be given it.

A mask stays with its event's id. When the event is decided again, even under a policy that masks
nothing, that starts from the masked form, since this is the form that people may have approved.
"""

from typing import Any

from msgspec.structs import replace

from normstream.engine.commit import step_of
from normstream.engine.compiled_policy import BoundNorm, CompiledPolicy
from normstream.engine.findings import Findings
from normstream.engine.io import LogEntry
from normstream.engine.state.partition_state import State
from normstream.engine.state.structs import Mask
from normstream.engine.state.tenants import conversation_key
from normstream.evaluators.step import Step
from normstream.schemas.decision import MASKABLE_FIELDS, Decision, Finding, plain_finding, refusal
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import Event, content_digest, replace_unchecked, serialize

_NOT_BY_CALLER = "this caller can't apply a mask"
_NOT_AT_ALL = "it can't be masked"


class Masking:
    """Masks one event. It changes no state.

    `step` is what the rules and norms judge. `event` and `entry` are what may be delivered, which
    in observe mode is the event as it came.
    """

    def __init__(
        self,
        norms: list[BoundNorm],
        entry: LogEntry,
        step: Step,
        earlier: Mask | None,
        *,
        observing: bool,
    ) -> None:
        self.entry, self.event, self.mask = entry, step.event, earlier
        self.step = step if earlier is None else step.with_fields(earlier.fields)
        self._observing = observing
        self._can_apply = step.event.maskable or entry.replay is not None  # a replay runs nothing
        self._masked: list[tuple[BoundNorm, str]] = []
        self._failures: list[tuple[BoundNorm, str | Exception]] = []
        if earlier is not None:
            self._deliver(self.step.event)
        before = self.step
        selected = [n for n in norms if n.selects is None or n.selects(before) is not False]
        self.step = self._mask_with([n for n in selected if not n.observed], before)
        for bound in selected:
            if bound.observed:  # on the side, since it must have no effect
                self._mask_with([bound], self.step)
        if self.step is not before and not observing:
            self._keep(before.event)

    def add_to(self, found: Findings) -> None:
        if self.mask is not None:
            found.findings += (Finding(**finding) for finding in self.mask.findings)
        for bound, reason in self._masked:
            if not self._can_apply:
                # Callers that know nothing of masks can read this action, and act on it.
                found.add(bound, bound.finding(f"{reason}; {_NOT_BY_CALLER}", [self.event.id]))
            elif bound.observed or self._observing:
                found.findings.append(self._finding(bound, reason, observed=True))
        for bound, why in self._failures:
            if isinstance(why, str):
                found.add(bound, bound.finding(f"{why}; {_NOT_AT_ALL}", [self.event.id]))
            else:
                found.add_failure(bound, why)

    def published(self) -> bytes | None:
        """The event as consumers of its decision may read it, if that is not as it was logged."""
        if not self._observing and any(not bound.observed for bound, _ in self._failures):
            return serialize(replace_unchecked(self.event, **dict.fromkeys(MASKABLE_FIELDS)))[1]
        return None if self.mask is None else self.entry.data

    def _mask_with(self, norms: list[BoundNorm], step: Step) -> Step:
        before, reasons, failed = step, {}, set()
        for bound in norms:
            try:
                if (violation := bound.check(step, {})) is not None:
                    reasons[bound] = violation.reason
                    step = step.with_fields(bound.norm.mask(step))
            except Exception as error:
                self._failures.append((bound, error))
                failed.add(bound)
        if step is before:
            return step
        # Whatever a norm still objects to could not be masked, or came of another's mask.
        for bound in (each for each in norms if each not in failed):
            if why := _objection(bound, step):
                self._failures.append((bound, why))
            elif bound in reasons:
                self._masked.append((bound, reasons[bound]))
        return step

    def _keep(self, before: Event) -> None:
        event = self.step.event
        fields: dict[str, Any] = dict(self.mask.fields) if self.mask else {}
        for name in MASKABLE_FIELDS:
            if (value := getattr(event, name)) is not getattr(before, name):
                fields[name] = value
        if not self._deliver(event):
            why = "with its mask, the event is over the limit of 1 MB"
            self._failures += ((bound, why) for bound, _ in self._masked)
            self._masked = []
            return
        findings = list(self.mask.findings) if self.mask else []
        for bound, reason in self._masked if self._can_apply else ():
            if not bound.observed:
                findings.append(plain_finding(self._finding(bound, reason)))
        self.mask = Mask(fields, findings, content_digest(event, self.entry.data))

    def _deliver(self, event: Event) -> bool:
        """Returns False if the event is too large."""
        try:
            fitted, data = serialize(event)
        except InvalidRecord:
            return False
        if fitted is event:
            self.event, self.entry = event, replace(self.entry, record=event, data=data)
        return fitted is event

    def _finding(self, bound: BoundNorm, reason: str, *, observed: bool = False) -> Finding:
        finding = bound.finding(reason, [self.event.id])
        return finding.model_copy(update={"action": "mask", "observed": observed})


def masked_step(policy: CompiledPolicy, step: Step) -> Step:
    """The step as the policy's rules and other norms judge it."""
    if not (norms := policy.masks.get(step.event.kind)):
        return step
    return Masking(norms, LogEntry(0, step.now, step.event, b""), step, None, observing=True).step


def _objection(bound: BoundNorm, step: Step) -> str | Exception | None:
    try:
        violation = bound.check(step, {})
    except Exception as error:
        return error
    return None if violation is None else str(violation.reason)


def for_caller(decision: Decision, maskable: bool) -> Decision:
    """The decision, as a caller may hear it who isn't the one that the event was decided for."""
    if maskable or not (masks := [f for f in decision.findings if f.action == "mask"]):
        return decision
    if decision.masked is None or decision.outcome is not None:
        # No mask is left to apply, but this caller may be unable to read that action.
        findings = [f for f in decision.findings if f.action != "mask"]
        return decision.model_copy(update={"findings": findings, "masked": None})
    first = next(finding for finding in masks if not finding.observed)
    reason = f"{first.reason}; {_NOT_BY_CALLER}"
    refused = refusal(decision.event, decision.conversation, first.rule, reason, decision.policy)
    return refused.model_copy(update={"tenant": decision.tenant, "repeat": decision.repeat})


def published_unevaluated(
    state: State, entry: LogEntry, event: Event, decision: Decision
) -> bytes | None:
    """Like `Masking.published`, for a repeat or a refusal."""
    if decision.masked is not None:
        return serialize(replace_unchecked(event, **decision.masked))[1]
    policy = state.policy
    if policy is None or decision.allowed or not (norms := policy.masks.get(event.kind)):
        return None
    key = conversation_key(state, entry.replay, event.conversation, event.tenant)
    observing = policy.observing or entry.purpose == "observe"
    step = step_of(state, policy, event, key)
    return Masking(norms, entry, step, None, observing=observing).published()
