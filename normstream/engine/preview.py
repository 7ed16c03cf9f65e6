"""Dry run of an approval: what would block a held event if it were approved now.

It answers a probe, which an embedded log doesn't record, so it must change no state.
"""

from contextlib import suppress

from normstream.engine import commit
from normstream.engine.findings import BLOCK, Findings
from normstream.engine.halts import find_halt
from normstream.engine.limits.buckets import Buckets
from normstream.engine.limits.ledger import finding_of, objection_to, tally_at
from normstream.engine.pending.queue import entry_of
from normstream.engine.state.partition_state import State, conversation_of
from normstream.engine.state.structs import PendingEvent
from normstream.evaluators.reasons import stored_findings
from normstream.evaluators.step import Unevaluable
from normstream.schemas.decision import STRENGTH
from normstream.schemas.json_values import to_plain
from normstream.schemas.records import Ask, Preview
from normstream.schemas.replies import Obstacles


def obstacles(state: State, preview: Preview) -> Obstacles:
    now = max(state.now, preview.time)  # log time stands still on a quiet log
    if preview.asks:
        return _at_ledger(state.ledger or state, preview, now)
    for key, pending in state.pending.items():
        if pending.approval is not None and pending.approval["id"] == preview.approval:
            return _in_conversation(state, conversation_of(key), pending, now)
    return Obstacles()


def _in_conversation(state: State, key: str, pending: PendingEvent, now: float) -> Obstacles:
    policy, event = state.policy, entry_of(pending)[1]
    assert policy is not None  # it outlasts a pending event
    step = commit.step_of(state, policy, event, key)
    step.now, step.answers = now, pending.answers
    found, kept = Findings(policy.observing, step), state.conversations.get(key)
    if halt := find_halt(state, key, event.conversation, event.agent, event.tenant):
        found.refuse(halt, observed=False)
    found.match_rules(policy, step)
    found.check_norms(policy.checks[event.kind], step, kept.norms if kept else {})
    asks, buckets = [], Buckets.of_conversation(state, key)
    for bound in policy.tallies.values():
        if bound.rank < BLOCK or bound.observed or policy.observing:
            continue
        with suppress(Unevaluable):  # then the event would not have been held
            for demand in bound.norm.demands(step):
                if bound.norm.shared:
                    plain = to_plain(demand)
                    asks.append(Ask(norm=bound.name, slot=bound.slot, demand=plain, binding=True))
                elif violation := buckets.test(bound, demand, now):
                    found.add(bound, bound.finding(*violation))
    blocking = [f for f in found.findings if not f.observed and STRENGTH[f.action] >= BLOCK]
    return Obstacles(findings=stored_findings(blocking, event), asks=asks)


def _at_ledger(ledger: State, preview: Preview, now: float) -> Obstacles:
    buckets = Buckets.of_tenant(ledger, preview.tenant)
    findings = {
        ask.slot: finding_of(bound, objection)
        for ask in preview.asks
        if (bound := tally_at(ledger, ask.slot))
        if "reason" in (objection := objection_to(ledger, buckets, ask, now) or {})
    }
    return Obstacles(findings=list(findings.values()))
