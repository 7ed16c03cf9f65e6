import pytest

from normstream.testing import Scenario


def decide(tool, args, **settings):
    norm = {"name": "n", "use": "actions", **settings}
    with Scenario({"default": "allow", "norms": [norm]}) as s:
        return s.call("analyst", tool, args)


@pytest.mark.parametrize(
    "where", [("db.query", "sql"), ("postgres.run", "query"), ("report", "statement")]
)
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("SELECT last_update FROM log WHERE what = 'delete' -- or update", None),
        ("END; insert into staff values (1)", "'insert'"),
        ("with a as (delete from t returning *) select * from a", "'delete'"),
        ("select * into copy from t", "'create'"),
        ("select setval('ids', 1)", "'execute'"),
        ("select 1 /*! ; insert into t values (1) */", "can't be read"),
    ],
)
def test_an_agent_that_may_only_select(where, text, reason):
    decision = decide(where[0], {where[1]: text}, permitted={"analyst": ["select"]})
    assert decision.verdict == ("block" if reason else "allow")
    assert reason is None or reason in decision.reason


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("INSERT INTO notes VALUES ('drop table users')", "allow"),
        ("INSERT INTO users VALUES (1)", "block"),
        ("ALTER TABLE t ADD COLUMN a int", "allow"),
        ("DROP/**/TABLE t", "block"),
        ("GRANT SELECT ON t TO kit", "allow"),
        ("GRANT DELETE ON t TO kit", "block"),
    ],
)
def test_phrases_and_broader_verbs(text, verdict):
    permitted = {"analyst": ["insert notes", "modify", "delete", "grant"]}
    settings = {"permitted": permitted, "forbidden": ["drop table", "grant delete"]}
    assert decide("db", {"batch": [{"sql": text}]}, **settings).verdict == verdict


@pytest.mark.parametrize("query", ["select the best laptop from this list", "{ user { id } }"])
def test_a_query_that_is_not_sql_is_left_alone(query):
    assert decide("shop.ask", {"query": query}, permitted={"analyst": []})


def test_the_dialect_is_the_policys():
    args, permitted = {"sql": "SELECT 'O\\'Brien'"}, {"analyst": ["select"]}
    assert not decide("db", args, permitted=permitted)
    assert decide("db", args, permitted=permitted, sql_dialect="mysql")


def test_the_reason_for_unreadable_sql_quotes_no_secret_of_an_earlier_event():
    norm = {"name": "reads", "use": "actions", "permitted": {"analyst": ["select"]}}
    with Scenario({"default": "allow", "norms": [norm]}) as scenario:
        scenario.message("user", {"password": "tr0ub4dorxyz"})
        refused = scenario.call("analyst", "db.query", {"sql": "tr0ub4dorxyz now please"})
    assert "not understood" in refused.reason and "tr0ub4dor" not in refused.reason.lower()
