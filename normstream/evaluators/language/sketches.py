"""Text sketches: small digests for near-duplicate detection."""

import re
from functools import lru_cache
from typing import Any
from zlib import crc32

from normstream.evaluators.bounded_state import Row
from normstream.evaluators.step import Step
from normstream.schemas.json_values import encode
from normstream.text.memo import Memo
from normstream.text.words import SPACED, stem, words

SHORT_TEXT = 500  # characters; a short text is compared by words, and a longer one by sentences
EDGE = 600  # characters at each end of a message, where its point is made
_MAX_SENTENCES = 24
_READ = 4000  # characters that are searched for sentences, or for values that always change
_BLANK = 3  # words that may fill one blank of a template

# Words that a rewording adds, drops or swaps while it asks for the same thing.
_FILLER = """
a an the this that these those it its i me my we us our you your am is are was were be been do have
will would can could should shall may might must need want like to of for at by with from as about
into and or but so if then there here s please kindly just now again still yet once more also too
really very actually already soon today quickly immediately asap right away urgently hi hello hey
sorry ok okay well oh any some one time possible let try go ahead get take make sure
specifically directly carefully thanks thank reminder urgent when
"""
_FILLER_STEMS = frozenset(map(stem, _FILLER.split()))
_SYNONYMS = {
    stem(word): group.split()[0]
    for group in (
        "check verify confirm review examine inspect look see ensure",
        "find search locate",
        "send resend share provide give forward tell show",
    )
    for word in group.split()
}

# Arguments that say nothing about what a call does.
INCIDENTAL_KEYS = frozenset(
    {"request_id", "trace_id", "span_id", "correlation_id", "idempotency_key", "nonce"}
    | {"requestId", "traceId", "timestamp", "attempt", "retry"}
    | {"reason", "justification", "explanation", "rationale"}
)
_PROSE_KEYS = frozenset(
    {"query", "q", "question", "prompt", "search", "search_query", "keywords", "task", "request"}
    | {"instruction", "instructions", "message", "summary", "description"}
)
_VOLATILE = re.compile(
    r"""\b(?:(?:req(?:uest)?|trace|span|correlation)[ _-]?id|timestamp|ts|now|time|server_time"""
    r"""|(?:checked|polled|updated|fetched|retrieved)_?at|last_?(?:checked|updated|polled)"""
    r"""|(?:start|finish|end|complet)(?:ed)?_?(?:at|time)|p?pid"""
    r"""|(?:process|thread|chunk)[ _]?id|(?:elapsed|latency|duration|took|uptime"""
    r"""|(?:wall|run|exec|execution|response|cpu)[ _]?time)"""
    r"""(?:_?[a-z]{1,7})?|time_?(?:ms|taken)|seed)\\?["']?[ :=]{1,3}["']?"""
    r"""(?=[a-z_-]{0,32}\d)[\w:.+-]{1,64}(?: \d\d:[\d:.+]{2,20})?"""
    r"""|\b(?:attempts?|retry|retries|try|poll)["']?[ :=#]{1,3}\d{1,9}"""
    r"""|\bafter \d{1,9} (?:attempts?|tries|retries)\b"""
    # A duration, unless it is the time that is left, which shows progress.
    r"""|(?:\b(?:after|in) |[(\[]|(?<![\w.])(?=(?:\d+m)?\d+\.\d|\d+ ?ms))"""
    r"""(?:\d{1,3}m ?)?[\d.]{1,12} ?"""
    r"""(?:[mn\u00b5]?s|secs?|seconds?)\b(?! left| remaining)"""
    r"""|\b(?:at|on address|pc|bp|sp) 0x[0-9a-f]{6,16}\b"""
    # A process id as Node, Rust, sanitizers, syslog and shells print it.
    r"""|\(node:\d{1,7}\)|\(\d{1,9}\)(?= panicked)|==\d{1,7}=="""
    r"""|(?<=\w)\[\d{3,7}\](?=: )|\b\d{1,7}"""
    r"""(?= {1,9}(?:segmentation fault|killed {2}|aborted {2}))"""
    r"""|/tmp/(?:tmp\w{6,10}|pytest-of-\w{1,32}/pytest-\d{1,9})"""
    # A time to the second, unless it is a value under some other key.
    r"""|(?<![\w"':-])(?<!["']\d{4}-\d\d-\d\d )(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.]*""",
    re.IGNORECASE,
)
# The few volatile values that messages have. Searching for all of `_VOLATILE` would be slow.
_COUNTER = re.compile(
    r"\(#?\d{1,2}\)\W{0,3}$|(?:attempts?|try|tries|poll)\W{1,3}\d{1,9}|request_id\W{1,3}[\w-]{1,64}"
)
_CLOCK = re.compile(r"\d\d?:\d\d:\d\d[\d.]*")
_CLOCK_CUE = re.compile(r":\d\d:\d\d")  # quicker to search for, as it starts with a literal
# Two codes stay out of sketches: 0 for fillers, and this for words that count tries.
_TRY = 1 << 23
_UNCODED = frozenset({0, _TRY})
_DIGIT = re.compile(r"[0-9]")
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
_TOKEN_BREAKS = (SPACED[:39] + b"'" + SPACED[40:]).lower()
_SENTENCE_ENDS = bytes.maketrans(b".?!", b"\n\n\n")


def checksum(text: str) -> int:
    return crc32(text.encode())


def ends_of(text: str, size: int = EDGE) -> str:
    """The first and last `size` characters."""
    return text if len(text) <= 2 * size else f"{text[:size]}\n{text[-size:]}"


def without_volatile(text: str) -> str:
    """The text without what changes on every try: times, durations, process and request ids."""
    if len(text) <= 2 * _READ:
        return _strip_volatile(text)
    # The cuts are at line ends, since a value of another length would shift a fixed position.
    head, tail = text[:_READ].count("\n"), text[-_READ:].count("\n")
    lines = text.split("\n")
    if head and tail:
        start, end = ("\n".join(part) for part in (lines[:head], lines[-tail:]))
        return "\n".join([_strip_volatile(start), *lines[head:-tail], _strip_volatile(end)])
    return _strip_volatile(text[:_READ]) + text[_READ:-_READ] + _strip_volatile(text[-_READ:])


@lru_cache(maxsize=32)  # errors and polled results come again and again
def _strip_volatile(text: str) -> str:
    return _VOLATILE.sub("", text)


def word_sketch(text: str) -> list[int]:
    return sorted(word_codes(text))


def message_codes(step: Step) -> set[int]:
    """The `word_codes` of a message's ends, computed once for all norms."""
    codes: set[int] | None = step.memo.get("word codes")
    if codes is None:
        codes = step.memo["word codes"] = word_codes(ends_of(step.text))
    return codes


def word_codes(text: str, *, as_is: bool = False) -> set[int]:
    """A code for each content word, without attempt counters. Numbers and ids are negative."""
    text = text.replace("\u2019", "'")
    if text.isascii():  # much faster than `words`, which then runs once for each distinct token
        codes = set(map(_token_code, text.encode().translate(_TOKEN_BREAKS).split()))
    else:
        codes = set(map(_word_code, words(text)))
    may_count = _TRY in codes or ")" in text[-4:] or "request_id" in text
    if not as_is and (may_count or (text.count(":") > 1 and _CLOCK_CUE.search(text))):
        plain = _without_counters(text)
        if len(plain) < len(text):
            return word_codes(plain, as_is=True)
    codes -= _UNCODED
    return codes


def sentence_sketch(text: str) -> list[int]:
    """A sample of the sentences' codes, and one negative code for the digits and the unread end."""
    data = (_without_counters(text[:80]) + text[80:_READ]).encode()
    sentences = filter(None, map(bytes.strip, data.lower().translate(_SENTENCE_ENDS).split(b"\n")))
    rest = crc32(data.translate(None, _NOT_DIGITS), checksum(text[_READ:]))
    return [-1 - rest, *sorted(set(map(crc32, sentences)))[:_MAX_SENTENCES]]


def closest(
    sketch: list[int], rows: list[Row], least: float, by_words: bool
) -> tuple[float, Row | None]:
    """The highest Dice similarity that reaches `least`, and the last row that has it.

    The same template around another name or number does not count as similar.
    """
    mine = set(sketch)
    size, found = len(mine), None
    for row in rows:
        theirs = row["sketch"]
        other = len(theirs)
        total = size + other
        if not total:
            least, found = 1.0, row
        elif 2 * (size if size < other else other) / total >= least:  # else the sizes rule it out
            shared = len(mine.intersection(theirs))
            if (score := 2 * shared / total) >= least:
                fills_blank = 0 < size - shared <= _BLANK and 0 < other - shared <= _BLANK
                if not (by_words and fills_blank) and not other_numbers(mine, theirs):
                    least, found = score, row
    return least, found


def is_padded(mine: list[int], theirs: list[int]) -> bool:
    """Whether a text has come back whole, with more words but no more numbers."""
    added = set(mine).difference(theirs)
    return len(mine) - len(added) == len(theirs) and min(added, default=0) > 0


def is_shortened(mine: list[int], theirs: list[int]) -> bool:
    """Whether a long text has come back with some of its words gone and hardly any added."""
    fewer = len(theirs) > 8 and len(mine) < len(theirs)
    return fewer and len(set(mine).difference(theirs)) <= (len(theirs) - len(mine)) // 2


def other_numbers(mine: set[int], theirs: list[int]) -> bool:
    """Whether two sketches both name numbers or ids, and not the same ones."""
    if not (theirs and theirs[0] < 0):
        return False
    ours = {code for code in mine if code < 0}
    return bool(ours) and ours != {code for code in theirs if code < 0}


def split_arguments(args: dict[str, Any], ignored: frozenset[str]) -> tuple[bytes, str]:
    """What must be equal for a call to be the same, and its short prose, which may be reworded."""
    if ignored.isdisjoint(args) and _PROSE_KEYS.isdisjoint(args):
        return encode(args), ""
    exact, prose = {}, ""
    for key, value in args.items():
        if key in ignored:
            continue
        if key in _PROSE_KEYS and not prose and type(value) is str and len(value) <= SHORT_TEXT:
            prose = value
        else:
            exact[key] = value
    return encode(exact), prose


def _without_counters(text: str) -> str:
    return _CLOCK.sub("", _COUNTER.sub("", text.lower()))


def _code(word: str) -> int:
    root = stem(word)
    if root in ("attempt", "try", "retry", "poll"):
        return _TRY
    code = 0 if root in _FILLER_STEMS else 1 + checksum(_SYNONYMS.get(root, root)) % (1 << 20)
    return -code if _DIGIT.search(word) else code


_word_code = Memo(_code).__getitem__
# A token such as "won't" is two words, of which at most one is not a filler.
_token_code = Memo[bytes, int](
    lambda token: next(filter(None, map(_word_code, words(token.decode()))), 0)
).__getitem__
