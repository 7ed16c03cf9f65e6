"""`normstream archive`."""

import asyncio
import signal
import sys
from typing import Any

import click

from normstream.cli.options.archive import Time, anchor_option, archive_argument, kms_option
from normstream.cli.options.common import (
    by_option,
    combined,
    service_options,
    setting,
    target_options,
)
from normstream.cli.output.terminal import say
from normstream.evaluators.reasons import quotable
from normstream.schemas.errors import counted
from normstream.sinks.archive.archiver import FLUSH_BYTES, FLUSH_SECONDS, Archiver
from normstream.sinks.archive.retention import Retention
from normstream.streams.target import Target


@click.group()
def command() -> None:
    """Write the log to S3 or a folder, and take records out of it again."""


@command.command()
@target_options
@setting("--to", required=True, metavar="PLACE", help="A folder, or s3://BUCKET/PREFIX.")
@anchor_option
@setting("--once", is_flag=True, help="Archive what is on the log now, and stop.")
@setting(
    "--flush-bytes",
    type=click.IntRange(1, 1 << 30),
    default=FLUSH_BYTES,
    help="Write when this much is waiting, before compression.",
)
@setting(
    "--flush-seconds",
    type=click.FloatRange(0, 86400),
    default=FLUSH_SECONDS,
    help="Write when a record has waited this long.",
)
@setting("--redact/--no-redact", default=True, help="Replace secrets and personal numbers.")
@kms_option
@service_options
def run(target: Target, to: str, once: bool, **options: Any) -> None:
    """Archive every record and decision. SIGUSR1 makes it write now."""
    archiver = Archiver(target, to, **options)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: archiver.stop())
    if hasattr(signal, "SIGUSR1"):
        signal.signal(signal.SIGUSR1, lambda *_: archiver.flush())
    asyncio.run(archiver.run(once=once))
    if once:
        if archiver.was_stopped:
            raise click.Abort
        place, anchors = archiver.writer.store.url, archiver.writer.anchors.url
        said = f"Archived {counted(archiver.written, 'new record')} to {place}"
        say(f"{said}; its anchor is in {anchors}.")


_removal_options = combined(
    archive_argument,
    target_options,
    anchor_option,
    kms_option,
    by_option,
    click.option("--note", default="", help="Why. It stays in the archive for good."),
    click.option("--yes", is_flag=True, help="Do it. Without this, it says what would go."),
)


@command.command()
@_removal_options
@click.option("--before", type=Time(), required=True, help="A date or time, or an age like 400d.")
def expire(
    archive: str, target: Target, before: float, by: str, note: str, yes: bool, **places: Any
) -> None:
    """Delete the files that hold only old records, and sign that."""
    removed = Retention(target, archive, **places).expire(before, by, note, dry_run=not yes)
    what = f"{counted(removed.records, 'record')} in {counted(removed.files, 'file')}"
    click.echo(f"Expired {what}." if yes else f"This would expire {what}. Add --yes to do it.")


@command.command()
@_removal_options
@click.option("--conversation", "conversations", multiple=True, metavar="ID")
@click.option(
    "--tenant",
    "tenants",
    multiple=True,
    metavar="NAME",
    help="Only this tenant's. Alone, all of its records.",
)
@click.option(
    "--containing",
    multiple=True,
    metavar="TEXT",
    help="Conversations that hold this whole value, such as a customer's id or phone number.",
)
def erase(
    archive: str,
    target: Target,
    by: str,
    note: str,
    yes: bool,
    anchor: str | None,
    kms_key: str | None,
    **selectors: Any,
) -> None:
    """Empty every record of a customer's conversations, and sign that.

    Exits 1 if something that it was asked for is not in the archive.
    """
    if not any(selectors.values()):
        raise click.UsageError("say whose records with --conversation, --tenant or --containing")
    retention = Retention(target, archive, anchor=anchor, kms_key=kms_key)
    removed = retention.erase(by, note, dry_run=not yes, **selectors)
    what = (
        f"{counted(removed.records, 'record')} of {counted(removed.conversations, 'conversation')}"
    )
    if removed.records:
        click.echo(f"Erased {what}." if yes else f"This would erase {what}. Add --yes to do it.")
    for name in removed.unmatched:
        said = f"Nothing erased for '{quotable(name, 80)}': no record in {archive} matches it."
        say(said, err=True)
    sys.exit(1 if removed.unmatched else 0)
