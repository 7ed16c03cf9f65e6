from tests.support.policy_files import run, write

POLICY = """
default: allow
rules:
  - {name: night, when: {time: {zone: Asia/Tokyo, hour: {lt: 6}}}, then: block}
"""


def cases(tmp_path, *steps):
    write(tmp_path, POLICY)
    text = f"cases: [{{name: a, steps: [{', '.join(steps)}]}}]"
    return run("test", write(tmp_path, text, "policy.cases.yaml"))


def test_a_case_sets_the_time(tmp_path):
    night = ("{at: 2020-01-01T05:59:00+09:00}", "{call: pay, expect: block}")
    done = cases(tmp_path, *night, "{at: 2020-01-01T21:00:00Z}", "{call: pay, expect: allow}")
    assert done.exit_code == 0, done.output


def test_the_time_needs_a_zone_and_never_goes_back(tmp_path):
    call = "{call: pay, expect: allow}"
    assert "timezone" in cases(tmp_path, "{at: 2030-01-01T12:00:00}", call).output
    assert "can't go back" in cases(tmp_path, call, "{at: 2020-01-01T12:00:00Z}").output
