"""HTML report: one file, with no scripts and nothing to fetch."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from html import escape
from importlib.resources import files
from itertools import accumulate
from typing import Any

from normstream.audit.backtesting.result import Backtest, Change
from normstream.audit.reporting.backing import Matrix
from normstream.audit.reporting.builder import DYNAMICS, Counts, Report
from normstream.audit.verification import Verification

CALLS = {
    "ran_though_blocked": "ran though blocked or held",
    "ran_with_no_decision": "ran with no decision",
    "never_reported": "allowed and never reported",
}
_ROWS = 15
_MOST_COLUMNS = 400
_MOST_MATRICES, _MOST_AGENTS = 5, 40
_TONES = ("halt", "block", "approve", "escalate", "warn", "mask", "log", "would")
_STEPS = {19: ("second", 1), 16: ("minute", 60), 13: ("hour", 3600), 10: ("day", 86400)}
_WAITS = ((10, "10 s"), (60, "1 min"), (600, "10 min"), (3600, "1 h"), (86400, "1 day"))
_ENDINGS = ("approved", "granted", "denied", "expired", "withdrawn", "open")


class Html(str):
    """Markup. Every other string is escaped."""


def tag(name: str, *children: object, **attributes: object) -> Html:
    pairs = "".join(f' {k.rstrip("_")}="{escape(str(v))}"' for k, v in attributes.items())
    return Html(f"<{name}{pairs}>{''.join(map(_markup, children))}</{name}>")


def _markup(child: object) -> str:
    if isinstance(child, Html):
        return child
    if isinstance(child, int):
        return f"{child:,}"
    return "" if child is None else escape(str(child))


def render(report: Report) -> str:
    span = (
        f"{_show_time(report.first)} to {_show_time(report.last)} UTC"
        if report.first
        else "No records"
    )
    left_out = ", ".join(f"{count:,} {why}" for why, count in report.left_out.items())
    body = tag(
        "main",
        tag("h1", "Audit report"),
        tag("p", report.archive, " · ", span, class_="quiet"),
        None if report.verification is None else _integrity(report.verification),
        _figures(
            ("events", sum(report.events.values())),
            ("conversations", report.conversations),
            ("allowed", report.verdicts.get("allow", 0)),
            ("blocked", report.verdicts.get("block", 0)),
            ("still held", report.verdicts.get("pending", 0)),
        ),
        tag("p", f"Not counted: {left_out}.", class_="quiet") if left_out else None,
        *_findings(report),
        *_calls(report),
        *_dynamics(report),
        *_backing(report.backing),
        *_approvals(report),
        *_halts(report),
        *_grants(report),
        *(_backtest(report.backtest) if report.backtest else ()),
    )
    style = Html(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>normstream audit report</title>{tag('style', style)}</head>"
        f"{tag('body', body)}</html>\n"
    )


def _integrity(checked: Verification) -> Html:
    head = "The archive is not verified"
    if checked.ok:
        head = f"Verified: {checked.records:,} records, signed and anchored"
    lines = [
        *checked.faults,
        *checked.unchecked,
        *checked.lost,
        *checked.operations,
        *checked.notes,
    ]
    items = (tag("li", line) for line in lines[: 2 * _ROWS])
    tone = "good" if checked.ok else "bad"
    return tag("div", tag("strong", head), tag("ul", *items) if lines else None, class_=tone)


def _findings(report: Report) -> list[Html]:
    if not report.by_rule:
        return [tag("h2", "Violations"), tag("p", "No rule or norm objected to anything.")]
    used = {_tone(action) for counts in report.by_rule.values() for action in counts}
    legend = (
        tag("span", tag("i", class_=tone), "observed only" if tone == "would" else tone)
        for tone in _TONES
        if tone in used
    )
    return [
        tag("h2", "Violations"),
        tag("p", *legend, class_="legend"),
        *_timeline(report.by_time),
        tag(
            "div",
            _bars("By rule", report.by_rule),
            _bars("By agent", report.by_agent),
            class_="two",
        ),
    ]


def _timeline(by_time: Mapping[str, Counts]) -> list[Html]:
    first, last = min(by_time), max(by_time)
    unit, seconds = _STEPS[len(first)]
    start, end = (datetime.fromisoformat(time) for time in (first, last))
    steps = int((end - start).total_seconds() // seconds) + 1
    times = sorted(by_time)
    if steps <= _MOST_COLUMNS:
        every = (start + timedelta(seconds=step * seconds) for step in range(steps))
        times = [time.isoformat()[: len(first)] for time in every]
    peak = max(sum(counts.values()) for counts in by_time.values())
    columns = (
        tag("div", *_pieces(by_time.get(time, {}), peak, "height"), title=_show_time(time))
        for time in times
    )
    return [
        tag("h3", f"By {unit} (at most {peak:,})"),
        tag("div", *columns, class_="columns"),
        tag(
            "p", *(tag("span", _show_time(t)) for t in dict.fromkeys((first, last))), class_="axis"
        ),
    ]


def _bars(title: str, rows: Mapping[str, Counts], *, ranked: bool = True) -> Html:
    totals = {name: sum(counts.values()) for name, counts in rows.items()}
    names = sorted(totals, key=lambda name: -totals[name]) if ranked else list(totals)
    peak = max(totals.values()) or 1
    cells = [
        cell
        for name in names[:_ROWS]
        for cell in (
            tag("span", name, title=name),
            tag("div", *_pieces(rows[name], peak, "width")),
            tag("b", totals[name]),
        )
    ]
    more = f"and {len(names) - _ROWS:,} more in report.json" if len(names) > _ROWS else None
    return tag(
        "section",
        tag("h3", title),
        tag("div", *cells, class_="bars"),
        more and tag("p", more, class_="quiet"),
    )


def _pieces(counts: Counts, peak: int, side: str) -> Iterable[Html]:
    for action in sorted(counts, key=lambda action: _TONES.index(_tone(action))):
        if count := counts[action]:
            size = f"{side}:{100 * count / peak:.2f}%"
            yield tag("i", class_=_tone(action), style=size, title=f"{action}: {count:,}")


def _tone(action: str) -> str:
    return next((tone for tone in _TONES if action.startswith(tone)), "log")


def _calls(report: Report) -> list[Html]:
    parts = [
        tag("h2", "Decisions against results"),
        _figures(*((words, report.calls.get(kind, 0)) for kind, words in CALLS.items())),
    ]
    for kind, words in CALLS.items():
        if rows := report.examples.get(kind):
            columns = ["time", "conversation", "call", "agent", "tool"]
            columns += ["detail"] if kind == "ran_though_blocked" else []
            parts += _examples(words, rows, report.calls[kind], columns, "calls.csv")
    return parts


def _dynamics(report: Report) -> list[Html]:
    parts = [tag("h2", "Loops, conflicts and coalitions")]
    for use in DYNAMICS:
        if agents := report.dynamics.get(use):
            columns = ("time", "conversation", "agent", "action", "reason")
            total = sum(agents.values())
            parts += _examples(use, report.examples[use], total, columns, "findings.csv")
    return parts if parts[1:] else [*parts, tag("p", "No norm of these kinds objected.")]


def _backing(matrices: Mapping[str, Matrix]) -> list[Html]:
    if not matrices:
        return []
    shares = ((1.0, "always for"), (0.5, "half and half"), (0.0, "always against"))
    legend = (tag("span", tag("i", style=_share_colour(share)), words) for share, words in shares)
    parts = [
        tag("h2", "Who backs whom"),
        tag(
            "p",
            "Each row is one agent's votes and stances on the others, over all conversations. "
            "A larger dot is more of them. Backing alone is not evidence of collusion.",
            class_="quiet",
        ),
        tag("p", *legend, class_="legend"),
    ]
    tenants = sorted(matrices, key=lambda tenant: -len(matrices[tenant]))
    for tenant in tenants[:_MOST_MATRICES]:
        if tenants != [""]:
            parts.append(tag("h3", f"Tenant {tenant}" if tenant else "No tenant"))
        parts += _matrix(matrices[tenant])
    return parts + _left_to_json(len(tenants) - _MOST_MATRICES, "tenants")


def _matrix(matrix: Matrix) -> list[Html]:
    totals = {(a, b): sum(n.values()) for a, row in matrix.items() for b, n in row.items()}
    activity: Counter[str] = Counter()
    for pair, total in totals.items():
        activity.update(dict.fromkeys(pair, total))
    names = sorted(name for name, _ in activity.most_common(_MOST_AGENTS))
    peak = max(totals.values())

    def cell(voter: str, other: str) -> Html:
        if not (total := totals.get((voter, other))):
            return tag("td")
        backed, size = matrix[voter][other]["for"], max(1.4 * (total / peak) ** 0.5, 0.35)
        style = f"{_share_colour(backed / total)};width:{size:.2f}rem;height:{size:.2f}rem"
        title = f"{voter} backed {other} {backed:,} of {total:,} times"
        return tag("td", tag("i", style=style), title=title)

    def heading(name: str, scope: str) -> Html:
        return tag("th", tag("span", name), title=name, scope=scope)

    head = tag("tr", tag("td"), *(heading(name, "col") for name in names))
    rows = (
        tag("tr", heading(a, "row"), *(cell(a, b) for b in names)) for a in names if a in matrix
    )
    table = tag("div", tag("table", head, *rows, class_="matrix"), class_="scroll")
    return [table, *_left_to_json(len(activity) - len(names), "agents")]


def _share_colour(share: float) -> str:
    """From orange through grey to blue, which colour-blind readers can tell apart too."""
    end = "#1565c0" if share > 0.5 else "#d9590a"
    return f"background:color-mix(in oklab,{end} {400 * (share - 0.5) ** 2:.0f}%,#b4bac2)"


def _left_to_json(count: int, what: str) -> list[Html]:
    words = f"and {count:,} more {what} in report.json"
    return [tag("p", words, class_="quiet")] if count > 0 else []


def _examples(
    title: str, rows: Sequence[Mapping[str, Any]], total: int, columns: Sequence[str], file: str
) -> list[Html]:
    if any(row.get("tenant") for row in rows[:5]):
        columns = [columns[0], "tenant", *columns[1:]]
    shown = [[_show_time(r[c]) if c == "time" else r[c] for c in columns] for r in rows[:5]]
    part = f"first {len(shown)} of {total:,}; all are in {file}" if total > len(shown) else total
    return [tag("h3", title.capitalize(), " ", tag("small", part)), _table(columns, shown)]


def _approvals(report: Report) -> list[Html]:
    if not report.approvals:
        return [tag("h2", "Approvals"), tag("p", "Nothing was held for a person.")]
    rows = (
        [rule, *(ended.get(e, 0) for e in _ENDINGS)] for rule, ended in report.approvals.items()
    )
    parts = [tag("h2", "Approvals"), _table(("rule", *_ENDINGS), rows)]
    delays = sorted((float(seconds), count) for seconds, count in report.approval_seconds.items())
    if delays:
        waits = {f"under {words}": {"approve": 0} for _, words in _WAITS} | {
            "longer": {"approve": 0}
        }
        for seconds, count in delays:
            name = next((f"under {words}" for most, words in _WAITS if seconds < most), "longer")
            waits[name]["approve"] += count
        ranks = list(accumulate(count for _, count in delays))

        def at(share: float) -> str:
            return _show_seconds(
                next(s for (s, _), r in zip(delays, ranks, strict=True) if r >= share * ranks[-1])
            )

        title = f"Time to an answer: median {at(0.5)}, 95th percentile {at(0.95)}, longest {at(1)}"
        parts.append(_bars(title, waits, ranked=False))
    return parts


def _grants(report: Report) -> list[Html]:
    if not (rows := report.examples.get("grants")):
        return []
    columns, rest = ("time", "by", "what", "note"), "the archive, as votes and revokes"
    return _examples("grants", rows, sum(report.grants.values()), columns, rest)


def _halts(report: Report) -> list[Html]:
    parts = [tag("h2", "Halts and resumes")]
    if orders := sorted(report.halts.values(), key=lambda order: order["time"]):
        rows = (
            [_show_time(order["time"]), order["do"], order["scope"], order["by"], order["note"]]
            for order in orders
        )
        parts.append(_table(("time", "action", "scope", "by", "reason"), rows))
    if by_rules := report.examples.get("halt"):
        total = sum(counts.get("halt", 0) for counts in report.by_rule.values())
        columns = ("time", "conversation", "rule", "reason")
        parts += _examples("halts by rules", by_rules, total, columns, "findings.csv")
    return parts if parts[1:] else [*parts, tag("p", "Nothing was halted or resumed.")]


def _backtest(tested: Backtest) -> list[Html]:
    def rows(changes: list[Change]) -> Iterable[list[object]]:
        for change in changes[: 2 * _ROWS]:
            example = change.examples[0]
            sample = f"{example.event} in {example.place}: {example.reason or change.why}"
            verdicts = f"{change.was} → {change.now or 'unknown'}"
            yield [change.rule, verdicts, change.count, change.counterfactual, sample]

    columns = ("rule", "verdict", "events", "counterfactual", "example")
    groups = [*rows(tested.changes), *rows(tested.unknowns)]
    return [
        tag("h2", f"Backtest of policy {tested.policy}{tested.period}"),
        _figures(
            ("unchanged", tested.same), ("changed", tested.changed), ("unknown", tested.unknown)
        ),
        _table(columns, groups) if groups else Html(),
        *(
            tag("p", tag("b", f"Would find ({found.rule}, {found.place}): "), found.reason)
            for found in tested.across_conversations[:_ROWS]
        ),
    ]


def _figures(*figures: tuple[str, int]) -> Html:
    cards = (tag("div", tag("b", number), words) for words, number in figures)
    return tag("div", *cards, class_="figures")


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    head = tag("tr", *(tag("th", column) for column in columns))
    body = (
        tag("tr", *(tag("td", cell, class_=name) for name, cell in zip(columns, row, strict=True)))
        for row in rows
    )
    return tag("div", tag("table", head, *body), class_="scroll")


def _show_time(time: str | None) -> str:
    text = (time or "")[:19].replace("T", " ")
    return f"{text}:00" if len(text) == len("2027-01-31 09") else text


def _show_seconds(seconds: float) -> str:
    if seconds < 1:
        return "under 1 s"
    unit, size = ("s", 1) if seconds < 120 else ("min", 60) if seconds < 7200 else ("h", 3600)
    return f"{seconds / size:.3g} {unit}"
