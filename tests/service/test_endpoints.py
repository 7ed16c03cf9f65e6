"""The paths, as a client in another language uses them."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from normstream.service.openapi import describe_service
from normstream.streams.embedded import group_commit
from tests.service.serving import POLICY, call, connect, head, new_name, pay, reference
from tests.support.leaks import without_ids
from tests.support.service import Client, new_token, service_on_thread
from tests.support.shared import ROOT
from tests.support.topics import eventually


def test_the_description_is_the_published_one(served):
    published = json.loads((ROOT / "docs/schemas/openapi.json").read_text())
    assert published == describe_service(), "run: normstream schema openapi"
    url, headers = f"{served.url}/openapi.json", {"Authorization": f"Bearer {served.token}"}
    assert urllib3.request("GET", url, headers=headers).json() == published
    assert urllib3.request("GET", url).status == 401


@pytest.mark.parametrize("path", describe_service()["paths"])
def test_every_path_needs_a_token(served, path):
    for headers in ({}, {"Authorization": "Bearer nst_0"}, {"Authorization": served.token}):
        response = urllib3.request("POST", served.url + path, json=call(), headers=headers)
        assert (response.status, response.headers["www-authenticate"]) == (401, "Bearer")


def test_one_request_alone_is_admitted(post):
    event = pay()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: post("admit", event), range(8)))
    told = sorted((each["verdict"], each.get("outcome")) for each in replies)
    assert told == [("allow", None)] + [("block", "unknown")] * 7
    assert post("report", {"call": event, "result": "paid"})["event"] == "e1:result"
    assert post("admit", event)["outcome"] == "ok"


def test_a_cancel_refunds_only_its_own_attempt(served, post):
    event, attempt = pay(), new_name()
    other = event | {"id": "e2"}
    assert post("admit", event, attempt=attempt)["verdict"] == "allow"
    post("cancel", reference(event), attempt=new_name())
    Client(served.url, new_token({"log": served.log}))("cancel", reference(event), attempt=attempt)
    assert post("admit", other)["findings"][0]["rule"] == "once"
    post("cancel", reference(event), attempt=attempt)
    assert post("admit", event, attempt=attempt)["verdict"] == "block"  # a copy that came late
    assert post("admit", event, attempt=new_name())["verdict"] == "allow"


def test_a_cancel_may_overtake_its_request(post):
    event, attempt = pay(), new_name()
    post("cancel", reference(event), attempt=attempt)
    assert post("admit", event, attempt=attempt)["findings"][0]["rule"] == "cancelled"


def test_a_held_call_is_released_once_to_whoever_asks_again(served, post):
    event = pay(900)
    held = post("admit", event)
    assert post("admit", event, wait=0.05)["verdict"] == "pending"
    assert post("wait", held, wait=0)["verdict"] == "pending"
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(post, "admit", event, wait=20) for _ in range(2)]
        watching = pool.submit(post, "wait", held)
        served.operator.approve(held["approval"])
    assert sorted(each.result()["verdict"] for each in waiting) == ["allow", "block"]
    assert watching.result()["signoffs"][0]["by"] == "ann"


def test_a_request_for_approval_is_withdrawn_if_nobody_can_come_back_for_it(served):
    def is_held(event):
        return any(
            a.event.conversation == event["conversation"] for a in served.operator.approvals()
        )

    named, unnamed = pay(900), pay(900)
    del unnamed["id"]
    for event in (named, unnamed):
        with connect(served.url) as connection:
            body = json.dumps(event).encode()
            connection.sendall(head(served.token, len(body), "/v1/admit?wait=60") + body)
            eventually(lambda event=event: is_held(event))
    eventually(lambda: not is_held(unnamed))
    assert is_held(named)


def test_a_result_is_masked_only_for_a_client_that_says_it_will_apply_that(post):
    for maskable in (False, True):
        post("admit", event := call())
        told = post("report", {"call": event, "result": "is 123-45-6789", "maskable": maskable})
        assert (told["verdict"] == "allow", "masked" in told) == (maskable, maskable)
        assert "6789" not in without_ids(json.dumps(told))


def test_the_reasons_that_a_client_passes_on_are_redacted(post):
    (finding,) = post("admit", call("look_up", args={"who": "ann@example.com"}))["findings"]
    assert "args.who" in finding["reason"] and "ann@example.com" not in finding["reason"]


def test_a_batch_is_decided_in_order_or_not_at_all(post):
    conversation = new_name()
    events = [pay(id=name, conversation=conversation) for name in "ab"] + [call("wipe"), pay(900)]
    status, problem = post.request("batch", {"events": [*events, call(None)]})
    assert (status, problem["detail"]) == (400, "a tool_call needs a 'tool'")
    decisions = post("batch", {"events": events})["decisions"]
    assert [each["verdict"] for each in decisions] == ["allow", "block", "block", "pending"]
    assert not any("repeat" in each for each in decisions)


def test_a_batch_never_passes_a_shared_limit(post):
    args = {"customer": new_name()}
    decisions = post("batch", {"events": [call("spend", args=args) for _ in range(30)]})
    assert [each["verdict"] for each in decisions["decisions"]] == ["allow"] * 10 + ["block"] * 20


def test_a_token_is_held_to_its_agents_and_tenant(served):
    post = Client(
        served.url, new_token({"log": served.log}, "a", agents=["support"], tenant="acme")
    )
    assert post("check", call())["tenant"] == "acme"
    for path, body in (
        ("check", call(agent="boss")),
        ("admit", call(tenant="globex")),
        ("report", {"call": call(agent="boss")}),
        ("batch", {"events": [call(), call(agent="user")]}),
        ("observe", {"records": [call(agent="boss")]}),
        ("wait", reference(call()) | {"tenant": "globex"}),
        ("records", reference(call()) | {"kind": "claim", "tenant": "globex"}),
    ):
        assert post.request(path, body)[0] == 403, path


def test_a_charged_call_is_allowed_only_once_it_is_on_disk(tmp_path, monkeypatch):
    syncing, may_end, sync = threading.Event(), threading.Event(), group_commit._sync

    def failing_sync(descriptor):
        syncing.set()
        may_end.wait(20)
        raise OSError("the disk is gone")

    with service_on_thread(POLICY, tmp_path / "log.db") as url, ThreadPoolExecutor(1) as pool:
        post, event = Client(url, new_token({"log": tmp_path / "log.db"})), pay()
        monkeypatch.setattr(group_commit, "_sync", failing_sync)
        paying = pool.submit(post.request, "check", event)
        assert syncing.wait(20)
        assert post("check", call("wipe"))["verdict"] == "block"  # others don't wait for it
        assert not paying.done()
        may_end.set()
        status, problem = paying.result()
        assert (status, "the disk is gone" in problem["detail"]) == (503, True)
        monkeypatch.setattr(group_commit, "_sync", sync)
        assert post("check", event | {"id": "e2"})["verdict"] == "allow"  # the first was refunded
