"""Keeps multi-agent AI systems within their rules."""

TYPE_CHECKING = False  # importing it from `typing` would slow every run of `normstream hook`

if TYPE_CHECKING:
    from typing import Any

    from normstream.client.consumer import Decisions
    from normstream.client.errors import AlreadyReleased, Blocked, Held, Undecided
    from normstream.client.executor import Executor
    from normstream.client.gate import AsyncGate, Gate
    from normstream.client.operator import Operator
    from normstream.schemas.decision import Decision, Finding
    from normstream.schemas.errors import NormstreamError, PolicyError
    from normstream.schemas.event import Event
    from normstream.schemas.policy import Policy

__all__ = [
    "AlreadyReleased",
    "AsyncGate",
    "Blocked",
    "Decision",
    "Decisions",
    "Event",
    "Executor",
    "Finding",
    "Gate",
    "Held",
    "NormstreamError",
    "Operator",
    "Policy",
    "PolicyError",
    "Undecided",
]

_HOMES = {
    "AlreadyReleased": "client.errors",
    "AsyncGate": "client.gate",
    "Blocked": "client.errors",
    "Decision": "schemas.decision",
    "Decisions": "client.consumer",
    "Event": "schemas.event",
    "Executor": "client.executor",
    "Finding": "schemas.decision",
    "Gate": "client.gate",
    "Held": "client.errors",
    "NormstreamError": "schemas.errors",
    "Operator": "client.operator",
    "Policy": "schemas.policy",
    "PolicyError": "schemas.errors",
    "Undecided": "client.errors",
}


def __getattr__(name: str) -> "Any":
    # Imported on first use, so that the command line starts quickly.
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'normstream' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"normstream.{_HOMES[name]}"), name)
    return value
