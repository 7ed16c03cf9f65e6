"""`normstream replay`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import click
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from normstream.cli.options.common import fail_on_option, fails, prefix_option
from normstream.cli.output.replay_summary import Summary
from normstream.cli.output.terminal import printable, terminal
from normstream.cli.replay_files import Logs
from normstream.client.replay import Item, Replay
from normstream.importers import FORMATS, Source
from normstream.schemas.errors import NormstreamError, counted
from normstream.schemas.json_values import encode

_LOG = click.Path(exists=True, allow_dash=True, path_type=Path)
_ERRORS_SHOWN = 10


@click.command()
@click.argument("policy", type=click.Path(path_type=Path))
@click.argument("files", metavar="EVENTS...", nargs=-1, required=True, type=_LOG)
@click.option("--json", "as_json", is_flag=True, help="Print one decision per event, in order.")
@click.option("--format", type=click.Choice(list(FORMATS)), help="By default, each file's own.")
@click.option("--agent", help="What to call an agent that the log doesn't name.")
@click.option("--user", "users", multiple=True, help="A speaker who is the human principal.")
@click.option("--save", type=click.Path(path_type=Path), help="Write the events to a new file.")
@click.option("--kafka", metavar="HOST:PORT", help="Send the events to running workers.")
@prefix_option
@fail_on_option
def command(
    policy: Path,
    files: tuple[Path, ...],
    as_json: bool,
    format: str | None,
    agent: str | None,
    users: tuple[str, ...],
    save: Path | None,
    kafka: str | None,
    prefix: str,
    fail_on: str | None,
) -> None:
    """Decide recorded events under POLICY, and summarise the verdicts.

    EVENTS are files or folders of JSON or JSON Lines, gzipped or not; - is standard input. They
    may hold events, OpenAI or Anthropic messages, AutoGen transcripts, AgentDojo runs,
    AgentContract run logs, or OpenTelemetry GenAI, OpenInference, LangSmith or Langfuse traces.
    Nothing runs, nobody is asked for approval, and no live budget is charged.
    """
    summary, has_failed = Summary(), False
    errors = terminal(stderr=True)

    def warn(text: str) -> None:
        errors.print(printable(text), soft_wrap=True)

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    progress = Progress(
        *columns,
        TimeRemainingColumn(),
        console=errors,
        transient=True,
        redirect_stdout=False,
        disable=not errors.is_terminal or (as_json and sys.stdout.isatty()),
    )
    logs = Logs(format, agent or Source.agent, frozenset(users), progress, warn)
    with Replay(policy, kafka=kafka, prefix=prefix) as replay, progress, ExitStack() as stack:
        items = logs.items(files)
        if save is not None:
            items = _saved(items, stack.enter_context(_new_file(save)))
        for decision in replay.run(items):
            summary.add(decision)
            has_failed = has_failed or fails(decision, fail_on)
            if as_json:
                sys.stdout.buffer.write(encode(decision.plain()) + b"\n")
            if not decision.policy and summary.unreadable <= _ERRORS_SHOWN:
                warn(decision.reason)
    if summary.events and not as_json:
        summary.show(terminal(), replay.policy.hash)
    if left_out := +logs.left_out:
        warn("Left out: " + "; ".join(f"{what} ({n:,})" for what, n in left_out.most_common()))
    if logs.used_default_agent and agent is None:
        warn(f"Rules saw the unnamed agent as '{Source.agent}'; --agent gives it another name")
    if summary.unreadable:
        warn(f"{summary.unreadable:,} of {summary.events:,} records could not be read")
    if logs.failed:
        warn(f"{counted(logs.failed, 'file')} could not be read")
    elif not summary.events:
        warn("there are no events to replay")
    if summary.unreadable or logs.failed or not summary.events:
        sys.exit(2)
    if has_failed:
        sys.exit(1)


def _new_file(path: Path) -> IO[bytes]:
    try:
        return path.open("xb")
    except OSError as error:
        raise NormstreamError(f"--save needs a new file; {path}: {error.strerror}") from None


def _saved(items: Iterable[Item], file: IO[bytes]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, tuple):
            file.write(item[1] + b"\n")
        yield item
