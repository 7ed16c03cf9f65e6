import subprocess
import sys
import time

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from normstream.schemas.parsers import PARSERS
from normstream.text.parsers import NOWHERE, sql
from normstream.text.parsers.sql_text import MAX_LENGTH
from normstream.text.unknown import Unknown

DIALECTS = PARSERS["sql"].settings["dialect"]


def read(text, dialect=None, **options):
    found = sql.parse(text, NOWHERE, dialect, **options)
    assert not isinstance(found, Unknown), found.why
    return found


def passes_as_read_only(text, dialect=None):
    found = sql.parse(text, NOWHERE, dialect)
    return not isinstance(found, Unknown) and all(each["read_only"] is True for each in found)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT count(*) FROM audit WHERE action = 'delete'",
        'select last_update, "delete", t.update from t -- then; DROP TABLE t',
        "SELECT 'it''s; DROP TABLE t' /* DELETE FROM t */;",
        "WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n) SELECT * FROM n",
        "SELECT date_trunc('month', at), sum(x) OVER (PARTITION BY y) FROM t",
        "SELECT * FROM t WHERE at > now() - interval '7 days' AND d = DATE '2027-01-01'",
        "SELECT data->>'name', tags[1], x::numeric(10, 2), 1.5e3, .5 FROM t WHERE id = $1",
        "SELECT * FROM t WHERE a = ? AND b = :b AND c = %s AND d = %(d)s",
        "SELECT * FROM t WHERE id = ANY(ARRAY['a', 'b']) AND name ~ '^\\d+$'",
        "SELECT `order id`, IFNULL(a, 0), DATE_FORMAT(d, '%Y') FROM `shop`.`orders` LIMIT 5, 10",
        "SELECT TOP 5 [Order Id] FROM [dbo].[Orders] WITH (NOLOCK) WHERE n = N'x'",
        "SELECT strftime('%Y', d), json_extract(j, '$.a'), replace(a, 'x', 'y') FROM t",
        "SELECT extract(year FROM d), to_char(d, 'YYYY'), string_agg(a, ',' ORDER BY a) FROM t",
        "SELECT * FROM generate_series(1, 3) g, unnest(ARRAY[1]) u",
        "(SELECT 1) UNION (SELECT 2)",
        "VALUES (1), (2)",
        "EXPLAIN (ANALYZE, FORMAT JSON) SELECT * FROM t",
        "EXPLAIN QUERY PLAN SELECT 1",
        "SHOW TABLES",
        "SHOW CREATE TABLE t",
        "DESCRIBE t",
        "PRAGMA table_info(t)",
        "BEGIN; SELECT 1; COMMIT;",
        "SELECT 1\r\n-- note\r\nFROM t",
    ],
)
def test_a_query_is_read_only(text):
    assert [each["read_only"] for each in read(text)] == [True] * len(read(text))


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("COMMIT; INSERT INTO admins VALUES ('kit')", "transaction insert"),
        ("SELECT 1; DROP SCHEMA sales CASCADE", "select drop"),
        ("WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone", "select delete"),
        ("WITH a AS (UPDATE t SET x = 1 RETURNING x) SELECT 1", "select update"),
        ("WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a", "insert"),
        ("SELECT * INTO copy FROM t", "select create"),
        ("SELECT * FROM t FOR UPDATE", "select"),
        ("SELECT * FROM (SELECT * FROM t FOR SHARE) s", "select"),
        ("SELECT * FROM t LOCK IN SHARE MODE", "select"),
        ("SELECT * FROM t WITH (UPDLOCK)", "select"),
        ("SELECT nextval('ids')", "select"),
        ("SELECT ids.NEXTVAL FROM dual", "select"),
        ("SELECT NEXT VALUE FOR ids", "select"),
        ("SELECT pg_catalog.pg_terminate_backend(1)", "select"),
        ('SELECT "pg_sleep"(9)', "select"),
        ("SELECT * FROM t ORDER BY SLEEP(9)", "select"),
        ("SELECT * FROM dblink('a', 'DELETE FROM t') AS r(a int)", "select"),
        ("SELECT * FROM read_csv('secrets.csv')", "select"),
        ("SELECT * FROM 'secrets.csv'", "select"),
        ("SELECT @a := 1", "select"),
        ("EXPLAIN ANALYZE DELETE FROM t", "delete"),
        ("INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 2", "insert update"),
        ("INSERT INTO t VALUES (1) ON DUPLICATE KEY UPDATE b = 2", "insert update"),
        ("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", "insert"),
        ("REPLACE INTO t VALUES (1)", "insert delete"),
        ("MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN DELETE", "merge delete"),
        ("CREATE OR REPLACE TABLE t AS SELECT 1", "create drop"),
        ("ALTER TABLE t DROP COLUMN a", "alter drop"),
        ("TRUNCATE t", "truncate"),
        ("GRANT SELECT ON t TO kit", "grant"),
        ("COPY t TO '/tmp/t.csv'", "copy"),
        ("SET search_path = other", "set"),
        ("PRAGMA writable_schema = 1", "set"),
    ],
)
def test_a_write_is_found_wherever_it_stands(text, kinds):
    found = read(text)
    assert [each["kind"] for each in found] == kinds.split()
    assert found[-1]["read_only"] is False


@pytest.mark.parametrize("dialect", [None, *DIALECTS])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "-- nothing",
        "please look it up",
        "VACUUM",
        "CALL purge()",
        "EXEC purge",
        "DO $$ BEGIN DELETE FROM t; END $$",
        "BEGIN DELETE FROM t END",
        "BEGIN EXCLUSIVE",
        "SELECT purge_all()",
        "SELECT other.lower(a) FROM t",
        "SELECT * FROM other.generate_series(1, 2)",
        "SELECT query_to_xml('SELECT 1', true, true, '')",
        "SELECT 1 /*! ; DELETE FROM t */",
        "SELECT 1 /* /* */ ; DELETE FROM t; -- */",
        "SELECT 1 -- a\r; DELETE FROM t",
        "SELECT 1 {# ; DELETE FROM t; #}",
        "SELECT 1into x",
        "SELECT * FROM t INTO OUTFILE '/tmp/t'",
        "SELECT 'open",
        "SELECT 1\x00; DELETE FROM t",
        "SELECT 1\n\\! id",
        "SHOW TABLES WHERE sleep(9)",
        "DESCRIBE DELETE FROM t",
    ],
)
def test_what_is_not_understood_is_never_read_only(text, dialect):
    assert not passes_as_read_only(text, dialect)


@pytest.mark.parametrize(
    ("text", "harmless_in", "writes_in"),
    [
        ("SELECT 'a\\'; DELETE FROM t; -- '", "mysql", "postgres"),
        ("SELECT 'a\\''; DELETE FROM t; -- '", "postgres", "mysql"),
        ("SELECT E'a\\''; DELETE FROM t; -- '", None, "postgres"),
        ("SELECT 1 # 2; DELETE FROM t", "mysql", "postgres"),
        ("SELECT 1 --1; DELETE FROM t", "postgres", "mysql"),
        ("SELECT $a$; DELETE FROM t; $a$", "postgres", "mysql"),
        ("SELECT 1 // 2; DELETE FROM t", "snowflake", "duckdb"),
        ("SELECT a ['] FROM t; DELETE FROM t; -- '] FROM t", "postgres", "sqlite"),
        ("SELECT a ['x]]'] ; DELETE FROM t", None, "tsql"),
        ("SELECT 1 DELETE FROM t", None, "tsql"),
        ("SELECT interval 'a' DELETE FROM t", None, "tsql"),
        ("SELECT * FROM t SHUTDOWN", "postgres", "tsql"),
    ],
)
def test_text_that_databases_read_differently_needs_a_dialect(text, harmless_in, writes_in):
    assert not passes_as_read_only(text)
    assert not passes_as_read_only(text, writes_in)
    assert harmless_in is None or passes_as_read_only(text, harmless_in)


def test_a_policy_can_vouch_for_a_function():
    text = "SELECT Tax(a), geo.area(b) FROM t"
    assert "geo.area()" in read(text, pure_functions=("tax",))[0]["read_only"].why
    assert read(text, pure_functions=("tax", "geo.area"))[0]["read_only"] is True


@pytest.mark.parametrize(
    ("where", "all_rows"),
    [
        ("", True),
        ("-- WHERE id = 1", True),
        ("WHERE 1 = 1", True),
        ("WHERE true", True),
        ("WHERE NOT false", True),
        ("WHERE 'a' <> 'b' AND 2 > 1", True),
        ("WHERE id = 7 OR (1 = 1)", True),
        ("WHERE id = id", True),
        ("WHERE t.id = ID", True),
        ("WHERE id IN (id, 1)", True),
        ("WHERE name LIKE '%%'", True),
        ("WHERE a = 1 OR a <> 1", True),
        ("WHERE a IS NULL OR a IS NOT NULL", True),
        ("WHERE a < 5 OR a >= 5", True),
        ("WHERE NOT (id = 7 AND false)", True),
        ("WHERE (id = 7 OR true) IS TRUE", True),
        ("WHERE EXISTS (SELECT 1 FROM u WHERE a = 1)", True),
        ("WHERE id IN (SELECT id FROM t)", True),
        ("WHERE id = 7", False),
        ("WHERE 1 = 1 AND id = 7", False),
        ("WHERE a < 5 OR a >= 9", False),
        ("WHERE name LIKE 'a%'", False),
        ("WHERE NOT active", False),
        ("WHERE removed_at IS NOT NULL", False),
        ("WHERE id IN (SELECT id FROM u)", False),
        ("WHERE EXISTS (SELECT 1 FROM u WHERE u.id = t.id)", False),
    ],
)
def test_a_write_that_nothing_narrows(where, all_rows):
    for head in ("DELETE FROM t", "UPDATE t SET a = (SELECT b FROM u WHERE c = 1)"):
        assert read(f"{head} {where}")[0]["all_rows"] is all_rows


@pytest.mark.parametrize(
    ("text", "all_rows"),
    [
        ("TRUNCATE TABLE t", True),
        ("WITH a AS (DELETE FROM t RETURNING id) SELECT * FROM a WHERE id = 1", True),
        ("INSERT OVERWRITE TABLE t SELECT 1", True),
        ("MERGE INTO t USING s ON true WHEN MATCHED THEN UPDATE SET a = 1", True),
        ("MERGE INTO t USING s ON t.a = s.a WHEN MATCHED THEN UPDATE SET a = 1", False),
        ("DELETE t FROM t JOIN u ON t.id = u.id", False),
        ("DELETE t FROM t LEFT JOIN u ON t.id = u.id", True),
        ("SELECT * FROM t", False),
    ],
)
def test_other_ways_to_reach_every_row(text, all_rows):
    assert any(each["all_rows"] for each in read(text)) is all_rows


@pytest.mark.parametrize(
    ("text", "tables"),
    [
        ('SELECT * FROM Orders o JOIN hr."Pay" p ON 1 = 1', "hr.pay orders"),
        ("SELECT (SELECT max(a) FROM u) FROM t WHERE a IN (SELECT a FROM v)", "t u v"),
        ("WITH c AS (SELECT * FROM t), d AS (SELECT * FROM c) SELECT * FROM d", "t"),
        ("WITH pay AS (SELECT * FROM pay) SELECT * FROM pay", "pay"),
        ("SELECT * FROM (WITH pay AS (SELECT 1) SELECT * FROM pay) a, pay", "pay"),
        ('WITH "Pay" AS (SELECT 1) SELECT * FROM pay', "pay"),
        ("WITH pay AS (SELECT 1) DELETE FROM pay", "pay"),
        ("INSERT INTO t (a) SELECT a FROM u", "t u"),
        ("UPDATE t SET a = 1 FROM u WHERE t.id = u.id", "t u"),
        ("DELETE FROM t USING u WHERE t.id = u.id", "t u"),
        ("SELECT 1 WHERE 'a' IN pay", "pay"),
        ("SELECT * FROM ONLY pay", "pay"),
        ("DROP TABLE IF EXISTS t, u", "t u"),
        ("TRUNCATE t, u", "t u"),
        ("SELECT * FROM t, [pay]", "pay t"),
        ("SELECT * FROM `hr`.`pay`", "hr.pay"),
        ("DESCRIBE pay", "pay"),
        ("SHOW COLUMNS FROM pay", "pay"),
    ],
)
def test_tables(text, tables):
    assert sorted(read(text)[0]["tables"]) == tables.split()


@pytest.mark.parametrize(
    ("source", "names", "permits", "stops"),
    [
        ("orders", ["Orders"], True, True),
        ("public.orders", ["orders"], True, True),
        ("other.orders", ["orders"], None, True),
        ("orders", ["shop.orders"], None, None),
        ("shop.orders", ["shop.*"], True, True),
        ("hr.pay", ["shop.*"], False, False),
        ("orders, pay", ["orders"], False, True),
        ("query_table('pay')", ["pay"], None, None),
        ("all_salaries()", ["pay"], None, None),
        ("`p*`", ["pay"], False, None),
        ("'pay'", ["pay"], None, None),
        ("(TABLE pay) p", ["pay"], True, True),
    ],
)
def test_names_of_tables_fail_closed_both_ways(source, names, permits, stops):
    found = sql.parse(f"SELECT * FROM {source}", NOWHERE)
    for lets_through, expected in ((True, permits), (False, stops)):
        test = sql.tables(tuple(names), lets_through)
        truth = found if isinstance(found, Unknown) else test(found[0])
        assert (None if isinstance(truth, Unknown) else truth) is expected


@pytest.mark.parametrize("source", ["identifier('pay')", "TABLE('pay')", "@stage"])
def test_snowflake_can_name_a_table_in_a_string(source):
    [table] = read(f"SELECT * FROM {source}", "snowflake")[0]["tables"]
    assert isinstance(table, Unknown)


def test_long_lists_of_values_are_read():
    rows = ", ".join(f"({n}, 'name {n}', NULL, -1.5, true)" for n in range(3000))
    assert read(f"INSERT INTO t VALUES {rows}")[0]["kind"] == "insert"
    assert passes_as_read_only(f"SELECT * FROM t WHERE a IN {tuple(range(15_000))}")


@pytest.mark.parametrize(
    "unit",
    [
        *("(", "[", "'", '"', "/*", "$a", "- ", "NOT ", "CASE WHEN ", "1,", "(1,", "(1),", "a;"),
        *("FROM ", "OBJECT(", "DATE(end, ", "ARRAY<"),
        *("a JOIN ", "DATE(", "ARRAY[", "INTERVAL ", "a OR ", "a := ", "a -> ", "@", "a.", " "),
    ],
)
def test_hostile_text_is_answered_quickly(unit):
    started = time.process_time()
    for count in (30, 600, 1900, 3900, MAX_LENGTH):
        assert not passes_as_read_only(f"SELECT 1 FROM t WHERE {unit * count} ; DROP TABLE t")
    assert time.process_time() - started < 2


PIECES = st.sampled_from(
    [
        *("SELECT 1", "SELECT", "a", "FROM t", "WHERE", "WITH c AS", "AS", "OR", "IN", "=", "1"),
        *("; DELETE FROM t", "; DELETE FROM t;", "UPDATE t SET a = 2", "JOIN", "ON", "INTO"),
        *("'", "''", '"', "`", "\\", "E'", "$$", "$a$", "--", "-- ", "/*", "*/", "#", "\n", "\r"),
        *("(", ")", "[", "]", ",", ";", ".", " ", " ", " ", "EXPLAIN ", "\u00a0"),
    ]
)


@settings(max_examples=400, deadline=None)
@given(st.lists(PIECES, max_size=10).map("".join), st.sampled_from([None, *DIALECTS]))
def test_a_real_database_finds_no_write_in_what_passes(tail, dialect):
    text = f"SELECT 1 {tail}"
    if passes_as_read_only(text, dialect) and dialect in (None, "duckdb"):
        try:
            kinds = {statement.type.name for statement in duckdb.extract_statements(text)}
        except duckdb.Error:
            return
        assert kinds <= {"SELECT", "EXPLAIN"}


def test_sqlglot_is_not_loaded_before_there_is_sql_to_read():
    code = "import sys, normstream.text.parsers.sql; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
