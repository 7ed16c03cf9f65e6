"""Start-up checks: a framework is installed, has what a hook uses, and hosts no tools."""

from collections.abc import Iterator
from contextlib import contextmanager

from normstream.schemas.errors import NormstreamError


class MissingExtra(NormstreamError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needing(extra: str, feature: str = "this hook") -> Iterator[None]:
    """Wraps a feature's imports, so that a failure names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"{feature} needs the extra '{extra}': pip install 'normstream[{extra}]' ({error})"
        ) from error


def hosted_refusal(tool: object) -> NormstreamError:
    return NormstreamError(
        f"the provider runs {tool} itself, so no gate can stop it; "
        "remove it, or pass allow_hosted=True"
    )


def require(owner: object, *names: str) -> None:
    """Raises unless a framework's module, class or instance has all these attributes.

    A hook that read a renamed attribute with a default would leave something ungated.
    """
    for name in names:
        if not hasattr(owner, name):
            kind = getattr(owner, "__name__", type(owner).__name__)
            raise NormstreamError(
                f"{kind} has no attribute {name}, which the hook needs to gate it; install a "
                "version of the framework that normstream's extra allows"
            )
