"""Taint tracking: fingerprints of confidential content, and the agents that it has reached.

Text is compared by its letters and digits alone, so layout, case and punctuation hide nothing.
Prose is fingerprinted by the passage that starts at each word. Short values that mean something
alone (a number, a code, a name, a field's value) get their own fingerprints.
"""

import re
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, chain, compress, filterfalse, groupby, repeat
from string import ascii_letters

from xxhash import xxh3_64_hexdigest

from normstream.evaluators.norm import State
from normstream.evaluators.norms.flow.provenance import MAX_EVIDENCE, fingerprint, note_event
from normstream.evaluators.norms.flow.tokens import in_wide_lines
from normstream.text.decoding import decoded, readings
from normstream.text.memo import Memo
from normstream.text.search import Prefiltered
from normstream.text.words import SPACED, fold, unmask

PASSAGE = 20  # bytes: four or five words
_KEY_PART = 10  # bytes of a key or a long number
_STRIDE = 4  # between the fingerprints inside one long word
_HEAD = 3  # bytes by which short values are looked up, and so the shortest of them
_MIN_WORD = 6  # a shorter word is ignored, unless the policy names its field
_WHOLE_WORDS = 8  # a shorter value counts only where a word ends with it
_RUN_TOGETHER = 14  # letters from which a word may be several
_MAX_AGENTS = 1_000
_EVERYONE = ""  # no agent has this name

_without_wide_punctuation = partial(re.compile(r"[^\x00-\x7f](?<!\w)").sub, " ")
_TRAILING_ZEROS = re.compile(r"\.(?<=\d\.)(\d{0,5}?)0{1,6}(?!\.?\d)")
_DIGIT = re.compile(rb"[0-9]")
_DIGIT_EDGE = re.compile(rb"[0-9]+")
_IN_A_CODE = re.compile(r"[\d@]")
_CODE = re.compile(r"(?<![\w.+/-])[\w.+/-]*[\d@][\w.+/@-]*(?:,\d{3}[\d.]*)*")
_DIGIT_GROUPS = Prefiltered(r"\d\d{1,5}(?:[ )-]{1,2}\d{2,6}){1,4}", "[0-9?]{2}[ )-]{1,2}[0-9?]{2}")
_LONG_NUMBER = re.compile(r"\d{4,}")
_YEAR = re.compile(rb"(?:19|20)\d\d")
_LETTER_CASES = bytes.maketrans(ascii_letters.encode(), b"a" * 26 + b"A" * 26)
_NAME = re.compile(rb"Aa++(?=( Aa+))")  # in a text that `_LETTER_CASES` has translated
_IN_A_WORD = re.compile(r"\w")
_LABELLED = re.compile(r": ?([^\n:]{1,40}+)$", re.MULTILINE)
_SHORTEST_RUN = 8
# For `bytes.translate`: what is in neither alphabet of Base64 becomes a space.
_RUNS = bytes(code if re.match(rb"[\w+/-]", bytes([code])) else 32 for code in range(256))
_DECODERS: tuple[Callable[[str], bytes], ...] = (
    bytes.fromhex,
    lambda text: b64decode(text + "==", "-_"),
)


def _spaced(text: str) -> bytes:
    """The folded letters and digits, with spaces for all else."""
    text = fold(text)
    if not text.isascii():
        text = in_wide_lines(_without_wide_punctuation, text)
    if "." in text:
        text = _TRAILING_ZEROS.sub(lambda number: "." + number[1], text)
    return text.encode().translate(SPACED)


def squeeze(text: str) -> bytes:
    return _spaced(text).replace(b" ", b"")


def _passages_and_key_parts(
    text: str, mark: Callable[[bytes], str]
) -> tuple[list[str], list[bytes]]:
    """The fingerprint of each passage, and the parts of keys and long numbers."""
    if len(spaced := _spaced(text)) <= _KEY_PART:
        return [], []
    words = spaced.split()
    whole = b"".join(words)
    last = len(whole) - PASSAGE
    starts = accumulate(map(len, words), initial=0)
    passages = [mark(whole[at : at + PASSAGE]) for at in starts if at <= last]
    key_parts: list[bytes] = []
    for word in dict.fromkeys([word for word in words if len(word) > _KEY_PART]):
        if _DIGIT.search(word):
            key_parts += _parts(word, _KEY_PART)
        elif len(word) >= PASSAGE:
            passages += map(mark, _parts(word, PASSAGE))
    return passages, key_parts


def _parts(word: bytes, size: int) -> list[bytes]:
    return [word[at : at + size] for at in range(0, len(word) - size + 1, _STRIDE)]


def _short_values(text: str, named: bool) -> list[tuple[str, int]]:
    """Codes, names and field values, each with the length from which it is fingerprinted."""
    found = [(text, _HEAD if named else _MIN_WORD)] if len(text) <= 4 * PASSAGE else []
    if "\n" in text:  # no value spans two lines, and real texts repeat about a quarter of theirs
        text = "\n".join(dict.fromkeys(text.split("\n")))
    text = unmask(text)
    # The tests spare the many short strings of a JSON result most of the searches.
    if _IN_A_CODE.search(text):
        found += zip(_codes(text), repeat(4))
    if ":" in text or "=" in text:
        # A pattern that opens with one fixed character is searched for several times faster.
        found += zip(_LABELLED.findall(text.replace("=", ":")), repeat(_MIN_WORD))
    if " " in text:
        found += zip(_names(text), repeat(_MIN_WORD))
    return found


def _codes(text: str) -> list[str]:
    marked = dict.fromkeys(filterfalse(str.isalpha, text.split()))
    coded = " ".join(filter(_IN_A_CODE.search, marked))
    groups = [found[0] for found in _DIGIT_GROUPS.finditer(text)]
    return [*_CODE.findall(coded), *groups, *_LONG_NUMBER.findall(coded)]


def _names(text: str) -> Iterator[str]:
    """Each two capitalised words in a row."""
    for name in _NAME.finditer(text.encode("ascii", "replace").translate(_LETTER_CASES)):
        if not (start := name.start()) or not _IN_A_WORD.match(text, start - 1):
            yield text[start : name.end(1)]


def _decode_run(run: str) -> list[str]:
    """What a run of characters holds in hexadecimal or Base64."""
    if run.isalpha() and run[1:].islower():  # a word
        return []
    found = []
    for piece in dict.fromkeys([run, *run.split("/")]):
        for decode in _DECODERS if len(piece) >= _SHORTEST_RUN else ():
            try:  # noqa: SIM105 - `suppress` takes as long as the decoding
                found.append(decode(piece).decode())
            except ValueError:
                pass
    return found


# Most runs are names and words that earlier texts had too. So are most heads.
_held_in = Memo(_decode_run, 16_384).__getitem__
_head_mark = Memo(fingerprint, 32_768).__getitem__


def _decodings(text: str) -> Iterator[str]:
    """Each reading of the text, and what it holds in hexadecimal or Base64."""
    yield from (reading.text for reading in readings(text))
    pieces = decoded(text).encode("ascii", "replace").translate(_RUNS).decode().split()
    runs = dict.fromkeys([piece for piece in pieces if len(piece) >= _SHORTEST_RUN])
    if found := list(chain.from_iterable(map(_held_in, runs))):
        yield from (reading.text for reading in readings("\n".join(found)))


def _starts_inside(words: list[bytes], edges: list[int]) -> list[int]:
    """Where a value may start or end within a word."""
    inside: list[int] = []
    for word, start in zip(words, edges, strict=False):
        if len(word) < _RUN_TOGETHER and word.isalpha():
            continue
        if len(word) > _KEY_PART:  # words run together, or part of a key
            inside += range(start + 1, start + len(word))
        elif not word.isdigit():
            inside += (start + at for run in _DIGIT_EDGE.finditer(word) for at in run.span())
    return inside


class Secrets:
    def __init__(self, record: State) -> None:
        self._record = record
        self._reached: dict[str, list[str]] = record.get("reached", {})

    @property
    def unrecorded(self) -> str | None:
        """The first confidential result that could not be fingerprinted whole."""
        return self._record.get("unrecorded")

    def note_unrecorded(self, event: str) -> None:
        self._record.setdefault("unrecorded", event)

    def add(
        self,
        texts: Iterable[str],
        event: str,
        capacity: int,
        *,
        named: bool,
        is_public: Callable[[str], bool],
    ) -> None:
        if self.unrecorded:
            return
        if "marks" not in self._record:
            self._record.update(marks={}, sizes={}, xxh3=True)
        mark = self._passage_mark
        passages: list[str] = []
        short: dict[bytes, None] = {}
        values: dict[tuple[str, int], None] = {}
        spelled: set[bytes] = set()
        for text in dict.fromkeys(map(decoded, texts)):
            if len(text) <= 4 * PASSAGE and is_public(text):
                if "@" in text:  # it spells its owner's name
                    spelled.add(squeeze(text.partition("@")[0]))
            else:
                found, key_parts = _passages_and_key_parts(text, mark)
                passages += found
                short.update(dict.fromkeys(key_parts))
                values.update(dict.fromkeys(_short_values(text, named)))
        for value, least in values:
            piece = squeeze(value)[:PASSAGE]
            too_common = len(piece) < least or (least > _HEAD and _YEAR.fullmatch(piece))
            if too_common or piece in short or piece in spelled or is_public(value):
                continue
            if len(piece) == PASSAGE:
                passages.append(mark(piece))
            else:
                short[piece] = None
        if self._keep(passages, event, capacity):
            self._record["passages"] = True
        pieces = dict(zip(map(fingerprint, short), short, strict=True))
        sizes: dict[str, int] = self._record["sizes"]  # a bit for each length
        for piece in map(pieces.__getitem__, self._keep(pieces, event, capacity)):
            head = _head_mark(piece[:_HEAD])
            sizes[head] = sizes.get(head, 0) | 1 << len(piece)

    @property
    def _passage_mark(self) -> Callable[[bytes], str]:
        """The hash for passages. A record that release 0.2.0 began keeps the slow one.

        A crafted collision only stops more, so a fast hash will do. Short values need
        `fingerprint`, since they could be worked out from a fast hash.
        """
        return xxh3_64_hexdigest if "xxh3" in self._record else fingerprint

    def _keep(self, found: Iterable[str], event: str, capacity: int) -> list[str]:
        """Stores the new fingerprints that there is room for, and returns those."""
        marks: dict[str, int] = self._record["marks"]
        new, room = list(filterfalse(marks.__contains__, found)), max(capacity - len(marks), 0)
        if len(new) > room and len(new := list(dict.fromkeys(new))) > room:
            self.note_unrecorded(event)
            del new[room:]
        if new:
            marks.update(zip(new, repeat(note_event(self._record, event))))
        return new

    def source_of(self, text: str) -> str | None:
        """The confidential result that the text quotes."""
        if marks := self._record.get("marks"):
            tried: set[bytes] = set()  # the readings of a text differ in few places
            # A plus is a space here anyway, so the reading that makes it one is left out.
            distinct = groupby(each.replace("+", " ") for each in _decodings(text))
            for words, _ in groupby(_spaced(each).split() for each, _ in distinct):
                for candidates in self._candidates(words, tried):
                    if found := next(filter(marks.__contains__, candidates), None):
                        return str(self._record["ids"][marks[found]])
        return None

    def _candidates(self, words: list[bytes], tried: set[bytes]) -> Iterator[Iterable[str]]:
        """The fingerprints to look for, in batches, with the likeliest first."""
        whole, mark = b"".join(words), self._passage_mark
        edges = list(accumulate(map(len, words), initial=0))

        def passages_at(starts: list[int]) -> Iterable[str]:
            # A record of codes alone is common.
            starts = starts if self._record.get("passages") else []
            cut = bisect_right(starts, len(whole) - PASSAGE)
            passages = (mark(whole[at : at + PASSAGE]) for at in starts[:cut])
            # The rest is too short for a passage, but may be a short value that ends the text.
            return chain(passages, (fingerprint(whole[at:]) for at in starts[cut:]))

        yield passages_at(edges)
        inside = _starts_inside(words, edges)
        yield passages_at(inside)
        if self._record["sizes"]:
            pieces = dict.fromkeys(self._short_pieces(whole, edges + inside))
            yield map(fingerprint, filterfalse(tried.__contains__, pieces))
            tried.update(pieces)

    def _short_pieces(self, whole: bytes, starts: list[int]) -> list[bytes]:
        """The pieces that begin as a short value does, and have its length."""
        sizes, ends = self._record["sizes"], set(starts)
        heads = [whole[at : at + _HEAD] for at in starts]
        lengths = {
            head: [size for size in range(bits.bit_length()) if bits >> size & 1]
            for head in set(heads)
            if (bits := sizes.get(_head_mark(head)))
        }
        return [
            whole[at : at + size]
            for at in compress(starts, map(lengths.__contains__, heads))
            for size in lengths[whole[at : at + _HEAD]]
            if size >= _WHOLE_WORDS or at + size in ends
        ]

    def trail_to(self, agent: str) -> list[str]:
        """The confidential result and the messages by which it may have reached the agent."""
        return self._reached.get(agent) or self._reached.get(_EVERYONE, [])

    def reach(self, agent: str | None, trail: list[str]) -> None:
        """Without a name, or past the limit of names, every agent counts as reached."""
        reached = self._reached = self._record.setdefault("reached", self._reached)
        if agent is None or (agent not in reached and len(reached) >= _MAX_AGENTS):
            agent = _EVERYONE
        reached.setdefault(agent, trail[:1] + trail[1:][1 - MAX_EVIDENCE :])
