"""The server on loopback and bubblewrap, against the same work in this process."""

import asyncio
import os
import statistics
import time
from unittest import mock

import psutil

from benchmarks.judge import AT_ONCE, PLAIN, ROUNDS, cases, rate
from benchmarks.measure import interleave, report, timed
from benchmarks.starts import FORKS_PANDAS
from codeact import Judge, Sandbox
from tests.support.e2b import sdk_variables
from tests.support.server import Served

LIVE = 1000
PAUSE = 0.05
SUM = "import pandas; int(pandas.Series([1, 2]).sum())"


def paced(work):
    def measure() -> float:
        time.sleep(PAUSE)
        return timed(work)()

    return measure


def steps(served: Served) -> None:
    def echo(value: int) -> int:
        return value

    remote = served.remote()
    with Sandbox("bubblewrap", tools=[echo]) as here, Sandbox(remote, tools=[echo]) as there:
        boxes = {"local": here, "remote": there}
        works = {name: lambda box=box: box.run("x = 1") for name, box in boxes.items()}
        back_to_back = {name: timed(work) for name, work in works.items()}
        report("A step, back to back", interleave(back_to_back, rounds=10, turn=0.3))
        apart = {name: paced(work) for name, work in works.items()}
        report("A step, 50 ms apart", interleave(apart, rounds=10, turn=0.5))
        code = "for n in range(100): echo(n)"
        calls = {name: timed(lambda box=box: box.run(code)) for name, box in boxes.items()}
        report("100 tool calls", interleave(calls, rounds=10))
        data = bytes(100 << 20)

        def both_ways(box: Sandbox) -> None:
            box.put("large", data)
            box.get("large")

        files = {name: timed(lambda box=box: both_ways(box)) for name, box in boxes.items()}
        report("100 MiB, in and out", interleave(files, rounds=3))

    def first_result(executor):
        box = Sandbox(executor)
        try:
            return timed(lambda: box.run("1"))()
        finally:
            box.close()
            time.sleep(0.02)

    firsts = {"local": lambda: first_result("bubblewrap"), "remote": lambda: first_result(remote)}
    report("First result", interleave(firsts, rounds=10, turn=0.3))


def programs(served: Served) -> None:
    """As in verl, each request has a new connection. Its client shares the same cores."""
    judge = Judge("bubblewrap", concurrency=AT_ONCE)
    (case,) = cases(1)

    def judged() -> None:
        assert judge(PLAIN, [case]).passed

    def posted() -> None:
        reply = served.post(PLAIN, stdin=case.stdin, memory_limit_MB=1024).json()
        assert reply["run_result"]["stdout"] == case.expected

    taken = interleave({"judge": lambda: rate(judged), "server": lambda: rate(posted)}, ROUNDS)
    local, remote = (statistics.median(samples) for samples in taken.values())
    print(f"\nPrograms a second, {AT_ONCE} at a time: the judge {local:.1f}, ", end="")
    print(f"/run_code {remote:.1f}, ratio {remote / local:.2f}", flush=True)


def through_e2bs_sdk() -> None:
    """The client is the SDK, in this process."""
    from e2b_code_interpreter import Sandbox as E2bSandbox

    settings = 'version = 1\n[templates.code-interpreter-v1]\nexecutor = { preload = ["pandas"] }'

    def first_result(start, run, end) -> float:
        began = time.perf_counter()
        box = start()
        assert run(box) == "3"
        seconds = time.perf_counter() - began
        end(box)
        time.sleep(PAUSE)
        return seconds

    def local() -> float:
        return first_result(
            lambda: Sandbox(FORKS_PANDAS), lambda box: box.run(SUM).text, Sandbox.close
        )

    def through_sdk() -> float:
        return first_result(E2bSandbox.create, lambda box: box.run_code(SUM).text, E2bSandbox.kill)

    with Served(settings=settings) as served, mock.patch.dict(os.environ, sdk_variables(served)):
        firsts = {"local": local, "E2B's SDK": through_sdk}
        report("First result, with pandas preloaded", interleave(firsts, rounds=10, turn=0.5))


async def crowd(served: Served) -> None:
    remote = served.remote()
    server = psutil.Process(served.process.pid)
    boxes = [Sandbox(remote) for _ in range(LIVE)]
    began = time.perf_counter()
    try:
        await asyncio.gather(*(box.arun(f"own = {n}") for n, box in enumerate(boxes)))
        seconds = time.perf_counter() - began
        results = await asyncio.gather(*(box.arun("own") for box in boxes))
        assert [result.value for result in results] == list(range(LIVE))
        listed = await asyncio.to_thread(remote.live_sandboxes)
        server.cpu_percent()
        await asyncio.sleep(15)
        print(
            f"\n{len(listed)} live sandboxes, started in {seconds:.0f} s, each of "
            f"{statistics.median(one.memory for one in listed) / 2**20:.0f} MiB. At rest the "
            f"server has {server.memory_info().rss >> 20} MiB, {server.num_threads()} threads, "
            f"{server.num_fds()} descriptors and {server.cpu_percent():.0f}% of a core."
        )
        await asyncio.to_thread(step_in_a_crowd, boxes[0])
    finally:
        await asyncio.gather(*(box.__aexit__() for box in boxes))


def step_in_a_crowd(there: Sandbox) -> None:
    with Sandbox("bubblewrap") as here:
        works = {"local": paced(lambda: here.run("1")), "remote": paced(lambda: there.run("1"))}
        report(f"A step, 50 ms apart, among {LIVE}", interleave(works, rounds=10, turn=0.5))


def main() -> None:
    with Served() as served:
        steps(served)
        programs(served)
        asyncio.run(crowd(served))
    through_e2bs_sdk()
