"""A shop's support agent, built with LangChain. It knows nothing of normstream."""

import json
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.messages import convert_to_openai_messages
from scripted_model import ScriptedModel

SHOP = json.loads(Path(__file__).with_name("shop.json").read_text())


def get_order(order_id: str) -> dict:
    """Looks up an order."""
    return SHOP["orders"][order_id]


def refund(order_id: str, amount: int) -> str:
    """Pays money back to the customer."""
    with Path("refunds.txt").open("a") as ledger:
        print(order_id, amount, file=ledger)
    return f"I refunded {amount} for {order_id}."


def send_email(to: str, body: str) -> str:
    """Sends an email."""
    return f"I sent the receipt to {to}."


def answer_tickets(day, middleware=()):
    """Answers each of the day's tickets, and logs its conversation as one line of JSON."""
    tools = [get_order, refund, send_email]
    agent = create_agent(ScriptedModel(), tools, name="support", middleware=middleware)
    Path("logs").mkdir(exist_ok=True)
    with Path("logs", f"{day}.jsonl").open("w") as log:
        for ticket, text in SHOP["tickets"][day].items():
            print(f"{ticket} customer: {text}", flush=True)
            state = agent.invoke({"messages": text}, {"configurable": {"thread_id": ticket}})
            print(f"{ticket} support: {state['messages'][-1].text}", flush=True)
            messages = convert_to_openai_messages(state["messages"])
            print(json.dumps({"thread_id": ticket, "messages": messages}), file=log)


if __name__ == "__main__":
    answer_tickets(sys.argv[1])
