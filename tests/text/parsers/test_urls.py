import time
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from urllib3.util import parse_url
from yarl import URL

from normstream.text.parsers import NOWHERE, urls
from normstream.text.unknown import Unknown


def read(text):
    found = urls.parse(text, NOWHERE)
    assert not isinstance(found, Unknown), found.why
    return found[0]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("HTTPS://Docs.Example.ORG./a?b#c", ("https", "docs.example.org", 443, "/a")),
        ("http://example.org:08080", ("http", "example.org", 8080, "/")),
        ("https://example.org:pw@example.net/", ("https", "example.net", 443, "/")),
        ("https://example.net#@example.org/", ("https", "example.net", 443, "/")),
        ("https://example.org/a/%2e%2E/%61dmin", ("https", "example.org", 443, "/admin")),
        ("https://b\u00fccher.example/", ("https", "xn--bcher-kva.example", 443, "/")),
        ("redis://0x7F.1:6379/0", ("redis", "127.0.0.1", 6379, "/0")),
        ("http://[0:0::1]:81/", ("http", "::1", 81, "/")),
    ],
)
def test_parts(text, parts):
    url = read(text)
    assert (url["scheme"], url["host"], url["port"], url["path"]) == parts


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.", "admin.localhost", "wiki", "payroll.acme.internal"),
        *("printer.local", "a.corp", "a.lan", "a.home.arpa", "kubernetes.default", "db.prod.svc"),
        *("10.0.0.1.nip.io", "localtest.me", "\uff4cocalhost", "\u2460\u2461\u2466.0.0.1"),
        *("127.0.0.1", "127.1", "2130706433", "0x7f000001", "127\u30020\u30020\u30021", "0"),
        *("10.1.2.3", "172.31.0.1", "192.168.1.1.", "100.64.0.1", "169.254.0.1", "224.0.0.1"),
        *("[::]", "[::1]", "[fd00::1]", "[fe80::1]", "[::ffff:10.0.0.1]", "[::10.0.0.1]"),
        *("[64:ff9b::a00:1]", "[2002:a00:1::]", "[2001::1]"),
    ],
)
def test_private_hosts(host):
    assert read(f"https://{host}/")["private"] is True


@pytest.mark.parametrize(
    "host",
    [
        *("example.org", "internal.example.org", "localhost.example.com", "10.example.net"),
        *("a.co.za", "a.xn--p1ai", "news.example", "172.32.0.1", "[2600::1]", "[::ffff:11.0.0.1]"),
    ],
)
def test_public_hosts(host):
    assert read(f"https://{host}/")["private"] is False


@pytest.mark.parametrize(
    "text",
    [
        *("", "example.org/a", "//example.org", " https://example.org", "https:example.org"),
        *("https:///example.org", "https://example.org\\@example.net", "https://a@b@example.org"),
        *("https://example.org\t.example.net", "https://example.org .example.net"),
        *("https://%65xample.org", "https://fa\u00df.example", "https://010.0.0.1", "http://[::1"),
        *("https://{a,b}.example.org", "https://example.org:65536", "https://example.org:x"),
        *("https://a..example.org", "http://1.2.3.4.5", "http://[fe80::1%25a]", "http://:80"),
        *("https://example.net\uff0f.example.org", "https://\ud800.example.org"),
    ],
)
def test_what_clients_differ_on_cannot_be_read(text):
    assert isinstance(urls.parse(text, NOWHERE), Unknown)


@pytest.mark.parametrize("path", ["//admin", "/a/..;/admin", "/a/..%2Fadmin", "/a/%252e%252e/b"])
def test_a_path_that_servers_differ_on_is_unknown_but_its_host_is_not(path):
    url = read(f"https://example.org{path}")
    assert isinstance(url["path"], Unknown)
    assert url["host"] == "example.org"


def test_a_url_without_a_host():
    assert read("file:///etc/hosts")["private"] is True
    assert isinstance(read("localhost:8080/a")["private"], Unknown)


def test_a_domain_covers_its_subdomains_and_nothing_else():
    holds = urls.domain(("Example.org", "b\u00fccher.example"), True)
    inside = ["example.org", "a.b.example.org", "xn--bcher-kva.example"]
    outside = ["badexample.org", "example.org.example.net", "example.org@example.net"]
    assert [host for host in inside + outside if holds(read(f"https://{host}"))] == inside


def test_a_network_holds_addresses_in_any_spelling():
    holds = urls.network(("10.0.0.0/8", "fd00::/8"), False)
    inside = ["10.1", "[::ffff:a00:1]", "[64:ff9b::a00:1]", "[FD00::1]"]
    outside = ["11.0.0.1", "10.example.org"]
    assert [host for host in inside + outside if holds(read(f"https://{host}"))] == inside


@pytest.mark.parametrize("unit", ["a", "a.", "@", "\u4e00", "/..", "/%2e", ":", "/"])
def test_long_urls_are_answered_quickly(unit):
    started = time.process_time()
    urls.parse(f"https://a{unit * (urls.MAX_LENGTH // len(unit) - 20)}", NOWHERE)
    assert "longer than" in urls.parse(f"https://{unit * urls.MAX_LENGTH}", NOWHERE).why
    assert time.process_time() - started < 0.2


PIECES = ["a.org", "b.net", "80", *"/\\@:#?.[]%; \t&", "%2f", "%40", "\u3002", "\u00e9", "\uff20"]


@settings(max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_other_clients_find_the_same_host_or_refuse(tail):
    text = f"https://{tail}"
    found = urls.parse(text, NOWHERE)
    if isinstance(found, Unknown) or found[0]["host"].replace(".", "").isdigit():
        return
    for host_of in (lambda: urlsplit(text).hostname, lambda: parse_url(text).host):
        try:
            host = URL.build(host=host_of()).raw_host
        except ValueError:
            continue
        assert host.removesuffix(".") == found[0]["host"]
