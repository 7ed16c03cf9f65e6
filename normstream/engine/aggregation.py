"""Asynchronous aggregation: findings that rest on several conversations of one tenant.

1. `observations`: an event that went through sends the tenant's ledger a `Reserve`.
2. `aggregate`: the ledger adds it to the tenant's state, and answers if a norm finds something.
3. `publish`: the event's partition publishes the findings, in a follow-up decision of their own.

Only a replay's caller waits for the answer, so that its results include the findings.
"""

from typing import Any

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.findings import Findings
from normstream.engine.io import DecisionOutput, LogEntry, Output
from normstream.engine.pending.queue import PendingQueue
from normstream.engine.state import tenants
from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import Bucket, Reservation
from normstream.evaluators.reasons import stored_findings
from normstream.evaluators.rules.clause import MAX_EVIDENCE
from normstream.schemas.decision import STOPPING, Decision, Finding, plain_finding
from normstream.schemas.event import Event, serialize
from normstream.schemas.records import Answer, Ask, Reserve

FOLLOW_UP_AGENT = "normstream"  # the sender of the message that a follow-up decision is about
_SUBJECT = {"tenant", "replay", "conversation", "event"}


def observations(
    state: State, policy: CompiledPolicy, entry: LogEntry, found: Findings, states: dict[str, Any]
) -> Reserve | None:
    step, asks = found.step, []
    for slot, (bound, norm) in policy.aggregators.items():
        if bound.norm.selects(step) is not False and (noted := norm.observe(step, states[slot])):
            asks.append(Ask(norm=bound.name, slot=slot, demand=noted, binding=False))
    if not asks or state.version == 1:
        return None
    return Reserve(
        tenant=step.event.tenant,
        replay=entry.replay,
        question=state.new_id(entry.offset, entry.time, "observations"),
        conversation=step.event.conversation,
        event=step.event.id,
        asks=asks,
        asked=state.now,
        answer=entry.replay is not None and entry.caller is not None,
        observed=found.observing,
    )


def aggregate(state: State, entry: LogEntry, request: Reserve) -> None:
    is_stale = state.now - request.asked >= (state.policy.lifetime if state.policy else 0)
    if is_stale or not _is_first(state, request.replay, request.question):
        state.reject(entry, "these observations were counted already, or are too old to tell")
        return
    findings = [finding for ask in request.asks if (finding := _add(state, request, ask))]
    if findings or request.answer:
        value = request.model_dump(include=_SUBJECT | {"answer"})
        value["findings"] = list(map(plain_finding, findings))
        state.outputs.append(Answer(question=request.question, value={"follow_up": value}))


def is_follow_up(answer: Answer) -> bool:
    return isinstance(answer.value, dict) and "follow_up" in answer.value


def publish(state: State, queue: PendingQueue, entry: LogEntry, answer: Answer) -> None:
    about = answer.value["follow_up"]
    tenant, replay, conversation = about["tenant"], about["replay"], about["conversation"]
    if state.policy is None or not _is_first(state, replay, f"{answer.question} answered"):
        state.reject(entry, "these findings were published already")
        return
    # It is about a message of its own, so that no consumer takes it for a second allow of the call.
    event, data = serialize(
        Event(
            id=f"finding-{answer.question}",
            conversation=conversation,
            kind="message",
            agent=FOLLOW_UP_AGENT,
            cites=[about["event"]],
            tenant=tenant,
        )
    )
    findings = stored_findings([Finding(**each) for each in about["findings"]], event)
    if findings:
        names = {"event": event.id, "conversation": conversation, "tenant": tenant}
        decision = Decision(verdict="allow", policy=state.policy.hash, findings=findings, **names)
        own = LogEntry(entry.offset, entry.time, event, data, "observe", None, replay)
        place = state.partition, state.offset, state.now
        state.outputs.append(DecisionOutput(decision, own, *place, None, follows=about["event"]))
        queue.escalate(own, event, decision)
    key = tenants.conversation_key(state, replay, conversation, tenant)
    if about["answer"] and (id_record := state.ids.get(f"{key}{SEP}{about['event']}")):
        decided = id_record.decision(about["event"], conversation, repeat=False)
        update = {"findings": decided.findings + findings, "tenant": tenant, "outcome": None}
        state.reply(id_record.owner, decided.model_copy(update=update))


def with_follow_ups(decision: Decision, outputs: list[Output]) -> Decision:
    """For a host whose ledger answers at once: the caller may as well hear the findings."""
    for output in outputs:
        if type(output) is DecisionOutput and output.follows == decision.event:
            findings = decision.findings + output.decision.findings
            return decision.model_copy(update={"findings": findings})
    return decision


def _is_first(state: State, replay: str | None, name: str) -> bool:
    """Records between partitions are delivered at least once."""
    key = f"{replay or ''}{SEP}{name}"
    if state.reservations.get(key) is not None:
        return False
    state.reservations.put(key, Reservation(0.0, None), state.now)
    return True


def _add(state: State, request: Reserve, ask: Ask) -> Finding | None:
    if state.policy is None or ask.slot not in state.policy.aggregators:
        return None  # the policy is being changed
    bound, norm = state.policy.aggregators[ask.slot]
    key = SEP.join((request.replay or "", f"t{request.tenant or ''}", ask.slot, ""))
    bucket = state.buckets.get(key) or Bucket(0.0, {})
    violation = norm.aggregate(ask.demand, request.conversation or "", request.event, bucket.state)
    state.buckets.put(key, bucket, state.now)
    if violation is None:
        return None
    evidence = violation.evidence[-MAX_EVIDENCE:]
    events = [event for event, _ in evidence]
    return bound.finding(violation.reason, events, violation.agents).model_copy(
        update={
            "conversations": [conversation for _, conversation in evidence],
            # The events have gone through, so the most that is left to do is to tell someone.
            "action": "escalate" if bound.action in STOPPING else bound.action,
            "observed": bound.observed or request.observed,
        }
    )
