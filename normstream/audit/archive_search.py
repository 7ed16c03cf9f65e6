"""Archive search: finds records, each with the decisions that were made on it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from math import inf
from typing import Any

import msgspec

from normstream.audit.backtesting.archive_order import in_time_order, read_decision
from normstream.evaluators.rules.fields import leaves, reader
from normstream.evaluators.rules.selector import glob_matcher
from normstream.evaluators.step import Step
from normstream.schemas.errors import NormstreamError
from normstream.schemas.event import KINDS, Event, as_text
from normstream.schemas.json_values import decode
from normstream.schemas.paths import parse_path
from normstream.sinks.archive.line_encoder import redactors
from normstream.sinks.archive.lines import Line
from normstream.sinks.archive.matching import text_finder, token_endings
from normstream.sinks.archive.reader import Archive
from normstream.sinks.archive.stores import Location
from normstream.sinks.redaction import TOKEN, Redactor
from normstream.streams.signing import KEY_VARIABLE, Keyring
from normstream.text.accounts import canonical_account
from normstream.text.decoding import MAX_LAYERS, parse_container, readings
from normstream.text.sensitive.scanner import kinds_in

Test = Callable[[Line], bool]


class Hit(msgspec.Struct):
    """An archived record that a search found, with its decisions."""

    time: str
    partition: int
    offset: int
    kind: str
    record: dict[str, Any]
    decisions: list[dict[str, Any]]  # a held event has two: pending, then the final one
    authentic: bool | None = None
    replay: str | None = None


def search(
    location: Location,
    *,
    tenant: str | None = None,
    agent: str | None = None,
    conversation: str | None = None,
    tool: str | None = None,
    args: Mapping[str, object] | None = None,
    text: str | None = None,
    approver: str | None = None,
    rule: str | None = None,
    verdict: str | None = None,
    kinds: Collection[str] = KINDS,
    since: float = 0.0,
    until: float = inf,
    replays: bool = False,
    keyring: Keyring | None = None,
) -> Iterator[Hit]:
    """Records that meet every condition, ordered by final decision. Names are globs.

    With the log's keyring, a search for a secret or a personal number matches its token.
    """
    keys = redactors(keyring) if keyring else []
    sought = [tenant, agent, conversation, tool, text, *({k: v} for k, v in (args or {}).items())]
    archive = Archive(location).require_sound()
    hidden = not keys and kinds_in(sought)
    names = {"tenant": tenant, "agent": agent, "conversation": conversation, "tool": tool}
    tests = [_name_test(column, name, keys) for column, name in names.items() if name]
    tests += (_argument_test(path, value, keys) for path, value in (args or {}).items())
    if text is not None:
        holds = text_finder(text, keys)
        tests.append(lambda line: holds(line.record))
    is_approver = glob_matcher([approver.casefold()]) if approver else None
    is_wanted = _decision_test(is_approver, rule, verdict)
    waiting: dict[tuple[int, int | None], tuple[Line, list[Line]]] = {}
    for entry in in_time_order(archive, since=since):
        line = entry.line
        if line.epoch >= until and not waiting:
            break
        if hidden and line.redacted and line.kind in KINDS:
            raise NormstreamError(
                "the archive holds such values only as tokens; to look for one, give the log's "
                f"key with --log PATH or {KEY_VARIABLE}"
            )
        fits = since <= line.epoch < until and line.kind in kinds and (replays or not line.replay)
        if fits and all(test(line) for test in tests):
            if line.kind in KINDS and not entry.rejected:
                waiting[line.log_partition, line.log_offset] = (line, [])
            elif line.kind in ("vote", "revoke") and is_approver and not (rule or verdict):
                if is_approver(decode(line.record)["by"].casefold()):
                    yield _hit(line, [])
            elif is_wanted([]):
                yield _hit(line, [])
        for decided in entry.decisions:
            if found := waiting.get(place := (decided.log_partition, decided.event_offset)):
                found[1].append(decided)
                if decided.verdict != "pending" or decided.replay:
                    del waiting[place]
                    if is_wanted(found[1]):
                        yield _hit(*found)
    yield from (_hit(*found) for found in waiting.values() if is_wanted(found[1]))


def _hit(line: Line, decided: list[Line]) -> Hit:
    decisions = [decode(each.record) | {"time": each.time} for each in decided]
    place = (line.time, line.log_partition, line.log_offset)
    return Hit(*place, line.kind, decode(line.record), decisions, line.authentic, line.replay)


def _name_test(column: str, pattern: str, keys: list[Redactor]) -> Test:
    matches = glob_matcher({pattern, *(key(pattern) for key in keys)})
    return lambda line: (name := getattr(line, column)) is not None and matches(name)


def _argument_test(name: str, wanted: object, keys: list[Redactor]) -> Test:
    try:
        path = parse_path(name if name.startswith(("args.", "context.")) else f"args.{name}")
    except ValueError as error:
        raise NormstreamError(str(error)) from None
    read, text = reader(path), as_text(wanted)
    matches = glob_matcher({text, *(key(text) for key in keys)}, names=False)
    tokens, account = token_endings(text, keys), canonical_account(text)
    try:
        number = float(text)
    except ValueError:
        number = None

    def is_match(value: object) -> bool:
        if isinstance(value, str):
            if value.endswith(tokens) and TOKEN.fullmatch(value):
                return True
            spellings = [reading.text for reading in readings(value)]
            return any(map(matches, spellings)) or (
                account is not None and account in map(canonical_account, spellings)
            )
        if isinstance(value, float) or (type(value) is int and not text.isdecimal()):
            return value == number
        return isinstance(value, int) and as_text(value) == text

    def test(line: Line) -> bool:
        if line.kind not in KINDS:
            return False
        event = decode(line.record)
        steps = (
            Step(Event.model_construct(**each), 0.0) for each in (event, _with_json_parsed(event))
        )
        return any(is_match(value) for step in steps for value in leaves(read(step)))

    return test


def _with_json_parsed(value: Any, depth: int = 0) -> Any:
    """The value with the JSON in its strings parsed, so that a path can lead into it."""
    if isinstance(value, dict):
        return {key: _with_json_parsed(item, depth) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_json_parsed(item, depth) for item in value]
    data = parse_container(value) if isinstance(value, str) and depth < MAX_LAYERS else None
    return value if data is None else _with_json_parsed(data, depth + 1)


def _decision_test(
    is_approver: Callable[[str], bool] | None, rule: str | None, verdict: str | None
) -> Callable[[list[Line]], bool]:
    is_rule = glob_matcher([rule or ""])

    def test(decided: list[Line]) -> bool:
        if verdict and not (decided and decided[-1].verdict == verdict):
            return False
        decisions = [read_decision(line.record) for line in decided if is_approver or rule]
        people = (each.by.casefold() for decision in decisions for each in decision.signoffs)
        rules = (
            name for d in decisions for name in (d.rule, *(f.rule for f in d.findings)) if name
        )
        return (not is_approver or any(map(is_approver, people))) and (
            not rule or any(map(is_rule, rules))
        )

    return test
