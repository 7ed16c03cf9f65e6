"""Pending queue: the pending events, indexed by their open questions and their deadlines."""

from collections import Counter
from datetime import datetime, timedelta
from heapq import heappop, heappush
from math import inf
from typing import Any

import msgspec

from normstream.engine.clock import Correction
from normstream.engine.io import ApprovalClosed, LogEntry
from normstream.engine.pending.unclaimed import UnclaimedCalls
from normstream.engine.state import quotas
from normstream.engine.state.partition_state import State, conversation_of
from normstream.engine.state.structs import Notice, PendingEvent
from normstream.evaluators.reasons import stored_findings
from normstream.schemas.decision import Decision
from normstream.schemas.event import Event, without_maskable
from normstream.schemas.records import Approval, Question, Release, Reserve
from normstream.schemas.wire import read_event

NOTIFY = "notify"  # the kind of question that calls the webhook
NOTICE_LASTS = 3600.0


class _Names(msgspec.Struct):
    agent: str
    tenant: str | None = None


_read_names = msgspec.json.Decoder(_Names).decode


class PendingQueue:
    def __init__(self, state: State) -> None:
        self._state = state
        self.unclaimed = UnclaimedCalls(state)
        self.due = inf  # no deadline is earlier
        self._deadlines: list[tuple[float, int, str]] = []
        self._keys: dict[str, str] = {}  # the event's key, by the id of a question or approval
        self._ids: dict[str, list[str]] = {}
        self._holders: dict[str, list[str]] = {}  # by the event's key
        self._counts: Counter[str] = Counter()  # by holder
        for key, pending in state.pending.items():
            self._index(key, pending)

    def has_capacity(self, key: str, event: Event) -> bool:
        """A conversation may have a tenth of the places. Agents and tenants have quotas too."""
        if key in self._ids:
            return True
        places = self._state.retention.max_waiting
        holders = quotas.holders_of(conversation_of(key), event.tenant, event.agent)
        return self._counts[holders[0]] < quotas.share_of(places) and not quotas.over_quota(
            holders, self._counts.__getitem__, len(self._ids), places
        )

    def put(self, key: str, pending: PendingEvent) -> None:
        self._state.pending.put(key, pending, self._state.now)
        self._index(key, pending)

    def remove(self, key: str, pending: PendingEvent) -> None:
        self.close_approval(pending)
        self._state.pending.remove(key)
        self._unindex(key)
        for holder in self._holders.pop(key, ()):
            self._counts[holder] -= 1
            if not self._counts[holder]:
                del self._counts[holder]

    def correct_times(self, correction: Correction) -> None:
        """Moves back the deadlines that were set while the clock was ahead.

        It never moves one forward, since that correction may really be an idle time.
        """
        if correction.shift >= 0:
            return
        state, shift = self._state, timedelta(seconds=correction.shift)
        recent = sorted(state.pending.touched_since(correction.since))
        for key, pending in state.pending.items(recent):
            if pending.time < correction.since or pending.time == state.now:
                continue
            pending.deadline += correction.shift
            for _, question in pending.questions.values():
                question["deadline"] += correction.shift
            if pending.approval is not None:
                for name in ("asked", "expires"):
                    time = datetime.fromisoformat(pending.approval[name]) + shift
                    pending.approval[name] = time.isoformat()
                state.outputs.append(approval_of(pending))
            self._index(key, pending)

    def find(self, question: str) -> tuple[str, PendingEvent] | None:
        key = self._keys.get(question)
        pending = None if key is None else self._state.pending.get(key)
        return None if key is None or pending is None else (key, pending)

    def pop_due(self) -> tuple[str, PendingEvent] | None:
        if self.next_deadline() > self._state.now:
            return None
        key = heappop(self._deadlines)[2]
        pending = self._state.pending.get(key)
        return None if pending is None else (key, pending)

    def next_deadline(self) -> float:
        while self._deadlines:
            deadline, offset, key = self._deadlines[0]
            pending = self._state.pending.get(key)
            if pending is not None and (pending.deadline, pending.offset) == (deadline, offset):
                break
            heappop(self._deadlines)
        self.due = self._deadlines[0][0] if self._deadlines else inf
        return self.due

    def close_approval(self, pending: PendingEvent) -> None:
        if pending.approval is not None:
            self._state.outputs.append(ApprovalClosed(pending.approval["id"]))
            pending.approval = None

    def release_reservation(self, pending: PendingEvent) -> None:
        if (made := pending.reserve) is not None and not made.get("dry_run"):
            self._state.outputs.append(
                Release(tenant=made["tenant"], replay=made["replay"], question=made["question"])
            )
        pending.reserve = pending.reserve_answer = None

    def escalate(self, entry: LogEntry, event: Event, decision: Decision) -> None:
        """Announces a decision if one of its findings is for a supervisor."""
        if any(
            not finding.observed and (finding.to or finding.action in ("escalate", "halt"))
            for finding in decision.findings
            if finding.action != "approve"
        ):
            payload = {
                "type": "escalation",
                "decision": decision.model_dump(mode="json", exclude={"masked"}),
                "event": event.model_dump(mode="json", exclude_none=True, exclude={"maskable"}),
            }
            what = f"{self._state.partition}-{entry.offset}"
            self.notify(entry, what, payload)

    def notify(self, entry: LogEntry, what: str, payload: dict[str, Any]) -> None:
        """Asks for a webhook call. Nothing waits for it, but it outlives a restart."""
        state = self._state
        notify = state.policy.policy.notify if state.policy and state.policy.notifies else None
        if notify is None or entry.replay is not None:
            return
        if len(state.notices.values) >= state.retention.max_waiting:
            state.notices.expire(state.now - NOTICE_LASTS, state.now)
            if len(state.notices.values) >= state.retention.max_waiting:
                state.reject(entry, "too many announcements are undelivered to make another")
                return
        question = Question(
            id=state.new_id(entry.offset, entry.time, f"{NOTIFY} {what}"),
            kind=NOTIFY,
            rule=NOTIFY,
            payload={"notify": notify.model_dump(mode="json"), "id": what, **payload},
            deadline=state.now + NOTICE_LASTS,
        )
        state.notices.put(question.id, Notice(0.0, question.model_dump()), state.now)
        state.outputs.append(question)

    def open_questions(self) -> list[Question | Reserve]:
        found: list[Question | Reserve] = []
        for _, pending in self._state.pending.items():
            found += (Question(**question) for _, question in pending.questions.values())
            if pending.reserve is not None and pending.reserve_answer is None:
                found.append(Reserve.model_validate(pending.reserve))
        notices = (Question(**notice.question) for _, notice in self._state.notices.items())
        return found + [notice for notice in notices if notice.deadline > self._state.now]

    def open_approvals(self) -> list[Approval]:
        return [approval_of(p) for _, p in self._state.pending.items() if p.approval is not None]

    def _index(self, key: str, pending: PendingEvent) -> None:
        self._unindex(key)
        ids = self._ids[key] = list(pending.questions)
        if pending.reserve is not None and pending.reserve_answer is None:
            ids.append(pending.reserve["question"])
        if pending.approval is not None:
            ids.append(pending.approval["id"])
        self._keys.update(dict.fromkeys(ids, key))
        if key not in self._holders:
            names = _read_names(pending.data)
            holders = quotas.holders_of(conversation_of(key), names.tenant, names.agent)
            self._holders[key] = holders
            self._counts.update(holders)
        heappush(self._deadlines, (pending.deadline, pending.offset, key))
        self.due = min(self.due, pending.deadline)

    def _unindex(self, key: str) -> None:
        for question in self._ids.pop(key, ()):
            del self._keys[question]


def new_pending_event(entry: LogEntry, event: Event) -> PendingEvent:
    return PendingEvent(
        0.0,
        entry.data.decode(),
        entry.offset,
        entry.time,
        entry.purpose,
        entry.replay,
        event.conversation,
        callers=[] if entry.caller is None else [entry.caller],
        watchers=[],
        answers={},
        questions={},
        votes=[],
    )


def entry_of(pending: PendingEvent) -> tuple[LogEntry, Event]:
    event, data = read_event(pending.data.encode(), "")
    return LogEntry(
        pending.offset, pending.time, event, data, pending.purpose, None, pending.replay
    ), event


def approval_of(pending: PendingEvent) -> Approval:
    event = read_event(without_maskable(pending.data.encode()), "")[0]
    approval = Approval.model_validate({**(pending.approval or {}), "event": event})
    # A request that release 0.2.0 left open may quote a secret.
    findings = stored_findings(approval.findings, approval.event)
    return approval.model_copy(update={"findings": findings})
