import pytest

from normstream.schemas.errors import PolicyError
from normstream.testing import Scenario


def truth(tests, value, **args):
    """True or False if a rule that allows and one that blocks agree; None if both fail closed."""
    when, verdicts = {"args.x": tests}, []
    for default, then in (("block", "allow"), ("allow", "block")):
        # Three rules on one field make the matcher use its index.
        rules = [{"name": f"r{n}", "when": when, "then": then} for n in range(3)]
        with Scenario({"default": default, "rules": rules}) as s:
            verdicts.append(s.call("a", "t", {"x": value, **args}).verdict)
    return {("allow", "block"): True, ("block", "allow"): False, ("block", "block"): None}[
        tuple(verdicts)
    ]


ANY_CASE = {"ignore_case": True}


@pytest.mark.parametrize(
    ("tests", "value", "expected"),
    [
        ({"starts_with": "cus_"}, "cus_9", True),
        ({"starts_with": "cus_"}, "CUS_9", False),
        ({"starts_with": "1"}, 12, None),
        ({"ends_with": ["@a.example", "@b.example"]}, "kit@b.example", True),
        ({"ends_with": "@a.example"}, "kit@a.example\n", False),
        ({"starts_with": {"field": "args.prefix"}}, "ab", True),
        ({"starts_with": {"field": "args.empty"}}, "ab", None),
        ({"length": 2}, "\u00e9\U0001f600", True),
        ({"length": {"gt": 1, "lte": 2}}, [1, 2, 3], False),
        ({"length": {"lt": {"field": "args.most"}}}, {"a": 1}, True),
        ({"length": {"lt": 9}}, 123, None),
        ({"length": 0}, None, None),
        ({"eq": "Prod"} | ANY_CASE, "PROD", True),
        ({"ne": "Prod"} | ANY_CASE, "PROD", False),
        ({"in": ["\u00c5sa", "Bo"]} | ANY_CASE, "\u00e5SA", True),
        ({"eq": {"field": "args.prefix"}} | ANY_CASE, "A", True),
        ({"contains": "Admin"} | ANY_CASE, ["ADMIN"], True),
        ({"matches": r"^a\D$"} | ANY_CASE, "AB", True),
        ({"ends_with": ".exe", "length": {"gt": 4}} | ANY_CASE, "a.EXE", True),
        ({"eq": "1"} | ANY_CASE, 1, None),
        # The Kelvin sign is stopped as a k, but is not permitted as one.
        ({"eq": "kit"} | ANY_CASE, "\u212ait", None),
        ({"not_in": ["kit"]} | ANY_CASE, "\u212ait", None),
    ],
)
def test_truth(tests, value, expected):
    assert truth(tests, value, prefix="a", empty="", most=2) is expected


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ({"starts_with": 46}, "put a number in quotes"),
        ({"ends_with": ""}, "takes text"),
        ({"length": {"in": [1]}}, "takes a whole number"),
        ({"length": "5"}, "takes a whole number"),
        ({"ignore_case": True}, "beside a test of text"),
        ({"gt": 1, "ignore_case": True}, "beside a test of text"),
        ({"startswith": "a"}, "did you mean 'starts_with'"),
        ({"sql": {"kind": "delet"}}, "did you mean 'delete'"),
        ({"sql": {"kind": {"in": ["DROP"]}}}, "unknown kind 'DROP'"),
        ({"sql": {"read_only": "true"}}, "is a boolean"),
        ({"sql": {"dialect": "postgresql", "read_only": True}}, "did you mean 'postgres'"),
        ({"sql": {"not": {"dialect": "mysql"}}}, "directly inside 'sql'"),
        ({"url": {"host": "Example.org"}}, "lower-case"),
        ({"url": {"port": "443"}}, "is a number"),
        ({"url": {"domain": "*.example.org"}}, "covers subdomains"),
        ({"url": {"domain": "https://example.org"}}, "is not a domain"),
        ({"url": {"network": "10.0.0.1/8"}}, "host bits"),
    ],
)
def test_a_test_that_could_never_hold_is_a_mistake(tests, message):
    with pytest.raises(PolicyError, match=message):
        truth(tests, "")


def test_each_condition_reads_sql_in_its_own_dialect():
    text = "SELECT 1 # 2; DELETE FROM t"
    rules = [
        {"name": name, "when": {"args.sql": {"sql": {"dialect": name, "kind": "delete"}}}}
        | {"then": "block"}
        for name in ("mysql", "postgres")
    ]
    with Scenario({"default": "allow", "rules": rules}) as s:
        assert s.call("a", "db", {"sql": text}).rule == "postgres"
