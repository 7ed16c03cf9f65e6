import re

import pytest

from benchmarks import __main__ as runner


def test_the_runner_goes_on_after_a_failure_and_names_it(tmp_path, monkeypatch, capsys):
    for folder in ("RESULTS", "PEERS", "SHARED"):
        monkeypatch.setattr(runner, folder, tmp_path)
    program = "import sys; assert '{}' != 'gate'; open(sys.argv[1], 'w').write('7')"
    monkeypatch.setattr(runner, "MEASURE", program)
    (tmp_path / "gate.json").write_text("1")
    with pytest.raises(SystemExit, match=r"These failed: gate\."):
        runner.main(["gate", "lists", "coalitions"])
    assert {path.stem for path in tmp_path.iterdir()} == {"lists", "coalitions"}
    assert re.findall(r"^(\w+), \d+ s: (\w+)", capsys.readouterr().out, re.M) == [
        ("gate", "FAILED"),
        ("lists", "7"),
        ("coalitions", "7"),
    ]
