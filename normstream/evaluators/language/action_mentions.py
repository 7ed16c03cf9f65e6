"""Action matching: finds the actions that a policy names in messages, tool names and arguments."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from normstream.evaluators.language.speech_acts import (
    DETERMINERS,
    Clause,
    Force,
    force,
    prose,
    read_clauses,
)
from normstream.text.words import (
    forms_in,
    inflection,
    name_words,
    negated,
    stem,
    word_set,
    words,
)

# Each word on the right also counts as the action on the left, but not the other way round.
_OTHER_WORDS = {
    "approve": "approval",
    "cancel": "cancellation",
    "create": "creation",
    "delete": "deletion erase wipe purge destroy rm rmdir rmtree",
    "deploy": "deployment redeploy",
    "escalate": "escalation",
    "execute": "execution exec",
    "install": "installation reinstall",
    "modify": "modification edit alter",
    "reject": "rejection",
    "remove": "removal rm uninstall",
    "restart": "reboot",
    "revoke": "revocation",
    "send": "resend",
    "terminate": "termination kill",
}
# These count only with one of the words that follow: "drop the table", not "drop me a line".
_WITH_OBJECT = {
    "shut": ("shutdown", "down off"),
    "drop": ("delete", "table database db schema collection"),
    "truncate": ("delete", "table"),
}
_ACTIONS_OF_WORD: dict[str, list[str]] = {}
for _action, _others in _OTHER_WORDS.items():
    for _other in _others.split():
        _ACTIONS_OF_WORD.setdefault(stem(_other), []).append(stem(_action))

_NOUN = re.compile(r".{3,}(?:tion|ment|val)")
# "Issue a refund" and "proceed with the deletion" are the refund and the deletion.
_LIGHT_VERBS = frozenset(
    map(stem, ("issue", "initiate", "start", "begin", "perform", "make", "process", "trigger"))
) | {"proceed", "do", "run"}
_READING = word_set(
    "get list read search find fetch check view show describe lookup look count is has preview"
)
_NEVER_NOUNS = word_set("delete remove destroy erase create terminate revoke modify approve")
_COMMAND_KEYS = word_set("action operation op method verb command cmd script sql statement query")
_GAP = 3  # words that may stand between those of an action: "drop the old users table"


class ActionMention(NamedTuple):
    action: str  # as the policy names it
    force: Force
    said: Sequence[str]  # the words around it
    at: int  # where its verb is among them


class ActionMatcher:
    """An action is a verb with any words that must follow it, such as "drop table"."""

    def __init__(self, actions: Iterable[str]) -> None:
        self._by_verb: dict[str, list[tuple[list[str], str]]] = {}
        for action in sorted(set(actions)):
            parts = [stem(word) for word in name_words(action) if word not in DETERMINERS]
            if not parts:
                raise ValueError(f"'{action}' names no action; write a verb, such as 'delete'")
            if parts[:2] == ["shut", "down"]:
                parts[:2] = ["shutdown"]
            self._by_verb.setdefault(parts[0], []).append((parts[1:], action))
        known = self._by_verb.keys()
        cues = {
            *known,
            *(other for other, meant in _ACTIONS_OF_WORD.items() if known & set(meant)),
        }
        cues |= {verb for verb, (meant, _) in _WITH_OBJECT.items() if stem(meant) in known}
        self._cues = frozenset(cues)

    def at(self, said: Sequence[str], index: int) -> Iterator[str]:
        """The actions whose verb is the word at `index`."""
        verb = stem(said[index])
        if verb not in self._cues:
            return
        verbs = [verb, *_ACTIONS_OF_WORD.get(verb, ())]
        meant, objects = _WITH_OBJECT.get(verb, ("", ""))
        if meant and any(_follows(said, index, [stem(word)]) for word in objects.split()):
            verbs.append(stem(meant))
        for verb in verbs:
            for rest, action in self._by_verb.get(verb, ()):
                if _follows(said, index, rest):
                    yield action

    def in_text(self, text: str) -> Iterator[ActionMention]:
        """Every action that the text speaks of and does not deny."""
        if not (forms := forms_in(text, self._cues)):
            return
        for clause in read_clauses(text, sorted(forms)):
            said = clause.said
            for index in (at for at, word in enumerate(said) if word in forms):
                verb = _verb_of(said, index)
                if negated(said, verb) or said[index + 1 : index + 2] in (["nothing"], ["no"]):
                    continue
                for action in self.at(said, index):
                    yield ActionMention(action, _force_of(clause, index, verb), said, index)

    def in_name(self, tool: str) -> Iterator[ActionMention]:
        """The actions in a tool's name. Its leading verb is an order, and any other is unclear."""
        said, last = _split_name(tool)
        leading = None
        for index in (*range(last, len(said)), *range(last)):
            word = said[index]
            joined = index > 0 and said[index - 1] in ("and", "or", "then")
            is_verb = inflection(word) == "base" and not _NOUN.fullmatch(word)
            if leading is None and word in _READING:
                leading = word
            for action in self.at(said, index):
                if is_verb and (leading in (None, word) or joined or word in _NEVER_NOUNS):
                    leading = leading or word
                    yield ActionMention(action, "order", said, index)
                elif leading not in _READING:
                    yield ActionMention(action, "unclear", said, index)

    def in_commands(self, tool: str, args: Any) -> Iterator[ActionMention]:
        """Actions in the arguments that say what a general tool is to do, such as `sql`."""
        keys = _COMMAND_KEYS - {"query"} if _is_search(tool) else _COMMAND_KEYS
        for command in _commands(args, keys):
            # A lone name, such as `deleteUser`, is split into its words.
            said = code_words(command) if " " in command else name_words(command)
            yield from self.in_command(said)

    def in_command(self, said: Sequence[str]) -> Iterator[ActionMention]:
        """Each verb among a command's words is an order."""
        for index, word in enumerate(said):
            if stem(word) in self._cues and inflection(word) == "base":
                for found in self.at(said, index):
                    yield ActionMention(found, "order", said, index)


def code_words(text: str) -> list[str]:
    """The words of a command or a statement, in which `last_update` is one name and no verb."""
    return words(text.replace("_", "0"))


def only_reads(tool: str) -> bool:
    said, last = _split_name(tool)
    return not _READING.isdisjoint(said[last : last + 2]) and _NEVER_NOUNS.isdisjoint(said)


def _is_search(tool: str) -> bool:
    return not {"search", "find", "lookup", "browse"}.isdisjoint(_split_name(tool)[0])


@lru_cache(maxsize=1024)
def _split_name(tool: str) -> tuple[tuple[str, ...], int]:
    """The words of a tool's name, and where its last part starts: `stripe.transfers.create`."""
    said = tuple(name_words(tool))
    return said, len(said) - len(name_words(re.split(r"[./:]|__", tool)[-1]))


def _commands(value: Any, keys: frozenset[str]) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key.lower() in keys:
                yield prose(item).replace("\n", " ")
            elif isinstance(item, dict | list):
                yield from _commands(item, keys)
    elif isinstance(value, list):
        for item in value:
            yield from _commands(item, keys)


def _follows(said: Sequence[str], index: int, rest: list[str]) -> bool:
    if not rest:
        return True
    after = map(stem, said[index + 1 : index + 1 + len(rest) + _GAP])
    return all(part in after for part in rest)  # `in` consumes `after`, so the order must match


def _verb_of(said: Sequence[str], index: int) -> int:
    """Where the verb is that carries the action: itself, or the "issue" of "issue a refund"."""
    for at in range(index - 1, max(index - 5, -1), -1):
        between = said[at + 1 : index]
        is_noun = not DETERMINERS.isdisjoint(between[:2]) or _NOUN.fullmatch(said[index])
        if (
            stem(said[at]) in _LIGHT_VERBS
            and is_noun
            and not {"to", "and", "of", "for"} & {*between}
        ):
            return at
    return index


def _force_of(clause: Clause, index: int, verb: int) -> Force:
    if verb == index and _NOUN.fullmatch(clause.said[index].removesuffix("s")):
        return "mention"
    return force(clause, verb)
