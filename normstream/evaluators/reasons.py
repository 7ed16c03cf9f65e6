"""Redaction for reasons: the one place where other people's text is made fit to quote.

A norm passes each value through `quotable` or `owner_label` before it cuts, folds or stores it.
Text that the project does not word, such as an exception or a judge's opinion, passes through
`without_secrets` when it becomes a finding.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from normstream.evaluators.known_secrets import KnownSecrets, letters_of
from normstream.evaluators.step import Step
from normstream.schemas.decision import Finding
from normstream.schemas.event import Event
from normstream.schemas.paths import Path
from normstream.text.decoding import decoded
from normstream.text.sensitive.field_names import key_kind
from normstream.text.sensitive.scanner import KINDS, free_fields, name_of_kind, redact

SLOT = "#secrets"  # where a conversation keeps its fingerprints, beside the states of its norms
NAME_FIELDS = frozenset({"conversation", "tenant", "agent", "role", "tool"})  # hold no secrets
_LABEL = 80  # characters
_LONG = 2000
_AROUND = 8000  # characters on each side of a word; enough for a whole private key
_HIDDEN = re.compile(rf"(\[(?:{'|'.join(KINDS)})(?::[0-9a-f]{{16}})?\])")
_LAST_WORD = re.compile(r"(?<![^\W_])[^\W_]+$")
_NOTHING = KnownSecrets({})


def remember_secrets(step: Step, states: dict[str, Any]) -> None:
    """Adds the event's secrets to those of its conversation, so that no later reason quotes one."""
    known = step.memo[SLOT] = KnownSecrets(states.get(SLOT) or {})
    known.add(free_fields(step.event))
    if known.kinds:
        states[SLOT] = known.trimmed()


def quotable(text: str, length: int, step: Step | None = None) -> str:
    """One printable line of at most `length` characters, without secrets."""
    # Redacted before it is cut, because half a secret is no longer recognised.
    line = " ".join(redact(text).split())[: 4 * length]
    line = _hide_known("".join(filter(str.isprintable, line)), _known(step))
    if len(line) <= length:
        return line
    # A cut word may be the start of a secret that the caller does not know of.
    whole_words = _LAST_WORD.sub("", line[: length - 2])[: length - 3]
    return (whole_words or line[: length - 3]) + "..."


def excerpt(text: str, length: int = 300) -> str:
    """The start of a text, for a judge. The prompt is redacted, but can't spot half a secret."""
    if len(text) <= length:
        return text
    return f"{redact(text[: length + _AROUND])[: length - 1]}…"


def hidden_value(text: str, path: Path, step: Step | None = None) -> str:
    """The value of a field, with `[kind]` in place of each secret, or of all of it."""
    # A name is no reason to scan its event, which may be long.
    is_unread = path.root in NAME_FIELDS and step is not None and SLOT not in step.memo
    known = _known(None if is_unread else step)
    if kind := secret_kind(path) or (known.kinds and known.kind_of(text)):
        return name_of_kind(kind, text)
    return _hide_known(_hide_shapes(text), known)


def hidden_part(part: str, text: str, path: Path, step: Step) -> str:
    """A word or an address from a field's text, which may be a piece of a secret in it."""
    if _HIDDEN.fullmatch(alone := owner_label([path], [part], step)):
        return alone
    if len(text) <= _LONG:
        whole = hidden_value(text, path, step)
    else:
        if found := re.search(re.escape(part), text, re.IGNORECASE):
            text = text[max(found.start() - _AROUND, 0) : found.end() + _AROUND]
        whole = _hide_shapes(text)
    if whole != text and letters_of(part) not in letters_of(f"{whole} {decoded(whole)}"):
        marker = _HIDDEN.search(whole)
        return marker[0] if marker else quotable(whole, _LABEL, step)
    return alone


def secret_kind(path: Path) -> str | None:
    """The kind of secret that a field holds, going by its name or the name of what it is in."""
    return _kind_of_keys(path.keys[1:] if path.root == "results" else path.keys)


def name_list(names: Iterable[str]) -> str:
    """A short list for a reason. It hides no secrets, so use `owner_label` for a field's values."""
    text = ", ".join(filter(None, names))
    return text if len(text) <= _LABEL else text[: _LABEL - 3] + "..."


def owner_label(paths: Sequence[Path], values: Iterable[str], step: Step | None = None) -> str:
    """Whose budget or permit it is, from the values of a tally's `per` fields."""
    pairs = zip(paths, values, strict=True)
    return name_list([hidden_value(value[:_LONG], path, step) for path, value in pairs if value])


def stored_label(paths: Sequence[Path], label: str) -> str:
    """A label from a checkpoint. Release 0.2.0 stored the values themselves, in lower case."""
    values = label.split(", ")
    if len(values) == len(paths):
        return owner_label(paths, values)
    kind = next(filter(None, map(secret_kind, paths)), None)
    return name_of_kind(kind, label) if kind and label else stored_reason(label)


def stored_reason(reason: str, event: Event | Mapping[str, Any] | None = None) -> str:
    """A reason or a note from a log. Release 0.2.0 stored them with the secrets that they quote."""
    return stored_reasons([reason], event)[0]


def stored_reasons(reasons: list[str], event: Event | Mapping[str, Any] | None) -> list[str]:
    """Those of one decision, whose event is then read once."""
    known = KnownSecrets({})
    if reasons and event is not None:
        known.add(free_fields(event) if isinstance(event, Event) else event)
    return [_hide_known(_hide_shapes(reason), known) for reason in reasons]


def stored_findings(findings: Sequence[Finding], event: Event) -> list[Finding]:
    """The findings of one decision, as `stored_reasons` leaves them."""
    reasons = stored_reasons([finding.reason for finding in findings], event)
    pairs = zip(findings, reasons, strict=True)
    return [finding.model_copy(update={"reason": reason}) for finding, reason in pairs]


def without_secrets(finding: Finding, step: Step | None) -> Finding:
    reason = _hide_known(_hide_shapes(finding.reason), _known(step))
    return finding if reason == finding.reason else finding.model_copy(update={"reason": reason})


def _known(step: Step | None) -> KnownSecrets:
    if step is None:
        return _NOTHING
    if SLOT not in step.memo:
        remember_secrets(step, {})
    known: KnownSecrets = step.memo[SLOT]
    return known


def _hide_known(text: str, known: KnownSecrets) -> str:
    if not known.kinds:
        return text
    # Markers stay whole, even where somebody's password is "password".
    parts = _HIDDEN.split(text)
    parts[::2] = [known.hide(part, name_of_kind) for part in parts[::2]]
    return "".join(parts)


def _hide_shapes(text: str) -> str:
    return _short_without_shapes(text) if len(text) <= 300 else _without_shapes(text)


def _without_shapes(text: str) -> str:
    text = redact(text)
    # Keys and tokens are folded to lower case, in which an IBAN or an AWS key has no known shape.
    capitals = KnownSecrets({})
    capitals.add(text.upper(), ("iban", "api_key"))
    return _hide_known(text, capitals)


# The same labels and reasons come again and again.
_short_without_shapes = lru_cache(maxsize=8192)(_without_shapes)


@lru_cache(maxsize=4096)
def _kind_of_keys(keys: tuple[Any, ...]) -> str | None:
    return next(filter(None, (key_kind(key) for key in keys if isinstance(key, str))), None)
