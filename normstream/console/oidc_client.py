"""OpenID Connect relying party: the authorization code flow with PKCE, on Authlib."""

import asyncio
import hmac
import logging
import secrets
from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

from authlib.common.errors import AuthlibBaseError
from authlib.common.urls import add_params_to_uri
from authlib.integrations.requests_client import OAuth2Session
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError
from jwt import get_unverified_header

from normstream.console.oidc_settings import OidcSettings
from normstream.console.tokens import SignInNeeded
from normstream.schemas.errors import Unavailable
from normstream.streams.identity.errors import Unauthenticated
from normstream.streams.identity.jwt_settings import JwtSettings, require_secure
from normstream.streams.identity.jwts import JwtVerifier
from normstream.streams.identity.refresher import Refresher
from normstream.streams.identity.signing_keys import FAILURES, REFRESH_SECONDS, discover

_TIMEOUT = 10.0  # seconds
_CLOCK_SKEW = 60
_REQUIRED = ("authorization_endpoint", "token_endpoint")
_OPTIONAL = ("userinfo_endpoint", "end_session_endpoint")

logger = logging.getLogger("normstream")


class Attempt(NamedTuple):
    """The one-time values that tie the provider's response to the tab that asked for it."""

    state: str
    nonce: str
    code_verifier: str


class OidcClient:
    """`address` is the console's own, to which the provider sends people back."""

    def __init__(self, settings: OidcSettings, address: str) -> None:
        self._settings, self._address = settings, address
        self._verifier = JwtVerifier(JwtSettings(settings.issuer, settings.client_id))
        self._provider: dict[str, Any] = {}
        self._discovery = Refresher(self._discover, pause=1.0)

    async def begin(self, *, ask_again: bool) -> tuple[str, Attempt]:
        """Where to send the browser. With `ask_again`, the provider may not remember anyone."""
        await self._know_provider()
        attempt = Attempt(*(secrets.token_urlsafe(32) for _ in Attempt._fields))
        prompt = {"prompt": "login"} if ask_again else {}
        with self._session() as session:
            url, _ = session.create_authorization_url(
                self._provider["authorization_endpoint"], **attempt._asdict(), **prompt
            )
        return url, attempt

    async def finish(
        self, attempt: Attempt, response: Mapping[str, str]
    ) -> tuple[dict[str, Any], str]:
        """The person's claims and the ID token. Raises SignInNeeded or Unavailable."""
        settings = self._settings
        if not hmac.compare_digest(response.get("state", "").encode(), attempt.state.encode()):
            raise SignInNeeded("this sign-in was not started in this tab; try again")
        if response.get("iss", settings.issuer) != settings.issuer:
            raise SignInNeeded("this sign-in comes from another provider")
        if not response.get("code"):
            why = response.get("error_description") or response.get("error") or "it sent no code"
            raise SignInNeeded(f"the provider did not sign you in: {why[:200]}")
        await self._know_provider()
        try:
            with self._session() as session:
                return await self._redeem(session, attempt, response["code"])
        except (AuthlibBaseError, JoseError, Unauthenticated) as error:
            raise SignInNeeded(f"the sign-in failed: {str(error)[:200]}") from None
        except (OSError, ValueError) as error:
            raise self._unavailable(error) from None

    async def sign_out_url(self, id_token: str) -> str | None:
        """Where the browser ends its session at the provider, if the provider has such a page."""
        await self._know_provider()
        if not (endpoint := self._provider.get("end_session_endpoint")):
            return None
        asked = {"client_id": self._settings.client_id, "post_logout_redirect_uri": self._address}
        return add_params_to_uri(endpoint, asked | {"id_token_hint": id_token})

    async def close(self) -> None:
        await self._discovery.close()
        await self._verifier.keys.close()

    async def _redeem(
        self, session: OAuth2Session, attempt: Attempt, code: str
    ) -> tuple[dict[str, Any], str]:
        settings = self._settings
        tokens = await asyncio.to_thread(
            session.fetch_token,
            self._provider["token_endpoint"],
            grant_type="authorization_code",
            code=code,
            code_verifier=attempt.code_verifier,
            allow_redirects=False,
        )
        if not isinstance(id_token := tokens.get("id_token"), str):
            raise SignInNeeded("the provider sent no ID token")
        claims = await self._verifier.claims_of(id_token)
        expected = {"nonce": attempt.nonce, "client_id": settings.client_id}
        expected["access_token"] = tokens.get("access_token", "")
        CodeIDToken(claims, get_unverified_header(id_token), params=expected).validate(
            leeway=_CLOCK_SKEW
        )
        wanted = {settings.name_claim, settings.groups_claim}
        wanted |= {"email_verified"} if "email" in wanted else set()
        # The standard lets a provider keep all but `sub` out of the ID token.
        if wanted - claims.keys() and (endpoint := self._provider.get("userinfo_endpoint")):
            reply = await asyncio.to_thread(session.get, endpoint, allow_redirects=False)
            reply.raise_for_status()
            more = reply.json()
            if not isinstance(more, dict) or more.get("sub") != claims["sub"]:
                raise SignInNeeded("the provider's user information is about someone else")
            if more.get("email", claims.get("email")) != claims.get("email"):
                claims.pop("email_verified", None)  # it was about the other address
            claims |= more
        return claims, id_token

    def _session(self) -> OAuth2Session:
        settings, provider = self._settings, self._provider
        scopes = ["openid", "email", "profile", *settings.scopes]
        # Some providers send groups only for this scope, and others refuse it as unknown.
        scopes += ["groups"] * ("groups" in (provider.get("scopes_supported") or ()))
        methods = provider.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        method = "client_secret_basic" if "client_secret_basic" in methods else "client_secret_post"
        return OAuth2Session(
            settings.client_id,
            settings.client_secret,
            token_endpoint_auth_method=method if settings.client_secret else "none",
            scope=list(dict.fromkeys(scopes)),
            redirect_uri=self._address,
            code_challenge_method="S256",
            default_timeout=_TIMEOUT,
        )

    async def _know_provider(self) -> None:
        await self._discovery.fresh_as_of(monotonic() - REFRESH_SECONDS)

    async def _discover(self) -> None:
        try:
            found = await asyncio.to_thread(discover, self._settings.issuer)
            for name in (*_REQUIRED, *filter(found.get, _OPTIONAL)):
                require_secure(str(found.get(name)))
        except FAILURES as error:
            raise self._unavailable(error) from None
        self._provider = found

    def _unavailable(self, error: Exception) -> Unavailable:
        problem = f"the provider {self._settings.issuer} can't be used: {str(error)[:300]}"
        logger.warning("%s", problem)
        return Unavailable(problem)
