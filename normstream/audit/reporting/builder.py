"""Report builder: counts events, verdicts, findings and approvals."""

from collections.abc import Collection
from contextlib import closing
from math import inf
from typing import Any

import msgspec

from normstream.audit.backtesting.archive_order import (
    HistoryEntry,
    RecordedDecision,
    in_time_order,
    is_repeat,
    read_decision,
)
from normstream.audit.backtesting.result import Backtest
from normstream.audit.reporting.backing import BackingCounter, Matrix
from normstream.audit.reporting.call_join import CallJoin
from normstream.audit.reporting.csv import FINDING_COLUMNS, Tables, Write
from normstream.audit.verification import Verification
from normstream.engine.pending.endings import ending_of
from normstream.schemas.event import KINDS
from normstream.schemas.json_values import decode
from normstream.schemas.records import scope_text
from normstream.schemas.settings import show_duration
from normstream.sinks.archive.lines import ERASED, UNREADABLE, Line, iso
from normstream.sinks.archive.reader import Archive

EXAMPLES = 20
DYNAMICS = ("loop", "conflict", "coalition", "deadlock", "delegation")
# Hooks log a model's usage and a paused tool as results with these names. No call goes with them.
_HOOK_NOTES = ("normstream.model", "normstream.pause")
_LONGEST_CALL = 24 * 3600.0  # a result this soon after a gap may belong to a call in the gap
# Histogram buckets: the longest span in seconds, and the length of the ISO time prefix to count by.
_BUCKETS = ((180, 19), (3 * 3600, 16), (7 * 86400, 13), (inf, 10))
Counts = dict[str, int]


class Report(msgspec.Struct):
    """Every field but `first` and `last` can be summed over partitions."""

    archive: str
    first: str | None = None
    last: str | None = None
    conversations: int = 0
    events: Counts = {}  # by kind
    verdicts: Counts = {}  # final, where there is a final one
    by_agent: dict[str, Counts] = {}  # findings, by action
    by_rule: dict[str, Counts] = {}
    by_time: dict[str, Counts] = {}  # by second, minute, hour or day, to suit the span
    dynamics: dict[str, Counts] = {}  # by the kind of norm, then by agent
    backing: dict[str, Matrix] = {}  # by tenant
    approvals: dict[str, Counts] = {}  # by rule, then by how they ended
    approval_seconds: Counts = {}  # how many answers took this long, to two digits
    grants: Counts = {}  # how many were made and revoked
    calls: Counts = {}
    left_out: Counts = {}
    examples: dict[str, list[dict[str, Any]]] = {}
    verification: Verification | None = None
    backtest: Backtest | None = None
    halts: dict[str, dict[str, str]] = {}  # operators' halts and resumes, by the change's number


class _Result(msgspec.Struct, gc=False):
    reply_to: str | None = None


class _PendingEvent(msgspec.Struct, gc=False):
    """An event without a final decision yet."""

    line: Line
    held_since: float | None = None
    holder: str = ""
    counted: frozenset[str] = frozenset()  # the rules whose findings are in the report


_read_result = msgspec.json.Decoder(_Result).decode


def build_report(
    archive: Archive,
    tables: Tables,
    *,
    partitions: Collection[int] | None = None,
    since: float = 0.0,
    until: float = inf,
    replays: bool = False,
) -> Report:
    """Writes every finding and every discrepancy to the tables as it counts."""
    with closing(CallJoin()) as join:
        builder = _ReportBuilder(archive, join, tables.findings, since, until, replays)
        for entry in in_time_order(archive, partitions, since and since - _LONGEST_CALL):
            builder.add(entry)
        return builder.finish(tables.calls)


class _ReportBuilder:
    def __init__(
        self,
        archive: Archive,
        join: CallJoin,
        write: Write,
        since: float,
        until: float,
        replays: bool,
    ) -> None:
        self._report = Report(archive.store.url)
        self._join, self._write, self._backing = join, write, BackingCounter()
        self._since, self._until, self._replays = since, until, replays
        self._pending: dict[tuple[int, int | None], _PendingEvent] = {}
        self._uses = {name: each.norms for name, each in archive.policies.items()}
        self._gap_until = archive.missing_until and archive.missing_until + _LONGEST_CALL
        times = [time for part in archive.parts.values() for time in (part.start, part.end)]
        span = min(max(times, default=0), until) - max(min(times, default=0), since)
        self._bucket = next(length for longest, length in _BUCKETS if span <= longest)

    def add(self, entry: HistoryEntry) -> None:
        line, report = entry.line, self._report
        if line.replay is not None and not self._replays:
            self._leave_out(line, "replayed" if line.kind in KINDS else None)
        elif line.kind in KINDS and (entry.decisions or not entry.rejected):
            self._pending[line.log_partition, line.log_offset] = _PendingEvent(line)
            if line.kind == "tool_result":
                call = _read_result(line.record).reply_to
                if call is not None or line.tool not in _HOOK_NOTES:
                    self._join.result(line, call)
        elif line.kind == "cancel":
            self._join.cancel(line)
        elif line.authentic is False:
            self._leave_out(line, "forged")
        elif line.kind in (UNREADABLE, ERASED):
            self._leave_out(line, line.kind)
        elif line.kind in ("vote", "revoke") and not entry.rejected and self._is_wanted(line):
            self._grant(line)
        elif line.kind == "control":
            self._backing.add_control(line)
            if not entry.rejected and self._is_wanted(line):
                self._control(line)
        for decided in entry.decisions:
            decision = read_decision(decided.record)
            if decision.repeat:
                self._join.repeat(decided)
            if waiting := self._pending.get((decided.log_partition, decided.event_offset)):
                self._decided(waiting, decided, decision)
            elif line.kind == "answer" and decided.event_offset == line.log_offset:
                self._follow_up(decided, decision)
        if self._since <= line.epoch < self._until:
            report.first, report.last = report.first or line.time, line.time

    def finish(self, write: Write) -> Report:
        report = self._report
        for waiting in list(self._pending.values()):
            if waiting.held_since is None:
                self._leave_out(waiting.line, "undecided")
            else:
                self._close(waiting, "pending", None, f"held by {waiting.holder}")
                if self._is_wanted(waiting.line):
                    _add(report.approvals.setdefault(waiting.holder, {}), "open")
        report.conversations = self._join.conversations()
        report.backing = self._backing.matrices()
        since, until = iso(self._since), iso(self._until) if self._until < inf else "~"
        for kind, found in self._join.discrepancies():
            if not since <= found.time < until:
                continue
            if kind == "ran_with_no_decision" and found.time < iso(self._gap_until):
                _add(report.left_out, "results whose call may have expired")
                continue
            _add(report.calls, kind)
            self._example(kind, found._asdict())
            write((kind, *found))
        return report

    def _is_wanted(self, line: Line) -> bool:
        return self._since <= line.epoch < self._until

    def _leave_out(self, line: Line, why: str | None) -> None:
        if why and self._is_wanted(line):
            _add(self._report.left_out, why)

    def _control(self, line: Line) -> None:
        control = decode(line.record)
        change = control["change"]
        if change["do"] in ("halt", "resume"):
            scope = scope_text(*map(change.get, ("conversation", "agent", "tenant")))
            order = {"time": line.time, "do": change["do"], "scope": scope}
            order |= {"by": control["by"], "note": change["note"]}
            # Every partition takes the same change.
            self._report.halts.setdefault(str(control["number"]), order)

    def _decided(self, waiting: _PendingEvent, decided: Line, decision: RecordedDecision) -> None:
        line = waiting.line
        if is_repeat(decision):
            del self._pending[line.log_partition, line.log_offset]
            self._leave_out(line, "repeated")
            return
        stoppers = [f for f in decision.findings if f.action in ("approve", "block", "halt")]
        if decision.findings and self._is_wanted(line):
            self._findings(waiting, decision)
        if decision.verdict == "pending" and line.replay is None:
            if waiting.held_since is None:
                waiting.held_since = decided.epoch
                waiting.holder = next((f.rule for f in stoppers if not f.observed), "")
            return
        if waiting.held_since is not None and self._is_wanted(line):
            self._answered(waiting, decided.epoch - waiting.held_since, decision)
        elif decision.signoffs and decision.verdict == "allow" and self._is_wanted(line):
            holder = next((f.rule for f in stoppers if not f.observed), "")
            _add(self._report.approvals.setdefault(holder, {}), "granted")
        detail = ""
        if decision.verdict != "allow":
            held = decision.verdict == "pending"
            causes = (f for f in stoppers if not f.observed and (held or f.action != "approve"))
            detail = f"{'held' if held else 'blocked'} by {', '.join(f.rule for f in causes)}"
        elif waiting.held_since is not None:
            detail = f"it ran while held by {waiting.holder}"
        cleared = line.log_offset if waiting.held_since is None else decided.decided_at
        self._close(
            waiting, decision.verdict, cleared if decision.verdict == "allow" else None, detail
        )

    def _follow_up(self, decided: Line, decision: RecordedDecision) -> None:
        """Findings across conversations have a decision of their own, and no event on the log."""
        if self._is_wanted(decided) and (decided.replay is None or self._replays):
            self._findings(_PendingEvent(decided), decision)

    def _close(
        self, waiting: _PendingEvent, verdict: str, cleared_at: int | None, detail: str
    ) -> None:
        line, report = waiting.line, self._report
        del self._pending[line.log_partition, line.log_offset]
        if line.kind == "tool_call":
            self._join.call(line, cleared_at, detail)
        if self._is_wanted(line):
            _add(report.events, line.kind)
            _add(report.verdicts, verdict)
            self._join.note_conversation(line)
            if verdict == "allow":
                self._backing.add(line)

    def _findings(self, waiting: _PendingEvent, decision: RecordedDecision) -> None:
        line, report = waiting.line, self._report
        for finding in decision.findings:
            if (
                finding.action == "allow"
                or finding.rule == "approval"
                or finding.rule in waiting.counted
            ):
                continue
            action = f"would {finding.action}" if finding.observed else finding.action
            _add(report.by_agent.setdefault(line.agent or "", {}), action)
            _add(report.by_rule.setdefault(finding.rule, {}), action)
            _add(report.by_time.setdefault(line.time[: self._bucket], {}), action)
            about = (line.time, line.conversation, line.event, line.agent, line.tool)
            self._write(row := (*about, finding.rule, action, finding.reason, line.tenant or ""))
            if action == "halt":
                self._example(action, dict(zip(FINDING_COLUMNS, row, strict=True)))
            use = self._uses.get(decision.policy, {}).get(finding.rule, ("",))[0]
            if use in DYNAMICS:
                _add(report.dynamics.setdefault(use, {}), line.agent or "")
                self._example(use, dict(zip(FINDING_COLUMNS, row, strict=True)))
        waiting.counted |= {finding.rule for finding in decision.findings}

    def _answered(self, waiting: _PendingEvent, seconds: float, decision: RecordedDecision) -> None:
        answers = [signoff.approve for signoff in decision.signoffs]
        ending = ending_of(answers, {finding.rule for finding in decision.findings})
        _add(self._report.approvals.setdefault(waiting.holder, {}), ending)
        if ending in ("approved", "denied"):
            _add(self._report.approval_seconds, str(float(f"{seconds:.2g}")))

    def _grant(self, line: Line) -> None:
        record = decode(line.record)
        if not (grant := record.get("grant")):
            return
        if line.kind == "revoke":
            what = f"revoked {grant}"
        else:
            lasts = f" for {show_duration(record['lasts'])}" if "lasts" in record else ""
            what = f"granted the same {grant}{lasts}, with request {record['approval']}"
        _add(self._report.grants, "revoked" if line.kind == "revoke" else "made")
        said = {"time": line.time, "by": record["by"], "what": what, "note": record["note"]}
        self._example("grants", said)

    def _example(self, topic: str, row: dict[str, Any]) -> None:
        rows = self._report.examples.setdefault(topic, [])
        if len(rows) < EXAMPLES:
            rows.append(row)


def _add(counts: Counts, name: str) -> None:
    counts[name] = counts.get(name, 0) + 1
