"""Redaction by regular expression: the scanner's walk and decoding, for a policy's patterns."""

from collections.abc import Sequence
from typing import Any

from normstream.schemas.event import as_text
from normstream.text.decoding import readings
from normstream.text.sensitive.patterns import Hit
from normstream.text.sensitive.scanner import Match, Named, Scanner, Token, to_source_positions
from normstream.text.words import unmask

KIND = "masked"


class TextScanner(Scanner):
    """Replaces what `_search` finds in any reading of a string. It has no cues."""

    def __init__(self) -> None:
        super().__init__(frozenset(), sure=True)

    def _search(self, text: str) -> list[Hit]:
        raise NotImplementedError

    def _may_hold(self, text: str) -> bool:
        return True

    def _matches(self, text: str) -> list[Match]:
        return [
            Match(*reading.span(hit.start, hit.end), hit.kind, reading.text[hit.start : hit.end])
            for reading in readings(text)
            for hit in self._hits(reading.text)
        ]

    def _hits(self, text: str) -> list[Hit]:
        hits = self._search(text)
        if (plain := unmask(text)) != text and (more := self._search(plain)):
            hits += to_source_positions(text, more)
        return hits


class ExpressionScanner(TextScanner):
    """Finds what compiled RE2 expressions match, in numbers too."""

    def __init__(self, expressions: Sequence[Any]) -> None:
        super().__init__()
        self._expressions = expressions

    def redact(self, value: Any, token: Token, depth: int = 0, named: Named | None = None) -> Any:
        if not isinstance(value, int | float):
            return super().redact(value, token, depth, named)
        written = as_text(value)
        return value if (text := self._redact_text(written, token, depth)) is written else text

    def _prefilter(self, value: Any) -> bool:
        return True

    def _search(self, text: str) -> list[Hit]:
        spans = (found.span() for each in self._expressions for found in each.finditer(text))
        return [Hit(KIND, start, end, True) for start, end in spans if start < end]
