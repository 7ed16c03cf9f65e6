"""The JSON Schema of a policy file, for editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from normstream.evaluators.registry import BUILT_IN, find_norm
from normstream.schemas.calendar import TIME, TIME_PARTS
from normstream.schemas.conditions import AFFIXES, LENGTHS, OPERATORS, ORDERINGS, TYPE_NAMES
from normstream.schemas.parsers import PARSERS
from normstream.schemas.paths import FLAT_ROOTS, NESTED_ROOTS
from normstream.schemas.policy import Policy

_CONDITION = {"$ref": "#/$defs/Condition"}
_TESTS: dict[str, Any] = {"$ref": "#/$defs/Tests"}


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        # Drop defaults that a file would spell differently, such as a duration in seconds.
        described = super().default_schema(schema)
        if not isinstance(described.get("default"), str | bool | int):
            described.pop("default", None)
        return described

    def str_schema(self, schema: Any) -> dict[str, Any]:
        described = super().str_schema(schema)
        if "\\p{" in described.get("pattern", ""):  # not every editor's engine has these classes
            del described["pattern"]
        return described


def policy_schema() -> dict[str, Any]:
    """It covers each built-in norm's settings. `normstream check` is stricter."""
    settings = {use: find_norm(use).settings_model for use in BUILT_IN}
    models: list[type[BaseModel]] = [Policy, *settings.values()]
    references, shared = models_json_schema(
        [(model, "validation") for model in models],
        schema_generator=_ForEditors,
    )
    definitions = shared["$defs"]
    for definition in definitions.values():
        if "when" in definition.get("properties", ()):
            definition["properties"]["when"] = _CONDITION
    norm = definitions["NormSpec"]
    norm["properties"]["use"] = {"anyOf": [{"enum": list(BUILT_IN)}, {"type": "string"}]}
    norm["allOf"] = [
        {
            "if": {"properties": {"use": {"const": use}}, "required": ["use"]},
            "then": references[model, "validation"],
        }
        for use, model in settings.items()
    ]
    policy = definitions["Policy"]
    policy["required"] = []  # an included file needs no default
    policy["properties"]["include"] = {
        "anyOf": [{"type": "string"}, policy["properties"]["include"]]
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "normstream policy",
        "$ref": "#/$defs/Policy",
        "$defs": definitions | _conditions(),
    }


def _conditions() -> dict[str, Any]:
    field = {"type": "object", "properties": {"field": {"type": "string"}}}
    tests: dict[str, Any] = {name: {} for name in OPERATORS}
    tests |= {name: {"anyOf": [{"type": ["number", "string"]}, field]} for name in ORDERINGS}
    named = {"type": "object", "properties": {"list": {"type": "string"}}, "required": ["list"]}
    tests |= {name: {"anyOf": [{"type": "array"}, field, named]} for name in ("in", "not_in")}
    tests |= {"exists": {"type": "boolean"}, "matches": {"type": "string"}}
    tests["type"] = {"enum": sorted(set(TYPE_NAMES.values()))}
    tests |= {name: {"$ref": f"#/$defs/{name.title()}Condition"} for name in PARSERS}
    texts = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}, field]}
    tests |= dict.fromkeys(AFFIXES, texts) | {"ignore_case": {"type": "boolean"}}
    tests["length"] = {
        "type": ["integer", "object"],
        "properties": {name: {"anyOf": [{"type": "integer"}, field]} for name in LENGTHS.values()},
        "additionalProperties": False,
    }
    time = {
        "type": "object",
        "required": ["zone"],
        "minProperties": 2,
        "properties": {"zone": {"type": "string", "description": "Such as Europe/Stockholm."}}
        | {
            name: {"anyOf": [_TESTS, {"type": "array"}], "description": part.example}
            for name, part in TIME_PARTS.items()
        },
        "additionalProperties": False,
    }
    definitions = {
        "Tests": {
            "type": ["object", "string", "number", "boolean"],
            "properties": tests,
            "additionalProperties": False,
        },
        "Condition": _condition(_CONDITION, NESTED_ROOTS + FLAT_ROOTS, {TIME: time}),
    }
    for name, parser in PARSERS.items():
        parts = parser.parts + parser.lists
        keys = dict.fromkeys(parts, _TESTS) | dict.fromkeys(parser.tests, texts)
        for key, choices in parser.settings.items():
            keys[key] = {"enum": list(choices)} if choices else texts
        for key, values in parser.values.items():
            if isinstance(values, tuple):
                keys[key] = {"anyOf": [{"enum": list(values)}, {"type": "object"}]}
        if "domain" in keys:
            keys["domain"] = {"anyOf": [texts, named]}
        definitions[f"{name.title()}Condition"] = _condition(tests[name], parts, keys)
    return definitions


def _condition(itself: Any, roots: tuple[str, ...], keys: dict[str, Any]) -> dict[str, Any]:
    group = {"type": "array", "minItems": 1, "items": itself}
    return {
        "type": "object",
        "minProperties": 1,
        "properties": {"all": group, "any": group, "not": itself} | keys,
        "patternProperties": {rf"^({'|'.join(roots)})($|[.\[])": _TESTS},
        "additionalProperties": False,
    }
