"""A warm parent holds nothing, passes nothing on, and leaves nothing behind."""

import contextlib
import dataclasses
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from codeact import ConfigError, ExecutorError, Sandbox
from codeact_harness.executors.bubblewrap import keeper, parent, parents
from tests.support.bubblewrap import altered, parent_of, processes_of, supervisor_of
from tests.support.executors import SLOWDOWN, guest_of, identify
from tests.support.waiting import eventually

pytestmark = [pytest.mark.container, pytest.mark.bubblewrap]


@pytest.fixture
def own():
    """An executor whose parents no other test has."""
    return altered(code=f"# {secrets.token_hex(4)}", checked=True)


def group_of(box):
    return list(guest_of(box)._shared.parent.group.values())


def is_gone(group):
    return not processes_of(os.path.basename(group[0])) and not any(map(os.path.exists, group))


def with_module(source):
    code = f"open('/tmp/mine.py', 'w').write({source!r}); os.sys.path.append('/tmp')"
    return altered(code=code, preload=["mine"])


def remembers(process, text):
    with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            span, mode = line.split()[:2]
            start, end = (int(part, 16) for part in span.split("-"))
            with contextlib.suppress(OSError):
                if "w" in mode and text.encode() in os.pread(memory.fileno(), end - start, start):
                    return True
    return False


def test_it_never_has_code_data_or_credentials(sandbox, dns):
    env, credential, code, variable, reply, file = (secrets.token_hex(16) for _ in range(6))
    box = sandbox(
        env={"KEY": env},
        allow_hosts=["api.test"],
        credentials={"api.test": {"X-Key": credential}},
        tools={"ask": lambda: reply},
    )
    box.put("file", file.encode())
    box.run(f"kept = '{code}', given, ask(), open('file').read()", {"given": variable})
    given, guest = (env, code, variable, reply, file), identify(box)
    assert not any(remembers(parent_of(guest), text) for text in (*given, credential))
    worker = supervisor_of(guest).children()[0]
    assert all(remembers(worker, text) for text in given)


def test_forks_do_not_draw_the_same_numbers(sandbox, executor):
    draw = "import random, numpy, uuid; random.random(), numpy.random.rand(), uuid.uuid4().hex"
    for on, alike in ((executor, 0), (altered(code="seeding.reseed = int"), 1)):
        on = dataclasses.replace(on, preload=["random", "numpy.random"])
        first, second = (sandbox(on).run(draw).value for _ in range(2))
        assert sum(one == other for one, other in zip(first, second, strict=True)) == alike


# How a library would make a generator, with a seed or with None, and how to draw from it.
GENERATORS = {
    "random": ("random.Random(seed)", "random()"),
    "numpy": ("numpy.random.default_rng(seed)", "random()"),
    "numpy, spawned from": ("numpy.random.default_rng(seed)", "spawn(1)[0].random()"),
    "numpy, spawned": ("numpy.random.default_rng(seed).spawn(1)[0]", "random()"),
    "numpy's older kind": ("numpy.random.RandomState(seed and 1)", "rand()"),
}


def test_nor_from_a_librarys_own_generator_unless_that_has_a_seed(sandbox):
    makers = ", ".join(make for make, _ in GENERATORS.values())
    on = with_module(f"import numpy, random; made = [({makers}) for seed in (None, 2**127)]")
    draws = ", ".join(f"row[{n}].{draw}" for n, (_, draw) in enumerate(GENERATORS.values()))
    draw = f"import mine; [dict(zip(names, ({draws}))) for row in mine.made]"
    first, second = (sandbox(on).run(draw, {"names": [*GENERATORS]}).value for _ in range(2))
    assert [name for name in GENERATORS if first[0][name] == second[0][name]] == []
    assert first[1] == second[1]


def test_what_one_changes_in_a_preloaded_module_stays_its_own(sandbox, executor):
    on = dataclasses.replace(executor, preload=["pandas"])
    first = sandbox(on, cpus=2, checkpoints=False)
    assert first.run("import sys; sys.modules['pandas'].note = 1").status == "ok"
    probe = "import sys; hasattr(sys.modules['pandas'], 'note')"
    assert (first.run(probe).value, sandbox(on, cpus=2).run(probe).value) == (True, False)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("import absent", "No module named 'absent'"),
        ("import threading; threading.Timer(99, int).start()", "it starts a thread"),
        ("log = open('/tmp/log', 'w')", "it keeps /tmp/log open"),
        ("import mmap; shared = mmap.mmap(-1, 4096)", "which all guests would share"),
        ("import mmap; own = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)", None),
    ],
)
def test_a_module_that_would_join_guests_is_not_preloaded(sandbox, source, problem):
    refused = pytest.raises(ConfigError, match=f"Cannot preload mine: .*{problem}")
    with refused if problem else contextlib.nullcontext():
        sandbox(with_module(source))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_it_is_replaced(sandbox, own, number, monkeypatch):
    monkeypatch.setattr(parent, "_FORK_TIMEOUT", SLOWDOWN)
    group, old = group_of(box := sandbox(own)), parent_of(identify(box))
    box.close()
    old.send_signal(number)
    box = sandbox(own)
    assert box.run("7").value == 7 and parent_of(identify(box)) != old
    assert eventually(lambda: is_gone(group))


def test_the_host_clears_up_after_a_killed_keeper(sandbox, own):
    group, shared = group_of(box := sandbox(own)), guest_of(box)._shared
    shared.parent._keeper.kill()
    box.close()
    shared.retire()
    assert eventually(lambda: is_gone(group))


def test_even_if_that_had_only_begun_to_make_its_cgroups(own, monkeypatch, tmp_path):
    made, line = tmp_path / "made", 'os.makedirs(f"{folder}/{PARENT}")'
    dies = f"{line}; print(folder, end='', file=open({str(made)!r}, 'w')); os.kill(os.getpid(), 9)"
    (script := tmp_path / "keeper.py").write_text(
        Path(keeper.__file__).read_text().replace(line, dies)
    )
    monkeypatch.setattr(keeper, "__file__", str(script))
    with pytest.raises(ExecutorError):
        Sandbox(own).start()
    try:
        assert not os.path.exists(made.read_text())
    finally:
        keeper.remove([made.read_text()])


@pytest.mark.parametrize("limit", ["MAX_GUESTS", "MAX_AGE"])
def test_it_is_renewed_and_lasts_as_long_as_its_guests(sandbox, own, monkeypatch, limit):
    def seed():
        with Sandbox(own) as box:
            return box.run("hash('a')").value

    group, first = group_of(old := sandbox(own)), seed()
    assert seed() == first
    monkeypatch.setattr(parents, limit, 0)
    assert eventually(lambda: seed() != first)
    monkeypatch.undo()
    assert old.run("hash('a')").value == first
    old.close()
    assert eventually(lambda: is_gone(group))


def test_it_ends_when_unused(sandbox, own, monkeypatch):
    monkeypatch.setattr(parents, "MAX_IDLE", 0.2)
    group = group_of(box := sandbox(own))
    time.sleep(0.5)
    assert box.run("7").state == "kept"
    box.close()
    assert eventually(lambda: is_gone(group))


def test_only_a_few_unused_ones_are_kept(sandbox, own, monkeypatch):
    monkeypatch.setattr(parents, "MAX_KEPT", 1)
    boxes = [sandbox(dataclasses.replace(own, code=f"{own.code} {number}")) for number in range(2)]
    groups = list(map(group_of, boxes))
    for box in boxes:
        box.close()
    assert eventually(lambda: is_gone(groups[0])) and not is_gone(groups[1])


HOST = """
import os, sys, time
from codeact import *
from tests.support.executors import guest_of
box = Sandbox(eval(sys.argv[1])).start()
box.exec("setsid sleep 600 &>/dev/null &")
if not os.fork():
    os.read(0, 1); os._exit(0)  # a fork of the host, which outlives it
print(*guest_of(box)._shared.parent.group.values(), flush=True)
time.sleep(float(sys.argv[2]))
"""


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_it_ends_with_its_host(executor, ending):
    command = [sys.executable, "-c", HOST, repr(executor), "0" if ending == "exit" else "600"]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as host:
        group = host.stdout.readline().split()
        if ending == "kill":
            assert not is_gone(group)
            keepers = [one for one in host.children() if keeper.__file__ in one.cmdline()]
            host.kill()
            assert keepers and eventually(lambda: not any(map(is_alive, keepers)))
        assert eventually(lambda: is_gone(group), 15 * SLOWDOWN)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_what_a_killed_keeper_left_is_swept(sandbox):
    in_use = group_of(box := sandbox())
    place = os.path.dirname(in_use[0])
    old, young = (f"{place}/codeact-{int(time.time()) - age}-0abc" for age in (600, 0))
    for folder in (old, young):
        os.makedirs(f"{folder}/parent")
    try:
        keeper._sweep(place)
        assert (os.path.exists(old), os.path.exists(young)) == (False, True)
        assert box.run("7").state == "kept"
    finally:
        keeper.remove([old, young])


def test_the_hosts_own_settings_do_not_reach_it(sandbox, own):
    ignored = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    socket.setdefaulttimeout(0.01)
    try:
        box = sandbox(own)
        time.sleep(0.1)
        assert sandbox(own).run("7").value == 7 and box.exec("kill -HUP $$").status == "crashed"
    finally:
        socket.setdefaulttimeout(None)
        signal.signal(signal.SIGHUP, ignored)


def test_a_start_that_fails_leaves_nothing_and_says_why():
    before = set(psutil.Process().children())
    with pytest.raises(ExecutorError, match=r"(?s)bubblewrap did not start.*ZeroDivisionError"):
        Sandbox(altered(code="1 / 0")).start()
    with pytest.raises(ExecutorError, match="importing mine does not end Python"):
        Sandbox(with_module("import os; os._exit(1)")).start()
    assert set(psutil.Process().children()) <= before
