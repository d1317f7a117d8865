"""Runs in the peers' environment, and times one peer inside its own process when asked to."""

import contextlib
import importlib
import json
import sys
import time

import psutil

name, image = sys.argv[1:]
started = importlib.import_module(f"with_{name}").started


def step(run, code: str, output: str) -> float:
    began = time.perf_counter()
    result = run(code)
    seconds = time.perf_counter() - began
    assert result == output, result
    return seconds


def first_result(code: str, output: str, settle: float) -> tuple[float, int]:
    """Also the resident memory of the processes that it started, once they have settled."""
    began, before = time.perf_counter(), set(psutil.Process().children())
    with started(image) as run:
        step(run, code, output)
        seconds = time.perf_counter() - began
        time.sleep(settle)
        return seconds, sum(p.memory_info().rss for p in set(psutil.Process().children()) - before)


with contextlib.ExitStack() as stack:
    warm = None
    for line in sys.stdin:
        action, *arguments = json.loads(line)
        if action == "step":
            warm = warm or stack.enter_context(started(image))
        answer = step(warm, *arguments) if action == "step" else first_result(*arguments)
        print(json.dumps(answer), flush=True)
