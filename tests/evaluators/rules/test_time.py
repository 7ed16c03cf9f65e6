import zoneinfo
from datetime import datetime

import pytest

from normstream import Event
from normstream.client.replay import Replay
from normstream.schemas.calendar import zone_named
from normstream.schemas.errors import PolicyError
from normstream.testing import Scenario

at = datetime.fromisoformat
OFFICE = {"weekday": ["mon", "tue", "wed", "thu", "fri"], "hour": {"gte": 9, "lt": 17}}


def only_when(zone="Europe/Stockholm", then="allow", **parts):
    rule = {"name": "open", "tool": "pay", "when": {"time": {"zone": zone, **parts}}, "then": then}
    return {"default": "block", "rules": [rule]}


def pay(time=None):
    return Event(conversation="c", kind="tool_call", agent="a", tool="pay", time=time)


@pytest.mark.parametrize(
    ("parts", "moment", "verdict"),
    [
        (OFFICE, "2027-03-26T07:59:59Z", "block"),
        (OFFICE, "2027-03-26T08:00:00Z", "allow"),
        (OFFICE, "2027-03-27T10:00:00Z", "block"),  # a Saturday
        (OFFICE, "2027-03-29T07:00:00Z", "allow"),  # summer time has begun
        (OFFICE, "2027-03-29T15:00:00Z", "block"),
        ({"hour": 2}, "2027-10-31T00:30:00Z", "allow"),  # this hour comes twice
        ({"hour": 2}, "2027-10-31T01:30:00Z", "allow"),
        ({"clock": {"gte": "00:00", "lt": "09:30"}}, "2027-01-04T08:29:59Z", "allow"),
        ({"clock": {"gte": "00:00", "lt": "09:30"}}, "2027-01-04T08:30:00Z", "block"),
        ({"date": "2027-12-24"}, "2027-12-23T23:00:00Z", "allow"),
        ({"date": {"lte": "2027-12-24"}}, "2027-12-24T22:59:59Z", "allow"),
        ({"month": 1, "day": 1}, "2027-12-31T23:30:00Z", "allow"),
    ],
)
def test_parts_of_the_local_time(parts, moment, verdict):
    with Scenario(only_when(**parts), start=at(moment)) as s:
        assert s.call("a", "pay").verdict == verdict


def test_an_agent_cannot_say_what_time_it_is():
    with Scenario(only_when(**OFFICE), start=at("2027-03-27T10:00Z")) as s:
        assert s.check(pay("2027-03-26T10:00:00Z")).verdict == "block"


def test_a_replay_goes_by_the_recorded_times_in_any_order():
    times = ["2020-03-27T10:00:00Z", "2020-03-28T10:00:00Z", "2020-03-26T10:00:00Z"]
    with Replay(only_when(**OFFICE)) as replay:
        assert [replay.decide(pay(time)).verdict for time in times] == ["allow", "block", "allow"]


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00"])
def test_a_recorded_time_at_the_end_of_the_calendar_is_decided(time):
    with Replay(only_when(date="2027-01-01")) as replay:
        assert replay.decide(pay(time)).findings[0].rule == "default"


def test_a_held_call_is_judged_by_the_time_of_its_approval():
    with Scenario(only_when(then="approve", **OFFICE), start=at("2027-03-26T15:59Z")) as s:
        early, late = s.call("a", "pay", {"n": 1}), s.call("a", "pay", {"n": 2})
        assert s.approve(early).verdict == "allow"
        s.advance("2m")
        assert s.approve(late).verdict == "block"


def test_zones_need_no_files_on_the_machine():
    zoneinfo.reset_tzpath([])
    try:
        assert at("2027-07-01T00:00Z").astimezone(zone_named("Asia/Kathmandu")).minute == 45
    finally:
        zoneinfo.reset_tzpath()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"zone": None, "hour": 9}, "takes a zone"),
        ({"zone": "new york", "hour": 9}, "did you mean 'America/New_York'"),
        ({"zone": "../../etc/hosts", "hour": 9}, "unknown time zone"),
        ({"zone": "EST", "hour": 9}, "no daylight saving"),
        ({"hours": 9}, "did you mean 'hour'"),
        ({"hour": "09:00"}, "a whole number"),
        ({"hour": {"gte": 22, "lt": 6}}, "range is empty"),
        ({"weekday": "Monday"}, "mon, tue"),
        ({"weekday": {"lt": "sat"}}, "takes a value, a list"),
        ({"date": "2027-02-30"}, "a date such as"),
        ({"clock": "9:30"}, "09:30"),
    ],
)
def test_mistakes(parts, message):
    with pytest.raises(PolicyError, match=message):
        Scenario(only_when(**parts))
