"""Judges HumanEval's own solutions, and its empty functions, with its tests as `check` cases.

`python -m benchmarks.humaneval HumanEval.jsonl.gz [EXECUTOR]`. The data is OpenAI's, under the MIT
licence, and is not in this repository.
"""

import gzip
import json
import sys
import time
from collections import Counter

from codeact import Case, Judge


def main(path: str, executor: str = "bubblewrap") -> bool:
    with gzip.open(path) as file:
        tasks = [json.loads(line) for line in file]
    # A prompt has the helpers that some tests use.
    cases = [[Case(call=one["entry_point"], check=one["prompt"] + one["test"])] for one in tasks]
    sources = {
        "solved": [one["prompt"] + one["canonical_solution"] for one in tasks],
        "emptied": [one["prompt"] for one in tasks],
    }
    accepted = {}
    with Judge(executor) as judge:
        for name, texts in sources.items():
            started = time.monotonic()
            reports = judge.batch(zip(texts, cases, strict=True))
            verdicts = Counter(getattr(report, "verdict", repr(report)) for report in reports)
            print(f"{name}: {dict(verdicts)} in {time.monotonic() - started:.1f} s")
            accepted[name] = verdicts["accepted"]
    return accepted == {"solved": len(tasks), "emptied": 0}


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
