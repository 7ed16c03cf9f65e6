"""CPU time to read a YAML file and be ready to decide, beside the tool whose file it is."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks.timing import race
from normstream.streams.policy_source import open_policy

ROUNDS = {10: 3, 10_000: 1}  # by the number of rules, since a long file takes the peers seconds
# The head of each kind of file, and one rule.
FILES = {
    "native": (
        "normstream: 1\ndefault: allow\nrules:\n",
        "  - name: r{n}\n    tool: t{n}\n    when:\n      args.region: r{n}\n    then: block\n",
    ),
    "enforra": (
        "version: 1\npolicies:\n",
        "  - id: r{n}\n    match:\n      tool: t{n}\n    decision: block\n    conditions:\n"
        "      - field: args.region\n        operator: eq\n        value: r{n}\n",
    ),
    "guardian-angel": (
        "rules:\n",
        "  - name: r{n}\n    tool: t{n}\n    decision: deny\n"
        "    attributes:\n      resource.region: r{n}\n",
    ),
}


def installed_peers():
    peers = {}
    with suppress(ImportError):
        from enforra.policy import load_policy_file

        peers["enforra"] = load_policy_file
    with suppress(ImportError):
        from guardian_angel import GuardianAngel

        peers["guardian-angel"] = GuardianAngel.from_yaml
    return peers


def measure():
    """Milliseconds."""
    peers, figures = installed_peers(), {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "policy.yaml"
        for size, rounds in ROUNDS.items():
            for kind, (head, rule) in FILES.items():
                path.write_text(head + "".join(rule.format(n=n) for n in range(size)))
                contenders = {"normstream": open_policy} | {
                    k: peers[k] for k in {kind} & set(peers)
                }
                times = race(contenders, [str(path)], rounds=rounds)
                figures[f"{size} rules, {kind}"] = {k: round(t / 1000, 1) for k, t in times.items()}
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
