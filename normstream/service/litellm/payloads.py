"""Wire models: what LiteLLM sends to a guardrail, and what it expects back."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from normstream.schemas.event import Name
from normstream.service.bodies import MAX_WAIT_SECONDS


class _Payload(BaseModel):
    """Other fields are ignored, since each release of LiteLLM adds some."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class GuardrailKey(_Payload):
    """What the gateway knows of the key that its client used."""

    user_api_key_hash: str | None = None
    user_api_key_alias: str | None = Field(default=None, description="The agent.")
    user_api_key_team_id: str | None = Field(default=None, description="The tenant.")
    user_api_key_user_id: str | None = None
    user_api_key_end_user_id: str | None = Field(default=None, description="The client's word.")


class GuardrailOptions(_Payload):
    wait: float = Field(
        default=25, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for approvals."
    )
    free_text: list[str] = Field(
        default=[], description="The Responses API's custom tools, whose input is not JSON."
    )


class GuardrailRequest(_Payload):
    """A request on its way to a model, or the model's response."""

    input_type: Literal["request", "response"]
    request_data: GuardrailKey
    litellm_call_id: Name | None = None
    litellm_trace_id: str | None = None
    request_headers: dict[str, str] | None = None
    structured_messages: list[dict[str, Any]] | None = None
    texts: list[str] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    model: str | None = None
    additional_provider_specific_params: GuardrailOptions | None = None

    @property
    def options(self) -> GuardrailOptions:
        return self.additional_provider_specific_params or GuardrailOptions()


class GuardrailReply(_Payload):
    """`GUARDRAIL_INTERVENED` comes with the texts or messages to use instead."""

    action: Literal["NONE", "BLOCKED", "GUARDRAIL_INTERVENED"]
    blocked_reason: str | None = None
    texts: list[str] | None = None
    structured_messages: list[dict[str, Any]] | None = None


class Refused(Exception):
    """The whole request or response is blocked. The gateway's client reads the message."""
