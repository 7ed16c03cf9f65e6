"""Canonical form of account and card numbers: one value however it is spaced, dashed or cased."""

import re
from collections.abc import Iterator
from string import ascii_uppercase
from unicodedata import normalize

from normstream.text.search import Prefiltered

# Spaces and dashes of every width, and the characters that print as nothing.
_GAP = r"[\s\u00ad\u200b-\u2015\u2060\u2212\ufeff-]"
_GAPS = re.compile(_GAP)
_NUMBER = re.compile(r"[0-9]{8,34}|[A-Z]{2}[0-9]{2}(?=(?:[A-Z]*[0-9]){6})[A-Z0-9]{11,30}")
_DOTTED = re.compile(r"\w{4}(?:\.\w{4}){2,7}\.\w{1,4}")  # in fours, unlike an IP address
_DATE = re.compile(r"[0-9]{4}-[01][0-9]-[0-3][0-9]|-[0-9]+")  # or a negative number
_PHONE = re.compile(r"[+(](?:[ ().+-]{0,2}[0-9]){8,15}|[0-9]{3}\.[0-9]{3}\.[0-9]{4}")
_LONGEST = 100

_IBAN_START = re.compile(rf"(?<![A-Za-z0-9])[A-Za-z]{{2}}{_GAP}?[0-9]{{2}}")
_IBAN_GROUP = re.compile(rf"(?:{_GAP}{{1,2}}|\.)?([A-Za-z0-9]{{1,35}})")
_LETTER_VALUES = {ord(letter): str(int(letter, 36)) for letter in ascii_uppercase}
# From the ISO 13616 registry.
_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO",
        16: "BE",
        18: "DK FI FK FO GL NL SD",
        19: "MK SI",
        20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV",
        22: "BG BH CR DE GB GE IE ME RS VA",
        23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG",
        25: "LY PT ST",
        26: "IS TR",
        27: "BI DJ FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
        29: "BR EG PS QA UA",
        30: "JO KW MU YE",
        31: "MT SC",
        32: "LC",
        33: "RU",
    }.items()
    for country in countries.split()
}
IBAN_COUNTRIES = tuple(_IBAN_LENGTHS)
# The cue leaves out the starts that `iban_end` would refuse at once.
IBAN_CUE = (
    rf"(?:^|[^A-Za-z0-9])(?:[A-Z]{{2}}|(?i:{'|'.join(IBAN_COUNTRIES)})[^A-Za-z0-9]?)[0-9]{{2}}"
)
_IBAN_STARTS = Prefiltered(_IBAN_START.pattern, IBAN_CUE, reach=8)


def canonical_account(text: str) -> str | None:
    """Upper case without gaps, if the whole text is shaped like an IBAN or 8 to 34 digits.

    The checksum is not checked: a bank may accept what a checksum here would not.
    """
    if not 8 <= len(text) <= _LONGEST:
        return None
    text = normalize("NFKC", text).strip()
    if _DATE.fullmatch(text):
        return None
    number = (text.replace(".", "") if _DOTTED.fullmatch(text) else _GAPS.sub("", text)).upper()
    return number if _NUMBER.fullmatch(number) else None


def one_spelling(text: str) -> str:
    """The canonical form of an account, card or phone number. Any other text is left as it is."""
    if _PHONE.fullmatch(text) and not re.fullmatch(r"\+[0-9]+\.[0-9]+", text):  # or an amount
        return re.sub("[^0-9+]", "", text)
    return canonical_account(text) or text


def iban_end(text: str, start: int, *, checked: bool = True) -> int | None:
    """Where the IBAN that starts here ends, if one does. `checked` asks for a right checksum."""
    head = _IBAN_START.match(text, start)
    if head is None:
        return None
    number, end = _GAPS.sub("", head[0]).upper(), head.end()
    length = _IBAN_LENGTHS.get(number[:2])
    # Some banks issue IBANs outside the registry. Those count if written in the usual way.
    if length is None and not (head[0].isupper() and head[0].isalnum()):
        return None
    while len(number) < (length or 34) and (group := _IBAN_GROUP.match(text, end)):
        number, end = number + group[1].upper(), group.end()
        if length is None and group[1] != group[1].upper():
            break
        if (len(number) == length or length is None) and _NUMBER.fullmatch(number):
            remainder = int((number[4:] + number[:4]).translate(_LETTER_VALUES)) % 97
            if remainder == 1 or (length and not checked):
                return end
    return None


def ibans_in(text: str, *, checked: bool = True) -> Iterator[tuple[int, int]]:
    """The start and end of each IBAN in running text, however it is grouped."""
    position = 0
    for head in _IBAN_STARTS.finditer(text):
        if head.start() >= position and (end := iban_end(text, head.start(), checked=checked)):
            yield head.start(), end
            position = end
