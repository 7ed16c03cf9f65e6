"""Timeouts for approved calls: one that nobody claims in time expires, and is refunded."""

from heapq import heapify, heappop, heappush
from math import inf

from normstream.engine import commit
from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import Unclaimed
from normstream.schemas.decision import Purpose


class UnclaimedCalls:
    def __init__(self, state: State) -> None:
        self._state = state
        self.reindex()

    def reindex(self) -> None:
        calls = ((self._state.ids.get(key), key) for key in self._state.unclaimed.values)
        self._deadlines = [
            (id_record.valid_until if id_record else 0.0, key) for id_record, key in calls
        ]
        heapify(self._deadlines)
        self.due = self._deadlines[0][0] if self._deadlines else inf  # no deadline is earlier

    def add(self, key: str, purpose: Purpose, deadline: float) -> None:
        self._state.unclaimed.put(key, Unclaimed(0.0, purpose), self._state.now)
        heappush(self._deadlines, (deadline, key))
        self.due = min(self.due, deadline)

    def next_deadline(self) -> float:
        state = self._state
        while self._deadlines:
            deadline, key = self._deadlines[0]
            id_record = state.ids.get(key)
            valid_until = id_record.valid_until if id_record else 0.0
            if key in state.unclaimed.values and deadline == valid_until:
                break
            heappop(self._deadlines)
        self.due = self._deadlines[0][0] if self._deadlines else inf
        return self.due

    def expire(self) -> None:
        state = self._state
        while self.next_deadline() <= state.now:
            key = heappop(self._deadlines)[1]
            state.unclaimed.remove(key)
            id_record = state.ids.get(key)
            if id_record is not None and id_record.verdict == "allow" and id_record.outcome is None:
                conversation, _, event = key.rpartition(SEP)
                commit.refund(state, id_record, conversation, event)
                id_record.verdict = "expired"
                state.ids.put(key, id_record, state.now)
