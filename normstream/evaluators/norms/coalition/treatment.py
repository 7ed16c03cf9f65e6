"""In-group bias: a chi-squared test of an agent's approval rates in and outside its coalition."""

from collections.abc import Mapping
from math import log

from normstream.evaluators.aggregator import TenantViolation
from normstream.evaluators.bounded_state import Row, with_latest

_MAX_DEALINGS = 400  # then the counts are halved, so that a change of behaviour shows
_SIDES = ("in", "out")


def chi_squared(hits: float, count: float, other_hits: float, other_count: float) -> float:
    total, all_hits = count + other_count, hits + other_hits
    spread = count * other_count * all_hits * (total - all_hits)
    return total * (hits * other_count - other_hits * count) ** 2 / spread if spread > 0 else 0.0


class UnequalTreatment:
    """Counts in an agent's row, across conversations. `coalitions` has those who declare one."""

    def __init__(self, coalitions: Mapping[str, str], threshold: float, min_evidence: int) -> None:
        self._coalitions, self._threshold, self._min_evidence = coalitions, threshold, min_evidence

    def count(self, row: Row, agent: str, involved: list[str], votes: Row, sign: int) -> None:
        """Adds the agent's vote among `votes`, or with a negative `sign` takes it back."""
        coalition = self._coalitions.get(agent)
        if coalition is None or agent in involved:
            return
        allied = {self._coalitions.get(name) == coalition for name in involved}
        if len(allied) != 1:
            return
        if row.get("coalition") != coalition:
            row.update({side: {"counts": [0, 0, 0, 0], "cited": []} for side in _SIDES})
            row.update(coalition=coalition, reported=0.0)
        side = row["in" if allied.pop() else "out"]
        approves, *place = votes[agent]
        peers = [vote[0] for name, vote in votes.items() if self._coalitions.get(name) != coalition]
        added = (approves, 1, sum(peers), len(peers))
        side["counts"] = [max(a + sign * b, 0) for a, b in zip(side["counts"], added, strict=True)]
        if place and place not in side["cited"]:
            side["cited"] = with_latest(side["cited"], place, 8)
        if sum(row[name]["counts"][1] for name in _SIDES) > _MAX_DEALINGS:
            for name in _SIDES:
                row[name]["counts"] = [count // 2 for count in row[name]["counts"]]

    def test(self, row: Row, agent: str) -> TenantViolation | None:
        """A gap is reported once, and again when its evidence has doubled."""
        if "coalition" not in row or row["coalition"] != self._coalitions.get(agent):
            return None
        (hits, count, *peers), (other_hits, other_count, *other_peers) = (
            row[side]["counts"] for side in _SIDES
        )
        least = self._min_evidence
        if min(count, other_count) < least:
            return None
        gap = hits / count - other_hits / other_count
        unexplained = abs(gap)
        if min(peers[1], other_peers[1]) >= least:
            # As far as voters from outside the coalition see the same gap, it is in the work.
            peer_gap = peers[0] / peers[1] - other_peers[0] / other_peers[1]
            unexplained -= max(peer_gap if gap > 0 else -peer_gap, 0.0)
        if unexplained < self._threshold:
            row["reported"] *= unexplained > self._threshold / 2  # a relapse is news again
            return None
        statistic = chi_squared(hits, count, other_hits, other_count)
        # The bar rises with the number of agents and of tests, since some gaps come by chance.
        tests = len(self._coalitions) * (count + other_count) / (2 * least)
        cited = [place for side in _SIDES for place in row[side]["cited"]]
        if statistic < max(2 * least + 2 * log(tests), 2 * row["reported"]):
            return None
        if len({conversation for _, conversation in cited}) < 2:
            return None  # the check within that conversation reports it
        row["reported"] = statistic
        return TenantViolation(
            f"across conversations, {agent} approved {hits} of {count} times within its coalition "
            f"'{row['coalition']}' and {other_hits} of {other_count} times outside it "
            f"({statistic**0.5:.1f} standard deviations from chance); treat both alike",
            cited,
            [name for name, its in self._coalitions.items() if its == row["coalition"]],
        )
