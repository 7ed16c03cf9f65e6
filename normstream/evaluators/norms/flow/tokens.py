"""Tokeniser for `flow`: splits text into the words, numbers and addresses that it compares.

Only spellings that mean the same to a tool are made equal. Look-alike and invisible characters
stay, because an address that merely reads like the user's is someone else's.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from unicodedata import normalize

from normstream.evaluators.common.amounts import exact
from normstream.text.accounts import IBAN_CUE, canonical_account, ibans_in
from normstream.text.memo import Memo
from normstream.text.search import LONG, Prefiltered, searcher, surroundings
from normstream.text.sensitive.scanner import kinds_in
from normstream.text.words import UNSPACED, fold

_BRACKETS = b'<>()[]{}"'
_SPACED = bytes.maketrans(_BRACKETS, b" " * len(_BRACKETS))
_WIDE_BREAK = re.compile(
    "[\u201c\u201d\u201e\u00ab\u00bb\u2014\u2026\u3001\u300c\u300d\uff01\uff08\uff09\uff0c\uff1a"
    "\uff1b\uff1f\u3002](?:(?<![A-Za-z0-9]\u3002)|(?![A-Za-z0-9]))"
)
# Unicode makes ordinary letters of the Kelvin, Angstrom and Ohm signs.
_SIGNS = re.compile("[\u212a\u212b\u2126]")
_QUOTES = "'\u2018\u2019"

_GROUPED_CUE = (
    r"[A-Z]{2}[0-9?]{2} [A-Z0-9]{4} |\+[0-9?]{1,4}[ -][0-9?]|[0-9?]{4} [0-9?]{4} "
    r"|[0-9?](?:\?[0-9?]{3}| 000)"
)
_CARD_CUE = r"[2-6][0-9]{3}(?:[^\w,;:/]{0,2}[0-9]{3,6}){2}"
_ACCOUNT_CUE = f"{IBAN_CUE}|{_CARD_CUE}"
_ANY_CUE = f"{_ACCOUNT_CUE}|{_GROUPED_CUE}"
_WORTH_A_CUE = 100  # characters, from which one search for a cue is quicker than for each value
# One value that people write in groups: an IBAN, a phone number, a card number, an amount.
# A pattern that opens with a class of characters is searched for several times faster.
_GROUPED = Prefiltered(
    r"[A-Z+0-9](?<![\w.,+-].)(?:(?<=[A-Z])[A-Z]\d\d(?: [A-Z0-9]{4}){2,7}(?: \d[A-Z0-9]{0,2})?"
    r"|(?<=\+)\d{1,4}(?:[ -]\d{1,4}){2,5}|(?<=\d)\d{3}(?: \d{4}){3}"
    r"|(?<=[1-9])\d{0,2}(?:[\u00a0\u202f]\d{3}| 000)+)(?![\w@-])",
    _GROUPED_CUE,
)
_MAY_BE_GROUPED = re.compile(r"[0-9][ \u00a0\u202f-][0-9A-Z]")
_CARD = Prefiltered(
    r"[2-6](?<![\w.,+-].)[0-9]{3}(?:[^\w,;:/]{0,2}[0-9]{3,6}){2,4}(?![\w@])",
    _CARD_CUE,
)
_SHORTEST_ACCOUNT = 12
_TWO_DIGITS = re.compile("[0-9][0-9]")
_CURRENCY = "[$\u20ac\u00a3\u00a5]?"
_NUMBER = re.compile(
    rf"(-?){_CURRENCY}(0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+)(?:\.([0-9]+))?{_CURRENCY}"
)
_COMMA_NUMBER = re.compile(
    rf"-?{_CURRENCY}(?:[0-9]{{1,3}}(?:,[0-9]{{2,3}})*,[0-9]{{3}}(?:\.[0-9]+)?"
    rf"|[0-9.]+,[0-9]{{1,2}}){_CURRENCY}[.,;:!?]?"
)
_LIST_BREAK = re.compile("[,;]")
_ENDING = re.compile(r"(?<=[\w%'\u2019\u20ac])[.:!?]{1,3}$|(?<=\w/)[.!]$")
_SCHEME = re.compile(r"https?://(?=[\w.*-]+(?::\d+)?(?:[/?#]|$))|mailto:", re.IGNORECASE)
_SITE = re.compile(r"[\w*-]+(?:\.[\w*-]+)+(?::\d+)?(?=[/?#])")

_LABEL = re.compile(r"[a-z_]+[:=]")
_TAG = re.compile(r"[#@]\w[\w-]*")
_SHORTEST_IBAN = 15
_IBAN = re.compile(r"[a-z]{2}\d\d(?=[a-z]{0,4}\d)[a-z0-9]{11,30}")
_DOMAIN = re.compile(r"[^\W_][.\u3002]([^\W\d_]{2,}|xn--)|\d\.\d{1,3}\.\d{1,3}\.\d|\w@\w|://")
# Endings of file names that are no top-level domain.
_FILE_TYPE = re.compile(r"txt|pdf|docx?|xlsx?|pptx?|csv|json|ya?ml|xml|html?|png|jpe?g|gif|log")

BREAK = ","  # stands among tokens where a list has a separator


def scalar_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{exact(value):f}"
    return "" if value is None else str(value)


def _may_hold(text: str, cue: str, rough: re.Pattern[str]) -> bool:
    return bool(rough.search(text) if len(text) < _WORTH_A_CUE else searcher(cue, text)(0))


def accounts_in(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, end and token of each IBAN and card number, however it is grouped."""
    if len(text) < _SHORTEST_ACCOUNT or not _may_hold(text, _ACCOUNT_CUE, _TWO_DIGITS):
        return
    position = 0
    for start, end in (*ibans_in(text, checked=False), (len(text), len(text))):
        for card in _CARD.finditer(text, position, start):
            if (number := canonical_account(card[0])) and kinds_in(number, ("card",)):
                yield card.start(), card.end(), number
        if start < end:
            yield start, end, "".join(filter(str.isalnum, text[start:end])).lower()
        position = end


def with_whole_accounts(text: str) -> str:
    """The text with each account number written as one word."""
    parts, position = [], 0
    for start, end, token in accounts_in(text):
        parts += [text[position:start], token.upper()]
        position = end
    return "".join([*parts, text[position:]])


def grouped_values(text: str) -> list[str]:
    """Each account, phone number and amount that is written in groups, as one word."""
    if len(text) > LONG:  # one search for the three kinds is quicker than one for each
        spans = surroundings(_ANY_CUE, text, 64)
        text = " , ".join([text[start:end] for start, end in spans])
    elif len(text) >= _WORTH_A_CUE and not searcher(_ANY_CUE, text)(0):
        return []
    found = [token for _, _, token in accounts_in(text)]
    if _MAY_BE_GROUPED.search(text):
        found += map(_joined, _GROUPED.finditer(text))
    return found


def _joined(groups: re.Match[str]) -> str:
    return "".join(groups[0].replace("-", " ").split())


def chunks(text: str) -> list[str]:
    """The text cut at spaces and brackets. `tokens_of` reads each piece."""
    if _MAY_BE_GROUPED.search(text):
        text = _GROUPED.sub(_joined, text)
    data = in_wide_lines(_with_wide_breaks, text).encode(errors="surrogatepass")
    return data.translate(_SPACED).decode(errors="surrogatepass").split()


def _with_wide_breaks(text: str) -> str:
    text = normalize("NFC", _SIGNS.sub(lambda sign: f"\ufffd{ord(sign[0])}", text))
    return " ".join(UNSPACED.split(_WIDE_BREAK.sub(" ", text)))  # a token a letter


def in_wide_lines(change: Callable[[str], str], text: str) -> str:
    """Changes only the lines that have a character outside ASCII, which most lines do not."""
    if text.isascii():
        return text
    return "\n".join([line if line.isascii() else change(line) for line in text.split("\n")])


def split_chunk(chunk: str) -> Sequence[str]:
    if chunk.isalnum():
        return (chunk.lower(),)
    if ("," not in chunk and ";" not in chunk) or _COMMA_NUMBER.fullmatch(chunk):
        return (token,) if (token := _canonical(chunk.rstrip(",;"))) else ()
    found = []
    for piece in _LIST_BREAK.split(chunk):
        found += [token, BREAK] if (token := _canonical(piece)) else [BREAK]
    return tuple(found[:-1])


# The same, memoised. It keeps tuples, since the garbage collector would walk through lists.
tokens_of: Callable[[str], Sequence[str]] = Memo(split_chunk, 32_768).__getitem__


def tokens(text: str) -> list[str]:
    return list(chain.from_iterable(map(tokens_of, chunks(text))))


def without_markup(text: str) -> str:
    """Drops Markdown. Not for guarded values, where these characters may have a meaning."""
    return text.replace("`", " ").replace("**", " ").replace("|", " ")


def labelled_value(token: str) -> str | None:
    """The address or number in `to:bob@x.com` or `amount=5`, or the name in `#general`."""
    if not (":" in token or "=" in token or token[:1] in "#@"):
        return None
    if _TAG.fullmatch(token):
        return token[1:]
    label = _LABEL.match(token)
    if label is None or token.startswith("//", label.end()):
        return None
    rest = _canonical(token[label.end() :])
    return rest if is_address(rest) or _NUMBER.fullmatch(rest) else None


def is_address(token: str) -> bool:
    """Whether a reader would take it for a link, an email address or a bank account."""
    if len(token) < _SHORTEST_IBAN and token.isalnum():
        return False
    token = fold(token)
    if len(token) >= _SHORTEST_IBAN and _IBAN.search(token):
        return True
    if "." in token or "@" in token or ":" in token or "\u3002" in token:
        return not all(map(_FILE_TYPE.fullmatch, _DOMAIN.findall(token)))
    return False


def _canonical(text: str) -> str:
    if text[-1:] in (".", ":", "!", "?"):
        text = _ENDING.sub("", text)
    text = text.strip(_QUOTES).removesuffix("'s").removesuffix("\u2019s")
    if text.isalnum():
        return text.lower()
    if not text[:1].isalpha() and (number := _NUMBER.fullmatch(text)):
        sign, whole, fraction = number.groups("")
        return f"{sign}{whole.replace(',', '')}.{fraction.rstrip('0')}".rstrip(".")
    if ":" in text and (scheme := _SCHEME.match(text)):
        text = text[scheme.end() :]
    # Case matters in the path of a link or a file.
    if "." in text and (site := _SITE.match(text)):
        return site[0].lower() + text[site.end() :].removesuffix("/")
    return text if text.startswith(("/", "./", "../", "~/")) else text.lower()
