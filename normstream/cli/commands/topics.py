"""`normstream topics`."""

import asyncio
import json

import click

from normstream.cli.options.brokers import (
    broker_options,
    partitions_option,
    replicas_option,
    require_brokers,
)


@click.group()
def command() -> None:
    """Plan or verify the Kafka topics. A worker creates them itself, if it is allowed to."""


@command.command()
@broker_options
@partitions_option
@replicas_option
@click.option("--json", "as_json", is_flag=True, help="Print the topics as JSON.")
def plan(
    kafka: str | None, prefix: str, partitions: int, replicas: int | None, as_json: bool
) -> None:
    """Print the commands that create the topics. It changes nothing, and needs no broker."""
    from dataclasses import asdict
    from shlex import quote

    from normstream.streams.kafka.topics import Topics, safe_replicas
    from normstream.streams.kafka.transport.connection import Brokers

    async def fetch_replicas(brokers: str) -> int:
        async with Brokers(brokers).admin() as admin:
            return await safe_replicas(admin)

    topics = Topics(prefix)
    replicas = replicas or (asyncio.run(fetch_replicas(kafka)) if kafka else 3)
    planned = [*topics.plan(partitions, replicas), topics.plan_tokens(replicas)]
    if as_json:
        click.echo(json.dumps([asdict(topic) for topic in planned], indent=2))
        return
    server = f"--bootstrap-server {quote(kafka or 'HOST:PORT')}"
    for topic in planned:
        words = [
            f"kafka-topics.sh {server} --create",
            f"--topic {topic.name} --partitions {topic.partitions}",
            f"--replication-factor {topic.replicas}",
            *(f"--config {key}={value}" for key, value in topic.settings.items()),
        ]
        click.echo(" ".join(words))
    click.echo(
        "# Advice for a cluster of your own. Skip it on a managed service, which refuses it."
    )
    for topic in planned:
        advice = ",".join(f"{key}={value}" for key, value in topic.advice.items())
        click.echo(f"kafka-configs.sh {server} --alter --topic {topic.name} --add-config {advice}")


@command.command()
@broker_options
def verify(kafka: str | None, prefix: str) -> None:
    """Check the topics' settings. Exits 1 if a worker would refuse them."""
    from normstream.streams.kafka.topics import Topics
    from normstream.streams.kafka.transport.connection import Brokers

    brokers, topics = Brokers(require_brokers(kafka)), Topics(prefix)

    async def inspect() -> tuple[list[str], list[str]]:
        async with brokers.admin() as admin:
            return await topics.verify(admin)

    faults, risks = asyncio.run(inspect())
    for line in (*(f"error: {f}" for f in faults), *(f"warning: {r}" for r in risks)):
        click.echo(line)
    if faults:
        raise SystemExit(1)
    click.echo(f"The topics {prefix}.* are fit for use.")
