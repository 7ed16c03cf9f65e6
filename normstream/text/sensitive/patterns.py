"""Pattern detectors for secrets, and the parts that all detectors share.

A detector has a cue (a prefilter that RE2 runs in one pass) and a finder that runs only after a
cue. A cue must also match the text once it is escaped as JSON. Finders use Python's `re` for its
look-around, so each repeat in them is bounded or cannot start again inside itself.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from normstream.text.pairs import LOGIN_OPTIONS
from normstream.text.search import Spans, searcher
from normstream.text.sensitive.placeholders import (
    is_filler,
    is_placeholder,
    is_random,
    is_secret,
    is_wordy,
)
from normstream.text.sensitive.vendors import (
    INNER_TOKEN_CUE,
    TOKEN_ANCHORS,
    TOKEN_CUE,
    TOKEN_FORMATS,
    TOKEN_STARTS,
)


class Hit(NamedTuple):
    kind: str
    start: int
    end: int
    sure: bool = True  # every hit is redacted, but only a sure one blocks an event


Anchors = tuple[str, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Detector:
    kinds: tuple[str, ...]
    cue: str
    # It is given the text and, if they are known, the windows around its anchors.
    find: Callable[[str, Spans | None], Iterator[Hit]]
    anchors: Anchors = ()  # see anchors.py


# An escaped line break, as in a log line or cut JSON, ends a word too. So does a colour code.
START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=[\[;][0-9]m)|(?<=[\[;][0-9]{2}m))"
WORD_START = r"(?:^|[^A-Za-z0-9]|\\[nrt]|\[[0-9;]{1,8}m)"  # the same, for RE2
# Cues match despite escaped quotes, line breaks and a plus for a space, but not these escapes.
OPAQUE_ESCAPE = r"\\[/uUx]|%[0-9a-fA-F]{2}|&[A-Za-z][A-Za-z0-9]+;|&#[0-9xX]|\x00"
_REST_OF_WORD = re.compile(r"(?a)[\w-]{0,512}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*")


def word_cue(cue: str) -> str:
    """The cue at the start of a word only, which needs far fewer of the automaton's states."""
    return rf"(?:{WORD_START}|\\[bf])(?:{cue})"


def end_of(regex: re.Pattern[str], text: str, start: int) -> int:
    match = regex.match(text, start)
    return match.end() if match else start


def _detector(
    kind: str, cue: str, pattern: str, validate: Callable[[str], bool | None]
) -> Detector:
    """Group 1, if any, is the hit. `validate` returns whether it is sure, or None for no hit."""
    regex = re.compile(pattern)

    def find(text: str, _: Spans | None) -> Iterator[Hit]:
        for match in regex.finditer(text):
            if (sure := validate(match[regex.groups])) is not None:
                yield Hit(kind, *match.span(regex.groups), sure)

    return Detector((kind,), cue, find)


def _token_detector(cue: str, formats: str, validate: Callable[[str], bool | None]) -> Detector:
    whole_word = f"{WORD_START}({formats})(?:$|[^A-Za-z0-9])"

    def find(text: str, windows: Spans | None) -> Iterator[Hit]:
        search, position = searcher(whole_word, text, windows), 0
        while match := search(position):
            start, position = match.span(1)
            sure = validate(text[start:position])
            if sure is not None and not _is_inside_base64(text, start, position):
                yield Hit("api_key", start, end_of(_REST_OF_WORD, text, position), sure)

    return Detector(("api_key",), cue, find, TOKEN_ANCHORS)


def _is_inside_base64(text: str, start: int, end: int) -> bool:
    """Whether the match is inside Base64 data, which can hold any short prefix by chance."""
    before = text[max(start - 40, 0) : start]
    is_base64 = len(before) == 40 and _BASE64.fullmatch(text, start - 40, end)
    return bool(is_base64) and not is_wordy(before) and before != before.lower()


def _in_a_vendors_format(token: str) -> bool | None:
    body = token[max(len(token) // 4, 4) :]
    if is_filler(body):
        return None
    is_name = not any(map(str.isdigit, body)) or len(re.findall("[_-]", body)) > len(body) / 10
    return None if is_name and is_wordy(body) else True


def _is_varied(text: str) -> bool:
    body = text[-16:]
    return any(map(str.isdigit, text)) or (body != body.lower() and body != body.upper())


def _bearer(token: str) -> bool | None:
    return is_secret(token, chosen=False) if _is_varied(token) else None


def _password(text: str) -> bool | None:
    return None if is_placeholder(text) else is_secret(text, chosen=True)


def _has_key_material(pem: str) -> bool:
    """Whether a key follows the header. Code that parses keys contains only the header."""
    lines = re.findall(r"[A-Za-z0-9+/]{12,}", pem[:2000])
    return any(line.startswith("MII") or is_random(line, 12) for line in lines)


_PEM = r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
_LOGIN = f"(?:{'|'.join(LOGIN_OPTIONS)})"
_LONG_BASE64 = r"[A-Za-z0-9+/]{40,}+={0,2}"

SECRET_DETECTORS = (
    _detector(
        "private_key",
        _PEM,
        _PEM + r"(?:[\w\s+/=:,.\\]|-(?!----))*+(?:-----END [A-Z0-9 ]{0,42}-----)?",
        _has_key_material,
    ),
    # Kubernetes and many CI systems keep a PEM key in Base64.
    _detector(
        "private_key",
        "LS0tLS1CRUdJTi",
        rf"LS0tLS1CRUdJTi(?=\w{{0,16}}(?:BQUklWQVRF|UFJJVkFUR|BSSVZBVE)){_LONG_BASE64}",
        bool,
    ),
    _detector(
        "jwt",
        r"eyJ[\w-]{8,}\.[\w-]",
        r"(?a)eyJ(?:(?<![\w-]...)|(?<=\\[nrt]...))[\w-]{8,}+(?:\.[\w-]++){1,4}",
        bool,
    ),
    _token_detector(
        f"{word_cue(TOKEN_CUE)}|{INNER_TOKEN_CUE}", TOKEN_FORMATS, _in_a_vendors_format
    ),
    _token_detector(
        word_cue(TOKEN_STARTS),
        rf"(?:{TOKEN_STARTS})[\w-]*",
        lambda text: False if _is_varied(text) else None,
    ),
    _detector(
        "credential",
        r"(?:[Bb]earer|BEARER) [A-Za-z0-9._~+/-]{8}",
        r"(?:earer|EARER)(?<=[Bb].....) ([\w.~+/-]{8,}=*)",
        _bearer,
    ),
    _detector(
        "password",
        r"://[^\s/:]*:[^\s/]+@",
        r"://[^\s/:\"']{0,128}:([^\s/\"]{1,256})@(?=[\w\[])",
        _password,
    ),
    # `curl -u ann:password`, but not `docker -u 1000:1000` or `rsync -a host:/path`.
    _detector(
        "password",
        rf"[ \"']{_LOGIN}[ =\\\"',]*[^\s:]+:[^\s/]",
        r"(?:curl|https?|xh|wget)\b(?:[^\n]|(?<=\\)\n){0,400}?"
        rf"[\s\"']{_LOGIN}[ =\"',]{{0,5}}[^\s:\"']{{1,128}}:((?!/)[^\s\"']{{1,256}})",
        _password,
    ),
    _detector(
        "password",
        r"(?:mysql|mariadb)[^\n]*[ \"']-p|sshpass -p",
        r"(?:(?:mysql|mariadb)[^\n|;&]{0,200}?[ \"']-p|sshpass -p ?)[\"']?([^\s\"',]{1,256})",
        _password,
    ),
)
