from datetime import datetime

import pytest

from normstream.evaluators.norms.limit.norm import Limit
from normstream.schemas.errors import PolicyError
from normstream.testing import Scenario
from tests.support.round_trip import round_trip_after

at = datetime.fromisoformat
saved_and_restored = round_trip_after(Limit, "charge", "give_back")
both_owners = pytest.mark.parametrize("per", ["conversation", "tenant"])


def scenario(start, rules=(), **settings):
    norm = {"name": "cap", "use": "limit", "tool": "pay", "sum": "args.amount", "max": 100}
    norm |= {"period": "day", "zone": "America/New_York"} | settings
    return Scenario({"default": "allow", "rules": list(rules), "norms": [norm]}, start=at(start))


def pay(s, amount):
    return s.call("a", "pay", {"amount": amount})


@both_owners
@pytest.mark.parametrize(
    ("period", "first", "next_first", "label"),
    [
        ("day", "2027-03-14T00:00-05:00", "2027-03-15T00:00-04:00", "2027-03-14"),  # 23 hours
        ("day", "2027-11-07T00:00-04:00", "2027-11-08T00:00-05:00", "2027-11-07"),  # 25 hours
        ("week", "2026-12-28T00:00-05:00", "2027-01-04T00:00-05:00", "2026-W53"),
        ("month", "2027-01-01T00:00-05:00", "2027-02-01T00:00-05:00", "2027-01"),
    ],
)
def test_a_budget_lasts_to_the_end_of_its_period(per, period, first, next_first, label):
    with scenario(first, period=period, per=per) as s:
        assert pay(s, 90)
        s.advance(at(next_first).timestamp() - at(first).timestamp() - 7200)
        for _ in range(30):  # time that passes in small steps lets old state expire
            s.advance(239.9)
        assert pay(s, 20).reason == (
            f"pay amount would reach 110, over 100 in the {period} {label} (America/New_York); "
            "10 is left"
        )
        s.advance(at(next_first))
        assert pay(s, 100)
        assert not pay(s, 1)


@both_owners
def test_a_refund_goes_to_the_day_that_paid(per):
    with scenario("2027-01-04T23:59-05:00", give_back_failed=True, per=per) as s:
        yesterday = pay(s, 100)
        s.advance("2m")
        today = pay(s, 100)
        s.result(yesterday, error="declined")
        assert not pay(s, 1)
        s.result(today, error="declined")
        assert pay(s, 100)


@both_owners
def test_a_held_call_is_charged_to_the_day_of_its_approval(per):
    hold = {"name": "big", "when": {"args.amount": {"gt": 50}}, "then": "approve"}
    with scenario("2027-01-04T23:59-05:00", [hold], per=per) as s:
        held = pay(s, 80)
        s.advance("2m")
        assert s.approve(held)
        assert not pay(s, 30)


@both_owners
def test_only_the_current_period_is_shown(per):
    with scenario("2027-01-04T23:59-05:00", per=per) as s:
        pay(s, 90)
        s.advance("2m")
        pay(s, 5)
        [status] = s.operator.status(budgets=True)
        assert [budget.used for budget in status.budgets] == [5]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": "1h"}, "not both"),
        ({"zone": None}, "go together"),
        ({"zone": "Stockholm"}, "Europe/Stockholm"),
        ({"sum": "elapsed"}, "no 'period'"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(PolicyError, match=message):
        scenario("2027-01-04T00:00Z", **settings)
