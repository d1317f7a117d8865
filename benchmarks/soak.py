"""Many sandboxes, some of them runaway, and then many steps in one. It fails on any leak."""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.leaks import census, leaks
from codeact import Policy, Sandbox

SANDBOXES, BATCH, AT_ONCE, STEPS = 1000, 200, 50, 100_000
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


def use(number: int) -> str:
    with Sandbox("container", tools={"echo": lambda n: n}, policy=POLICY) as box:
        outcome = "ordinary"
        if number % 10 == 0:
            code, expected = RUNAWAYS[number // 10 % len(RUNAWAYS)]
            box.run("work = 1")
            result = box.run(code)
            assert result.status in (expected, "timeout"), result
            outcome = f"{result.status}, {result.state}"
        if (after := box.run("echo(n)", {"n": number})).value != number:
            print(f"sandbox {number} ({outcome}) then gave {after}", flush=True)
            outcome = WRONG
        return outcome


def batch(numbers: range) -> Counter[str]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return Counter(pool.map(use, numbers))


def sandboxes() -> list[str]:
    use(1)
    idle, started = census("at the start"), time.monotonic()
    outcomes, counts = Counter[str](), []
    for first in range(0, SANDBOXES, BATCH):
        outcomes += batch(range(first, first + BATCH))
        counts.append(census(f"{first + BATCH} sandboxes"))
    print(dict(outcomes), f"in {time.monotonic() - started:.0f} s", flush=True)
    found = leaks({**idle, "memory": counts[0]["memory"]}, counts[-1])
    return found + ([WRONG] if outcomes[WRONG] else [])


def steps() -> list[str]:
    counts, started = [], time.monotonic()
    with Sandbox("container") as box:
        for number in range(1, STEPS + 1):
            result = box.run("print(n); n", {"n": number})
            assert (result.value, result.stdout) == (number, f"{number}\n"), result
            if number % (STEPS // 5) == 0:
                counts.append(census(f"{number} steps"))
    print(f"in {time.monotonic() - started:.0f} s", flush=True)
    return leaks(counts[0], counts[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        leaked = sandboxes() + steps()
    sys.exit(f"Failed: {', '.join(leaked)}" if leaked else 0)
