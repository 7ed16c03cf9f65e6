"""`normstream resume`."""

import click

from normstream.cli.options.operator import operator_options, scope_options
from normstream.cli.output.terminal import say
from normstream.client.operator import Operator
from normstream.schemas.records import scope_text


@click.command()
@operator_options
@scope_options
def command(
    operator: Operator, conversation: str | None, agent: str | None, tenant: str | None, note: str
) -> None:
    """Lift the halt with exactly this scope, and list those that remain."""
    before = operator.halts(conversation)
    operator.resume(conversation, agent=agent, tenant=tenant, note=note)
    after = operator.halts(conversation)
    scope = scope_text(conversation, agent, tenant)
    was_halted = any(halt not in after for halt in before)
    say(f"Resumed {scope}." if was_halted else f"No halt was on {scope}.")
    for halt in after:
        still = scope_text(halt.conversation, halt.agent, halt.tenant)
        say(f"Still halted: {still}")
