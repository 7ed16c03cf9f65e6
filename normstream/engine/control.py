"""Control plane of a partition: halts, policy changes and status probes."""

from normstream.engine.compiled_policy import compile_logged
from normstream.engine.io import LogEntry
from normstream.engine.limits.buckets import fullest_budgets
from normstream.engine.pending import grants
from normstream.engine.policy_analysis import could_stop, names_used
from normstream.engine.state.partition_state import SEP, HaltRecord, State
from normstream.engine.state.tenants import ANYONE, conversation_key, qualified, unqualified
from normstream.evaluators.reasons import stored_reason
from normstream.schemas.decision import Finding
from normstream.schemas.errors import PolicyError
from normstream.schemas.event import Event
from normstream.schemas.records import Control, Halt, Probe, Receipt, Resume, Status

_HALTS_SHOWN = 200


def take_control(state: State, entry: LogEntry, control: Control) -> None:
    refused = None
    change = control.change
    if control.number != state.control + 1:
        refused = f"change {control.number} is out of turn; the next is {state.control + 1}"
        state.reject(entry, refused)
    elif isinstance(change, Halt):
        note = ": ".join(filter(None, (f"by {control.by or 'an operator'}", change.note)))
        halted = HaltRecord(0.0, change.conversation, change.agent, note, [], change.tenant)
        key = _key(None, change.conversation, change.agent, change.tenant)
        state.halts.put(key, halted, state.now)
    elif isinstance(change, Resume):
        _resume(state, change)
    else:
        try:
            state.set_policy(compile_logged(change.policy))
        except PolicyError as error:
            refused = state.policy_error = str(error)
            state.reject(entry, f"the policy was refused, and the old one stays: {error}")
    if control.number == state.control + 1:
        state.control = control.number
    state.reply(entry.caller, Receipt(refused=refused))


def halt_conversation(state: State, replay: str | None, event: Event, cause: Finding) -> None:
    tenant = event.tenant if state.version > 1 else None
    key = _key(replay, event.conversation, None, tenant)
    if key not in state.halts.values:
        note = f"by '{cause.rule}': {cause.reason}"
        halted = HaltRecord(0.0, event.conversation, None, note, [event.id], tenant)
        state.halts.put(key, halted, state.now)


def find_halt(
    state: State, key: str, conversation: str, agent: str, tenant: str | None
) -> Finding | None:
    """The halt that stops this agent, if any. `key` is the conversation's key."""
    replay, _, name = key.partition(SEP)
    for owner in (None, tenant) if tenant else (None,):
        for scope, what in (
            ((None, None), "this tenant" if owner else "everything"),
            ((conversation, None), "this conversation"),
            ((None, agent), f"the agent {agent}"),
            ((conversation, agent), f"the agent {agent}, in this conversation,"),
        ):
            halted = state.halts.get(_key(replay, scope[0], scope[1], owner))
            # A rule halts only the conversation that broke it, and not a tenant's of the same name.
            if halted and not (halted.evidence and owner != tenant and name != conversation):
                reason = f"{what} is halted until an operator resumes it ({halted.note})"
                evidence = halted.evidence
                return Finding(rule="halted", action="block", reason=reason, evidence=evidence)
    return None


def _resume(state: State, change: Resume) -> None:
    key = _key(None, change.conversation, change.agent, change.tenant)
    if key not in state.halts.values and change.conversation and not change.agent:
        # A rule's halt can be resumed without naming its tenant, unless several have one.
        bare = _key(None, change.conversation, None, None)
        its_own = conversation_key(state, None, change.conversation, change.tenant) + SEP
        by_rules = [
            other
            for other, halted in state.halts.items()
            if halted.evidence and halted.conversation == change.conversation
            if other.startswith(SEP) and (not change.tenant or other == bare == its_own)
        ]
        key = by_rules[0] if len(by_rules) == 1 else key
    state.halts.remove(key)


def status(state: State, probe: Probe) -> Status:
    live = [key for key in state.halts.values if key.startswith(SEP)]
    # Wide halts have no conversation, so their keys sort first.
    keys = dict.fromkeys(sorted(live)[:_HALTS_SHOWN])
    if probe.conversation is not None:
        probed = (key for key in live if unqualified(key.split(SEP)[1])[0] == probe.conversation)
        keys |= dict.fromkeys(sorted(probed)[:_HALTS_SHOWN])
    policy = state.policy
    return Status(
        partition=state.partition,
        offset=state.offset,
        policy=policy.hash if policy else "",
        version=policy.policy.version if policy else None,
        control=state.control,
        policy_error=state.policy_error,
        halts=[
            Halt(
                conversation=each.conversation,
                agent=each.agent,
                note=stored_reason(each.note),
                tenant=each.tenant,
            )
            for _, each in state.halts.items(keys)
        ],
        budgets=fullest_budgets(state) if probe.budgets else [],
        could_stop=_could_stop(state, probe),
        tool_names=probe.tool_names and names_used(state.policy, probe.tool_names),
        grants=grants.listed(state, probe.conversation) if probe.grants else None,
        halted_tenants=_halted_tenants(state, probe.conversation),
    )


def _halted_tenants(state: State, conversation: str | None) -> list[str] | None:
    """For a rule's halt that names no tenant: the tenants whose state is under the bare id."""
    halted = state.halts.get(_key(None, conversation, None, None))
    if halted is None or not halted.evidence or state.version == 1:
        return None
    tenancy = state.tenancies.get(f"{SEP}{conversation}")
    legacy = (tenancy.legacy if tenancy else None) or []
    return None if ANYONE in legacy else list(filter(None, legacy))


def _could_stop(state: State, probe: Probe) -> bool:
    if (upcoming := probe.upcoming) is None or probe.conversation is None:
        return True
    if upcoming.agent is None and any(halted.agent for _, halted in state.halts.items()):
        return True
    key = conversation_key(state, None, probe.conversation, upcoming.tenant)
    halt = find_halt(state, key, probe.conversation, upcoming.agent or "", upcoming.tenant)
    return halt is not None or could_stop(state.policy, upcoming)


def _key(
    replay: str | None, conversation: str | None, agent: str | None, tenant: str | None
) -> str:
    return SEP.join((replay or "", qualified(conversation, tenant), agent or ""))
