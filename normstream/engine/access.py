"""Access control: whose conversation it is, and who may run and report an executor's tools.

The host has verified every identity that gets here. A refusal changes no state, so a record that
is refused can't disturb the conversation that it names.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from normstream.engine.io import LogEntry
from normstream.engine.state.partition_state import SEP, State, conversation_of
from normstream.engine.state.structs import Conversation, ExecutedTool, IdempotencyRecord, Owner
from normstream.evaluators.rules.selector import glob_matcher
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import Event, replace_unchecked, serialize
from normstream.schemas.identity import ANY_CONVERSATION, EXECUTOR, REPORTED_BY, SUBJECT, TEAM
from normstream.schemas.json_values import digest_of
from normstream.schemas.records import SetExecutor

NOT_YOURS, EXECUTOR_ONLY, UNVERIFIED = "not-your-conversation", "executor-only", "unverified-caller"
RULES = frozenset({NOT_YOURS, EXECUTOR_ONLY, UNVERIFIED})
Identity = Mapping[str, Any]
Refusal = tuple[str, str]  # the rule and the reason

_MAX_REPORTED = 256  # tools noted for a conversation; past this, any may be among them
_NO_TEAM = ""  # owns the conversations that unverified callers began
_TAKEN = (
    NOT_YOURS,
    "another caller began this conversation; use another id, or give tokens that work together "
    "the same --team",
)
_OTHERS_CALL = NOT_YOURS, "a result must name the agent and the tool of the call that it replies to"
_NAMELESS = EXECUTOR_ONLY, "this result names no tool and no known call, so it may be an executor's"
_ONLY_FOLLOWS = EXECUTOR_ONLY, "an executor follows up the calls of others, and makes none"


def set_executor(state: State, change: SetExecutor, control: int) -> None:
    for tool in change.tools:
        if change.release:
            state.executed.remove(tool)
        else:  # it is never loosened, or a lax executor could undo a strict one's demand
            earlier = state.executed.get(tool)
            is_strict = change.require_identity or bool(earlier and earlier.require_identity)
            kept = ExecutedTool(0.0, is_strict, earlier.control if earlier else 0)
            shared = (bound.norm for bound in state.tallies.values() if bound.norm.shared)
            if earlier is None and any(norm.trusts_results_of(tool) for norm in shared):
                # A call in any conversation may have been allowed on a caller's own report.
                state.remember_policy()
                kept.control = control
            state.executed.put(tool, kept, state.now)


def refusal_of_event(
    state: State,
    entry: LogEntry,
    event: Event,
    conversation: str,
    earlier: IdempotencyRecord | None,
) -> Refusal | None:
    identity = event.identity
    call = None if event.reply_to is None else _call_of(state, event, conversation)
    tool = None if event.kind == "message" else call.tool if call else event.tool
    if identity is not None and EXECUTOR in identity and executes(identity, tool):
        is_follow_up = earlier is not None and earlier.tool == tool and entry.purpose == "check"
        if event.kind == "tool_call" and not is_follow_up:
            return _ONLY_FOLLOWS
        return _OTHERS_CALL if call is not None and call.agent != event.agent else None
    if identity is not None:
        if not is_own(state, identity, conversation, earlier):
            return _TAKEN
        if call is not None and not is_own(state, identity, conversation, call):
            return _TAKEN
        # The token's limits were checked against the names on the result.
        if call is not None and (call.agent != event.agent or event.tool not in (None, call.tool)):
            return _OTHERS_CALL
    if entry.replay is not None or not state.executed.values:
        return None
    if tool is None and event.kind == "tool_result":  # its call may be an executor's, yet to come
        return _NAMELESS
    # Nothing else may carry the name either, since consumers and norms may go by that.
    if event.tool != tool and event.tool in state.executed.values:
        return _left_to_executor(event.tool or "")
    if tool is None:
        return None
    if (executed := state.executed.get(tool)) is None:
        is_unasked = event.kind == "tool_result" and (call is None or call.verdict != "allow")
        return _as_stand_in(state, tool) if is_unasked else None
    if event.kind == "tool_result" or entry.purpose != "check":
        return _left_to_executor(tool)
    if executed.require_identity and identity is None:
        return _unverified(tool)
    return _on_own_word(state, conversation)


def refusal_of_claim(
    state: State, identity: Identity | None, key: str, call: IdempotencyRecord
) -> Refusal | None:
    if call.tool is None or (executed := state.executed.get(call.tool)) is None:
        return None
    if not executes(identity, call.tool):
        return _left_to_executor(call.tool)
    # The call may have been allowed before the executor first started.
    if executed.require_identity and call.identity is None:
        return _unverified(call.tool)
    return _on_own_word(state, conversation_of(key))


def may_follow_up(state: State, identity: Identity | None, key: str) -> bool:
    """Whether this sender may watch, claim or cancel the event under that key."""
    if identity is None:  # it has direct access to the log
        return True
    id_record = state.ids.get(key)
    if id_record is not None and executes(identity, id_record.tool):
        return True
    return is_own(state, identity, conversation_of(key), id_record)


def result_for_caller(
    state: State, entry: LogEntry, event: Event, conversation: str
) -> tuple[LogEntry, Event]:
    """An executor's result gets the identity of the call, as it has the call's agent."""
    sender, call = event.identity, _call_of(state, event, conversation)
    if sender is None or call is None or not executes(sender, call.tool):
        return entry, event
    identity = call.identity and call.identity | {REPORTED_BY: sender.get(SUBJECT)}
    return _sent_by(identity, entry, event)


def call_for_caller(
    entry: LogEntry, event: Event, earlier: IdempotencyRecord
) -> tuple[LogEntry, Event]:
    """A call that an executor presents again is decided as its first caller's."""
    is_executors = event.identity is None or executes(event.identity, earlier.tool)
    if not is_executors or event.identity == earlier.identity:
        return entry, event
    return _sent_by(earlier.identity, entry, event)


def _sent_by(
    identity: dict[str, Any] | None, entry: LogEntry, event: Event
) -> tuple[LogEntry, Event]:
    try:
        event, data = serialize(replace_unchecked(event, identity=identity))
    except InvalidRecord:  # the call has been given a longer context, and no longer fits
        event, data = serialize(replace_unchecked(event, identity=None))
    return msgspec.structs.replace(entry, record=event, data=data), event


def note_sender(
    state: State, entry: LogEntry, event: Event, conversation: str, id_record: IdempotencyRecord
) -> None:
    """Records who sent an admitted event. A conversation belongs to the team that began it."""
    identity = event.identity
    id_record.team = team = None if identity is None else _team(identity)
    # Only such a call can go to an executor.
    is_intent = event.kind == "tool_call" and entry.purpose == "check"
    id_record.identity = identity if is_intent else None
    owner = state.owners.get(conversation)
    if owner is None:
        is_new = state.conversations.get(conversation) is None
        owner = Owner(0.0, team if team and is_new else _NO_TEAM)
    state.owners.put(conversation, owner, state.now)


def note_reporter(state: State, conversation: str, tool: str) -> None:
    """Remembers a trusted result that no executor reported, in case one registers its tool."""
    if tool in state.executed.values or state.version == 1:
        return
    kept = state.conversations.get(conversation) or Conversation(0.0, {})
    tools = kept.self_reported or []
    if tool not in tools and len(tools) <= _MAX_REPORTED:
        kept.self_reported = [*tools, tool]
        state.conversations.put(conversation, kept, state.now)


def _as_stand_in(state: State, tool: str) -> Refusal | None:
    """A policy that trusts `orders.*` must not take `orders.made_up` for an executor's tool."""
    lookups = state.policy.lookups.values() if state.policy else ()
    tallies = (bound.norm.trusts_results_of for bound in state.tallies.values())
    for trusts in (*(lookup.covers for lookup in lookups), *tallies):
        if trusts(tool) and (real := min(filter(trusts, state.executed.values), default=None)):
            return EXECUTOR_ONLY, (
                f"the policy would trust this result as it does those of {real}, which an "
                "executor runs, so it must reply to an allowed call"
            )
    return None


def _on_own_word(state: State, conversation: str) -> Refusal | None:
    kept = state.conversations.get(conversation)
    tools = (kept.self_reported if kept else None) or []
    for tool in tools:
        if tool in state.executed.values or len(tools) > _MAX_REPORTED:
            return EXECUTOR_ONLY, (
                f"this conversation may rest on a result of {tool} that its executor "
                "did not report, so no executor runs its calls; begin a new conversation"
            )
    return None


def team_mark(identity: Identity | None) -> str | None:
    """Stands for a team on the ledger, which outlasts the erasure of conversations."""
    return None if identity is None else digest_of(_team(identity))[:12]


def _team(identity: Identity) -> str:
    return str(identity.get(TEAM, _NO_TEAM))


def is_own(
    state: State, identity: Identity, conversation: str, id_record: IdempotencyRecord | None = None
) -> bool:
    """Whether this event is the sender's team's, or with none, the conversation."""
    # Every token has a team. An identity with none is from a test case or a replay.
    if TEAM not in identity or identity.get(ANY_CONVERSATION):
        return True
    team = _team(identity)
    if id_record is not None and id_record.digest:  # with no digest, it is only an early cancel
        return id_record.team == team
    if (owner := state.owners.get(conversation)) is not None:
        return owner.team == team
    return state.conversations.get(conversation) is None


def _call_of(state: State, event: Event, conversation: str) -> IdempotencyRecord | None:
    if event.kind != "tool_result" or event.reply_to is None:
        return None
    call = state.ids.get(f"{conversation}{SEP}{event.reply_to}")
    return call if call is not None and call.tool is not None else None


def executes(identity: Identity | None, tool: str | None) -> bool:
    if identity is None or tool is None or type(globs := identity.get(EXECUTOR)) is not list:
        return False
    return _matcher(*map(str, globs))(tool)


@lru_cache(maxsize=256)
def _matcher(*globs: str) -> Callable[[str], bool]:
    return glob_matcher(globs)


def _left_to_executor(tool: str) -> Refusal:
    return EXECUTOR_ONLY, (
        f"an executor runs {tool}, and nobody else may run it or report its result; publish the "
        "call with `check`, or have an operator run `normstream executors release`"
    )


def _unverified(tool: str) -> Refusal:
    return UNVERIFIED, (
        f"the executor of {tool} serves only callers with a token; ask through `normstream serve`"
    )
