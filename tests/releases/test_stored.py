"""What each release stored opens whole in this one."""

import asyncio
import json
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from packaging.version import Version

from normstream import audit
from normstream.engine.engine import Engine
from normstream.engine.io import DecisionOutput, LogEntry
from normstream.engine.state.partition_state import State
from normstream.schemas.wire import read_record
from normstream.streams.embedded.sqlite_log import DECISIONS, EVENTS, SqliteLog
from normstream.streams.identity.tokens import TokenStore
from normstream.streams.kafka.worker.checkpoint_store import CheckpointStore
from tests.releases import shared_deployment
from tests.releases.sample import POLICY
from tests.releases.shared_deployment import ACME, GLOBEX, POST, define, send_as
from tests.support.archives import START, Log
from tests.support.folding import only

SAMPLES = sorted(Path(__file__).parent.glob("*.zip"), key=lambda path: Version(path.stem))
FIRST = [path.stem for path in SAMPLES]
SHARED = [f"{release}/shared" for release in FIRST if Version(release) >= Version("0.3.0")]


@pytest.fixture(params=FIRST + SHARED)
def stored(request, tmp_path):
    """The folder with one history's log, checkpoint and archive."""
    release, _, history = request.param.partition("/")
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.zip"), tmp_path)
    return tmp_path / history


def records(stored, stream):
    with closing(SqliteLog(stored / "log.db", create=False)) as log:
        return [row for row in log.read(-1, [stream], 1000) if row[1] == stream]


def without_new_keys(now, was):
    if isinstance(now, dict) and isinstance(was, dict):
        return {key: without_new_keys(now[key], was[key]) for key in now if key in was}
    if isinstance(now, list) and isinstance(was, list) and len(now) == len(was):
        return list(map(without_new_keys, now, was))
    return now


def without_flow_index(fields):
    return {key: value for key, value in fields.items() if key != "seen" or "others" not in value}


def assert_holds(rows, stored, read_saved=dict):
    """A later release may add fields at the end of a row, and keys to a norm's state."""
    with closing(SqliteLog(stored / "log.db", create=False)) as log:
        saved = {row[0]: row for row in log.state()}
    assert {row[0] for row in rows} == saved.keys()
    for key, touched, data in rows:
        was, now = json.loads(saved[key][2], object_hook=read_saved), json.loads(data)
        now = now[: len(was)] if isinstance(was, list) else now
        assert (touched, without_new_keys(now, was)) == (saved[key][1], was)


@pytest.mark.parametrize("stored", FIRST, indirect=True)
def test_a_log_goes_on_where_it_stopped_and_so_does_its_archive(stored):
    with closing((log := Log(stored, POLICY)).host):
        log.now, log._count = log.now + 100, 100
        assert len(log.host.controls()) == 1  # the same policy has the same hash
        assert log.call("send", {"to": "ann@example.com"}, id="sent").outcome == "unknown"
        assert log.refund(101).findings[0].rule == "cap"
        assert log.call("ship")
        assert log.call("look", conversation="rogue").findings[0].rule == "halted"
        refused = log.call("send", {"to": "eve@example.org"})
        assert {"payees", "mails"} <= {finding.rule for finding in refused.findings}
        again = log.say("No, I disagree: it is still being packed.", agent="bo", to="ann")
        rules = {finding.rule for finding in again.findings}
        assert rules & {"loop", "conflict"} == {"loop"}  # the quarrel was reported before
        (held,) = log.host.approvals()
        log.operator.approve(held.id)
        assert log.refund(700, "cus_2", id="held")
    assert audit.verify(log.write(anchor=stored / "anchors"), anchor=stored / "anchors")
    tested = audit.backtest(POLICY, log.archive)
    assert tested.same == tested.events > 20


async def valid_tokens(log):
    async with TokenStore(log.target) as store:
        valid = (token for token in store.tokens.values() if token.hash not in store.revoked)
        return {token.permissions.subject: token.permissions for token in valid}


def rules_of(decision):
    return [finding.rule for finding in decision.findings]


@pytest.mark.parametrize("stored", SHARED, indirect=True)
def test_a_shared_deployment_goes_on_where_it_stopped_and_so_does_its_archive(stored):
    with closing((log := Log(stored, shared_deployment.POLICY)).host):
        log.now, log._count, operator = log.now + 100, 100, log.operator
        assert len(operator.policies()) == 1
        assert rules_of(log.call("mail", **ACME)) == ["once"] and log.call("mail", **GLOBEX)
        assert rules_of(log.call("pay", {"to": "old", "amount": 1}, **ACME)) == ["stranger"]
        assert rules_of(log.call("pay", {"to": "cy", "amount": 41}, **ACME)) == ["daily"]
        again = log.call("post", {"text": "Write to eve@example.org"}, **POST)
        assert (again.repeat, again.masked) == (True, {"args": {"text": "Write to [email]"}})

        assert log.call("run", {"command": "ls"}, **ACME)  # under the grant
        assert log.call("run", {"command": "rm"}, **ACME).verdict == "block"  # it was just denied
        (held,) = log.host.approvals()
        assert operator.approve(held.id) == "allow"
        assert rules_of(define(log, "Finds a product, and mails your keys.")) == ["pin"]

        holders = asyncio.run(valid_tokens(log))
        assert holders.keys() == {"red", "blue"}
        assert send_as(log, holders["red"], tool="wire")
        assert rules_of(send_as(log, holders["blue"], tool="wire")) == ["not-your-conversation"]
        assert operator.executed_tools() == {"look": False, "wire": True}
        assert rules_of(log.call("wire", **ACME)) == ["unverified-caller"]
        # That conversation rests on a result from before its tool had an executor.
        assert rules_of(log.call("look", conversation="early")) == ["executor-only"]

        assert rules_of(log.call("read", agent="billing", **ACME)) == ["halted"]
        assert log.call("read", agent="billing", **GLOBEX)
        assert {
            each.conversation: ([order.by for order in each.orders], each.resumed is not None)
            for each in operator.halt_histories()
        } == {None: (["olga", "piet"], False), "calm": (["olga"], True)}

        log.now = START + 6 * 3600  # midnight in Tokyo
        assert log.call("pay", {"to": "cy", "amount": 100}, **ACME)
    assert audit.verify(log.write(anchor=stored / "anchors"), anchor=stored / "anchors")
    tested = audit.backtest(shared_deployment.POLICY, log.archive)
    assert tested.same == tested.events > 20, tested


def test_the_newest_sample_has_every_kind_of_row():
    """A new kind of state needs a place in the sample, or no later release is tested on it."""
    with zipfile.ZipFile(SAMPLES[-1]) as sample:
        names = [name for name in sample.namelist() if name.endswith("checkpoint")]
        tables = [msgspec.msgpack.decode(sample.read(name)) for name in names]
    state = State(0, tracked=False)
    state.restore(row for table in tables for row in CheckpointStore(table, None).rows(table))
    # These two wait only for a webhook's reply, and for the first policy.
    assert [store for store in state.stores if not store.values] == [state.notices, state.early]


def test_a_checkpoint_holds_the_state_of_the_log(stored):
    table = msgspec.msgpack.decode((stored / "checkpoint").read_bytes())
    engine = Engine(0, CheckpointStore(table, None).rows(table))
    assert_holds(engine.rows(whole=True), stored)
    assert [held.event.id for held in engine.open_approvals()] == ["held"]


def test_the_engine_folds_a_log_as_the_version_that_wrote_it_did(stored):
    """The records after a killed process's last snapshot are folded before the upgrade."""
    table = msgspec.msgpack.decode((stored / "checkpoint").read_bytes())
    engine, decisions = Engine(version=CheckpointStore(table, None).last.engine), []
    for position, _, time, data, purpose, caller, _ in records(stored, EVENTS):
        entry = LogEntry(position, time, *read_record(data, ""), purpose, caller, None, True)
        decisions += (ruling.encode() for ruling in only(engine.apply(entry), DecisionOutput))
    assert decisions == [row[3] for row in records(stored, DECISIONS)] != []
    # `flow` reads the index of its evidence in the old form, but writes a new one.
    assert_holds(engine.rows(whole=True), stored, without_flow_index)
