"""A policy with a named list."""

from normstream import Event
from tests.support.policy_files import write

POLICY = """
normstream: 1
default: allow
lists:
  payees: payees.txt
rules:
  - {name: unknown, tool: pay, when: {args.to: {not_in: {list: payees}}}, then: block}
"""


def with_payees(folder, *entries, policy=POLICY):
    write(folder, "\n".join(entries), "payees.txt")
    return write(folder, policy)


def pay(to, conversation="c", **fields):
    args = {"to": to}
    return Event(
        conversation=conversation, kind="tool_call", agent="a", tool="pay", args=args, **fields
    )


def payable(gate, *names, conversation="c"):
    return [name for name in names if gate.check(pay(name, conversation)).allowed]
