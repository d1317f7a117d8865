"""What idle sandboxes cost, at 10 and at 100, and whether a long run slows down."""

import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.measure import report, timed
from benchmarks.steps import STEP, step
from codeact import CodeAct, Sandbox
from codeact_harness.executors.container.engine import connect

IDLE, STEPS = 10, 200


def cgroup(pid: int) -> tuple[int, float]:
    """Bytes and processor seconds, from outside, so that asking wakes nothing."""
    rows = (line.split(":") for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    paths = {name: path for _, names, path in rows for name in names.split(",")}
    if "memory" not in paths:
        folder = Path(f"/sys/fs/cgroup{paths['']}")
        microseconds = int((folder / "cpu.stat").read_text().split()[1])
        return int((folder / "memory.current").read_text()), microseconds / 1e6
    cpu = Path(f"/sys/fs/cgroup/cpuacct{paths['cpuacct']}/cpuacct.usage")
    memory = Path(f"/sys/fs/cgroup/memory{paths['memory']}/memory.usage_in_bytes")
    return int(memory.read_text()), int(cpu.read_text()) / 1e9


def idle_costs(boxes: list[Sandbox], host_memory: int) -> None:
    with connect() as engine:
        names = [box._core.lifecycle.current.guest.name for box in boxes]
        pids = [engine.inspect_container(name)["State"]["Pid"] for name in names]
    time.sleep(2)
    before, host_before = [cgroup(pid) for pid in pids], time.process_time()
    time.sleep(IDLE)
    host = time.process_time() - host_before
    after, count = [cgroup(pid) for pid in pids], len(boxes)
    guests = sum(now[1] - then[1] for now, then in zip(after, before, strict=True))
    memory = statistics.median(size for size, _ in after) / 2**20
    ours = (psutil.Process().memory_info().rss - host_memory) / count / 2**20
    steps = []
    for box in boxes * (100 // count):
        time.sleep(0.05)
        steps.append(timed(lambda box=box: step(box))())
    print(
        f"  {count:>3} alive: {memory:.1f} MiB in the guest, {ours:.2f} on the host; idle, "
        f"{guests / count / IDLE:.4%} of a core in the guest, {host / count / IDLE:.4%} on the "
        f"host; a step, {statistics.median(steps) * 1e3:.2f} ms",
        flush=True,
    )


def many_sandboxes() -> None:
    print("\nEach sandbox, with its checkpoint")
    with Sandbox("container") as box:  # so that imports are not counted
        step(box)
    boxes, host_memory = [], psutil.Process().memory_info().rss
    with ThreadPoolExecutor(4) as threads, contextlib.ExitStack() as stack:
        stack.callback(lambda: list(threads.map(Sandbox.close, boxes)))
        for count in (10, 100):
            boxes += (new := [Sandbox("container") for _ in range(count - len(boxes))])
            list(threads.map(step, new))
            idle_costs(boxes, host_memory)


def long_run() -> None:
    """The model is scripted and takes 20 ms, which is left out."""
    asked, answered = [], []

    def model(messages) -> str:
        asked.append(time.perf_counter())
        time.sleep(0.02)
        answered.append(time.perf_counter())
        return f"```python\n{STEP if len(asked) <= STEPS else 'final_answer(1)'}\n```"

    CodeAct("-> answer", max_iters=STEPS + 1, lm=model, executor="container")()
    ours = [then - since for since, then in zip(answered, asked[1:], strict=False)]
    parts = {f"steps {n + 1} to {n + 50}": ours[n : n + 50] for n in range(0, STEPS, 50)}
    report("An agent's own time for a step", parts)


def main() -> None:
    many_sandboxes()
    long_run()
