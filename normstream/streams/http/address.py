"""The address of a decision service, and the token to show it."""

import os
from collections.abc import Callable
from urllib.parse import urlsplit

from normstream.schemas.errors import NormstreamError, Unavailable

URL_VARIABLE, TOKEN_VARIABLE = "NORMSTREAM_SERVICE", "NORMSTREAM_TOKEN"
TokenSource = str | Callable[[], str]  # a function is asked at each request, for a JWT that expires


class ServiceAddress:
    """Without a `token`, it takes the one in the environment."""

    def __init__(self, url: str, token: TokenSource | None) -> None:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except (ValueError, AttributeError):
            is_valid = False
        if not is_valid or parts.query or parts.fragment or "@" in parts.netloc:
            raise NormstreamError(
                "the service's address is like https://HOST:PORT, with no password or query"
            )
        self.url = url.rstrip("/")
        self._token = os.environ.get(TOKEN_VARIABLE, "") if token is None else token
        if not self._token:
            raise NormstreamError(
                f"the service needs a token: pass `token`, or set {TOKEN_VARIABLE}; "
                "`normstream tokens new` makes one"
            )

    def authorization(self) -> str:
        """The header's value. Raises Unavailable."""
        try:
            token = (self._token() if callable(self._token) else self._token).strip()
        except Exception as error:
            raise Unavailable(f"getting the token failed with {type(error).__name__}") from error
        if not (token.isascii() and token.isprintable()):
            raise Unavailable("the token has characters that no token has")
        return f"Bearer {token}"
