"""`make bench`: runs the benchmarks, or those named, each in a process of its own.

Their figures go to .cache/bench, and the chart in the docs is drawn from the latest of each. One
that fails doesn't stop the others.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from benchmarks.chart import draw
from benchmarks.deployment import broker
from tests.support.shared import ROOT, SHARED

LOCAL = (
    *("gate", "durability", "social_norms", "service", "typescript", "entailment", "features"),
    *("large_texts", "arguments", "policy_loading", "lists", "identity", "hooks", "mcp_proxy"),
    *("coding_hook", "growth", "limits", "audit"),
)
# These share a broker. The one that measures latency is first, before others leave it work to do.
ON_KAFKA = ("round_trip", "worker", "failover", "scaling", "overload", "console")
# These measure no time, so two run at once. The longest is first.
ACCURACY = (
    *("deception_accuracy", "coalitions", "pattern_accuracy", "flow_accuracy"),
    *("conflict_accuracy", "loop_accuracy", "coding_accuracy"),
)
NAMES = (*LOCAL, *ON_KAFKA, *ACCURACY)
RESULTS, PEERS = ROOT / ".cache/bench", ROOT / ".cache/peers"
MEASURE = (
    "import json, sys; from benchmarks.{} import measure; figures = measure(); "
    "json.dump(figures, open(sys.argv[1], 'w'), indent=2, ensure_ascii=False)"
)


def run(name, **env):
    """Prints the benchmark's duration and figures. Returns whether it succeeded."""
    path, started = RESULTS / f"{name}.json", monotonic()
    path.unlink(missing_ok=True)  # so that old figures can't pass for those of a run that failed
    print(f"Running {name}.", flush=True)
    command = [sys.executable, "-c", MEASURE.format(name), path]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, PEERS)))} | env
    status = subprocess.run(command, cwd=ROOT, env=env).returncode
    if status:
        path.unlink(missing_ok=True)
    outcome = f"FAILED with status {status}" if status else path.read_text()
    print(f"{name}, {monotonic() - started:.0f} s: {outcome}", flush=True)
    return not status


def run_all(names):
    """Whether each succeeded."""
    passed = {name: run(name) for name in names if name in LOCAL}
    with ThreadPoolExecutor(2) as pool:
        untimed = [name for name in ACCURACY if name in names]
        passed |= zip(untimed, pool.map(run, untimed), strict=True)
    # Last, so that a broker that won't start costs no other figures.
    if on_kafka := [name for name in ON_KAFKA if name in names]:
        with broker() as kafka:
            passed |= {name: run(name, NORMSTREAM_TEST_KAFKA=kafka) for name in on_kafka}
    return passed


def main(names):
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(NAMES)}.")
    if not SHARED.exists():
        sys.exit(f"The benchmarks read the public corpora in {SHARED}, which is not there.")
    RESULTS.mkdir(parents=True, exist_ok=True)
    if not PEERS.exists():
        install = ["install", "-q", "--no-deps", "--target", PEERS, "-r", "benchmarks/peers.txt"]
        subprocess.run([sys.executable, "-m", "pip", *install], cwd=ROOT, check=True)
    started = monotonic()
    failed = [name for name, passed in run_all(names).items() if not passed]
    print(f"In all, {(monotonic() - started) / 60:.1f} minutes.")
    latest = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
    if latest.keys() >= {"gate", "social_norms", "worker", "entailment"}:
        (ROOT / "docs/images/speed.svg").write_text(draw(latest))
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
