"""What the shared event loop costs: many sandboxes, many waiting tasks, and a noisy neighbour."""

import asyncio
import contextlib
import functools
import gc
import multiprocessing
import resource
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import psutil

from benchmarks.measure import interleave, report, timed
from benchmarks.steps import STEP, after_a_pause, step
from codeact import CodeAct, Policy, Pool, Sandbox, Tool

ALIVE = {"bubblewrap": 1000, "container": 100}
WAITING = 10_000
# Tasks that are made in one turn of the loop, as by a server that reads requests as they come.
IN_A_TURN = 100
FLOOD = "import sys\nwhile 1: sys.stdout.write('x' * 65536)"


@contextlib.contextmanager
def most_threads() -> Iterator[list[int]]:
    """Counts those of libraries too, but not the one that does the counting."""
    most = [0]
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(0.02):
            most[0] = max(most[0], psutil.Process().num_threads() - 1)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield most
    finally:
        is_over.set()
        watcher.join()


def threads_at_rest() -> int:
    time.sleep(2)
    return psutil.Process().num_threads()


def paced_steps(boxes: list[Sandbox]) -> list[float]:
    return [after_a_pause(timed(functools.partial(step, box))) for box in boxes]


async def all_of(work: Callable[[Sandbox], Awaitable[object]], boxes: list[Sandbox]) -> None:
    await asyncio.gather(*map(work, boxes))


def many_alive(executor: str) -> None:
    count = ALIVE[executor]
    with Sandbox(executor) as first:
        alone = paced_steps([first] * 60)[10:]
        others = [Sandbox(executor) for _ in range(count - 1)]
        with most_threads() as most:
            started = time.perf_counter()
            asyncio.run(all_of(lambda box: box.arun(STEP), others))
            seconds = time.perf_counter() - started
        at_rest = threads_at_rest()
        crowded = paced_steps([first] * 100)
        in_turn = paced_steps(others[:99])
        asyncio.run(all_of(lambda box: box.__aexit__(), others))
        time.sleep(2)
        alone += paced_steps([first] * 50)
    samples = {"1 alive": alone, f"{count} alive": crowded, "the same, each in turn": in_turn}
    report(f"A step on {executor}, 50 ms apart", samples)
    print(f"  Threads: {at_rest} at rest, and {most[0]} while all started, in {seconds:.1f} s")


class CollectorWatch:
    """How long Python's garbage collector has run, on any thread."""

    def __init__(self) -> None:
        self._ended = 0.0
        self._started: float | None = None
        gc.callbacks.append(self._note)

    @property
    def seconds(self) -> float:
        return self._ended + (time.perf_counter() - self._started if self._started else 0)

    def _note(self, phase: str, _: object) -> None:
        self._ended = self.seconds
        self._started = time.perf_counter() if phase == "start" else None


async def wait_in_crowd(name: str, wait: Callable[[], Awaitable[object]], are_waiting, in_a_turn):
    """Print the longest gap in a 1 ms ticker, from the first task until all wait."""

    async def arrive() -> None:
        for _ in range(WAITING // in_a_turn):
            tasks.extend(asyncio.create_task(wait()) for _ in range(in_a_turn))
            await asyncio.sleep(0.001)

    async def longest_gap(is_over: Callable[[], bool]) -> tuple[float, float]:
        """With Python's garbage collections, and without."""
        whole = 0.0
        own = 0.0
        while not is_over():
            before = time.perf_counter()
            collected = collector.seconds
            await asyncio.sleep(0.001)
            gap = time.perf_counter() - before
            whole = max(whole, gap)
            own = max(own, gap - (collector.seconds - collected))
        return whole, own

    collector = CollectorWatch()
    tasks: list[asyncio.Task] = []
    started = time.perf_counter()
    with most_threads() as most:
        arriving = asyncio.create_task(arrive())
        on_arrival, own = await longest_gap(lambda: arriving.done() and are_waiting() >= WAITING)
    seconds = time.perf_counter() - started
    settled = time.perf_counter() + 3
    while_waiting, _ = await longest_gap(lambda: time.perf_counter() > settled)
    threads = psutil.Process().num_threads()
    print(
        f"  {name:<26}{in_a_turn:>10}{on_arrival * 1e3:>9.0f} ms{own * 1e3:>9.0f} ms"
        f"{while_waiting * 1e3:>9.0f} ms{most[0]:>9}{threads:>9}{seconds:>8.1f} s",
        flush=True,
    )
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def wait_for(what: str, in_a_turn: int) -> None:
    async def model(messages=None) -> None:
        asked.append(None)
        await asyncio.get_running_loop().create_future()

    async def sandbox() -> None:
        async with Sandbox(pool):
            pass

    asked = []
    async with Pool("bubblewrap", 1, max_alive=1) as pool, Sandbox(pool):
        agent = CodeAct(lm=model, executor=pool)
        wait, are_waiting = {
            "nothing of ours": (model, asked.__len__),
            "a pool": (sandbox, pool._scheduler._queue.__len__),
            "a model and a pool": (functools.partial(agent.acall, question="?"), asked.__len__),
        }[what]
        await wait_in_crowd(what, wait, are_waiting, in_a_turn)


def many_waiting(what: str, in_a_turn: int) -> None:
    asyncio.run(wait_for(what, in_a_turn))


def beside_a_neighbour() -> None:
    large = bytes(200 << 20)
    roomy = Policy(memory="1g", disk="512m", timeout=1)
    with (
        Sandbox("bubblewrap") as quiet,
        Sandbox("bubblewrap", policy=roomy) as noisy,
        tempfile.TemporaryDirectory() as folder,
    ):
        noisy.put("large", large)
        noises = {
            "an idle neighbour": lambda: time.sleep(0.1),
            "one that computes": lambda: noisy.run("while 1: pass"),
            "one that floods its output": lambda: noisy.run(FLOOD),
            "one that sends 200 MB": lambda: noisy.get("large", f"{folder}/large"),
            "one that is sent 200 MB": lambda: noisy.run("del data", {"data": large}, timeout=30),
        }
        steps = {name: [] for name in noises}
        overruns = {}
        for _ in range(3):
            for name, noise in noises.items():
                with repeating(noise):
                    steps[name] += paced_steps([quiet] * 60)
                    late = timed(lambda: quiet.run("import time; time.sleep(9)", timeout=0.5))()
                overruns[name] = max(overruns.get(name, 0), late - 0.5)
    report("A quiet sandbox's step, beside", steps)
    print(f"  Its deadline was passed by {max(overruns.values()) * 1e3:.0f} ms at most")


@contextlib.contextmanager
def repeating(work: Callable[[], object]) -> Iterator[None]:
    def repeat() -> None:
        while not is_over.is_set():
            work()

    is_over = threading.Event()
    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def approvals(count: int) -> float:
    """The host's processor time for each, when all wait at once."""

    async def approve(name, arguments) -> bool:
        await all_asked.wait()
        return True

    all_asked = asyncio.Barrier(count)
    tool = Tool(lambda n: n, "act", approve=approve, max_concurrency=count)
    code = f"import asyncio\nawait asyncio.gather(*(act(n) for n in range({count})))"
    with Sandbox("bubblewrap", tools=[tool]) as box:
        before = time.process_time()
        assert box.run(code).status == "ok"
        return (time.process_time() - before) / count


def in_new_process(work: Callable[..., None], *arguments: object) -> None:
    """So that the threads and the garbage of what came before do not count."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(work, *arguments).result()


def main() -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    for executor in ALIVE:
        in_new_process(many_alive, executor)

    title = f"{WAITING} tasks wait for"
    stalls = f"{'stall':>12}{'without gc':>12}{'later':>12}"
    print(f"\n{title:<28}{'in a turn':>10}{stalls}{'threads':>9}{'later':>9}")
    for in_a_turn in (IN_A_TURN, WAITING):
        for what in ("nothing of ours", "a pool", "a model and a pool"):
            in_new_process(many_waiting, what, in_a_turn)

    beside_a_neighbour()
    waiting = {f"among {count}": functools.partial(approvals, count) for count in (10, 500)}
    report("An approval's cost to the host", interleave(waiting, rounds=5))
