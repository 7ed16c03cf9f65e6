"""Schemas of test case files: native scenarios, and enforra's single calls."""

from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BeforeValidator, Field, StrictInt, model_validator

from normstream.policy.accents import refuse_split_accents
from normstream.policy.dialects.enforra import EnforraDecision
from normstream.policy.document import Document
from normstream.schemas.decision import MASKABLE_FIELDS, Verdict
from normstream.schemas.event import Name, PlainObject, Usage
from normstream.schemas.policy import GrantScope
from normstream.schemas.settings import Duration, OneOrMore, Settings, Text

_VERBS = ("call", "message", "result", "advance", "at", "approve", "deny")
_EVENT_KEYS = {
    *("id", "agent", "conversation", "context", "usage", "tenant", "identity", "maskable"),
    "judge_objects",
}
# What else a step may say, by its verb.
_KEYS = {
    "call": {*_EVENT_KEYS, "args", "repeat", "expect"},
    "message": {*_EVENT_KEYS, "to", "cites", "repeat", "expect"},
    "result": {*_EVENT_KEYS, "of", "error", "expect"} - {"agent", "conversation"},
    "advance": set(),
    "at": set(),
    "approve": {"of", "grant", "lasts", "expect"},
    "deny": {"of", "expect"},
}


class Expectation(Settings):
    verdict: Verdict
    rule: Text | None = Field(default=None, description="The rule that matched; null for none.")
    findings: list[Text] | None = Field(default=None, description="All their names, in any order.")
    reason: Text | None = Field(default=None, description="Part of some finding's reason.")
    would_be: Verdict | None = None
    masked: PlainObject | None = Field(
        default=None, description="The fields that masks change, as they become; {} for none."
    )

    @model_validator(mode="after")
    def _masks_a_field(self) -> Self:
        if not (self.masked or {}).keys() <= set(MASKABLE_FIELDS):
            raise ValueError("'masked' may have only args, content and error")
        return self


def _spelled_out(expected: object) -> object:
    return {"verdict": expected} if isinstance(expected, str) else expected


class CaseStep(Settings):
    call: Name | None = None
    message: Any = None
    result: Any = None
    advance: Duration | None = None
    at: AwareDatetime | None = None
    approve: Name | None = None
    deny: Name | None = None

    id: Name | None = None
    agent: Name | None = None
    conversation: Name | None = None
    to: Name | None = None
    args: PlainObject | None = None
    of: Name | None = None
    grant: GrantScope | None = None
    lasts: Duration | None = None
    error: Text | None = None
    cites: OneOrMore[Name] | None = None
    context: PlainObject = Field(default_factory=dict)
    identity: PlainObject | None = Field(default=None, description="Null for an unverified caller.")
    usage: Usage | None = None
    tenant: Name | None = None
    maskable: bool | None = Field(default=None, strict=True)
    repeat: int = Field(default=1, ge=1, le=10_000, strict=True)
    judge_objects: OneOrMore[Text] = Field(default_factory=list)
    expect: Annotated[Expectation, BeforeValidator(_spelled_out)] | None = None

    @property
    def verb(self) -> str:
        return next(verb for verb in _VERBS if verb in self.model_fields_set)

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if len(self.model_fields_set.intersection(_VERBS)) != 1:
            raise ValueError(f"a step has exactly one of: {', '.join(_VERBS)}")
        if self.verb not in ("message", "result") and getattr(self, self.verb) is None:
            raise ValueError(f"'{self.verb}' has no value")
        for key in sorted(self.model_fields_set - _KEYS[self.verb] - {self.verb}):
            raise ValueError(f"a '{self.verb}' step takes no '{key}'")
        return self


class Case(Settings):
    name: Text
    agent: Name | None = None
    context: PlainObject = Field(default_factory=dict)
    identity: PlainObject | None = Field(default=None, description="The callers' verified claims.")
    lists: dict[Name, list[Text | StrictInt]] = Field(
        default_factory=dict, description="Entries that replace a named list's, in this case."
    )
    steps: list[CaseStep] = Field(min_length=1)

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not any(step.expect for step in self.steps):
            raise ValueError("no step has an 'expect', so this case tests nothing")
        return self


class _Call(Settings):
    agent: Name
    tool: Name
    args: PlainObject = Field(default_factory=dict)
    context: PlainObject | None = None


class _EnforraExpectation(Settings):
    decision: EnforraDecision
    rule: Text | None = Field(default=None, alias="matchedPolicyId")


class EnforraCase(Settings):
    name: Text
    input: _Call
    expect: _EnforraExpectation


class CaseFile(Settings):
    policy: Text | None = None
    agent: Name = "agent"
    cases: list[Case] = Field(min_length=1)


class EnforraCaseFile(Settings):
    version: Literal[1]
    policy: Text | None = None
    cases: list[EnforraCase] = Field(min_length=1)


def has_cases(document: Document) -> bool:
    return isinstance(document.data, dict) and "cases" in document.data


def read_cases(document: Document) -> CaseFile | EnforraCaseFile:
    refuse_split_accents(document)
    if has_cases(document) and "version" in document.data:
        return document.validate(EnforraCaseFile, document.data)
    return document.validate(CaseFile, document.data)
