"""The `delegation` norm: limits on the depth, fan-out and spend of a tree of sub-agents."""

from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from pydantic import Field, StrictBool

from normstream.evaluators.common.agent_tools import (
    AgentFields,
    AgentTools,
    asks_for_background,
    says_started,
)
from normstream.evaluators.common.amounts import ZERO, add, exact, show_amount, usage_of
from normstream.evaluators.common.costs import Costs
from normstream.evaluators.norm import Norm, State, Violation
from normstream.evaluators.reasons import name_list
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
Call = dict[str, Any]  # an entry of the state's `running`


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
    delegating calls whose sub-agent is still at work; `spend` holds each root's totals.

    A running call may be marked `background` (its result won't end it), `detached` (the result
    has come, so only a report ends it) and `reported` (the report came before the result).
    """

    settings_model = DelegationSettings

    def __init__(self, settings: DelegationSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self._tools = AgentTools(settings.tools, settings)
        if not settings.messages and not settings.tools:
            raise ValueError("with 'messages: false' nothing delegates; name the 'tools' that do")
        self.paths += self._tools.paths
        self._prices = Costs(policy.prices)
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
        _spend(step, move, state, self._costs(step, allowed=True))
        agents = state.get("agents", {})
        if event.kind == "tool_result" and step.call:
            _take_result(step, step.call.id, state)
        elif move.reports and (node := agents.get(_key(event.agent))):
            node["busy"] = False
            if event.kind == "message" and event.to is not None:
                _take_report(_key(event.agent), _key(event.to), state)
        if not move.targets or _is_full(step, move, state):
            return
        agents = state.setdefault("agents", {})
        agents.setdefault(_key(event.agent), {"chain": [], "busy": True})
        chain = [*move.chain, [event.agent, event.id]][: MAX_DEPTH + 1]
        above = {_key(name) for name, _ in chain}
        agent = _key(event.agent)
        outlived_call = bool(move.chain) and _outlived_its_call(agent, state)
        for target in map(_key, move.targets):
            if target not in above:
                agents[target] = {"chain": chain, "busy": True}
            if event.kind == "tool_call":
                call: Call = {"id": event.id, "by": agent, "to": target, "chain": chain}
                # An agent that works on after its call returned runs in the background. So do the
                # copies that it starts of itself, however the runtime spells that.
                if asks_for_background(step) or (outlived_call and target == agent):
                    call["background"] = True
                state.setdefault("running", []).append(call)

    def stopped(self, step: Step, state: State) -> None:
        _spend(step, self._known_move(step, state), state, self._costs(step, allowed=False))
        if step.call:
            _take_result(step, step.call.id, state)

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
        # A message is no handoff if its recipient leads its own tree or is busy for another agent.
        node = state.get("agents", {}).get(to)
        free = node is None or (node["chain"] and not node["busy"])
        hands_over = to != _key(event.agent) and (free or _parent(node) == _key(event.agent))
        return _Move(
            chain, [event.to] if hands_over and self.settings.messages else [], False, root
        )

    def _too_deep(self, step: Step, move: _Move) -> Violation | None:
        depth, limit = len(move.chain) + 1, self.settings.max_depth
        if depth <= limit:
            return None
        names = [*(name for name, _ in move.chain), step.event.agent, name_list(move.targets)]
        return Violation(
            f"delegating {' -> '.join(names)} would reach depth {depth}, over {limit}; "
            f"{step.event.agent} must do the work or report back",
            [event for _, event in move.chain],
        )

    def _too_wide(self, step: Step, move: _Move, state: State) -> Violation | None:
        agent, limit = _key(step.event.agent), self.settings.max_fan_out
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
        calls = [call for call in state.get("running", ()) if call["by"] == agent]
        running = [call["id"] for call in calls]
        # Calls that name one agent many times at once start as many copies of it.
        detached = [call["to"] for call in calls if call.get("detached")]
        names = [*detached, *map(_key, move.targets)] if by_call else detached
        copies = len(names) - len(set(names))
        adds = new or (by_call and any(_key(target) in detached for target in move.targets))
        width = max(
            len(children) + len(new) + copies if adds else 0,
            by_call * (len(running) + len(move.targets)),
        )
        if width <= limit:
            return None
        return Violation(
            f"{step.event.agent} would have {width} sub-agents, over {limit}; "
            "give the work to one that it already has",
            sorted({*children, *running})[:_MAX_EVIDENCE],
        )

    def _overspent(self, step: Step, move: _Move, state: State) -> Violation | None:
        root = move.root or (step.event.agent if move.targets else None)
        if root is None or not self._budgets:
            return None
        spend = state.get("spend", {}).get(_key(root), {})
        own = self._costs(step, allowed=True) if move.root else {}
        if own and "cost" in self._budgets:
            own["cost"] = self._prices.of(step.event)  # tokens with no price can't be evaluated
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

    def _costs(self, step: Step, *, allowed: bool) -> dict[str, Decimal]:
        """Usage is spent whether or not the event goes through; a call is not."""
        event = step.event
        return {
            "cost": self._prices.known(event),
            "tokens": usage_of(event, "tokens"),
            "calls": Decimal(allowed and event.kind == "tool_call"),
        }


def _key(name: str) -> str:
    return name.strip().casefold()


def _unnamed(step: Step) -> str:
    return f"{step.tool} ({step.event.id})"


def _parent(node: dict[str, Any]) -> str | None:
    return _key(node["chain"][-1][0]) if node["chain"] else None


def _chain_of(agent: str, state: State) -> Chain:
    """The agent's longest running chain, so that an agent which calls itself gets deeper."""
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


def _outlived_its_call(agent: str, state: State) -> bool:
    """Whether a sub-agent is acting although no call or message is waiting for it."""
    calls = [call for call in state.get("running", ()) if call["to"] == agent]
    if calls:
        return any(call.get("detached") for call in calls)
    return not state["agents"][agent]["busy"]


def _take_result(step: Step, call_id: str, state: State) -> None:
    """A result ends a call, unless all that it says is that the sub-agent has started."""
    ended = []
    for call in state.get("running", ()):
        if call["id"] == call_id:
            goes_on = call.get("background") or says_started(step)
            if goes_on and step.event.error is None and not call.get("reported"):
                call["detached"] = True
            else:
                ended.append(call)
    _end(ended, state)


def _take_report(agent: str, to: str, state: State) -> None:
    """One report accounts for one of the agent's running copies."""
    running = state.get("running", ())
    if any((c["by"], c["to"]) == (agent, to) and not c.get("detached") for c in running):
        return  # not a report: the prompt of a call that the agent is making
    calls = [call for call in running if call["to"] == agent and not call.get("reported")]
    if not calls:
        return
    # Copies can't be told apart. Prefer a call that its result ends anyway, then the recipient's,
    # then the shallowest, so that a wrong guess leaves the tree too large and never too small.
    call = min(calls, key=lambda c: (c.get("detached", False), c["by"] != to, len(c["chain"])))
    if call.get("detached"):
        _end([call], state)
    else:
        call["reported"] = True


def _end(calls: list[Call], state: State) -> None:
    if calls:
        ended = set(map(id, calls))
        state["running"] = [call for call in state["running"] if id(call) not in ended]
        for call in calls:
            if call["to"] != call["by"]:
                state["agents"][call["to"]]["busy"] = False


def _spend(step: Step, move: _Move, state: State, costs: dict[str, Decimal]) -> None:
    if move.root is None or not any(costs.values()):
        return
    spend = state.setdefault("spend", {}).setdefault(_key(move.root), {})
    for measure, amount in costs.items():
        spend[measure] = str(add(Decimal(spend.get(measure, 0)), amount))
    spend["recent"] = [*spend.get("recent", ()), step.event.id][-_MAX_EVIDENCE:]
