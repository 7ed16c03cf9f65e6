"""Norms whose state is kept by key, so that it can span conversations."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import Field

from normstream.evaluators.norm import Norm, State, Violation
from normstream.evaluators.step import Step
from normstream.schemas.paths import PathText, parse_path
from normstream.schemas.policy import NormSettings, Policy
from normstream.schemas.settings import Duration, OneOrMore

# Small JSON that says all a tally needs to know about one event. The engine reads:
#   key    which bucket of state it concerns
#   spent  true for what has happened already, and is charged even if the event is blocked
#   since  the first version of the engine that takes this demand, if that isn't 1
#   approved   if present, the ledger is told in it whether people have approved the event
#   waits_for  an open request for the same approval, so that nobody is asked a second time
Demand = dict[str, Any]
Move = Callable[[float], float]
JUMP = 300.0  # seconds; a larger step in log time may come from a wrong clock
CONFIRMED_AFTER = 3600.0  # until log time has gone on this long, such a step may be taken back


class TallySettings(NormSettings):
    per: OneOrMore[PathText] = Field(
        default=["conversation"],
        description="Fields that each have their own state. Without 'conversation' it is shared.",
    )
    window: Duration | None = None


S = TypeVar("S", bound=TallySettings)


class Tally(Norm[S]):
    """`demands` runs where the conversation is; the rest runs where the bucket is."""

    def __init__(self, settings: S, policy: Policy) -> None:
        super().__init__(settings, policy)
        self.paths += [parse_path(text) for text in sorted(set(settings.per) - {"conversation"})]
        # For backtests: the fields that it only compares for equality, those of them in which
        # spelling may matter, and whether it also reads events that it does not select.
        self.key_paths = [parse_path(text) for text in settings.per]
        self.exact_key_paths = self.key_paths
        self.reads_unselected = True
        self.shared = "conversation" not in settings.per
        self.memory = settings.window or 0.0
        self.refunds_errors = False  # whether a failed call gets its charge back
        self.folds_keys = False  # whether the spellings of one value share a bucket
        if settings.window and not self.shared:
            self.slot += "w"  # a conversation keeps buckets with and without a window apart

    def demands(self, step: Step) -> list[Demand]:
        """What the event asks of the tally or adds to it. It sees every event, selected or not."""
        raise NotImplementedError

    def test(self, demand: Demand, now: float, bucket: State) -> Violation | None:
        """Changes nothing. A bucket starts empty."""
        raise NotImplementedError

    def charge(self, demand: Demand, event: str, now: float, bucket: State) -> None:
        """`event` is the name to give as evidence. If shared, it includes the conversation."""
        raise NotImplementedError

    def may_be_lost(self, demand: Demand, bucket: State) -> bool:
        """Whether losing this charge in a power cut could never let more through."""
        return False

    def give_back(self, demand: Demand, event: str, charged: float, bucket: State) -> None:
        """Undoes a charge made at the time `charged`."""
        raise NotImplementedError

    def correct_times(self, move: Move, bucket: State) -> None:
        """The log's clock was wrong for a while. Replaces each stored time by `move(time)`.

        A move forward may really be an idle time. Skip it where a later time would allow more.
        """

    def use(self, now: float, bucket: State) -> tuple[str, float, float] | None:
        """For a budget: whose it is, how much is used, and its maximum."""
        return None

    def charged_by(self, now: float, bucket: State) -> list[str]:
        """For a budget: the latest events that still count against it."""
        return []
