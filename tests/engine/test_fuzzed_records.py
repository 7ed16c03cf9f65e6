"""Whatever bytes reach the log are refused with a reason, or decided as what they say."""

import json
import random

import pytest

from normstream import Event
from normstream.engine.io import DecisionOutput, LogEntry
from normstream.schemas.decision import DecisionRecord
from normstream.schemas.errors import InvalidRecord
from normstream.schemas.wire import read_event, read_record
from normstream.streams.feed import RawRecord
from normstream.streams.kafka.records import partition_for, refusal_of
from tests.support.folding import Fold, only

_WHO = {"conversation": "c", "agent": "bot"}
RECORDS = [
    _WHO | {"kind": "tool_call", "tool": "pay", "args": {"amount": 500, "to": ["x", {"y": None}]}},
    _WHO | {"kind": "tool_call", "tool": "pay", "args": {"amount": 5}, "tenant": "t"},
    _WHO | {"kind": "message", "to": "ann", "content": "héllo", "time": "2027-01-01T00:00:00Z"},
    _WHO | {"kind": "tool_result", "reply_to": "0-5", "error": "no", "usage": {"cost": 0.5}},
    {"kind": "claim", "conversation": "c", "event": "0-5", "digest": "d"},
    {"kind": "cancel", "conversation": "c", "event": "0-5"},
    {"kind": "vote", "approval": "0-5-a", "by": "ann", "approve": True, "signature": "00"},
    {"kind": "answer", "question": "0-5-a", "value": {"objections": {}}},
    {"kind": "control", "number": 2, "change": {"do": "policy", "policy": {"default": "allow"}}},
]
ODD = [
    *(b"null", b"true", b"-0", b"-1", b"1e999", b"-1e999", b"1e-999", b"NaN", b"Infinity"),
    *(b"9" * 20, b"9" * 400, b"-" + b"9" * 400, b"9" * 5000, b"0." + b"0" * 400 + b"1"),
    *(b'""', b'"5"', b"[]", b"{}", b'"\\ud800"', b'"\\u0000"', b'"pay\\u200b"', b'"\xff"'),
    *(b'"0000-01-01T00:00:00Z"', b'"9999-12-31T23:59:59-23:59"', b'"0001-01-01T00:00:00+23:59"'),
    *(b"[" * depth + b"]" * depth for depth in (60, 64, 70, 5000)),
    *(b'{"amount":500,"amount":5}', b'{"amount":5,"amount":500}', b'"%s"' % (b"x" * 600)),
]
FIELDS = [*Event.model_fields, "amount", "cost", "unknown"]


def mutated(chance):
    data = json.dumps(chance.choice(RECORDS), ensure_ascii=chance.random() < 0.5).encode()
    for _ in range(chance.randint(1, 2)):
        at, end = chance.randrange(len(data) + 1), data.find(b"}")
        field = b', "%s": %s' % (chance.choice(FIELDS).encode(), chance.choice(ODD))
        data = chance.choice(
            [
                data[:at] + chance.randbytes(1) + data[at + 1 :],
                data[:at] + data[at + chance.randint(1, 9) :],
                data[:at] + chance.choice(ODD) + data[at:],
                data.replace(b"500", chance.choice(ODD)),
                *[data[:end] + field + data[end:], data[:-1] + field + data[-1:]] * 2,
            ]
        )
    return data


@pytest.mark.parametrize("seed", range(3))
def test_damaged_records_are_refused_or_decided_as_they_read(seed):
    chance, refused, verdicts = random.Random(seed), 0, set()
    fold = Fold(
        rules=[
            {"name": "big", "tool": "pay", "when": {"args.amount": {"gt": 100}}, "then": "block"}
        ],
        norms=[
            {"name": "cost", "use": "limit", "sum": "usage.cost", "max": 10**9, "then": "warn"},
            {"name": "loops", "use": "loop", "then": "warn"},
        ],
    )
    for _ in range(4000):
        data, offset = mutated(chance), fold.engine.offset + 1
        try:
            record, sealed = read_record(data, f"0-{offset}")
        except InvalidRecord as error:
            assert 0 < len(str(error)) < 2000
            refused += 1
            if ruling := refusal_of(RawRecord("events", 0, offset, fold.time, data), str(error)):
                assert DecisionRecord.model_validate_json(ruling.encode()).verdict == "block"
            continue
        partition_for(record, 12)
        outputs = fold.engine.apply(
            LogEntry(offset, fold.time, record, sealed, "check", None, None)
        )
        for ruling in only(outputs, DecisionOutput):
            published = DecisionRecord.model_validate_json(ruling.encode())
            assert published.input == record.model_copy(update={"maskable": False})
            assert read_event(sealed, "other") == (record, sealed)
            verdicts.add(published.verdict)
            if published.allowed and (record.kind, record.tool) == ("tool_call", "pay"):
                assert json.loads(data)["args"]["amount"] <= 100
    fold.restart()
    assert fold.engine.control == 1
    assert verdicts == {"allow", "block"} and 400 < refused < 3600


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "control", "number": 2, "change": {"do": "x" * 3_000_000}},
        {"kind": "x" * 3_000_000},
        RECORDS[0] | {"x" * 3_000_000: 1},
    ],
)
def test_a_huge_name_makes_no_reason_too_large_to_publish(fields):
    with pytest.raises(InvalidRecord) as refusal:
        read_record(json.dumps(fields).encode(), "0-1")
    assert len(str(refusal.value)) < 2000
