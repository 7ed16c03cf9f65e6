"""An identity provider's JSON Web Key Set: found, fetched, and kept fresh."""

import asyncio
import logging
from time import monotonic
from typing import Any

import jwt
import urllib3

from normstream.schemas.errors import NormstreamError, Unavailable
from normstream.schemas.json_values import decode
from normstream.streams.identity.errors import Unauthenticated
from normstream.streams.identity.jwt_settings import JwtSettings, require_secure
from normstream.streams.identity.refresher import Refresher

REFRESH_SECONDS = 300.0
STALE_SECONDS = 3600.0  # how long the last keys stay in use while the provider is down
PAUSE_SECONDS = 1.0  # between fetches, so that made-up key ids can't flood the provider
_TIMEOUT_SECONDS = 4.0
_MAX_BYTES = 1 << 20

logger = logging.getLogger("normstream")


class SigningKeys:
    def __init__(self, settings: JwtSettings) -> None:
        self._settings = settings
        self._keys: list[jwt.PyJWK] = []
        self._refresher = Refresher(self._refresh, PAUSE_SECONDS)

    async def named(self, key_id: object) -> jwt.PyJWK:
        """Raises Unauthenticated, or Unavailable if only the provider could tell."""
        now, refresher = monotonic(), self._refresher
        if now - refresher.read_at > STALE_SECONDS or self._find(key_id) is None:
            await refresher.fresh_as_of(now)
        elif now - refresher.read_at > REFRESH_SECONDS:
            refresher.start()  # nobody waits for it, so a slow provider slows no request
        if (key := self._find(key_id)) is None:
            raise Unauthenticated("this JWT is signed with a key that its issuer does not publish")
        return key

    async def close(self) -> None:
        await self._refresher.close()

    def _find(self, key_id: object) -> jwt.PyJWK | None:
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((key for key in self._keys if key.key_id == key_id), None)

    async def _refresh(self) -> None:
        try:
            self._keys = await asyncio.wait_for(asyncio.to_thread(self._fetch), _TIMEOUT_SECONDS)
        except FAILURES as error:
            cause = str(error) or "it timed out"
            problem = f"the keys of {self._settings.issuer} can't be fetched: {cause}"
            logger.warning("%s", problem)
            raise Unavailable(problem) from None

    def _fetch(self) -> list[jwt.PyJWK]:
        keys = jwt.PyJWKSet.from_dict(_get(self._settings.keys_url or self._discover())).keys
        return [key for key in keys if key.public_key_use in (None, "sig")]

    def _discover(self) -> str:
        return require_secure(str(discover(self._settings.issuer).get("jwks_uri")))


FAILURES = (urllib3.exceptions.HTTPError, OSError, ValueError, jwt.PyJWTError, NormstreamError)


def discover(issuer: str) -> dict[str, Any]:
    """The provider's OpenID Connect configuration. It blocks, and raises one of `FAILURES`."""
    found = _get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
    if found.get("issuer") != issuer:
        raise ValueError(f"the provider calls itself {str(found.get('issuer'))[:200]!r}")
    return found


def _get(url: str) -> dict[str, Any]:
    """It follows no redirect, which could lead off TLS."""
    with urllib3.PoolManager(timeout=_TIMEOUT_SECONDS, retries=False) as pool:
        response = pool.request("GET", url, redirect=False, preload_content=False)
        with response:
            if response.status != 200:
                raise ValueError(f"{url} answered {response.status}")
            document = decode(response.read(_MAX_BYTES))
    if not isinstance(document, dict):
        raise ValueError(f"{url} holds no JSON object")
    return document
