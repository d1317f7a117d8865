"""What write-back replaced or deleted can be had back."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from codeact import CodeAct, ConfigError, Policy
from codeact.cli import main
from codeact.testing import ScriptedLM
from codeact_harness.sandbox.files.undo import log, store
from tests.support.checkouts import details, git, make, make_checkout
from tests.support.model_server import python
from tests.support.waiting import eventually

pytestmark = pytest.mark.any_executor

CHANGES = """
import os, shutil; os.chdir('/out')
shutil.rmtree('old'); os.remove('link'); os.makedirs('new/inner'); open('new/f', 'w').close()
open('edited', 'w').write('guest'); os.chmod('private', 0o600); os.utime('touched', (1, 1))
"""
KILLED = f"""
import os, sys
from codeact import Policy, Sandbox
box = Sandbox("pyodide", policy=Policy(write_paths={{"/out": sys.argv[1]}}))
box.run({CHANGES!r})
os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "folder_of", (tmp_path / "undo").joinpath)
    return tmp_path / "undo"


@pytest.fixture
def out(tmp_path):
    make(folder := tmp_path / "out", "old/a", "old/deep/b", "edited", "private", "touched")
    (folder / "link").symlink_to("edited")
    (folder / "old/a").chmod(0o750)
    return folder


def originals(kept):
    return sorted(path.read_text() for path in kept.glob("*/[0-9]*"))


@pytest.mark.parametrize("can_link", [True, False])
def test_it_takes_all_back_on_both_sides(sandbox, out, kept, monkeypatch, can_link):
    def link(source, target, real=os.link, **options):
        if "src_dir_fd" in options:
            raise OSError(errno.EXDEV, "another file system")
        real(source, target, **options)

    if not can_link:
        monkeypatch.setattr(log.os, "link", link)
    began, box = details(out), sandbox(write_paths={"/out": out})
    for _ in range(2):
        box.run(CHANGES)
        box.run("open('edited', 'w').write('again')")
        assert not (out / "old").exists() and originals(kept) == ["host"] * 3
        assert kept.stat().st_mode & 0o077 == 0
        assert box.undo() == {} and details(out) == began and originals(kept) == []
        result = box.run("sorted(os.listdir()), open('edited').read()")
        assert result.value == (sorted(os.listdir(out)), "host") and "undone" in result.notes[0]


def test_what_the_user_has_changed_since_stays(sandbox, out):
    box = sandbox(write_paths={"/out": out})
    box.run(CHANGES)
    box.close()
    was = (out / "edited").stat()
    (out / "edited").write_text("users")  # of the same size, and with the same time
    os.utime(out / "edited", ns=(was.st_atime_ns, was.st_mtime_ns))
    make(out, "new/mine")
    left = box.undo()
    assert list(left) == [str(out / "new"), str(out / "edited")]
    assert (out / "edited").read_text() == "users" and os.listdir(out / "new") == ["mine"]
    assert Path(left[str(out / "edited")].rpartition(" is ")[2]).read_text() == "host"
    assert (out / "old/deep/b").read_text() == "host"


def test_the_users_own_later_version_is_the_one_that_comes_back(sandbox, out):
    box = sandbox(write_paths={"/out": out})
    box.put("/out/edited", b"first guest")
    (out / "edited").write_text("the user's")
    box.reset()
    box.put("/out/edited", b"second guest")
    assert box.undo() == {} and (out / "edited").read_text() == "the user's"


def test_a_chmod_or_a_run_on_the_host_does_not_cost_the_original(sandbox, out):
    box = sandbox(write_paths={"/out": out})
    box.run(CHANGES)
    (out / "edited").chmod(0o755)
    make(out / "new/__pycache__", "f.pyc")
    box.put("/out/edited", b"second")
    assert box.undo() == {} and (out / "edited").read_text() == "host"


def test_what_was_evicted_is_not_reported_as_undone(sandbox, out, monkeypatch):
    monkeypatch.setattr(store, "MAX_SIZE", 1)
    boxes = [sandbox(write_paths={"/out": out}) for _ in range(2)]
    for box, name in zip(boxes, ("edited", "private"), strict=True):
        box.put(f"/out/{name}", b"guest")
        box.close()
        os.utime(store.folder_of(box.id) / "journal.jsonl", ns=(time.time_ns(),) * 2)
    assert boxes[1].undo() == boxes[1].undo() == {} and (out / "private").read_text() == "host"
    with pytest.raises(ConfigError, match="evicted"):
        boxes[0].undo()


def test_what_cannot_be_kept_is_not_replaced(sandbox, out, kept):
    kept.write_text("a file in the folder's place")
    box = sandbox(write_paths={"/out": out})
    assert "could not be kept for undo" in " ".join(box.run(CHANGES).notes)
    assert (out / "edited").read_text() == (out / "old/a").read_text() == "host"
    assert (out / "new/f").exists()
    kept.unlink()
    box.run("open('edited', 'w').write('guest')")
    assert (out / "edited").read_text() == "guest"


def test_uncommitted_work_outlives_a_hard_reset(sandbox, executor, tmp_path):
    if not executor.capabilities.linux:
        pytest.skip("it has no git")
    checkout = make_checkout(tmp_path / "repo")
    (checkout / "a.py").write_text("uncommitted")
    box = sandbox(write_paths={"/repo": checkout})
    box.exec("git reset --hard; git checkout -b new; git commit --allow-empty -m x", cwd="/repo")
    assert git(checkout, "status", "-s") == "" and box.undo() == {}
    assert (checkout / "a.py").read_text() == "uncommitted"
    done = box.exec("git status -s; git log --all --format=%s", cwd="/repo")
    assert done.stdout == " M a.py\nfirst\n"


def test_a_conversation_keeps_them_across_its_guests(executor, out):
    lm = ScriptedLM([python(CHANGES + "final_answer(1)")])
    agent = CodeAct(lm=lm, executor=executor, policy=Policy(write_paths={"/out": out}))
    began = details(out)
    with agent.conversation(max_idle=0.1) as chat:
        chat(question="Go.")
        assert eventually(lambda: chat.sandbox.status == "parked")
        assert chat.sandbox.undo() == {} and details(out) == began


@pytest.mark.long
def test_the_command_works_after_the_process_was_killed(out, tmp_path):
    began, codeact = details(out), [sys.executable, "-m", "codeact", "undo"]
    cache = tmp_path / "cache"
    shutil.copytree(store.cache_folder() / "pyodide", cache / "pyodide")
    options = {"env": os.environ | {"CODEACT_CACHE": str(cache)}, "capture_output": True}
    assert subprocess.run([sys.executable, "-c", KILLED, out], **options).returncode == -9
    (row,) = json.loads(subprocess.run([*codeact, "--json"], **options).stdout)["sandboxes"]
    assert (row["folders"], row["added"], row["changed"], row["deleted"]) == ([str(out)], 3, 3, 5)
    assert subprocess.run([*codeact, row["id"][:8]], **options).returncode == 0
    assert details(out) == began and not any(cache.glob("undo/*/*"))


def test_the_command_leaves_an_open_sandbox_alone(sandbox, out, capsys):
    box = sandbox(write_paths={"/out": out})
    box.run(CHANGES)
    assert [main(["undo", *words]) for words in ([], ["last"], ["zz"])] == [0, 2, 2]
    listed, said = capsys.readouterr()
    assert "(still open)" in listed and "Close it first" in said and "nothing to undo" in said
    box.close()
    assert main(["undo", "last"]) == 0 and (out / "edited").read_text() == "host"


@pytest.mark.parametrize(("limit", "value"), [("MAX_SIZE", 7), ("MAX_COUNT", 1), ("MAX_AGE", 50)])
def test_only_ended_sandboxes_are_evicted(sandbox, out, kept, monkeypatch, limit, value):
    for age, name in zip((200, 100, 0), ("edited", "private", "touched"), strict=True):
        (out / name).write_text(name)
        box = sandbox(write_paths={"/out": out})
        box.put(f"/out/{name}", b"guest")
        if name != "edited":
            box.close()
        os.utime(kept / box.id / "journal.jsonl", (time.time() - age,) * 2)
    store.evict()
    assert originals(kept) == ["edited", "private", "touched"]
    monkeypatch.setattr(store, limit, value)
    store.evict()
    assert originals(kept) == ["edited", "touched"]


def test_version_1(tmp_path, kept):
    """The sample is never made again. Only its folder's path is changed."""
    shutil.copytree(Path(__file__).parents[1] / "agents/stored/undo-v1", kept / "sample")
    make(out := tmp_path / "out", "edited", "new")
    for name in "edited", "new":
        (out / name).write_text("guest")
    journal = kept / "sample/journal.jsonl"
    journal.write_text(journal.read_text().replace("/tmp/sample", str(out)) + '\n{"place": [')
    assert main(["undo", "sample"]) == 0
    assert {name: found[0] for name, found in details(out).items()} == {
        ".": None,
        "edited": b"host",
        "link": Path("edited"),
        "old": None,
        "old/a": b"host",
    }
    assert details(out)["old/a"][1:] == (0o100750, 10**18)
