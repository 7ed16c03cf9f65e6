"""`normstream audit`."""

import os
import sys
from itertools import islice
from pathlib import Path
from typing import Any

import click

from normstream import audit
from normstream.audit.reporting.html import CALLS
from normstream.cli.commands import audit_jobs
from normstream.cli.options import archive as archiving
from normstream.cli.options.archive import anchor_option, archive_argument, gaps_option
from normstream.cli.options.common import json_option
from normstream.cli.output import audit as audit_lines
from normstream.cli.output.terminal import say
from normstream.schemas.errors import counted
from normstream.schemas.event import KINDS
from normstream.schemas.json_values import encode
from normstream.streams.signing import KEY_VARIABLE, Keyring
from normstream.streams.target import Target

_OTHER_KINDS = (
    "vote",
    "revoke",
    "control",
    "list_part",
    "answer",
    "run",
    "claim",
    "cancel",
    "unreadable",
    "erased",
)


@click.group(commands=audit_jobs.COMMANDS)
def command() -> None:
    """Verify, backtest, search or report on an archive: a folder, or s3://BUCKET/PREFIX."""


@command.command()
@archive_argument
@anchor_option
@gaps_option
@json_option
def verify(archive: str, as_json: bool, **options: Any) -> None:
    """Check that no record was edited, removed, reordered or added. Needs no secret."""
    checked = audit.verify(archive, **options)
    if as_json:
        click.echo(encode(checked))
    else:
        say(*audit_lines.verification(checked))
    sys.exit(0 if checked else 1)


@command.command()
@click.argument("policy", metavar="NEW_POLICY")
@archive_argument
@click.option("--run-models", is_flag=True, help="Ask models and judges what they were not asked.")
@click.option("--fail-on-change", is_flag=True, help="Exit 1 if a verdict changes or is unknown.")
@click.option(
    "--processes", type=click.IntRange(1), metavar="N", help="By default, one for each core."
)
@archiving.since_option
@archiving.until_option
@archiving.replays_option
@json_option
def backtest(
    policy: str, archive: str, fail_on_change: bool, as_json: bool, **options: Any
) -> None:
    """Decide the history again under a policy, and show which verdicts change."""
    tested = audit.backtest(policy, archive, **options)
    if as_json:
        click.echo(encode(tested))
    else:
        say(*audit_lines.backtest(tested))
    sys.exit(1 if fail_on_change and (tested.changed or tested.unknown) else 0)


@command.command()
@archive_argument
@click.option("-o", "--out", default="audit-report", show_default=True, metavar="FOLDER")
@click.option("--policy", metavar="NEW_POLICY", help="Backtest this too.")
@archiving.since_option
@archiving.until_option
@archiving.replays_option
@anchor_option
@gaps_option
def report(archive: str, out: str, **options: Any) -> None:
    """Write an HTML page with charts, and the same as JSON and CSV. Exits 1 if not verified."""
    found = audit.report(archive, out, **options)
    assert found.verification is not None
    violations = sum(sum(counts.values()) for counts in found.by_rule.values())
    events = counted(sum(found.events.values()), "event")
    say(
        *audit_lines.verification(found.verification),
        f"{events} in {counted(found.conversations, 'conversation')}, "
        f"with {counted(violations, 'violation')}.",
        *(f"{counted(count, 'call')}: {CALLS[kind]}." for kind, count in found.calls.items()),
        *audit_lines.left_out(found.left_out),
        f"Wrote {Path(out, 'report.html')}, report.json, findings.csv and calls.csv.",
    )
    sys.exit(0 if found.verification else 1)


@command.command()
@archive_argument
@click.option("--tenant", metavar="GLOB")
@click.option("--agent", metavar="GLOB")
@click.option("--conversation", metavar="GLOB")
@click.option("--tool", metavar="GLOB")
@click.option("--arg", "pairs", multiple=True, metavar="PATH=VALUE", help="As in customer=cus_9.")
@click.option("--text", help="A whole word or value, anywhere in the record.")
@click.option("--approver", metavar="GLOB", help="Someone who approved or denied it.")
@click.option("--rule", metavar="GLOB", help="A rule that matched, or a norm that objected.")
@click.option("--verdict", type=click.Choice(["allow", "block", "pending"]))
@click.option(
    "--kind", "kinds", multiple=True, default=KINDS, type=click.Choice([*KINDS, *_OTHER_KINDS])
)
@archiving.since_option
@archiving.until_option
@archiving.replays_option
@click.option("--log", envvar="NORMSTREAM_LOG", help="Its key finds redacted values.")
@click.option("-n", "--count", type=click.IntRange(1), help="Stop after this many.")
@json_option
def search(
    archive: str, pairs: list[str], log: str | None, count: int | None, as_json: bool, **wanted: Any
) -> None:
    """Find events, with their decisions. They must meet every condition."""
    args = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
    if len(args) < len(pairs):
        raise click.UsageError("write --arg as PATH=VALUE, once for each path")
    key = os.environ.get(KEY_VARIABLE)
    keyring = Target(log).keyring() if log else Keyring(key) if key else None
    found = 0
    for hit in islice(audit.search(archive, args=args, keyring=keyring, **wanted), count):
        found += 1
        if as_json:
            click.echo(encode(hit))
        else:
            say(*audit_lines.hit(hit))
    if not found:
        say(f"Nothing in {archive} matches.", err=True)
