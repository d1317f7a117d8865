"""Many sandboxes, some of them runaway, and then many steps in one. It fails on any leak.

`python -m benchmarks.soak EXECUTOR`
"""

import functools
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.leaks import census, leaks
from codeact import Policy, Sandbox

# How many sandboxes, and one in how many is a runaway.
SANDBOXES = {"bubblewrap": (20_000, 40), "container": (1000, 10)}
BATCHES, AT_ONCE, STEPS = 5, 50, 100_000
RUNAWAYS = [
    ("while 1: pass", "timeout"),
    ("sum(range(10**12))", "timeout"),
    ("while 1: print('x' * 10**6)", "timeout"),
    ("import os\nwhile 1:\n  try: os.fork()\n  except OSError: pass", "timeout"),
    ("a = []\nwhile 1: a.append(b'x' * 2**20)", "out_of_memory"),
]
# The machine is oversubscribed 25 times, so a runaway may reach its deadline before its memory.
POLICY = Policy(timeout=5, memory="128m")
WRONG = "wrong result"
# It fails if an earlier sandbox's file is there.
CHECK = "open('mine', 'x').close(); echo(n)"


def use(executor: str, number: int) -> str:
    every = SANDBOXES[executor][1]
    with Sandbox(executor, tools={"echo": lambda n: n}, policy=POLICY) as box:
        outcome = "ordinary"
        if number % every == 0:
            code, expected = RUNAWAYS[number // every % len(RUNAWAYS)]
            box.run("work = 1")
            result = box.run(code)
            assert result.status in (expected, "timeout"), result
            outcome = f"{result.status}, {result.state}"
        if (after := box.run(CHECK, {"n": number})).value != number:
            print(f"sandbox {number} ({outcome}) then gave {after}", flush=True)
            outcome = WRONG
        return outcome


def batch(executor: str, numbers: range) -> Counter[str]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return Counter(pool.map(functools.partial(use, executor), numbers))


def sandboxes(executor: str) -> list[str]:
    use(executor, 1)
    total = SANDBOXES[executor][0]
    idle, started = census("at the start"), time.monotonic()
    outcomes, counts = Counter[str](), []
    for first in range(0, total, size := total // BATCHES):
        outcomes += batch(executor, range(first, first + size))
        counts.append(census(f"{first + size} sandboxes"))
    print(dict(outcomes), f"in {time.monotonic() - started:.0f} s", flush=True)
    found = leaks({**idle, "memory": counts[0]["memory"]}, counts[-1])
    return found + ([WRONG] if outcomes[WRONG] else [])


def steps(executor: str) -> list[str]:
    counts, started = [], time.monotonic()
    with Sandbox(executor) as box:
        for number in range(1, STEPS + 1):
            result = box.run("print(n); n", {"n": number})
            assert (result.value, result.stdout) == (number, f"{number}\n"), result
            if number % (STEPS // 5) == 0:
                counts.append(census(f"{number} steps"))
    print(f"in {time.monotonic() - started:.0f} s", flush=True)
    return leaks(counts[0], counts[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        print(f"== {sys.argv[1]}", flush=True)
        leaked = sandboxes(sys.argv[1]) + steps(sys.argv[1])
    sys.exit(f"Failed: {', '.join(leaked)}" if leaked else 0)
