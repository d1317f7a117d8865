"""A runaway step costs the step, and not the work."""

import re

import pytest

from codeact import PolicyError
from tests.support import bubblewrap
from tests.support.executors import ON_CLUSTER, SLOWDOWN, running
from tests.support.images import with_packages

pytestmark = pytest.mark.host_kernel

CRASH = "import os; os.abort()"
THREAD = "import threading; threading.Thread(target=time.sleep, args=[60], daemon=True).start()"
POLARS = "polars==2.2.0"
NATIVE_THREAD = """import ctypes; c = ctypes.CDLL(None)
if "gate" not in dir():
    gate, thread = ctypes.create_string_buffer(64), ctypes.c_ulong()
    c.pthread_create(ctypes.byref(thread), None, c.sem_wait, gate); pid = c.getpid()
if pid != c.getpid(): c.pthread_mutex_lock(gate); c.pthread_mutex_lock(gate)
2"""
BLIND_SUPERVISOR = [
    *("python3", "-c"),
    "from codeact_guest.supervisor import router; router.Router._watch = lambda _: None\n"
    "import codeact_guest.supervisor.__main__",
]
RUNAWAYS = {
    "a loop in C": ("sum(range(10**12))", "timeout"),
    "memory": ("a = []\nwhile 1: a.append(b'x' * 2**20)", "out_of_memory"),
    "a segfault": ("import ctypes; ctypes.string_at(0)", "crashed"),
    "os._exit": ("import os; os._exit(0)", "crashed"),
    "forks": (
        "import os, signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"
        "while 1:\n  try: os.fork()\n  except OSError: sum(range(10**12))",
        "timeout",
    ),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_the_last_good_step_is_back_and_nothing_is_replayed(sandbox, name):
    code, status = RUNAWAYS[name]
    calls = []
    timeout = 2 if status == "timeout" else 30
    box = sandbox(tools={"note": calls.append}, timeout=timeout, memory="256m")
    box.run("import json\ndef f(): return json.dumps(x)\nx = [1]; note('once')")
    for _ in range(2):  # the copy that took over has made a checkpoint of its own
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


@pytest.mark.parametrize(("threads", "restored"), [("", 2), (THREAD, 1)], ids=["one", "several"])
@pytest.mark.long
def test_a_fork_handler_that_hangs_costs_that_checkpoint_at_most(sandbox, threads, restored):
    box = sandbox()
    box.run(f"import os, time; from threading import get_ident; x = 1; {threads}")
    box.run("x = 2; os.register_at_fork(after_in_child=lambda: time.sleep(60))")
    assert box.run(CRASH).restored_step == restored
    assert (
        box.run("time.clock_gettime(time.pthread_getcpuclockid(get_ident())); x").value == restored
    )


@pytest.mark.parametrize("threads", ["", THREAD], ids=["one", "several"])
def test_a_copy_that_takes_over_is_a_whole_process(sandbox, threads):
    box = sandbox()
    box.run(f"""import multiprocessing, os, signal, threading, time; {threads}
seen = []; os.register_at_fork(after_in_child=lambda: seen.append(os.getpid()))
signal.signal(signal.SIGUSR1, lambda *_: seen.append("signal"))""")
    assert box.run("seen").value == []
    assert box.run(CRASH).state == "rolled_back"
    result = box.run("""
signal.pthread_kill(threading.get_ident(), signal.SIGUSR1); time.sleep(0.01)
(thread := threading.Thread(target=seen.append, args=["thread"])).start(); thread.join()
seen[-3:] == [os.getpid(), "signal", "thread"], os.getppid(), threading.active_count()""")
    assert result.value == (True, 1, 1)


def test_a_buffer_that_the_checkpoint_flushed_is_not_blamed_on_the_next_step(sandbox):
    box = sandbox()
    box.run("f = open('log', 'w'); f.write('hello')")
    assert not any("/tmp/log" in note for note in box.run(CRASH).notes)
    assert any("/tmp/log" in note for note in box.run(f"f.write('!'); f.flush(); {CRASH}").notes)


def test_a_300_mb_job_in_place_fits_under_the_default(sandbox):
    box = sandbox()
    box.run("import numpy as np; a = np.ones(300_000_000 // 8)")
    for expected in (2, 3):
        result = box.run("a += 1; float(a[-1])")
        assert (result.status, result.value) == ("ok", expected)
    assert box.run("del a; b = np.ones(300_000_000 // 8)").status == "ok"
    assert box.run(CRASH).state == "rolled_back"


def test_a_copy_is_not_found_costly_because_its_worker_is_dying(sandbox):
    box = sandbox()
    box.run("import numpy, pandas; frame = pandas.DataFrame(numpy.ones((1_250_000, 10)))")
    for _ in range(4):
        assert box.run("a = []\nwhile 1: a.append(b'x' * 2**20); print()").state == "rolled_back"


def test_pyodide_refuses_to_promise_them(sandbox):
    with pytest.raises(PolicyError, match="no checkpoints"):
        sandbox("pyodide", checkpoints=True)


@pytest.mark.parametrize("mode", ["a", "w", "w+"])
def test_no_row_is_written_twice_or_torn(sandbox, mode):
    box = sandbox()
    box.run(f"f = open('rows', '{mode}'); f.write('first\\n')")
    box.run("f.write('second\\n')")
    result = box.run(f"f.write('a long third\\n'); f.flush(); {CRASH}")
    assert "/tmp/rows" in result.notes[1]
    assert box.run("f.write('4\\n'); f.close(); open('rows').read()").value == (
        "first\nsecond\na long third\n4\n"
    )


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize(("ending", "rows"), [("pass", 1), ("db.commit()", 2001)])
def test_a_transaction_is_named_and_cannot_harm_its_database(sandbox, journal, ending, rows):
    box = sandbox()
    box.run(f"""
import sqlite3
idle, memory, db = map(sqlite3.connect, ["other", ":memory:", "db"])
for one in idle, memory, db:
    one.execute("create table t (x)"); one.execute("insert into t values (1)")
idle.commit(); db.commit(); del one
db.execute("pragma journal_mode = {journal}").fetchall(); db.execute("pragma cache_size = 1")
fill = lambda: db.executemany("insert into t values (?)", [["x" * 500]] * 1000) and None
fill()""")
    result = box.run(f"fill(); {ending}; {CRASH}")
    assert result.notes[1:] == (
        "These did not survive, and must be opened or made again: db (sqlite3.Connection).",
    )
    assert "closed database" in box.run("fill()").error.message
    check = """db = sqlite3.connect("db"); db.execute("insert into t values (2)"); db.commit()
[one.execute("select count(*) from t").fetchone()[0] for one in (idle, memory, db)]"""
    assert box.run(check).value == [1, 1, rows + 1]
    assert box.run("db.execute('pragma integrity_check').fetchall()").value == [("ok",)]


def test_connections_pools_and_processes_are_named(sandbox):
    box = sandbox()
    box.run("""
import concurrent.futures, http.client, multiprocessing, socket, subprocess, threading
server = socket.create_server(("127.0.0.1", 0))
client = http.client.HTTPConnection(*server.getsockname()); client.connect()
pool = concurrent.futures.ThreadPoolExecutor(); pool.submit(int).result()
children, ended = [subprocess.Popen(["sleep", "60"])], subprocess.run("true")
closed = socket.socket(); closed.close()
ends, file = multiprocessing.Pipe(), open("file", "w")
(thread := threading.Thread(target=threading.Event().wait, daemon=True)).start()""")
    named = re.findall(r"(\w+) \(", box.run(CRASH).notes[1])
    assert named == ["server", "client", "pool", "children", "ends", "thread"]


@pytest.mark.long
def test_polars_cannot_trap_the_sandbox(sandbox):
    if is_missing := ON_CLUSTER or bubblewrap.PACKAGES == "host":  # this stands in for its thread
        box, use = sandbox(timeout=3, memory="256m"), NATIVE_THREAD
    else:
        box = sandbox(with_packages(POLARS, slim=True), timeout=3, memory="256m")
        use = "import polars as pl; len(pl.LazyFrame({'a': [1, 2]}).group_by('a').len().collect())"
    assert box.run(f"x = 1\n{use}").value == 2
    result = box.run(RUNAWAYS["memory"][0], timeout=30 * SLOWDOWN)
    assert result.state == "rolled_back" and (is_missing or "polars" in result.notes[1])
    assert box.run("while 1: pass").state == "kept"  # a busy step is no sign of a hang
    result = box.run(use)
    assert (result.status, result.state) == ("timeout", "lost") and "hung" in result.notes[0]
    assert box.run(use).value == 2


@pytest.mark.long
@pytest.mark.skipif(ON_CLUSTER, reason="in a pod the supervisor makes that choice")
def test_the_choice_between_job_and_checkpoint_needs_no_watching(sandbox):
    box = sandbox(running(BLIND_SUPERVISOR))
    box.run("import time; a = bytearray(b'x') * 300_000_000")
    assert box.run("del a; a = bytearray(b'y') * 440_000_000").status == "ok"
    box.run("del a; a = bytearray(b'z') * 100_000_000")
    assert box.run("b = []\nwhile 1: b.append(b'x' * 2**20)").state == "rolled_back"
