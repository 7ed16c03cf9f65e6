"""Redaction: replaces secrets and personal numbers with keyed tokens that keep equality."""

import hmac
import re
from collections.abc import Callable, Iterable
from typing import Any

from normstream.text.accounts import one_spelling
from normstream.text.sensitive.scanner import KINDS, REDACTED, SETS, name_of_kind, redact

TOKEN = re.compile(rf"\[(?:{'|'.join(KINDS)}):[0-9a-f]{{16}}\]")
FREE_TEXT = ("args", "content", "error", "context")  # the fields of an event that hold any text
_MARKER = re.compile(rf"(\[(?:{'|'.join(KINDS)})(?::[0-9a-f]{{16}})?\])")
_SHORTEST = 6  # characters; a shorter secret can't be told from ordinary words and numbers
_MAX_REPEATED = 100  # secrets in one event; each costs a pass over its text


def redact_event(
    event: dict[str, Any],
    token: Callable[[str, str], str] = name_of_kind,
    sets: Iterable[str] = REDACTED,
) -> dict[str, Any]:
    """A password is known by its field's name, so this also hides it where a text repeats it."""
    secrets: dict[str, str] = {}

    def noted(kind: str, text: str) -> str:
        shown = token(kind, text)
        if kind in SETS["secrets"] and len(text) >= _SHORTEST and len(secrets) < _MAX_REPEATED:
            secrets[text] = shown
        return shown

    hidden: dict[str, Any] = redact(event, noted, sets)
    if not secrets:
        return hidden
    longest_first = sorted(secrets, key=len, reverse=True)

    def hide(text: str) -> str:
        for secret in filter(text.__contains__, longest_first):
            parts = _MARKER.split(text)  # markers stay whole, even if the password is "password"
            parts[::2] = [part.replace(secret, secrets[secret]) for part in parts[::2]]
            text = "".join(parts)
        return text

    return hidden | {name: each_text(hidden[name], hide) for name in FREE_TEXT if name in hidden}


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: each_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


class Redactor:
    """Without the key, a token can't be traced to its value by trying them all."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def __call__(self, value: Any) -> Any:
        return redact(value, self.token)

    def token(self, kind: str, text: str) -> str:
        """An account, card or phone number has one token, however it is written."""
        text = one_spelling(text)
        return f"[{kind}:{self.digest(text.encode(errors='replace'))[:16]}]"

    def digest(self, data: bytes) -> str:
        return hmac.digest(self._key, data, "sha256")[:16].hex()
