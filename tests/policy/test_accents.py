from unicodedata import normalize

import pytest

from normstream.testing import Scenario
from tests.support.policy_files import problems, run, write

HEAD = "normstream: 1\ndefault: allow\n"
RULE = HEAD + "rules:\n  - {name: r, %s, then: block}\n"


def decomposed(text):
    return normalize("NFD", text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "line", "word"),
    [
        (RULE % "when: {args.city: Malmö}", 4, "Malmö"),
        (RULE % "when: {args.größe: 1}", 4, "größe"),
        (RULE % "tool: [a, 환불]", 4, "환불"),
        (RULE % "when: {args.description: {matches: 'ガス'}}", 4, "ガス"),
        ("rules: [{name: r, tool: t, decision: deny, attributes: {name: José}}]", 1, "José"),
    ],
)
def test_a_decomposed_value_is_refused_with_the_text_to_use(tmp_path, encoding, text, line, word):
    [problem] = problems(write(tmp_path, decomposed(text).encode(encoding)))
    assert (problem.line, word in problem.message, "NFC" in problem.message) == (line, True, True)


def test_includes_parents_and_cases_are_held_to_it(tmp_path):
    write(tmp_path, decomposed(RULE % "agent: Zoë"), "inner.yaml")
    [problem] = problems(write(tmp_path, HEAD + "include: [inner.yaml]"))
    assert problem.file.endswith("inner.yaml")
    contract = "agent: bot\nversion: 1.0.0\n"
    ban = "assert: [{name: a, type: pattern, must_not_match: café}]"
    write(tmp_path, decomposed(contract + ban), "parent.yaml")
    [problem] = problems(write(tmp_path, contract + "extends: parent.yaml"))
    assert problem.file.endswith("parent.yaml")
    cases = decomposed("cases: [{name: c, steps: [{call: café, expect: allow}]}]")
    assert "NFD" in run("test", write(tmp_path, cases, "cases.yaml")).stderr


def test_comments_and_labels_may_be_decomposed_and_an_escape_means_it(tmp_path):
    rule = r'when: {args.path: {in: ["cafe\u0301"]}}, reason: fermé, description: là'
    scenario = Scenario(write(tmp_path, decomposed("# déjà vu\n" + RULE % rule)))
    paths = [decomposed("café"), "café"]
    assert [scenario.call("a", "t", {"path": path}).allowed for path in paths] == [False, True]
