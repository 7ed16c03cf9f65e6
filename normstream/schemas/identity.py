"""Verified claims: who sent a record, according to whoever checked the sender's token."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from normstream.schemas.errors import InvalidRecord

# Claims that the engine acts on. Neither a token's own claims nor a provider can set them.
SUBJECT, TEAM, ANY_CONVERSATION, EXECUTOR = "subject", "team", "any_conversation", "executor"
REPORTED_BY = "reported_by"
RESERVED = frozenset({SUBJECT, TEAM, ANY_CONVERSATION, EXECUTOR, REPORTED_BY, "issuer", "token_id"})
R = TypeVar("R", bound=BaseModel)


class VerifiedClaims(dict[str, Any]):
    """The only kind of `identity` that a host sends.

    Validation and parsing always make a plain dict, so no caller's data can turn into one.
    """

    __slots__ = ()


class UnverifiedIdentity(InvalidRecord):
    """A record has an `identity` that nobody with the log's key vouches for."""

    def __init__(self) -> None:
        super().__init__(
            "'identity' is not the caller's to give; the decision service fills it in from the "
            "caller's token"
        )


def with_identity(record: R, claims: Mapping[str, Any] | None) -> R:
    """A copy for which this process vouches. On Kafka, sending it takes the signing key."""
    verified = None if claims is None else VerifiedClaims(claims)
    return BaseModel.model_copy(record, update={"identity": verified})


def is_vouched_for(record: BaseModel) -> bool:
    """False for a record with no identity. Raises if it has one that its sender made up."""
    if (identity := record.__dict__.get("identity")) is None:
        return False
    if type(identity) is not VerifiedClaims:
        raise UnverifiedIdentity
    return True
