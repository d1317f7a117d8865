"""How many fresh sandboxes a second: each is started, runs one step and is destroyed."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import interleave
from benchmarks.starts import FORKS_PANDAS, WITH_PANDAS
from benchmarks.steps import OUTPUT, STEP
from codeact import Sandbox

AT_ONCE, TURN = 4, 4


def rate(executor, code: str) -> float:
    def use_until(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            with Sandbox(executor) as box:
                assert box.run(code).stdout == OUTPUT
            count += 1
        return count

    time.sleep(1)  # Linux is still clearing away the last contender's namespaces
    started = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as threads:
        total = sum(threads.map(use_until, [started + TURN] * AT_ONCE))
    return total / (time.perf_counter() - started)


def main() -> None:
    contenders = {
        "bubblewrap": lambda: rate("bubblewrap", STEP),
        "container": lambda: rate("container", STEP),
        "bubblewrap, with pandas": lambda: rate(FORKS_PANDAS, WITH_PANDAS),
        "container, with pandas": lambda: rate("container", WITH_PANDAS),
    }
    medians = {name: statistics.median(taken) for name, taken in interleave(contenders, 5).items()}
    print(f"\n{f'Fresh sandboxes a second, {AT_ONCE} at a time':<44}{'median':>14}{'ratio':>9}")
    for name, median in medians.items():
        ratio = median / medians[name.replace("bubblewrap", "container")]
        print(f"  {name:<42}{median:>14.1f}{ratio:>9.1f}", flush=True)
