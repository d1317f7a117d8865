"""After a restore, code gives the results that it gave before."""

from pathlib import Path

import pytest

from codeact import Policy, Sandbox

pytestmark = pytest.mark.any_linux

_, *PARTS = Path(__file__).with_name("notebooks.txt").read_text().split("\n# === ")
NOTEBOOKS = {part.partition("\n")[0]: part.partition("\n")[2].split("\n# ---\n") for part in PARTS}
WITH_PACKAGES = "the image's packages"
LARGE = "large containers"


def shown(result):
    error = result.error and (result.error.type, result.error.message)
    images = [artifact.data for artifact in result.artifacts if artifact.mime == "image/png"]
    return result.stdout, result.stderr, result.text, error, images, result.notes


def compare(sandbox, cells):
    straight, restored = sandbox(timeout=120), sandbox(timeout=120)
    expected = [shown(straight.run(cell)) for cell in cells]
    assert expected[-1][3] is None and (expected[-1][0] or expected[-1][2])
    for cell, as_straight in zip(cells, expected, strict=True):
        assert shown(restored.run(cell)) == as_straight
        if cell is not cells[-1]:
            assert restored.restore(restored.snapshot()) == {}
    return expected


@pytest.mark.any_executor
@pytest.mark.parametrize("name", [name for name in NOTEBOOKS if name not in (WITH_PACKAGES, LARGE)])
def test_a_notebook_is_the_same_with_a_restore_between_its_cells(sandbox, executor, name):
    cells = NOTEBOOKS[name]
    if not executor.capabilities.linux:  # It has no time zones.
        cells = [cell.replace("; time.tzset()", "") for cell in cells]
    compare(sandbox, cells)


@pytest.mark.any_executor
def test_so_is_one_whose_containers_are_saved_in_pieces(sandbox):
    compare(sandbox, NOTEBOOKS[LARGE])


@pytest.mark.long
@pytest.mark.container
@pytest.mark.image_packages
def test_so_is_one_that_plots(sandbox):
    results = compare(sandbox, NOTEBOOKS[WITH_PACKAGES])
    assert [len(images) for *_, images, _ in results] == [1, 1, 2]


def test_the_policys_variables_are_never_saved(sandbox, executor, tmp_path):
    box = sandbox(env={"KEY": "s3cret", "LONGER": "s3cret", "MODE": "slow", "TZ": "JST-9"})
    box.run("import os, time; os.environ['LONGER'] += '!'; os.environ['MODE'] = 'fast'")
    snapshot = box.snapshot()
    snapshot.save(path := tmp_path / "state")
    assert list(snapshot.skipped) == ["os.environ['LONGER']"]
    assert b"s3cret" not in path.read_bytes() and b"JST" not in path.read_bytes()
    with Sandbox(executor, policy=Policy(env={"KEY": "new"}), snapshot=snapshot) as other:
        probe = "[os.environ.get(name) for name in ('KEY', 'LONGER', 'MODE', 'TZ')]"
        assert other.run(probe).value == ["new", None, "fast", None]


@pytest.mark.container
def test_a_granted_modules_globals_come_back(sandbox, tmp_path):
    (tmp_path / "rates.py").write_text("RATE = 1\ndef scaled(n): return n * RATE")
    box = sandbox(read_paths={"/team": tmp_path})
    box.run("import sys; sys.path.append('/team'); __import__('rates').RATE = 3")
    assert box.restore(box.snapshot()) == {}
    assert box.run("import rates; rates.scaled(2)").value == 6


@pytest.mark.container
def test_what_is_known_to_differ_is_named(sandbox):
    box = sandbox()
    box.run("""
import subprocess, threading, time
open("edited.py", "w").write("A = 1"); open("store.py", "w").write("rows = (n for n in 'ab')")
import edited, store
open("edited.py", "w").write("A = 1000")
threading.Thread(target=lambda: time.sleep(60), name="poller", daemon=True).start()
subprocess.Popen(["sleep", "60"], start_new_session=True) and None""")
    box.exec("true")
    names = [name.split(" (sleep")[0].rstrip(" 0123456789") for name in box.snapshot().skipped]
    assert sorted(names) == [
        "the module edited",
        "the process",
        "the state of store (rows)",
        "the thread poller",
    ]


@pytest.mark.container
def test_so_are_a_modules_thread_a_busy_pool_and_a_fork(sandbox):
    box = sandbox()
    box.run("""
import concurrent.futures, multiprocessing, threading, time
open("worker.py", "w").write("import time\\ndef wait(): time.sleep(60)")
import worker
threading.Thread(target=worker.wait, name="own", daemon=True).start()
concurrent.futures.ThreadPoolExecutor(thread_name_prefix="pool").submit(worker.wait)
multiprocessing.get_context("fork").Process(target=worker.wait, name="fork").start()""")
    assert sorted(box.snapshot().skipped) == [
        "the process fork",
        "the thread own",
        "the thread pool_0",
    ]


@pytest.mark.container
def test_a_granted_module_that_was_edited_has_its_new_constants(sandbox, executor, tmp_path):
    (module := tmp_path / "rates.py").write_text("RATE = 1; USED = 0")
    box = sandbox(read_paths={"/team": tmp_path})
    box.run("import sys; sys.path.append('/team'); import rates; rates.USED = 5")
    snapshot = box.snapshot()
    module.write_text("RATE = 20; USED = 0")
    with Sandbox(executor, policy=box.policy, snapshot=snapshot) as other:
        assert other.run("rates.RATE, rates.USED").value == (20, 5)


def test_watching_imports_does_not_change_them(sandbox):
    box = sandbox()
    result = box.run("""
import copy, importlib.machinery, importlib.util, weakref
with open("odd.py", "w") as file:
    file.write('''
import warnings
warnings.warn("old", DeprecationWarning, stacklevel=2)
class Meta(type):
    def __eq__(cls, other): return cls is other
    def __getattr__(cls, name): return {}[name]
class Odd(metaclass=Meta): pass
odd = Odd()''')
with open("data.py", "w") as file:
    file.write("class Rows: pass\\nROWS = Rows()")
spec = copy.deepcopy(importlib.util.find_spec("odd"))
import odd, data
rows = weakref.ref(data.ROWS)
del data.ROWS""")
    assert result.status == "ok" and "<step 1>:15: DeprecationWarning: old" in result.stderr
    assert box.run("isinstance(spec.loader, importlib.machinery.SourceFileLoader)").value
    assert box.run("rows() is None").value


DRAW = "random.random(), own.random(), seeded.random()"


@pytest.mark.any_executor
def test_forks_draw_different_numbers_unless_they_were_seeded(sandbox):
    box = sandbox()
    box.run(f"import random; own, seeded = random.Random(), random.Random(1); {DRAW}")
    box.restore(box.snapshot())
    with box.fork() as one, box.fork() as other:
        pairs = zip(one.run(DRAW).value, other.run(DRAW).value, strict=True)
        assert [first == second for first, second in pairs] == [False, False, True]
    box.run("random.seed(5); own.seed(5)")
    with box.fork() as fork:
        assert fork.run(DRAW).value == box.run(DRAW).value


@pytest.mark.container
def test_so_do_numpys_generators(sandbox):
    box = sandbox()
    box.run("from numpy import random; own, seeded = random.default_rng(), random.default_rng(1)")
    box.restore(box.snapshot())
    with box.fork() as one, box.fork() as other:
        pairs = zip(one.run(DRAW).value, other.run(DRAW).value, strict=True)
        assert [first == second for first, second in pairs] == [False, False, True]
    box.run("random.seed(5); own = random.default_rng(2**127 + 1)")
    box.restore(box.snapshot())
    with box.fork() as fork:
        assert fork.run(DRAW).value == box.run(DRAW).value


@pytest.mark.any_executor
def test_many_functions_cost_no_more_each_than_a_few(sandbox):
    def size(count):
        box = sandbox()
        box.run("\n".join(f"def f{n}(x): return x + {n}" for n in range(count)))
        return box.snapshot().size

    assert size(1000) < 11 * size(100)
