from normstream.client.replay import Replay
from tests.contract.conftest import POLICY


def test_a_replay_keeps_a_shared_budget_by_its_recorded_days(deployment, call):
    where = deployment.where if "kafka" in deployment.where else {}
    days = ["2020-03-26", "2020-03-26", "2020-03-27", "2020-03-28"]  # the last is a Saturday
    with Replay(POLICY, **where) as replay:
        decisions = [replay.decide(call("read_news", time=f"{day}T10:00:00Z")) for day in days]
    found = [[finding.rule for finding in decision.findings] for decision in decisions]
    assert found == [[], ["daily-news"], [], ["no-news-on-saturdays"]]
