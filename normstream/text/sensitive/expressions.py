"""Redaction by regular expression: the scanner's walk and decoding, for a policy's patterns."""

from collections.abc import Sequence
from typing import Any

from normstream.schemas.event import as_text
from normstream.text.decoding import readings
from normstream.text.sensitive.patterns import Hit
from normstream.text.sensitive.scanner import Match, Named, Scanner, Token, to_source_positions
from normstream.text.words import unmask

KIND = "masked"


class ExpressionScanner(Scanner):
    """Finds what compiled RE2 expressions match. They have no cues, so it reads every value."""

    def __init__(self, expressions: Sequence[Any]) -> None:
        super().__init__(frozenset(), sure=True)
        self._expressions = expressions

    def redact(self, value: Any, token: Token, depth: int = 0, named: Named | None = None) -> Any:
        if not isinstance(value, int | float):
            return super().redact(value, token, depth, named)
        written = as_text(value)
        return value if (text := self._redact_text(written, token, depth)) is written else text

    def _prefilter(self, value: Any) -> bool:
        return True

    def _cued(self, text: str) -> list[int]:
        return [0]

    def _matches(self, text: str, cued: list[int]) -> list[Match]:
        return [
            Match(*reading.span(hit.start, hit.end), KIND, reading.text[hit.start : hit.end])
            for reading in readings(text)
            for hit in self._hits(reading.text, cued)
        ]

    def _hits(self, text: str, cued: list[int]) -> list[Hit]:
        hits = self._search(text)
        if (plain := unmask(text)) != text:
            hits += to_source_positions(text, self._search(plain))
        return hits

    def _search(self, text: str) -> list[Hit]:
        spans = (found.span() for each in self._expressions for found in each.finditer(text))
        return [Hit(KIND, start, end, True) for start, end in spans if start < end]
