"""The judge on bubblewrap, against bare subprocesses that have no isolation at all."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import interleave, report, timed
from codeact import Bubblewrap, Case, Judge, Sandbox
from codeact_harness.executors.bubblewrap import interpreter

AT_ONCE = 2 * (os.cpu_count() or 1)
TURN, ROUNDS = 2, 5
PLAIN = "print(sum(map(int, input().split())))"
WITH_NUMPY = "import numpy\nprint(numpy.array(input().split(), dtype=int).sum())"


def cases(count: int) -> list[Case]:
    return [Case(stdin=f"{n} 1 2\n", expected=f"{n + 3}\n") for n in range(count)]


def rate(work: Callable[[], object]) -> float:
    def work_until(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            work()
            count += 1
        return count

    time.sleep(0.5)  # Linux is still clearing away the last contender's namespaces.
    started = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as threads:
        total = sum(threads.map(work_until, [started + TURN] * AT_ONCE))
    return total / (time.perf_counter() - started)


def quickest_python(folder: Path) -> Path:
    """It has numpy, and none of the hooks that would slow each start in this environment."""
    import numpy

    subprocess.run([interpreter.EXECUTABLE, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "numpy.pth").write_text(str(Path(numpy.__file__).parents[1]))
    return folder / "bin" / "python"


def compare(python: Path, executor: Bubblewrap, source: str, count: int) -> tuple[float, float]:
    judge = Judge(executor, concurrency=AT_ONCE)
    given = cases(count)
    env = {"OPENBLAS_NUM_THREADS": "1", "LANG": "C.UTF-8"}

    def judged() -> None:
        assert judge(source, given).passed

    def bare() -> None:
        with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
            file.write(source)
            file.flush()
            for case in given:
                command = [python, file.name]
                done = subprocess.run(
                    command, input=case.stdin, env=env, capture_output=True, text=True
                )
                assert done.stdout == case.expected

    taken = interleave({"judge": lambda: rate(judged), "bare": lambda: rate(bare)}, ROUNDS)
    return statistics.median(taken["judge"]), statistics.median(taken["bare"])


def first_use(use: Callable[[Sandbox], object]) -> Callable[[], float]:
    def measure() -> float:
        box = Sandbox("bubblewrap")
        try:
            return timed(lambda: use(box))()
        finally:
            box.close()
            time.sleep(0.02)

    return measure


def main() -> None:
    jobs = {
        "ten cases": (Bubblewrap(), PLAIN, 10),
        "ten cases, with numpy preloaded": (Bubblewrap(preload=["numpy"]), WITH_NUMPY, 10),
        "one case": (Bubblewrap(), PLAIN, 1),
    }
    print(
        f"\n{f'Submissions a second, {AT_ONCE} at a time':<44}{'judge':>14}{'bare':>14}{'ratio':>9}"
    )
    with tempfile.TemporaryDirectory() as folder:
        python = quickest_python(Path(folder))
        for name, job in jobs.items():
            ours, bare = compare(python, *job)
            print(f"  {name:<42}{ours:>14.1f}{bare:>14.1f}{ours / bare:>9.2f}", flush=True)
    contenders = {
        "and a step": first_use(lambda box: box.run("pass")),
        'and exec(["true"])': first_use(lambda box: box.exec(["true"])),
    }
    report("A fresh sandbox on bubblewrap", interleave(contenders, rounds=10, turn=0.3))
