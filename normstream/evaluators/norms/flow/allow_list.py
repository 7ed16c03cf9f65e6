"""An allow-list of values and wildcard patterns, indexed for lookups in constant time."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic import Field, StrictBool

from normstream.evaluators.named_list import NamedList
from normstream.evaluators.norms.flow.tokens import BREAK, scalar_text, tokens, with_whole_accounts
from normstream.schemas.event import Name
from normstream.schemas.regex import compile_regex
from normstream.schemas.settings import Settings

# An id, a name, an email address or a host that needs no tokenising, which is far slower.
_SIMPLE = re.compile(
    r"[A-Za-z0-9]+|[A-Za-z]+(?: [A-Za-z]+)+|[A-Za-z]+[_-][A-Za-z0-9]+"
    r"|[\w.+-]+[@.][\w.-]*[A-Za-z]{2}",
    re.ASCII,
)
_SPACED_IBAN = re.compile(r"[A-Z]{2}[0-9]{2}(?: [A-Z0-9]{4}){2,7}(?: [0-9][A-Z0-9]{0,2})?")


class AllowList:
    """A `*` stays within its part of a value, so it can't hide a second address."""

    def __init__(self, patterns: Iterable[str | int | float]) -> None:
        self._exact: set[str] = set()
        # By the fixed text at both ends of the part before "/", and at the start of the path.
        self._wild: dict[tuple[str, str, str], list[str]] = {}
        for pattern in map(scalar_text, patterns):
            written = _phrase(pattern)
            if not written:
                raise ValueError(f"'{pattern}' in 'allow' has no word, number or address")
            if "*" in written:
                head, _, path = written.partition("/")
                ends = (head.partition("*")[0], head.rpartition("*")[2], path.partition("*")[0])
                self._wild.setdefault(ends, []).append(written)
            else:
                self._exact.add(written)
        self._lengths = {(len(start), len(end), len(path)) for start, end, path in self._wild}

    def __contains__(self, phrase: object) -> bool:
        assert isinstance(phrase, str)
        return (phrase in self._exact or self._matches(phrase)) and not _climbs(phrase)

    def _matches(self, phrase: str) -> bool:
        head, _, path = phrase.partition("/")
        for start, end, opening in self._lengths:
            ends = (head[:start], head[-end:] if end else "", path[:opening])
            for pattern in self._wild.get(ends, ()):
                could = all(part.rstrip("/") in phrase for part in pattern.split("*"))
                if could and _regex(pattern).fullmatch(phrase):
                    return True
        return False


class ListInAllow(Settings):
    """A named list in `allow`."""

    list: Name
    # Off by default, because a list's entries are often text that customers have typed.
    wildcards: StrictBool = Field(default=False, description="A * in an entry is a wildcard.")


class WithLists:
    """An allow-list together with named lists. A list that is not loaded allows nothing."""

    def __init__(
        self, written: AllowList, uses: Iterable[ListInAllow], loaded: Mapping[str, NamedList]
    ) -> None:
        self._written = written
        self._lists = [(loaded[use.list], use.wildcards) for use in uses if use.list in loaded]

    def __contains__(self, phrase: object) -> bool:
        assert isinstance(phrase, str)
        if phrase in self._written:
            return True
        return not _climbs(phrase) and any(
            phrase in entries.index(_phrases) or (wildcards and phrase in entries.index(_patterns))
            for entries, wildcards in self._lists
        )


def _phrase(text: str) -> str:
    if _SIMPLE.fullmatch(text):
        return text.lower()
    if _SPACED_IBAN.fullmatch(text):
        return text.replace(" ", "").lower()
    return " ".join(token for token in tokens(with_whole_accounts(text)) if token != BREAK)


def _phrases(entries: Iterable[str]) -> dict[str, None]:
    return dict.fromkeys(filter(None, map(_phrase, entries)))


def _patterns(entries: Iterable[str]) -> AllowList:
    return AllowList(entry for entry in entries if "*" in entry and _phrase(entry))


def _climbs(phrase: str) -> bool:
    return ".." in phrase.lower().replace("%2e", ".")


@lru_cache(maxsize=1024)
def _regex(pattern: str) -> Any:
    head, slash, path = pattern.partition("/")
    regex = "[a-z0-9._+-]*".join(map(re.escape, head.split("*")))
    if head and path == "*":
        return compile_regex(rf"{regex}(?:/\S*)?")
    return compile_regex(regex + slash + r"\S*".join(map(re.escape, path.split("*"))))
