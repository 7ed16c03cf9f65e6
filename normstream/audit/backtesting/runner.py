"""Backtest: replays an archive's history under another policy, and compares the verdicts."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import closing
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from normstream.audit.backtesting.archive_order import (
    HistoryEntry,
    RecordedDecision,
    in_time_order,
    is_repeat,
    partitions_of,
    read_decision,
)
from normstream.audit.backtesting.case import UNCERTAIN_HISTORY, BoundedVerdict, Case, verdict_in
from normstream.audit.backtesting.divergence import BucketFlags, Divergence
from normstream.audit.backtesting.journal import END, Journal, Peers
from normstream.audit.backtesting.lists import is_in_doubt, values_of
from normstream.audit.backtesting.observed_halts import ObservedHalts
from normstream.audit.backtesting.read_ahead import ReadAhead
from normstream.audit.backtesting.result import ResultBuilder
from normstream.audit.backtesting.verdict_bounds import VerdictBounds
from normstream.engine import access
from normstream.engine.aggregation import is_follow_up
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.engine.engine import Engine
from normstream.engine.io import DecisionOutput, LogEntry, Outgoing, Output, route
from normstream.engine.state import quotas
from normstream.engine.state.partition_state import SEP
from normstream.evaluators.named_list import NamedList
from normstream.schemas import records
from normstream.schemas.decision import Finding
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import KINDS
from normstream.schemas.json_values import decode
from normstream.schemas.records import Answer, Question, Record, Reserve
from normstream.schemas.wire import read_record
from normstream.sinks.archive.lines import ERASED, Line
from normstream.sinks.archive.reader import Archive
from normstream.streams.spill_store import SpillStore

if TYPE_CHECKING:
    from normstream.judges.dispatcher import Handler

_MEMORY_BYTES = 64 << 20  # bytes of memory for the engines' state
_EVICT_EVERY = 1024  # records
_ANSWER_TIMEOUT = 120.0  # seconds for a model's answer, since no agent waits for it
_CUT_SHORT = ("cancelled", "overloaded", "state-full")
_FOLLOW_UPS = ("claim", "cancel", "watch")
_CROWDED = (
    "the policy's retention.max_entries or max_waiting may be reached, and those count all "
    "conversations together"
)
_NOBODY_ASKED = Finding(rule="approval", action="block", reason="nobody was asked at the time")


class Scope(NamedTuple):
    """Which part of an archive is compared."""

    partitions: Collection[int] | None = None
    replays: bool = False
    since: float = 0.0
    until: float = inf


class ShardFailed(Exception):
    """The shards can't give the result that a single process would."""


class Backtester:
    """With `peers`, it decides only the conversations of its own shard."""

    _line: Line  # the record that is being replayed; it gives the engines their offset and time

    def __init__(
        self,
        policy: CompiledPolicy,
        archive: Archive,
        scope: Scope,
        lists: Collection[NamedList],
        peers: Peers | None = None,
        run_models: bool = False,
        handlers: Mapping[str, "Handler"] | None = None,
    ) -> None:
        self._scope = scope
        self._shard, self._shards = (peers.index, peers.count) if peers else (0, 1)
        numbers = partitions_of(archive) if scope.partitions is None else scope.partitions
        lean = policy.verdicts_only(redacted=archive.is_redacted)
        self._lists = list(policy.used_lists)
        self._engines = {
            n: _replay_engine(n, lean, _MEMORY_BYTES // len(numbers), lists) for n in numbers
        }
        self._ledger = _replay_engine(0, lean, _MEMORY_BYTES // 4)
        history = in_time_order(archive, scope.partitions)
        self._history = ReadAhead(history, self._shard, self._shards)
        self._journal = Journal(self._apply_shared, peers, self._history.fill)
        self._turn, self._is_common_turn = 0, False
        self._divergence = Divergence(archive.missing_until, policy.lifetime, self._journal)
        self._bounds = VerdictBounds(policy, archive.policies, self._divergence)
        self._cases: dict[tuple[int, int | None], Case] = {}  # by the event's place
        self._open: set[str] = set()
        self._observed_halts = ObservedHalts()
        self._results = ResultBuilder(policy.hash, scope.since, scope.until)
        self._loop = asyncio.Runner()
        self._answerer = None
        if run_models:
            from normstream.judges.dispatcher import Answerer

            self._answerer = Answerer(handlers)
            self._loop.run(self._answerer.warm(policy.policy, policy.asks))

    def run(self) -> ResultBuilder:
        journal = self._journal
        with closing(self._loop):
            for count, entry in enumerate(self._history):
                self._replay(entry)
                if not count % _EVICT_EVERY:
                    self._divergence.evictor.evict()
                    journal.begin(self._turn)
                    journal.settle()
            journal.begin(END)
            journal.catch_up()
            if self._answerer is not None:
                self._loop.run(self._answerer.close())
        for case in self._cases.values():
            if case.held is not None:
                self._results.add(case, "pending", case.held)
            else:
                self._results.leave_out(case.line, "undecided")
        return self._results

    def _replay(self, entry: HistoryEntry) -> None:
        """The record has the first turn. A reply to a case and each decision have one more."""
        line = self._line = entry.line
        engine, begin, turn = self._engines[line.log_partition], self._journal.begin, self._turn
        self._turn += 2 + len(entry.decisions)
        is_sound = not entry.rejected and line.authentic is not False
        begin(turn)
        self._is_common_turn = True  # since any shard's events may time out now
        if line.kind in KINDS:
            if entry.is_own:
                self._replay_event(engine, entry)
        elif line.kind == ERASED:
            self._divergence.erased_at = line.epoch
            if not self._shard:
                self._results.leave_out(line, "erased")
        elif is_sound:
            self._replay_record(engine, line, entry.is_own)
        if engine.offset != line.log_offset:  # so that log time is the same in every shard
            self._route(engine.advance(line.log_offset, line.epoch))
        self._is_common_turn = False
        if not (cases := self._cases):
            return
        if line.kind in ("answer", "reserve") and is_sound:
            begin(turn + 1)
            self._recorded_reply(line)
        turn += 1
        for decided in entry.decisions:
            turn += 1
            if case := cases.get((decided.log_partition, decided.event_offset)):
                begin(turn)
                self._compare(case, read_decision(decided.record))

    def _replay_event(self, engine: Engine, entry: HistoryEntry) -> None:
        line, event = entry.line, entry.event
        own = entry.decisions  # these may include other events' timeouts
        if len(own) != 1 or own[0].event_offset != line.log_offset:
            own = [each for each in own if each.event_offset == line.log_offset]
        if line.replay is not None and not self._scope.replays:
            self._results.leave_out(line, "replayed")
            return
        if event is None or (entry.rejected and not own):
            self._results.leave_out(line, "unreadable")
            return
        if self._lists and is_in_doubt(engine.lists, self._lists, values_of(event)):
            line.redacted = True  # the archive lacks something that its verdict may depend on
        # No policy was asked, and nothing changed.
        if own and own[0].verdict == "block" and _was_denied_access(own[0].record):
            self._results.leave_out(line, "unauthorized")
            return
        conversation = engine.conversation_key(line.replay, event)
        key = f"{conversation}{SEP}{event.id}"
        suspect = own and ('"repeat"' in own[0].record or "reused-id" in own[0].record)
        if is_repeat(read_decision(own[0].record)) if suspect else not own and key in self._open:
            self._results.leave_out(line, "repeated")
            if not engine.knows(key):
                return
        else:
            case = Case(line, event, engine, conversation, key, line.purpose == "observe")
            self._cases[line.log_partition, line.log_offset] = case
            self._open.add(key)
        self._apply(engine, event, entry.data)

    def _replay_record(self, engine: Engine, line: Line, is_own: bool) -> None:
        """Replays a record that is not an event, adapted to the new policy."""
        if line.kind == "list_part":
            if (part := records.ListPart.model_validate_json(line.record)).name in self._lists:
                self._apply(engine, part)
        elif line.kind == "control":
            change = decode(line.record)["change"]
            if change["do"] == "policy" and "lists" in change:
                change = {"do": "lists", "lists": change["lists"]}
            if change["do"] != "policy":
                self._apply(engine, records.Control(number=engine.control + 1, change=change))
        elif line.kind in ("vote", "revoke") or (line.kind in _FOLLOW_UPS and is_own):
            try:
                record = read_record(line.record.encode(), "")[0]
            except InvalidRecord:
                return
            if isinstance(record, records.Claim):
                record = record.model_copy(update={"digest": None})  # the event is redacted
            self._apply(engine, record)
            if isinstance(record, records.Vote) and record.grant:
                # If this policy permits no such grant, the person's answer still counts.
                self._apply(engine, record.model_copy(update={"grant": None}))

    def _recorded_reply(self, line: Line) -> None:
        plain = decode(line.record)
        if (case := self._case_of(plain["question"])) is None:
            return
        # The ledger is asked again, but at the moments when it was asked, so that races repeat.
        if case.reserve is not None and case.reserve.question == plain["question"]:
            self._reserve(case)
            if line.kind == "answer":
                self._apply_ledger_answers(case)
        elif line.kind == "answer" and plain["question"] in case.questions:
            del case.questions[plain["question"]]
            self._apply(case.engine, Answer(**plain))

    def _reserve(self, case: Case) -> None:
        if case.reserve is not None and case.reserved is None:
            self._journal.write(_entry(self._line, case.reserve))
            case.reserved = self._journal.catch_up()

    def _apply_ledger_answers(self, case: Case) -> None:
        asked, answers = case.reserve, case.reserved
        case.reserve = case.reserved = None
        if asked and not (answers and case.engine.is_pending(case.key)):
            case.unanswered += (ask.norm for ask in asked.asks)
        for answer in answers or ():
            self._apply(case.engine, answer)

    def _answer_open_questions(self, case: Case) -> None:
        """Answers the open questions. The live engine has decided, so it never asked them."""
        while case.questions or case.reserve is not None:
            questions, case.questions = list(case.questions.values()), {}
            answers = self._ask(questions) if case.engine.is_pending(case.key) else {}
            for question in questions:
                answer = answers.get(question.id)
                if answer is None or answer.error is not None:
                    case.unanswered.append(question.rule)
                    answer = _placeholder(question)
                self._apply(case.engine, answer)
            if not questions:
                self._reserve(case)
                self._apply_ledger_answers(case)

    def _ask(self, questions: list[Question]) -> dict[str, Answer]:
        answerer = self._answerer
        if answerer is None or not questions:
            return {}

        async def ask_all() -> list[Answer]:
            return await asyncio.gather(
                *(answerer.answer(each, _ANSWER_TIMEOUT) for each in questions)
            )

        return {answer.question: answer for answer in self._loop.run(ask_all())}

    def _compare(self, case: Case, old: RecordedDecision) -> None:
        if case.questions or case.reserve is not None:
            self._answer_open_questions(case)
        was = verdict_in(old, case.observing)
        new = case.decisions[-1] if case.decisions else None
        if old.findings and any(finding.rule in _CUT_SHORT for finding in old.findings):
            self._results.leave_out(case.line, "undecided")
            self._bounds.note(case, uncertain=new is None or new.verdict != was, changed=False)
        elif new is None or is_repeat(new):
            self._bounds.note(case, uncertain=True, changed=False)
            self._results.add(case, was, BoundedVerdict(None, "reused-id", UNCERTAIN_HISTORY))
        elif case.held is not None and old.verdict == "pending":
            return  # it needs further approvals
        else:
            bounded = self._bounds.evaluate(case, old)
            if old.verdict == bounded.verdict == new.verdict == "pending" and not case.line.replay:
                case.held = bounded
                return
            if case.observing:
                self._results.add(case, *self._observed_halts.apply(case, old, was, bounded))
            else:
                self._results.add(case, was, bounded, old)
        del self._cases[case.line.log_partition, case.line.log_offset]
        self._open.discard(case.key)
        if new is None or new.verdict == "pending":
            self._route(case.engine.refuse_pending(case.key, _NOBODY_ASKED))

    def _apply(self, engine: Engine, record: Record, data: bytes = b"") -> None:
        self._route(engine.apply(_entry(self._line, record, data)))
        if self._shards > 1 and engine.fill * self._shards >= quotas.FIRST_FILL:
            raise ShardFailed(_CROWDED)

    def _route(self, outputs: list[Output]) -> None:
        if len(outputs) == 1 and type(outputs[0]) is DecisionOutput:  # the usual case
            self._on_decision(outputs[0])
        elif outputs:
            route(
                outputs,
                on_decision=self._on_decision,
                on_question=self._on_question,
                on_outgoing=self._on_outgoing,
            )

    def _on_decision(self, output: DecisionOutput) -> None:
        if case := self._cases.get((output.partition, output.entry.offset)):
            case.decisions.append(output.decision)

    def _on_question(self, question: Question) -> None:
        if case := self._case_of(question.id):
            case.questions[question.id] = question

    def _on_outgoing(self, record: Outgoing) -> None:
        if isinstance(record, Reserve) and record.answer and record.conversation is None:
            if case := self._case_of(record.question):
                case.reserve, case.reserved = record, None
        elif not isinstance(record, Answer):
            order = record.question if self._is_common_turn else ""
            self._journal.write(_entry(self._line, record), order)

    def _apply_shared(self, change: LogEntry | BucketFlags) -> list[Answer]:
        """Applies any shard's change to this one's copy, and returns the ledger's answers."""
        if isinstance(change, BucketFlags):
            self._divergence.apply(change)
            return []
        answers = [output for output in self._ledger.apply(change) if isinstance(output, Answer)]
        if not self._shard:
            for answer in filter(is_follow_up, answers):
                self._results.add_follow_up(change.time, answer)
        return answers

    def _case_of(self, question: str) -> Case | None:
        partition, offset, *_ = [*question.split("-"), ""]
        is_ours = partition.isdecimal() and offset.isdecimal()
        return self._cases.get((int(partition), int(offset))) if is_ours else None


def _was_denied_access(record: str) -> bool:
    decision = read_decision(record)
    rules = [finding.rule for finding in decision.findings]
    return bool(rules) and not decision.rule and set(rules) <= access.RULES


def _replay_engine(
    partition: int, policy: CompiledPolicy, memory_bytes: int, lists: Collection[NamedList] = ()
) -> Engine:
    return Engine(partition, policy=policy, lists=lists, spill=SpillStore(lambda: memory_bytes))


def _entry(line: Line, record: Record, data: bytes = b"") -> LogEntry:
    purpose = line.purpose or "check"
    return LogEntry(
        line.log_offset, line.epoch, record, data, purpose, line.caller, line.replay, True
    )


def _placeholder(question: Question) -> Answer:
    """An answer that lets the engine go on. The norm's outcome then counts as unknown."""
    if question.kind == "judge":
        return Answer(question=question.id, value={"violated": False, "reason": ""})
    return Answer(question=question.id, error="it was never asked")
