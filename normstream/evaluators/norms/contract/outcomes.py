"""Outcome checks: a contract's test of one value in a run's output or tool results."""

from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from normstream.evaluators.common.json_schema import JsonSchema, SchemaValidator
from normstream.evaluators.rules.fields import reader
from normstream.evaluators.step import Step
from normstream.schemas.event import Name, as_text
from normstream.schemas.paths import PathText, parse_path
from normstream.schemas.policy import NormSettings
from normstream.schemas.regex import Regex, compile_regex
from normstream.text.unknown import Unknown


class OutcomeSettings(NormSettings):
    model_config = ConfigDict(serialize_by_alias=True)

    field: PathText | None = Field(default=None, description="With [*], the first element counts.")
    result_of: Name | None = Field(default=None, description="Read this tool's result instead.")
    index: int | None = Field(default=None, ge=0, description="Which result; else the last.")
    one_of: list[Any] | None = Field(default=None, description="Equal as values or as text.")
    must_match: Regex | None = None
    must_not_match: Regex | None = None
    json_schema: JsonSchema | None = Field(default=None, alias="schema")

    @property
    def tests_a_value(self) -> bool:
        tests = (self.one_of, self.must_match, self.must_not_match, self.json_schema)
        return any(test is not None for test in tests)

    @model_validator(mode="after")
    def _names_its_value(self) -> Self:
        if self.field is None and (self.tests_a_value or self.result_of):
            raise ValueError("give the 'field' to test, such as content.status")
        return self


class OutcomeTest:
    def __init__(self, settings: OutcomeSettings) -> None:
        self._settings = settings
        self._path = parse_path(settings.field or "content")
        self._read = reader(self._path)
        source = f"the result of {settings.result_of}" if settings.result_of else "the output"
        inside = self._path.text.removeprefix("content").removeprefix(".")
        self._subject = f"{inside} in {source}" if inside else source
        self._required, self._forbidden = (
            regex and compile_regex(regex)
            for regex in (settings.must_match, settings.must_not_match)
        )
        self._schema = None
        if settings.json_schema is not None:
            self._schema = SchemaValidator(settings.json_schema, formats=False)

    def read(self, step: Step, limit: int | None = None) -> dict[str, Any]:
        """The value and its event, or why there is none. It can be kept in state."""
        value = self._read(step)
        if self._path.fans_out:
            found = (item for item in value if type(item) is not Unknown)
            value = next(found, Unknown(f"{self._path.text} is missing"))
        if step.event.error:
            value = Unknown("the call failed")
        elif limit and type(value) is not Unknown and len(as_text(value)) > limit:
            value = Unknown(f"it is over {limit:,} characters; name a field inside it")
        if type(value) is Unknown:
            return {"unknown": f"{self._subject} cannot be read: {value.why}"}
        return {"value": value, "event": step.event.id}

    def fault(self, value: Any) -> str | None:
        # AgentContract compares and searches Python's spelling of a value, such as True.
        text, wanted = str(value), self._settings.one_of
        if wanted is not None and not any(value == item or text == str(item) for item in wanted):
            return (
                f"{self._subject} must be {' or '.join(as_text(item) or 'null' for item in wanted)}"
            )
        if self._required and not self._required.search(text):
            return f"{self._subject} does not match the pattern that '{self._settings.name}' needs"
        if self._forbidden and self._forbidden.search(text):
            return f"{self._subject} matches the pattern that '{self._settings.name}' forbids"
        if self._schema and (fault := self._schema.fault(value)):
            return f"{self._subject} does not fit its schema: {fault}"
        return None
