"""Redaction: replaces secrets and personal numbers with keyed tokens that keep equality."""

import hmac
import re
from typing import Any

from normstream.text.accounts import one_spelling
from normstream.text.sensitive.scanner import KINDS, redact

TOKEN = re.compile(rf"\[(?:{'|'.join(KINDS)}):[0-9a-f]{{16}}\]")


class Redactor:
    """Without the key, a token can't be traced to its value by trying them all."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def __call__(self, value: Any) -> Any:
        return redact(value, self.token, record=True)

    def token(self, kind: str, text: str) -> str:
        """An account, card or phone number has one token, however it is written."""
        text = one_spelling(text)
        return f"[{kind}:{self.digest(text.encode(errors='replace'))[:16]}]"

    def digest(self, data: bytes) -> str:
        return hmac.digest(self._key, data, "sha256")[:16].hex()
