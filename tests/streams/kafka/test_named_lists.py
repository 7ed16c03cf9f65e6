import asyncio

import pytest

from normstream import Gate, Operator
from normstream.audit import backtest
from normstream.sinks.archive.archiver import Archiver
from normstream.streams.signing import KeyProblem, new_key
from normstream.streams.target import Target
from tests.support.cluster import Workers
from tests.support.lists import POLICY, payable, with_payees
from tests.support.policy_files import write


def test_a_list_larger_than_a_record_is_seeded_replaced_restored_and_archived(
    tmp_path, kafka, prefix, monkeypatch
):
    def seen(gate):
        return [payable(gate, "ann", "zed", conversation=f"c{n}") for n in range(6)]

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    where = {"kafka": kafka, "prefix": prefix}
    with Workers(kafka, prefix, with_payees(tmp_path, "ann"), partitions=2) as workers:
        monkeypatch.setenv("NORMSTREAM_KEY", workers.key)
        with Gate(**where) as gate, Operator(**where, name="olga") as operator:
            assert seen(gate) == [["ann"]] * 6
            with Operator(**where, key=new_key()) as stranger, pytest.raises(KeyProblem):
                stranger.replace_list("payees", ["zed"])
            filler = [f"{'é' * 1000}{n}" for n in range(2100)]  # over 4 MB
            assert operator.replace_list("payees", [*filler, "zed"]).entries == 2101
            assert seen(gate) == [["zed"]] * 6
        with_payees(tmp_path, "bob")
        workers.restart()
        assert "file of a list differs" in workers.running[0].output
        with Gate(**where) as gate:
            assert seen(gate) == [["zed"]] * 6
    asyncio.run(Archiver(Target(**where), tmp_path / "archive").run(once=True))
    found = backtest(write(tmp_path, POLICY.replace("unknown", "stranger")), tmp_path / "archive")
    assert (found.same, found.verdicts) == (36, {"allow": 18, "block": 18})
