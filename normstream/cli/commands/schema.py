"""`normstream schema`: descriptions of the formats, for editors and other programs."""

import json

import click

from normstream.cli.options.common import prefix_option
from normstream.schemas.json_schemas import WIRE, wire_schema


@click.group()
def command() -> None:
    """Print a JSON Schema, or a description of the topics or of the service."""


@command.command()
def policy() -> None:
    """The JSON Schema of a policy file, for an editor to complete and check it."""
    from normstream.evaluators.policy_schema import policy_schema

    _show(policy_schema())


@command.command()
@prefix_option
def asyncapi(prefix: str) -> None:
    """The Kafka topics and their messages, in AsyncAPI 3."""
    from normstream.integrations.asyncapi import describe_topics

    _show(describe_topics(prefix))


@command.command()
def openapi() -> None:
    """The decision service's paths, in OpenAPI 3.1."""
    from normstream.service.openapi import describe_service

    _show(describe_service())


def _show(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def _add_wire_schema(name: str) -> None:
    command.command(name, help=WIRE[name].summary)(lambda: _show(wire_schema(name)))


for _name in WIRE:
    _add_wire_schema(_name)
