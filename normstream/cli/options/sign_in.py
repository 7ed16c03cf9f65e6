"""Options for who gets into the console."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from normstream.cli.options.common import duration, setting


class Names(click.types.StringParamType):
    name = "name"
    envvar_list_splitter = ","  # a person's or a group's name may have spaces


def _repeated(flag: str, about: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def tidy(context: click.Context, option: click.Parameter, names: list[str]) -> list[str]:
        return sorted({name.strip() for name in names} - {""})

    return setting(flag, type=Names(), multiple=True, callback=tidy, help=f"{about}; repeat it.")


def oidc_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Turns the options of OpenID Connect into the argument `oidc`, which is None without them."""

    @setting("--oidc-issuer", metavar="URL", help="Sign people in with this provider, not links.")
    @setting(
        "--oidc-client-id",
        help="The console's id there. Put its secret in NORMSTREAM_OIDC_CLIENT_SECRET.",
    )
    @_repeated("--approver-group", "A group whose members may answer, halt and resume")
    @_repeated("--viewer-group", "A group whose members may look")
    @_repeated("--email-domain", "The domain of your people's addresses")
    @setting("--oidc-name-claim", default="email", help="The claim under which a person answers.")
    @setting("--oidc-groups-claim", default="groups", help="The claim that lists their groups.")
    @_repeated("--oidc-scope", "A further scope to ask for")
    @setting("--session-lasts", default="8h", callback=duration, metavar="DURATION")
    @wraps(command)
    def with_oidc(
        oidc_issuer: str | None,
        oidc_client_id: str | None,
        approver_group: list[str],
        viewer_group: list[str],
        email_domain: list[str],
        oidc_name_claim: str,
        oidc_groups_claim: str,
        oidc_scope: list[str],
        session_lasts: float,
        **others: Any,
    ) -> Any:
        from normstream.console.oidc_settings import SECRET_VARIABLE, OidcSettings

        if not oidc_issuer:
            if oidc_client_id or approver_group or viewer_group:
                raise click.UsageError("groups and a client id need a provider; give --oidc-issuer")
            return command(oidc=None, **others)
        settings = OidcSettings(
            issuer=oidc_issuer,
            client_id=oidc_client_id or "",
            client_secret=os.environ.get(SECRET_VARIABLE) or None,
            approver_groups=approver_group,
            viewer_groups=viewer_group,
            email_domains=email_domain,
            name_claim=oidc_name_claim,
            groups_claim=oidc_groups_claim,
            scopes=oidc_scope,
            session_lasts=session_lasts,
        )
        return command(oidc=settings, **others)

    return with_oidc
