import json
import logging
import os
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import click

from drills.faults import FAULTS
from drills.network import ProxiedCluster
from drills.run import run
from drills.stage import Stage
from drills.without import MECHANISMS
from tests.support import offline
from tests.support.s3 import S3Server

_KAFKAS_OWN = {"broker.session.timeout.ms": 9000}
_POSITIVE = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Picks the faults, their moments and the calls.")
@click.option("--faults", default=30, type=click.IntRange(0))
@click.option("--events", default=100_000, type=_POSITIVE, help="At least so many.")
@click.option("--rate", default=1000, type=_POSITIVE, help="Background events a second.")
@click.option("--only", multiple=True, type=click.Choice([fault.name for fault in FAULTS]))
@click.option("--without", multiple=True, type=click.Choice(MECHANISMS), help="Take this out.")
@click.option("--keep", type=Path, help="A new folder for the logs and the servers' data.")
def main(seed, faults, events, rate, only, without, keep):
    """Runs a drill on loopback. Exits 1 if a guarantee was broken, or something didn't recover.

    SIGTERM ends the faults early, and what has happened so far is checked.
    """
    if keep and keep.exists():
        raise click.BadParameter(f"{keep} exists already", param_hint="--keep")
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.CRITICAL)
    logging.getLogger("drills").setLevel(logging.INFO)
    enough = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: enough.set())
    offline.isolate(os.environ)
    with ExitStack() as stack:
        folder = Path(keep or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        cluster = stack.enter_context(ProxiedCluster(folder / "kafka", _KAFKAS_OWN))
        s3 = stack.enter_context(S3Server(folder / "s3"))
        os.environ.update(s3.env)
        size = {"partitions": 12, "session": 6, "servers": 2}
        stage = Stage(folder, cluster, s3, seed=seed, without=without, **size)
        report = run(stage, count=faults, events=events, rate=rate, names=only, enough=enough)
    print(json.dumps(report, indent=2))
    sys.exit(not report["kept"] or bool(report["no recovery in time"]))


main()
