"""The OpenAPI description of the service, generated from the models that it reads and writes."""

from importlib.metadata import version
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from normstream.schemas.decision import Decision
from normstream.schemas.event import Event
from normstream.schemas.json_schemas import PORTABLE_NAME, Schema, schemas_of
from normstream.schemas.replies import Status, Waiting
from normstream.service import bodies, executor_api
from normstream.service.endpoints import ENDPOINTS, JSON_LINES
from normstream.service.litellm.payloads import GuardrailReply, GuardrailRequest
from normstream.service.problems import PROBLEM_JSON


class Problem(BaseModel):
    """Why there is no decision (RFC 9457). Treat it as a block."""

    status: int
    title: str
    detail: str = Field(description="The cause.")


class Cancelled(BaseModel):
    """The log has taken the cancel. That has no effect on what another attempt was told."""


class Operation(NamedTuple):
    summary: str
    description: str
    takes: Any
    gives: Any


_OPERATIONS = {
    "check": Operation(
        "Decide an event",
        "For messages, results, and calls that an executor runs. Gives the first decision, which "
        "may be `pending`. Go ahead only on `allow` with no `outcome`.",
        Event,
        Decision,
    ),
    "admit": Operation(
        "Ask to run a call",
        "Run it only on `allow`, which one request alone gets for each `id`. Every other gets a "
        "`block` with `outcome`. On `pending`, send the same event again, with the decision's "
        "`event` as its `id`. It takes messages too.",
        Event,
        Decision,
    ),
    "report": Operation(
        "Report how a call ended",
        "Give the result to the agent only on `allow`. On `pending`, send the same body again.",
        bodies.Report,
        Decision,
    ),
    "wait": Operation(
        "Wait for a final decision",
        "Gives `pending` again, with no findings, if the time runs out. It releases no call: use "
        "`admit` for that.",
        bodies.Awaited,
        Decision,
    ),
    "cancel": Operation(
        "Give up an attempt",
        "Refunds the event, or withdraws its request for approval. Send it only if that attempt "
        "ran nothing. The event may then be sent again under a new `attempt`.",
        bodies.EventReference,
        Cancelled,
    ),
    "batch": Operation(
        "Decide several events",
        "Like `check` for each. If any is invalid or forbidden, none is decided.",
        bodies.Batch,
        bodies.Decisions,
    ),
    "observe": Operation(
        "Record without enforcing",
        "Each event counts as having happened, and its decision says what would have been.",
        bodies.Observations,
        bodies.Dropped,
    ),
    "intents": Operation(
        "Poll for calls to run, as an executor",
        "It registers the tools, so that only an executor may run and report them. Send a `claim` "
        "for each call to `records`, and run it only on `allow` with no `outcome`.",
        executor_api.Poll,
        executor_api.Intents,
    ),
    "result": Operation(
        "Fetch the result of a call that an executor runs",
        "Name the call. Gives `pending` if the time runs out. A result is kept for ten minutes.",
        bodies.EventReference,
        executor_api.Result,
    ),
    "records": Operation(
        "Send a record of the wire protocol",
        "The Python gate uses this. While the record waits, the response is a stream of `waiting` "
        "lines, and its last line is the reply or a problem.",
        bodies.WireRecord,
        Decision | Status,
    ),
    "litellm_basic_guardrail_api": Operation(
        "Be a guardrail of the LiteLLM gateway",
        "LiteLLM's generic guardrail API. The token may also be in the header `x-api-key`.",
        GuardrailRequest,
        GuardrailReply,
    ),
}
_PARAMETERS: dict[str, tuple[str, Schema]] = {
    "attempt": (
        "A random name, such as a UUID, that is new for each request. A cancel names it.",
        {"type": "string", "pattern": bodies.ATTEMPT},
    ),
    "wait": (
        "Seconds to wait: by default 0 for `admit` and `report`, "
        f"or else {bodies.DEFAULT_WAIT_SECONDS}.",
        {"type": "number", "minimum": 0, "maximum": bodies.MAX_WAIT_SECONDS},
    ),
    "purpose": (
        "With `run`, an allow releases the call to this request.",
        {"type": "string", "enum": ["check", "run"], "default": "check"},
    ),
}
# Unicode's format characters, as far as every dialect of regular expressions can name them.
_INVISIBLE = (
    r"\xad\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u180e\u200b-\u200f\u202a-\u202e"
    r"\u2060-\u2064\u2066-\u206f\ufeff\ufff9-\ufffb"
)
_PROBLEMS = {
    "400": "The body or a parameter is not valid.",
    "401": "The token is missing, unknown, expired or revoked.",
    "403": "The token does not let its holder say this.",
    "408": "The request took too long to arrive.",
    "413": "The body or the event is too large.",
    "429": "The token has too many requests. Nothing was decided, so it can be sent again.",
    "431": "The headers are too large.",
    "503": "No decision could be had.",
}


def describe_service() -> Schema:
    models = [each for named in _OPERATIONS.values() for each in (named.takes, named.gives)]
    schemas, shared = schemas_of([*models, Problem, Waiting], "#/components/schemas/{model}")
    _state_more_exactly(shared)
    paths = {}
    for path, endpoint in ENDPOINTS.items():
        name = path.decode().rpartition("/")[2]
        operation = _OPERATIONS[name]
        content = {"application/json": {"schema": schemas[operation.gives]}}
        if name == "records":
            lines = [schemas[Waiting], schemas[operation.gives], schemas[Problem]]
            content[JSON_LINES.decode()] = {"schema": {"anyOf": lines}}
        paths[path.decode()] = {
            "post": {
                "operationId": name,
                "summary": operation.summary,
                "description": operation.description,
                "parameters": [
                    _parameter(each, required=name == "cancel") for each in endpoint.parameters
                ],
                "requestBody": {
                    "required": True,
                    "content": {"application/json": {"schema": schemas[operation.takes]}},
                },
                "responses": {"200": {"description": "The reply.", "content": content}}
                | {status: {"$ref": f"#/components/responses/{status}"} for status in _PROBLEMS},
            }
        }
    problem = {PROBLEM_JSON.decode(): {"schema": schemas[Problem]}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "normstream decision service",
            "version": version("normstream"),
            "description": "Decides whether an agent's message may be delivered, and whether its "
            "tool call may run. Treat anything but an `allow` with status 200 as a block.",
        },
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": shared,
            "responses": {
                status: {"description": text, "content": problem}
                for status, text in _PROBLEMS.items()
            },
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _state_more_exactly(shared: Schema) -> None:
    """The wire's schemas leave some checks to the engine, whose block is a 400 here."""
    shared["Event"]["properties"]["error"]["anyOf"].append({"enum": [True, False, 0]})
    unvisited: list[Any] = [shared]
    while unvisited:
        if isinstance(node := unvisited.pop(), dict):
            if node.get("pattern") == PORTABLE_NAME:
                node["pattern"] = PORTABLE_NAME.replace("]", f"{_INVISIBLE}]")
            unvisited += node.values()
        elif isinstance(node, list):
            unvisited += node


def _parameter(name: str, *, required: bool) -> Schema:
    description, schema = _PARAMETERS[name]
    return {
        "name": name,
        "in": "query",
        "required": required,
        "description": description,
        "schema": schema,
    }
