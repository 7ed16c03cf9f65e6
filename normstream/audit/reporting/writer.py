"""Report writer: runs a whole audit and writes its files to a folder."""

from math import inf
from pathlib import Path

import msgspec

from normstream.audit.backtesting.parallel import backtest
from normstream.audit.reporting.builder import Report, build_report
from normstream.audit.reporting.csv import csv_tables
from normstream.audit.reporting.html import render
from normstream.audit.verification import verify
from normstream.sinks.archive.errors import ArchiveError
from normstream.sinks.archive.reader import Archive
from normstream.sinks.archive.stores import Location, is_s3
from normstream.streams.policy_source import PolicySource


def report(
    location: Location,
    folder: Location,
    *,
    anchor: Location | None = None,
    accept_gaps: bool = False,
    policy: PolicySource | None = None,
    since: float = 0.0,
    until: float = inf,
    replays: bool = False,
) -> Report:
    """Writes report.html, report.json, findings.csv and calls.csv. A policy is backtested."""
    archive, out = Archive(location).require_sound(), Path(folder)
    if is_s3(folder) or out.resolve().is_relative_to(archive.store.url):
        raise ArchiveError(f"a report can't go to {folder}; name a folder outside the archive")
    tested = None
    if policy is not None:
        tested = backtest(policy, location, replays=replays, since=since, until=until)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with csv_tables(out) as tables:
            found = build_report(archive, tables, since=since, until=until, replays=replays)
        found.verification = verify(location, anchor=anchor, accept_gaps=accept_gaps)
        found.backtest = tested
        publish(found, out)
    except OSError as error:
        raise ArchiveError(f"the report can't be written to {folder}: {error}") from None
    return found


def publish(found: Report, folder: Path) -> None:
    (folder / "report.json").write_bytes(msgspec.json.format(msgspec.json.encode(found)) + b"\n")
    (folder / "report.html").write_text(render(found), encoding="utf-8")
