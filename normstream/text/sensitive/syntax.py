"""Syntax detectors: secrets that a file format, a query or a command puts in a known place."""

import re
from collections.abc import Iterator

from normstream.text.search import Spans, searcher
from normstream.text.sensitive.field_names import NAME_ANCHORS, NAME_CUE
from normstream.text.sensitive.keywords import NAMED_KINDS, QUOTE, SPACE, classify_named
from normstream.text.sensitive.patterns import Detector, Hit
from normstream.text.sensitive.placeholders import is_placeholder, is_random, is_secret

_BARE = r"[\"']?([^\s\"']{1,256})"
_QUOTED = r"[\"']([^\"'\n]{1,256})[\"']"
_NAME = r"([\w.-]{1,64})"

# Each is a short cue, and the whole form in RE2, whose last group is the secret.
_PASSWORDS = {
    # SQL
    rf"(?i)(?:identified (?:with \w+ )?by|password) {QUOTE}": (
        r"(?i)(?:identified (?:with \w+ )?by|(?:create|alter) (?:user|role) [^;\n]{1,80} password) "
        + _QUOTED
    ),
    # .netrc and redis.conf
    rf"login \S+{SPACE}+password ": rf"(?:machine \S+|default)\s+login \S+\s+password {_BARE}",
    "requirepass |masterauth ": rf"(?m)(?:^|--|(?i:set) )(?:requirepass|masterauth) {_BARE}",
    # Connection strings of ODBC, Go's MySQL driver and Oracle
    r"(?i)(?:pwd|password)=\{": r"(?i); ?(?:pwd|password)=\{([^}\n]{0,128}[^a-z_.}\n][^}\n]*)\}",
    r"@(?:tcp|unix)\(": r"\w:([^\s:\"']{1,256})@(?:tcp|unix)\(",
    "jdbc:oracle:|sqlplus ": r"(?:jdbc:oracle:\w+:|sqlplus )\w+/([^\s@]{1,256})@",
    # Clients
    r"[aA]uth ?=? ?\(": rf"(?:auth ?= ?|(?:Basic|Digest)Auth)\([^,()\n]{{1,80}}, ?{_QUOTED}\)",
    "(?:docker|podman|registry|az|oc) login ": (
        rf"\b(?:docker|podman|registry|az|oc) login (?:[^\n|;&]{{0,200}} )?-p {_BARE}"
    ),
    "redis-cli ": rf"redis-cli (?:[^\n|;&]{{0,200}} )?-a {_BARE}",
}
# These places also hold ordinary words, so only a random value counts.
_KEYS = {
    r"(?i)[?&](?:key|sig|x-\w+-signature)=": (
        r"(?i)[?&](?:key|sig|x-(?:amz|goog)-signature)=([\w%+/=-]{24,})"
    ),
    r"://[\w-]{20,}@": r"https?://([\w-]{20,})@",
    "Private-Lines: ": r"Private-Lines: \d+\s+((?:[A-Za-z0-9+/=]+\r?\n)*[A-Za-z0-9+/=]{16,})",
}
# A name that is further from its value than `=` or `:`. The first group is the name.
_NAMED = {
    rf"(?i){NAME_CUE}: [|>]": rf"{_NAME}: [|>][+-]?\r?\n[ \t]+(\S+)(?:\r?\n|$)",  # YAML
    rf"(?i)(?:env|set) [\w.-]*{NAME_CUE} ": rf"(?m)(?:^ENV|config(?:ure)? set) {_NAME} {_BARE}",
    rf"(?i){NAME_CUE}</key>": rf"<key>{_NAME}</key>\s*<string>([^<]+)<",
    rf"(?i){NAME_CUE}><!\[CDATA": rf"<{_NAME}><!\[CDATA\[([^\]]+)\]",
    rf"(?i)name={QUOTE}[\w.-]*{NAME_CUE}{QUOTE} ": (
        rf"name=[\"']{_NAME}[\"'] [^<>]{{1,200}} value={_QUOTED}"
    ),
    "form-data; name=": rf'form-data; name="{_NAME}"\r?\n\r?\n([^\r\n]+)',
    rf"(?i){NAME_CUE}{QUOTE} \{{": rf'variable "{_NAME}" \{{[^{{}}]*?default *= *{_QUOTED}',
}


def _detector(kind: str | None, cue: str, form: str) -> Detector:
    """With no kind, the name in the form says which it is."""

    def find(text: str, _: Spans | None) -> Iterator[Hit]:
        search, position = searcher(form, text), 0
        while match := search(position):
            start, position = match.span(1 if kind else 2)
            value = text[start:position]
            if kind is None:
                if classified := classify_named(text[slice(*match.span(1))], value):
                    yield Hit(classified[0], start, position, classified[1])
            elif kind == "password":
                if not is_placeholder(value):
                    yield Hit(kind, start, position, is_secret(value, chosen=True))
            elif is_random(value) and not _UUID.fullmatch(value):
                yield Hit(kind, start, position)

    anchors = NAME_ANCHORS if NAME_CUE in cue else ()
    return Detector((kind,) if kind else NAMED_KINDS, cue, find, anchors)


_UUID = re.compile(r"\w{8}(?:-\w{4}){3}-\w{12}")  # more often a record's key than an API's

SYNTAX_DETECTORS = tuple(
    _detector(kind, cue, form)
    for kind, forms in (("password", _PASSWORDS), ("credential", _KEYS), (None, _NAMED))
    for cue, form in forms.items()
)
