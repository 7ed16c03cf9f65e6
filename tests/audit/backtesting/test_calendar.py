"""A backtest goes by the log's time of then, not by the day on which it runs."""

from normstream.audit import backtest
from tests.support.archives import DAY, policy


def test_hours_and_periods_are_those_of_the_record(open_log):
    log = open_log(policy())  # it starts on a Thursday
    for _ in range(3):
        log.refund(1)
        log.refund(1)
        log.now += DAY
    weekend = {"time": {"zone": "UTC", "weekday": ["sat", "sun"]}}
    daily = {"name": "daily", "use": "limit", "max": 1, "period": "day", "zone": "UTC"}
    stricter = policy(
        rules=[{"name": "weekend", "when": weekend, "then": "block"}],
        norms=[daily | {"per": ["tenant"]}],
    )
    changes = backtest(stricter, log.write()).changes
    assert {change.rule: change.count for change in changes} == {"daily": 2, "weekend": 2}
