"""Requests of a pending event: to models first, then to people, and to the ledger last.

Before people are asked, a dry run on the ledger shows whether their answer could matter.
"""

from datetime import UTC, datetime
from typing import Any

from normstream.engine.access import team_mark
from normstream.engine.compiled_policy import BoundTally
from normstream.engine.findings import BLOCK, Findings
from normstream.engine.io import LogEntry
from normstream.engine.limits.ledger import finding_of
from normstream.engine.pending import approvals, grants
from normstream.engine.pending.queue import PendingQueue, approval_of
from normstream.engine.state.partition_state import State, conversation_of
from normstream.engine.state.structs import PendingEvent
from normstream.evaluators.rules.clause import CompiledClause
from normstream.evaluators.step import Unevaluable
from normstream.evaluators.tally import Demand
from normstream.schemas.decision import Signoff
from normstream.schemas.event import Event
from normstream.schemas.json_values import to_plain
from normstream.schemas.records import Question, Reserve
from normstream.schemas.replies import Waiting

LEDGER_TIMEOUT = 30.0
_OVERLOADED = "too many events are waiting for answers; try again later"


class PendingRequests:
    """Asks for what an evaluation lacks, and keeps the event pending until the answer comes."""

    def __init__(
        self,
        state: State,
        queue: PendingQueue,
        key: str,
        entry: LogEntry,
        event: Event,
        pending: PendingEvent,
    ) -> None:
        self._state, self._queue, self._key = state, queue, key
        self._entry, self._event, self.pending = entry, event, pending

    def ask_models(self, found: Findings) -> bool:
        """Returns whether the event now waits."""
        state, pending = self._state, self.pending
        if not self._queue.has_capacity(self._key, self._event):
            for bound, _ in found.questions:
                found.add_failure(bound, Unevaluable(_OVERLOADED))
            return False
        for bound, asked in found.questions:
            key = bound.norm.answer_key(asked.kind)
            question = Question(
                id=state.new_id(pending.offset, pending.time, key),
                kind=asked.kind,
                rule=bound.name,
                payload=to_plain(asked.payload),
                deadline=state.now + asked.timeout,
            )
            pending.questions[question.id] = (key, question.model_dump())
            state.outputs.append(question)
        self._queue.release_reservation(pending)
        deadlines = [question["deadline"] for _, question in pending.questions.values()]
        self._wait(min(deadlines), max(deadlines))
        return True

    def unapproved(self, found: Findings) -> list[CompiledClause]:
        return [clause for clause in found.needs_approval if not self._is_approved(clause)]

    def signoffs(self, found: Findings) -> list[Signoff]:
        return approvals.signoffs(self._votes(found.needs_approval))

    def ask_people(self, found: Findings, clauses: list[CompiledClause]) -> bool:
        """Returns True for a new request, and False for an open one that needs more signoffs."""
        state, pending = self._state, self.pending
        self._queue.release_reservation(pending)
        needs = [approvals.requirement(clause).model_dump() for clause in clauses]
        request = pending.approval
        is_new = request is None or any(need not in request["requirements"] for need in needs)
        if request is None or is_new:
            self._queue.close_approval(pending)
            pending.deadline = state.now + min(clause.terms.expires for clause in clauses)
            request = pending.approval = {
                "id": self._new_id("approval", len(pending.votes)),
                "asked": datetime.fromtimestamp(state.now, UTC).isoformat(),
                "expires": datetime.fromtimestamp(pending.deadline, UTC).isoformat(),
            }
        request["requirements"] = needs
        request["findings"] = [finding.model_dump() for finding in found.findings]
        request["signoffs"] = [each.model_dump() for each in self.signoffs(found)]
        self._queue.put(self._key, pending)
        approval = approval_of(pending)
        state.outputs.append(approval)
        if is_new:
            payload = {"type": "approval", "approval": approval.model_dump(mode="json")}
            self._queue.notify(self._entry, approval.id, payload)
        return is_new

    def ask_ledger(self, found: Findings, shared: list[tuple[BoundTally, Demand]]) -> bool:
        """Returns whether the event now waits. If not, `found` has the ledger's answer."""
        pending = self.pending
        asks = [self._ask(bound, demand, found) for bound, demand in shared]
        made = pending.reserve or {}
        if pending.reserve_answer and made.get("asks") == asks and not made.get("dry_run"):
            self._add_ledger_answer(found, shared, *pending.reserve_answer)
            return False
        self._queue.release_reservation(pending)
        if not self._queue.has_capacity(self._key, self._event):
            self._add_ledger_answer(found, shared, None, _OVERLOADED)
            return False
        pending.rounds += 1
        self._send(self._reserve(self._new_id("ledger", pending.rounds), asks, answer=True))
        return True

    def dry_run(self, found: Findings, shared: list[tuple[BoundTally, Demand]]) -> bool:
        """Returns whether the event now waits. If not, `found` has the limits that block it."""
        state, pending = self._state, self.pending
        blocking = [(b, d) for b, d in shared if b.rank >= BLOCK and not b.observed]
        if pending.reserve and pending.reserve.get("dry_run") and pending.reserve_answer:
            # If the ledger didn't answer, people are asked. The reservation comes afterwards.
            objected = (pending.reserve_answer[0] or {}).get("objections", {})
            for bound in dict.fromkeys(bound for bound, _ in blocking):
                if "reason" in (objection := objected.get(bound.slot, {})):
                    found.add(bound, finding_of(bound, objection, team=self._team))
            return False
        if not blocking or pending.had_dry_run or pending.approval or state.version < 2:
            return False
        self._queue.release_reservation(pending)
        pending.had_dry_run = True
        asks = [_plain_ask(bound, to_plain(demand), binding=True) for bound, demand in blocking]
        request = self._reserve(self._new_id("pending", 0), asks, answer=True)
        self._send(request.model_copy(update={"dry_run": True}))
        return True

    def report_spent(self, spent: list[tuple[BoundTally, Demand]]) -> None:
        """Tells the ledger what a blocked event has already spent, such as tokens."""
        asks = [_plain_ask(bound, demand, binding=False) for bound, demand in spent]
        self._state.outputs.append(self._reserve(self._new_id("spent", 0), asks, answer=False))

    @property
    def _team(self) -> str | None:
        return team_mark(self._event.identity)

    def _is_approved(self, clause: CompiledClause) -> bool:
        return approvals.is_met(approvals.requirement(clause), self._votes([clause]))

    def _votes(self, clauses: list[CompiledClause]) -> list[dict[str, Any]]:
        needs, conversation = map(approvals.requirement, clauses), conversation_of(self._key)
        return self.pending.votes + grants.votes_for(self._state, conversation, self._event, needs)

    def _send(self, request: Reserve) -> None:
        self.pending.reserve = request.model_dump()
        self._state.outputs.append(request)
        deadline = self._state.now + LEDGER_TIMEOUT
        self._wait(deadline, deadline)

    def _ask(self, bound: BoundTally, demand: Demand, found: Findings) -> dict[str, Any]:
        binding = bound.stops and not (bound.observed or found.observing)
        if binding and bound.rank < BLOCK:
            binding = not self._is_approved(bound)
            if "approved" in demand:
                demand = demand | {"approved": not binding}
        return _plain_ask(bound, to_plain(demand), binding=binding)

    def _reserve(self, question: str, asks: list[dict[str, Any]], *, answer: bool) -> Reserve:
        return Reserve(
            tenant=self._event.tenant,
            replay=self._entry.replay,
            question=question,
            event=self._event.id,
            asks=asks,
            asked=self._state.now,
            answer=answer,
            origin=self._event.conversation if self._state.version > 1 else None,
            team=self._team,
        )

    def _add_ledger_answer(
        self,
        found: Findings,
        shared: list[tuple[BoundTally, Demand]],
        value: dict[str, dict[str, dict[str, str]]] | None,
        error: str | None,
    ) -> None:
        for bound in dict.fromkeys(bound for bound, _ in shared):
            objected = (
                {"error": error or ""} if value is None else value["objections"].get(bound.slot)
            )
            if objected is not None and "error" in objected:
                found.add_failure(bound, Unevaluable(objected["error"]))
            elif objected is not None:
                placed = self._state.version > 1
                found.add(bound, finding_of(bound, objected, placed=placed, team=self._team))

    def _new_id(self, what: str, number: int) -> str:
        return self._state.new_id(self.pending.offset, self.pending.time, f"{what} {number}")

    def _wait(self, first: float, last: float) -> None:
        self._queue.close_approval(self.pending)
        self.pending.deadline = first
        self._queue.put(self._key, self.pending)
        for caller in (*self.pending.callers, self.pending.voter):
            if caller is not None:
                self._state.reply(caller, Waiting(seconds=last - self._state.now))


def _plain_ask(bound: BoundTally, demand: Demand, *, binding: bool) -> dict[str, Any]:
    """An `Ask`, in the form in which a pending event stores it."""
    return {"norm": bound.name, "slot": bound.slot, "demand": demand, "binding": binding}
