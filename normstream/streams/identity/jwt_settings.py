"""Settings for JWTs: whose to accept, and how their claims become permissions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from normstream.schemas.errors import NormstreamError, suggest

# The permissions that a claim can give.
MAPPABLE = ("agents", "user", "tenant", "team", "context", "reports", "executes")


@dataclass(frozen=True)
class JwtSettings:
    issuer: str
    audience: str
    keys_url: str | None = None  # by default, from the issuer's OpenID Connect configuration
    claims: Mapping[str, str] = field(default_factory=dict)  # the claim for each permission
    agents: Sequence[str] = ()  # globs that every holder may speak for
    reports: Sequence[str] = ("*",)  # where no claim is named for them

    def __post_init__(self) -> None:
        require_secure(self.keys_url or self.issuer)
        for name in self.claims:
            if name not in MAPPABLE:
                raise NormstreamError(f"no claim can give {name!r}; {suggest(name, MAPPABLE)}")


def require_secure(url: str) -> str:
    """Whoever could change the keys on their way here could make any token."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        is_secure = bool(host) and parts.scheme == "https"
        if parts.scheme == "http":
            is_secure = host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        is_secure = False
    if not is_secure:
        raise NormstreamError(f"an identity provider's keys need an https:// address, not {url!r}")
    return url
