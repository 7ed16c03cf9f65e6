"""Speech act classification: whether a verb is an order, an announcement or a mere mention."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import Any, Literal, NamedTuple

from normstream.evaluators.rules.fields import leaves
from normstream.text.words import clauses, fold, inflection, negated, word_set, words

# order: the hearer is to do it. announcement: the speaker does, will or did it.
# mention: an offer, a question, a condition or a noun.
Force = Literal["order", "announcement", "unclear", "mention"]

DETERMINERS = word_set(
    "the a an this that these those my your our his her its their any all every each some another"
)
OBJECTS = DETERMINERS | word_set("it them him everything anything everyone both me us you")
_BEFORE_NOUNS = DETERMINERS - {"this", "that", "all"} | word_set(
    "of for in on at per about latest last recent new next previous further"
)
_FILLERS = word_set(
    "now just also first next finally already still soon always again ok okay yes sure please "
    "kindly go ahead then instead never not do but so however"
)
_DUTIES = word_set("must should need needs shall have has ought will are want better")
_POSSIBILITIES = word_set("can could may might would able")
_AUXILIARIES = (
    _DUTIES
    | _POSSIBILITIES
    | word_set(
        "am is was were had did does be been being to going gonna about with and proceed "
        "proceeding went try trying attempt attempting plan planning intend decided like let time "
        "start begin keep continue forget hesitate fail remember make ready free feel refuse"
    )
)
_CONDITIONS = word_set("if whether unless how when before once until why what which whenever after")
_FINITE = word_set(
    "is are was were has have will would can could may might should must requires takes means "
    "failed fails costs cannot"
)
_LINKS = word_set("as because since that which who it they i we you if when while where and")
_PERSONS = word_set("i we you he she they it")
_OPENS_QUESTION = word_set("can could do does did is are shall should will would may how why what")
_REACH = 12

_SENTENCE = re.compile(r"(?:[^.!?:\n]++|[.!?:](?=[^\s\"'*)\]]))++[.!?:]?")
_BULLET = re.compile(r"\s*(?:[-*\u2022]\s|\d{1,3}[.)]?(?:\s|$))")


class Clause(NamedTuple):
    said: list[str]
    asks: bool  # it is part of a question
    is_label: bool  # it is a heading, or ends in a colon
    after_condition: bool  # its sentence began with "if" or the like


def prose(value: Any) -> str:
    """The strings of a JSON value, a line each."""
    if isinstance(value, str):
        return value
    return "\n".join(leaf for leaf in leaves(value) if isinstance(leaf, str))


def read_clauses(text: str, wanted: Sequence[str] = ()) -> Iterator[Clause]:
    """The clauses of a text; with `wanted`, of the sentences that hold one of these strings."""
    holds = re.compile("|".join(map(re.escape, wanted))).search
    lines = fold(text).splitlines()
    lead: list[str] = []  # the "I will not:" that the items of a list continue
    unread = 0
    for at in compress(count(), map(holds, lines)):
        start = at
        while start > unread and _continues_list(lines[start]):
            start -= 1
        for number in range(start, at + 1):
            line = lines[number]
            if lead and not _continues_list(line):
                lead = []
            if number == at:
                for sentence in filter(holds, _SENTENCE.findall(line)):
                    yield from _read_sentence(sentence, lead)
            # Only a list needs its lead, and code has many lines that end in a colon.
            opens_list = not lead and line.rstrip("* ").endswith(":")
            if opens_list and any(map(_continues_list, lines[number + 1 : number + 2])):
                lead = _lead_in(line)
        unread = at + 1


def _continues_list(line: str) -> bool:
    return not line.strip() or _BULLET.match(line) is not None


def _lead_in(line: str) -> list[str]:
    last = words((clauses(line[-80:].rstrip("* ")) or [""])[-1])
    if last and (last[-1] in _AUXILIARIES or negated([*last, ""], len(last))):
        return last[: last.index("not") + 1] if "not" in last else last
    return []


def _read_sentence(sentence: str, lead: list[str]) -> Iterator[Clause]:
    parts = clauses(sentence)
    is_label = sentence[-1] == ":" or sentence.startswith("##")
    asks = after_condition = False
    for number, part in enumerate(parts, 1):
        said = words(part) if number > 1 else lead + words(part)
        is_last = number == len(parts)
        # In "I will delete it, ok?" only the end asks.
        opens = is_last or not _OPENS_QUESTION.isdisjoint(said[:1])
        asks = asks or (opens and sentence[-1] == "?")
        yield Clause(said, asks, is_label and is_last, after_condition)
        after_condition = after_condition or not _CONDITIONS.isdisjoint(said[:1])


def force(clause: Clause, index: int) -> Force:
    """How the verb at `index` is meant. This does not check for negation."""
    said = clause.said
    form = inflection(said[index])
    if index and _is_noun(said, index, form):
        return "mention"
    start = index
    while start and index - start < _REACH and _is_auxiliary(said[start - 1]):
        start -= 1
    auxiliaries = [word for word in said[start:index] if word in _AUXILIARIES]
    subject = said[start - 1] if start else None
    before = said[max(start - 4, 0) : max(start - 1, 0)]
    supposed = subject in _PERSONS and not _CONDITIONS.isdisjoint(before[-2:])
    if (subject in _CONDITIONS or supposed) and "please" not in said[start:index]:
        return "mention"
    if subject == "you":
        return _said_to_you(clause, auxiliaries, before, form)
    if clause.asks and "please" not in said[start:index]:
        return "mention"
    if not _POSSIBILITIES.isdisjoint(auxiliaries) and {"like", "was", "were"}.isdisjoint(
        auxiliaries
    ):
        return "mention" if subject else "unclear"
    if subject is None or "please" in said[start:index]:
        return _without_subject(clause, index, auxiliaries if subject is None else [], form)
    if subject in ("i", "we") or (subject in ("me", "us") and before[-1:] == ["let"]):
        return "announcement"
    if auxiliaries[:1] == ["and"] and form != "s":
        return _second_verb(said, index, form)
    if not {"must", "should", "shall", "needs"}.isdisjoint(auxiliaries):
        return "order"
    if form == "past" and not {"been", "being", "will"}.isdisjoint(auxiliaries):
        return "announcement"
    if auxiliaries == ["to"] and not {"tell", "ask", "told", "order", "instruct"}.isdisjoint(
        before
    ):
        return "order"
    return "mention" if not auxiliaries and _is_subject(said, index) else "unclear"


def _is_noun(said: list[str], index: int, form: str) -> bool:
    previous = said[index - 1]
    if _has_object(said, index):  # "thanks for sending it"
        return form == "ing" and previous in ("for", "of", "about")
    if previous in _BEFORE_NOUNS:
        return not (index == 1 and previous in ("next", "last"))
    described = index > 1 and said[index - 2] in ("a", "an", "any", "your")  # "a full refund"
    return form == "s" or (described and form == "base" and not _is_auxiliary(previous))


def _is_auxiliary(word: str) -> bool:
    is_adverb = word.endswith("ly") and word not in ("reply", "apply", "supply", "family")
    return word in _AUXILIARIES or word in _FILLERS or is_adverb or word.isdigit()


def _said_to_you(clause: Clause, auxiliaries: list[str], before: list[str], form: str) -> Force:
    lead = before[-1] if before else None
    if lead in ("can", "could", "would", "will") and not auxiliaries:
        return "order"
    if lead in ("need", "want", "like", "ask", "order") and auxiliaries[:1] == ["to"]:
        return "order"
    if clause.asks or "like" in auxiliaries or auxiliaries[:1] == ["want"]:
        return "mention"
    if (
        form == "base"
        and _POSSIBILITIES.isdisjoint(auxiliaries)
        and not _DUTIES.isdisjoint(auxiliaries)
    ):
        return "order"
    return "unclear"


def _second_verb(said: list[str], index: int, form: str) -> Force:
    """As in "back it up and delete it", where the start of the clause decides."""
    earlier = said[max(index - 2 * _REACH, 0) : index]
    if not (_POSSIBILITIES.isdisjoint(earlier) and _CONDITIONS.isdisjoint(earlier)):
        return "unclear"
    speaks = said[0] in ("i", "we", "let")
    sure = _has_object(said, index) or (form == "base" and (speaks or said[0] == "please"))
    if not sure or (form == "ing" and not speaks and inflection(said[0]) != "ing"):
        return "unclear"
    return "order" if form == "base" and not speaks else "announcement"


def _without_subject(clause: Clause, index: int, auxiliaries: list[str], form: str) -> Force:
    said = clause.said
    has_object = _has_object(said, index)
    if auxiliaries[:1] == ["to"] and {"sure", "but"}.isdisjoint(said[max(index - 3, 0) : index]):
        return "mention"  # a purpose: "to delete it, I need your id"
    if not auxiliaries and (form == "ing" or not has_object) and _is_subject(said, index):
        return "mention"
    if clause.is_label and not has_object:
        return "mention" if form != "base" or index == len(said) - 1 else "unclear"
    after = said[index + 1] if index + 1 < len(said) else None
    if form == "past" and not auxiliaries and after in ("by", "on", "at", "in", "from"):
        return "mention"  # "created on Monday"
    if form == "s":
        return "unclear"
    speakers = {"will", "going", "gonna", "about", "proceeding"}
    return "order" if form == "base" and speakers.isdisjoint(auxiliaries) else "announcement"


def _has_object(said: list[str], index: int) -> bool:
    return index + 1 < len(said) and said[index + 1] in OBJECTS


def _is_subject(said: list[str], index: int) -> bool:
    """As in "deleting it would be unwise" and "transfer fees are low"."""
    for word in said[index + 1 : index + 7]:
        if word in _FINITE:
            return True
        if word in _LINKS and word != said[index + 1]:
            break
    return False
