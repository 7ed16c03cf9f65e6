import asyncio
from contextlib import closing

import pytest

from normstream import Event, Executor
from normstream.schemas.event import serialize
from normstream.schemas.identity import with_identity
from normstream.streams.signing import KeyProblem
from normstream.streams.target import Target


def test_an_identity_counts_only_with_the_signature_made_for_that_record(running, name):
    topics, fields = running.topics, {"conversation": name, "agent": "bot", "tool": "read"}
    signed = with_identity(Event(id="e1", kind="tool_call", **fields), {"subject": "ann"})
    with closing(Target(kafka=running.kafka, prefix=running.prefix).open_host(running.key)) as host:
        host.send(*serialize(signed)).result(60)
    (sent,) = [each for each in topics.records("events") if name.encode() in each.value]
    place = {"partition": sent.partition}
    forged_before = len(topics.values("rejections", forged=True))
    topics.publish("events", sent.value.replace(b'"e1"', b'"e2"'), **place)
    topics.publish("events", sent.value.replace(b'"ann"', b'"bo"'), headers=sent.headers, **place)
    topics.publish("events", sent.value, headers=[*sent.headers, ("purpose", b"observe")], **place)
    topics.values("rejections", forged_before + 3, forged=True)
    first, *others = topics.values("decisions", 4, conversation=name)
    assert first["input"]["identity"] == {"subject": "ann"}
    assert dict(sent.headers)["signature"].decode() not in str(first)
    shown = [(each["verdict"], each["input"].get("identity")) for each in others]
    assert shown == [("block", None)] * 3


def test_an_executor_with_no_key_says_what_it_needs(running, monkeypatch):
    monkeypatch.delenv("NORMSTREAM_KEY", raising=False)
    with pytest.raises(KeyProblem, match=r"NORMSTREAM_KEY.*exclusive=False"):
        asyncio.run(Executor(kafka=running.kafka, prefix=running.prefix).run())
