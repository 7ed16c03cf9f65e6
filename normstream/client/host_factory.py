"""A host factory: it opens the embedded, Kafka or HTTP host that a gate's arguments describe."""

import os
import shlex
from enum import Enum
from pathlib import Path
from typing import Any

from normstream.engine.pending.queue import NOTIFY
from normstream.schemas.errors import NormstreamError
from normstream.streams.embedded.host import EmbeddedHost
from normstream.streams.embedded.log_path import default_log, refuse_if_renamed
from normstream.streams.embedded.publications import PolicyFile
from normstream.streams.host import Host
from normstream.streams.http.address import URL_VARIABLE, ServiceAddress, TokenSource
from normstream.streams.policy_source import PolicySource, open_policy
from normstream.streams.target import DEFAULT_PREFIX, Target


class LogChoice(Enum):
    BESIDE_POLICY = "in .normstream/ beside the policy file"


BESIDE_POLICY = LogChoice.BESIDE_POLICY


def open_host(
    policy: PolicySource | None,
    log: str | os.PathLike[str] | LogChoice | None,
    kafka: str | None,
    prefix: str,
    *,
    url: str | None = None,
    token: TokenSource | None = None,
    reset_budgets: bool = False,
) -> Host:
    named = None if isinstance(log, LogChoice) else log
    if named in ("", ":memory:"):
        raise NormstreamError(f"log={named!r} names no file; log=None keeps everything in memory")
    is_local = policy is not None or named is not None or kafka is not None
    if url is None and not is_local:
        url = os.environ.get(URL_VARIABLE) or None
    if url is not None or token is not None:
        if is_local or url is None:
            raise NormstreamError(
                "the service holds the policy and the log; pass `url` and `token` alone"
            )
        from normstream.streams.http.host import HttpHost

        return HttpHost(ServiceAddress(url, token))
    if kafka is not None:
        if policy is not None or named is not None:
            raise NormstreamError(
                "on Kafka the workers hold the policy and the log; pass `kafka` alone, and "
                "change the policy with `normstream policy publish`"
            )
        return Target(kafka=kafka, prefix=prefix).open_host()
    if policy is None:
        if named is None:
            raise NormstreamError(
                'give a policy, as in Gate("policy.yaml"), or kafka="HOST:PORT", or the `url` of '
                f"a service, which may also come from {URL_VARIABLE}"
            )
        return EmbeddedHost(None, named, handlers=outward_handlers())
    file = PolicyFile(policy) if isinstance(policy, str | os.PathLike) else None
    compiled = open_policy(policy)
    if log is BESIDE_POLICY:
        if not isinstance(policy, str | os.PathLike):
            raise NormstreamError(
                "a policy built in Python has no folder to keep its log in; pass log=PATH, or "
                "log=None to keep budgets and approvals in memory alone"
            )
        named = default_log(policy)
    if compiled.tallies and named is not None and isinstance(policy, str | os.PathLike):
        refuse_if_renamed(Path(policy), Path(named))
    return EmbeddedHost(
        compiled, named, file=file, handlers=outward_handlers(), reset_budgets=reset_budgets
    )


def flags_of(host: Host, kafka: str | None, prefix: str) -> str | None:
    """The command-line options that name this host's log; None if no other process can reach it."""
    if isinstance(host, EmbeddedHost):
        return None if host.path is None else shlex.join(["--log", str(host.path)])
    if kafka is None:  # a gate on the service isn't told where the log is
        return "(with the service's --log or --kafka)"
    named = [] if prefix == DEFAULT_PREFIX else ["--prefix", prefix]
    return shlex.join(["--kafka", kafka, *named])


def outward_handlers() -> dict[str, Any]:
    """Handlers for requests to outside services. Hosts may not import the sinks."""

    async def announce(payload: dict[str, Any]) -> None:
        from normstream.sinks.webhook import deliver

        await deliver(payload)

    return {NOTIFY: announce}
