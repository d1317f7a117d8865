"""Forks are separate, and a snapshot can harm only the guest that opens it."""

import pickle
import re

import pytest

from codeact import Snapshot, TransferError
from tests.support.executors import ON_GVISOR, identify

CHANGE = "rows.append(2); open('/tmp/f', 'w').write('2'); open('/out/f', 'w').write('2')"
LOOK = "rows, open('/tmp/f').read(), open('/out/f').read()"


def test_forks_are_separate(sandbox, tmp_path):
    box = sandbox(write_paths={"/out": tmp_path})
    box.run("rows = [1]; open('/tmp/f', 'w').write('1'); open('/out/f', 'w').write('1')")
    with box.fork() as one, box.fork() as other:
        assert len({identify(box), identify(one), identify(other)}) == 3
        assert one.run(CHANGE).status == "ok"
        assert box.run(LOOK).value == other.run(LOOK).value == ([1], "1", "1")
        assert (tmp_path / "f").read_text() == "1"
        assert one.run("hog = bytearray(600 << 20); hog[::4096] = bytes(600 << 8)").status != "ok"
        assert other.run(LOOK).state == "kept"
    box.run(CHANGE)
    assert box.run(LOOK).value == ([1, 2], "2", "2") and (tmp_path / "f").read_text() == "2"


def test_code_in_a_snapshot_runs_only_in_the_guest(sandbox, executor, tmp_path):
    mark, called = tmp_path / "ran", []
    payload = f"import os; os.makedirs({str(mark)!r})"
    box = sandbox(tools={"tool": lambda: called.append(1)})
    code = """
class Hostile:
    def __init__(self, *call): self.call = call
    def __reduce__(self): return self.call
import builtins
writes, calls = Hostile(builtins.exec, (payload,)), Hostile(tool, ())
del payload"""
    box.run(code, {"payload": payload})
    box.snapshot().save(path := tmp_path / "state.bin")
    missing = box.restore(Snapshot.load(path))
    assert "only while a step runs" in missing["calls"] and not called and not mark.exists()
    assert box.run(f"import os; tool(); os.path.isdir({str(mark)!r})").value and called

    # What a host that opened the guest's bytes would have done.
    data = path.read_bytes()
    start = max(
        found.start() for found in re.finditer(b"\x80\x05", data[: data.index(b"makedirs")])
    )
    pickle.loads(data[start:])
    assert mark.exists()


FORGERIES = {
    "a tool call": "c = final_answer.__self__; c.step = 1; c._call('tool', b'x')",
    "too much": "w._counter.room = 1 << 30; w.write(bytes(3 << 20))",
}
FORGER = """
import sys
class Forger:
    def __reduce__(self):
        frame = sys._getframe()
        while "writer" not in frame.f_locals: frame = frame.f_back
        exec(forgery, globals() | {"w": frame.f_locals["writer"]})
        return int, ()
forger = Forger()"""


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_guest_that_abuses_a_snapshot_is_ended(sandbox, forgery):
    called = []
    box = sandbox(tools={"tool": lambda: called.append(1)}, max_transfer="2m")
    box.run(FORGER, {"forgery": FORGERIES[forgery]})
    with pytest.raises(TransferError, match="broke the protocol"):
        box.snapshot()
    box.run(FORGER, {"forgery": ""})
    assert not called and box.snapshot().skipped == {}


# A value is pickled twice, so twice as many MiB are sent.
FLOOD = "w._counter.room = 1 << 40\nfor _ in range({}): w.write(bytes(1 << 20))"


@pytest.mark.container
def test_the_host_takes_no_more_than_a_guest_can_hold(sandbox):
    memory = 192 if ON_GVISOR else 128
    box = sandbox(memory=memory << 20, disk="16m")
    box.run(FORGER, {"forgery": FLOOD.format(memory + 2)})
    assert box.snapshot().size > 2 * (memory + 2) << 20
    box.run(FORGER, {"forgery": FLOOD.format(memory + 12)})
    with pytest.raises(TransferError, match="too large"):
        box.snapshot()
