"""Keyword detectors: values that are identified by the name beside them."""

import re
from collections.abc import Iterator
from typing import Any

from normstream.text.search import Spans, searcher
from normstream.text.sensitive.field_names import (
    NAME_ANCHORS,
    NAME_CUE,
    VENDOR_ANCHORS,
    VENDOR_CUE,
    is_vague,
    is_vendors_key,
    key_kind,
)
from normstream.text.sensitive.patterns import Detector, Hit, end_of
from normstream.text.sensitive.placeholders import (
    is_generated,
    is_literal,
    is_placeholder,
    is_random,
    is_secret,
)

_SECRETS = ("password", "credential")
NAMED_KINDS = (*_SECRETS, "ssn", "card", "iban", "phone")
QUOTE = r"\\*[\"'`]"
SPACE = r"(?:\s|\\+[nrt])"
_TYPE = r"(?::[ ]?&?[A-Za-z][\w\[\]| ]{0,24}| string| As String)"
_ASSIGN = r"(?:=>|[:?]{1,2}=|[:=>])"
_SEPARATORS = (
    # {"name": "password", "value": ...}, also in YAML and XML
    rf"(?:{QUOTE})?,?{SPACE}{{0,40}}(?:{QUOTE})?\w{{0,12}}value(?:{QUOTE})? ?[:=]",
    rf"{_TYPE} = ",
    rf"{QUOTE},",  # ("password", ...) in a call, a header list or argv
    rf"(?:(?:{QUOTE})?\]?|\*\*)(?:[ \t]*{_ASSIGN}| is:?|[ \x00]+)",
)
# The last separator is a bare space, which counts only after an option or before a number.
_LABEL = (
    rf"(?i)({NAME_CUE})(?:{'|'.join(_SEPARATORS[:3])}"
    rf"|(?:[^a-z0-9]{{0,3}}{QUOTE}\]?|\]|\*\*)?"
    rf"(?:(?:[ \t]|\\+t)*{_ASSIGN}| is| +[\\\"'`+(]*(?:[a-z]{{2}})?[0-9]))"
    rf"|--[\w.-]{{0,32}}({NAME_CUE})[ \x00]"
)
_SEPARATOR = re.compile(rf"(?i)({'|'.join(_SEPARATORS)})(?:\*\*)?\s{{0,16}}")
# RE2 finds the place quickly, but is slow to say where in it the name ends.
_LABEL_PLACE = _LABEL.replace(f"({NAME_CUE})", NAME_CUE)
_LABEL_PARTS = re.compile(_LABEL, re.ASCII)
_NAME = re.compile(r"[\w .-]*")
_VALUE = re.compile(
    r"""[bru]?(?P<quote>\\{0,7}["'`])"""
    r"""(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n])){0,1024}+)(?P=quote)"""
    r"""|\\{0,7}["'`]?(?P<bare>(?:(?:[Bb]earer|Basic|[Tt]oken) )?[^\s"'`\\\x00]{1,256})"""
)
_MORE = re.compile(r"[^\s\"'`\\&]*")
_BARE_END = re.compile(r"[&;,][\w.-]{1,40}=|</|[.,;:)}\]]{1,8}$")
# Code that fetches a secret, the name of a type, or the place where a secret is kept.
_CODE = re.compile(
    r"[a-z_.]+(?:[A-Z][a-z_.]+)*[(\[].*|(?:self|this|os|env|process|settings|config|args|req\w*)\.[\w.]+"
    r"|(?:[={\[]|https?://).*|~?/[a-z0-9_./-]*|str|int|string"
)
# Probably code: a call, an index, an attribute, a generic type, or a name of several words.
_EXPRESSION = re.compile(
    r"[(*&$@!-].*|.*,\w+:.*|.*\[\[.*|.*\)\.\w+\(?|[A-Za-z_][\w.]*(?:[(\[<]|::|->)(?:[A-Za-z_)\]].*)?|[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w*)+!?"
    r"|_*[A-Za-z]+[0-9]{0,2}(?:_+[A-Za-z]+[0-9]{0,2})+|_\w+|[A-Z]?[a-z]{2,}(?:[A-Z][a-z]+)+"
)
_SECTION = re.compile(r"(?m)^\[[\w .-]+\]\r?\n(?:(?:[\w.-]+ *=.*|[#;].*|\r?)\n)*[\w.-]+ *= *\Z")
_NUMBER = re.compile(r"\+?\(?[0-9](?:[ ().-]{0,2}[0-9]){2,22}")
_ACCOUNT = re.compile(r"[A-Za-z]{2}[0-9]{2}(?:[A-Za-z0-9]{11,30}|(?: [A-Z0-9]{1,4}){3,8})")
_CONTRACT_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")  # a blockchain token's public address
_COOKIES = re.compile(r"(?:; [^\s=;\"']{1,64}=[^\s;\"'\\]{0,4096})*")


def classify_named(name: str, value: Any) -> tuple[str, bool] | None:
    """The kind of a value that has this name, and whether that is certain enough to block."""
    kind = key_kind(name)
    if kind is None:
        is_key = isinstance(value, str) and is_vendors_key(name) and _is_bare_key(value)
        return ("api_key", True) if is_key else None
    if value in (None, [], {}) or isinstance(value, bool):
        return None
    if isinstance(value, str) and is_placeholder(value):
        return None
    if kind in _SECRETS and isinstance(value, str) and not is_vague(name):
        # In data, unlike in code, even a weak password is likely to be in use.
        return kind, is_literal(value) and value.lower() != name.lower()
    return kind, _is_real(name, kind, value)


def _is_real(name: str, kind: str, value: Any) -> bool:
    if isinstance(value, dict):  # as often a schema or a group of settings as a secret
        held = (item for key, item in value.items() if not str(key).lower().endswith("name"))
        return any(_is_real("token", kind, item) for item in held)
    if isinstance(value, list | tuple):
        return any(_is_real(name, kind, item) for item in value)
    text = str(value)
    if kind not in _SECRETS:
        return sum(map(str.isdigit, text[:100])) >= 3
    if is_vague(name) and _CONTRACT_ADDRESS.fullmatch(text):
        return False
    if "cookie" in name.lower() and "=" in text:
        crumbs = (crumb.partition("=")[2] for crumb in text.split(";")[:50])
        return any(is_secret(crumb, chosen=False) for crumb in crumbs)
    return value is not None and is_secret(text, chosen=not is_vague(name))


def _is_bare_key(text: str) -> bool:
    is_name = _EXPRESSION.fullmatch(text) and not re.search(
        r"[0-9]\w*[A-Za-z]\w*[0-9]|[0-9]{3}", text
    )
    return _KEY.fullmatch(text) is not None and not is_name and is_random(text)


def name_before(text: str, end: int) -> str:
    name = text[max(end - 48, 0) : end]
    if "\\" in name:
        name = re.sub(r".*\\[nrt]", "", name)
    return name[len(name) - end_of(_NAME, name[::-1], 0) :]


def _find_labelled(text: str, windows: Spans | None) -> Iterator[Hit]:
    """Values after a sensitive name: `password=hunter2`, `"apiKey": "..."`, `--token ...`."""
    search, position = searcher(_LABEL_PLACE, text, windows), 0
    while place := search(position):
        start, position = place.span()
        if label := _LABEL_PARTS.match(text, start):
            position = max(label.end(1), label.end(2))  # what follows may be the next name
            if hit := _after_name(text, position):
                yield hit
                position = hit.end


def _after_name(text: str, name_end: int) -> Hit | None:
    name = name_before(text, name_end)
    kind = key_kind(name)
    if kind is None or (linked := _SEPARATOR.match(text, name_end)) is None:
        return None
    separator, start = linked[1].strip("\\\"'`]* \t\0"), linked.end()
    if separator == ">" and f"</{name}" not in text[start : start + 1024]:
        return None
    is_option = name.rpartition(" ")[2].startswith("--")
    if separator == "," and not is_option and not _opens_pair(text, name_end - len(name)):
        return None
    if kind not in _SECRETS:
        return _number_at(text, start, kind)
    if "value" in separator.lower():
        separator = "value"
    elif separator.endswith("=") or (is_option and not separator):
        separator = "="
    return _secret_at(text, start, name, kind, separator) if separator else None


def _opens_pair(text: str, name_start: int) -> bool:
    return text[max(name_start - 12, 0) : name_start].rstrip("\\\"'`b \n").endswith(("(", "["))


def _number_at(text: str, start: int, kind: str) -> Hit | None:
    ahead = text[start : start + 4]
    start += len(ahead) - len(ahead.lstrip("\\\"'`"))
    number = (_ACCOUNT if kind == "iban" else _NUMBER).match(text, start)
    least = {"ssn": 9, "phone": 7}.get(kind, 3)
    return Hit(kind, *number.span()) if number and len(number[0]) >= least else None


def _secret_at(text: str, start: int, name: str, kind: str, separator: str) -> Hit | None:
    match = _VALUE.match(text, start)
    if match is None or (separator == "=" and text[start - 1] in "\r\n" and not match["quote"]):
        return None  # left empty
    if not match["quote"]:
        return None if separator == "," else _bare_secret(text, match, name, kind, separator)
    value = match["quoted"]
    if is_placeholder(value) or (separator == "," and value.startswith("--")):
        return None
    if separator == "," and not name.startswith("--"):
        # After a comma, this may be the next name in a list or a default, and not the value.
        sure = _is_real("token", kind, value)
        closed = text[match.end() : match.end() + 1] in ("]", ")")
        return Hit(kind, *match.span("quoted"), sure) if sure or closed else None
    # A prompt such as "Password: " ends in a quote, and what follows it is code.
    is_code = value[0] in " ,)" or value[-1] in " ("
    sure = is_generated(value) or (not is_code and _is_real(name, kind, value))
    return Hit(kind, *match.span("quoted"), sure)


def _bare_secret(
    text: str, match: re.Match[str], name: str, kind: str, separator: str
) -> Hit | None:
    start, value = match.start("bare"), match["bare"]
    if is_placeholder(value):
        return None
    if cut := _BARE_END.search(value):
        value = value[: cut.start()]
    end = start + len(value)
    passed_on = name.lower().endswith(value.lower()) and text[end : end + 1] in (",", ")")
    is_key = (_is_bare_key(value) and value.count(".") != 1) or is_generated(value)
    if not is_key and (passed_on or is_placeholder(value) or _CODE.fullmatch(value)):
        return None
    if value[:1] == "-" and not is_key:
        return None
    if separator not in ("=", ">", "value"):
        # In prose a plain word follows as often as a secret: "the secret: be kind".
        plain = value.replace("-", "").isalpha() and value[1:] == value[1:].lower()
        ends_line = text[end : end + 1] in ("", "\n", "\r", "\\") and separator == ":"
        if len(value) < 4 or (plain and not (ends_line and kind == "password")):
            return Hit(kind, start, end) if is_random(value, 20) else None
    if end - start >= 256:
        end = end_of(_MORE, text, end)
    if name.lower().endswith("cookie"):
        end = end_of(_COOKIES, text, end)
    if is_generated(value):
        return Hit(kind, start, end)
    is_setting = is_key or not _is_variable(text, start, end, separator)
    sure = is_setting and _is_real(name, kind, text[start:end])
    return Hit(kind, start, end, sure)


def _is_variable(text: str, start: int, end: int, separator: str) -> bool:
    """Whether a value without quotes is code, as in `token = raw`, and not a setting."""
    value = text[start:end]
    if _EXPRESSION.fullmatch(value):
        return value[0] not in "$@!*&" or "," in value or not any(map(str.isdigit, value))
    if not value.isalpha():
        return False
    if text[end : end + 1] in (",", ")") or (separator == ":" and value[0].isupper()):
        return True
    is_spaced = separator == "=" and text[max(start - 3, 0) : start].endswith("= ")
    return is_spaced and not _SECTION.search(text[max(start - 500, 0) : start])


_BY_VENDOR = (
    rf"(?i){VENDOR_CUE}((?:{QUOTE})?\]?(?:{_TYPE} =|(?:[ \t]|\\+t)*{_ASSIGN}| is|{QUOTE},)"
    rf"{SPACE}{{0,16}}(?:{QUOTE})?)([\w+/=.-]{{16}})"
)
_KEY = re.compile(r"(?a)[\w+/=.-]{16,512}")


def _find_by_vendor(text: str, windows: Spans | None) -> Iterator[Hit]:
    """A long random value after a vendor's name: `ALGOLIA_KEY=...`."""
    search, position = searcher(_BY_VENDOR, text, windows), 0
    while place := search(position):
        start = place.start(2)
        position = end_of(_KEY, text, start)
        key = text[start:position].rstrip(".")
        if is_vendors_key(name_before(text, place.start(1))) and _is_bare_key(key):
            yield Hit("api_key", start, start + len(key))


KEYWORD_DETECTORS = (
    Detector(NAMED_KINDS, _LABEL, _find_labelled, NAME_ANCHORS),
    Detector(("api_key",), _BY_VENDOR, _find_by_vendor, VENDOR_ANCHORS),
)
