"""Pyodide beside DSPy's PythonInterpreter. Each is timed inside its own process."""

import time

import psutil

from benchmarks.measure import interleave, report, timed
from benchmarks.peers import Peer
from benchmarks.steps import CALLS, OUTPUT, STEP, TOOL_LOOP, step
from codeact import Sandbox


def sandbox() -> Sandbox:
    return Sandbox("pyodide", tools={"echo": lambda n: n})


def first_result() -> tuple[float, int]:
    started = time.perf_counter()
    with sandbox() as box:
        step(box)
        seconds = time.perf_counter() - started
        time.sleep(1)
        guest = box._core.lifecycle.current.guest
        return seconds, sum(
            psutil.Process(p.pid).memory_info().rss for p in (guest.process, guest._host_watcher)
        )


def main() -> None:
    with Peer("dspy") as dspy, sandbox() as box:

        def compare(ours, theirs, **options):
            return interleave({"codeact, Pyodide": ours, "DSPy": theirs}, **options)

        starts = compare(first_result, lambda: dspy.first_result(STEP, OUTPUT, 1), rounds=7)
        for index, title, unit in (
            (0, "Pyodide: first result", "ms"),
            (1, "Pyodide: resident memory", "MiB"),
        ):
            report(title, {name: [s[index] for s in taken] for name, taken in starts.items()}, unit)

        steps = compare(
            timed(lambda: step(box)), lambda: dspy.step(STEP, OUTPUT), rounds=10, turn=0.3
        )
        report("Pyodide: later step", steps)
        calls = compare(
            lambda: timed(lambda: box.run(TOOL_LOOP))() / CALLS,
            lambda: dspy.step(TOOL_LOOP, "done\n") / CALLS,
            rounds=15,
        )
        report("Pyodide: host tool call", calls)
