"""Startup buffer: holds the events that reach a new log before its first policy does."""

from collections.abc import Iterator

from normstream.engine.io import LogEntry
from normstream.engine.state.partition_state import State
from normstream.engine.state.structs import BufferedRecord
from normstream.schemas.event import Event
from normstream.schemas.records import AboutEvent
from normstream.schemas.wire import read_record

MAX_EVENTS = 10_000


def keep(state: State, entry: LogEntry) -> bool:
    if not isinstance(entry.record, Event | AboutEvent):
        return False
    # Cancels get extra room, or an event whose caller has gone would still be charged.
    if len(state.early.values) >= MAX_EVENTS * (1 if isinstance(entry.record, Event) else 2):
        return False
    early = BufferedRecord(
        0.0, entry.time, entry.data.decode(), entry.purpose, entry.caller, entry.replay
    )
    state.early.put(str(entry.offset), early, state.now)
    return True


def take(state: State) -> Iterator[LogEntry]:
    for key, early in state.early.items(sorted(state.early.values, key=int)):
        state.early.remove(key)
        record, data = read_record(early.data.encode(), "")
        yield LogEntry(
            int(key), early.time, record, data, early.purpose, early.caller, early.replay
        )
