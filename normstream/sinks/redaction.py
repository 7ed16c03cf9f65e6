"""Replaces secrets and personal numbers with typed tokens that keep equal values equal."""

import hmac
import re
from typing import Any

from normstream.evaluators.sensitive import KINDS, kinds_in, redact

TOKEN = re.compile(rf"\[(?:{'|'.join(KINDS)}):[0-9a-f]{{16}}\]")
_SHORTEST_QUOTE = 3
_LONG_QUOTE = 24  # characters by which a value is known, though the rest was cut or respelt
_MOST_QUOTES = 200


class Redactor:
    """Without the key, a token can't be traced to its value by trying them all."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def __call__(self, value: Any) -> Any:
        return redact(value, self.token)

    def token(self, kind: str, text: str) -> str:
        return f"[{kind}:{self.digest(text.encode(errors='replace'))[:16]}]"

    def digest(self, data: bytes) -> str:
        return hmac.digest(self._key, data, "sha256")[:16].hex()

    def without_quotes(self, findings: list[dict[str, Any]], event: Any) -> list[dict[str, Any]]:
        """Redacts what reasons quote from the event, even out of context or in another case."""
        texts = [finding["reason"] for finding in findings]
        said = "".join(filter(str.isalnum, "".join(texts))).casefold()
        quoted = {}
        for kind, secret in kinds_in(event):
            letters = "".join(filter(str.isalnum, secret))
            if len(letters) >= _SHORTEST_QUOTE and letters[:_LONG_QUOTE].casefold() in said:
                quoted[letters] = self.token(kind, secret)
        for letters in sorted(quoted, key=len, reverse=True)[:_MOST_QUOTES]:
            head = r"[\W_]{0,4}".join(letters[:_LONG_QUOTE])
            tail = r"(?![^\W_])" if len(letters) <= _LONG_QUOTE else r"[^\s'\"]*"
            quote = re.compile(rf"(?i)(?<![^\W_]){head}{tail}")
            texts = [quote.sub(quoted[letters], text) for text in texts]
        return [finding | {"reason": text} for finding, text in zip(findings, texts, strict=True)]
