"""The embedded log's format: its size, what readers get, and the upgrade from format 1."""

import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from normstream import Decisions, Gate, Operator
from normstream.engine.engine import Engine
from normstream.engine.io import DecisionOutput
from normstream.schemas.json_values import encode
from normstream.streams.embedded.row_encoding import pack_state, unpack_state
from normstream.streams.embedded.sqlite_log import DECISIONS, SqliteLog
from tests.releases.sample import POLICY, live
from tests.support.archives import Log
from tests.support.consuming import take
from tests.support.shared import ROOT

SAMPLES = sorted((ROOT / "tests" / "releases").glob("0.[12].0.zip"))


@pytest.fixture(params=SAMPLES, ids=lambda path: path.stem)
def old_log(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path / "log.db"


def format_of(path):
    with closing(SqliteLog(path, create=False)) as log:
        return log.format()


@pytest.mark.parametrize("calls_in_a_conversation", [1, 5])
def test_a_tiny_guarded_call_takes_under_1500_bytes(tmp_path, calls_in_a_conversation):
    with Gate(ROOT / "examples" / "policy.yaml", log=tmp_path / "log.db") as gate:
        get = gate.tool("orders.get", agent="support")(lambda order: {"order": order, "ok": True})
        for number in range(2000):
            with gate.conversation(f"t{number // calls_in_a_conversation}"):
                get(number)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) / 2000 < 1500


def test_readers_get_each_decision_byte_for_byte(tmp_path, monkeypatch):
    made, apply = [], Engine.apply

    def watched(engine, entry):
        outputs = apply(engine, entry)
        made.extend(output.encode() for output in outputs if type(output) is DecisionOutput)
        return outputs

    monkeypatch.setattr(Engine, "apply", watched)
    with closing((log := Log(tmp_path, POLICY)).host):
        live(log)
        log.say('"input": é', id='"odd" é', tenant="acme", replay="trial", purpose="observe")
        log.now += 2 * 86400.123456  # so that a deadline's decision comes before the event's own
        log.say("late")
    with closing(SqliteLog(log.path, create=False)) as opened:
        singly = [opened.read(at - 1, (DECISIONS,), 1)[0] for at in range(opened.last() + 1)]
        assert singly == opened.read(-1, (DECISIONS,), 1000)
    assert [row[3] for row in singly if row[3]] == made


@pytest.mark.parametrize("was_killed", [False, True])
def test_format_1_is_upgraded_whole(old_log, was_killed):
    if was_killed:  # before its first snapshot
        with closing(sqlite3.connect(old_log)) as database, database:
            database.execute("DELETE FROM state")
            database.execute("UPDATE meta SET value = -1 WHERE name = 'snapshot'")
    for _ in range(2):
        with closing((log := Log(old_log.parent, POLICY)).host):
            log.now += 100
            assert log.call("send", {"to": "ann@example.com"}, id="sent").outcome == "unknown"
            assert log.refund(101, id="over").findings[0].rule == "cap"
            assert log.call("look", conversation="rogue", id="x").findings[0].rule == "halted"
            assert [held.event.id for held in log.host.approvals()] == ["held"]
        assert format_of(old_log) == 2


async def test_a_reader_leaves_format_1_alone_and_follows_through_the_upgrade(old_log):
    with closing(sqlite3.connect(old_log)) as database:
        ((count,),) = database.execute("SELECT count(*) FROM records WHERE stream = 1")
    async with Decisions(log=old_log, start="earliest") as decisions:
        batches = decisions.batches()
        assert len(await anext(batches)) == count
        assert format_of(old_log) == 1
        with closing((log := Log(old_log.parent, POLICY)).host):
            log.say("hello", id="new")
        assert [record.input.id for record in await take(decisions, 1)] == ["new"]


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO records VALUES (999, 0, 0, '', NULL, NULL, NULL)",
        "SELECT position, stream, time, data, purpose, caller, replay FROM records",
        "INSERT OR REPLACE INTO state VALUES ('m', 0, '')",
        "SELECT * FROM state",
    ],
)
def test_a_format_1_process_that_has_the_file_open_can_no_longer_use_it(old_log, statement):
    with closing(sqlite3.connect(old_log)) as old:
        old.execute(statement).fetchall()
        old.rollback()
        with Operator(log=old_log) as operator:
            operator.halts()
        with pytest.raises(sqlite3.OperationalError):
            old.execute(statement)


def test_an_upgrade_that_fails_changes_nothing(old_log, monkeypatch):
    def fail(*arguments):
        raise sqlite3.OperationalError("database or disk is full")

    before = Path(old_log).read_bytes()
    monkeypatch.setattr(SqliteLog, "save_snapshot", fail)
    with pytest.raises(Exception, match="disk is full"):
        Gate(POLICY, log=old_log)
    assert old_log.read_bytes() == before


@pytest.mark.parametrize("size", [0, 100, 5000, 1_000_000])
def test_state_comes_back_as_it_was_packed(size):
    noise = random.Random(size).randbytes(size // 2).hex()
    row = encode([1.5, None, ",null \x00 \x01 é", noise, {"tick": None}, noise])
    assert unpack_state(pack_state(row)) == row


def test_a_backup_of_a_log_is_a_log(tmp_path):
    with closing((log := Log(tmp_path)).host):
        log.refund(500), log.refund(400)
        with closing(sqlite3.connect(log.path)) as database:
            (tmp_path / "copy").mkdir()
            database.execute("VACUUM INTO ?", (str(tmp_path / "copy" / "log.db"),))
    with closing((copy := Log(tmp_path / "copy")).host):
        assert [copy.refund(100, id=id).allowed for id in "ab"] == [True, False]
