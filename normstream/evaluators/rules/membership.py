"""Membership test: whether a value is on a named list."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any
from unicodedata import normalize

from normstream.evaluators.named_list import not_loaded
from normstream.evaluators.rules.fields import describe_type
from normstream.evaluators.rules.text_tests import fold_case
from normstream.evaluators.step import Step
from normstream.schemas.conditions import Comparison
from normstream.schemas.paths import PART
from normstream.text.unknown import Unknown

_Index = dict[str, None]  # a set of strings would be walked at each full garbage collection
_Form = Callable[[str], str]
_PLAIN_HOST = re.compile(r"(?:[a-z0-9-]+\.)*[a-z]+")
_NOT_A_HOST = " "


def compile_membership(
    node: Comparison, test_name: str, name: str, every: bool
) -> Callable[[Any, Step], bool | Unknown]:
    """`test_name` is `in`, `not_in`, or a URL's `domain`."""
    path, negated, missing = node.path, test_name == "not_in", Unknown(not_loaded(name))
    lets_through = every != negated
    if path.root == PART and (test_name == "domain" or path.keys == ("url", "host")):
        return _compile_host_test(name, test_name, lets_through)
    form = (_folded_to_allow if lets_through else _folded_to_stop) if node.ignore_case else None
    build = _indexer(form)

    def test(value: Any, step: Step) -> bool | Unknown:
        if type(value) is Unknown:
            return value
        entries = step.lists.get(name)
        if entries is None:
            return missing
        if type(value) is not str:
            # A file has no types. Only a whole number has one obvious way to be written in it.
            if not (type(value) is int or (type(value) is float and value.is_integer())):
                return Unknown(
                    f"{path.text} is {describe_type(value)}, and the list '{name}' can hold only "
                    "text and whole numbers"
                )
            value = str(int(value))
        index = entries.index(build)
        found = (form(value) if form else value) in index
        if not found and not lets_through:
            # Entries are stored trimmed and composed, and a deny-list must stop them as written.
            stored = normalize("NFC", value.strip())
            found = (form(stored) if form else stored) in index
        return found is not negated

    return test


def _compile_host_test(
    name: str, test_name: str, lets_through: bool
) -> Callable[[Any, Step], bool | Unknown]:
    missing, build = Unknown(not_loaded(name)), _indexer(_as_host)
    unclear = Unknown(f"the list '{name}' has an entry that is not a host, such as example.com")

    def test(value: Any, step: Step) -> bool | Unknown:
        host = value["host"] if test_name == "domain" else value
        if type(host) is Unknown:
            return host
        entries = step.lists.get(name)
        if entries is None:
            return missing
        hosts, labels = entries.index(build), host.split(".")
        starts = range(len(labels) if test_name == "domain" else 1)
        found = any(".".join(labels[start:]) in hosts for start in starts)
        # Whoever wrote "*.evil.com" on a deny-list meant to stop something.
        if not found and not lets_through and _NOT_A_HOST in hosts:
            return unclear
        return found is not (test_name == "not_in")

    return test


@cache  # so that rules which compare alike share one index
def _indexer(form: _Form | None) -> Callable[[Iterable[str]], _Index]:
    return lambda entries: dict.fromkeys(map(form, entries) if form else entries)


def _folded_to_allow(text: str) -> str:
    return str(fold_case(text, True))


def _folded_to_stop(text: str) -> str:
    return str(fold_case(text, False))


def _as_host(text: str) -> str:
    """As the URL parser spells a host, or `Evil.com` on a list would never match."""
    if _PLAIN_HOST.fullmatch(text):
        return text
    from normstream.text.parsers.urls import written_domain

    try:
        return written_domain(text)
    except ValueError:
        return _NOT_A_HOST
