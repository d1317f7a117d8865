"""From the kill of a runaway step to the next step's result, with a 100 MB frame held."""

import time

from benchmarks.measure import report
from codeact import Sandbox
from codeact_harness.sandbox.operation import INTERRUPT_GRACE

ROUNDS, TIMEOUT = 20, 0.5
SET_UP = (
    "import ctypes, os, time, numpy, pandas; frame = pandas.DataFrame(numpy.ones((1_250_000, 10)))"
)
STAMP = "print(time.time())"

# A step that dies by itself prints the time until it does. The host kills the others.
RUNAWAYS = {
    "os._exit": f"{STAMP}; os._exit(1)",
    "segfault": f"{STAMP}; ctypes.string_at(0)",
    "out of memory": f"a = []\nwhile 1: a.append(b'x' * 2**20); {STAMP}",
    "loop in C": "sum(range(10**12))",
    "process explosion": (
        "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        "while 1:\n  try: os.fork()\n  except OSError: sum(range(10**12))"
    ),
}


def recover(box: Sandbox, code: str) -> float:
    started = time.time()
    result = box.run(f"frame.iloc[0, 0] = 0\n{code}", timeout=None if STAMP in code else TIMEOUT)
    assert result.state == "rolled_back", result
    assert box.run("float(frame.iloc[0, 0]), len(frame)").value == (1, 1_250_000)
    ready = time.time()
    if result.status == "timeout":
        return ready - (started + TIMEOUT + INTERRUPT_GRACE)
    return ready - float(result.stdout.split()[-1])


def main() -> None:
    samples = {}
    for name, code in RUNAWAYS.items():
        with Sandbox("container") as box:
            assert box.run(SET_UP).status == "ok"
            samples[name] = [recover(box, code) for _ in range(ROUNDS)]
    report("Ready again after the kill", samples)
