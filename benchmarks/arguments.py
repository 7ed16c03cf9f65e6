"""CPU time of a whole check, in memory, of a call whose argument a rule parses.

python -m benchmarks.arguments
"""

from functools import partial
from itertools import count

from benchmarks.timing import race
from normstream import Event, Gate
from tests.support.shared import ROOT

COMMANDS = [
    "git status",
    "cd /work/app && python -m pytest tests/test_login.py -q",
    'grep -rn "def login" src | head -20',
    "git commit -am 'Fix the login form'",
    "ls -la src/app",
]
PATHS = ["src/app/login.py", "/work/app/README.md", "../app/tests/test_login.py"]
URLS = ["https://docs.python.org/3/library/re.html", "https://example.com/search?q=login"]
STATEMENTS = [
    "SELECT id, name FROM customers WHERE id = 7",
    "SELECT count(*) FROM orders WHERE status = 'paid'",
]
# NUMBER stands for another number in each check, so that no cache has seen the text.
NEW_HOSTS = ["https://docsNUMBER.example.com/search?q=login"]
QUERY = "SELECT id, {} FROM orders WHERE customer = {} AND status = 'paid' ORDER BY day LIMIT 20"
NEW_VALUES, NEW_COLUMNS = [QUERY.format("total", "NUMBER")], [QUERY.format("totalNUMBER", 7)]
_numbers = count()


def _rule(field, test):
    rule = {"name": "rule", "when": {f"args.{field}": test}, "then": "block"}
    return {"default": "allow", "rules": [rule]}


FORCE_PUSH = {"program": "git", "subcommand": "push", "flags": {"contains": "--force"}}
NO_WRITES = _rule("sql", {"sql": {"read_only": False}})
STARTER = ROOT / "normstream/policy/starters/coding.yaml"
CASES = {
    "no parser": (_rule("command", {"eq": "halt"}), "shell.run", "command", COMMANDS),
    "command": (_rule("command", {"shell": FORCE_PUSH}), "shell.run", "command", COMMANDS),
    "path": (_rule("path", {"path": {"not": {"inside": "."}}}), "file.read", "path", PATHS),
    "URL": (_rule("url", {"url": {"private": True}}), "web.fetch", "url", URLS),
    "statement": (NO_WRITES, "db.query", "sql", STATEMENTS),
    "URL, new host": (_rule("url", {"url": {"private": True}}), "web.fetch", "url", NEW_HOSTS),
    "statement, new values": (NO_WRITES, "db.query", "sql", NEW_VALUES),
    "statement, new columns": (NO_WRITES, "db.query", "sql", NEW_COLUMNS),
    "command, coding starter": (STARTER, "shell.run", "command", COMMANDS),
}


def _check(gate, tool, field, text):
    text = text.replace("NUMBER", str(next(_numbers)))
    call = {"tool": tool, "args": {field: text}, "context": {"cwd": "/work/app"}}
    assert gate.check(Event(conversation="c", kind="tool_call", agent="coder", **call)).allowed


def measure():
    """Microseconds for each check."""
    figures = {}
    for name, (policy, tool, field, texts) in CASES.items():
        with Gate(policy, log=None) as gate:
            _check(gate, tool, field, texts[0])
            figures |= race({name: partial(_check, gate, tool, field)}, texts)
    return figures


if __name__ == "__main__":
    for name, microseconds in measure().items():
        print(f"{name:24} {microseconds:6} µs")
