"""Permissions: what a token lets its holder say."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from normstream.schemas.event import Name, PlainObject
from normstream.schemas.identity import RESERVED
from normstream.schemas.records import Message


def _not_reserved(claims: dict[str, Any]) -> dict[str, Any]:
    if taken := sorted(RESERVED & claims.keys()):
        raise ValueError(f"normstream sets the claim '{taken[0]}' itself; choose another name")
    return claims


class Permissions(Message):
    """Lists hold globs."""

    subject: Name = Field(description="Who holds the token.")
    team: Name = Field(description="The holders of one team share their conversations.")
    agents: list[Name] = Field(default=[])
    user: bool = Field(default=False, description="It may speak as `user`.")
    tenant: Name | None = None
    any_tenant: bool = False
    any_conversation: bool = Field(default=False, description="Of its tenant, whoever began it.")
    context: PlainObject = Field(default={}, description="Added to each event, and fixed.")
    only_context: bool = Field(default=False, description="It may add no other keys.")
    reports: list[Name] = Field(default=["*"], description="The tools whose results it reports.")
    executes: list[Name] = Field(default=[], description="The tools that it runs as an executor.")
    claims: Annotated[PlainObject, AfterValidator(_not_reserved)] = Field(default={})

    @model_validator(mode="after")
    def _has_one_part(self) -> Self:
        """An executor's tools are its own in every tenant, and no agent may share its token."""
        if self.executes and (self.agents or self.user or self.tenant is not None):
            raise ValueError("an executor's token serves every tenant, and speaks for no agent")
        return self
