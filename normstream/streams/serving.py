"""Server plumbing that the long-running commands share: stop signals, TLS and their own URL."""

import asyncio
import signal
import ssl
from collections.abc import Callable
from pathlib import Path

from normstream.schemas.errors import NormstreamError


def at_stop_signal(stop: Callable[[], object]) -> None:
    """Calls `stop` on the running loop at SIGTERM or SIGINT."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        try:
            loop.add_signal_handler(number, stop)
        except NotImplementedError:  # on Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))


def tls_context(cert: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """From --tls-cert and --tls-key. None means plain HTTP."""
    if cert is None:
        if key is not None:
            raise NormstreamError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With no password at all, OpenSSL would wait for someone to type an encrypted key's.
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise NormstreamError(
            f"{cert} and its key can't be used for TLS: {error.strerror}; both must be PEM, and "
            "the key unencrypted"
        ) from None
    return context


def url_of(host: str, port: int, *, is_tls: bool) -> str:
    name = f"[{host}]" if ":" in host else host
    return f"{'https' if is_tls else 'http'}://{name}:{port}"
