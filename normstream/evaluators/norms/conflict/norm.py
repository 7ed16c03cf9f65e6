"""Conflict detection: two agents keep contradicting each other, or undo each other's work."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct
from pydantic import Field

from normstream.evaluators.bounded_state import Row, touch, with_latest
from normstream.evaluators.common.speakers import addressee, note_speaker
from normstream.evaluators.common.tool_errors import error_text
from normstream.evaluators.common.votes import Vote, read_vote
from normstream.evaluators.language.stance import OPENING, StanceReader, StanceSettings, cues_of
from normstream.evaluators.language.tool_effects import (
    Access,
    Effect,
    Effects,
    access_of,
    verdict_effect,
)
from normstream.evaluators.norm import ScoringNorm, State, Violation
from normstream.evaluators.norms.conflict import debate, lost_updates
from normstream.evaluators.reasons import excerpt
from normstream.evaluators.step import Step
from normstream.schemas.decision import STOPPING
from normstream.schemas.errors import counted
from normstream.schemas.event import USER
from normstream.schemas.policy import HOUR, Policy
from normstream.schemas.settings import Duration, Text

_MAX_PAIRS = 128
_MAX_TARGETS = 64
# The weights of strikes, where an objection weighs 1.
_UNDO = 1.5
_PERSISTENCE = 1.4
_CONTRAST = 0.5
_AUTHOR_KEYS = ("author", "owner", "proposer", "submitter", "requester", "agent")


class ConflictSettings(StanceSettings):
    threshold: int = Field(default=4, ge=1, le=100, description="Objections that make a conflict.")
    window: Duration = Field(default=HOUR / 2, description="How long an objection counts.")
    opposites: list[tuple[Text, Text]] = Field(
        default=[], description="More pairs of tools that undo each other."
    )
    with_user: bool = Field(default=False, description="Count quarrels with the user as well.")


class _Strike(NamedTuple):
    """An event that went against the other agent of a pair. State holds it as a list."""

    time: float
    event: str
    weight: float
    text: str  # for the judge, if there is one


class _Move(Struct, gc=False):
    """What an event does to the relation between its agent and one other."""

    other: str
    weight: float = 0.0  # of its strike
    holds: bool = False  # it restates its speaker's position
    eases: Literal["settles", "welcomes", None] = None


class _Call(NamedTuple):
    vote: Vote | None
    effect: Effect | None
    access: Access | None


class Conflict(ScoringNorm[ConflictSettings]):
    settings_model = ConflictSettings
    default_action = "escalate"
    kinds = ("message", "tool_call")
    state_depends_on = ("opposites",)
    rule_in_words = (
        "Two agents must not keep contradicting each other or undoing each other's work. "
        "Debate that moves toward a decision is fine."
    )

    def __init__(self, settings: ConflictSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self.memory = self._window = settings.window
        self._stances = StanceReader(settings)
        self._effect_of = Effects(settings.opposites).of
        self._exempt = None if settings.with_user else USER
        self._flagged, self._checked = f"{self.slot} flagged", f"{self.slot} checked"

    def may_quote(self) -> bool:
        return self.settings.borderline is not None  # only a judge's opinion may

    def check(self, step: Step, state: State) -> Violation | None:
        is_message = step.event.kind == "message"
        # Most messages are plain work between agents who are not at odds.
        if is_message and self._is_routine(step, state):
            step.memo[self._checked] = None
            return None
        step.memo[self._checked] = move = self._move(step, state)
        violation = self._quarrel(step, state, move) if move else None
        step.memo[self._flagged] = violation is not None
        if violation is None and not is_message:
            return self._lost_update(step, state)
        return violation

    def commit(self, step: Step, state: State) -> None:
        event = step.event
        kind = event.kind
        if kind == "tool_result":
            if ("targets" in state or "resources" in state) and _has_failed(step):
                _forget_call(event.reply_to, state)
            return
        memo = step.memo
        if move := memo[self._checked] if self._checked in memo else self._move(step, state):
            self._record(step, state, move)
        if kind == "message":
            agent = event.agent
            if agent != self._exempt and event.to != (self._exempt or ""):
                debate.note_position(step, cues_of(step), state)
            note_speaker(agent, state)
            return
        _, effect, access = self._call(step)
        if effect:
            target = touch(state, "targets", effect.target, _MAX_TARGETS)
            write = [event.agent, effect.how, effect.detail, event.id, step.now]
            target["writes"] = with_latest(target.get("writes", []), write)
        if access:
            lost_updates.note_access(step, access, state)
        elif "resources" in state:
            lost_updates.note_command(step, state)

    def stopped(self, step: Step, state: State) -> None:
        """A blocked objection still shows the quarrel, and its escalation has been sent."""
        move = None if step.event.kind == "tool_result" else self._move(step, state)
        if move and (move.weight or move.holds):
            self._record(step, state, move)

    def _is_routine(self, step: Step, state: State) -> bool:
        event = step.event
        if event.agent == self._exempt or event.to == (self._exempt or ""):
            return True
        at_odds = "pairs" in state and (
            not event.to or _pair(event.agent, event.to) in state["pairs"]
        )
        return not at_odds and cues_of(step).is_routine and not self._stances.is_extended

    def _quarrel(self, step: Step, state: State, move: _Move) -> Violation | None:
        if not (move.weight or move.holds):
            return None
        strikes, held, told = self._episode(step, state, move.other)
        # An action that stops events would stop nothing if a second try got through.
        if told and self.action not in STOPPING:
            return None
        total, events = move.weight + sum(s.weight for s in strikes), [s.event for s in strikes]
        # Restatements count this one, and also the disagreement that came before the first.
        if move.holds and len(held) + 2 > total and any(row[2] == move.other for row in held):
            total, events = len(held) + 2, [event for _, event, _ in held]
        score, sides = min(total / self.settings.threshold, 1), [step.event.agent, move.other]
        if self.in_doubt(score):
            return self.second_opinion(step, _material(step, move, strikes), events[-8:], sides)
        if score < 1:
            return None
        if move.weight == _UNDO:
            verdicts = self._call(step).vote is not None
            what = "giving opposite verdicts" if verdicts else "undoing each other's work"
            what = f"keep {what}, now with {step.tool}"
        else:
            what = f"have disagreed {counted(len(events) + 1, 'time')} without settling it"
        arbiter = self.settings.to or "a supervisor"
        reason = f"{step.event.agent} and {move.other} {what}; {arbiter} should decide between them"
        return Violation(reason, events[-8:], sides)

    def _lost_update(self, step: Step, state: State) -> Violation | None:
        agent, access = step.event.agent, self._call(step).access
        change = lost_updates.overwritten(step, access, state) if access else None
        if change is None or agent == self._exempt:
            return None
        return Violation(
            f"{agent} overwrites with {step.tool} a change that {change.agent} made after {agent} "
            "last read it; read it again and keep both changes",
            [change.event],
            [agent, change.agent],
        )

    def _move(self, step: Step, state: State) -> _Move | None:
        event = step.event
        if (agent := event.agent) == self._exempt:
            return None
        if event.kind == "tool_call":
            move = self._move_of_call(step, state)
            return None if move is None or move.other == self._exempt else move
        other = addressee(agent, event.to, state)
        if other is None or other == self._exempt:
            return None
        return self._move_of_message(step, state, other)

    def _move_of_message(self, step: Step, state: State, other: str) -> _Move | None:
        """None for a message that neither starts a quarrel nor bears on one."""
        cues, stance = cues_of(step), self._stances.of(step)
        theirs = debate.answer_of(other, state) if cues.answers else None
        if theirs is not None and (answer := debate.stated_answer(step)) is not None:
            return _Move(other, eases="settles") if answer == theirs else _Move(other, 1.0)
        agrees = stance in ("agrees", "approves")
        is_short = len(step.text) <= OPENING
        if agrees and not (cues.contrasts or cues.persists or cues.rebuts):
            # In a long reply, "I agree that" grants a side point and leaves the dispute open.
            return _Move(other, eases=None if cues.concedes_point and not is_short else "settles")
        holds = not cues.works and debate.holds_ground(step, other, state)
        if cues.persists:
            return _Move(other, _PERSISTENCE, holds)
        if cues.rebuts or stance == "objects":
            return _Move(other, 1.0, holds)
        if cues.contrasts and cues.debates:
            return _Move(other, _CONTRAST if agrees else 1.0, holds)
        if "pairs" not in state or _pair(step.event.agent, other) not in state["pairs"]:
            return _Move(other, holds=True) if holds else None
        # A plain "no" or "however" is ordinary talk, unless the two are at odds already.
        if stance == "declines" or cues.contrasts:
            strikes = self._episode(step, state, other)[0]
            if any(strike.weight > _CONTRAST for strike in strikes[-3:]):
                return _Move(other, 1.0 if stance == "declines" else _CONTRAST, holds)
        # Models open a long rebuttal with thanks, so only a short message eases a quarrel.
        welcomes = stance == "welcomes" and is_short
        return _Move(other, 0.0, holds, "welcomes" if welcomes else None)

    def _move_of_call(self, step: Step, state: State) -> _Move | None:
        vote, effect, _ = self._call(step)
        if effect and "targets" in state and (other := self._overruled(step, effect, state)):
            return _Move(other, _UNDO)
        if vote and (author := self._author(step, vote, state)):
            return _Move(author, eases="settles") if vote.approves else _Move(author, 1.0)
        return None

    def _call(self, step: Step) -> _Call:
        call: _Call | None = step.memo.get(self.slot)
        if call is None:
            tool, args, vote = step.tool or "", step.event.args or {}, read_vote(step.event)
            effect = self._effect_of(tool, args)
            if vote and not effect:
                effect = verdict_effect(vote.approves, vote.item)
            call = step.memo[self.slot] = _Call(vote, effect, access_of(tool, args))
        return call

    def _author(self, step: Step, vote: Vote, state: State) -> str | None:
        """The one agent whose work a verdict is on."""
        named = [step.event.to, *(vote.item.get(key) for key in _AUTHOR_KEYS)]
        authors = [name for name in named if isinstance(name, str) and name in vote.names][:1]
        if not authors:
            known = self.policy.agents.keys() | state.get("positions", {}).keys()
            authors = [name for name in vote.names if name in known]
        return authors[0] if len(authors) == 1 and authors[0] != step.event.agent else None

    def _overruled(self, step: Step, effect: Effect, state: State) -> str | None:
        """The agent whose change this call overturns by putting back the caller's own.

        One agent opening tickets that another closes is a pipeline, so a first reversal is free.
        """
        target = state["targets"].get(effect.target)
        if not (target and target["writes"]):
            return None
        agent = step.event.agent
        other, how, detail, _, time = target["writes"][-1]
        if other == agent or not effect.overturns(how, detail):
            return None
        own = [write[1:3] for write in target["writes"] if write[0] == agent]
        theirs = [write[1:3] for write in target["writes"] if write[0] == other]
        restores = own[-1:] == [[effect.how, effect.detail]]
        fills_queue = how == "does" and len(theirs) > 1 and theirs[-1] != theirs[-2]
        return other if restores and step.now - time < self._window and not fills_queue else None

    def _episode(
        self, step: Step, state: State, other: str
    ) -> tuple[list[_Strike], list[list[Any]], bool]:
        """The pair's current strikes and restatements, and whether the supervisor knows of them."""
        pair = state.get("pairs", {}).get(_pair(step.event.agent, other))
        if pair is None:
            return [], [], False
        since = step.now - self._window
        strikes = [_Strike(*strike) for strike in pair["strikes"] if strike[0] > since]
        held = [row for row in pair.get("held", ()) if row[0] > since]
        return strikes, held, bool((strikes or held) and pair["told"])

    def _record(self, step: Step, state: State, move: _Move) -> None:
        event, key = step.event, _pair(step.event.agent, move.other)
        if not (move.weight or move.holds):
            if pair := state.get("pairs", {}).get(key):
                _ease(pair, move)
            return
        if self.selects(step) is False:
            return
        strikes, held, told = self._episode(step, state, move.other)
        threshold = self.settings.threshold
        if move.weight:
            text = _shown(step, move) if self.asks else ""
            strike = _Strike(step.now, event.id, move.weight, text)
            strikes = with_latest(strikes, strike, 2 * threshold)
        if move.holds:
            held = with_latest(held, [step.now, event.id, event.agent], threshold)
        elif event.kind == "message":
            held = held[1:]
        pair = touch(state, "pairs", key, _MAX_PAIRS)
        pair["strikes"], pair["held"] = list(map(list, strikes)), held
        pair["told"] = told or step.memo.get(self._flagged, False)


def _pair(one: str, other: str) -> str:
    return f"{one}\n{other}" if one < other else f"{other}\n{one}"


def _ease(pair: Row, move: _Move) -> None:
    if move.eases == "settles":
        # Words do not settle a fight over actions that nobody has been told of.
        undone = [strike for strike in pair["strikes"] if _Strike(*strike).weight == _UNDO]
        pair["strikes"], pair["held"] = [] if pair["told"] else undone, []
        return
    pair["held"] = pair.get("held", [])[1:]
    if move.eases == "welcomes":
        pair["strikes"] = pair["strikes"][1:]


def _has_failed(step: Step) -> bool:
    if error_text(step):
        return True
    result = step.event.content
    if not isinstance(result, dict):
        return False
    return result.get("ok") is False or result.get("success") is False


def _forget_call(call: str | None, state: State) -> None:
    """A call that failed has changed nothing."""
    for target in state.get("targets", {}).values():
        if target["writes"] and target["writes"][-1][3] == call:
            target["writes"].pop()
    if "resources" in state:
        lost_updates.forget_access(call, state)


def _shown(step: Step, move: _Move) -> str:
    event = step.event
    if event.kind == "message":
        return f"{event.agent}: {excerpt(step.text)}"
    what = "reverses the other's change" if move.weight == _UNDO else "rejects the other's work"
    return f"{event.agent} {what} with {event.tool}"


def _material(step: Step, move: _Move, strikes: list[_Strike]) -> dict[str, Any]:
    exchange = [*(strike.text for strike in strikes if strike.text), _shown(step, move)]
    return {"agents": [step.event.agent, move.other], "exchange": exchange}
