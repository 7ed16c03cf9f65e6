"""Inverted index of what agents and untrusted tools said. It gives a finding its evidence.

Every such text is indexed, and few are ever asked about. So a text is not tokenised, which is slow,
but cut in bulk into terms. A token is cut in the same way, and stood where all its terms did.
The index can therefore name an event that held only a near spelling. No verdict depends on it.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice, repeat
from struct import pack
from zlib import crc32

from normstream.evaluators.norm import State
from normstream.evaluators.norms.flow.provenance import MAX_EVIDENCE, fingerprint
from normstream.evaluators.norms.flow.tokens import chunks, grouped_values, tokens_of
from normstream.text.decoding import decoded

_WIDTH = 8  # characters of a term's digest
_MAX_SOUGHT = 32  # tokens of a phrase, and terms of a token; each is a search of the whole index
_WORD_EVIDENCE = 3  # events for a plain word


def _cutter(separators: bytes) -> bytes:
    """A table for `bytes.translate` that lowers the case and makes each separator a space."""
    separators += bytes(range(1, 32)) + b"<>()[]{}\"'`*|:="
    return bytes.maketrans(separators, b" " * len(separators)).lower()


_FIRST_CUT = _cutter(b"")  # leaves escapes and numbers whole
_SECOND_CUT = _cutter(b",;#\\")
_IN_A_TIME = re.compile(rb":(?<=[0-9]:)(?=[0-9])")  # 13:00 is one term
_EDGES = b".!?/@"
_WIDE_SIGNS = re.compile("[\u2018\u2019]|([\u20ac\u00a3\u00a5])")  # quotes, or currencies
# A number that has a shorter spelling, as 1,000 and 2.50 have.
_PADDED = re.compile(r"[ ,;](-?\$?[0-9]+(?:(?:,[0-9]{3})+(?:\.[0-9]+)?(?![0-9])|\.[0-9]*0\b))")
_APART = " , "  # between pieces of text, so that no value reaches from one into the next


def _encoded(text: str) -> bytes:
    return _IN_A_TIME.sub(b"_", text.encode())


def _respellings(text: str, marked: str) -> list[str]:
    """Values that are written in groups or with escapes, as a tool would be given them."""
    found = grouped_values(text)
    if (plain := decoded(marked)) != marked:
        changed = list(filterfalse(set(marked.split(_APART)).__contains__, plain.split(_APART)))
        found += [*changed, *grouped_values(_APART.join(changed))]
    return found


def _without_wide_marks(marked: str) -> str:
    pieces = marked.split(_APART)
    wide = " ".join(chunks(_APART.join(filterfalse(str.isascii, pieces))))
    wide = _WIDE_SIGNS.sub(lambda sign: "" if sign[1] else " ", wide.lower())
    return " ".join([*filter(str.isascii, pieces), wide])


def _terms(text: str, *, respelled: bool) -> tuple[set[bytes], set[bytes]]:
    """The plain words, and all other terms. `respelled` adds other spellings of some."""
    pieces = dict.fromkeys(_encoded(text).translate(_FIRST_CUT).split())
    words = set(filter(bytes.isalpha, pieces))
    # Only the distinct pieces with digits or marks go through the slower steps.
    others: list[bytes] = list(filterfalse(bytes.isalpha, pieces))
    marked = _APART.encode().join(others).decode()
    if respelled:
        marked = _APART.join([marked, *_respellings(text, marked)])
    if not marked.isascii():
        marked = _without_wide_marks(marked)
    if respelled:
        marked = " ".join([marked, *(tokens_of(each)[0] for each in _PADDED.findall(f" {marked}"))])
    cut = _encoded(marked).translate(_SECOND_CUT, b"$").split()
    rest = set(filter(None, map(bytes.strip, cut, repeat(_EDGES))))
    words.update(filter(bytes.isalpha, rest))
    return words, rest - words


def _digests(terms: Iterable[bytes]) -> str:
    # Sorted, so that the order of the words is not stored.
    numbers = sorted(map(crc32, terms))
    return pack(f">{len(numbers)}I", *numbers).hex()


def index_of(texts: Iterable[str]) -> tuple[str, str]:
    """The digests of the plain words, and those of all other terms."""
    words, others = _terms(_APART.join(dict.fromkeys(texts)), respelled=True)
    return _digests(words), _digests(others)


class Sightings:
    def __init__(self, record: State) -> None:
        self._record = record

    def add(self, index: tuple[str, str], event: str, capacity: int) -> None:
        # Words have their own limit, so that long prose can't crowd out addresses.
        space = _WIDTH * capacity
        used = self._record.get("used", (0, 0))
        words, others = index[0][: max(space - used[0], 0)], index[1][: max(space - used[1], 0)]
        if (words or others) and len(self._record.get("events", ())) < capacity // 4:
            self._record.setdefault("events", []).append([event, words, others])
            self._record["used"] = [used[0] + len(words), used[1] + len(others)]

    def of(self, phrase: Iterable[str]) -> list[str]:
        """The first events that held every token of the phrase, or failing that its rarest."""
        lists = []
        for token in islice(dict.fromkeys(phrase), _MAX_SOUGHT):
            if terms := sorted(chain(*_terms(token, respelled=False)))[:_MAX_SOUGHT]:
                most = _WORD_EVIDENCE if token.isalpha() else MAX_EVIDENCE
                lists.append(list(islice(self._events_with(token, terms), most)))
        rarest = min(lists, key=len, default=[])
        common = [event for event in rarest if all(event in other for other in lists)]
        return list(dict.fromkeys(common or rarest))

    def _events_with(self, token: str, terms: list[bytes]) -> Iterator[str]:
        # Release 0.2.0 kept a list of events for each token.
        old = self._record.get("words" if token.isalpha() else "others", {})
        yield from (self._record["ids"][n] for n in old.get(fingerprint(token.encode()), ()))
        sought = [(1 if term.isalpha() else 2, _digests([term])) for term in terms]
        for entry in self._record.get("events", ()):
            if all(digest in entry[group] for group, digest in sought):
                yield entry[0]
