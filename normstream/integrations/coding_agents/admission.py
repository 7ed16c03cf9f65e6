"""Admission control for the events of one payload, which go ahead together or not at all."""

from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from normstream.client.errors import Held, error_for
from normstream.client.gate import Gate
from normstream.integrations.coding_agents.notes import Notes
from normstream.schemas.decision import Decision
from normstream.schemas.event import Event, replace_unchecked


class Admitted(NamedTuple):
    event: Event
    decision: Decision


class HeldTogether(Held):
    def __init__(self, decisions: list[Decision]) -> None:
        super().__init__(decisions[0])
        self.decisions = decisions


class Admission:
    """A model retries a held call under a new id, so the held events' ids are noted under `key`."""

    def __init__(self, gate: Gate, notes: Notes, key: str, events: list[Event]) -> None:
        self._gate, self._notes, self._key = gate, notes, key
        self._earlier: dict[str, str] = notes.take(key) or {}
        self._events = {
            str(place): replace_unchecked(event, id=self._earlier.get(str(place), event.id))
            for place, event in enumerate(events)
        }
        self._admitted: dict[str, Decision] = {}
        self._held: dict[str, Decision] = {}

    @property
    def calls(self) -> list[tuple[str, str]]:
        """The id and the tool of each call that has been admitted so far."""
        events = (event for place, event in self._events.items() if place in self._admitted)
        return [(e.id, e.tool) for e in events if e.kind == "tool_call" and e.tool]

    def admit(self, max_wait: float, settle: Callable[[list[Decision]], bool]) -> list[Admitted]:
        """Raises Blocked. `settle` may answer the open requests, and says whether it has."""
        self._submit()
        if self._pending() and not settle(self._pending()):
            self._wait(monotonic() + max_wait)
        # Only now are approvals used up, so that none is lost while another is still open.
        for place in self._held:
            self._admitted[place] = self._gate.admit(self._events[place], wait=False)
        return [Admitted(event, self._admitted[place]) for place, event in self._events.items()]

    def _submit(self) -> None:
        for place, event in self._events.items():
            if place in self._earlier:
                self._hold(place, self._gate.check(event))
                continue
            try:
                self._admitted[place] = self._gate.admit(event, wait=False)
            except Held as held:
                self._hold(place, held.decision)

    def _hold(self, place: str, decision: Decision) -> None:
        if not decision.allowed and decision.verdict != "pending":
            raise error_for(decision)
        self._held[place] = decision

    def _pending(self) -> list[Decision]:
        return [decision for decision in self._held.values() if decision.verdict == "pending"]

    def _wait(self, deadline: float) -> None:
        for place, decision in self._held.items():
            if (left := deadline - monotonic()) > 0:
                self._hold(place, self._gate.wait(decision, left))
        if pending := self._pending():
            self._notes.add(self._key, {place: self._events[place].id for place in self._held})
            raise HeldTogether(pending)
