"""Pyodide beside DSPy's PythonInterpreter. Each is timed inside its own process."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.measure import interleave, report, timed
from benchmarks.steps import CALLS, OUTPUT, STEP, step
from codeact import Sandbox

PEERS = Path(sys.prefix) / "peers/bin/python"
TOOL_LOOP = f"for n in range({CALLS}): echo(n)\nprint('done')"


def sandbox() -> Sandbox:
    return Sandbox("pyodide", tools={"echo": lambda n: n})


def first_result() -> tuple[float, int]:
    started = time.perf_counter()
    with sandbox() as box:
        step(box)
        seconds = time.perf_counter() - started
        time.sleep(1)
        guest = box._lease.current.guest
        return seconds, sum(
            psutil.Process(p.pid).memory_info().rss for p in (guest.process, guest._switch)
        )


def main() -> None:
    command = [PEERS, "-P", Path(__file__).with_name("peer_dspy.py")]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as peer, sandbox() as box:

        def dspy(*request: str):
            print(json.dumps(request), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        def compare(ours, theirs, **options):
            return interleave({"codeact, Pyodide": ours, "DSPy": theirs}, **options)

        starts = compare(first_result, lambda: dspy("first", STEP, OUTPUT), rounds=7)
        for index, title, unit in ((0, "First result", "ms"), (1, "Resident memory", "MiB")):
            report(title, {name: [s[index] for s in taken] for name, taken in starts.items()}, unit)

        steps = compare(
            timed(lambda: step(box)), lambda: dspy("run", STEP, OUTPUT), rounds=10, turn=0.3
        )
        report("Later step, back to back", steps)
        calls = compare(
            lambda: timed(lambda: box.run(TOOL_LOOP))() / CALLS,
            lambda: dspy("run", TOOL_LOOP, "done\n") / CALLS,
            rounds=15,
        )
        report("Host tool call", calls)
