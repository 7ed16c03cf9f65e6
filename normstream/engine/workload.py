"""Workload: what one partition has waiting for people, for metrics."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.state.partition_state import SEP, State
from normstream.engine.state.structs import HaltRecord


class Workload(NamedTuple):
    policy: CompiledPolicy | None
    requests: Counter[str]  # open requests for approval, by the first rule that holds them
    oldest_request: float | None  # when it was asked
    halts: Counter[tuple[str, str]]  # by who halted, and the narrowest thing that they named


def workload(state: State) -> Workload:
    requests = [pending.approval for _, pending in state.pending.items() if pending.approval]
    asked = min((request["asked"] for request in requests), default=None)
    return Workload(
        state.policy,
        Counter(request["requirements"][0]["rule"] for request in requests),
        None if asked is None else datetime.fromisoformat(asked).timestamp(),
        Counter(_kind(halt) for key, halt in state.halts.items() if key.startswith(SEP)),
    )


def _kind(halt: HaltRecord) -> tuple[str, str]:
    agent = (halt.agent or "").strip("*")  # a bare * names every agent
    named = {"conversation": halt.conversation, "agent": agent, "tenant": halt.tenant}
    scope = next((what for what, name in named.items() if name), "everything")
    return "rule" if halt.evidence else "operator", scope
