"""URL parser: the scheme, host, port and path that a client would use. It resolves no name.

Ada reads a URL by the WHATWG standard, as browsers and Node do. Other clients, such as curl and
Python's, read some malformed URLs differently, so those are refused here.
"""

import re
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from unicodedata import normalize
from urllib.parse import unquote

from ada_url import URL
from publicsuffixlist import PublicSuffixList

from normstream.text.parsers import Parts, PartTest, Place
from normstream.text.unknown import Unknown

MAX_LENGTH = 65_536
_MAX_AUTHORITY = 1024  # converting a longer name to ASCII takes quadratic time

_START = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*):(?://([^/?#]*))?([^?#]*)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_AUTHORITY = re.compile(r"(?:[\w.~!$&'()*+,;=:%-]*@)?(\[[\w:.]+\]|[^\s@:%\[\]]*)(?::([0-9]*))?")
_NAME = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
# The two standards for international names, IDNA 2003 and 2008, map these to different hosts.
_DEVIATIONS = re.compile("[\u00df\u1e9e\u03c2\u200c\u200d]")
_LEADING_ZERO = re.compile(r"(?:^|[.\u3002])0[0-9]")
# Servers differ on whether these separate, end or climb out of a part of the path.
_UNCLEAR_PATH = re.compile(r"(?i)//|;|%(?:2f|5c|00|25(?:2e|2f|5c|25))")
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}

# These tables are spelt out because `ipaddress.is_global` differs between releases of Python.
_INTERNAL_V4 = [
    ip_network(block)
    for block in (
        *("0.0.0.0/8", "127.0.0.0/8"),  # this machine
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),  # private networks
        *("169.254.0.0/16", "168.63.129.16/32"),  # link-local, and clouds' metadata services
        *("192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15"),  # special uses
        *("198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"),
    )
]
_GLOBAL_V6 = ip_network("2000::/3")
_SPECIAL_V6 = [ip_network(block) for block in ("2001::/23", "2001:db8::/32", "3fff::/20")]
_NAT64 = ip_network("64:ff9b::/96")
# Public names that lead to this machine, to a metadata service or to any address written in them.
_INTERNAL_DOMAINS = (
    *(".arpa", ".onion", ".metadata.goog", ".metadata.tencentyun.com", ".internal.cloudapp.net"),
    *(".localtest.me", ".lvh.me", ".vcap.me", ".lacolhost.com", ".localho.st", ".local.gd"),
    *(".localhost.direct", ".nip.io", ".sslip.io", ".xip.io", ".traefik.me", ".1u.ms", ".rbndr.us"),
)


_NO_HOST = Unknown("the URL names no host")
_NO_PORT = Unknown("the URL names no port, and its scheme has no usual one")
_NO_PATH = Unknown("servers differ on how to read the URL's path")


def parse(text: str, place: Place) -> list[Parts] | Unknown:
    try:
        return [_parts(text)]
    except ValueError as error:
        return Unknown(f"the URL can't be read, since {error}")


def domain(names: tuple[str, ...], lets_through: bool) -> PartTest:
    """Whether the host is one of the domains, or a subdomain of one."""
    endings = tuple(f".{written_domain(name)}" for name in names)
    return lambda url: f".{host}".endswith(endings) if type(host := url["host"]) is str else host


def network(blocks: tuple[str, ...], lets_through: bool) -> PartTest:
    """Whether the host is an address in one of the CIDR blocks. A name is in none."""
    networks = [ip_network(block) for block in blocks]

    def test(url: Parts) -> bool | Unknown:
        if isinstance(url["host"], Unknown):
            return url["host"]
        address = _address_of(url["host"])
        if isinstance(address, IPv6Address) and not lets_through:
            address = _carried_by(address) or address
        return address is not None and any(address in block for block in networks)

    return test


def written_domain(name: str) -> str:
    with suppress(ValueError):
        if not re.search(r"[\s/\\:@?#]", name):
            return _canonical_host(name)
    raise ValueError(f"'{name}' is not a domain; write one as example.com, which covers subdomains")


def _parts(text: str) -> Parts:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    start = _START.match(text)
    if start is None:
        raise ValueError("it does not start with a scheme, such as https://")
    scheme, authority = start[1].lower(), start[2]
    if _CONTROL.search(text) or "\\" in start[0]:
        raise ValueError("clients differ on a backslash or a control character in a URL")
    if not authority and scheme in _DEFAULT_PORTS:
        raise ValueError(f"its host does not follow '{scheme}://'")
    host, port = None, _DEFAULT_PORTS.get(scheme)
    if authority:
        parts = _AUTHORITY.fullmatch(authority) if len(authority) <= _MAX_AUTHORITY else None
        if parts is None:
            raise ValueError("clients differ on where its host begins and ends, or refuse it")
        host = _canonical_host(parts[1])
        port = int(parts[2]) if parts[2] else port
        if port is not None and port > 65_535:
            raise ValueError("its port is over 65535")
    return {
        "scheme": scheme,
        "host": host or _NO_HOST,
        "port": _NO_PORT if port is None else port,
        "path": _path(start[3]),
        "private": scheme == "file" or (_is_private(host) if host else _NO_HOST),
    }


@lru_cache(maxsize=1024)
def _canonical_host(written: str) -> str:
    """A name in lower-case ASCII with no final dot, or an address in its usual form."""
    if _DEVIATIONS.search(written):
        raise ValueError("clients differ on which host its international name means")
    try:
        url = URL(f"http://{written}/")
    except ValueError:
        raise ValueError("its host is not a valid name or address") from None
    host = url.hostname.removesuffix(".")
    if host.startswith("["):
        address = IPv6Address(host[1:-1])
        return str(address.ipv4_mapped or host[1:-1])
    if len(host) > 253 or not _NAME.fullmatch(host):
        raise ValueError("its host is not a valid name or address")
    if url.host_type and _LEADING_ZERO.search(normalize("NFKC", written)):
        raise ValueError("clients differ on whether a leading zero in an address means octal")
    return host


@lru_cache(maxsize=1024)
def _address_of(host: str) -> IPv4Address | IPv6Address | None:
    """The address that a canonical host is; None for a name."""
    return ip_address(host) if ":" in host or host.rpartition(".")[2].isdigit() else None


@lru_cache(maxsize=1024)
def _is_private(host: str) -> bool:
    """Whether a canonical host is anywhere but on the public internet."""
    address = _address_of(host)
    if address is None:
        if "." not in host or f".{host}".endswith(_INTERNAL_DOMAINS):
            return True
        # Only a private name server answers for an ending that the public DNS lacks, such as
        # .internal or .corp. Manuals and tests use .example to stand for a public site.
        return not host.endswith(".example") and _suffixes().publicsuffix(host) is None
    if isinstance(address, IPv4Address):
        return any(address in block for block in _INTERNAL_V4)
    if carried := _carried_by(address):
        return _is_private(str(carried))
    return address not in _GLOBAL_V6 or any(address in block for block in _SPECIAL_V6)


def _carried_by(address: IPv6Address) -> IPv4Address | None:
    """The IPv4 address that a gateway would pass the traffic on to."""
    return IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList(accept_unknown=False, only_icann=True)


def _path(written: str) -> str | Unknown:
    if _UNCLEAR_PATH.search(written) or written[:1] not in ("", "/"):
        return _NO_PATH
    if "/." not in written and "%" not in written and not written.endswith(" "):
        return written or "/"  # the usual case
    return unquote(URL(f"http://host{written}").pathname)
