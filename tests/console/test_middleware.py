"""Who gets in, and what they are given."""

import json
import time

import pytest
from click.testing import CliRunner

from normstream.cli import main
from normstream.console.tokens import Access, SignInNeeded
from normstream.streams.signing import KeyProblem, Keyring, new_key
from tests.support.console import Console, links_in
from tests.support.topics import eventually

LOOKS = "state inbox request decisions conversations timeline earlier step halts overview system"
LOOKS += " endings obstacles grants names"
SECRET = "ghp_" + "a1B2c3D4e5F6" * 3
PROXIED = {"X-Forwarded-For": "127.0.0.1", "X-Forwarded-User": "ann", "Remote-User": "ann"}


def test_nothing_is_given_without_a_token_even_to_loopback_or_a_proxy(site):
    token = site.console.token("ann")
    routes = [("GET", name) for name in [*LOOKS.split(), "policy"]]
    for method, name in [*routes, ("POST", "answer"), ("POST", "change"), ("POST", "revoke")]:
        headers = PROXIED | {"Cookie": f"token={token}"}
        assert site.console.send(method, f"/api/{name}?token={token}", None, headers)[0] == 401


def test_a_token_cannot_be_given_another_name(site):
    viewer, approver = (site.console.token(who).split(".") for who in (None, "ann"))
    for token in (".".join([*approver[:3], viewer[3]]), ".".join(approver)[:-1], "é", "..."):
        assert site.console.ask("GET", "state", token=token)[0] == 401


def test_a_viewer_changes_nothing(site):
    held = site.call("refund", {"amount": 900})
    assert site.console.post("answer", None, approval=held.approval, approve=True)[0] == 403
    assert site.console.post("change", None, do="halt", everything=True)[0] == 403
    assert (len(site.operator.approvals()), site.operator.halts()) == (1, [])


def test_the_name_on_an_answer_is_the_tokens(site):
    held = site.call("refund", {"amount": 900})
    answer = {"approval": held.approval, "approve": True}
    assert site.console.post("answer", "bo", **answer, by="ann")[0] == 400
    assert site.console.post("answer", "bo", PROXIED, **answer)[0] == 200
    assert [each.by for each in site.gate.wait(held).signoffs] == ["bo"]
    assert '"by": "bo"' in site.console.output
    assert site.console.output.count(site.console.token("bo")) == 1  # in its link


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "other.example", "X-Forwarded-Host": "localhost"},
        {"Host": "localhost.other.example"},
        {"Host": "other.example@localhost"},
        {"Host": "localhost:port"},
        {"Host": ""},
    ],
)
def test_other_sites_and_host_names_are_refused(site, headers):
    assert site.console.post("change", "ann", headers, do="halt", everything=True)[0] == 403
    assert site.operator.halts() == []


@pytest.mark.parametrize("path", ["/", "/static/app.js", "/static/..%2Fapi.py", "/api/state"])
def test_every_response_carries_the_policy(site, path):
    status, headers, _ = site.console.send("GET", path)
    assert (status == 404) == (".py" in path)
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("answer", "{", "Invalid JSON"),
        ("answer", '{"approval": "0-1", "approve": "no"}', "approve"),
        ("answer", json.dumps({"approval": "0-1", "approve": True, "note": "n" * 2001}), "2000"),
        ("change", '{"do": "halt"}', "ask for everything"),
        ("change", '{"do": "halt", "conversation": ""}', "conversation"),
        ("decisions?verdict=blok", None, "did you mean 'block'"),
        ("decisions?before=soon", None, "before"),
        ("overview?span=7", None, "300"),
        ("timeline", None, "conversation"),
    ],
)
def test_bad_input_is_named(site, path, body, cause):
    status, reply = site.console.ask("POST" if body else "GET", path, body)
    assert (status, cause in reply["error"]) == (400, True), reply


def test_no_view_gives_a_secret_and_a_name_that_held_one_still_works(site):
    name = f"{site.conversation} {SECRET}"
    site.check(conversation=name, kind="message", agent=SECRET, content="x " * 290 + SECRET)
    site.call("spend", {"customer": SECRET, "amount": 500}, conversation=name)
    site.call("spend", {"customer": SECRET, "amount": 1}, conversation=name)
    args = {"amount": 900, "header": f"use {SECRET}"}
    held = site.call("refund", args, conversation=name, id=SECRET, context={"note": SECRET})
    get = site.console.get
    shown = eventually(lambda: get("inbox")["requests"])[0]["conversation"]
    about = {"conversation": shown, "approval": held.approval}
    steps = eventually(lambda: (found := get("timeline", **about)["steps"])[3:] and found)
    assert site.console.post("change", do="halt", conversation=shown, note=SECRET)[0] == 200
    assert "halted" in site.call("read", conversation=name).reason
    replies = [
        steps,
        *map(get, ("inbox", "decisions", "conversations", "overview", "system")),
        get("request", id=held.approval),
        get("halts"),
        get("names"),
        get("obstacles", id=held.approval),
        *(get("step", offset=step["offset"], **about) for step in steps),
    ]
    assert site.console.post("change", do="resume", conversation=shown)[0] == 200
    assert SECRET[:12] not in json.dumps(replies) + site.console.output
    assert site.operator.halts() == []


def test_behind_a_proxy_with_links_that_outlast_a_restart(site):
    url = "https://ops.example/normstream"
    flags = ["--log", str(site.where["log"]), "--url", url, "--issue-links", "30d"]
    issued = CliRunner().invoke(main, ["console", *flags], env={"NORMSTREAM_APPROVER": "Cy Ré,di"})
    links = links_in(issued.output)
    assert links["Cy Ré"].startswith(f"{url}/#token=")
    tokens = {name: link.partition("#token=")[2] for name, link in links.items()}
    with Console(site.where, "--url", url, "--no-links", approvers=["Cy Ré"]) as console:
        for host in ("ops.example", f"127.0.0.1:{console.port}"):
            headers = {"Host": host, "Origin": "https://ops.example"}
            reply = console.ask("GET", "state", token=tokens["Cy Ré"], headers=headers)
            assert reply[1]["approver"] == "Cy Ré"
            assert console.send("GET", "/api/state", None, headers)[0] == 401
        assert "not among" in console.ask("GET", "state", token=tokens["di"])[1]["error"]
        assert console.ask("GET", "state", token=site.console.token(None))[0] == 401
        eventually(lambda: console.send("GET", "/readyz")[0] == 200)
        assert "#token" not in console.output
        assert console.stop() == 0


def test_a_lasting_token_ends_with_its_time_or_its_key(monkeypatch):
    old, new = new_key(), new_key()
    token = Access(Keyring(old), ["ann"], "live").token("ann", 60)
    assert Access(Keyring(f"{new},{old}"), ["ann"], "live").visitor(token).approver == "ann"
    for other in (Access(Keyring(new), ["ann"], "live"), Access(Keyring(old), ["ann"], "staging")):
        with pytest.raises(SignInNeeded, match="not valid"):
            other.visitor(token)
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(SignInNeeded, match="expired"):
        Access(Keyring(old), ["ann"], "live").visitor(token)


def test_approvers_need_a_key_that_can_answer_for_them():
    with pytest.raises(KeyProblem, match="NORMSTREAM_KEY"):
        Access(None, ["ann"])
    with pytest.raises(KeyProblem, match="answer as bo"):
        Access(Keyring(Keyring(new_key()).approver_key("ann")), ["ann", "bo"])


def test_what_stops_it_starting_is_named(site, tmp_path):
    log = ["--log", str(site.where["log"])]
    for flags, cause in (
        (["--log", str(tmp_path / "none.db")], "there is no log at"),
        ([*log, "--approver", "\x1b[2J"], "can't name an approver"),
        ([*log, "--url", "ops.example", "--issue-links", "1h"], "write it like https://"),
        ([*log, "--issue-links", "30"], "is not a duration"),
    ):
        result = CliRunner().invoke(main, ["console", *flags])
        assert (result.exit_code, cause in result.output) == (2, True), result.output
    with pytest.raises(RuntimeError, match=r"(?s)exited with 2.*can't listen on 127\.0\.0\.1"):
        Console(site.where, port=site.console.port)
