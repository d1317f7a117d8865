"""Many sandboxes, some of them runaway, and then many steps in one. It fails on any leak."""

import gc
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from codeact import Policy, Sandbox
from codeact_harness.executors.container.engine import connect

SANDBOXES, AT_ONCE, STEPS = 1000, 50, 100_000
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
MEMORY_SLACK = 24 << 20

names: set[str] = set()


def use(number: int) -> str:
    with Sandbox("container", tools={"echo": lambda n: n}, policy=POLICY) as box:
        outcome = "ordinary"
        if number % 10 == 0:
            names.add(box._lease.current.guest.name)
            code, expected = RUNAWAYS[number // 10 % len(RUNAWAYS)]
            box.run("work = 1")
            result = box.run(code)
            assert result.status in (expected, "timeout"), result
            outcome = f"{result.status}, {result.state}"
        if (after := box.run("echo(n)", {"n": number})).value != number:
            print(f"sandbox {number} ({outcome}) then gave {after}", flush=True)
            outcome = WRONG
        names.add(box._lease.current.guest.name)
        return outcome


def census(label: str) -> dict[str, int]:
    gc.collect()
    time.sleep(2)
    host = psutil.Process()
    with connect() as engine:
        existing = {
            name[1:] for container in engine.containers(all=True) for name in container["Names"]
        }
    counts = {
        "containers": len(existing & names),
        "processes": len(host.children(recursive=True)),
        "threads": threading.active_count(),
        "descriptors": host.num_fds(),
        "files": len(os.listdir(tempfile.gettempdir())),
    }
    memory = host.memory_info().rss
    print(f"{label:<24}", counts, f"{memory / 2**20:.1f} MiB", flush=True)
    return {**counts, "memory": memory}


def leaks(before: dict[str, int], after: dict[str, int]) -> list[str]:
    return [
        name for name in before if after[name] > before[name] + MEMORY_SLACK * (name == "memory")
    ]


def batch(numbers: range) -> Counter[str]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return Counter(pool.map(use, numbers))


def main() -> list[str]:
    use(1)
    idle, started = census("at the start"), time.monotonic()
    outcomes = batch(range(SANDBOXES // 5))
    warm = census(f"{SANDBOXES // 5} sandboxes")
    outcomes += batch(range(SANDBOXES // 5, SANDBOXES))
    found = leaks({**idle, "memory": warm["memory"]}, census(f"{SANDBOXES} sandboxes"))
    found += [WRONG] if outcomes[WRONG] else []
    print(dict(outcomes), f"in {time.monotonic() - started:.0f} s", flush=True)

    started = time.monotonic()
    with Sandbox("container") as box:
        for number in range(STEPS):
            assert box.run("print(n); n", {"n": number}).value == number
            if number == STEPS // 10:
                warm = census(f"{number} steps")
        found += leaks(warm, census(f"{STEPS} steps"))
    print(f"in {time.monotonic() - started:.0f} s")
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        leaked = main()
    sys.exit(f"Failed: {', '.join(leaked)}" if leaked else 0)
