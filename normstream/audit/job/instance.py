"""Job instance: audits its share of the partitions. The first instance also merges the shares."""

import sys
import time
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec

from normstream.audit.backtesting.archive_order import partitions_of
from normstream.audit.backtesting.parallel import backtest_archive
from normstream.audit.backtesting.runner import Scope
from normstream.audit.reporting.builder import Report, build_report
from normstream.audit.reporting.csv import Tables, csv_tables, merge_tables, packed_tables
from normstream.audit.reporting.merge import merge
from normstream.audit.reporting.writer import publish
from normstream.audit.verification import Verification, check_chain, check_files, conclude
from normstream.engine.compiled_policy import LEDGER, CompiledPolicy, compile_logged
from normstream.schemas.definitions import PINNED
from normstream.schemas.errors import NormstreamError
from normstream.schemas.json_values import decode, encode
from normstream.sinks.archive.anchors import Anchor
from normstream.sinks.archive.errors import ArchiveError
from normstream.sinks.archive.hash_chain import link_numbers
from normstream.sinks.archive.reader import Archive
from normstream.sinks.archive.stores import Store, open_store

_POLL_SECONDS = 1.0


class Order(msgspec.Struct):
    """What a job is to do."""

    archive: str
    through: int  # the last link, so that every instance reads the same archive
    anchor: Anchor
    anchor_address: str
    shares: str  # where the instances leave their results for the first one
    policy: dict[str, Any] | None = None
    run_models: bool = False
    replays: bool = False
    accept_gaps: bool = False
    kms_key: str | None = None


class Share(msgspec.Struct):
    """What one instance found."""

    report: Report
    findings: bytes
    calls: bytes


def audit_share(order: Order, index: int, count: int) -> Share:
    findings, calls = BytesIO(), BytesIO()
    with packed_tables(findings, calls) as tables:
        report = _report_on_share(order, index, count, tables)
    return Share(report, findings.getvalue(), calls.getvalue())


def _report_on_share(order: Order, index: int, count: int, tables: Tables) -> Report:
    present = list(open_store(order.archive).list()) if index == 0 else []
    archive = Archive(order.archive, order.through)
    mine = partitions_of(archive)[index::count]
    checked = Verification(archive.store.url)
    if index == 0:
        # The chain may have grown since, and name files that `archive` doesn't.
        now = Archive(order.archive) if link_numbers(present)[-1:] != [order.through] else archive
        checked = check_chain(now, present, (order.anchor, order.anchor_address), "")
    if check_files(archive, checked, mine).faults or archive.faults:
        return Report(archive.store.url, verification=checked)
    found = build_report(archive, tables, partitions=mine, replays=order.replays)
    found.verification = checked
    if order.policy is not None:
        policy = compile_logged(order.policy)
        if count > 1 and _ties_partitions(policy, archive):
            mine = partitions_of(archive) if index == 0 else []
        found.backtest = backtest_archive(
            policy, archive, Scope(mine, order.replays), order.run_models
        )
    return found


def _ties_partitions(policy: CompiledPolicy, archive: Archive) -> bool:
    """Whether the ledger is in use. It pins an MCP server's definitions under any policy."""
    if LEDGER in policy.asks or policy.aggregators:
        return True
    parts = (part for part in archive.parts.values() if part.stream == "events")
    return any((line.tool or "").endswith(PINNED) for part in parts for line in archive.lines(part))


def run(code: Path, root: Path) -> None:
    order = msgspec.json.decode((code / "order.json").read_bytes(), type=Order)
    cluster = decode((root / "config" / "resourceconfig.json").read_bytes())
    hosts = sorted(cluster["hosts"])
    index = hosts.index(cluster["current_host"])
    print(f"auditing {order.archive} as instance {index + 1} of {len(hosts)}")
    found = [audit_share(order, index, len(hosts))]
    shares = open_store(order.shares, order.kms_key)
    if index:
        shares.put(f"{hosts[index]}.json", encode(found[0]))
        return
    found += (_await_share(shares, host) for host in hosts[1:])
    whole = merge([share.report for share in found])
    assert whole.verification is not None
    checked = conclude(whole.verification, accept_gaps=order.accept_gaps)
    if not checked:
        for fault in (faults := [*checked.faults, *checked.unchecked, *checked.lost]):
            print(fault)
        raise ArchiveError(f"the archive is not whole: {faults[0]}")
    folder = root / "processing" / "output"
    folder.mkdir(parents=True, exist_ok=True)
    with csv_tables(folder) as tables:
        merge_tables([share.findings for share in found], [share.calls for share in found], tables)
    publish(whole, folder)
    events = sum(whole.events.values())
    print(f"verified {checked.records:,} records, and reported on {events:,} events")


def _await_share(shares: Store, host: str) -> Share:
    # This can't wait for ever: SageMaker ends the job if an instance fails or time runs out.
    while (data := shares.get(f"{host}.json")) is None:
        time.sleep(_POLL_SECONDS)
    return msgspec.json.decode(data, type=Share)


if __name__ == "__main__":
    code_folder, root_folder = map(Path, sys.argv[1:])
    try:
        run(code_folder, root_folder)
    except NormstreamError as error:
        (root_folder / "output").mkdir(exist_ok=True)
        (root_folder / "output" / "message").write_text(str(error), encoding="utf-8")
        sys.exit(str(error))
