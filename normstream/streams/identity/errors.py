"""Exception types for a caller that is turned away."""

from normstream.schemas.errors import NormstreamError


class Unauthenticated(NormstreamError):
    """The token is missing, unknown, expired or revoked. In HTTP, 401."""


class Forbidden(NormstreamError):
    """A request that its sender may not make. In HTTP, 403."""
