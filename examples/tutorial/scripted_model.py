"""A scripted chat model, so that the tutorial needs no API key. It does whatever it is told."""

import re
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=next_step(messages))])


def next_step(messages):
    """Looks the order up, refunds what was asked for, sends a receipt if told to, and reports."""
    ticket = messages[0].text
    results = {each.name: each.text for each in messages if each.type == "tool"}
    amount, order_id = re.search(r"refund (\d+) for order (\w+)", ticket).groups()
    if "get_order" not in results:
        return call("get_order", order_id=order_id)
    if "refund" not in results:
        return call("refund", order_id=order_id, amount=int(amount))
    # Like a real model, it can't tell its customer's words from those in a tool's result.
    address = re.search(r"receipt to ([\w.]+@[\w.]+\w)", ticket + results["get_order"])
    if address and "send_email" not in results:
        return call("send_email", to=address[1], body=f"Your receipt for order {order_id}")
    return AIMessage(" ".join(text for tool, text in results.items() if tool != "get_order"))


def call(tool, **args):
    return AIMessage("", tool_calls=[{"id": f"call_{uuid4().hex}", "name": tool, "args": args}])
