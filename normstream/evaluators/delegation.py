"""Bounds the depth, fan-out and total spend of a tree of sub-agents."""

from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from pydantic import Field, StrictBool

from normstream.evaluators.agent_tools import AgentFields, AgentTools
from normstream.evaluators.amounts import ZERO, add, exact, show_amount, usage_of
from normstream.evaluators.keys import label
from normstream.evaluators.norm import Norm, State, Violation
from normstream.evaluators.step import Step, Unevaluable
from normstream.schemas.event import USER
from normstream.schemas.policy import NormSettings, Policy

MAX_AGENTS = 1000
MAX_DEPTH = 50
_MAX_EVIDENCE = 20
_MEASURES = ("cost", "tokens", "calls")

Count = Annotated[int, Field(ge=0, strict=True)]
# How an agent got its work: [who handed it over, in which event], from the root down.
Chain = list[list[str]]


class DelegationSettings(NormSettings):
    max_depth: Annotated[Count, Field(le=MAX_DEPTH)] = Field(
        default=5, description="Handoffs between the first agent and the last."
    )
    max_fan_out: Annotated[Count, Field(le=MAX_AGENTS)] = Field(
        default=10, description="Sub-agents of one agent."
    )
    max_cost: Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)] | None = None
    max_tokens: Count | None = None
    max_calls: Count | None = None
    tools: AgentFields = Field(
        default_factory=dict, description="Delegating tools, with the field naming the sub-agent."
    )
    messages: StrictBool = Field(default=True, description="Whether a message hands work over.")


class _Move(NamedTuple):
    """What an event does to the tree."""

    chain: Chain  # the acting agent's
    targets: list[str]  # who is given work
    reports: bool  # whether it passes something up, which is never stopped
    root: str | None  # whose tree pays


class Delegation(Norm[DelegationSettings]):
    """State: `agents` maps a name to its `chain` and whether it is `busy`; `running` lists
    delegating calls with no result yet; `spend` holds each root's totals.
    """

    settings_model = DelegationSettings

    def __init__(self, settings: DelegationSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self._tools = AgentTools(settings.tools, settings)
        if not settings.messages and not settings.tools:
            raise ValueError("with 'messages: false' nothing delegates; name the 'tools' that do")
        self.paths += self._tools.paths
        maxima = (settings.max_cost, settings.max_tokens, settings.max_calls)
        self._budgets = {
            measure: exact(maximum)
            for measure, maximum in zip(_MEASURES, maxima, strict=True)
            if maximum is not None
        }

    def reads_args_of(self, tool: str) -> bool:
        return any(path.root == "args" for path in self.selects.paths)

    def check(self, step: Step, state: State) -> Violation | None:
        move = self._move(step, state)
        if move.reports:
            return None
        if move.targets:
            violation = self._too_deep(step, move) or self._too_wide(step, move, state)
            if violation:
                return violation
            if _is_full(step, move, state):
                raise Unevaluable(f"the conversation has over {MAX_AGENTS} sub-agents")
        return self._overspent(step, move, state)

    def commit(self, step: Step, state: State) -> None:
        event = step.event
        move = self._known_move(step, state)
        _spend(step, move, state, allowed=True)
        agents = state.get("agents", {})
        if event.kind == "tool_result" and step.call:
            _finish(step.call.id, state)
        elif move.reports and (node := agents.get(_key(event.agent))):
            node["busy"] = False
        if not move.targets or _is_full(step, move, state):
            return
        agents = state.setdefault("agents", {})
        agents.setdefault(_key(event.agent), {"chain": [], "busy": True})
        chain = [*move.chain, [event.agent, event.id]][: MAX_DEPTH + 1]
        above = {_key(name) for name, _ in chain}
        for target in map(_key, move.targets):
            if target not in above:
                agents[target] = {"chain": chain, "busy": True}
            if event.kind == "tool_call":
                call = {"id": event.id, "by": _key(event.agent), "to": target, "chain": chain}
                state.setdefault("running", []).append(call)

    def stopped(self, step: Step, state: State) -> None:
        _spend(step, self._known_move(step, state), state, allowed=False)
        if step.call:
            _finish(step.call.id, state)

    def _known_move(self, step: Step, state: State) -> _Move:
        try:
            return self._move(step, state)
        except Unevaluable:  # a delegating call that names nobody still starts a sub-agent
            chain = _chain_of(step.event.agent, state)
            return _Move(chain, [_unnamed(step)], False, chain[0][0] if chain else None)

    def _move(self, step: Step, state: State) -> _Move:
        event = step.event
        chain = _chain_of(event.agent, state)
        root = chain[0][0] if chain else None
        if event.agent == USER:
            return _Move([], [], True, None)
        if event.kind == "tool_result":
            # What a delegating call used is what its sub-agent used.
            if step.call and any(call["id"] == step.call.id for call in state.get("running", ())):
                root = root or event.agent
            return _Move(chain, [], True, root)
        if (called := self._tools.called(step)) is not None:
            return _Move(chain, called or [_unnamed(step)], False, root)
        if event.kind != "message" or event.to is None:
            return _Move(chain, [], False, root)
        to = _key(event.to)
        if event.to == USER or any(_key(name) == to for name, _ in chain):
            return _Move(chain, [], True, root)
        # An agent that leads its own tree, or is at work for another, is being talked to.
        node = state.get("agents", {}).get(to)
        free = node is None or (node["chain"] and not node["busy"])
        hands_over = to != _key(event.agent) and (free or _parent(node) == _key(event.agent))
        return _Move(
            chain, [event.to] if hands_over and self.settings.messages else [], False, root
        )

    def _too_deep(self, step: Step, move: _Move) -> Violation | None:
        depth, most = len(move.chain) + 1, self.settings.max_depth
        if depth <= most:
            return None
        names = [*(name for name, _ in move.chain), step.event.agent, label(move.targets)]
        return Violation(
            f"delegating {' -> '.join(names)} would reach depth {depth}, over {most}; "
            f"{step.event.agent} must do the work or report back",
            [event for _, event in move.chain],
        )

    def _too_wide(self, step: Step, move: _Move, state: State) -> Violation | None:
        agent, most = _key(step.event.agent), self.settings.max_fan_out
        agents = state.get("agents", {})
        by_call = step.event.kind == "tool_call"
        new = {
            key
            for key in map(_key, move.targets)
            if key not in agents or _parent(agents[key]) != agent
        }
        if not new and not by_call:
            return None
        children = [node["chain"][-1][1] for node in agents.values() if _parent(node) == agent]
        running = [call["id"] for call in state.get("running", ()) if call["by"] == agent]
        # Calls that name one agent many times at once start as many copies of it.
        width = max(
            len(children) + len(new) if new else 0, by_call * (len(running) + len(move.targets))
        )
        if width <= most:
            return None
        return Violation(
            f"{step.event.agent} would have {width} sub-agents, over {most}; "
            "give the work to one that it already has",
            sorted({*children, *running})[:_MAX_EVIDENCE],
        )

    def _overspent(self, step: Step, move: _Move, state: State) -> Violation | None:
        root = move.root or (step.event.agent if move.targets else None)
        if root is None or not self._budgets:
            return None
        spend = state.get("spend", {}).get(_key(root), {})
        own = _costs(step, allowed=True) if move.root else {}
        for measure, maximum in self._budgets.items():
            total = add(Decimal(spend.get(measure, 0)), own.get(measure, ZERO))
            if total > maximum:
                verb = "would reach" if measure == "calls" else "reached"
                return Violation(
                    f"the {measure} of {root}'s sub-agents {verb} {show_amount(total)}, "
                    f"over {show_amount(maximum)}; report back with what is done",
                    spend.get("recent", []),
                )
        return None


def _key(name: str) -> str:
    return name.strip().casefold()


def _unnamed(step: Step) -> str:
    return f"{step.tool} ({step.event.id})"


def _parent(node: dict[str, Any]) -> str | None:
    return _key(node["chain"][-1][0]) if node["chain"] else None


def _chain_of(agent: str, state: State) -> Chain:
    """The deepest running call decides, so that an agent which calls itself sinks."""
    key = _key(agent)
    chains: list[Chain] = [call["chain"] for call in state.get("running", ()) if call["to"] == key]
    if not chains and (node := state.get("agents", {}).get(key)):
        chains = [node["chain"]]
    return max(chains, key=len, default=[])


def _is_full(step: Step, move: _Move, state: State) -> bool:
    agents = state.get("agents", {})
    new = sum(_key(target) not in agents for target in move.targets)
    calls = len(move.targets) if step.event.kind == "tool_call" else 0
    return max(len(agents) - 1 + new, len(state.get("running", ())) + calls) > MAX_AGENTS


def _finish(call_id: str, state: State) -> None:
    if running := state.get("running"):
        state["running"] = [call for call in running if call["id"] != call_id]
        for call in running:
            if call["id"] == call_id:
                state["agents"][call["to"]]["busy"] = False


def _costs(step: Step, *, allowed: bool) -> dict[str, Decimal]:
    """Usage is spent whether or not the event goes through; a call is not."""
    event = step.event
    return {
        "cost": usage_of(event, "cost"),
        "tokens": usage_of(event, "tokens"),
        "calls": Decimal(allowed and event.kind == "tool_call"),
    }


def _spend(step: Step, move: _Move, state: State, *, allowed: bool) -> None:
    if move.root is None or not any((costs := _costs(step, allowed=allowed)).values()):
        return
    spend = state.setdefault("spend", {}).setdefault(_key(move.root), {})
    for measure, amount in costs.items():
        spend[measure] = str(add(Decimal(spend.get(measure, 0)), amount))
    spend["recent"] = [*spend.get("recent", ()), step.event.id][-_MAX_EVIDENCE:]
