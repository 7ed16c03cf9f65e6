"""`normstream halt`."""

import pytest
from click.testing import CliRunner

from normstream import Event, Gate
from normstream.cli import main


@pytest.mark.parametrize(("agent", "warns"), [("clerk", False), ("clrk", True)])
def test_it_warns_of_a_name_that_no_recent_decision_has(tmp_path, agent, warns):
    log = tmp_path / "log.db"
    with Gate({"normstream": 1, "default": "allow"}, log=log) as gate:
        gate.check(Event(conversation="c", kind="tool_call", agent="clerk", tool="pay"))
    done = CliRunner().invoke(main, ["halt", "--log", str(log), "--agent", agent, "--by", "ann"])
    assert done.exit_code == 0
    assert ("did you mean clerk?" in done.output) == warns
