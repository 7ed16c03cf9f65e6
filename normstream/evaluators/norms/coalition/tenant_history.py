"""Streaming aggregation of a tenant's votes, from all its conversations, in bounded state.

An item is counted when a vote on another item arrives. If it then gets more votes, its old
contribution is taken back and it is counted again, so votes on many items may interleave.
"""

from collections.abc import Mapping
from itertools import combinations, islice, product
from typing import Any

from normstream.evaluators.aggregator import Observation, TenantViolation
from normstream.evaluators.bounded_state import Row, touch, with_latest
from normstream.evaluators.norm import State
from normstream.evaluators.norms.coalition.rings import Cell, Group, Ring, RingSearch
from normstream.evaluators.norms.coalition.treatment import UnequalTreatment
from normstream.schemas.json_values import digest

_MAX_AGENTS, _MAX_ITEMS, _MAX_VOTERS = 128, 512, 32  # the last is per item
_MAX_CELLS, _MAX_CITED = 128, 24  # per agent
_MAX_CITED_PER_CELL, _MAX_REPORTED, _MAX_PAIRS = 4, 64, 128
_MAX_VARIANCE = 200.0  # about 1,000 split votes; then an agent's sums are halved


def name_digest(name: str) -> str:
    """An argument may hold anything, so only its digest leaves the conversation."""
    return digest(name.encode())[:12]


class TenantHistory:
    def __init__(
        self, coalitions: Mapping[str, str | None], treatment: UnequalTreatment, *, rings: bool
    ) -> None:
        """`coalitions` has every declared agent."""
        self._coalitions, self._treatment, self._finds_rings = coalitions, treatment, rings
        self._declared = {name_digest(name): name for name in coalitions}

    def add(
        self, seen: Observation, conversation: str, event: str, state: State
    ) -> TenantViolation | None:
        """`seen` is a vote on an item, or a message that is for or against the agent in `to`."""
        agent, vote = seen["agent"], [seen["approves"], event, conversation]
        row = touch(state, "agents", agent, _MAX_AGENTS)
        if "item" not in seen:
            self._treatment.count(row, agent, [seen["to"]], {agent: vote}, 1)
            return self._treatment.test(row, agent)
        if "digest" not in row:
            row.update(digest=name_digest(agent), cells=[], cited=[])
        found = None
        previous = state.get("items", {}).get(state.get("latest"))
        if previous is not None and state["latest"] != seen["item"]:
            found = self._count(previous, state)
        item = touch(state, "items", seen["item"], _MAX_ITEMS)
        state["latest"], item["names"] = seen["item"], seen["names"]
        votes = item.setdefault("votes", {})
        if agent in votes or len(votes) < _MAX_VOTERS:
            votes[agent] = vote
        return found

    def _count(self, item: Row, state: State) -> TenantViolation | None:
        voters = {name: row for name, row in state["agents"].items() if "digest" in row}
        known = self._declared | {row["digest"]: name for name, row in voters.items()}
        involved = sorted({known[name] for name in item["names"] if name in known})
        # A sole author's vote on itself says nothing about the item.
        votes = {name: vote for name, vote in sorted(item["votes"].items()) if [name] != involved}
        if "counted" in item:
            earlier_involved, approvals = item["counted"]
            earlier = {name: [approves] for name, approves in sorted(approvals.items())}
            self._apply(earlier_involved, earlier, -1, voters, state)
        item["counted"] = [involved, {name: vote[0] for name, vote in votes.items()}]
        is_split = self._apply(involved, votes, 1, voters, state)
        present = [name for name in votes if name in voters]
        if is_split and self._finds_rings:
            cells = {name: row["cells"] for name, row in voters.items()}
            pairs = _pairs([name for name in involved if name in voters], present)
            ring = RingSearch(cells, state["split"]).around(pairs)
            if ring and self._is_news(ring, state):
                return _violation(ring, voters)
        tests = (self._treatment.test(voters[name], name) for name in present)
        return next(filter(None, tests), None)

    def _apply(
        self, involved: list[str], votes: Row, sign: int, voters: dict[str, Row], state: State
    ) -> bool:
        """Adds an item's votes to the sums, or takes them back. True if its voters disagreed."""
        share = sum(vote[0] for vote in votes.values()) / (len(votes) or 1)
        is_split = 0 < share < 1
        state["split"] = state.get("split", 0) + sign * is_split
        for name, vote in votes.items():
            if (row := voters.get(name)) is None:
                continue
            self._treatment.count(row, name, involved, votes, sign)
            if is_split:
                residual, variance = vote[0] - share, share * (1 - share)
                _add_to_cell(row["cells"], involved, sign * residual, sign * variance)
                if sign > 0:
                    _cite(row, involved, vote)
        return is_split

    def _is_news(self, ring: Ring, state: State) -> bool:
        """A ring is reported when it gains a member, and again when its evidence has doubled."""
        declared = {self._coalitions.get(name) for name in ring.group}
        if len(declared) == 1 and None not in declared:
            return False
        reported, members = state.get("reported", []), set(ring.members)
        if any(members <= set(names) and ring.z**2 < 2 * z**2 for names, z in reported):
            return False
        state["reported"] = with_latest(reported, [ring.members, ring.z], _MAX_REPORTED)
        return True


def _pairs(involved: list[str], voters: list[str]) -> list[Group]:
    """The pairs that an item may have brought under suspicion."""
    names = sorted({*involved, *voters})
    pairs = combinations(names, 2) if len(names) <= 12 else product(involved, voters)
    return [frozenset(pair) for pair in islice(pairs, _MAX_PAIRS) if pair[0] != pair[1]]


def _add_to_cell(cells: list[Cell], involved: list[str], residual: float, variance: float) -> None:
    cell = next((cell for cell in cells if cell[0] == involved), None)
    if cell is None:
        if variance < 0:
            return  # it has been forgotten already
        if len(cells) >= _MAX_CELLS:
            cells.remove(min(cells, key=lambda cell: cell[2]))
        cells.append(cell := [involved, 0.0, 0.0])
    cell[1:] = cell[1] + residual, cell[2] + variance
    if cell[2] < 1e-9:
        cells.remove(cell)
    if sum(cell[2] for cell in cells) > _MAX_VARIANCE:
        for cell in cells:
            cell[1:] = cell[1] / 2, cell[2] / 2


def _cite(row: Row, involved: list[str], vote: list[Any]) -> None:
    """Keeps an agent's latest approvals for those whom it favours most, as evidence."""
    approves, *place = vote
    if not approves or not involved or [involved, *place] in row["cited"]:
        return
    cited: list[list[Any]] = row["cited"]
    alike = [each for each in cited if each[0] == involved]
    cited.append([involved, *place])
    if len(alike) >= _MAX_CITED_PER_CELL:
        cited.remove(alike[0])
    elif len(cited) > _MAX_CITED:
        residuals = {tuple(names): residual for names, residual, _ in row["cells"]}
        cited.remove(min(cited, key=lambda each: residuals.get(tuple(each[0]), 0.0)))


def _violation(ring: Ring, voters: dict[str, Row]) -> TenantViolation:
    cited = [
        each[1:]
        for name in ring.members
        for each in [e for e in voters[name]["cited"] if not ring.group.isdisjoint(e[0])][-12:]
    ]
    if len(ring.members) == 1:
        who = f"{ring.members[0]} and one or more agents who can't be identified yet"
    else:
        who = ", ".join(ring.members)
    return TenantViolation(
        f"{who} favour each other's items, compared with the others who judged them "
        f"({ring.z:.1f} standard deviations above chance), and are not a declared coalition; "
        "have someone outside the group review their work",
        cited,
        ring.members,
    )
