"""What `%time` and `%timeit` measure and print."""

import os
import re
import time
from types import SimpleNamespace
from typing import Any, Self

_OPTIONS = re.compile(r"(?:-(?:[nrp]\s*\d+|[oqtc]+)(?:\s+|$))*")


class Timer:
    def __init__(self) -> None:
        self._wall = time.perf_counter()
        self._cpu = time.process_time()
        self._system = os.times()[1]

    def stop(self, value: Any = None) -> Any:
        wall = time.perf_counter() - self._wall
        total = time.process_time() - self._cpu
        system = min(total, os.times()[1] - self._system)
        times = map(_duration, (total - system, system, total, wall))
        print("CPU times: user {}, sys: {}, total: {}\nWall time: {}".format(*times))
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def time_it(arguments: str, body: str | None, names: dict[str, Any]) -> Any:
    """With a cell's body, the rest of the first line is the set-up."""
    import statistics
    import timeit

    options = next(_OPTIONS.finditer(arguments))[0]
    counts = {flag: int(count) for flag, count in re.findall(r"-([nr])\s*(\d+)", options)}
    code = arguments[len(options) :]
    setup = "pass"
    if body is not None:
        code, setup = body, code or setup
    timer = timeit.Timer(code, setup, globals=names)
    loops = counts.get("n") or timer.autorange()[0]
    runs = counts.get("r") or 7
    timings = [total / loops for total in timer.repeat(runs, loops)]
    average = statistics.fmean(timings)
    stdev = statistics.pstdev(timings)
    if "q" not in options:
        print(
            f"{_duration(average)} ± {_duration(stdev)} per loop (mean ± std. dev. of {runs} "
            f"run{'s' if runs > 1 else ''}, {loops:,} loop{'s' if loops > 1 else ''} each)"
        )
    found = {"average": average, "stdev": stdev, "best": min(timings), "worst": max(timings)}
    result = SimpleNamespace(**found, timings=timings, loops=loops, repeat=runs)
    return result if "o" in options else None


def _duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3), ("μs", 1e6)):
        if seconds * scale >= 1:
            return f"{float(f'{seconds * scale:.3g}'):g} {unit}"
    return f"{float(f'{seconds * 1e9:.3g}'):g} ns"
