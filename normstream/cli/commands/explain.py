"""`normstream explain`: why each rule does or doesn't match an event, and the verdict."""

import io
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from normstream.cli.options.common import fail_on_option, fails
from normstream.cli.output.explanation import evidence_lines, explain_rules, why_not
from normstream.cli.output.terminal import VERDICT_STYLES, say
from normstream.client.event_files import open_text, read_events
from normstream.client.replay import Replay
from normstream.engine.compiled_policy import CompiledPolicy
from normstream.evaluators.rules.matcher import Hit
from normstream.evaluators.step import Step
from normstream.policy.dialects import guardian_angel
from normstream.policy.document import Document, parse_document, read_document
from normstream.policy.source_map import dialect_of, parts_with_rules, written_rules
from normstream.schemas.decision import Decision
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.event import Event
from normstream.schemas.json_values import encode
from normstream.schemas.wire import read_event
from normstream.streams.list_source import read_lists
from normstream.streams.policy_source import open_policy
from normstream.testing.rule_coverage import watching


@click.command()
@click.argument("policy")
@click.argument("event")
@fail_on_option
def command(policy: str, event: str, fail_on: str | None) -> None:
    """Say why each rule does or doesn't match an event, and give the verdict.

    EVENT is inline JSON, a JSON or YAML file, or - for standard input. Of a list of events or a
    .jsonl file, the last is explained and the others are its history.
    """
    compiled = open_policy(policy)
    recorded = event.endswith((".jsonl", ".jsonl.gz"))
    *history, last = _recorded_events(event) if recorded else _events(_read(event))
    parts = parts_with_rules(compiled.policy)
    sentences: dict[int, list[str]] = {}
    steps: list[Step] = []

    def watch(number: int, step: Step, hits: list[Hit]) -> None:
        use_description = dialect_of(parts[number]) == guardian_angel.NAME
        sentences[number] = explain_rules(
            compiled.files[number], step, hits, use_description=use_description
        )
        steps.append(step)

    lists = {entries.name: entries for entries in read_lists(compiled)}
    with Replay(compiled) as replay:
        for earlier in history:
            replay.decide(earlier)
        with watching(compiled, watch):
            decision = replay.decide(last)
    target = last.tool or last.to
    say(f"{last.kind} by {last.agent}" + (f" to {target}" if target else ""))
    for number, said in sentences.items():
        part = parts[number]
        observed = " (observed only)" if compiled.files[number].observed else ""
        say("", f"Rules in {part.problem('').file}{observed}:")
        written = dict(written_rules(part))
        for index, rule in enumerate(part.rules):
            if index in written or said[index].startswith("MATCHED"):
                line = part.problem("", "rules", index).line
                say(f"  {rule.name} (line {line}, {rule.then}): {said[index]}")
    if compiled.norms:
        step = steps[-1] if steps else Step(last, 0.0, compiled.roles.get(last.agent))
        step.lists = lists
        say("", "Norms:", *_norm_lines(compiled, step, decision))
    _conclude(compiled, last, decision)
    if fails(decision, fail_on):
        sys.exit(1)


def _recorded_events(path: str) -> list[Event]:
    events = []
    try:
        with io.BufferedReader(io.FileIO(path)) as file:
            for item in read_events(open_text(file), path):
                if isinstance(item, Decision):
                    raise InvalidRecord(item.reason)
                events.append(item[0])
    except OSError as error:
        raise InvalidRecord(f"{path}: cannot be read: {error.strerror}") from None
    if not events:
        raise InvalidRecord(f"{path}: the file is empty")
    return events


def _read(source: str) -> Document:
    if source == "-":
        return parse_document(click.get_binary_stream("stdin").read(), "standard input")
    if source.lstrip()[:1] in ("{", "["):
        return parse_document(os.fsencode(source), "EVENT")
    return read_document(source)


def _events(document: Document) -> list[Event]:
    listed = isinstance(document.data, list) and document.data
    events: list[Event] = []
    for index, written in enumerate(listed or [document.data]):
        fields: Any = written
        if isinstance(written, dict):
            kind = "tool_call" if "tool" in written else "message"
            conversation = events[-1].conversation if events else "c1"
            fields = {"conversation": conversation, "kind": kind} | written
        try:
            events.append(read_event(encode(fields), f"e{index + 1}")[0])
        except InvalidRecord as error:
            raise document.error(str(error), *([index] if listed else [])) from None
    return events


def _norm_lines(compiled: CompiledPolicy, step: Step, decision: Decision) -> Iterator[str]:
    objectors = {finding.rule: finding.action for finding in decision.findings}
    for bound in compiled.norms:
        if bound.name in objectors:
            said = "MASKS" if objectors[bound.name] == "mask" else "OBJECTS"
        elif bound.norm.selects(step) is False:
            said = f"does not apply: {why_not(bound.norm.selects, step)}"
        elif bound.norm.asks and decision.verdict == "block":
            said = "no objection so far; no model is asked about a blocked event"
        else:
            said = "no objection"
        yield f"  {bound.name} ({bound.norm.settings.use}, {bound.norm.action}): {said}"


def _conclude(compiled: CompiledPolicy, event: Event, decision: Decision) -> None:
    click.echo("\nVerdict: " + click.style(decision.verdict, fg=VERDICT_STYLES[decision.verdict]))
    if decision.would_be:
        say(f"  without observe mode: {decision.would_be}")
    if decision.repeat:
        say("  an earlier event has this id, so this is its decision again")
    elif decision.rule is None and not decision.findings:
        default = f"the default is {compiled.policy.default}"
        effect = default if event.kind == "tool_call" else "such events pass"
        say(f"  no rule matched, and {effect}")
    say(*(f"  {line}" for line in evidence_lines(decision)))
    masked = (decision.masked or {}).items()
    say(*(f"  masked {name}: {encode(value).decode()}" for name, value in masked))
