"""Many submissions on a crowded machine, with runaways. It fails on a wrong verdict or a leak.

`python -m benchmarks.judge_soak [COUNT]`
"""

import os
import sys
import time
from collections import Counter

from benchmarks.leaks import census, leaks
from codeact import Case, Judge

AT_ONCE = 4 * (os.cpu_count() or 1)
BATCHES = 5
RUNAWAY_EVERY = 50
BURN = "import time\nwhile time.process_time() < 0.15: pass\n"
RIGHT = "print(sum(map(int, input().split())))"
ADD = "def add(a, b): return a + b"

# Each with the kind of its cases, and its verdict.
ORDINARY = [
    (RIGHT, "stdin", "accepted"),
    (f"open('mine', 'x')\n{RIGHT}", "stdin", "accepted"),
    ("print(-1)", "stdin", "wrong_answer"),
    (ADD, "call", "accepted"),
    ("import sys; sys.exit(0)", "call", "runtime_error"),
    (ADD, "check", "accepted"),
    ("print(", "stdin", "compile_error"),
]
RUNAWAYS = [
    ("while 1: pass", "stdin", "time_limit"),
    ("def add(a, b): return sum(range(10**12))", "check", "time_limit"),
    ("import time; time.sleep(60)", "stdin", "time_limit"),
    ("a = []\nwhile 1: a.append(b'x' * 2**20)", "stdin", "memory_limit"),
    ("while 1: print('x' * 10**4)", "stdin", "output_limit"),
    ("import os\nwhile 1:\n  try: os.fork()\n  except OSError: pass", "stdin", "time_limit"),
    ("import os; os.kill(-1, 9); os.abort()", "stdin", "runtime_error"),
    (f"{BURN}{RIGHT}", "stdin", "accepted"),
    (f"a = b'x' * (100 << 20)\n{RIGHT}", "stdin", "accepted"),
]


def submission(number: int) -> tuple[str, list[Case], str]:
    if number % RUNAWAY_EVERY:
        source, kind, verdict = ORDINARY[number % len(ORDINARY)]
    else:
        source, kind, verdict = RUNAWAYS[number // RUNAWAY_EVERY % len(RUNAWAYS)]
    case = {
        "stdin": Case(stdin=f"{number} 1", expected=str(number + 1)),
        "call": Case(call="add", args=(number, 1), expected=number + 1),
        "check": Case(call="add", check=f"assert add({number}, 1) == {number + 1}"),
    }[kind]
    return source, [case, case], verdict


def batch(judge: Judge, numbers: range) -> Counter[str]:
    given = [submission(number) for number in numbers]
    reports = judge.batch([one[:2] for one in given], stop_at_failure=True)
    outcomes = Counter[str]()
    for (source, _, verdict), report in zip(given, reports, strict=True):
        is_right = not isinstance(report, Exception) and report.verdict == verdict
        outcomes[verdict if is_right else "wrong verdict"] += 1
        if not is_right:
            print(f"{source!r} gave {report!r}", flush=True)
    return outcomes


def main(total: int) -> list[str]:
    outcomes = Counter[str]()
    counts = []
    with Judge("bubblewrap", cpu_time=0.4, memory="160m", concurrency=AT_ONCE) as judge:
        batch(judge, range(1, 2))
        idle = census("at the start")
        started = time.monotonic()
        size = total // BATCHES
        for first in range(0, total, size):
            outcomes += batch(judge, range(first, first + size))
            counts.append(census(f"{first + size} submissions"))
    print(dict(outcomes), f"in {time.monotonic() - started:.0f} s", flush=True)
    found = leaks({**idle, "memory": counts[0]["memory"]}, counts[-1])
    return found + (["wrong verdicts"] if outcomes["wrong verdict"] else [])


if __name__ == "__main__":
    failures = main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
    sys.exit(f"Failed: {', '.join(failures)}" if failures else 0)
