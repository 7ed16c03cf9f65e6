"""JSON Schemas of the wire records, for programs in other languages."""

from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from normstream.schemas import records
from normstream.schemas.decision import Decision, DecisionRecord
from normstream.schemas.event import Event
from normstream.schemas.replies import Receipt, Status, Waiting

Schema = dict[str, Any]
# Few validators know Unicode's classes, so the schemas leave invisible characters to the engine.
PORTABLE_NAME = r"^[^\x00-\x1f\x7f-\x9f]+$"


class Described(NamedTuple):
    model: Any
    summary: str


WIRE = {
    "event": Described(Event, "A message, the intent to call a tool, or a tool's result."),
    "record": Described(
        Event | records.Claim | records.Cancel | records.Watch | records.Probe | records.Run,
        "Anything that a client with no key may publish to the events topic.",
    ),
    "decision": Described(DecisionRecord, "A decision, with its event and its place in the log."),
    "reply": Described(
        Decision | Waiting | Status | Receipt,
        "What the publisher of a record is told, if it names a caller.",
    ),
    "approval": Described(records.Approval, "An event that is held for people to answer."),
    "rejection": Described(records.Rejection, "Why a record changed nothing."),
    "control": Described(records.Control, "A signed change of policy, a halt or a resume."),
}


class _Portable(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> Schema:
        described = super().str_schema(schema)
        if "\\p{" in described.get("pattern", ""):
            described["pattern"] = PORTABLE_NAME
        return described

    def union_schema(self, schema: Any) -> Schema:
        # An integer is a number already, and code generators make two types of the pair.
        described = super().union_schema(schema)
        choices = described.get("anyOf", [])
        return (
            choices[1] if [c.get("type") for c in choices] == ["integer", "number"] else described
        )

    def generate_inner(self, schema: Any) -> Schema:
        described = super().generate_inner(schema)
        described.pop("discriminator", None)  # OpenAPI's keyword, which AsyncAPI spells otherwise
        if "ge" in described:  # on a union of numbers, pydantic leaves a bound under its own name
            described["minimum"] = described.pop("ge")
        return described

    def model_schema(self, schema: Any) -> Schema:
        described = super().model_schema(schema)
        # A tag has a default in Python, but on the wire it is what tells records apart.
        tags = [name for name, field in described.get("properties", {}).items() if "const" in field]
        described["required"] = sorted({*tags, *described.get("required", [])})
        if schema["cls"] is Event:
            described["if"] = {"properties": {"kind": {"const": "tool_call"}}}
            described["then"] = {"required": ["tool"], "properties": {"tool": {"type": "string"}}}
        return described


def wire_schema(name: str) -> Schema:
    model, summary = WIRE[name]
    schema = TypeAdapter(model).json_schema(schema_generator=_Portable)
    head = {"$schema": _Portable.schema_dialect, "title": f"normstream {name}"}
    return head | schema | head | {"description": summary}


def shared_schemas(template: str) -> tuple[dict[str, Schema], dict[str, Schema]]:
    """Each of WIRE, and the definitions that they refer to by `template`."""
    schemas, shared = schemas_of([each.model for each in WIRE.values()], template)
    return {name: schemas[each.model] for name, each in WIRE.items()}, shared


def schemas_of(models: list[Any], template: str) -> tuple[dict[Any, Schema], dict[str, Schema]]:
    """The same for any models."""
    schemas, shared = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in models],
        ref_template=template,
        schema_generator=_Portable,
    )
    return {model: schemas[model, "validation"] for model in models}, shared["$defs"]
