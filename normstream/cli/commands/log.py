"""`normstream log`."""

import os
import shlex
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import click

from normstream.cli.options.common import duration, target_options
from normstream.cli.output.terminal import say
from normstream.schemas.errors import NormstreamError
from normstream.schemas.settings import show_duration
from normstream.streams.embedded import retention
from normstream.streams.embedded.sqlite_log import FORMAT, SqliteLog, opened
from normstream.streams.feed import ARCHIVER
from normstream.streams.target import Target


def _seconds(context: click.Context, option: click.Parameter, text: str) -> float | None:
    return 0.0 if text in ("0", "0s") else duration(context, option, text)


_keep_option = click.option(
    "--keep",
    default=show_duration(retention.KEPT_SECONDS),
    show_default=True,
    metavar="DURATION",
    callback=_seconds,
    help="Records younger than this stay. 0 keeps none.",
)


@click.group()
def command() -> None:
    """Show what holds an embedded log back, and prune it."""


@command.command()
@target_options
@_keep_option
def status(target: Target, keep: float) -> None:
    """Print the log's size, its groups of readers, and what pruning would drop."""
    with opened(_path(target)) as log:
        first, groups = log.first(), retention.groups(log)
        count = log.last() + 1 - first
        since = "".join(f" since {_when(row[2])}" for row in log.read(first - 1, (), 1))
        say(f"{log.path}: {_megabytes(log)}, {count:,} records{since}")
        say(*map(_group_line, groups))
        if all(group.name != ARCHIVER for group in groups):
            say("No archiver reads this log, so what is pruned is gone for good.")
        old = retention.old_until(log, keep)
        end = max(min([old, *(group.position for group in groups)]), first)
        say(f"`normstream log prune` would drop {end - first:,} records.")
        say(*_held_back(groups, old))


@command.command()
@target_options
@_keep_option
@click.option(
    "--drop-group",
    "dropped_groups",
    multiple=True,
    metavar="NAME",
    help="Forget a group that has gone, so that it holds nothing back.",
)
def prune(target: Target, keep: float, dropped_groups: tuple[str, ...]) -> None:
    """Drop old records that every group has read, and shrink the file.

    Charges, ids, halts, open requests and policies stay. Gates may keep running.
    """
    with opened(_path(target)) as log:
        before = _megabytes(log)
        for name in dropped_groups:
            retention.drop_group(log, name)
        if log.meta("snapshot") < retention.old_until(log, keep) and log.format() == FORMAT:
            with closing(target.open_host()) as host:  # closing the host saves a snapshot
                host.controls()
        dropped = retention.prune(log, keep)
        retention.shrink(log)
        say(f"Dropped {dropped:,} records. The log went from {before} to {_megabytes(log)}.")
        say(*_held_back(retention.groups(log), retention.old_until(log, keep)))


def _path(target: Target) -> str | os.PathLike[str]:
    if target.log is None:
        raise NormstreamError("this is for an embedded log; Kafka prunes by its topics' retention")
    return target.log


def _group_line(group: retention.Group) -> str:
    # The archiver holds no lease, so there is no way to tell whether it is running.
    state = "" if group.name == ARCHIVER else "running, " if group.is_running else "not running, "
    if group.oldest is None:
        return f"  group {group.name}: {state}up to date"
    return f"  group {group.name}: {state}{group.unread:,} unread since {_when(group.oldest)}"


def _held_back(groups: list[retention.Group], old: int) -> Iterator[str]:
    for group in groups:
        if group.position < old:
            line = f"The group {group.name} holds back {old - group.position:,} old records."
            option = shlex.join(["--drop-group", group.name])
            yield line if group.is_running else f"{line} If it has gone, prune with {option}."


def _megabytes(log: SqliteLog) -> str:
    files = (log.path, Path(f"{log.path}-wal"))
    return f"{sum(file.stat().st_size for file in files if file.exists()) / 1e6:,.1f} MB"


def _when(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
