"""The interface of a norm that also aggregates evidence from all of a tenant's conversations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from normstream.evaluators.norm import State
from normstream.evaluators.step import Step

Observation = dict[str, Any]  # small JSON: all that the aggregate needs to know about one event


class TenantViolation(NamedTuple):
    reason: str
    evidence: list[list[str]]  # an event's id and its conversation, for each event behind it
    agents: Sequence[str] = ()  # those involved


class Aggregator:
    """No event waits for it, so what it finds can be reported but can't stop anything."""

    aggregates: bool  # False where the norm's settings turn it off

    def observe(self, step: Step, state: State) -> Observation | None:
        """Runs where the conversation is, on a selected event that went through."""
        raise NotImplementedError

    def aggregate(
        self, seen: Observation, conversation: str, event: str, state: State
    ) -> TenantViolation | None:
        """Runs at the tenant's ledger, once for each observation. `state` is the tenant's."""
        raise NotImplementedError
