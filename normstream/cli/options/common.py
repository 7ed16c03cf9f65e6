"""General options: which log to use, logging, metrics and environment variables."""

from collections.abc import Callable
from functools import reduce, wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from normstream.schemas.decision import Decision
from normstream.schemas.settings import parse_duration
from normstream.streams.embedded.log_path import LOG_FOLDER, logs_of
from normstream.streams.signing import login
from normstream.streams.target import DEFAULT_PREFIX, Target

F = TypeVar("F", bound=Callable[..., Any])


def setting(flag: str, **details: Any) -> Callable[[F], F]:
    """An option that can also be set by the environment variable NORMSTREAM_<NAME>."""
    variable = "NORMSTREAM_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, show_default=True, **details)


kafka_option = setting("--kafka", metavar="HOST:PORT", help="Brokers.")
prefix_option = setting("--prefix", default=DEFAULT_PREFIX, help="The start of every topic's name.")
log_option = setting(
    "--log",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"An embedded log. By default, the one in ./{LOG_FOLDER}.",
)
log_level_option = setting(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info"
)
fail_on_option = click.option(
    "--fail-on",
    type=click.Choice(["block", "pending"]),
    help="Exit with 1 on this verdict. `pending` includes `block`.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
by_option = click.option(
    "--by",
    envvar="NORMSTREAM_NAME",
    callback=lambda context, option, name: name or login("--by NAME"),
    help="Your name in the record. By default, your login.",
)


def combined(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which --help lists in this order."""
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


def duration(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def pairs(flag: str, given: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for text in given:
        name, is_pair, value = text.partition("=")
        if not (name and is_pair):
            raise click.UsageError(f"{flag} takes NAME=VALUE, not {text!r}")
        found[name] = value
    return found


def fails(decision: Decision, fail_on: str | None) -> bool:
    """In observe mode, the verdict that enforcing would give counts."""
    verdict = decision.would_be or decision.verdict
    return fail_on is not None and verdict in ("block", fail_on)


def target_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Turns --log, --kafka and --prefix into the argument `target`."""

    @wraps(command)
    def with_target(log: Path | None, kafka: str | None, prefix: str, **others: Any) -> Any:
        log, kafka = one_kind_of_log(log, kafka)
        if log is None and kafka is None:
            log = only_log_here()
        return command(target=Target(log, kafka, prefix), **others)

    return log_option(kafka_option(prefix_option(with_target)))


def one_kind_of_log(log: Path | None, kafka: str | None) -> tuple[Path | None, str | None]:
    """A flag on the command line overrides the other kind of log in the environment."""
    if log and kafka and was_typed("log") != was_typed("kafka"):
        return (log, None) if was_typed("log") else (None, kafka)
    return log, kafka


def was_typed(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE


def only_log_here() -> Path:
    found = logs_of(Path())
    if len(found) != 1:
        here = (
            f"here are {', '.join(map(str, found))}"
            if found
            else f"./{LOG_FOLDER} has none until a program opens a Gate on a policy in this folder"
        )
        raise click.UsageError(f"name a log with --log PATH or --kafka HOST:PORT; {here}")
    return found[0]


def service_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Sets up logging, and passes `monitor`, which serves metrics while the command runs."""

    @setting(
        "--metrics-host", default="127.0.0.1", help="Where /metrics, /healthz and /readyz are."
    )
    @setting(
        "--metrics-port",
        type=click.IntRange(0, 65535),
        default=0,
        help="0 takes a free port, and logs it.",
    )
    @log_level_option
    @wraps(command)
    def serving(metrics_host: str, metrics_port: int, log_level: str, **others: Any) -> Any:
        from normstream.streams.telemetry.http_server import Monitor
        from normstream.streams.telemetry.log_format import log_as_json

        log_as_json(log_level)
        with Monitor(metrics_host, metrics_port) as monitor:
            return command(monitor=monitor, **others)

    return serving
