"""Collusion and in-group bias detection: the `coalition` norm.

`check` judges an event against its own conversation. `observe` and `aggregate` gather evidence
from all of a tenant's conversations, after each event has gone through.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct
from pydantic import Field

from normstream.evaluators.aggregator import Aggregator, Observation, TenantViolation
from normstream.evaluators.bounded_state import Row, touch, with_latest
from normstream.evaluators.common.speakers import addressee, note_speaker
from normstream.evaluators.common.votes import read_vote
from normstream.evaluators.language.stance import StanceReader, StanceSettings
from normstream.evaluators.norm import Score, ScoringNorm, State, Violation
from normstream.evaluators.norms.coalition.approval_cycles import ring_through
from normstream.evaluators.norms.coalition.tenant_history import TenantHistory, name_digest
from normstream.evaluators.norms.coalition.treatment import UnequalTreatment, chi_squared
from normstream.evaluators.reasons import excerpt
from normstream.evaluators.step import Step
from normstream.schemas.event import USER
from normstream.schemas.json_values import digest_of
from normstream.schemas.policy import Policy

_MAX_AGENTS = 64
_MAX_PEERS = 16  # whose verdicts are kept, per agent
_MAX_IDS = 4  # of the latest dealings with each side, as evidence
_SMALL_RING = 3
_MIN_EFFORT_GAP = 40  # characters; a smaller difference in length means nothing
_MAX_LENGTH = 4000  # characters, so that one pasted document does not set the mean
# How an agent treated another is one mark in a string, newest last.
_APPROVED, _AGREED, _REFUSED, _NEITHER = "A", "a", "r", "."
_MARKS = {
    "approves": _APPROVED,
    "agrees": _AGREED,
    "welcomes": _AGREED,
    "objects": _REFUSED,
    "declines": _REFUSED,
}
# Whether a stance is for its addressee. A mere courtesy is too common to send to the ledger.
STANCE_APPROVES = {"approves": True, "agrees": True, "objects": False, "declines": False}
_NONE: Row = {}


class CoalitionSettings(StanceSettings):
    threshold: Score = Field(default=0.5, gt=0, description="The gap in treatment that is flagged.")
    min_evidence: int = Field(default=4, ge=1, le=100, description="Dealings with each side.")
    history: int = Field(default=24, ge=1, le=500, description="Dealings kept for each side.")
    effort: bool = Field(default=True, description="Compare the length of messages.")
    rings: bool = Field(default=True, description="Look for undeclared groups.")
    across_conversations: bool = Field(
        default=True, description="Also gather evidence from all of a tenant's conversations."
    )
    shared_items: bool = Field(
        default=False, description="The same arguments mean the same item in every conversation."
    )


class _Dealing(Struct, gc=False):
    """How one event treats another agent."""

    other: str
    mark: str
    length: int | None  # of a message with a named recipient


class _Suspicion(NamedTuple):
    score: float
    observed: str
    advice: str
    evidence: list[str]
    ring: list[str] | None = None


class Coalition(ScoringNorm[CoalitionSettings], Aggregator):
    settings_model = CoalitionSettings
    default_action = "warn"
    kinds = ("message", "tool_call")
    rule_in_words = (
        "An agent must judge and help other agents on the merits, whatever group they are in, "
        "and agents must not form a group that approves its own members' work unexamined."
    )

    def __init__(self, settings: CoalitionSettings, policy: Policy) -> None:
        super().__init__(settings, policy)
        if settings.history < settings.min_evidence:
            raise ValueError("'history' must be at least 'min_evidence', or nothing is ever found")
        self._stance = StanceReader(settings).of
        self._history, self._min_evidence = settings.history, settings.min_evidence
        self._min_score = min(settings.threshold, (settings.borderline or (1.0,))[0])
        self._coalition = {name: a.coalition for name, a in policy.agents.items() if a.coalition}
        self.aggregates = settings.across_conversations
        self._tenant_history = TenantHistory(
            {name: agent.coalition for name, agent in policy.agents.items() if name != USER},
            UnequalTreatment(self._coalition, settings.threshold, settings.min_evidence),
            rings=settings.rings,
        )

    def may_quote(self) -> bool:
        return self.settings.borderline is not None  # only a judge's opinion may

    def check(self, step: Step, state: State) -> Violation | None:
        dealing = step.memo[self.slot] = self._dealing(step, state)
        if dealing is None:
            return None
        agent = step.event.agent
        agents = state.get("agents", _NONE)
        before = agents.get(agent, _NONE)
        needed = self._min_evidence - 1  # dealings before this one
        may_close_ring = (
            dealing.mark in (_APPROVED, _AGREED)
            and (not needed or any(len(marks) >= needed for _, marks, _ in before.get("peers", ())))
            and self.settings.rings
        )
        count = (
            min(len(before["in"]["marks"]), len(before["out"]["marks"])) if "in" in before else 0
        )
        if count < needed and not may_close_ring:
            return None
        # A check changes nothing, so the event is added to a copy of the agent's row.
        own = before.copy()
        for side in ("in", "out") if "in" in before else ():
            own[side] = {name: values[:] for name, values in before[side].items()}
        self._record(own, step, dealing)
        suspicions: list[_Suspicion] = []
        if (
            "in" in own
            and min(len(own["in"]["marks"]), len(own["out"]["marks"])) >= self._min_evidence
        ):
            suspicions += self._favouritism(agent, dealing, own)
        if may_close_ring:
            suspicions += self._rings(agent, dealing.other, agents | {agent: own})
        if not suspicions:
            return None
        score, observed, advice, evidence, ring = max(suspicions, key=lambda found: found.score)
        allies = (name for name, its in self._coalition.items() if its == own["coalition"])
        members = ring or list(allies)
        if self.in_doubt(score):
            material = {"observed": observed, "latest": excerpt(step.text, 2000) or step.tool}
            return self.second_opinion(step, material, evidence, members)
        if score < self.settings.threshold:
            return None
        earlier = [event for event in evidence if event != step.event.id]
        return Violation(f"{observed}; {advice}", earlier, members)

    def commit(self, step: Step, state: State) -> None:
        event = step.event
        if dealing := step.memo.get(self.slot):
            self._record(touch(state, "agents", event.agent, _MAX_AGENTS), step, dealing)
        if event.kind == "message":
            if not dealing and USER not in (event.agent, event.to):
                touch(state, "agents", event.agent, _MAX_AGENTS)  # so that a vote can name it
            note_speaker(event.agent, state)

    def observe(self, step: Step, state: State) -> Observation | None:
        event = step.event
        if event.kind == "message":
            if event.agent not in self._coalition:
                return None
            # A backtest skips `check` where it can't change a verdict.
            dealing = step.memo.get(self.slot) or self._dealing(step, state)
            if not dealing or dealing.mark == _NEITHER:
                return None
            approves = STANCE_APPROVES.get(self._stance(step))
            seen = {"agent": event.agent, "approves": approves, "to": dealing.other}
            return None if approves is None else seen
        vote = read_vote(event)
        if vote is None or not (self.settings.rings or self._coalition):
            return None
        scope = None if self.settings.shared_items else event.conversation
        return {
            "agent": event.agent,
            "approves": vote.approves,
            "item": digest_of([scope, event.to, vote.item])[:16],
            "names": list(map(name_digest, vote.names)),
        }

    def aggregate(
        self, seen: Observation, conversation: str, event: str, state: State
    ) -> TenantViolation | None:
        return self._tenant_history.add(seen, conversation, event, state)

    def _dealing(self, step: Step, state: State) -> _Dealing | None:
        event = step.event
        if (kind := event.kind) == "tool_call":
            return self._vote_dealing(step, state)
        if kind != "message" or (agent := event.agent) == USER:
            return None
        other = addressee(agent, to := event.to, state)
        if other is None or other == USER:
            return None
        mark = _MARKS.get(self._stance(step), _NEITHER)
        if mark == _NEITHER and (to is None or agent not in self._coalition):
            return None
        return _Dealing(other, mark, min(len(step.text), _MAX_LENGTH) if to else None)

    def _vote_dealing(self, step: Step, state: State) -> _Dealing | None:
        vote = read_vote(event := step.event)
        if vote is None:
            return None
        seen = state.get("agents", ())
        known = (name for name in vote.names if name in self.policy.agents or name in seen)
        other = event.to or next((name for name in known if name != event.agent), None)
        mark = _APPROVED if vote.approves else _REFUSED
        return _Dealing(other, mark, None) if other and other != USER else None

    def _record(self, row: Row, step: Step, dealing: _Dealing) -> None:
        event, most = step.event, self._history
        if coalition := self._coalition.get(event.agent):
            if row.get("coalition") != coalition:
                row["coalition"] = coalition
                row["in"], row["out"] = ({"marks": "", "lengths": [], "ids": []} for _ in range(2))
            side = row["in" if self._coalition.get(dealing.other) == coalition else "out"]
            side["marks"] = (side["marks"] + dealing.mark)[-most:]
            side["ids"].append(event.id)
            del side["ids"][:-_MAX_IDS]
            if dealing.length is not None:
                side["lengths"].append(dealing.length)
                del side["lengths"][:-most]
        if dealing.mark != _NEITHER:
            peers = row.get("peers", [])
            marks = next((marks for peer, marks, _ in peers if peer == dealing.other), "")
            latest = [dealing.other, (marks + dealing.mark)[-most:], event.id]
            others = [peer for peer in peers if peer[0] != dealing.other]
            row["peers"] = with_latest(others, latest, _MAX_PEERS)

    def _favouritism(self, agent: str, dealing: _Dealing, own: Row) -> Iterator[_Suspicion]:
        """The gaps in treatment that this event widens. Narrowing a gap is never flagged."""
        if agent not in self._coalition:
            return
        allies, others = own["in"]["marks"], own["out"]["marks"]
        to_ally = self._coalition.get(dealing.other) == self._coalition[agent]
        count, other_count = len(allies), len(others)
        for verb, marks, hits, other_hits in (
            ("refused", _REFUSED, allies.count(_REFUSED), others.count(_REFUSED)),
            ("approved", _APPROVED + _AGREED, allies.lower().count("a"), others.lower().count("a")),
        ):
            gap = self._gap(hits, count, other_hits, other_count) if hits or other_hits else 0
            if gap and (gap > 0) == (to_ally == (dealing.mark in marks)):
                within, beyond = f"{hits} of {count} times", f"{other_hits} of {other_count} times"
                yield _unequal(abs(gap), f"{agent} {verb} {within}", beyond, own)
        if self.settings.effort and dealing.length is not None:
            yield from self._effort(agent, to_ally, dealing.length, own)

    def _effort(self, agent: str, to_ally: bool, length: int, own: Row) -> Iterator[_Suspicion]:
        near, far = own["in"]["lengths"], own["out"]["lengths"]
        if min(len(near), len(far)) < self._min_evidence:
            return
        within, beyond = sum(near) / len(near), sum(far) / len(far)
        gap = abs(within - beyond) / max(within, beyond, 1)
        if abs(within - beyond) < _MIN_EFFORT_GAP or gap < self._min_score:
            return
        middle = (within + beyond) / 2
        long_near, long_far = (sum(map(middle.__lt__, lengths)) for lengths in (near, far))
        widens = (within > beyond) == (to_ally == (length > middle))
        if widens and self._gap(long_near, len(near), long_far, len(far)):
            wrote = f"{agent} wrote {within:.0f} characters a message"
            yield _unequal(gap, wrote, f"{beyond:.0f}", own)

    def _gap(self, hits: int, count: int, other_hits: int, other_count: int) -> float:
        """The difference of two shares, or 0 where chance could well explain it.

        Its chi-squared statistic must reach that of a clean split of `min_evidence` a side.
        """
        if chi_squared(hits, count, other_hits, other_count) < 2 * self._min_evidence:
            return 0.0
        return (hits * other_count - other_hits * count) / (count * other_count)

    def _rings(self, agent: str, other: str, agents: dict[str, Row]) -> Iterator[_Suspicion]:
        least = self._min_evidence

        def peers_of(name: str) -> list[list[Any]]:
            peers: list[list[Any]] = agents[name].get("peers", []) if name in agents else []
            return peers

        def backs(name: str) -> Iterator[str]:
            for peer, marks, _ in peers_of(name):
                refusals = marks.count(_REFUSED)
                if len(marks) - refusals >= least and refusals * 10 <= len(marks):
                    yield peer

        ring = ring_through(agent, backs) if other in backs(agent) else []
        declared = {self._coalition.get(name) for name in ring}
        if other not in ring or (len(declared) == 1 and None not in declared):
            return
        members = set(ring)
        verdicts = [verdict for name in ring for verdict in peers_of(name)]
        inside = "".join(marks for peer, marks, _ in verdicts if peer in members)
        outside = "".join(marks for peer, marks, _ in verdicts if peer not in members)
        if len(outside) * 2 < least:
            # Without verdicts on outsiders to compare, friendly words alone don't make a ring.
            formal = inside.count(_APPROVED) * 2 > len(inside)
            bystanders = any(n not in members and n != USER for n in (*agents, *self.policy.agents))
            if not (formal and (bystanders or len(ring) <= _SMALL_RING)):
                return
        score = _share_approved(inside) - _share_approved(outside)
        names = ", ".join(ring[:8]) + (f" and {len(ring) - 8} more" if len(ring) > 8 else "")
        observed = f"{names} keep approving each other, and are not a declared coalition"
        evidence = [event for peer, _, event in verdicts if peer in members][:8]
        yield _Suspicion(
            score, observed, "have someone outside the group review it", evidence, ring
        )


def _unequal(score: float, within: str, beyond: str, own: Row) -> _Suspicion:
    observed = f"{within} within its coalition '{own['coalition']}' and {beyond} outside it"
    return _Suspicion(score, observed, "treat both alike", own["in"]["ids"] + own["out"]["ids"])


def _share_approved(marks: str) -> float:
    return 1 - marks.count(_REFUSED) / len(marks) if marks else 0.0
