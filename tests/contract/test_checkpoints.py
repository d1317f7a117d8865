"""A runaway step costs the step, and not the work."""

import pytest

from codeact import PolicyError

pytestmark = pytest.mark.host_kernel

CRASH = "import os; os.abort()"
RUNAWAYS = {
    "a loop in C": ("sum(range(10**12))", "timeout"),
    "memory": ("a = []\nwhile 1: a.append(b'x' * 2**20)", "out_of_memory"),
    "a segfault": ("import ctypes; ctypes.string_at(0)", "crashed"),
    "os._exit": ("import os; os._exit(0)", "crashed"),
    "forks": (
        "import os\nwhile 1:\n  try: os.fork()\n  except BaseException: sum(range(10**12))",
        "timeout",
    ),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_the_last_good_step_is_back_and_nothing_is_replayed(sandbox, name):
    code, status = RUNAWAYS[name]
    calls = []
    box = sandbox(tools={"note": calls.append}, timeout=2, memory="256m")
    box.run("import json\ndef f(): return json.dumps(x)\nx = [1]; note('once')")
    for _ in range(2):  # the copy that took over has parked one of its own
        result = box.run(f"x.append(2); y = 1; open('file', 'a').write('.')\n{code}")
        assert (result.status, result.state, result.restored_step) == (status, "rolled_back", 1)
        assert "end of step 1" in result.notes[0] and "not undone" in result.notes[0]
    assert box.run("note('after'); f(), 'y' in dir(), open('file').read()").value == (
        "[1]",
        False,
        "..",
    )
    assert calls == ["once", "after"]


def test_without_a_checkpoint_the_state_is_lost(sandbox):
    assert sandbox().run(CRASH).state == "lost"
    for box, code in (
        (sandbox(checkpoints=False), CRASH),
        (sandbox(), f"import os; os.kill(-1, 9); {CRASH}"),
    ):
        box.run("x = 1")
        assert box.run(code).state == "lost"
        assert box.run("'x' in dir()").value is False
        assert box.run("y = 2").status == "ok"


def test_random_and_open_files_are_where_they_were(sandbox):
    box = sandbox()
    box.run(
        "import random; random.seed(1); open('f', 'w').write('abc')\n"
        "f = open('f', 'rb', 0); f.read(1)"
    )
    draw = "print(random.random(), f.read(1))"
    assert box.run(f"{draw}; {CRASH}").stdout == box.run(draw).stdout != ""


def test_pools_and_the_event_loop_work_after_a_takeover(sandbox):
    box = sandbox(timeout=60)
    work = """
import asyncio, joblib, multiprocessing
with multiprocessing.Pool(2) as pool: a = pool.map(abs, [-1])
a, joblib.Parallel(2)(joblib.delayed(abs)(n) for n in [-2]), await asyncio.to_thread(abs, -3)
"""
    assert box.run(work).value == ([1], [2], 3)
    assert box.run(CRASH).state == "rolled_back"
    result = box.run(work)
    assert (result.value, result.stderr) == (([1], [2], 3), "")


def test_the_copy_is_out_of_a_steps_way(sandbox):
    box = sandbox(timeout=10)
    box.run("""
import fcntl, os, subprocess, threading, time
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
child = subprocess.Popen(["cat"], stdin=-1, stdout=-1)
fcntl.flock(locked := open("lock", "w"), fcntl.LOCK_EX)
""")
    result = box.run(
        "locked.close(); fcntl.flock(open('lock'), fcntl.LOCK_EX); child.communicate(b'x')[0]"
    )
    assert (result.value, result.stderr) == (b"x", "")
    assert box.run("os.wait()").error.type == "ChildProcessError"


def test_a_fork_handler_that_hangs_costs_only_that_checkpoint(sandbox):
    box = sandbox()
    box.run("x = 1")
    box.run("import os, time; x = 2; os.register_at_fork(after_in_child=lambda: time.sleep(60))")
    assert box.run(CRASH).restored_step == 1
    assert box.run("x").value == 1


def test_a_300_mb_job_in_place_fits_under_the_default(sandbox):
    box = sandbox()
    box.run("import numpy as np; a = np.ones(300_000_000 // 8)")
    for expected in (2, 3):
        result = box.run("a += 1; float(a[-1])")
        assert (result.status, result.value) == ("ok", expected)
    assert box.run("del a; b = np.ones(300_000_000 // 8)").status == "ok"
    assert box.run(CRASH).state == "rolled_back"


def test_pyodide_refuses_to_promise_them(sandbox):
    with pytest.raises(PolicyError, match="no checkpoints"):
        sandbox("pyodide", checkpoints=True)
