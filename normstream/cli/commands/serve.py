"""`normstream serve`."""

import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from normstream.cli.options.common import (
    kafka_option,
    log_option,
    one_kind_of_log,
    only_log_here,
    prefix_option,
    service_options,
    setting,
    was_typed,
)
from normstream.cli.options.jwt import jwt_options

if TYPE_CHECKING:
    from normstream.streams.telemetry.http_server import Monitor

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument(
    "policy", required=False, envvar="NORMSTREAM_POLICY", type=click.Path(path_type=Path)
)
@log_option
@kafka_option
@prefix_option
# The console has NORMSTREAM_HOST and NORMSTREAM_PORT.
@click.option(
    "--host",
    default="127.0.0.1",
    envvar="NORMSTREAM_SERVE_HOST",
    show_envvar=True,
    show_default=True,
    help="The address to listen on.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8600,
    envvar="NORMSTREAM_SERVE_PORT",
    show_envvar=True,
    show_default=True,
    help="0 takes a free port, and logs it.",
)
@setting(
    "--tls-cert", type=_FILE, help="A PEM certificate chain. With it, the service speaks HTTPS."
)
@setting("--tls-key", type=_FILE, help="Its private key, unless that is in the same file.")
@setting(
    "--token-concurrency",
    type=click.IntRange(1),
    default=1024,
    help="The most requests that one token may have open, waits for approval included.",
)
@setting(
    "--token-rate",
    type=click.FloatRange(0, min_open=True),
    help="The most requests a second from one token.",
)
@click.option("--reset-budgets", is_flag=True, help="Lets a changed POLICY start a limit afresh.")
@jwt_options
@service_options
def command(
    policy: Path | None,
    log: Path | None,
    kafka: str | None,
    prefix: str,
    reset_budgets: bool,
    monitor: "Monitor",
    **settings: Any,
) -> None:
    """Decide events over HTTP. Callers need a token from `normstream tokens new`.

    With POLICY, it decides on an embedded log, by default the one beside that file. Without, it
    joins a log as it is. On Kafka the workers decide, and NORMSTREAM_KEY verifies the tokens.
    """
    from normstream.client.host_factory import open_host
    from normstream.service.server import Settings, serve
    from normstream.streams.embedded.log_path import default_log
    from normstream.streams.target import Target
    from normstream.streams.telemetry.tracing import export_if_asked

    log, kafka = one_kind_of_log(log, kafka)
    if policy is not None and kafka is not None and log is None:
        if was_typed("policy") and not was_typed("kafka"):
            kafka = None
        else:
            logging.getLogger("normstream").warning(
                "POLICY is not used: on Kafka the workers hold the policy, and "
                "`normstream policy publish` changes it"
            )
            policy = None
    if log is None and kafka is None:
        log = only_log_here() if policy is None else default_log(policy)
    target = Target(log, kafka, prefix)
    export_if_asked("normstream-service")
    with closing(open_host(policy, log, kafka, prefix, reset_budgets=reset_budgets)) as host:
        serve(host, target, Settings(**settings), monitor)
