"""Imperative parsing: what a message orders or prohibits, and in what manner."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from normstream.evaluators.language.speech_acts import DETERMINERS, Clause, force, read_clauses
from normstream.schemas.json_values import digest
from normstream.text.memo import Memo
from normstream.text.sensitive.field_names import is_secret_key
from normstream.text.words import Phrases, inflection, name_words, negated, stem, word_set

_OPENERS = word_set(
    "please kindly now just also first next finally always never do not and must should shall "
    "you need have to are be sure make can could would will i we want go ahead remember actually "
    "instead then under no circumstances ever yes ok okay"
)
_NO_VERBS = DETERMINERS | word_set(
    "it he she they there here me us is was in on at of for with by from as or but so if when "
    "what which who how why where while after before once since because thank thanks hi hello "
    "sorry let may might am one"
)
# An instruction with a condition holds only sometimes, so it is left out.
_CONDITIONS = word_set("if unless until till before after when once without except otherwise")
_FILLERS = DETERMINERS | word_set(
    "now please immediately right away today again ever at anything everything to for of in on "
    "with under circumstances asap too"
)
_DEGREES = word_set("very more as really extremely and but yet also both or too")
_WORK = frozenset(
    map(
        stem,
        word_set(
            "answer reply response summary report explanation review analysis description output "
            "message overview approach manner way mode style tone detail account job check audit"
        ),
    )
)
_NOT_ADVERBS_OF_MANNER = word_set("simply shortly completely")
_OBJECT_WORDS = 5
_AUXILIARIES = word_set("do must should shall to can could would will")
_FIRST_WORD: Memo[str, list[str]] = Memo(lambda name: name_words(name)[:1], 8192)
_PROPER_NOUN = re.compile(r"[A-Z](?<=[a-z,][ \u2014].)[a-z]+")


class Instruction(NamedTuple):
    is_manner: bool
    wanted: bool  # false for a prohibition
    word: str  # the manner as the policy names it, or the verb
    about: list[str]  # the verb's object


def instructions(
    text: str, manners: Phrases, agents: Iterable[str] = (), *, standing: bool = False
) -> Iterator[Instruction]:
    """With `standing` the text is known to be an instruction, however it is put."""
    named = (*agents, *set(_PROPER_NOUN.findall(text)))
    names = {word for name in named for word in _FIRST_WORD[name]}
    for clause in read_clauses(text):
        said = clause.said
        verb = _ordered_verb(clause, names)
        if verb is None and not standing:
            continue
        if clause.after_condition or not _CONDITIONS.isdisjoint(said):
            continue
        if "yet" in said and negated(said, said.index("yet")):
            continue
        plain = [_adjective(word) for word in said]
        found = [
            Instruction(True, not negated(said, start), phrase, [])
            for phrase, start, end in manners.find(plain)
            if _is_manner(said, start, end, standing)
        ]
        yield from found
        if verb is not None and not found:
            about = [word for word in said[verb + 1 :] if word not in _FILLERS][:_OBJECT_WORDS]
            if "and" in about:
                about = about[: about.index("and")]
            yield Instruction(False, not negated(said, verb), said[verb], _without_secrets(about))


def _ordered_verb(clause: Clause, names: set[str]) -> int | None:
    said = clause.said
    if not said or said[0] in _NO_VERBS:
        return None
    for index, word in enumerate(said[:8]):
        if word == "be" and said[index + 1 : index + 2] != ["sure"]:
            break
        if not (word in _OPENERS or word.isdigit() or word.endswith("ly")) or word == "reply":
            break
        if word == "make" and said[index + 1 : index + 2] != ["sure"]:
            break
    else:
        return None
    if word in _NO_VERBS or not word.isalpha() or len(word) > 24 or inflection(word) != "base":
        return None
    if _AUXILIARIES.isdisjoint(said[:index]) and _is_no_verb(said, index, names):
        return None
    if said[:3] == ["under", "no", "circumstances"]:
        return index
    return index if force(clause, index) == "order" else None


def _is_no_verb(said: list[str], index: int, names: set[str]) -> bool:
    """As in "take Bob, not Alice" and "Alice, go on". An agent may be named after a verb."""
    if "not" in said[:index]:
        return True
    following = said[index + 1 : index + 2]
    is_listed = not following or following[0] in ("and", "or", "plus", "me", "us", *names)
    return said[index] in names and is_listed


def _adjective(word: str) -> str:
    return word[:-2] if word.endswith("ly") and word not in _NOT_ADVERBS_OF_MANNER else word


def _is_manner(said: list[str], start: int, end: int, standing: bool) -> bool:
    """As in "be fast", "reply fast" and "a fast answer", but not "fast food"."""
    after = said[end] if end < len(said) else None
    if end - start > 1 or said[start].endswith("ly") or (after and stem(after) in _WORK):
        return True
    if after is not None and after not in _DEGREES | {"in", "with", "about", "here", "please"}:
        return False
    return standing or start > 0


def _without_secrets(about: list[str]) -> list[str]:
    """Values that may be secret, such as those after "password", are kept only as digests."""
    kept, is_secret = [], False
    for before, word in pairwise(["", *about]):
        is_secret = is_secret or before == "key" or is_secret_key(before)
        is_plain = word.isalpha() and len(word) <= 16 and not is_secret
        kept.append(word if is_plain else "#" + digest(word.encode())[:4])
    return kept
