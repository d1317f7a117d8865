"""A guest whose memory is nearly full keeps its state, through a runaway step and a snapshot."""

import pytest

from codeact import Policy, Sandbox
from tests.support.executors import SLOWDOWN
from tests.support.waiting import eventually

pytestmark = pytest.mark.host_kernel

HOG = "hog = []\nwhile 1: hog.append(b'x' * 2**20)"


@pytest.mark.image_packages
def test_a_step_that_imports_and_then_runs_out_is_rolled_back(sandbox):
    box = sandbox(timeout=120)
    box.run("import numpy, pandas; frame = pandas.DataFrame(numpy.ones((100_000, 10)))")
    result = box.run(f"import matplotlib.pyplot\n{HOG}")
    assert (result.status, result.state) == ("out_of_memory", "rolled_back")
    assert box.run("len(frame)").value == 100_000


def test_where_the_checkpoint_does_not_fit_the_variables_still_live(sandbox):
    box = sandbox(memory="256m")
    box.run("data = bytearray(b'x') * (130 << 20); lines = (n for n in 'ab')")
    change_all = "for at in range(0, len(data), 4096): data[at] += 1\n"

    result = box.run(change_all + HOG)
    assert (result.status, result.state) == ("out_of_memory", "kept")
    assert "were deleted: at, hog." in result.notes[0]

    result = box.run(f"{change_all}import subprocess; subprocess.run(['python3', '-c', {HOG!r}])")
    assert result.state == "kept" and "returncode=-9" in result.text

    assert box.run("found = data[0], next(lines); del data; found").value == (ord("z"), "a")

    # With room for a checkpoint again, there is no fence.
    box.run("pass")
    assert box.run("import mmap; mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)").status == "ok"


def test_a_step_that_asks_for_too_much_at_once_cannot_push_the_checkpoint_out(sandbox):
    box = sandbox(memory="256m")
    box.run("data = bytearray(b'x') * (100 << 20)")
    result = box.run("del data; more = bytearray(b'y') * (600 << 20)")
    assert (result.status, result.state) == ("out_of_memory", "rolled_back")
    assert box.run("len(data)").value == 100 << 20


FILLINGS = {
    "dicts": "rows = [{'id': n, 'name': f'item {n}'} for n in range(megabytes * 3600)]",
    "lists": "rows = {f'key {n}': [n, n + 0.5] for n in range(megabytes * 4500)}",
    "objects": (
        "class Row:\n    def __init__(self, n): self.id, self.name = n, str(n)\n"
        "rows = [Row(n) for n in range(megabytes * 5500)]"
    ),
}


def check_parks(executor, filling, megabytes, memory):
    policy = Policy(memory=memory << 20, timeout=120)
    with Sandbox(executor, policy=policy, max_idle=0.5) as box:
        count = box.run(f"{filling}\nlen(rows)", {"megabytes": megabytes}).value
        # On bubblewrap, the pages that it shares with its parent are not counted.
        assert box.stats().memory > 0.6 * policy.memory
        assert eventually(lambda: box.status == "parked", 150 * SLOWDOWN)
        result = box.run("len(rows)")
        assert (result.value, result.notes) == (count, ())


@pytest.mark.long
def test_small_objects_that_fill_it_are_saved(executor):
    check_parks(executor, FILLINGS["dicts"], megabytes=110, memory=192)


@pytest.mark.long
@pytest.mark.parametrize("kind", FILLINGS)
def test_so_they_are_at_the_default_size(executor, kind):
    check_parks(executor, FILLINGS[kind], megabytes=390, memory=512)


@pytest.mark.long
def test_a_snapshot_may_be_larger_than_max_transfer(sandbox):
    box = sandbox(memory="400m")
    box.run("data = b'x' * (260 << 20)")
    snapshot = box.snapshot()
    assert snapshot.skipped == {} and snapshot.size > box.policy.max_transfer
