"""Tools can be awaited, each call is made once, and a failed step says which were."""

import asyncio
import threading
import time

import pytest

from codeact import Sandbox, Tool

pytestmark = pytest.mark.any_linux

calls = []
pair = threading.Barrier(2, timeout=10)


def meet(n: int) -> int:
    """It returns only while another call is under way."""
    calls.append(n)
    pair.wait()
    return n * 10


def refund(n: int, seconds: float = 0):
    calls.append(n)
    time.sleep(seconds)
    if n < 0:
        raise LookupError("no such order")
    return {"id": n}


async def stall():
    await asyncio.sleep(60)


TOOLS = [meet, refund, stall, Tool(lambda title: title, "create_task")]


@pytest.fixture
def box(executor, shared_sandboxes):
    box = shared_sandboxes.setdefault((executor, "fan-out"), Sandbox(executor, tools=TOOLS))
    box.run("import asyncio, functools")
    calls.clear()
    pair.reset()
    return box


TOGETHER = """
await asyncio.gather(meet(1), meet(n=2))
await asyncio.gather(*[meet(n) for n in (1, 2)])
await asyncio.gather(*(meet(n) for n in (1, 2)), return_exceptions=True)
await asyncio.gather(*map(meet, (1, 2)))
await asyncio.gather(functools.partial(meet, 1)(), {'f': meet}['f'](2))
from asyncio import gather as both; await both(meet(1), meet(2))
jobs = [meet(n) for n in (1, 2)]; len(jobs); jobs = await asyncio.gather(*jobs); jobs
jobs = []|for n in 1, 2: jobs.append(meet(n))|await asyncio.gather(*jobs[:2])
jobs = {n: meet(n) for n in (1, 2)}; await asyncio.gather(*jobs.values())
a, b = meet(1), meet(2); await asyncio.gather(a, b)
async def one(n): return await meet(n)|await asyncio.gather(one(1), one(2))
async def main(): return await asyncio.gather(meet(1), meet(2))|asyncio.run(main())
task = asyncio.create_task(meet(1)); second = await meet(2); [await task, second]
task = asyncio.create_task(meet(1)); await asyncio.sleep(0); second = meet(2); [await task, second]
sorted([await one for one in asyncio.as_completed([meet(1), meet(2)])])
async with asyncio.TaskGroup() as g: ts = [g.create_task(meet(n)) for n in (1, 2)]|[t.result() for t in ts]
await asyncio.gather(*[asyncio.wait_for(meet(n), 9) for n in (1, 2)])
jobs = []|for n in 1, 2: job = meet(n); jobs.append(job)|await asyncio.gather(*jobs) if jobs else 0
async def capped(job): return await job|await asyncio.gather(*[capped(meet(n)) for n in (1, 2)])
%time found = await asyncio.gather(meet(1), meet(2))|found
"""  # noqa: E501


def test_awaited_calls_are_made_at_the_same_time_and_once(box):
    for code in TOGETHER.strip().splitlines():
        result = box.run(code.replace("|", "\n"))
        assert (result.error, result.value, sorted(calls)) == (None, [10, 20], [1, 2]), code
        assert not (result.stderr or result.notes), code
        calls.clear()


ONCE = """
[refund(1), await refund(2)]
def via(n): return refund(n)|await asyncio.gather(via(1), via(2))
def via(n): return refund(n)|[await via(1), await via(2)]
def via(n): return {'id': refund(n)['id']}|await asyncio.gather(*(via(n) for n in (1, 2)))
r = refund(1)|if 0: await r|[{'id': 1}, refund(2)]
r = refund(1); len(r); [await r, refund(2)]
rs = [refund(n) for n in (1, 2)]; assert rs[0]['id']; await asyncio.gather(*rs)
r = first = refund(1); r = refund(2); [first, await r]
r = refund(1); r = refund(2); [{'id': 1}, await r]
for n in 1, 2: r = refund(n)|[{'id': 1}, await r]
r = refund(1)|async def f(r): return await r|[{'id': 1}, await f(refund(2))]
[await create_task(refund(1)), create_task(refund(2))]
async def gather(*values): return list(values)|await gather(refund(1), refund(2))
[asyncio.run(refund(1)), asyncio.new_event_loop().run_until_complete(refund(2))]
"""


def test_however_it_is_written_each_call_is_made_once(box):
    for code in ONCE.strip().splitlines():
        result = box.run(code.replace("|", "\n"))
        assert (result.error, result.value, calls) == (None, [{"id": 1}, {"id": 2}], [1, 2]), code
        calls.clear()


def test_other_awaits_are_as_python_has_them(box):
    for code in ("await 5", "await len('abc')", "await asyncio.gather([])"):
        assert box.run(code).error.type == "TypeError"
    trace = box.run("x = 1 + await refund(-1)").error.traceback
    assert trace.count("File ") == 1 and "x = 1 + await refund(-1)" in trace
    assert (
        "'refund' was never awaited"
        in box.run("rs = [refund(1)]\nif 0: await asyncio.gather(*rs)\nrs = 0").stderr
    )
    assert box.run("await asyncio.gather([refund(7)])").error and 7 not in calls


def test_a_timer_fires_while_a_call_is_awaited(box):
    result = box.run(
        "try: await asyncio.wait_for(stall(), 0.2)\nexcept TimeoutError: print('late')"
    )
    assert result.stdout == "late\n"
    (note,) = result.notes
    assert note.endswith("in time, and may have taken effect: stall().")


def test_a_failed_step_says_which_calls_ran(box):
    assert box.run("refund(1)").notes == ()
    result = box.run("refund(1); refund(1); await asyncio.gather(refund(3, 0.3), refund(-2, 0.1))")
    assert result.error.type == "LookupError"
    ran, raised = result.notes
    assert ran.endswith("changes something: refund(1) 2 times, refund(3, 0.3).")
    assert raised.endswith("raised an error: refund(-2, 0.1).")
    many, kept = box.run("await asyncio.gather(*map(refund, range(2500))); 1 / 0").notes
    assert kept.startswith("finished_calls() gives the 2500")
    assert "2500 of refund" in many and many.endswith("refund(2499).") and len(many) < 3000


@pytest.mark.parametrize(
    ("call", "run"),
    [
        ("await refund(n)", "await {}"),
        ("refund(n)", "try: await {}\nexcept Exception: pass"),
        ("1 / (n + 1), refund(n)", "try: await {}\nexcept Exception: refund(-1, 0)"),
        (
            "await refund(n)",
            "own = asyncio.new_event_loop()\nasync def f(): await {}\nown.run_until_complete(f())",
        ),
    ],
)
def test_what_is_left_of_a_failed_gather_makes_no_call_later(box, call, run):
    code = f"async def one(n):\n  await asyncio.sleep(max(n, 0) / 20)\n  {call}\n"
    box.run(code + run.format("asyncio.gather(one(-1), one(4))"))
    wake = (
        "own.run_until_complete(asyncio.sleep(0.3))" if "own" in run else "await asyncio.sleep(0.3)"
    )
    assert "refund() was not called" in box.run(f"{wake}; await one(4)").stderr
    assert calls == [-1, 4]


def test_a_task_goes_on_calling_after_a_step_that_went_well(box):
    box.run("async def later(): await asyncio.sleep(0.1); return await refund(1)")
    box.run("task = asyncio.create_task(later()); await asyncio.sleep(0)")
    assert box.run("await task").value == {"id": 1}


@pytest.mark.container
def test_a_call_that_is_given_up_does_not_begin(sandbox):
    tools = [
        Tool(refund, "gated", approve=lambda *_: not time.sleep(0.5)),
        Tool(refund, "single", max_concurrency=1),
        Tool(refund, "brief", timeout=0.05),
        Tool(refund, "large", max_result=1),
    ]
    box = sandbox(tools=tools)
    code = """
import asyncio
jobs = [asyncio.wait_for(one(n, 0.4), 0.2) for n, one in enumerate([gated, single, single])]
await asyncio.gather(*jobs, return_exceptions=True); await asyncio.sleep(0.8)
"""
    calls.clear()
    ran, unapproved = box.run(code).notes
    assert calls in ([1], [2]) and ran.endswith(f": single({calls[0]}, 0.4).")
    assert unapproved.endswith("did not run: gated(0, 0.4).")
    assert "may have taken effect: brief" in box.run("brief(1, 0.3)").notes[0]
    assert box.run("large(1)").notes[0].startswith("These tool calls ran")


@pytest.mark.container
@pytest.mark.image_packages
def test_code_that_awaits_runs_in_another_interpreter(box):
    code = """
import subprocess, sys
from joblib.externals.loky.backend.reduction import dumps
def work(): return asyncio.run(asyncio.sleep(0, 7))
load = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
subprocess.check_output([sys.executable, "-c", load], input=bytes(dumps(work)))
"""
    assert box.run(code).value == b"7\n"


def test_the_limit_is_a_setting_that_a_tool_can_raise(sandbox):
    def counted(parties, **terms):
        together, running = threading.Barrier(parties, timeout=20), set()

        def call(n, data=""):
            running.add(n)
            peaks[parties] = max(peaks.get(parties, 0), len(running))
            together.wait()
            running.remove(n)

        return Tool(call, f"by{parties}", **terms)

    peaks, wide = {}, {"max_concurrency": 50}
    tools = [counted(3), counted(50, **wide), counted(8, **wide), stall]
    box = sandbox(tools=tools, max_tool_concurrency=3, max_transfer="8m", timeout=2)
    code = """
import asyncio
await asyncio.gather(*[by3(n) for n in range(12)], *[by50(n) for n in range(100)])
await asyncio.gather(*[by8(n, "x" * 200_000) for n in range(16)])  # large ones stay few
"""
    assert (box.run(code).error, peaks) == (None, {3: 3, 50: 50, 8: 8})
    late = box.run("x = 1; await asyncio.gather(*[stall() for _ in range(9)])")
    assert (late.status, late.state) == ("timeout", "kept") and "stall() 3 times" in late.notes[0]
    assert box.run("await asyncio.gather(*map(by3, range(3))); x").value == 1


@pytest.mark.container
def test_threads_and_their_loops_share_the_link(box):
    code = """
from concurrent.futures import ThreadPoolExecutor
async def many(at): return await asyncio.gather(*map(refund, range(at, at + 50)))
with ThreadPoolExecutor(4) as pool:
    jobs = [pool.submit(lambda at: asyncio.run(many(at)), at) for at in (0, 50)]
    jobs += [pool.submit(lambda: [refund(n) for n in range(100, 150)])]
    own = await many(150)
[one["id"] for part in (*(job.result() for job in jobs), own) for one in part]
"""
    assert box.run(code).value == sorted(calls) == list(range(200))


@pytest.mark.container
def test_a_function_that_awaits_a_tool_survives_a_snapshot(box):
    box.run("async def both(): return await asyncio.gather(meet(1), meet(2))")
    with box.fork() as fork:
        assert fork.run("await both()").value == [10, 20]


def test_help_and_signature_tell_the_truth(sandbox):
    def ship(order: int, /, *tags: str, speed: float | None = None, when=time) -> list[Tool]:
        """Send it off."""

    box = sandbox(tools=[ship])
    text = "(order: int, /, *tags: str, speed: float | None = None, when=...) -> list[Tool]"
    shown = box.run("import inspect; help(ship); s = inspect.signature(ship); str(s)")
    assert shown.value == text and "Send it off." in shown.stdout and "*tags: str" in shown.stdout
    assert box.run("s.parameters['order'].annotation is int, s.bind(1).args").value == (True, (1,))
    assert f"def ship{text}:" in box.run("search_tools('send')").value
    box.set_tools({"ship": refund, "search_tools": lambda: "mine"})
    now = box.run("str(inspect.signature(ship)), search_tools(), search_all_tools('ship')[:9]")
    assert now.value == ("(n: int, seconds: float = 0)", "mine", "def ship(")


def test_calls_of_all_sizes_keep_their_own_arguments_and_results(sandbox):
    result = sandbox(tools={"echo": lambda data: data}).run("""
import asyncio
sent = [bytes([n]) * size for n, size in enumerate([1, 600_000, 600_000, 9, 3_000_000, 0] * 5)]
await asyncio.gather(*(echo(data) for data in sent)) == sent""")
    assert result.value is True
