"""A consumer of decisions, with filters and consumer groups."""

import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable
from math import inf
from time import monotonic
from typing import Self, get_args

from pydantic import ValidationError

from normstream.evaluators.rules.selector import glob_matcher
from normstream.schemas.decision import DecisionRecord, Verdict
from normstream.schemas.errors import NormstreamError, Unavailable, suggest
from normstream.schemas.event import KINDS
from normstream.streams.feed import USERS_GROUPS, Feed, Positions, RawRecord, Start
from normstream.streams.target import DEFAULT_PREFIX, Target

Names = str | Iterable[str] | None  # globs
_FIELDS: dict[str, Callable[[DecisionRecord], Iterable[str | None]]] = {
    "verdict": lambda record: [record.verdict],
    "kind": lambda record: [record.input.kind],
    "agent": lambda record: [record.input.agent],
    "tool": lambda record: [record.input.tool],
    "conversation": lambda record: [record.conversation],
    "rule": lambda record: [record.rule, *(finding.rule for finding in record.findings)],
    "to": lambda record: [finding.to for finding in record.findings if not finding.observed],
}
_CHOICES: dict[str, tuple[str, ...]] = {"verdict": get_args(Verdict), "kind": KINDS}
_UNSAVED_SECONDS = 60.0  # for which commits may fail

logger = logging.getLogger("normstream")


class DecisionFilter:
    """True for a record that fits every named field. `to` is a finding's supervisor."""

    def __init__(self, **wanted: Names) -> None:
        self._tests = []
        for field, names in wanted.items():
            listed = [names] if isinstance(names, str) else list(names or ())
            for name in listed:
                if field in _CHOICES and name not in _CHOICES[field]:
                    hint = suggest(name, _CHOICES[field])
                    raise NormstreamError(f"unknown {field} {name!r}; {hint}")
            if listed:
                self._tests.append((_FIELDS[field], glob_matcher(listed)))

    def __call__(self, record: DecisionRecord) -> bool:
        return all(
            any(name is not None and matches(name) for name in read(record))
            for read, matches in self._tests
        )


class Decisions:
    """`async with Decisions(...) as decisions: async for record in decisions: ...`

    The members of a `group` share the work, and go on where the group left off: a record counts
    as handled once the loop asks for the next. Without a group, it starts with new decisions.
    """

    def __init__(
        self,
        *,
        log: str | os.PathLike[str] | None = None,
        kafka: str | None = None,
        prefix: str = DEFAULT_PREFIX,
        group: str | None = None,
        start: Start | None = None,
        replays: bool = False,
        verdict: Verdict | Iterable[Verdict] | None = None,
        kind: Names = None,
        agent: Names = None,
        tool: Names = None,
        conversation: Names = None,
        rule: Names = None,
        to: Names = None,
    ) -> None:
        self._target = Target(log, kafka, prefix)
        self._group = group
        self._start: Start = start or ("latest" if group is None else "earliest")
        self._replays = replays
        self._wanted = DecisionFilter(
            verdict=verdict,
            kind=kind,
            agent=agent,
            tool=tool,
            conversation=conversation,
            rule=rule,
            to=to,
        )
        self._feed: Feed | None = None
        self._handled: Positions = {}

    async def __aenter__(self) -> Self:
        group, start = self._group and USERS_GROUPS + self._group, await self._first_start()
        self._feed = await self._target.open_feed(["decisions"], group=group, start=start)
        return self

    async def __aexit__(self, *exception: object) -> None:
        feed = self._open_feed()
        try:
            await self._commit()
        except Unavailable as failure:
            if not any(exception):
                raise
            # Raising would hide the cancellation or error that ended the block.
            logger.warning("could not save the group's progress: %s", failure)
        finally:
            self._feed = None
            await feed.close()

    async def __aiter__(self) -> AsyncIterator[DecisionRecord]:
        async for items in self._reads():
            for item in items:
                if (record := self._wanted_record(item)) is not None:
                    yield record
                self._mark_handled(item)

    async def batches(self) -> AsyncIterator[list[DecisionRecord]]:
        """Whatever has arrived, in order; an empty list each second that nothing does."""
        async for items in self._reads():
            yield [record for item in items if (record := self._wanted_record(item)) is not None]
            for item in items:
                self._mark_handled(item)

    async def _first_start(self) -> Start | Positions:
        """Where to start before the group's first commit."""
        return self._start

    async def _reads(self) -> AsyncIterator[list[RawRecord]]:
        failing_since = inf
        while True:
            try:
                await self._commit()
                failing_since = inf
            except Unavailable as failure:  # one broker's restart is enough to fail a commit
                failing_since = min(failing_since, monotonic())
                if monotonic() - failing_since > _UNSAVED_SECONDS:
                    raise
                logger.warning("will try again to save the group's progress: %s", failure)
            yield await self._open_feed().read(1.0)

    def _open_feed(self) -> Feed:
        if self._feed is None:
            raise NormstreamError("open it first: `async with Decisions(...) as decisions:`")
        return self._feed

    def _wanted_record(self, item: RawRecord) -> DecisionRecord | None:
        try:
            record = DecisionRecord.model_validate_json(item.data)
        except ValidationError:
            logger.warning("skipped what is no decision at %d:%d", item.partition, item.offset)
            return None
        return record if (self._replays or not record.replay) and self._wanted(record) else None

    def _mark_handled(self, item: RawRecord) -> None:
        self._handled[item.stream, item.partition] = item.offset + 1

    async def _commit(self) -> None:
        if self._handled and self._group is not None:
            await self._open_feed().commit(self._handled)
        self._handled = {}
