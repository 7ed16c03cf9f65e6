import pytest

from normstream import Event, Gate
from normstream.schemas.errors import NormstreamError

POLICY = "{default: allow, norms: [{name: once, use: limit, tool: pay, max: 1}]}"


def pays(policy, **options):
    with Gate(policy, **options) as gate:
        return gate.check(Event(conversation="c", kind="tool_call", agent="a", tool="pay")).allowed


def test_renaming_a_policy_file_hands_out_no_new_budget(tmp_path):
    (old := tmp_path / "old.yaml").write_text(POLICY)
    assert pays(old)
    new = old.rename(tmp_path / "new.yaml")
    with pytest.raises(NormstreamError, match=r"the log of old\.yaml, which is gone"):
        pays(new)
    log = tmp_path / ".normstream/old.yaml.db"
    assert not pays(new, log=log)
    log.rename(log.with_name("new.yaml.db"))
    assert not pays(new)


def test_another_policy_in_the_folder_gets_a_log_of_its_own(tmp_path):
    for name in ("one.yaml", "two.yaml"):
        (tmp_path / name).write_text(POLICY)
        assert pays(tmp_path / name)
