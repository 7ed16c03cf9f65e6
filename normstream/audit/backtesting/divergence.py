"""Divergence tracking: where the replayed history differs from the record, or is uncertain."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from normstream.audit.backtesting.case import Case
from normstream.audit.backtesting.journal import Journal
from normstream.audit.backtesting.redacted_inputs import NormInputs
from normstream.engine.state.eviction import Evictor
from normstream.engine.state.partition_state import SEP
from normstream.engine.state.store import Store, Stored
from normstream.evaluators.step import Step
from normstream.schemas.event import DEFAULT_CONVERSATION
from normstream.streams.spill_store import SpillStore

EVERY_BUCKET = "*"
_MEMORY_BYTES = 2 << 20  # bytes


class DivergenceFlags(Stored):
    """The flags of a conversation, or of one bucket of a tally."""

    redacted: bool = False  # an earlier event held tokens
    uncertain: bool = False  # the replayed state may not be what a live engine would have had
    changed: bool = False  # the new policy's history is not the recorded one
    halt_uncertain: bool = False  # the same two flags, for whether a conversation is halted
    halt_changed: bool = False
    respelled: bool = False  # equal tokens may stand for two spellings of one number


class BucketFlags(NamedTuple):
    """Flags to set on one bucket."""

    name: str
    time: float
    uncertain: bool
    changed: bool
    is_shared: bool


class Divergence:
    """The flags of shared buckets go through the `journal`, which hands them to `apply`."""

    def __init__(self, missing_until: float, lifetime: float, journal: Journal) -> None:
        self.erased_at = 0.0
        self._conversations = Store("c", DivergenceFlags)
        self._buckets = Store("b", DivergenceFlags)
        self.evictor = Evictor(
            (self._conversations, self._buckets), SpillStore(lambda: _MEMORY_BYTES)
        )
        self._missing_until, self._lifetime = missing_until, lifetime
        self._journal, self._any_shared = journal, False

    @property
    def has_gaps(self) -> bool:
        return bool(self._missing_until or self.erased_at)

    def is_ledger_flagged(self) -> bool:
        if not self._any_shared:
            self._journal.catch_up()
        return self._any_shared

    def of_conversation(self, case: Case) -> DivergenceFlags:
        """The caller may change the flags in place until the next eviction."""
        store, key = self._conversations, case.conversation
        flags = store.get(key)
        if flags is None or key not in store.values:
            flags = flags or DivergenceFlags(
                0.0, uncertain=_is_within(case, self._missing_until, self._lifetime)
            )
            store.put(key, flags, case.line.epoch)
        if self.erased_at and case.event.conversation == DEFAULT_CONVERSATION:
            flags.uncertain = True  # erasure takes single events from it
        return flags

    def of_buckets(self, inputs: NormInputs, case: Case, step: Step) -> DivergenceFlags:
        """The combined flags of the buckets that the event touches."""
        tally, found = inputs.tally, DivergenceFlags(0.0)
        if tally is None:
            return found
        if tally.shared:
            self._journal.catch_up()
        missing = max(self._missing_until, self.erased_at if tally.shared else 0.0)
        lasts = tally.memory or (inf if tally.shared else self._lifetime)
        found.uncertain = _is_within(case, missing, lasts)
        for key in (*inputs.bucket_keys(step), EVERY_BUCKET) if self._buckets else ():
            flags = self._buckets.get(_name(inputs, case, key))
            if flags is not None and _is_within(case, flags.touched, tally.memory or inf):
                found.uncertain |= flags.uncertain
                found.changed |= flags.changed
        return found

    def flag_buckets(
        self, inputs: NormInputs, case: Case, keys: Iterable[str], *, uncertain: bool, changed: bool
    ) -> None:
        shared = inputs.tally is not None and inputs.tally.shared
        apply = self._journal.write if shared else self.apply
        for key in keys:
            apply(
                BucketFlags(_name(inputs, case, key), case.line.epoch, uncertain, changed, shared)
            )

    def apply(self, change: BucketFlags) -> None:
        flags = self._buckets.get(change.name) or DivergenceFlags(0.0)
        flags.uncertain |= change.uncertain
        flags.changed |= change.changed
        self._buckets.put(change.name, flags, change.time)
        self._any_shared |= change.is_shared


def _is_within(case: Case, since: float, seconds: float) -> bool:
    return bool(since) and case.line.epoch <= since + seconds


def _name(inputs: NormInputs, case: Case, key: str) -> str:
    shared = inputs.tally is not None and inputs.tally.shared
    holder = f"{case.line.replay}{SEP}{case.event.tenant}" if shared else case.conversation
    return f"{inputs.bound.name}{SEP}{holder}{SEP}{key}"
