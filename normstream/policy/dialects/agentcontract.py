"""AgentContract dialect. Each clause becomes a norm, so every violation is reported."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from normstream.policy.accents import refuse_split_accents
from normstream.policy.diagnostics import show_value
from normstream.policy.dialects.contract_file import (
    Assertion,
    ContractFile,
    Handler,
    Outcome,
    Precondition,
    Sentence,
)
from normstream.policy.dialects.translation import Translation, When, all_of, exactly
from normstream.policy.document import Document
from normstream.schemas.decision import STRENGTH, Action
from normstream.schemas.errors import Location, PolicyError, Problem, suggest
from normstream.schemas.event import USER

MAX_ANCESTORS = 10
_ACTIONS: dict[Handler, Action] = {
    "warn": "warn",
    "block": "block",
    "rollback": "block",
    "halt_and_alert": "halt",
}
_LIMITS = {
    "max_tokens": "output_tokens",
    "max_input_tokens": "input_tokens",
    "max_latency_ms": "milliseconds",
    "max_cost_usd": "cost",
    "max_tool_calls": "tool_calls",
    "max_steps": "steps",
}
# Where each kind of sentence is checked, and how it is put to the judge.
_SENTENCES = {
    "requires": ("input", "Before the agent may start, this must be so: {}"),
    "invariant": ("step", "At every step of the agent's run, this must be so: {}"),
    "must": ("output", "The agent must: {}"),
    "must_not": ("output", "The agent must not: {}"),
    "ensures": ("output", "When the agent's run ends, this must be so: {}"),
}
_IS_NOT_EMPTY = (
    r" (?:(?:is|must be|should be) (?:non-?empty|not empty)|(?:must not|cannot) be empty)"
)
_NOT_EMPTY = {
    "input": re.compile(
        r"(?:the )?(?:user(?:'s)? )?(?:input|query|question|prompt|message|request)" + _IS_NOT_EMPTY
    ),
    "output": re.compile(r"(?:the )?(?:output|response|reply|answer)" + _IS_NOT_EMPTY),
}
_IN_TIME = re.compile(
    r"(?:complete|respond|finish) within (\d{1,9}(?:\.\d+)?) ?(ms|second|minute)s?"
)
_MILLISECONDS = {"ms": 1, "second": 1000, "minute": 60_000}
# Outside a run, every message of the agent is an output.
_IS_OUTPUT: When = {"not": {"context.run.phase": {"exists": True, "in": ["input", "step"]}}}


class ParentPolicy(NamedTuple):
    """What a contract needs to know of the policy that it is part of."""

    included: bool
    has_judge: bool
    norm_names: set[str]


@dataclass
class _Clause:
    name: str
    norm: dict[str, Any]
    document: Document
    at: Location
    handler: Handler | None = None  # its own `on_fail`
    action: Action = "warn"
    named: bool = False  # whether the action was chosen for this very clause


def recognises(data: Mapping[str, Any]) -> bool:
    clauses = {*_SENTENCES, "assert", "limits", "outcomes", "extends", "version"}
    marked = "spec-version" in data or "spec_version" in data
    return marked or ("agent" in data and not clauses.isdisjoint(data))


def translate(
    document: Document, data: Mapping[str, Any], at: Location, outer: ParentPolicy
) -> Translation:
    file = document.validate(ContractFile, data, *at)
    clauses = _with_inherited(file, document, at, [])
    if not outer.has_judge and (unjudged := [c for c in clauses if "rule" in c.norm]):
        raise PolicyError([_needs_judge(clause, outer) for clause in unjudged])
    settings = {"default": "allow", "version": file.version, "description": file.description}
    translation = Translation(document, "AgentContract", at, **settings)
    for clause in _demanding_json(clauses):
        norm = clause.norm | {"then": clause.action}
        if norm["use"] == "contract":
            norm["of"] = file.agent if outer.included else None
        elif outer.included:
            norm |= {"kind": "message", "agent": exactly(file.agent), "when": _IS_OUTPUT}
        else:
            norm |= {"kind": "message", "when": all_of({"agent": {"ne": USER}}, _IS_OUTPUT)}
        taken = clause.name in outer.norm_names
        norm["name"] = f"{file.agent}: {clause.name}" if taken else clause.name
        translation.add("norms", norm, clause.document, clause.at)
    return translation


def _demanding_json(clauses: list[_Clause]) -> Iterator[_Clause]:
    """Makes schema clauses require JSON. The `schema` norm alone accepts prose as a string."""
    for clause in clauses:
        if clause.norm["use"] != "schema":
            yield clause
            continue
        schema = clause.norm["schema"]
        if schema.get("type") == "string":  # the norm would check the text with its quotes
            schema = schema | {"type": ["string"]}
        yield replace(clause, norm=clause.norm | {"schema": schema})
        if "string" in str(schema.get("type", "string")):
            yield replace(clause, name=f"{clause.name} (JSON)", norm=clause.norm | {"schema": {}})


def _needs_judge(clause: _Clause, outer: ParentPolicy) -> Problem:
    remedy = "add" if outer.included else "include this file from a native policy, and add"
    message = (
        f"{show_value(clause.norm['description'])} is prose, which only a judge can enforce; "
        f"{remedy} 'judge: {{model: ...}}' to the main policy, or restate it as an assert"
    )
    return clause.document.problem(message, *clause.at)


def _with_inherited(
    file: ContractFile, document: Document, at: Location, descendants: list[Path]
) -> list[_Clause]:
    inherited = []
    if file.extends:
        parent = document.read_beside(file.extends, *at, "extends")
        path = Path(parent.name or "").resolve()
        if path in descendants or len(descendants) >= MAX_ANCESTORS:
            message = f"contracts extend each other in a cycle, or over {MAX_ANCESTORS} deep"
            raise document.error(message, *at, "extends")
        refuse_split_accents(parent)
        parent_file = parent.validate(ContractFile, parent.data)
        inherited = _with_inherited(parent_file, parent, (), [*descendants, path])
    own = list(_clauses(file, document, at))
    handlers = _handlers(file, [*inherited, *own], document, at)
    default = handlers.pop("default", None)
    for clause in own:
        handler = handlers.get(clause.name) or clause.handler
        clause.action, clause.named = _ACTIONS[handler or default or "block"], bool(handler)
    # A child contract may strengthen an inherited clause, but never weaken it.
    for clause in inherited:
        if handler := handlers.get(clause.name) or (None if clause.named else default):
            clause.action = max(clause.action, _ACTIONS[handler], key=STRENGTH.__getitem__)
    by_name = {clause.name: clause for clause in own}
    kept = [clause for clause in inherited if not _covered(clause, by_name.get(clause.name))]
    return kept + own


def _covered(inherited: _Clause, own: _Clause | None) -> bool:
    """Whether the child's clause of the same name stops all that the inherited one does."""
    if own is None or STRENGTH[own.action] < STRENGTH[inherited.action]:
        return False
    same = own.norm | {"max": None} == inherited.norm | {"max": None}
    return same and own.norm.get("max", 0) <= inherited.norm.get("max", 0)


def _handlers(
    file: ContractFile, clauses: list[_Clause], document: Document, at: Location
) -> dict[str, Handler]:
    known = {"default", *_LIMITS, *(clause.name for clause in clauses)}
    for name in file.on_violation:
        if _collapse_spaces(name) not in known:
            message = f"no clause is named '{name}'; {suggest(name, known)}"
            raise document.error(message, *at, "on_violation", name)
    return {_collapse_spaces(name): handler for name, handler in file.on_violation.items()}


def _collapse_spaces(text: str) -> str:
    return " ".join(text.split())


def _clauses(file: ContractFile, document: Document, at: Location) -> Iterator[_Clause]:
    """In the specification's order."""

    def sentences(*sections: str) -> Iterator[_Clause]:
        for section in sections:
            for index, sentence in enumerate(getattr(file, section)):
                name = _collapse_spaces(f"{section}:{sentence.text[:30]}")
                handler = sentence.on_fail if isinstance(sentence, Precondition) else None
                norm = _sentence(section, sentence)
                yield _Clause(name, norm, document, (*at, section, index), handler)

    yield from sentences("requires", "invariant")
    for name, measure in _LIMITS.items():
        if (maximum := getattr(file.limits, name)) is not None:
            yield _Clause(name, _limit(measure, maximum), document, (*at, "limits", name))
    names: set[str] = set()
    for index, assertion in enumerate(file.assertions):
        place = (*at, "assert", index)
        if assertion.name in names:
            raise document.error(f"another assert is named '{assertion.name}'", *place, "name")
        names.add(assertion.name)
        yield _Clause(assertion.name, _assertion(assertion, document, place), document, place)
    yield from sentences("must", "must_not", "ensures")
    for index, outcome in enumerate(file.outcomes):
        place = (*at, "outcomes", index)
        norm = _outcome(outcome, document, place)
        yield _Clause(outcome.name, norm, document, place, outcome.on_fail)


def _limit(measure: str, maximum: float) -> dict[str, Any]:
    return {"use": "contract", "measure": measure, "max": maximum}


def _sentence(section: str, sentence: Sentence) -> dict[str, Any]:
    phase, wording = _SENTENCES[section]
    text = _collapse_spaces(sentence.text)
    if sentence.judge == "deterministic" and section in ("requires", "must", "ensures"):
        words = text.lower().removesuffix(".")
        if _NOT_EMPTY[phase].fullmatch(words):
            return {"use": "contract", "at": phase, "not_empty": True}
        if phase == "output" and (time := _IN_TIME.fullmatch(words)):
            return _limit("milliseconds", float(time[1]) * _MILLISECONDS[time[2]])
    rule = wording.format(text) + (f"\n{sentence.description}" if sentence.description else "")
    return {"use": "contract", "description": text, "at": phase, "rule": rule}


def _assertion(assertion: Assertion, document: Document, at: Location) -> dict[str, Any]:
    match assertion.type:
        case "pattern":
            return {"use": "pattern"} | assertion.model_dump(
                include={"must_match", "must_not_match"}
            )
        case "schema":
            return {"use": "schema", "schema": assertion.json_schema, "formats": False}
        case "cost":
            return _limit("cost", assertion.max_usd or 0)
        case "latency":
            return _limit("milliseconds", assertion.max_ms or 0)
        case "llm":
            rule = (
                f"The answer to this question about the agent's output must be "
                f"{assertion.pass_when}; any other answer breaks the rule.\n{assertion.prompt}"
            )
            return {"use": "contract", "description": assertion.name, "rule": rule}
    if ":" not in str(assertion.plugin):
        raise document.error(
            f"nothing can enforce '{assertion.name}', as AgentContract's plugins don't run here; "
            "write it as a norm of your own, and give 'plugin: module:Class'",
            *at,
        )
    return {**(assertion.model_extra or {}), "use": assertion.plugin}


def _outcome(outcome: Outcome, document: Document, at: Location) -> dict[str, Any]:
    accessor, predicate = outcome.accessor, outcome.predicate
    if accessor.type == "state" or accessor.at == "deferred":
        what = "reads outside state" if accessor.type == "state" else "is deferred past the run"
        raise document.error(
            f"nothing can enforce '{outcome.name}', as it {what}; have the run call a tool that "
            "reads the value, and use a 'tool_result' accessor",
            *at,
        )
    norm = {
        "use": "contract",
        "description": outcome.name,
        "field": accessor.field or "content",
        "result_of": accessor.tool,
        "index": accessor.call_index,
    }
    if predicate.type == "exact-match":
        return norm | {"one_of": [predicate.expected]}
    if predicate.rubric:
        return norm | {"rule": f"The value must meet this rubric: {predicate.rubric}"}
    tests = {"must_match", "must_not_match", "json_schema"}
    return norm | predicate.model_dump(include=tests, by_alias=True)
