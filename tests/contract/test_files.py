"""put, get, read_paths and write_paths."""

import asyncio
import dataclasses
import io
import os
import subprocess
import sys
import tracemalloc

import pytest

from codeact import ConfigError, PolicyError, TransferError
from tests.support.executors import CONTAINER, ON_CLUSTER, ON_SERVER, guest_of


@pytest.fixture
def vault(tmp_path):
    folder = tmp_path / "my vault"
    (folder / "sub").mkdir(parents=True)
    (folder / "sub" / "año é.txt").write_text("accents")
    (folder / "link").symlink_to("sub/año é.txt")
    return folder


@pytest.mark.parametrize("size", [0, 5, 2**20, 3 * 2**20 + 1])
def test_put_and_get(box, size):
    data = os.urandom(size)
    box.put("new folder/é.bin", data)
    assert box.run("import os; os.path.getsize('new folder/é.bin')").value == size
    assert box.get("/tmp/new folder/é.bin") == data


def test_paths_and_file_objects(box, tmp_path):
    (tmp_path / "in").write_bytes(b"from a path")
    box.put("a", tmp_path / "in")
    asyncio.run(box.aput("b", io.BytesIO(b"from a file")))
    box.get("a", tmp_path / "out")
    box.get("b", sink := io.BytesIO())
    assert ((tmp_path / "out").read_bytes(), sink.getvalue()) == (b"from a path", b"from a file")
    assert asyncio.run(box.aget("a")) == b"from a path"


@pytest.mark.long
def test_large_files_stream_with_flat_host_memory(sandbox, tmp_path):
    box = sandbox(memory="1g")
    with open(tmp_path / "in", "wb") as file:
        file.truncate(60 << 20)
    tracemalloc.start()
    try:
        box.put("big", tmp_path / "in")
        box.get("big", tmp_path / "out")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (tmp_path / "out").stat().st_size == 60 << 20 and peak < 10 << 20


def test_a_failed_transfer_says_why_and_loses_nothing(sandbox, tmp_path):
    box = sandbox(disk="4m", max_transfer="6m")
    box.put("kept", b"old")
    (tmp_path / "kept").write_bytes(b"old")
    failures = [
        (lambda: box.get("missing", tmp_path / "kept"), "No such file.*missing"),
        (lambda: box.get("/tmp"), "Is a directory"),
        (lambda: box.get("kept", tmp_path / "no" / "folder"), "on the host"),
        (lambda: box.put("kept", tmp_path / "missing"), "on the host"),
        (lambda: box.put("kept", bytes(5 << 20)), "No space left"),
        (lambda: box.put("kept", bytes(7 << 20)), "max_transfer"),
        (lambda: box.put("kept", io.BytesIO(bytes(7 << 20))), "max_transfer|No space left"),
    ]
    for attempt, reason in failures:
        with pytest.raises(TransferError, match=reason):
            attempt()
    with pytest.raises(ConfigError, match=r"text\.encode"):
        box.put("kept", "text")
    assert box.get("kept") == (tmp_path / "kept").read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["kept"]
    box.put("room is back", bytes(3 << 20))


@pytest.mark.parametrize("mode", [0o644, 0o600])
def test_a_read_path(sandbox, vault, mode):
    (vault / "sub" / "año é.txt").chmod(mode)
    single = vault / "sub" / "año é.txt"
    box = sandbox(read_paths={"/data": vault, "here": vault, "/one/file.txt": single})
    paths = ["/data/sub/año é.txt", "/data/link", "here/link", "/one/file.txt"]
    assert box.run("[open(p).read() for p in paths]", {"paths": paths}).value == ["accents"] * 4
    assert box.run("open('beside', 'w').write('x')").status == "ok"


@pytest.mark.container
@pytest.mark.skipif(ON_CLUSTER or ON_SERVER, reason="there are no mounts")
def test_a_huge_folder_is_mounted_and_not_copied(sandbox, vault):
    with open(vault / "huge", "wb") as file:
        file.truncate(5 << 30)
    box = sandbox(read_paths={"/data": vault})
    assert box.run("import os; os.path.getsize('/data/huge')").value == 5 << 30
    (vault / "huge").chmod(0o600)
    with pytest.raises(PolicyError, match=r"must be copied, since .*huge is not readable"):
        sandbox(read_paths={"/data": vault})


def test_changes_are_on_the_host_when_run_returns(sandbox, vault):
    untouched = vault / "sub" / "año é.txt"
    (vault / "edit.sh").write_text("old")
    (vault / "edit.sh").chmod(0o750)
    (vault / "gone").write_text("x")
    before = untouched.stat()
    box = sandbox(write_paths={"/out": vault})
    result = box.run("""
import os
os.makedirs("/out/a/b")
open("/out/a/b/new", "wb").write(bytes(3_000_000))
open("/out/edit.sh", "w").write("new")
open("/out/sub/año é.txt", "w").write("accents")
os.rename("/out/gone", "/out/moved")
1/0""")
    assert (result.error.type, result.notes) == ("ZeroDivisionError", ())
    new = (vault / "a/b/new").stat()
    assert (new.st_size, new.st_uid) == (3_000_000, os.getuid())
    assert (vault / "edit.sh").read_text() == "new"
    assert (vault / "edit.sh").stat().st_mode & 0o777 == 0o750
    assert untouched.stat().st_ino == before.st_ino
    box.run("import shutil; shutil.rmtree('/out/a')")
    assert sorted(os.listdir(vault)) == ["edit.sh", "link", "moved", "sub"]


def test_quick_changes_of_one_size_are_all_seen(sandbox, tmp_path):
    box = sandbox(write_paths={"out": tmp_path / "made"})
    for digit in "0123456789":
        box.run(f"with open('out/n', 'w') as f: f.write('{digit}')")
        assert (tmp_path / "made" / "n").read_text() == digit


def test_the_hosts_own_changes_stand(sandbox, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("old")
    box = sandbox(write_paths={"/out": tmp_path})
    for name in "abc":
        (tmp_path / name).write_text("the host's")
    assert "changed on the host" in box.run("import os; os.remove('/out/b')").notes[0]
    assert [(tmp_path / name).read_text() for name in "abc"] == ["the host's"] * 3


def test_one_file_or_the_working_folder_as_a_write_path(sandbox, tmp_path):
    box = sandbox(write_paths={"/out/report.csv": tmp_path / "r.csv", ".": tmp_path / "work"})
    box.run("for p in '/out/report.csv', '/out/other', 'note': open(p, 'w').write('x')")
    assert sorted(str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*")) == [
        "r.csv",
        "work",
        "work/note",
    ]


@pytest.mark.parametrize(
    "ending",
    [
        "while 1: pass",
        "sum(range(10**12))",
        "import os; os._exit(1)",
    ],
)
@pytest.mark.long
def test_changes_come_back_after_a_hard_failure_or_the_result_says_not(sandbox, tmp_path, ending):
    box = sandbox(write_paths={"/out": tmp_path}, timeout=1)
    box.run("open('/out/early', 'w').write('1')")
    guest = guest_of(box)
    result = box.run(f"open('/out/late', 'w').write('2')\n{ending}")
    replaced = box.run("open('/out/early').read()").value == "1" and guest_of(box) is not guest
    assert (tmp_path / "late").exists() != replaced
    assert any("were not saved" in note for note in result.notes) == replaced


@pytest.mark.container
def test_a_crash_in_a_container_loses_no_file(sandbox, tmp_path):
    sandbox(write_paths={"/out": tmp_path}).run(
        "import os; open('/out/x', 'w').write('1'); os.abort()"
    )
    assert (tmp_path / "x").read_text() == "1"


NESTED = """
import os, sys
from codeact import *
top = sys.argv[1]
for name in "decoy", "absent":
    os.mkdir(f"{top}/{name}")
    open(f"{top}/{name}/f", "w").write("inner " + name)
    policy = Policy(read_paths={"/data": f"{top}/{name}"}, write_paths={"/out": f"{top}/out"})
    with Sandbox(eval(sys.argv[2]), policy=policy) as box:
        box.run("open('/out/f', 'w').write(open('/data/f').read())")
    print(open(f"{top}/out/f").read())
"""


@pytest.mark.container
@pytest.mark.long
def test_the_harness_inside_a_container_that_has_the_engines_socket(executor, engine, tmp_path):
    (tmp_path / "decoy").mkdir()
    (tmp_path / "decoy" / "f").write_text("the engine's own file of that name")
    inner = dataclasses.replace(CONTAINER, host=f"unix://{engine._custom_adapter.socket_path}")
    empty = "notmpcopyup" if engine.is_podman else ""  # or Podman fills it with what it covers
    # This machine's Python, through chroot, with a folder that the engine cannot see.
    container = engine.create_container(
        CONTAINER.build(),
        ["chroot", "/host", sys.executable, "-B", "-c", NESTED, str(tmp_path), repr(inner)],
        user="0",
        network_disabled=True,
        host_config=engine.create_host_config(
            binds=["/:/host:ro"],
            tmpfs=dict.fromkeys([f"/host{tmp_path}", "/host/mnt"], empty),
            network_mode="none",
        ),
        environment={"TMPDIR": "/mnt", "CODEACT_CACHE": "/mnt/cache"},
    )
    try:
        output = engine.attach(container, stream=True)
        engine.start(container)
        assert b"".join(output).decode() == "inner decoy\ninner absent\n"
    finally:
        engine.remove_container(container, force=True)


@pytest.mark.container
def test_an_engine_that_only_a_context_names(executor, engine, tmp_path):
    program = f"""
import docker, codeact
docker.context.ContextAPI.create_context("there", host="unix://{engine._custom_adapter.socket_path}")
print(codeact.Sandbox("container").run("6 * 7").value)
"""
    (tmp_path / "config.json").write_text("{}")
    env = {
        **os.environ,
        "DOCKER_HOST": "",
        "DOCKER_CONTEXT": "there",
        "DOCKER_CONFIG": str(tmp_path),
    }
    assert subprocess.check_output([sys.executable, "-c", program], env=env) == b"42\n"


def test_a_rename_that_cannot_be_saved_loses_nothing(sandbox, tmp_path):
    (tmp_path / "a").write_text("only copy")
    box = sandbox(write_paths={"/out": tmp_path})
    assert len(box.run("import os; os.rename('/out/a', '/out/a\\tb')").notes) == 2
    assert os.listdir(tmp_path) == ["a"]
    assert box.run("os.rename('/out/a\\tb', '/out/b')").notes == ()
    assert os.listdir(tmp_path) == ["b"]


def test_a_file_and_a_folder_can_trade_places(sandbox, tmp_path):
    box = sandbox(write_paths={"/out": tmp_path})
    box.run("import os, shutil; os.chdir('/out'); open('a', 'w'); os.mkdir('b'); open('b/x', 'w')")
    swap = "os.remove('a'); os.mkdir('a'); open('a/x', 'w'); shutil.rmtree('b'); open('b', 'w')"
    assert box.run(swap).notes == ()
    assert (tmp_path / "a/x").is_file() and (tmp_path / "b").is_file()


def test_a_conflict_keeps_the_hosts_file_and_is_tried_again(sandbox, tmp_path):
    box = sandbox(write_paths={"/out": tmp_path})
    (tmp_path / "log").write_text("the host's")
    assert "changed on the host" in box.run("open('/out/log', 'w').write('new')").notes[0]
    (tmp_path / "log").rename(tmp_path / "moved")
    assert box.run("pass").notes == ()
    assert [(tmp_path / name).read_text() for name in ("log", "moved")] == ["new", "the host's"]
