"""Input analysis: which rules and norms would have to read a value that redaction hid."""

from collections.abc import Callable
from typing import Any

from normstream.audit.backtesting.lists import is_in_doubt, values_of
from normstream.engine.compiled_policy import BoundNorm, BoundTally
from normstream.evaluators.rules.fields import reader
from normstream.evaluators.rules.selector import MaskedSelector
from normstream.evaluators.step import Step
from normstream.schemas.conditions import Comparison, comparisons_in, paths_in
from normstream.schemas.event import as_text
from normstream.schemas.lists import ListName
from normstream.sinks.redaction import TOKEN
from normstream.text.unknown import Unknown

LEDGER_PHASE = 2
# In a step's memo: equal tokens may stand for two spellings of one account number.
RESPELLED = "#respelled"


def is_hidden(value: Any) -> bool:
    if type(value) is Unknown:
        return not value.absent  # an object may have become one token
    if type(value) is list:
        return any(map(is_hidden, value))
    return isinstance(value, str | dict) and TOKEN.search(as_text(value)) is not None


class RedactionMask:
    """Tells the rule matcher which values are redaction tokens."""

    hides_results = False

    def hides_name(self, name: str) -> bool:
        return TOKEN.search(name) is not None

    def hides_outcome(self, comparison: Comparison) -> Callable[[Step], bool]:
        _, *others = paths_in(comparison)
        reads = [reader(path) for path in (comparison.path, *others)]
        operators = {name for name, _ in comparison.tests}
        between_fields = operators <= {"eq", "ne"} and len(others) == len(comparison.tests)
        operands = (operand for each in comparisons_in(comparison) for _, operand in each.tests)
        lists = [operand.name for operand in operands if isinstance(operand, ListName)]

        def hides(step: Step) -> bool:
            values = [read(step) for read in reads]
            if lists and is_in_doubt(step.lists, lists, values):
                return True
            if not any(map(is_hidden, values)):
                return False
            if between_fields and all(type(v) is str and TOKEN.fullmatch(v) for v in values):
                # Equal tokens mean equal values, unless a number was written in two ways.
                same_kind = len({value.partition(":")[0] for value in values}) == 1
                return not same_kind or bool(step.memo.get(RESPELLED) and values[0] in values[1:])
            return not (operators == {"exists"} and type(values[0]) is str)

        return hides


class NormInputs:
    """What one norm reads, as it declares."""

    def __init__(self, bound: BoundNorm, *, remembers: bool) -> None:
        norm = bound.norm
        self.bound, self.remembers = bound, remembers
        self.tally = bound.norm if isinstance(bound, BoundTally) else None
        # The engine evaluates in phases: 0 is local checks, 1 is models and 2 is the ledger.
        self.phase = LEDGER_PHASE if self.tally and self.tally.shared else int(bool(norm.asks))
        self.masks_all_it_finds = bound.masks and not norm.settings.must_match
        self.reads_results = any(path.root == "results" for path in norm.paths)
        self.selects = MaskedSelector(norm.selects.selector, RedactionMask(), norm.selects.kinds)
        # Tokens keep equality, so they hide nothing from a tally that only groups by them.
        keys = self.tally.key_paths if self.tally else []
        paths = [path for path in norm.paths if path not in keys or path in norm.selects.paths]
        self._reads = list(map(reader, paths))
        self._exact_keys = list(map(reader, self.tally.exact_key_paths if self.tally else ()))

    def concerns(self, step: Step) -> bool:
        """Whether it could object to the event at all."""
        return self.bound.norm.may_object(step) and self.selects(step) is not False

    def bucket_keys(self, step: Step) -> list[str]:
        try:
            return [demand["key"] for demand in self.tally.demands(step)] if self.tally else []
        except Exception:
            return []  # it fails closed, and charges nothing

    def reads_hidden(self, step: Step, *, redacted: bool) -> bool:
        """`redacted` says whether the event itself holds tokens."""
        if self.tally and not self.tally.reads_unselected and not self.concerns(step):
            return False
        if self.bound.lists and is_in_doubt(step.lists, self.bound.lists, values_of(step.event)):
            return True
        if self.bound.norm.reads_whole_event and redacted:
            return True
        keys = self._exact_keys if step.memo.get(RESPELLED) else ()
        return any(is_hidden(read(step)) for read in (*self._reads, *keys))
