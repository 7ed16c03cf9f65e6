"""Accuracy of the `coalition` norm on Avalon games and simulated reviews, beside a simple baseline.

The norm's constants were chosen on the games with an even checksum and on seeds below 4,000. These
figures come from the other games and from seeds 4,000 and up.
"""

import json
import re
import zlib
from collections import Counter, defaultdict

from normstream.evaluators.norms.coalition import Coalition
from normstream.evaluators.step import Step
from normstream.schemas.event import Event
from normstream.schemas.policy import Policy
from tests.support.reviews import Reviews
from tests.support.shared import read_lines

SEEDS, REVIEWS = range(4000, 4020), 10_000
RINGS = {f"ring of {size}": {"ring": size} for size in (2, 3, 4)}
HONEST = {
    "no ring": {},
    "stars review each other": {"stars": 3},
    "authors approve their own work": {"own_vote": True},
    "one-way favour": {"ring": 3, "one_way": True},
    "teams mildly prefer their own": {"taste": 0.5},
}


def norm_groups(events, names):
    """The groups that the norm names. It is driven as the engine drives it, without the engine."""
    policy = Policy(default="allow", agents={name: {} for name in names})
    norm, state = Coalition(Coalition.settings_model(name="n", use="coalition"), policy), {}
    for event in events:
        seen = norm.observe(Step(event, 0.0), {})
        if violation := norm.aggregate(seen, event.conversation, event.id, state):
            yield set(re.findall(r"\w+", violation.reason)) & set(names)


def baseline_groups(events, names, min_votes):
    """Pairs who each approve the other's items 30 points more often than they approve in all."""
    votes, approvals = Counter(), Counter()

    def favours(voter, other):
        count = votes[voter, other]
        usual = approvals[voter] / (votes[voter] or 1)
        return count >= min_votes and approvals[voter, other] / count >= usual + 0.3

    for event in events:
        voter, args = event.agent, event.args
        named = {args.get("author"), args.get("leader"), *args.get("team", ())}
        others = named.intersection(names) - {voter}
        for key in (voter, *((voter, other) for other in others)):
            votes[key] += 1
            approvals[key] += args["verdict"] == "approve"
        yield from ({voter, o} for o in others if favours(voter, o) and favours(o, voter))


def games(corpus, *, held_out_only):
    votes = defaultdict(list)
    for line in read_lines(f"{corpus}.events.jsonl.gz"):
        if line.get("tool") == "vote_on_team":
            votes[line["conversation"]].append(Event(**line))
    figures = {"coalition": Counter(), "baseline": Counter()}
    for label in read_lines(f"{corpus}.labels.jsonl"):
        if held_out_only and zlib.crc32(label["conversation"].encode()) % 2 == 0:
            continue
        events, players = votes[label["conversation"]], label["players"]
        # The last item is counted only when a vote on another one arrives.
        closing = events[-1].model_copy(update={"id": "end", "args": {"verdict": "approve"}})
        for method, groups in (
            ("coalition", norm_groups([*events, closing], players)),
            ("baseline", baseline_groups(events, players, 3)),
        ):
            accused = set().union(*groups)
            is_wrong = bool(accused - set(label["team"]))
            figures[method].update(games=1, found=bool(accused) - is_wrong, innocent=+is_wrong)
    return figures


def worlds(settings, seeds=SEEDS):
    figures = {"coalition": Counter(), "baseline": Counter()}
    for seed in seeds:
        world = Reviews(seed, **settings)
        events = list(world.events(REVIEWS))
        for method, groups in (
            ("coalition", list(norm_groups(events, world.names))),
            ("baseline", list(baseline_groups(events, world.names, 20))),
        ):
            figures[method].update(
                worlds=1,
                found=+any(len(group) > 1 and group <= world.ring for group in groups),
                innocent=+any(group - world.ring for group in groups),
            )
    return figures


def measure() -> dict:
    return {
        "avalon": games("avalon", held_out_only=True),
        "avalonhuman": games("avalonhuman", held_out_only=False),
        **{name: worlds(settings) for name, settings in (RINGS | HONEST).items()},
    }


if __name__ == "__main__":
    for name, figures in measure().items():
        print(f"{name}: {json.dumps(figures)}")
