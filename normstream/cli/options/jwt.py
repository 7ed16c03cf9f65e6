"""Options for accepting JWTs from an identity provider."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from normstream.cli.options.common import pairs, setting
from normstream.streams.identity.jwt_settings import MAPPABLE, JwtSettings


def jwt_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `jwt`: the settings, or None if no provider is named."""

    @setting("--jwt-issuer", metavar="URL", help="Also accept JWTs from this identity provider.")
    @setting("--jwt-audience", metavar="NAME", help="The `aud` that a JWT must have.")
    @setting("--jwt-keys-url", metavar="URL", help="Its key set, if it has no OpenID discovery.")
    @setting(
        "--jwt-claim",
        multiple=True,
        metavar="PERMISSION=CLAIM",
        help=f"Read a permission from a claim: {', '.join(MAPPABLE)}.",
    )
    @setting("--jwt-agent", multiple=True, metavar="GLOB", help="Any JWT may speak for these.")
    @setting("--jwt-no-reports", is_flag=True, help="A JWT may report no tool's result.")
    @wraps(command)
    def with_jwt(
        jwt_issuer: str | None,
        jwt_audience: str | None,
        jwt_keys_url: str | None,
        jwt_claim: tuple[str, ...],
        jwt_agent: tuple[str, ...],
        jwt_no_reports: bool,
        **others: Any,
    ) -> Any:
        if not (jwt_issuer and jwt_audience):
            if any((jwt_issuer, jwt_audience, jwt_keys_url, jwt_claim, jwt_agent, jwt_no_reports)):
                raise click.UsageError("to accept JWTs, give both --jwt-issuer and --jwt-audience")
            return command(jwt=None, **others)
        claims, reports = pairs("--jwt-claim", jwt_claim), () if jwt_no_reports else ("*",)
        settings = JwtSettings(jwt_issuer, jwt_audience, jwt_keys_url, claims, jwt_agent, reports)
        return command(jwt=settings, **others)

    return with_jwt
