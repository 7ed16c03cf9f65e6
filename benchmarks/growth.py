"""Scaling test: each feature's CPU time and peak memory at ten times its usual size, as ratios.

    python -m benchmarks.growth [WORD...]

With words, it runs only the rows whose names have one of them. A ratio near 10 is linear, and one
near 100 is quadratic. Time is the least of three runs. Memory is the most that Python allocates
during the work, from a fourth run under `tracemalloc`. Servers run on threads of this process, so
their clients are counted too.
"""

import gc
import sys
import tracemalloc
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from benchmarks import workloads as w

ROUNDS = 3
# What grows, its usual size, and the workload.
ROWS = (
    ("shell: commands in a line", 50, w.command(" && ", "cat src/{}.py")),
    ("shell: operands of a command", 200, w.command(" ", "src/{}.py", "wc -l {}")),
    ("shell: lines of a here-document", 400, w.command("\n", "x = {}", "cat > a.py <<E\n{}\nE")),
    ("path: folders", 30, w.argument("path", {"glob": "**/keys/**/*.pem"}, "/", "d{}")),
    ("URL: parameters", 300, w.argument("url", {"private": True}, "&", "q={}", w.SEARCH)),
    ("SQL: statements", 30, w.argument("sql", w.DROPS, "; ", "SELECT a FROM t{}")),
    ("SQL: columns", 100, w.argument("sql", w.DROPS, ", ", "c{}", "SELECT {} FROM t")),
    ("SQL: conditions", 90, w.argument("sql", w.DROPS, " OR ", "a = {}", w.DELETE)),
    ("masking: addresses in a text", 300, w.masking(" or ".join)),
    ("masking: rows of a result", 200, w.masking(lambda found: [{"to": to} for to in found])),
    ("calendar limits: days", 200, w.calendar),
    ("tenants: with a budget each", 200, w.tenants),
    ("grants: in force, and denials", 100, w.grants),
    ("halts: agents' globs, and calls", 90, w.halts),
    ("coalition: reviews in a tenant", 300, w.reviews),
    ("service: calls with their results", 50, w.service_calls),
    ("service: events in a batch", 25, w.service_batch),
    ("service: words in a result", 8000, w.service_result),
    ("identity: tokens in use", 20, w.tokens),
    ("identity: JWTs in use", 20, w.jwts),
    ("executor: intents that wait", 50, w.executor),
    ("LiteLLM: messages in a request", 40, w.gateway),
    ("coding hook: calls in a session", 20, w.hook_calls),
    ("coding hook: words in a result", 8000, w.hook_result),
    ("MCP proxy: tools pinned", 40, w.pins),
    ("replay: turns of a chat", 100, w.replay(w.chat)),
    ("replay: LangSmith traces", 30, w.replay(w.langsmith_traces)),
    ("replay: calls in a Langfuse trace", 100, w.replay(w.langfuse_calls)),
    ("audit search: events", 300, w.search),
    ("console: decisions searched", 200, w.console("allow", "decisions?text={first}")),
    ("console: requests searched", 30, w.console("approve", "inbox?text={first}&sort=expires")),
    ("console: steps of a timeline", 90, w.console("block", "timeline?conversation=c")),
    ("sign-in: people", 10, w.sign_in),
    ("Slack: requests", 20, w.slack_requests),
)


@contextmanager
def _prepared(workload, size):
    with TemporaryDirectory() as folder, contextmanager(workload)(size, Path(folder)) as work:
        gc.collect()
        yield work


def _milliseconds(workload, size):
    with _prepared(workload, size) as work:
        started = process_time()
        work()
        return (process_time() - started) * 1000


def _kilobytes(workload, size):
    with _prepared(workload, size) as work:
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / 1000


def _row(workload, usual):
    sizes = (usual, 10 * usual)
    _milliseconds(workload, usual)  # imports what it needs
    gc.freeze()  # or each full collection would also walk the modules of earlier rows
    rounds = [[_milliseconds(workload, size) for size in sizes] for _ in range(ROUNDS)]
    short, long = map(min, zip(*rounds, strict=True))
    small, large = (_kilobytes(workload, size) for size in sizes)
    time = f"{short:.2f} to {long:.2f} ms, {long / short:.1f}x"
    return f"{usual} to {sizes[1]}: {time}; {small:.0f} to {large:.0f} KB, {large / small:.1f}x"


def measure(words=("",)):
    chosen = (row for row in ROWS if any(word in row[0] for word in words))
    return {name: _row(workload, usual) for name, usual, workload in chosen}


if __name__ == "__main__":
    for name, figures in measure(sys.argv[1:] or [""]).items():
        print(f"{name:36}{figures}")
