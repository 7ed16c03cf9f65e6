"""`normstream mcp`."""

import asyncio
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click
from pydantic import ValidationError

from normstream.cli.options.common import kafka_option, prefix_option, setting, was_typed
from normstream.cli.options.jwt import jwt_options
from normstream.client.gate import AsyncGate
from normstream.integrations.mcp.server_name import default_name, is_url
from normstream.integrations.mcp.session import Caller
from normstream.integrations.mcp.stdio import serve
from normstream.integrations.mcp.stdio_upstream import ChildServer
from normstream.integrations.mcp.upstream import Server
from normstream.integrations.requirements import needing
from normstream.schemas.event import Event, new_id
from normstream.schemas.wire import describe
from normstream.streams.http.address import URL_VARIABLE
from normstream.streams.loop_thread import new_loop

if TYPE_CHECKING:
    from normstream.integrations.mcp.http_listener import Address
    from normstream.streams.identity.jwt_settings import JwtSettings

_POLICY_HERE = Path("policy.yaml")
_FILE = click.Path(dir_okay=False, path_type=Path)
_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)
_NO_POLICY = (
    "name what decides: --policy FILE, --log PATH, --kafka HOST:PORT or --url URL; there is no "
    "policy.yaml here (`normstream init` writes one)"
)


class _Lines(click.types.StringParamType):
    envvar_list_splitter = "\n"


@click.command()
@click.argument("arguments", metavar="[POLICY] -- COMMAND... | URL", nargs=-1, required=True)
@setting("--policy", type=_FILE, help="Decide here. By default, ./policy.yaml.")
@setting("--log", type=_FILE, help="An embedded log. By default, beside the policy.")
@kafka_option
@prefix_option
@click.option("--url", envvar=URL_VARIABLE, show_envvar=True, help="Decide through the service.")
@setting("--token", help="For --url.")
@setting("--name", help="The server's, for its pins. By default, from its command or URL.")
@setting("--agent", default="agent", help="Who makes the calls.")
@setting("--conversation", help="By default, a new one each time this starts.")
@setting("--tenant", help="Whose shared limits the calls count against.")
@setting("--tool-prefix", default="", help="Put before tools' names, for rules.")
@setting("--context", multiple=True, type=_Lines(), metavar="KEY=TEXT", help="For rules.")
@setting("--wait", type=click.FloatRange(0), help="Seconds to wait for an approval.")
@setting("--observe", is_flag=True, help="Record decisions, and stop nothing.")
@setting("--header", multiple=True, type=_Lines(), metavar="'NAME: VALUE'", help="For a URL.")
@setting("--listen", metavar="[HOST:]PORT", help="Serve clients with tokens on HTTP, not stdio.")
@setting("--tls-cert", type=_PEM, help="A PEM certificate chain, for --listen.")
@setting("--tls-key", type=_PEM, help="Its private key, unless that is in the same file.")
@jwt_options
def command(
    arguments: tuple[str, ...],
    policy: Path | None,
    log: Path | None,
    kafka: str | None,
    prefix: str,
    url: str | None,
    token: str | None,
    name: str | None,
    agent: str,
    conversation: str | None,
    tenant: str | None,
    tool_prefix: str,
    context: tuple[str, ...],
    wait: float | None,
    observe: bool,
    header: tuple[str, ...],
    listen: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    jwt: "JwtSettings | None",
) -> None:
    """Stand in for an MCP server, and gate its tools and all that it tells the model.

    Give your MCP client this command in place of the server's. The server is a COMMAND that speaks
    on its standard streams, or a URL that speaks streamable HTTP.
    """
    given: dict[str, Any] = {"policy": policy, "log": log, "kafka": kafka, "url": url}
    typed = set(filter(was_typed, given))
    if len(arguments) > 1 and arguments[0].endswith((".yaml", ".yml", ".json")):
        given["policy"], arguments, typed = Path(arguments[0]), arguments[1:], typed | {"policy"}
    where = _where(given, typed)
    _check_names(
        conversation=conversation or "new", agent=agent, tenant=tenant, tool_prefix=tool_prefix
    )
    new_server = _server(arguments, _pairs(header, ":", "--header"))
    server_name = name or tool_prefix or default_name(arguments)
    address = _address(listen, tls_cert, tls_key) if listen else None
    if "url" in where and address is not None:
        from normstream.integrations.mcp.access import client_token

        if was_typed("token") or jwt is not None:
            raise click.UsageError(
                "with --listen and --url, the service checks each client's token"
            )
        where["token"] = client_token.get
    elif "url" in where:
        where["token"] = token
    elif was_typed("token"):
        raise click.UsageError("--token is for --url")
    with (
        AsyncGate(
            prefix=prefix,
            mode="observe" if observe else "enforce",
            context=_pairs(context, "=", "--context"),
            tenant=tenant,
            **where,
        ) as gate,
        asyncio.Runner(loop_factory=new_loop) as runner,
    ):

        def new_caller() -> Caller:
            names = conversation or f"mcp-{new_id()}", agent, server_name
            return Caller(gate._events, *names, tool_prefix, wait)

        if address is None:
            sys.exit(0 if runner.run(serve(new_caller(), new_server())) else 1)
        runner.run(_listen(gate, where.get("kafka"), prefix, jwt, new_caller, new_server, address))


def _where(given: dict[str, Any], typed: set[str]) -> dict[str, Any]:
    """What decides. A flag on the command line overrides the other kinds in the environment."""
    named = {key: value for key, value in given.items() if value}
    kinds = [("url",), ("kafka",), ("policy", "log")]
    chosen = [kind for kind in kinds if typed & set(kind)]  # the gate refuses more than one
    chosen = chosen or [kind for kind in kinds if named.keys() & set(kind)][:1]
    if where := {key: named[key] for kind in chosen for key in kind if key in named}:
        return where
    if not _POLICY_HERE.is_file():
        raise click.UsageError(_NO_POLICY)
    click.echo(f"normstream: using {_POLICY_HERE.absolute()}", err=True)
    return {"policy": _POLICY_HERE.absolute()}


def _address(text: str, tls_cert: Path | None, tls_key: Path | None) -> "Address":
    from normstream.streams.serving import tls_context

    with needing("mcp", "--listen"):
        from normstream.integrations.mcp.http_listener import Address
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise click.UsageError("write --listen as PORT or HOST:PORT")
    return Address(host.strip("[]") or "127.0.0.1", int(port), tls_context(tls_cert, tls_key))


async def _listen(
    gate: AsyncGate,
    kafka: str | None,
    prefix: str,
    jwt: "JwtSettings | None",
    new_caller: Callable[[], Caller],
    new_server: Callable[[], Server],
    address: "Address",
) -> None:
    from normstream.integrations.mcp.access import open_access
    from normstream.integrations.mcp.http_listener import Endpoint, listen

    async with open_access(gate._host, kafka, prefix, jwt) as access:
        await listen(Endpoint(access, new_caller, new_server), address)


def _check_names(tool_prefix: str, **names: str | None) -> None:
    try:
        Event.model_validate({"kind": "tool_call", "tool": f"{tool_prefix}tool", **names})
    except ValidationError as error:
        raise click.UsageError(describe(error)) from None


def _pairs(given: tuple[str, ...], separator: str, flag: str) -> dict[str, str]:
    pairs = [text.strip().partition(separator) for text in given if text.strip()]
    if not all(name and found and (name + value).isprintable() for name, found, value in pairs):
        raise click.UsageError(f"write {flag} as 'NAME{separator}VALUE'")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _server(arguments: tuple[str, ...], headers: dict[str, str]) -> Callable[[], Server]:
    if not is_url(arguments[0]):
        if was_typed("header"):
            raise click.UsageError("--header is for a server at a URL")
        return partial(ChildServer, arguments)
    from normstream.integrations.mcp.http_upstream import RemoteServer

    try:
        if len(arguments) == 1 and urlsplit(arguments[0]).hostname:
            return partial(RemoteServer, arguments[0], headers)
    except ValueError:
        pass
    raise click.UsageError("give one URL, such as https://example.com/mcp, and nothing after it")
