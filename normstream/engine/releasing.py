"""What happens to an id after it is first presented: repeats, claims, cancels and outcomes."""

from normstream.engine import history
from normstream.engine.control import find_halt
from normstream.engine.ports import Entry
from normstream.engine.state import NOBODY, SEP, Parked, Seen, State, conversation_key
from normstream.schemas.decision import Decision, Finding, refusal
from normstream.schemas.event import Event
from normstream.schemas.records import AboutEvent, Cancel, Claim, Waiting, Watch

MAX_LISTENERS = 64
CANCELLED = Finding(
    rule="cancelled", action="block", reason="its caller gave up waiting, so it must not run"
)
_REUSED = "this id was used for a different event in this conversation; give each its own id"


def key_of(entry: Entry, about: AboutEvent) -> str:
    return f"{conversation_key(entry.replay, about.conversation)}{SEP}{about.event}"


def repeat(
    state: State, entry: Entry, event: Event, key: str, seen: Seen, digest: str
) -> Decision | None:
    """What an id gets when it comes again; None while its first decision is being made."""
    if seen.digest not in (digest, ""):
        return _refuse(state, event.id, event.conversation, "reused-id", _REUSED)
    if seen.verdict != "asking":
        return _recorded(state, key, seen, event.id, event.conversation, repeat=True)
    if (parked := state.parked.get(key)) is not None:
        _listen(state, key, parked, parked.callers, entry.caller)
    return None


def watch(state: State, entry: Entry, request: Watch) -> None:
    key = key_of(entry, request)
    seen = state.ids.get(key)
    if (parked := state.parked.get(key)) is not None:
        _listen(state, key, parked, parked.watchers, entry.caller)
    elif seen is None:
        state.reply(entry.caller, _unknown(state, request))
    else:
        final = _recorded(state, key, seen, request.event, request.conversation, repeat=False)
        state.reply(entry.caller, final)


def claim(state: State, entry: Entry, request: Claim) -> Decision:
    """Releases an allowed call to one claimant. The others learn its outcome."""
    key = key_of(entry, request)
    event, conversation = request.event, request.conversation
    seen = state.ids.get(key)
    if seen is None or seen.verdict == "asking" or entry.replay is not None:
        return _unknown(state, request)
    if seen.digest and request.digest not in (None, seen.digest):
        return _refuse(state, event, conversation, "reused-id", _REUSED)
    if seen.verdict != "allow" or seen.outcome is not None:
        return _recorded(state, key, seen, event, conversation, repeat=True)
    if seen.tool is None:
        return _refuse(state, event, conversation, "not-a-call", "only a tool call can be claimed")
    if halt := find_halt(state, None, conversation, seen.agent or ""):
        return _refuse(state, event, conversation, halt.rule, halt.reason)
    if state.now > seen.valid_until:
        reason = "this call was allowed too long ago to run now; ask again with a new id"
        return _refuse(state, event, conversation, "expired", reason)
    decision = seen.decision(event, conversation, repeat=False)
    seen.outcome, seen.owner = "unknown", entry.caller or NOBODY
    state.ids.put(key, seen, state.now)
    return decision


def cancel(state: State, entry: Entry, request: Cancel) -> None:
    """Refunds an allowed event that only the caller who gave up was told of."""
    key = key_of(entry, request)
    seen = state.ids.get(key)
    if seen is None:
        if not state.is_full():  # the event may yet arrive
            state.ids.put(key, Seen(0.0, "", entry.caller, "cancelled"), state.now)
    elif seen.owner == entry.caller and seen.verdict == "allow":
        history.refund(state, seen, entry.replay, request.conversation, request.event, failed=False)
        state.ids.put(key, Seen(0.0, seen.digest, entry.caller, "cancelled"), state.now)


def note_outcome(state: State, entry: Entry, result: Event, conversation: str) -> None:
    """The first result of an allowed call says how it ended."""
    key = f"{conversation}{SEP}{result.reply_to}"
    call = state.ids.get(key)
    if call is None or call.tool is None or call.verdict != "allow":
        return
    if call.outcome in (None, "unknown"):
        if result.error is not None and (call.charges or call.reservation):
            made = result.reply_to or ""
            history.refund(state, call, entry.replay, result.conversation, made, failed=True)
        call.outcome = "ok" if result.error is None else "error"
        call.owner, call.charges, call.reservation = NOBODY, None, None
        state.ids.put(key, call, state.now)


def _listen(
    state: State, key: str, parked: Parked, listeners: list[str], caller: str | None
) -> None:
    if caller is not None:
        listeners.append(caller)
        del listeners[1:-MAX_LISTENERS]
    state.parked.put(key, parked, state.now)
    state.reply(caller, Waiting(seconds=parked.deadline - state.now))


def _recorded(
    state: State, key: str, seen: Seen, event: str, conversation: str, *, repeat: bool
) -> Decision:
    if seen.verdict == "cancelled":
        return _refuse(state, event, conversation, CANCELLED.rule, CANCELLED.reason)
    if seen.verdict == "allow" and seen.outcome is None and seen.owner != NOBODY:
        seen.owner = NOBODY  # this caller may act on it, so the first can't cancel it any more
        state.ids.put(key, seen, state.now)
    return seen.decision(event, conversation, repeat=repeat)


def _unknown(state: State, request: AboutEvent) -> Decision:
    reason = "no such event has been decided in this conversation; present it first"
    return _refuse(state, request.event, request.conversation, "unknown-event", reason)


def _refuse(state: State, event: str, conversation: str, rule: str, reason: str) -> Decision:
    return refusal(event, conversation, rule, reason, state.policy.hash if state.policy else "")
