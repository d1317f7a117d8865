"""Write paths are walked only if they may have changed. No way of changing them goes unseen."""

import time

import pytest

from codeact import TransferError
from codeact_harness.sandbox.files import transfers

pytestmark = pytest.mark.container

# The first part prepares, and the second, in a later step, makes /out/deep/f hold "new".
WAYS = {
    "a plain write": ("", "open(F, 'w').write('new')"),
    "an open file": ("f = open(F, 'r+')", "f.write('new')"),
    "a descriptor": ("d = os.open(F, os.O_RDWR)", "os.pwrite(d, b'new', 0)"),
    "a memory map": ("m = mapped(); m[:]", "m[:] = b'new'"),
    "a map that is then closed": ("m = mapped(); m[:]", "m[:] = b'new'; m.close()"),
    "a map that lasts one step": ("", "m = mapped(); m[:]; m[:] = b'new'; m.close()"),
    "a short map of a file that stays open": (
        "f = open(F, 'r+b')",
        "with mmap.mmap(f.fileno(), 0) as m: m[:]; m[:] = b'new'",
    ),
    "a map with no descriptor": ("", "m = mapped(trackfd=False); m[:]; m[:] = b'new'"),
    "numpy's": ("import numpy; a = numpy.memmap(F); a.sum()", "a[:] = list(b'new')"),
    "a child's map": (
        "child = subprocess.Popen([sys.executable, '-c', CHILD], stdin=-1, stdout=-1)\n"
        "child.stdout.readline()",
        "child.stdin.write(b'\\n'); child.stdin.flush(); child.stdout.readline()",
    ),
    "a link from an excluded folder": (
        "os.mkdir('/out/skip'); os.link(F, '/out/skip/f')",
        "open('/out/skip/f', 'w').write('new')",
    ),
    "a folder made anew": (
        "shutil.rmtree('/out/deep'); os.mkdir('/out/deep'); open(F, 'w').write('old')",
        "open(F, 'w').write('new')",
    ),
    "a folder that was moved in": (
        "os.makedirs('/out/skip/a'); open('/out/skip/a/f', 'w').write('old')\n"
        "shutil.rmtree('/out/deep'); os.rename('/out/skip/a', '/out/deep')",
        "open(F, 'w').write('new')",
    ),
    "more events than are queued": (
        "",
        "for n in range(20_000): os.utime('/out/deep' if n % 2 else '/out/other')\n"
        "m = mapped(); m[:]; m[:] = b'new'; m.close()",
    ),
    "more folders than are watched": (
        "for n in range(9000): os.makedirs(f'/out/skip/{n}')",
        "open(F, 'w').write('new')",
    ),
}
PRELUDE = """
import mmap, os, shutil, subprocess, sys
F = '/out/deep/f'
def mapped(**how):
    with open(F, 'r+b') as file: return mmap.mmap(file.fileno(), 0, **how)
CHILD = '''
import mmap
m = mmap.mmap((file := open('/out/deep/f', 'r+b')).fileno(), 0); m[:]
print(flush=True); input(); m[:] = b'new'; print(flush=True); input()
'''
"""


@pytest.fixture
def box(sandbox, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/f").write_text("old")
    (tmp_path / "other").write_text("other")
    box = sandbox(write_paths={"/out": tmp_path}, exclude=["skip"], timeout=60)
    box.run(PRELUDE)
    return box


@pytest.fixture
def listings(monkeypatch):
    made, real = [], transfers._fetch

    def fetch(session, request, *rest):
        found = real(session, request, *rest)
        made.extend([found] * request.HasField("list_files"))
        return found

    monkeypatch.setattr(transfers, "_fetch", fetch)
    return made


@pytest.mark.parametrize("way", WAYS)
def test_a_change_is_saved(box, tmp_path, way):
    prepare, change = WAYS[way]
    if "trackfd" in change and box.environment.python < "3.13":
        pytest.skip("before Python 3.13, a map keeps a descriptor")
    assert box.run(prepare).status == "ok"
    time.sleep(0.1)  # so that the file's times are trusted
    box.run("os.utime('/out/other')")
    for _ in range(3):  # and so that it is no longer on the lookout
        box.run("pass")
    assert (tmp_path / "deep/f").read_text() == "old"
    assert box.run(change).status == "ok"
    assert (tmp_path / "deep/f").read_text() == "new"


@pytest.mark.host_kernel
def test_only_what_has_changed_is_listed(box, tmp_path, listings):
    for code in ("pass", "open(F).read()", "os.listdir('/out')", "open('/tmp/x', 'w').close()"):
        assert box.run(code).status == "ok"
    assert listings == []
    box.run("open('/out/new', 'w').close(); os.remove('/out/other')")
    changes = listings[0]
    assert changes.keys() == {"/out/new", "/out/other"} and changes["/out/other"] is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["deep", "new"]


def test_what_could_not_be_saved_is_tried_again_with_no_new_change(box, tmp_path):
    (tmp_path / "new").write_text("the host's")
    assert "changed on the host" in box.run("open('/out/new', 'w').write('new')").notes[0]
    (tmp_path / "new").unlink()
    box.run("pass")
    assert (tmp_path / "new").read_text() == "new"


def test_a_listing_that_was_lost_is_made_up_for(box, tmp_path, monkeypatch):
    def lose(*given, real=transfers._fetch):
        real(*given)
        raise TransferError("It was lost.")

    with monkeypatch.context() as patch:
        patch.setattr(transfers, "_fetch", lose)
        assert "It was lost" in box.run("open(F, 'w').write('new')").notes[0]
    assert box.run("pass").notes == ()
    assert (tmp_path / "deep/f").read_text() == "new"


def test_duration_includes_the_saving(box, monkeypatch):
    real = transfers.list_files
    monkeypatch.setattr(transfers, "list_files", lambda *given: time.sleep(0.5) or real(*given))
    assert box.run("open(F, 'w').write('new')").duration >= 0.5
