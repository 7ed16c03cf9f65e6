import asyncio
from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest
from pydantic import BaseModel, Field

from normstream import Blocked, Decisions, Executor
from normstream.client.requester import blocking, run_sync
from normstream.schemas.records import Claim, Watch

ANN = "ann@corp.io"
Row = namedtuple("Row", "id email")


class Contact(BaseModel, frozen=True):
    email: str = Field(pattern="@")
    since: date


@dataclass(frozen=True)
class Letter:
    to: Contact
    body: bytes


def records(deployment, conversation, count):
    async def read():
        found = []
        async with Decisions(
            **deployment.where, start="earliest", conversation=conversation
        ) as feed:
            async for record in feed:
                found.append(record)
                if len(found) == count:
                    break
        return found

    return asyncio.run(asyncio.wait_for(read(), 60))


def test_check_masks_only_for_a_caller_that_asks(deployment, gate, call, conversation):
    event = call("masked.post", {"to": ANN}, id="e", maskable=True)
    assert gate.check(event).masked == gate.check(event).masked == {"args": {"to": "[email]"}}
    assert not gate.check(call("masked.post", {"to": ANN}, id="e"))
    assert not gate.check(call("masked.post", {"to": ANN}))
    assert not gate.check(call("masked.post", {"to": f"x{ANN}"}, id="e"))
    for about in (Watch, Claim):
        asked = about(conversation=conversation, event="e")
        assert run_sync(gate._requester.ask(asked, blocking)).verdict == "block"
    assert gate.admit(event).masked == {"args": {"to": "[email]"}}
    published = records(deployment, conversation, 6)
    assert {record.input.args["to"] for record in published} == {"[email]"}
    assert not any(ANN in record.model_dump_json() or record.input.maskable for record in published)


def test_a_tool_gets_masked_arguments_of_its_own_types(gate, conversation):
    got, since, handle = [], date(2020, 1, 2), object()

    @gate.tool("masked.post", agent="support", ignore=["db"])
    def post(first, /, letter, *more, db, cc=ANN, **headers):
        got.append((first, letter, more, db, cc, headers))
        return {7: [Row(1, ANN)], "all": {ANN, "bob@corp.io"}, "path": Path("/in") / ANN}

    letter = Letter(Contact(email=ANN, since=since), f"Dear {ANN} \xff".encode("latin-1"))
    with gate.conversation(conversation):
        result = post(ANN, letter, 5, ANN, db=handle, reply=[ANN], **{ANN: since})
    contact = Contact.model_construct(email="[email]", since=since)
    masked = Letter(contact, b"Dear [email] \xff")
    headers = {"reply": ["[email]"], "[email]": since}
    assert got == [("[email]", masked, (5, "[email]"), handle, "[email]", headers)]
    assert result == {7: [Row(1, "[email]")], "all": {"[email]"}, "path": Path("/in/[email]")}
    assert type(result[7][0]) is Row and letter.to.email == ANN


def test_an_error_keeps_its_class_and_loses_what_was_masked(gate, conversation):
    class Refused(LookupError):
        def __init__(self, who, why):
            super().__init__(f"{who}: {why}")

    @gate.tool("masked.post", agent="support")
    async def post(kind):
        raise ValueError(f"no {ANN}") if kind == "plain" else Refused(ANN, "gone")

    for kind, expected, text in (
        ("plain", ValueError, "no [email]"),
        ("own", LookupError, "[email]: gone"),
    ):
        with gate.conversation(conversation), pytest.raises(expected) as raised:
            asyncio.run(post(kind))
        assert str(raised.value) == text and raised.value.__context__ is None


def test_a_value_that_cannot_hold_its_mask_is_withheld(gate, conversation):
    class Opaque:
        def __str__(self):
            return ANN

    @dataclass
    class Checked:
        email: str

        def __post_init__(self):
            assert "@" in self.email

    ran = []
    post = gate.tool("masked.post", agent="support")(lambda to: ran.append(to) or Opaque())
    with gate.conversation(conversation):
        with pytest.raises(Blocked, match="can't be applied") as refused:
            post(Checked(ANN))
        assert not (ran or refused.value.ran)
        with pytest.raises(Blocked, match="it ran, but"):
            post("nobody")


def test_a_person_approves_the_form_that_the_tool_gets(
    gate, operator, conversation, request_for, meanwhile
):
    shown = []

    def approve():
        shown.append((request := request_for()).event.args)
        operator.approve(request.id)

    meanwhile(approve)
    with gate.conversation(conversation):
        assert gate.tool("masked.ask", agent="support")(lambda to: to[::-1])(ANN) == "]liame["
    assert shown == [{"to": "[email]"}]


def test_enforce_masks_input_and_output(gate, conversation):
    heard = []

    @gate.enforce("masked")
    def answer(question):
        heard.append(question)
        return {"text": f"Write to {ANN}."}

    both = gate.wrap(lambda question, to: heard.append((question, to)), "masked")
    with gate.conversation(conversation):
        assert answer(f"Who is {ANN}?") == {"text": "Write to [email]."}
        both("Who?", to=ANN)
    assert heard == ["Who is [email]?", ("Who?", "[email]")]


def test_the_executor_runs_the_masked_call_and_publishes_the_masked_result(
    deployment, gate, call, conversation
):
    got = []

    async def execute():
        done = asyncio.Event()
        executor = Executor(
            **deployment.where, key=deployment.key, on_execution=lambda _: done.set()
        )
        executor.tool("masked.run")(lambda to: got.append(to) or f"sent by {ANN}")
        running = asyncio.create_task(executor.run())
        await asyncio.wait_for(done.wait(), 60)
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)

    assert gate.check(call("masked.run", {"to": ANN}, maskable=True))
    asyncio.run(execute())
    result = records(deployment, conversation, 2)[1]
    assert (got, result.verdict, result.input.content) == (["[email]"], "allow", "sent by [email]")
