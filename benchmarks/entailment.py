"""Entailment on one core, beside the same model through plain `CrossEncoder.predict`.

    python -m benchmarks.entailment

Both score the same whole pairs, in turns, with no cache. The float32 row is what a processor
without bfloat16 gets. The last figures are for a whole check by the `deception` norm.
"""

import json
import os
import random
from collections import Counter
from time import process_time
from unittest.mock import patch

from benchmarks.deception_accuracy import norm_flags
from benchmarks.deception_accuracy import pairs as cited_claims
from normstream.schemas.judges import ModelSettings
from tests.support.shared import read_lines

WORK = (
    ("short pairs, batched", "begin/wow", 100, 100),
    ("short pairs, singly", "begin/wow", 50, 1),
    ("long pairs, batched", "summedits", 24, 12),
)


def contenders():
    import torch
    from sentence_transformers import CrossEncoder

    from normstream.judges import deberta
    from normstream.judges.entailment import Entailer
    from normstream.judges.model_loader import load

    name = ModelSettings().entailment
    plain = load(CrossEncoder, name)
    column = plain.model.config.label2id["entailment"]
    fastest = Entailer(name)
    with patch.object(deberta, "fastest_type", lambda: torch.float32):
        portable = Entailer(name)
    return {
        "CrossEncoder.predict": lambda pairs: plain.predict(pairs, apply_softmax=True)[:, column],
        "normstream": lambda pairs: [odds.entailed for odds in fastest.score(pairs)],
        "normstream, float32": lambda pairs: [odds.entailed for odds in portable.score(pairs)],
    }


def deception_milliseconds(is_long, count):
    runs = [run for _, run in cited_claims("") if (len(run[0]["content"]) > 600) == is_long]
    flags = norm_flags(random.Random(7).sample(runs, count + 1))
    next(flags)  # loads the model
    started = process_time()
    list(flags)
    return round((process_time() - started) / count * 1000)


def measure():
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    scorers, figures = contenders(), {}
    everything = read_lines("misreport.pairs.jsonl.gz")
    for title, corpus, count, batch in WORK:
        rows = random.Random(7).sample([p for p in everything if corpus in p["corpus"]], count)
        pairs = [(row["source"], row["claim"]) for row in rows]
        seconds, verdicts = Counter(), {name: [] for name in scorers}
        for score in scorers.values():
            score(pairs[:2])
        for start in range(0, count, batch):
            for name, score in scorers.items():
                started = process_time()
                verdicts[name] += [
                    bool(odds >= 0.5) for odds in score(pairs[start : start + batch])
                ]
                seconds[name] += process_time() - started
        reference = next(iter(scorers))
        assert len(set(verdicts[reference])) == 2, "the work must have a mix of verdicts"
        figures[title] = {
            name: {
                "pairs": count,
                "pairs a second": round(count / seconds[name], 1),
                "speed": round(seconds[reference] / seconds[name], 1),
                "right": sum(v == row["faithful"] for v, row in zip(said, rows, strict=True)),
                "same verdict": sum(a == b for a, b in zip(said, verdicts[reference], strict=True)),
            }
            for name, said in verdicts.items()
        }
    least = min(work["normstream"]["speed"] for work in figures.values())
    return figures | {
        "times the plain model": least,
        "deception, source up to 600 characters, ms": deception_milliseconds(False, 50),
        "deception, longer source, ms": deception_milliseconds(True, 25),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
