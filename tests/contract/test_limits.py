"""A runaway step ends, the result tells the truth about the state, and the next step works."""

import asyncio
import os
import signal
import threading
import time

import psutil
import pytest

from codeact import SandboxClosedError
from tests.support.executors import SLOWDOWN


def assert_state_is_true(box, result):
    found = box.run("'marker' in globals()")
    assert (found.status, found.value) == ("ok", result.state != "lost")


# A loop that caught KeyboardInterrupt would now and then get one outside its `try`.
STUBBORN = "import signal\nsignal.signal(signal.SIGINT, lambda *_: None)\nwhile 1: pass"


@pytest.mark.parametrize(
    ("code", "interruptible"),
    [
        ("while 1: pass", True),
        ("import time; time.sleep(600)", True),
        ("import asyncio; await asyncio.sleep(600)", True),
        ("sum(range(10**12))", False),
        pytest.param(STUBBORN, False, id="stubborn"),
    ],
)
def test_timeout(sandbox, code, interruptible):
    box = sandbox(timeout=1)
    box.run("marker = 1")
    result = box.run(f"print('started')\n{code}")
    assert (result.status, result.stdout) == ("timeout", "started\n")
    assert (result.state == "kept") == interruptible
    assert 0 <= result.duration - box.policy.timeout < 4 * SLOWDOWN
    assert_state_is_true(box, result)


def test_out_of_memory(sandbox, executor):
    box = sandbox(memory="128m")
    box.run("marker = 1")
    result = box.run('a = []\nwhile 1: a.append(b"x" * 2**20)')
    assert (result.status, result.error.type) == ("out_of_memory", "MemoryError")
    assert_state_is_true(box, result)


@pytest.mark.parametrize("code", ["import os; os._exit(3)", "import os; os.abort()"])
def test_crash(sandbox, code):
    box = sandbox()
    box.run("marker = 1")
    result = box.run(f"print('last words')\n{code}")
    assert (result.status, result.stdout) == ("crashed", "last words\n")
    assert result.notes
    assert_state_is_true(box, result)


@pytest.mark.container
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL"),
        ("import os; os.closerange(3, 100)", "interpreter"),
    ],
)
def test_a_crash_names_its_cause_and_files_survive(sandbox, code, cause):
    box = sandbox()
    box.run("open('kept.txt', 'w').write('x')")
    result = box.run(code)
    assert result.status == "crashed" and cause in result.error.message
    assert box.run("open('kept.txt').read()").value == "x"


@pytest.mark.container
def test_a_death_between_steps_is_told_by_the_next(sandbox):
    box = sandbox()
    box.run("import os, threading; marker = 1; threading.Timer(0.05, os._exit, [1]).start()")
    time.sleep(1.5)
    result = box.run("print('ran')")
    assert (result.status, result.stdout) == ("crashed", "")
    assert "not run" in result.notes[-1]
    assert_state_is_true(box, result)


@pytest.mark.container
def test_a_timeout_kills_the_steps_processes_and_no_older_ones(sandbox):
    box = sandbox(timeout=1)
    box.run("import subprocess as s, os; old = s.Popen(['sleep', '600'])")
    result = box.run("new = s.Popen('trap \"\" INT; exec sleep 600', shell=True); new.wait()")
    assert (result.status, result.state) == ("timeout", "kept")
    alive = "[os.path.exists(f'/proc/{p.pid}') for p in (old, new)]"
    assert box.run(alive).value == [True, False]


def test_output_keeps_the_head_and_the_tail(sandbox):
    box = sandbox(max_output=1000)
    result = box.run('print("H" + "." * 5000 + "T")')
    assert result.stdout == f"H{'.' * 499}\n[... 4003 bytes dropped ...]\n{'.' * 498}T\n"
    assert result.truncated
    assert not box.run('print("." * 999)').truncated
    assert "[... 1 bytes dropped ...]" in box.run('print("." * 1000)').stdout


def test_a_large_output_limit(sandbox):
    assert sandbox(max_output="16m").run("print('x' * 9_000_000)").stdout == "x" * 9_000_000 + "\n"


def test_a_flood_of_output_leaves_the_hosts_memory_flat(sandbox):
    box = sandbox(timeout=2)
    before = psutil.Process().memory_info().rss
    result = box.run('while 1: print("x" * 10**6)')
    assert (result.status, result.truncated) == ("timeout", True)
    assert len(result.stdout) < 66_000
    assert psutil.Process().memory_info().rss - before < 20 << 20


def test_lifetime(sandbox):
    box = sandbox(lifetime=1.5)
    result = box.run("import time; time.sleep(20)")
    assert (result.status, result.state) == ("timeout", "lost")
    with pytest.raises(SandboxClosedError, match="lifetime"):
        box.run("1")


def test_ctrl_c_stops_the_step_and_leaves_the_sandbox_usable(sandbox):
    def press():
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()

    box = sandbox(tools=[press])
    with pytest.raises(KeyboardInterrupt):
        box.run("x = 1; press()\nwhile 1: pass")
    assert box.run("x").value == 1
    with pytest.raises(KeyboardInterrupt):
        box.run("press(); sum(range(10**12))")
    assert "Step 3 was interrupted." in box.run("1").notes[0]


def test_cancelling_stops_the_step(sandbox):
    box = sandbox()

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(box.arun("x = 1\nwhile 1: pass"), 1)
        return await box.arun("x")

    started = time.monotonic()
    assert asyncio.run(main()).value == 1
    assert time.monotonic() - started < box.policy.timeout


def test_closing_from_another_thread_ends_a_step(sandbox):
    box = sandbox(tools={"shut": lambda: threading.Thread(target=box.close).start()})
    result = box.run("shut()\nwhile 1: pass")
    assert (result.status, result.state) == ("crashed", "lost")


AT_START = """
import os, site
open(os.path.join(site.getusersitepackages(), "usercustomize.py"), "w").write(code)
os._exit(1)
"""


@pytest.mark.container
def test_a_new_interpreters_start_is_not_charged_to_the_next_step(sandbox):
    box = sandbox(timeout=2)
    assert box.run(AT_START, {"code": "import time; time.sleep(2.5)"}).state == "lost"
    result = box.run("import sys; 'usercustomize' in sys.modules")
    assert (result.status, result.value) == ("ok", True)


@pytest.mark.container
@pytest.mark.parametrize("code", ["import time; time.sleep(600)", "import os; os._exit(1)"])
@pytest.mark.long
def test_a_guest_whose_interpreter_cannot_start_is_replaced(sandbox, monkeypatch, code):
    monkeypatch.setattr("codeact_harness.session.session._RECOVERY_TIMEOUT", 2)
    box = sandbox()
    box.run(AT_START, {"code": code})
    result = box.run("7")
    assert (result.status, result.state) == ("crashed", "lost")
    assert "did not recover" in result.error.message and "not run" in result.notes[-1]
    assert box.run("7").value == 7
