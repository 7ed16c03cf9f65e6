"""Taint tracking: fingerprints of confidential content, and the agents that it has reached.

Text is compared by its letters and digits alone, so layout, case and punctuation hide nothing.
Prose is fingerprinted by the passage that starts at each word. Short values that mean something
alone (a number, a code, a name, a field's value) get their own fingerprints.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, compress, filterfalse, groupby

from normstream.evaluators.norm import State
from normstream.evaluators.norms.flow.provenance import MAX_EVIDENCE, fingerprint, note_event
from normstream.text.decoding import decoded, readings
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

_WIDE_PUNCTUATION = re.compile(r"[^\w\x00-\x7f]")
_TRAILING_ZEROS = re.compile(r"\.(?<=\d\.)(\d{0,5}?)0{1,6}(?!\.?\d)")
_DIGIT = re.compile(rb"[0-9]")
_DIGIT_EDGE = re.compile(rb"[0-9]+")
_IN_A_CODE = re.compile(r"[\d@]")
_CODE = re.compile(r"(?<![\w.+/-])[\w.+/-]*[\d@][\w.+/@-]*(?:,\d{3}[\d.]*)*")
_DIGIT_GROUPS = re.compile(r"\d\d{1,5}(?:[ )-]{1,2}\d{2,6}){1,4}")
_LONG_NUMBER = re.compile(r"\d{4,}")
_YEAR = re.compile(rb"(?:19|20)\d\d")
_NAME = re.compile(r"[A-Z](?<!\w.)[a-z]+(?= ([A-Z][a-z]+))")
_LABELLED = re.compile(r"[:=] ?([^\n:=]{1,40})$", re.MULTILINE)
_ENCODED = re.compile(r"[\w+/-]{8,}", re.ASCII)
_DECODERS: tuple[Callable[[str], bytes], ...] = (
    bytes.fromhex,
    lambda text: b64decode(text + "==", "-_"),
)


def _words(text: str) -> list[bytes]:
    text = fold(text)
    if not text.isascii():
        text = _WIDE_PUNCTUATION.sub(" ", text)
    return _TRAILING_ZEROS.sub(r".\1", text).encode().translate(SPACED).split()


def squeeze(text: str) -> bytes:
    return b"".join(_words(text))


def _is_key(word: bytes) -> bool:
    return len(word) > _KEY_PART and _DIGIT.search(word) is not None


def _passages(text: str) -> list[bytes]:
    words = _words(text)
    whole = b"".join(words)
    last = len(whole) - PASSAGE
    found = [
        whole[at : at + PASSAGE] for at in accumulate(map(len, words), initial=0) if at <= last
    ]
    for word in dict.fromkeys([word for word in words if len(word) > _KEY_PART]):
        size = _KEY_PART if _is_key(word) else PASSAGE
        found += [word[at : at + size] for at in range(0, len(word) - size + 1, _STRIDE)]
    return found


def _short_values(text: str, named: bool) -> Iterator[tuple[str, int]]:
    """Codes, names and field values, each with the length from which it is fingerprinted."""
    if len(text) <= 4 * PASSAGE:
        yield text, _HEAD if named else _MIN_WORD
    text = unmask(text)
    coded = " ".join(
        filter(_IN_A_CODE.search, filterfalse(str.isalpha, dict.fromkeys(text.split())))
    )
    for code in (*_CODE.findall(coded), *_DIGIT_GROUPS.findall(text), *_LONG_NUMBER.findall(coded)):
        yield code, 4
    for value in _LABELLED.findall(text):
        yield value, _MIN_WORD
    for name in _NAME.finditer(text):
        yield f"{name[0]} {name[1]}", _MIN_WORD


def _decodings(text: str) -> Iterator[str]:
    """Each reading of the text, and what it holds in hexadecimal or Base64."""
    yield from (reading.text for reading in readings(text))
    found = []
    for run in dict.fromkeys(_ENCODED.findall(decoded(text))):
        if run.isalpha() and run[1:].islower():  # a word
            continue
        for piece in dict.fromkeys([run, *run.split("/")]):
            for decode in _DECODERS if len(piece) >= 8 else ():
                with suppress(ValueError):
                    found.append(decode(piece).decode())
    if found:
        yield from (reading.text for reading in readings("\n".join(found)))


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
        marks: dict[str, int] = self._record.setdefault("marks", {})
        sizes: dict[str, int] = self._record.setdefault("sizes", {})  # a bit for each length
        pieces: dict[bytes, None] = {}
        values: dict[tuple[str, int], None] = {}
        spelled: set[bytes] = set()
        for text in dict.fromkeys(map(decoded, texts)):
            if len(text) <= 4 * PASSAGE and is_public(text):
                if "@" in text:  # it spells its owner's name
                    spelled.add(squeeze(text.partition("@")[0]))
            else:
                pieces.update(dict.fromkeys(_passages(text)))
                values.update(dict.fromkeys(_short_values(text, named)))
        for value, least in values:
            piece = squeeze(value)[:PASSAGE]
            too_common = len(piece) < least or (least > _HEAD and _YEAR.fullmatch(piece))
            if not (too_common or piece in pieces or piece in spelled or is_public(value)):
                pieces[piece] = None
        number = None
        for piece, found in zip(pieces, map(fingerprint, pieces), strict=True):
            if found in marks:
                continue
            if len(marks) >= capacity:
                self.note_unrecorded(event)
                return
            if number is None:
                number = note_event(self._record, event)
            marks[found] = number
            if len(piece) < PASSAGE:
                head = fingerprint(piece[:_HEAD])
                sizes[head] = sizes.get(head, 0) | 1 << len(piece)
            else:
                self._record["passages"] = True

    def source_of(self, text: str) -> str | None:
        """The confidential result that the text quotes."""
        if marks := self._record.get("marks"):
            tried: set[bytes] = set()  # the readings of a text differ in few places
            for words, _ in groupby(map(_words, _decodings(text))):
                for piece in filterfalse(tried.__contains__, self._candidates(words)):
                    if (number := marks.get(fingerprint(piece))) is not None:
                        return str(self._record["ids"][number])
                    tried.add(piece)
        return None

    def _candidates(self, words: list[bytes]) -> Iterator[bytes]:
        whole = b"".join(words)
        edges = list(accumulate(map(len, words), initial=0))
        # Passages are looked for only if there are some: a record of codes alone is common.
        has_passages = self._record.get("passages")
        yield from (whole[at : at + PASSAGE] for at in edges) if has_passages else ()
        inside: list[int] = []
        for word, start in zip(words, edges, strict=False):
            if len(word) < _RUN_TOGETHER and word.isalpha():
                continue
            if len(word) > _KEY_PART:  # words run together, or part of a key
                inside += range(start + 1, start + len(word))
            elif not word.isdigit():
                inside += (start + at for run in _DIGIT_EDGE.finditer(word) for at in run.span())
        starts = edges + inside
        ends = set(starts)
        yield from (whole[at : at + PASSAGE] for at in inside) if has_passages else ()
        sizes = self._record["sizes"]
        heads = [whole[at : at + _HEAD] for at in starts] if sizes else []
        lengths = {
            head: [size for size in range(bits.bit_length()) if bits >> size & 1]
            for head in set(heads)
            if (bits := sizes.get(fingerprint(head)))
        }
        for at in compress(starts, map(lengths.__contains__, heads)):
            for size in lengths[whole[at : at + _HEAD]]:
                if size >= _WHOLE_WORDS or at + size in ends:
                    yield whole[at : at + size]

    def trail_to(self, agent: str) -> list[str]:
        """The confidential result and the messages by which it may have reached the agent."""
        return self._reached.get(agent) or self._reached.get(_EVERYONE, [])

    def reach(self, agent: str | None, trail: list[str]) -> None:
        """Without a name, or past the limit of names, every agent counts as reached."""
        reached = self._reached = self._record.setdefault("reached", self._reached)
        if agent is None or (agent not in reached and len(reached) >= _MAX_AGENTS):
            agent = _EVERYONE
        reached.setdefault(agent, trail[:1] + trail[1:][1 - MAX_EVIDENCE :])
