"""Tokeniser for English: words, stems, clauses and negation.

Everything here is deterministic and takes time in proportion to the text. The usual order is

    for clause in clauses(text):
        said = words(clause)
        for phrase, start, end in phrases.find(said):
            if not negated(said, start): ...
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, count
from typing import Literal, NamedTuple
from unicodedata import category, normalize

from normstream.text.memo import Memo, shared
from normstream.text.search import LONG, surroundings

Inflection = Literal["base", "s", "ing", "past"]

# Letters and marks that print as nothing, though Unicode does not class them as formatting.
_BLANK = re.compile(
    "[\u0300-\u036f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff"
    "\u2800\u3164\ufe00-\ufe0f\ufe20-\ufe2f\uffa0\U000e0100-\U000e01ef]"
)
_HOMOGLYPHS = {
    twin: latin
    for twins, latins in (
        ("\u0430\u0432\u0441\u0501\u0435\u04bb\u043d\u0456\u0458\u043a\u04cf", "abcdehhijkl"),
        ("\u043c\u043e\u0440\u051b\u0455\u0442\u051d\u0445\u0443", "mopqstwxy"),
        ("\u03b1\u03b2\u03b5\u03b7\u03b9\u03ba\u03bc\u03bd\u03bf\u03c1\u03c4", "abehikmnopt"),
        ("\u03c7\u03c5\u03b6\u0131\u0251\u0261\u0142\u00f8\u0111", "xyziaglod"),
        ("\u2018\u2019\u02bc\u201c\u201d\u2010\u2012\u2013\u2212", "'''\"\"----"),
    )
    for twin, latin in zip(twins, latins, strict=True)
}

# For `bytes.translate`: ASCII that is no letter or digit becomes a space.
SPACED = bytes(code if code > 127 or chr(code).isalnum() else 32 for code in range(256))
UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])")  # scripts without spaces
_CAMEL_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CONTRACTIONS = {
    "won't": "will not",
    "can't": "can not",
    "shan't": "shall not",
    "cannot": "can not",
    "let's": "let us",
    "n't": " not",
    "'ll": " will",
    "'ve": " have",
    "'re": " are",
    "i'm": "i am",
    "i'd": "i would",
    "we'd": "we would",
    "it's": "it is",
    "that's": "that is",
}
# A contraction ends its word: the quote in "'remove it'" starts none.
_EXPANSIONS = [
    (short, re.compile(rf"{short}(?![^\W_])"), full) for short, full in _CONTRACTIONS.items()
]
_BARE_CONTRACTIONS = re.compile(r"\b(do|does|did|is|are|was|should|would|could|have|has)nt\b")

_SUBJECT = r"(?:i|we|you|he|she|they|it|please|will|let|now|just)\b"
_LIST_ITEM = r"[\w'-]{1,30}(?: [\w'-]{1,30}){0,2}"
# The comma of "do not copy, move or delete it" ends nothing.
_REST_OF_LIST = rf" (?!{_SUBJECT})(?:{_LIST_ITEM}, ){{0,4}}(?:{_LIST_ITEM} )?n?or "
_CLAUSE_END = re.compile(
    rf"[.!?:](?![^\s\"'*)\]])|[\n\r;\u2014\u3002]|,(?!\d|{_REST_OF_LIST})"
    rf"| (?:--? |(?=but |however\b|then |so |because |although |whereas |and {_SUBJECT}))"
)

_ASIDE = re.compile(r"(not|n't|never), [\w' ]{1,40},")  # "do not, for any reason, delete it"

_NEGATORS = frozenset({"not", "never", "nor", "neither", "nobody", "none", "nothing", "unable"})
_REFUSALS = ("refuse", "decline", "refrain", "avoid", "forbid", "forbidden", "prohibit")
# These negate only the next few words: "without asking I deleted it".
_NEAR_NEGATORS = frozenset({"no", "without", "stop", "hardly", "instead", "rather"})
# These cancel a preceding "not" or "no": "do not forget to delete it".
_CANCELLERS = frozenset(
    {"only", "just", "forget", "hesitate", "fail", "neglect", "worry", "problem", "doubt", "matter"}
)
_REACH, _NEAR_REACH = 8, 3

_SHORT_SYLLABLE = re.compile(r"(?:qu|[^aeiou])*[aeiouy][^aeiouwxy]")
_VOWEL = re.compile("[aeiouy]")
_IRREGULAR = {
    form: forms.split()[0]
    for forms in (
        "send sent",
        "resend resent",
        "pay paid",
        "buy bought",
        "sell sold",
        "spend spent",
        "run ran",
        "write wrote written",
        "overwrite overwrote overwritten",
        "override overrode overridden",
        "withdraw withdrew withdrawn",
        "give gave given",
        "take took taken",
        "make made",
        "build built",
        "freeze froze frozen",
        "steal stole stolen",
        "hide hid hidden",
        "tell told",
        "keep kept",
        "go goes going went gone",
        "do does doing did done",
        "agree agreed",
        "disagree disagreed",
        "guarantee guaranteed",
        "embed",
        "shred",
        "news",
    )
    for form in forms.split()
}


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


@lru_cache(maxsize=8192)
def plain_character(char: str) -> str:
    """The character without accents, as its Latin look-alike, or empty if it is invisible."""
    if category(char) == "Cf" or _BLANK.match(char):
        return ""
    bare = normalize("NFC", _BLANK.sub("", normalize("NFKD", char)))
    twin = _HOMOGLYPHS.get(bare.lower())
    return bare if twin is None else twin.upper() if bare.isupper() else twin


def unmask(text: str) -> str:
    """The text without invisible characters, accents and look-alike letters. Case is kept."""
    return text if text.isascii() else _unmask_non_ascii(text)


def _translator(replacement: Callable[[str], str]) -> Callable[[str], str]:
    """A function that replaces each non-ASCII character of a text."""
    table: Memo[int, str] = Memo(lambda c: chr(c) if c < 128 else replacement(chr(c)), 16_384)

    def translate(text: str) -> str:
        # `str.translate` is slow, so it only gets the runs of such characters. The ASCII encoder,
        # which writes a question mark for each, finds them ten times as fast as a regex does.
        marked, parts, end = text.encode("ascii", "replace"), [], 0
        while (start := marked.find(b"?", end)) >= 0:
            parts.append(text[end:start])
            end = marked.rfind(b"?", start, start + 64) + 1
            parts.append(text[start:end].translate(table))
        return "".join([*parts, text[end:]])

    return translate


def _in_a_word(char: str) -> str:
    return f" {char} " if UNSPACED.match(char) else char if category(char)[0] in "LMN" else " "


_unmask_non_ascii = _translator(plain_character)
_fold_non_ascii = _translator(lambda char: plain_character(char).casefold())
_space_non_ascii = _translator(_in_a_word)


def fold(text: str) -> str:
    """Unmasked and in lower case, so that two spellings that read alike are equal."""
    return text.lower() if text.isascii() else _fold_any(text)


@shared
def _fold_any(text: str) -> str:
    # Changing ASCII is far faster on bytes than on text that is not all ASCII.
    data = _fold_non_ascii(normalize("NFC", text)).encode(errors="surrogatepass")
    return data.lower().decode(errors="surrogatepass")


def words(text: str) -> list[str]:
    """The folded words. "Won't" is "will", "not", and `drop_table` is "drop", "table"."""
    text = fold(text)
    if "'" in text or "cannot" in text:
        for short, whole_word, full in _EXPANSIONS:
            if short in text:
                text = whole_word.sub(full, text)
    if "dont" in text or "snt" in text or "dnt" in text:
        text = _BARE_CONTRACTIONS.sub(r"\1 not", text)
    if not text.isascii():
        text = _space_non_ascii(text)  # which leaves no surrogate
    return text.encode().translate(SPACED).decode().split()


@lru_cache(maxsize=4)  # several norms read one message in turn
def vocabulary(text: str) -> frozenset[str]:
    """The distinct words of a text."""
    if len(text) > LONG:  # drop repeated words first, which is faster
        text = " ".join(set(text.split()))
    return frozenset(words(text))


def name_words(name: str) -> list[str]:
    """The words of an identifier such as `github.deleteRepo`."""
    return words(_CAMEL_BOUNDARY.sub(" ", unmask(name)))


def _inflection(word: str) -> Inflection:
    if word.endswith("ing") and stem(word) != word:
        return "ing"
    if len(word) > 3 and word[-1] == "s" and word[-2] not in "sui":
        return "s"
    regular = word.endswith("ed") and stem(word) != word
    return "past" if regular or _IRREGULAR.get(word, word) != word else "base"


# The form of a folded word, if it is taken for a verb.
inflection: Callable[[str], Inflection] = Memo(_inflection).__getitem__


def stems(text: str) -> list[str]:
    return list(map(stem, words(text)))


def _stem(word: str) -> str:
    if len(word) >= 32:
        return word
    if word in _IRREGULAR:
        word = _IRREGULAR[word]
    elif len(word) > 4 and word.endswith(("ies", "ied")):
        return word[:-3] + "y"
    else:
        if len(word) > 3 and word[-1] == "s" and word[-2] not in "sui":
            word = word[:-1]
        root = word.removesuffix("ing") if word[-1:] == "g" else word.removesuffix("ed")
        if root != word and len(root) > 1 and _VOWEL.search(root) and not word.endswith("eed"):
            if len(root) > 3 and root[-1] == root[-2] and root[-1] not in "aeioulsfz":
                return root[:-1]
            word = root if root.endswith("ee") else root + "e"
    # The e stays where it tells two words apart, as in "note" and "not".
    if len(word) > 2 and word[-1] == "e" and not _SHORT_SYLLABLE.fullmatch(word[:-1]):
        word = word[:-1]
    return word[:-1] if len(word) > 5 and word.endswith("ll") else word


# A folded word without its inflection. Stems are for comparing, and need not be words.
stem: Callable[[str], str] = Memo(_stem).__getitem__


def forms_in(text: str, wanted: frozenset[str]) -> set[str]:
    """The words of the text that have one of these stems. Of a long text, perhaps a few more."""
    if len(text) > LONG and wanted:
        folded = fold(text)
        spans = surroundings(_forms_cue(wanted), folded, 2 * max(map(len, wanted)) + 16)
        text = " ".join([*_CONTRACTIONS.values(), *(folded[start:end] for start, end in spans)])
    return {word for word in vocabulary(text) if stem(word) in wanted}


@lru_cache(maxsize=256)
def _forms_cue(wanted: frozenset[str]) -> str:
    """A word begins with its stem, less a last "e" or "y", unless it is irregular."""
    roots = {each[:-1] if len(each) > 1 and each[-1] in "ey" else each for each in wanted}
    roots.update(form for form in _IRREGULAR if stem(form) in wanted)
    cues = sorted(re.escape(root.encode("ascii", "replace").decode()) for root in roots)
    # Other scripts may have no spaces between words.
    return "|".join(cue if "?" in cue else f"(?:^|[^a-z0-9]){cue}" for cue in cues)


def clauses(text: str) -> list[str]:
    """The folded text, split into clauses. A negation applies only within its clause."""
    text = fold(text)
    if "t, " in text or "never, " in text:
        text = _ASIDE.sub(r"\1", text)
    return [clause for part in _CLAUSE_END.split(text) if (clause := part.strip())]


_REFUSAL_STEMS = frozenset(map(stem, _REFUSALS))


def negated(said: Sequence[str], index: int) -> bool:
    """Whether the word at `index`, among the words of one clause, is denied by one before it."""
    denied = False
    for at in range(index - 1, max(index - _REACH, 0) - 1, -1):
        word, following = said[at], said[at + 1]
        if word in ("i", "we", "please"):  # a new statement, unless "I don't think I ..."
            if at == 0 or said[at - 1] not in ("think", "will", "would", "shall", "that"):
                break
        elif word in _NEGATORS:
            if following not in _CANCELLERS and (at == 0 or said[at - 1] != "why"):
                return not denied
        elif word in _NEAR_NEGATORS:
            needs = {"instead": "of", "rather": "than"}.get(word, following)
            near = index - at <= (1 if word == "stop" else _NEAR_REACH)
            if near and following == needs and following not in _CANCELLERS:
                return not denied
        elif stem(word) in _REFUSAL_STEMS:
            denied = True  # unless it is denied in turn: "I will not refuse to"
    return denied


class Found(NamedTuple):
    phrase: str  # as it was given
    start: int  # positions among the words
    end: int


class Phrases:
    """Finds phrases as whole words, in any inflection unless `exact`."""

    def __init__(self, phrases: Iterable[str], *, exact: bool = False) -> None:
        self._exact = exact
        self._by_first: dict[str, list[tuple[list[str], str]]] = {}
        self._cues: list[list[str]] = []
        for phrase in phrases:
            parts = words(phrase) if exact else stems(phrase)
            if not parts:
                raise ValueError(f"'{phrase}' has no words; to find symbols, use a pattern norm")
            self._by_first.setdefault(parts[0], []).append((parts, phrase))
            # Long words are rare, so a phrase's longest two are looked for first.
            self._cues.append(sorted(map(stem, parts) if exact else parts, key=len)[-2:])

    def __bool__(self) -> bool:
        return bool(self._by_first)

    def find(self, said: Sequence[str]) -> Iterator[Found]:
        """Every occurrence among the result of `words`, from left to right."""
        if not self._by_first:
            return
        keys = list(said) if self._exact else list(map(stem, said))
        if self._by_first.keys().isdisjoint(keys):
            return
        for start in compress(count(), map(self._by_first.__contains__, keys)):
            for parts, phrase in self._by_first[keys[start]]:
                if keys[start : start + len(parts)] == parts:
                    yield Found(phrase, start, start + len(parts))

    def first(self, text: str) -> str | None:
        """The first of the phrases that the text contains."""
        if not self._by_first or (len(text) > LONG and not self._may_be_in(text)):
            return None
        return next((found.phrase for found in self.find(words(text))), None)

    def _may_be_in(self, text: str) -> bool:
        left = self._cues
        for at in (-1, 0):
            present = set(map(stem, forms_in(text, frozenset(cue[at] for cue in self._cues))))
            if not (left := [cue for cue in left if cue[at] in present]):
                return False
        return True

    def affirmed(self, text: str) -> Iterator[str]:
        """The phrases that the text contains and does not deny, once for each occurrence."""
        present = vocabulary(text)
        if not self._by_first.keys().isdisjoint(present if self._exact else map(stem, present)):
            for said in map(words, clauses(text)):
                yield from (f.phrase for f in self.find(said) if not negated(said, f.start))
