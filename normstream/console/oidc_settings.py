"""Settings for OpenID Connect sign-in, and how a person's claims become a name and a role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from normstream.console.tokens import SignInNeeded, approver_name
from normstream.schemas.errors import NormstreamError
from normstream.streams.identity.jwt_settings import require_secure

SECRET_VARIABLE = "NORMSTREAM_OIDC_CLIENT_SECRET"
# The standard lets people set these themselves, and lets two people have the same.
_SELF_CHOSEN = {
    *("name", "given_name", "middle_name", "family_name", "nickname", "preferred_username"),
    *("profile", "picture", "website", "phone_number"),
}


@dataclass(frozen=True)
class OidcSettings:
    issuer: str
    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    approver_groups: Sequence[str] = ()
    viewer_groups: Sequence[str] = ()
    email_domains: Sequence[str] = ()
    name_claim: str = "email"
    groups_claim: str = "groups"
    scopes: Sequence[str] = ()  # besides those that are always asked for
    session_lasts: float = 8 * 3600.0

    def __post_init__(self) -> None:
        require_secure(self.issuer)
        if not self.client_id:
            raise NormstreamError("give the console's id at the provider with --oidc-client-id")
        if not (self.approver_groups or self.viewer_groups):
            raise NormstreamError("nobody could sign in; give --approver-group or --viewer-group")
        for claim in _SELF_CHOSEN & {self.name_claim, self.groups_claim}:
            raise NormstreamError(
                f"people may choose their own {claim!r}, and so pass for someone else; use a "
                "claim that only the provider's administrators set"
            )
        if self.name_claim == "email" and not self.email_domains:
            raise NormstreamError(
                "name your company's domain with --email-domain; otherwise one person could "
                "answer twice, the second time under a private address"
            )

    def admit(self, claims: Mapping[str, Any]) -> tuple[str, bool]:
        """The person's name, and whether they are an approver. Raises SignInNeeded."""
        name, listed = self._name_in(claims), claims.get(self.groups_claim)
        groups = listed if isinstance(listed, list) else [listed]
        is_approver = any(group in groups for group in self.approver_groups)
        if not is_approver and not any(group in groups for group in self.viewer_groups):
            absent = f"; the provider sent no claim {self.groups_claim!r}" * (listed is None)
            raise SignInNeeded(f"your account, {name}, is in no group that has access{absent}")
        return name, is_approver

    def _name_in(self, claims: Mapping[str, Any]) -> str:
        name = claims.get(self.name_claim)
        if not isinstance(name, str):
            raise SignInNeeded(f"the provider sent no claim {self.name_claim!r} to name you by")
        # Rules match names in any case, and some letters fold to plain ones: U+017F to "s".
        if not name.isascii() or name != approver_name(name):
            raise SignInNeeded(f"the name {name[:80]!a} could pass for another; it must be ASCII")
        is_verified = claims.get("email_verified") in (True, "true")  # some providers send text
        if "email" in (self.name_claim, self.groups_claim) and not is_verified:
            raise SignInNeeded("the provider has not verified your email address")
        if self.name_claim == "email":
            mailbox, _, domain = name.lower().partition("@")
            if domain not in map(str.lower, self.email_domains):
                raise SignInNeeded(f"the address {name} is not in a domain that has access")
            if "+" in mailbox:
                raise SignInNeeded(f"the address {name} is an alias, of which anyone can make many")
        return name
