"""Judges 20 made-up submissions. `python examples/judge.py bubblewrap` is much faster."""

import sys
from collections import Counter

from codeact import Case, Judge

CASES = [
    Case(call="add", args=(1, 2), expected=3),
    Case(call="add", args=(-5, 5), expected=0),
]
SOURCES = [
    *["def add(a, b): return a + b"] * 12,
    *["def add(a, b): return 3"] * 4,
    "while True: pass",
    "data = b'x' * 10**9",
    "def add(a, b): return a / 0",
    "import sys; sys.exit(0)",
]

executor = sys.argv[1] if len(sys.argv) > 1 else "container"
with Judge(executor, cpu_time=0.5, memory="64m") as judge:
    reports = judge.batch([(source, CASES) for source in SOURCES], stop_at_failure=True)

for verdict, count in Counter(report.verdict for report in reports).items():
    print(f"{verdict}: {count}")
