"""Policy fingerprints: digests that tell a backtest which clauses are unchanged."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from normstream.schemas.json_values import digest_of

# These settings don't affect whether a clause matches.
_CONSEQUENCES = ("mode", "to", "reason", "description", "approval")


class Fingerprint(Struct):
    ruling: str  # of all the rules together with the default
    rules: list[tuple[str, str]]  # name and digest, in order; empty if several files have rules
    norms: dict[str, tuple[str, str]]  # by name: what it uses, and its digest
    lists: list[str] = []  # the names of its lists


def fingerprint(policy: dict[str, Any]) -> Fingerprint:
    """`policy` is in the form that goes on a log."""
    parts = list(_parts(policy))
    names = [[part.get("agents"), part.get("results")] for part in parts]
    # Masks decide what every other clause reads.
    if masks := [n for part in parts for n in part.get("norms", ()) if n.get("then") == "mask"]:
        names.append([[part.get("mode") for part in parts], masks])
    models = [names, policy.get("judge"), policy.get("models")]
    # Only where there are prices, so that the digests in older archives still match.
    if any(prices := [part.get("prices") for part in parts]):
        models.append(prices)
    files = [part["rules"] for part in parts if part.get("rules")]
    modes = [part.get("mode") for part in parts]
    return Fingerprint(
        digest_of([names, [part.get("rules") for part in parts], modes, policy.get("default")]),
        [(rule["name"], _digest(rule, names)) for rule in (files[0] if len(files) == 1 else ())],
        {
            norm["name"]: (norm["use"], _digest(norm | {"then": None}, models))
            for part in parts
            for norm in part.get("norms", ())
        },
        sorted({name for part in parts for name in part.get("lists", ())}),
    )


def _digest(clause: dict[str, Any], setting: object) -> str:
    return digest_of([{k: v for k, v in clause.items() if k not in _CONSEQUENCES}, setting])[:16]


def _parts(policy: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield policy
    for included in policy.get("include", ()):
        yield from _parts(included)
