"""Evaluation of one event, from checking it to replying. Start at `Evaluation.decide`."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from normstream.engine import aggregation, commit
from normstream.engine.compiled_policy import BoundTally, CompiledPolicy
from normstream.engine.findings import APPROVE, BLOCK, HALT, Findings
from normstream.engine.halts import find_halt, halt_conversation
from normstream.engine.io import DecisionOutput, LogEntry
from normstream.engine.limits.buckets import Buckets
from normstream.engine.masking import Masking, for_caller
from normstream.engine.pending import approvals
from normstream.engine.pending.queue import PendingQueue, new_pending_event
from normstream.engine.pending.requests import PendingRequests
from normstream.engine.state.partition_state import NOBODY, State
from normstream.engine.state.structs import Conversation, IdempotencyRecord, PendingEvent
from normstream.evaluators.reasons import remember_secrets
from normstream.evaluators.step import Step
from normstream.schemas.decision import Decision, Finding, Verdict, trusted_decision
from normstream.schemas.definitions import PIN_SLOT, PINNED
from normstream.schemas.event import Event, is_generated
from normstream.schemas.replies import Receipt
from normstream.schemas.wire import read_event

_NOT_YET: Any = None
_ENFORCED = {"would_be": None}  # the details of a decision that observe mode had no part in
_TOO_MANY_HELD = Finding(
    rule="overloaded",
    action="block",
    reason="too many events are waiting for approval already; try again when some are answered",
)


class Evaluation(Struct):
    """One attempt to decide an event. A pending event gets a new attempt after each answer."""

    state: State
    queue: PendingQueue
    policy: CompiledPolicy
    entry: LogEntry
    event: Event
    conversation: str  # its key
    key: str
    id_record: IdempotencyRecord
    pending: PendingEvent | None
    # `decide` sets the rest.
    step: Step = _NOT_YET
    found: Findings = _NOT_YET
    masking: Masking | None = None
    states: dict[str, Any] = _NOT_YET  # the norms', by slot, if the policy has norms
    is_halted: bool = False
    # For a call that is decided again: the digests of the norms that allowed it, by slot.
    passed_norms: dict[str, str] | None = None

    def decide(self, refusal: Finding | None = None) -> None:
        """With a refusal, such as a person's denial, the event is blocked whatever is found."""
        state, policy = self.state, self.policy
        step = self.step = commit.step_of(state, policy, self.event, self.conversation)
        observing = policy.observing or self.entry.purpose == "observe"
        if policy.masks or self.id_record.mask is not None:
            step = self._mask(observing)
        found = self.found = Findings(observing, step)
        if self.pending is not None:
            step.answers = self.pending.answers
        if policy.norms:
            kept = state.conversations.get(self.conversation) or Conversation(0.0, {})
            state.conversations.put(self.conversation, kept, state.now)
            self.states = kept.norms
            if policy.quotes:
                remember_secrets(step, kept.norms)

        # 1. Look for a halt.
        if state.halts.values and refusal is None:
            names = self.event.conversation, self.event.agent, self.event.tenant
            refusal = find_halt(state, self.conversation, *names)
            self.is_halted = refusal is not None
        if refusal is not None:
            found.refuse(refusal, observed=self.entry.purpose == "observe")

        # 2. Check the rules, the norms and the conversation's own limits. This changes nothing.
        found.match_rules(policy, step)
        if self.masking is not None:
            self.masking.add_to(found)
        if policy.norms:
            self._check_norms()
        is_definition = step.kind == "tool_result" and (step.tool or "").endswith(PINNED)
        if is_definition and PIN_SLOT not in policy.tallies and state.version > 1:
            self._check_tallies([policy.default_pin])

        # 3. If a model, a person or the ledger must answer first, leave the event pending.
        verdict: Verdict | None = "allow"
        if found.rank >= BLOCK:
            verdict = "block"
        elif found.questions or found.needs_approval or found.demands or self.pending:
            verdict = self._ask()
        if verdict is None:
            return

        # 4. Commit: update the norms' state, charge the limits, and keep results and halts.
        if policy.norms:
            verdict = self._update_norms(verdict)
            if found.demands:
                self._charge(verdict == "allow")
        if policy.lookups and step.kind == "tool_result":
            commit.remember_result(state, policy, self.conversation, step, verdict == "allow")
        if found.rank == HALT:
            cause = next(f for f in found.findings if f.action == "halt" and not f.observed)
            halt_conversation(state, self.entry.replay, self.event, cause)
        if self.pending is not None and verdict != "allow":
            self.queue.release_reservation(self.pending)

        # 5. Record the decision under the event's id, and reply to everyone who waits for it.
        observed = None
        if policy.aggregators and verdict == "allow" and not self.passed_norms:
            observed = aggregation.observations(state, policy, self.entry, found, self.states)
        self._record(verdict, final=True, reply=not (observed and observed.answer))
        if observed is not None:
            state.outputs.append(observed)
        if self.pending is not None:
            self._reply_to_voter(self.pending, verdict)

    def _mask(self, observing: bool) -> Step:
        """From here on, the masked event stands in for the one on the log."""
        id_record, norms = self.id_record, self.policy.masks.get(self.event.kind, [])
        masking = Masking(norms, self.entry, self.step, id_record.mask, observing=observing)
        self.masking, id_record.mask = masking, masking.mask
        self.entry, self.event, self.step = masking.entry, masking.event, masking.step
        if id_record.args is not None:
            id_record.args = self.step.event.args or {}
        if self.pending is not None and masking.mask is not None:
            self.pending.data = self.entry.data.decode()
            self.state.ids.put(self.key, id_record, self.state.now)
        return self.step

    def _check_norms(self) -> None:
        state, policy, step, found = self.state, self.policy, self.step, self.found
        norms = policy.checks[step.kind]
        allowed_under = self.pending and self.pending.allowed_under
        if allowed_under and (earlier := state.earlier_policies.get(allowed_under)):
            passed = self.passed_norms = earlier.norms
            norms = [
                n for n in norms if n.lists or passed.get(n.slot) != policy.norm_digests[n.slot]
            ]
        found.check_norms(norms, step, self.states)
        if state.version == 1:  # its findings named no agents
            found.findings = [f.model_copy(update={"agents": None}) for f in found.findings]
        if policy.tallies:
            self._check_tallies(policy.tallies.values())

    def _check_tallies(self, tallies: Iterable[BoundTally]) -> None:
        buckets, version = None, self.state.version
        for bound in tallies:
            try:
                if not (demands := bound.norm.demands(self.step)):
                    continue
                if version == 1:
                    demands = [demand for demand in demands if "since" not in demand]
                self.found.demands += [(bound, demand) for demand in demands]
                for demand in () if bound.norm.shared else demands:
                    buckets = buckets or self._buckets()
                    if violation := buckets.test(bound, demand):
                        self.found.add(bound, bound.finding(*violation))
                        break
            except Exception as error:
                self.found.add_failure(bound, error)

    def _ask(self) -> Verdict | None:
        """Asks for what is missing. Returns the verdict, or None if the event now waits."""
        found = self.found
        shared = [(bound, demand) for bound, demand in found.demands if bound.norm.shared]
        if not (shared or found.questions or found.needs_approval or self.pending):
            return "allow"
        requests = self._requests()
        if found.questions and requests.ask_models(found):
            return None
        # Shared limits are reserved last, so that nothing is held while people decide.
        if found.rank < BLOCK and not requests.unapproved(found):
            if not shared:
                self.queue.release_reservation(requests.pending)
            elif requests.ask_ledger(found, shared):
                return None
        if found.rank >= BLOCK:
            return "block"
        if not (unapproved := requests.unapproved(found)):
            return "allow"
        if self.entry.replay is not None:
            return "pending"  # a replay never waits for people
        if refusal := self._reason_not_to_ask():
            found.refuse(refusal, observed=False)
        elif shared and requests.dry_run(found, shared):
            return None
        if found.rank >= BLOCK:
            return "block"
        if requests.ask_people(found, unapproved):
            self._record("pending", final=False)
        self._reply_to_voter(requests.pending, "pending")
        return None

    def _reason_not_to_ask(self) -> Finding | None:
        if self.pending is not None and self.pending.approval is not None:
            return None  # people are being asked already
        for _, demand in self.found.demands:
            if request := demand.get("waits_for"):
                reason = f"it still waits for approval {request}"
                return Finding(rule="approval", action="block", reason=reason)
        denied = approvals.recent_denial(self.state, self.conversation, self.event)
        return denied or (None if self.queue.has_capacity(self.key, self.event) else _TOO_MANY_HELD)

    def _requests(self) -> PendingRequests:
        self.pending = self.pending or new_pending_event(self.entry, self.event)
        return PendingRequests(
            self.state, self.queue, self.key, self.entry, self.event, self.pending
        )

    def _buckets(self) -> Buckets:
        return Buckets.of_conversation(self.state, self.conversation, self.id_record.holders)

    def _update_norms(self, verdict: Verdict) -> Verdict:
        """Returns the verdict, which turns to a block if a norm fails to remember the event."""
        found, allowed = self.found, verdict == "allow"
        norms = self.policy.committers if allowed else self.policy.stop_watchers
        if self.passed_norms:  # these remember the call already
            norms = [bound for bound in norms if bound.slot not in self.passed_norms]
        if not norms:
            return verdict
        approvals_needed = len(found.needs_approval)
        commit.update_norms(norms, self.step, self.states, found, allowed)
        has_failed = found.rank >= BLOCK or len(found.needs_approval) > approvals_needed
        return "block" if allowed and has_failed else verdict

    def _reply_to_voter(self, pending: PendingEvent, verdict: Verdict) -> None:
        self.state.reply(pending.voter, Receipt(verdict=verdict))
        pending.voter = None

    def _charge(self, allowed: bool) -> None:
        """Charges the conversation's own limits. The ledger has charged the shared ones."""
        owes = allowed or (self.pending is not None and self.pending.may_have_run)
        due = [(b, demand) for b, demand in self.found.demands if owes or demand.get("spent")]
        own = [(bound, demand) for bound, demand in due if not bound.norm.shared]
        buckets = self._buckets()
        for bound, demand in own:
            buckets.charge(bound, demand, self.event.id)
        id_record = self.id_record
        if allowed:
            id_record.charged_at = self.state.now
            id_record.charges = [(bound.slot, demand) for bound, demand in own] or None
            if self.pending is not None and self.pending.reserve is not None:
                id_record.reservation = (self.pending.reserve["question"], self.event.tenant)
        elif len(own) < len(due):
            self._requests().report_spent([(b, demand) for b, demand in due if b.norm.shared])

    def _record(self, verdict: Verdict, *, final: bool, reply: bool = True) -> None:
        state, found, id_record = self.state, self.found, self.id_record
        entry, event, pending = self.entry, self.event, self.pending
        findings = found.findings
        id_record.verdict, id_record.policy, id_record.rule = verdict, self.policy.hash, found.rule
        decision = trusted_decision(event, verdict, id_record.policy, findings, found.rule)
        if findings or found.would_rank or found.observing or pending is not None:
            decision = self._add_details(decision, verdict)
        # A generated id is never submitted again, unless its caller was given it with a hold.
        may_return = is_generated(event.id) is None or (
            pending is not None and decision.approval is not None
        )
        # Retries under a halt are kept only briefly too, so that they can't fill the state.
        is_retry = self.is_halted and pending is None and verdict == "block"
        id_record.is_brief = state.version > 1 and (is_retry or not may_return)
        durable = False
        if verdict == "allow" and self.step.kind == "tool_call":
            self._allow_call(decision)
            # A limit passed this call on the strength of all charges so far, its own included.
            if may_return or (found.demands and state.last_charge > state.flushed):
                durable = entry.purpose != "observe" and entry.replay is None
        state.ids.put(self.key, id_record, state.now)
        caller = entry.caller if pending is None and reply else None
        output = DecisionOutput(
            decision, entry, state.partition, state.offset, state.now, caller, durable
        )
        if self.masking is not None:
            output.masked_input = self.masking.published()
        state.outputs.append(output)
        if pending is not None:
            self._reply_to_waiters(pending, decision, final, durable)
        if findings and final and self.policy.notifies:
            shown = event if output.masked_input is None else read_event(output.masked_input, "")[0]
            self.queue.escalate(entry, shown, decision)

    def _allow_call(self, decision: Decision) -> None:
        """Releases the call to its caller, or sets how long it may wait to be claimed."""
        state, id_record, pending = self.state, self.id_record, self.pending
        purpose = self.entry.purpose
        id_record.valid_until = state.now + self.policy.allow_lasts
        id_record.lists_at = state.changed_at
        if pending is not None and decision.approval is not None:
            # The caller may have left. It gets as long to come back as the approvers had.
            lasts = (clause.terms.expires for clause in self.found.needs_approval)
            id_record.valid_until = max(id_record.valid_until, state.now + min(lasts, default=0))
            if pending.approved_until and pending.approval is None:  # a retry adds no time
                id_record.valid_until = pending.approved_until
            id_record.owner = NOBODY
            if state.version > 1:
                id_record.votes = pending.votes
                # A caller that only checked may run the call on hearing this, without a claim.
                if purpose == "run" or not (pending.callers or pending.watchers):
                    self.queue.unclaimed.add(self.key, purpose, id_record.valid_until)
        elif purpose != "check" and not decision.repeat:
            id_record.outcome = "unknown"

    def _add_details(self, decision: Decision, verdict: Verdict) -> Decision:
        found, pending = self.found, self.pending
        more: dict[str, Any] = {}
        if found.would_rank or found.rank or found.observing:
            more["would_be"] = found.would_be(verdict if found.rank != APPROVE else "pending")
        if pending is not None and (pending.approval or pending.votes):
            asked = pending.approval["id"] if pending.approval else pending.votes[-1]["approval"]
            more.update(approval=asked, signoffs=self._requests().signoffs(found))
        elif pending is not None and (granted := self._requests().signoffs(found)):
            more["signoffs"] = granted
        findings = found.findings
        if len(findings) == 1 and more == _ENFORCED:
            self.id_record.details = self.policy.details_of(findings[0])
        else:
            self.id_record.details = {"findings": findings, **more} if findings or more else None
        if pending is not None and pending.allowed_under is not None:
            more["repeat"] = True
        if self.id_record.mask is not None and verdict != "block":
            more["masked"] = self.id_record.mask.fields
        return decision.model_copy(update=more) if any(more.values()) else decision

    def _reply_to_waiters(
        self, pending: PendingEvent, decision: Decision, final: bool, durable: bool
    ) -> None:
        id_record = self.id_record

        def reply(caller: str, decision: Decision) -> None:
            told = for_caller(decision, caller not in (pending.cannot_mask or ()))
            self.state.reply(caller, told, durable=durable)

        for caller in pending.callers:
            if caller == id_record.owner or decision.approval is not None:
                reply(caller, decision)
            else:
                again = decision.model_copy(update={"repeat": True, "outcome": id_record.outcome})
                reply(caller, again)
        others = pending.watchers or any(caller != id_record.owner for caller in pending.callers)
        if others and final and id_record.outcome is None:
            id_record.owner = NOBODY  # someone else may act on this decision
        pending.callers = []
        if final:
            for watcher in pending.watchers:
                reply(watcher, decision.model_copy(update={"outcome": id_record.outcome}))
            self.queue.remove(self.key, pending)
