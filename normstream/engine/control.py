"""Control plane of a partition: halts, policy changes and status probes."""

from normstream.engine import access, halts
from normstream.engine.compiled_policy import compile_logged
from normstream.engine.io import LogEntry
from normstream.engine.limits.buckets import fullest_budgets
from normstream.engine.pending import grants
from normstream.engine.policy_analysis import could_stop, names_used
from normstream.engine.preview import obstacles
from normstream.engine.state.partition_state import State
from normstream.engine.state.tenants import conversation_key
from normstream.evaluators.reasons import stored_reason
from normstream.schemas.errors import PolicyError
from normstream.schemas.records import (
    Control,
    Halt,
    ListVersion,
    Probe,
    Resume,
    SetExecutor,
    SetLists,
)
from normstream.schemas.replies import Receipt, Status


def take_control(state: State, entry: LogEntry, control: Control) -> None:
    refused = None
    change = control.change
    if control.number != state.control + 1:
        refused = f"change {control.number} is out of turn; the next is {state.control + 1}"
        state.reject(entry, refused)
    elif isinstance(change, Halt):
        halts.halt(state, change, control.by or "an operator")
    elif isinstance(change, SetExecutor):
        access.set_executor(state, change, control.number)
    elif isinstance(change, Resume):
        halts.resume(state, change, control.by or "an operator")
    elif isinstance(change, SetLists):
        state.remember_policy()
        _replace_lists(state, control, change.lists)
    else:
        try:
            state.set_policy(compile_logged(change.policy))
            _replace_lists(state, control, change.lists or [])
        except PolicyError as error:
            refused = state.policy_error = str(error)
            state.reject(entry, f"the policy was refused, and the old one stays: {error}")
    if control.number == state.control + 1:
        state.control = control.number
    state.reply(entry.caller, Receipt(refused=refused))


def _replace_lists(state: State, control: Control, versions: list[ListVersion]) -> None:
    for version in versions:
        state.lists.replace(version, control.by, control.number, state.now)


def status(state: State, probe: Probe) -> Status:
    halted = halts.in_force(state, probe.conversation)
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
            for each in halted
        ],
        budgets=fullest_budgets(state, details=probe.details) if probe.budgets else [],
        could_stop=_could_stop(state, probe),
        tool_names=probe.tool_names
        and names_used(state.policy, probe.tool_names, state.lists.loaded),
        lists=state.lists.status() if probe.lists else None,
        grants=grants.listed(state, probe.conversation) if probe.grants else None,
        halted_tenants=halts.halted_tenants(state, probe.conversation),
        histories=list(halts.histories(state, halted)) if probe.details else None,
        obstacles=probe.preview and obstacles(state, probe.preview),
    )


def _could_stop(state: State, probe: Probe) -> bool:
    if (upcoming := probe.upcoming) is None or probe.conversation is None:
        return True
    relevant = (each for _, each in state.halts.items() if each.tenant in (None, upcoming.tenant))
    if upcoming.agent is None and any(halted.agent for halted in relevant):
        return True
    key = conversation_key(state, None, probe.conversation, upcoming.tenant)
    if probe.identity is not None and not access.is_own(state, probe.identity, key):
        return True  # whether it is halted or not
    halt = halts.find_halt(state, key, probe.conversation, upcoming.agent or "", upcoming.tenant)
    return halt is not None or could_stop(state.policy, upcoming)
