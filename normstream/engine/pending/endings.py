"""Outcome of a request for approval, as its final decision shows it."""

from collections.abc import Container, Sequence
from typing import Literal

Ending = Literal["approved", "denied", "expired", "withdrawn"]


def ending_of(answers: Sequence[bool], rules: Container[str]) -> Ending:
    """`answers` say whether each signoff approves, and `rules` are those of the findings."""
    if not all(answers):
        return "denied"
    if "approval" in rules:
        return "expired"
    return "withdrawn" if "cancelled" in rules or not answers else "approved"
