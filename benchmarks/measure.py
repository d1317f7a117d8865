"""Times contenders in turn, so that a noisy machine slows them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

Work = Callable[[], object]

REPORTED: dict[str, Mapping[str, list[float]]] = {}


def timed(work: Work) -> Callable[[], float]:
    def measure() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return measure


def interleave(
    contenders: Mapping[str, Callable[[], float]], rounds: int, turn: float = 0
) -> dict[str, list[float]]:
    """Sample each contender for `turn` seconds a round, or once. The first round warms up."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds + 1):
        for name, measure in contenders.items():
            ends, taken = time.perf_counter() + turn, [measure()]
            while time.perf_counter() < ends:
                taken.append(measure())
            samples[name] += taken if number else []
    return samples


def report(title: str, samples: Mapping[str, list[float]], unit: str = "ms") -> None:
    """Print a table. Each ratio is a contender's median over that of the first."""
    REPORTED[title] = samples
    scale = {"ms": 1e3, "KiB": 2**-10, "MiB": 2**-20}[unit]
    ours = statistics.median(next(iter(samples.values())))
    print(f"\n{title:<44}{'median':>14}{'p99':>14}{'ratio':>9}{'n':>7}")
    for name, values in samples.items():
        median, p99 = statistics.median(values), sorted(values)[int(len(values) * 0.99)]
        figures = "".join(f"{value * scale:>10.2f} {unit:<3}" for value in (median, p99))
        print(f"  {name:<42}{figures}{median / ours:>9.2f}{len(values):>7}", flush=True)
