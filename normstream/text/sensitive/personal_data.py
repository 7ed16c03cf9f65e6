"""Detectors of personal data: card, account, social security and phone numbers, and email."""

import re
from collections.abc import Callable, Iterator

from normstream.text.accounts import IBAN_COUNTRIES, iban_end
from normstream.text.search import Prefiltered, Spans, searcher
from normstream.text.sensitive.patterns import START, WORD_START, Detector, Hit, end_of, word_cue

# Not a part of a longer number, such as a fraction or a UUID.
_NUMBER_START = START + r"(?<![0-9]\.)(?<![0-9][0-9a-f]-)(?<![a-f][0-9]-)"
_NUMBER_END = r"(?![A-Za-z0-9])(?![.-][0-9])"
_RUN = re.compile(r"(?s)[A-Za-z0-9]+|.")
# Each of these numbers has at least seven digits.
_NUMBER_ANCHORS = (r"[0-9](?:[ ().-]{0,3}[0-9]){6}(?:[^0-9]|$)",)
_ALONE = r"(?<![0-9] ){}(?! [0-9])"  # not a row of a table


def _number_detector(
    kind: str, cue: str, pattern: str, valid: Callable[[str], int] = len, after: str = ""
) -> Detector:
    """Tries `pattern` where the cue starts. `valid` gives the length of the part that counts.

    `after` matches the words that must come before the number.
    """
    regex = re.compile(f"{_NUMBER_START}(?:{pattern}){_NUMBER_END}")
    whole = f"{after}({cue})" if after else cue

    def find(text: str, windows: Spans | None) -> Iterator[Hit]:
        search, position = searcher(whole, text, windows), 0
        while place := search(position):
            start = place.start(1 if after else 0)
            match = regex.match(text, start)
            if length := valid(match[0]) if match else 0:
                yield Hit(kind, start, start + length)
            position = start + length if length else end_of(_RUN, text, start)

    # In JSON, a word may follow `\n`.
    return Detector((kind,), whole.replace(r"\b", ""), find, _NUMBER_ANCHORS)


_ISSUERS = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6\d)\d{14,17}"
    r"|(?:1800|2131)\d{11}|(?:5018|5020|5038|5893|6304|6390|6759|676[1-3])\d{8,15}"
)


def _passes_luhn(digits: str) -> bool:
    doubled = "".join(str(2 * int(digit)) for digit in digits[-2::-2])
    return sum(map(int, digits[::-2] + doubled)) % 10 == 0


def is_card(digits: str) -> bool:
    return _ISSUERS.fullmatch(digits) is not None and _passes_luhn(digits)


def _card(text: str, test: Callable[[str], bool] = is_card) -> int:
    groups = list(re.finditer("[0-9]+", text))
    for kept in (groups, groups[:-1]):  # the last group may be the security code
        digits = "".join(group[0] for group in kept)
        if 12 <= len(digits) <= 19 and test(digits):
            return kept[-1].end()
    return 0


def _named_card(text: str) -> int:
    """Beside a word such as "card", any issuer and any grouping will do."""
    return _card(text, lambda digits: len(set(digits)) > 1 and _passes_luhn(digits))


_IBAN_GAP = "(?:[ .-]|  )?"
_IBAN_CUE = (
    rf"[A-Z]{{2}}[0-9]{{2}}(?: ?[A-Z0-9]{{4}}){{2}} ?[A-Z0-9]{{3}}"
    rf"|(?i:{'|'.join(IBAN_COUNTRIES)}) ?"
    rf"[0-9]{{2}}(?:{_IBAN_GAP}[A-Za-z]){{0,4}}{_IBAN_GAP}[0-9](?:{_IBAN_GAP}[0-9]|\w){{2}}"
    rf"(?:{_IBAN_GAP}[0-9]){{3}}(?:{_IBAN_GAP}\w){{5}}"
)
_IBAN_ANCHORS = (
    r"[A-Z]{2}[0-9]{2} ?[A-Z0-9]{4}",
    r"(?i)[a-z]{2} ?[0-9]{2}(?:[ .-]{0,2}[a-z]){0,4}[ .-]{0,2}[0-9][\w .-]{10}",
)
_COUNTRY_ALONE = f"{WORD_START}({_IBAN_CUE})"


def _find_ibans(text: str, windows: Spans | None) -> Iterator[Hit]:
    search, position = searcher(_COUNTRY_ALONE, text, windows), 0
    while place := search(position):
        start = place.start(1)
        if end := iban_end(text, start):
            yield Hit("iban", start, end)
        position = end or start + 2


_DATE = re.compile(r"(?:19|20)\d\d([./-])\d\d?\1\d\d?\b|\d\d?([./-])\d\d?\2(?:19|20)\d\d\b")
_NO_PHONE = re.compile(r"\+?\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}|(?:19|20)\d\d ?- ?(?:19|20)\d\d")


def _phone(text: str, fewest: int = 10) -> int:
    number = re.split(r" ?(?:x|ext)", text)[0]
    fits = fewest <= sum(map(str.isdigit, number)) <= 15
    return len(text) if fits and not (_NO_PHONE.fullmatch(number) or _DATE.match(number)) else 0


def _named_phone(text: str) -> int:
    return _phone(text, 7)


def _find_emails(text: str, _: Spans | None) -> Iterator[Hit]:
    return (Hit("email", *match.span()) for match in _EMAIL.finditer(text))


_EMAIL = Prefiltered(
    r"(?a)(?<![\w.%+-])[\w.%+-]{1,64}+@(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}\b(?!:[\w~/])",
    "@",
    reach=640,
)
_GAP = r"(?:[ -]{1,3}|\.)"
_CARD = (
    rf"(?:[2-6][0-9]{{3}}|1800)(?:[0-9]{{8,15}}|{_GAP}[0-9]{{6}}{_GAP}[0-9]{{4,5}}"
    rf"|(?:{_GAP}[0-9]{{4}}){{3}}(?:[ -][0-9]{{3}})?|[0-9]{{4}}[ -][0-9]{{8}})"
)
_CARD_WORDS = r"(?i:\b(?:(?:credit|debit)?cards?|cc|visa|mastercard|maestro|amex)\b)[^0-9]{0,40}"
_DIGITS = r"[0-9](?:[ -]{0,2}[0-9]){11,21}"
_SSN, _SPACED_SSN = (f"[0-9]{{3}}{gap}[0-9]{{2}}{gap}[0-9]{{4}}" for gap in "- ")

_EXTENSION = r"(?: ?(?:x|ext\.? ?)[0-9]{1,5})?"
_PHONES = (
    r"\+[1-9](?:[ ().-]{0,2}[0-9]){9,14}",
    r"(?:1[ -])?\([0-9]{3}\) ?[0-9]{3}[ .-][0-9]{4}",
    r"(?:(?:00)?1[.-])?[0-9]{3}(?:-[0-9]{3}-|\.[0-9]{3}\.)[0-9]{4}",
    r"\(0[0-9]{1,4}\) ?[0-9]{3,4}[ -]?[0-9]{3,4}",
    r"\([0-9]{2}\) [0-9]{4,5}-[0-9]{4}",
    r"0[1-9](?:\.[0-9]{2}){4}",
)
# National numbers, which mostly begin with 0.
_SPACED_PHONE = (
    r"(?:[2-9][0-9]{2} [0-9]{3} [0-9]{4}|0[1-9][0-9]{1,3} [0-9]{3,4} ?[0-9]{3,4}"
    r"|0[1-9][0-9]{1,2}[ -][0-9]{2,3} [0-9]{2} [0-9]{2})"
)
_ANY_PHONE = r"[+(]{0,2}[0-9](?:[ ().-]{0,2}[0-9]){6,14}"
_GROUPED_PHONE = r"[+(]{0,2}[0-9]{1,5}(?:[ ().-]{1,2}[0-9]{2,8}){1,5}"
# Words that say that a number is a phone's, and words that only suggest it.
_PHONE_WORDS = (
    r"(?i:\b(?:(?:tele|cell)?phone|mobile|tel|fax|whatsapp)(?: (?:number|no))?(?: is)?"
    r"|\b(?:call|ring|text|reach|contact|phone)(?:ed)? (?:me|us|him|her|them)(?: back)? (?:at|on))"
    r"(?:[\s:.#*=-]|\\[nrt]){1,6}"
)
_PHONE_HINTS = (
    r"(?i:\b(?:(?:call(?:ed|ing)?|dial(?:l?ed|l?ing)?|ring|text(?:ed|s)?|sms|messages?"
    r"|answer(?:ing|s)?|reach(?:ed)?|phoned?)(?: [a-z']{1,10}){0,3} (?:at|on|to|from)"
    r"|call|dial|cell|desk|office|contact|hotline"
    r"|(?:my|his|her|our|their)(?: [a-z]{1,10})? number(?: is)?))"
    r"(?:[\s:]|\\[nrt]){1,4}"
)

PERSONAL_DETECTORS = (
    _number_detector(
        "ssn", f"{_SSN}|{_SPACED_SSN}", f"(?!000)(?:{_SSN}|{_ALONE.format(_SPACED_SSN)})"
    ),
    _number_detector("card", _CARD, _CARD, _card),
    Detector(("iban",), word_cue(_IBAN_CUE), _find_ibans, _IBAN_ANCHORS),
    _number_detector(
        "phone",
        "|".join((*_PHONES, _SPACED_PHONE)),
        f"(?:{'|'.join(_PHONES)}|{_ALONE.format(_SPACED_PHONE)}){_EXTENSION}",
        _phone,
    ),
    Detector(("email",), r"[\w.%+-]@[\w-]+\.[\w-]", _find_emails),
)
# Numbers that count because of the words before them.
NAMED_NUMBER_DETECTORS = (
    _number_detector("card", r"[0-9](?:[ -]{0,2}[0-9]){11}", _DIGITS, _named_card, _CARD_WORDS),
    _number_detector("phone", _ANY_PHONE, _ANY_PHONE + _EXTENSION, _named_phone, _PHONE_WORDS),
    _number_detector("phone", _ANY_PHONE, _GROUPED_PHONE + _EXTENSION, _named_phone, _PHONE_HINTS),
)
