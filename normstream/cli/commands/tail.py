"""`normstream tail`."""

import asyncio
from contextlib import suppress
from typing import Any

import click
from rich.text import Text

from normstream.cli.options.common import target_options
from normstream.cli.output.events import event_text, finding_lines, verdict_text
from normstream.cli.output.terminal import printable, terminal
from normstream.client.consumer import Decisions
from normstream.evaluators.reasons import stored_reason
from normstream.schemas.decision import DecisionRecord
from normstream.schemas.json_values import encode
from normstream.streams.target import Target
from normstream.text.sensitive.scanner import redact


@click.command()
@target_options
@click.option("--verdict", multiple=True, type=click.Choice(["allow", "block", "pending"]))
@click.option("--agent", multiple=True, metavar="GLOB")
@click.option("--tool", multiple=True, metavar="GLOB")
@click.option("--conversation", multiple=True, metavar="GLOB")
@click.option("--rule", multiple=True, metavar="GLOB")
@click.option("--to", multiple=True, metavar="GLOB", help="The supervisor that a finding names.")
@click.option("--from-start", is_flag=True, help="Begin with the oldest decision that is kept.")
@click.option("-n", "--count", type=click.IntRange(1), help="Stop after this many.")
@click.option("--json", "as_json", is_flag=True, help="Print each record as one line of JSON.")
def command(
    target: Target, from_start: bool, count: int | None, as_json: bool, **wanted: Any
) -> None:
    """Follow decisions as they are made. Secrets and personal numbers are redacted."""
    decisions = Decisions(
        log=target.log,
        kafka=target.kafka,
        prefix=target.prefix,
        start="earliest" if from_start else "latest",
        replays=True,
        **wanted,
    )
    with suppress(KeyboardInterrupt):
        asyncio.run(_follow(decisions, count, as_json))


async def _follow(decisions: Decisions, count: int | None, as_json: bool) -> None:
    console = terminal()
    shown = 0
    async with decisions:
        if count is None:
            click.echo("Following decisions. Ctrl-C stops it.", err=True)
        async for record in decisions:
            if as_json:
                plain = record.model_dump(mode="json", exclude_none=True)
                for finding in plain["findings"]:
                    finding["reason"] = stored_reason(finding["reason"], record.input)
                click.echo(encode(redact(plain, record=True)))
            else:
                console.print(_lines(record), soft_wrap=True)
            if (shown := shown + 1) == count:
                return


def _lines(record: DecisionRecord) -> Text:
    event = record.input
    where = printable(f"{record.conversation}{' (replay)' if record.replay else ''}", 40)
    head = Text.assemble(
        (f"{record.time.astimezone():%H:%M:%S} ", "dim"),
        verdict_text(record),
        (f" {where} ", "dim"),
        f"{printable(event.agent, 40)} {event_text(event)}",
    )
    details = list(finding_lines(record.findings, event))
    if record.verdict == "pending" and record.approval:
        details.append(Text(f"normstream approvals show {record.approval}"))
    return Text("\n" + " " * 17).join([head, *details])
