"""Optional dependencies: a command that lacks one names the extra to install."""

from collections.abc import Iterator
from contextlib import contextmanager

import click


@contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    """Wraps the imports that the feature makes."""
    try:
        yield
    except ImportError as error:
        raise click.UsageError(
            f"{feature} needs the extra '{extra}': pip install 'normstream[{extra}]' ({error})"
        ) from None
