"""Whatever the host is doing, a step stops on time and the sandbox stays in good order."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from codeact import Budget, CodeAct, NoAnswerError, Policy, PolicyError, Pool, ReAct, Sandbox, Tool
from codeact_harness.session import payloads
from tests.support.executors import exists, identify
from tests.support.model_server import python
from tests.support.waiting import eventually

PRELUDE = """
import os, signal, sys, threading, time
from codeact import *
executor = eval(sys.argv[1])
"""


def host(program, executor, *arguments):
    command = [sys.executable, "-c", PRELUDE + program, repr(executor), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_an_output_callback_that_blocks(sandbox):
    def block(stream, text):
        threads.add(threading.current_thread())
        assert eventually(lambda: events and events[-1].kind == "step")

    events, threads, ticks = [], set(), []
    box = sandbox(tools={"tick": lambda: ticks.append(1)}, audit=events.append, timeout=0.5)
    code = "import time\nprint('go')\nfor _ in range(60): tick(); time.sleep(0.1)"
    assert box.run(code, on_output=block).status == "timeout" and len(ticks) < 30
    assert threads == {threading.current_thread()}


def test_an_interrupt_while_large_variables_go_in(box, monkeypatch):
    def interrupted(data):
        for message in chunks(data):
            yield message
            box.interrupt()

    box.run("kept = 1")
    chunks, guest = payloads.chunks, identify(box)
    monkeypatch.setattr(payloads, "chunks", interrupted)
    result = box.run("kept = 2", {"large": bytes(20 << 20)})
    assert (result.ran, result.state, result.error.type) == (False, "kept", "KeyboardInterrupt")
    assert box.run("kept, 'large' in dir()").value == (1, False) and identify(box) == guest


def test_a_budget_that_runs_out_while_the_guest_starts(executor, monkeypatch):
    def late(*arguments):
        assert ended.wait(60)
        guests.append(guest := start(*arguments))
        return guest

    def lm(messages):
        return python("while 1: pass")

    ended, guests, start = threading.Event(), [], type(executor).start
    monkeypatch.setattr(type(executor), "start", late)
    with pytest.raises(NoAnswerError, match="budget") as raised:
        CodeAct("-> a", lm=lm, executor=executor, budget=Budget(time=0.5))()
    ended.set()
    assert not any(one.result for one in raised.value.history)
    assert eventually(lambda: guests and not exists(guests[0].name), 60)


def test_async_tools_that_exit_or_block_their_loop(sandbox):
    async def parse():
        sys.exit(2)

    async def inner():
        return 1

    async def outer():
        return Tool(inner)() + ReAct("-> a", [inner], 1, lm=react)().a

    async def react(messages):
        return '{"a": 2}' if "no steps left" in messages[-1]["content"] else '{"tool": "inner"}'

    box = sandbox(tools=[parse, inner, outer])
    for run in (box.run, lambda code: asyncio.run(box.arun(code))):
        error = run("parse()").error
        assert error.type == "RuntimeError" and "SystemExit(2)" in error.message
        assert run("inner(), outer()").value == (1, 3)


def test_a_pools_user_whose_policy_cannot_start(executor, tmp_path):
    (tmp_path / "big").write_bytes(bytes(2000))
    with Pool(executor, 1) as pool:
        spare = pool._scheduler._spares[0].session.guest.name
        with pytest.raises(PolicyError):
            Sandbox(pool, policy=Policy(write_paths={"/out": tmp_path}, max_transfer="1k")).start()
        time.sleep(0.8)  # for the pool to act on it
        with Sandbox(pool.wait()) as box:
            assert identify(box) == spare


def test_a_large_value_can_be_awaited(box):
    async def main():
        return await (await box.arun("bytes(2 << 20)")).avalue()

    assert asyncio.run(main()) == bytes(2 << 20)


def test_a_task_that_a_tool_created_may_use_the_sandbox_after_the_step(sandbox):
    async def later():
        await step_is_over.wait()
        return (await box.arun("6 * 7")).value

    async def schedule():
        tasks.append(asyncio.create_task(later()))

    async def main():
        assert (await box.arun("schedule()")).status == "ok"
        step_is_over.set()
        return await tasks[0]

    tasks, step_is_over, box = [], asyncio.Event(), sandbox(tools=[schedule])
    assert asyncio.run(main()) == 42


WRITE_BACK = """
def audit(event):
    if event.details.get("action") == "write_back" and not interrupted.is_set():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert interrupted.wait(60)

from tests.support.waiting import eventually
all_saved = lambda: eventually(lambda: len(os.listdir(sys.argv[2])) == 100, 10)
interrupted = threading.Event()
box = Sandbox(executor, policy=Policy(write_paths={"/out": sys.argv[2]}), audit=audit)
try:
    box.run("kept = 7\\nfor n in range(100): open(f'/out/{n}', 'w').close()")
except KeyboardInterrupt:
    interrupted.set()
    print(eval(sys.argv[3]))
"""


@pytest.mark.parametrize(
    ("then", "said"), [("all_saved() and box.run('kept').value", "7"), ("box.close()", "None")]
)
def test_ctrl_c_during_write_back(executor, tmp_path, then, said):
    assert host(WRITE_BACK, executor, tmp_path, then).communicate()[0].split() == [said]
    assert len(os.listdir(tmp_path)) == 100


CANCELLED = """
import asyncio
box = Sandbox(executor, policy=Policy(write_paths={"/out": sys.argv[2]}))
code = "for n in range(100): open(f'/out/{n}', 'w').close()\\nprint('made')\\nwhile 1: pass"

async def main():
    task = asyncio.current_task()
    await box.arun(code, on_output=lambda *_: task.cancel())

try:
    asyncio.run(main())
except asyncio.CancelledError:
    print("cancelled")
"""


def test_a_cancelled_steps_files_are_saved_before_the_program_ends(executor, tmp_path):
    assert host(CANCELLED, executor, tmp_path).communicate()[0] == "cancelled\n"
    assert len(os.listdir(tmp_path)) == 100


FIRST_START = """
LATE = "container.attach", "pyodide.packages", "kubernetes.channel", "bubblewrap.guest"
LATE += ("remote.guest",)
class Interrupter:
    def find_spec(self, name, *_):
        if name.endswith(LATE):
            sys.meta_path.remove(self)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            print(threading.current_thread() is threading.main_thread())
            time.sleep(0.2)

sys.meta_path.insert(0, Interrupter())
box = Sandbox(executor)
try:
    box.start()
except KeyboardInterrupt:
    print(box.run("6 * 7").value)
"""


def test_ctrl_c_while_the_first_start_imports(executor):
    assert host(FIRST_START, executor).communicate()[0].split() == ["False", "42"]


FROZEN = """
box = Sandbox(executor, policy=Policy(timeout=1)).start()
for seconds in 0.3, 1.2:
    freeze = lambda *_: os.kill(os.getpid(), signal.SIGSTOP)
    code = f"import time; print(end='.'); time.sleep({seconds})"
    print(box.run(code, on_output=freeze).status, flush=True)
"""


def test_a_frozen_host_still_tells_a_step_in_time_from_a_late_one(executor):
    with host(FROZEN, executor) as process:
        for status in ("ok", "timeout"):
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            time.sleep(1.5)
            process.send_signal(signal.SIGCONT)
            assert process.stdout.readline().strip() == status


FEW_DESCRIPTORS = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
held = []
try:
    while True: held.append(os.open(os.devnull, os.O_RDONLY))
except OSError:
    for spare in range(1, 41):
        os.close(held.pop())
        try:
            with Sandbox(executor) as box: print(spare, box.run("'ran'").value)
            break
        except ExecutorError as error:
            print(spare, "ulimit -n" in str(error) and "256" in str(error))
"""


def test_too_few_file_descriptors(executor):
    *refused, last = host(FEW_DESCRIPTORS, executor).communicate()[0].splitlines()
    assert refused == [f"{spare} True" for spare in range(1, len(refused) + 1)]
    assert len(refused) >= 14 and last.endswith("ran")


@pytest.mark.parametrize(
    ("code", "exit_code"),
    [("sys.exit(259)", 3), ("sys.exit()", 0), ("sys.exit('3')", None), ("1 / 0", None)],
)
def test_the_exit_code(box, code, exit_code):
    assert box.run(f"import sys; {code}").exit_code == exit_code
