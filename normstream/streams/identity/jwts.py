"""JWT verification: checks a token from an identity provider, and reads its permissions."""

from typing import Any

import jwt
from pydantic import ValidationError

from normstream.policy.dialects.translation import exactly
from normstream.schemas.identity import RESERVED
from normstream.schemas.settings import as_list
from normstream.schemas.wire import describe
from normstream.streams.identity.errors import Unauthenticated
from normstream.streams.identity.holder import Holder
from normstream.streams.identity.jwt_settings import JwtSettings
from normstream.streams.identity.permissions import Permissions
from normstream.streams.identity.signing_keys import SigningKeys

# Only public-key algorithms: with a shared secret, whoever can verify can also sign.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_CLOCK_SKEW = 60  # seconds by which the provider's clock may be ahead
# These describe the token and not its holder, so they are not copied to every event.
_ABOUT_THE_TOKEN = {"iss", "aud", "exp", "nbf", "iat", "jti", "nonce", "at_hash", "c_hash"}
_LISTS = ("agents", "reports", "executes")
_DEFAULT_CLAIMS = {"agents": "agents", "tenant": "tenant"}


class JwtVerifier:
    def __init__(self, settings: JwtSettings) -> None:
        self.keys = SigningKeys(settings)
        self._settings = settings

    async def verify(self, token: str) -> tuple[Holder, float]:
        """The holder, and when the token expires. Raises Unauthenticated or Unavailable."""
        issuer, claims = self._settings.issuer, await self.claims_of(token)
        try:
            permissions = self._permissions(claims)
        except ValidationError as error:
            raise Unauthenticated(f"this JWT's claims can't be used: {describe(error)}") from None
        return Holder(f"{issuer} {claims['sub']}", permissions, issuer=issuer), float(claims["exp"])

    async def claims_of(self, token: str) -> dict[str, Any]:
        """Checks its signature, issuer, audience and time. Raises as `verify` does."""
        settings = self._settings
        try:
            key = await self.keys.named(jwt.get_unverified_header(token).get("kid"))
            return jwt.decode(
                token,
                key,
                _ALGORITHMS,
                issuer=settings.issuer,
                audience=settings.audience,
                leeway=_CLOCK_SKEW,
                options={"require": ["exp", "sub"]},
            )
        except jwt.PyJWTError as error:
            raise Unauthenticated(f"this JWT is not valid: {str(error)[:200]}") from None

    def _permissions(self, claims: dict[str, Any]) -> Permissions:
        settings, subject = self._settings, claims["sub"]
        shown = {k: v for k, v in claims.items() if k not in RESERVED and k not in _ABOUT_THE_TOKEN}
        # The prefix keeps a provider's subjects out of the teams of other tokens.
        named = {"subject": subject, "team": f"sub:{subject}", "claims": shown}
        if "executes" in settings.claims and (tools := claims.get(settings.claims["executes"])):
            return Permissions(executes=as_list(tools), reports=[], **named)
        for permission in ("tenant", "context"):  # without these a holder would escape limits
            if permission in settings.claims and claims.get(settings.claims[permission]) is None:
                raise Unauthenticated(f"this JWT lacks the claim {settings.claims[permission]!r}")
        given = {
            permission: as_list(value) if permission in _LISTS else value
            for permission, claim in {**_DEFAULT_CLAIMS, **settings.claims}.items()
            if (value := claims.get(claim)) is not None
        }
        if "agents" not in given and "agents" not in settings.claims:
            # A subject is a name, so a `*` in it must not act as a glob.
            given["agents"] = list(settings.agents) or [exactly(subject)]
        elif settings.agents and isinstance(listed := given.get("agents", []), list):
            given["agents"] = [*listed, *settings.agents]
        given.setdefault("reports", [] if "reports" in settings.claims else list(settings.reports))
        return Permissions(**named | given)
