"""Terminal output. Agents' text is escaped, so it cannot carry markup or control codes."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.console import Console

VERDICT_STYLES = {"allow": "green", "block": "red", "pending": "yellow"}


def printable(text: str, width: int | None = None) -> str:
    """One line with control and invisible characters spelled out, cut to `width`."""
    if width is not None and len(text) > width:
        text = text[: width - 1] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(*lines: str, err: bool = False, fg: str | None = None) -> None:
    """Prints each as one printable line."""
    for line in lines:
        click.secho(printable(line), err=err, fg=fg)


def time_left(until: datetime) -> str:
    minutes, seconds = divmod(max(int((until - datetime.now(UTC)).total_seconds()), 0), 60)
    return f"{minutes // 60}h {minutes % 60:02}m" if minutes >= 60 else f"{minutes}m {seconds:02}s"


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column holds ids. It is never wrapped, so that one can be copied."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    table.add_column(titles[0], no_wrap=True, min_width=max(len(row[0]) for row in rows))
    for title in titles[1:]:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    terminal().print(table)


def terminal(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)
