"""`make bench`: runs the benchmarks, or those named, each in a process of its own.

Their figures go to .cache/bench, and the chart in the docs is drawn from the latest of each.
"""

import json
import os
import subprocess
import sys

from benchmarks.chart import draw
from tests.support.shared import ROOT, SHARED

NAMES = (
    "gate",
    "durability",
    "social_norms",
    "worker",
    "round_trip",
    "service",
    "typescript",
    "scaling",
    "entailment",
    "features",
    "large_texts",
    "arguments",
    "policy_loading",
    "lists",
    "identity",
    "hooks",
    "mcp_proxy",
    "coding_hook",
    "failover",
    "overload",
    "limits",
    "audit",
    "console",
    "pattern_accuracy",
    "deception_accuracy",
    "flow_accuracy",
    "conflict_accuracy",
    "loop_accuracy",
    "coding_accuracy",
    "coalitions",
)
RESULTS, PEERS = ROOT / ".cache/bench", ROOT / ".cache/peers"
MEASURE = (
    "import json, sys; from benchmarks.{} import measure; figures = measure(); "
    "json.dump(figures, open(sys.argv[1], 'w'), indent=2, ensure_ascii=False)"
)


def main(names):
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(NAMES)}.")
    if not SHARED.exists():
        sys.exit(f"The benchmarks read the public corpora in {SHARED}, which is not there.")
    RESULTS.mkdir(parents=True, exist_ok=True)
    if not PEERS.exists():
        install = ["install", "-q", "--no-deps", "--target", PEERS, "-r", "benchmarks/peers.txt"]
        subprocess.run([sys.executable, "-m", "pip", *install], cwd=ROOT, check=True)
    for name in names:
        print(f"{name}:", flush=True)
        command = [sys.executable, "-c", MEASURE.format(name), RESULTS / f"{name}.json"]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(PEERS)}, check=True)
        print(command[-1].read_text(), flush=True)
    latest = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
    if latest.keys() >= {"gate", "social_norms", "worker", "entailment"}:
        (ROOT / "docs/images/speed.svg").write_text(draw(latest))


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
