"""Exception types for a caller that is turned away."""

from normstream.schemas.errors import NormstreamError


class Unauthenticated(NormstreamError):
    """The token is missing, unknown, expired or revoked. In HTTP, 401."""


class Forbidden(NormstreamError):
    """The token is valid, and does not let its holder say this. In HTTP, 403."""
