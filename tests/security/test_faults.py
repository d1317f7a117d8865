"""Whatever is killed, and when: a true result or a clear error, no half file, nothing left."""

import contextlib
import dataclasses
import io
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from codeact import ExecutorError, Sandbox, TransferError
from codeact_harness.common import CancelScope, in_thread
from codeact_harness.executors.container import spec, sweep
from codeact_harness.sandbox.files.transfers import _Download
from tests.support import bubblewrap
from tests.support.executors import CONTAINER, ON_BUBBLEWRAP, ON_CLUSTER, exists, guest_of, identify
from tests.support.executors import kill as remove
from tests.support.waiting import eventually
from tests.support.web import copy

SIZE = 40 << 20


class Cable:
    """Stands between the host and the engine. Cutting it is what the engine's death looks like."""

    def __init__(self, engine_socket, folder):
        self.host, self._open = f"unix://{folder}/engine", [socket.socket(socket.AF_UNIX)]
        self._open[0].bind(f"{folder}/engine")
        self._open[0].listen()
        threading.Thread(target=self._serve, args=(engine_socket,), daemon=True).start()

    def _serve(self, engine_socket):
        with contextlib.suppress(OSError):
            while True:
                ends = self._open[0].accept()[0], socket.socket(socket.AF_UNIX)
                self._open += ends
                ends[1].connect(engine_socket)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    def cut(self):
        for end in self._open:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


@pytest.fixture
def doomed(request, executor, sandbox):
    """Returns a function from a victim to a sandbox and the way to kill that victim."""

    def make(victim, **options):
        if victim == "deno":
            box = sandbox(**options)
            return box, guest_of(box).process.kill
        if victim == "pod":
            name = identify(box := sandbox(**options))
            return box, lambda: remove(name)
        if ON_BUBBLEWRAP:
            name = identify(box := sandbox(**options))
            return box, getattr(bubblewrap, f"{victim}_of")(name).kill
        engine = request.getfixturevalue("engine")
        if victim == "engine":
            folder = tempfile.TemporaryDirectory()
            cable = Cable(engine._custom_adapter.socket_path, folder.name)
            request.addfinalizer(lambda: (cable.cut(), folder.cleanup()))
            return sandbox(dataclasses.replace(executor, host=cable.host), **options), cable.cut
        box = sandbox(**options)
        name = identify(box)
        if victim == "supervisor":  # PID 1, and nothing else
            return box, lambda: engine.kill(name)
        return box, lambda: engine.remove_container(name, force=True)

    return make


class Trigger(io.RawIOBase):
    """A file that sets off the kill in mid-transfer."""

    def __init__(self, kill):
        self._kill, self._calls = kill, 0

    def _count(self):
        self._calls += 1
        if self._calls == 3:
            self._kill()

    def read(self, size):
        self._count()
        return bytes(size) if self._calls < 40 else b""


PARTS = ["pod"] if ON_CLUSTER else ["container", "supervisor", "engine"]
PARTS = ["supervisor", "parent"] if ON_BUBBLEWRAP else PARTS
VICTIMS = [*(("container", part) for part in PARTS), ("pyodide", "deno")]


@pytest.mark.parametrize(("executor", "victim"), VICTIMS, indirect=["executor"])
@pytest.mark.parametrize("moment", ["idle", "step", "tool", "put", "get", "write-back"])
def test_a_kill(doomed, victim, moment, tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"old")
    tools = {"kill": lambda: kill(), "later": lambda: threading.Timer(0.2, kill).start()}
    box, kill = doomed(victim, tools=tools, write_paths={"/out": tmp_path}, timeout=20)
    guest, started = identify(box), time.monotonic()
    box.run("marker = 1")
    if moment in ("get", "write-back"):
        kill_in_mid_download(monkeypatch, kill)

    if moment in ("put", "get"):
        box.run(f"open('big', 'wb').write(bytes({SIZE}))")
        with pytest.raises(TransferError, match=r"the guest (stopped|was evicted or deleted)"):
            box.put("new", Trigger(kill)) if moment == "put" else box.get("big", tmp_path / "file")
    elif moment == "idle":
        kill()
        assert eventually(lambda: not exists(guest))
    code = {
        "step": "later()\nwhile 1: pass",
        "tool": "kill(); __import__('time').sleep(10)",
        "write-back": f"open('/out/file', 'wb').write(bytes({SIZE}))",
    }.get(moment, "marker")
    result = box.run(code)

    assert result.state == "lost" and any("are gone" in note for note in result.notes)
    assert result.status == ("ok" if moment == "write-back" else "crashed")
    assert time.monotonic() - started < 20
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}
    assert eventually(lambda: not exists(guest))
    if victim == "engine":
        with pytest.raises(ExecutorError, match="No container engine answered"):
            box.run("1")
    else:
        assert box.run("'marker' in dir()").value is False


def kill_in_mid_download(monkeypatch, kill):
    real = _Download.handle

    async def handle(self, kind, message):
        if self.size == 1 << 20:
            # The engine answers a kill only once the container's output has been read.
            await CancelScope(timeout=10 if ON_CLUSTER else 2).wait(in_thread(kill))
        return await real(self, kind, message)

    monkeypatch.setattr(_Download, "handle", handle)


HOST = f"""
import os, sys
from codeact import *
from codeact_harness.sandbox.files.transfers import _Download
from tests.support.executors import identify
die = lambda *_: os.kill(os.getpid(), 9)
real = _Download.handle
_Download.handle = lambda self, *message: die() if self.size else real(self, *message)
policy = Policy(write_paths={{"/out": sys.argv[2]}})
box = Sandbox(eval(sys.argv[1]), tools={{"die": die}}, policy=policy)
print(identify(box.start()), flush=True)
box.run("die()" if sys.argv[3] == "tool" else "open('/out/file', 'wb').write(bytes({SIZE}))")
"""


@pytest.mark.pyodide
def test_the_host_is_killed_while_deno_starts(executor):
    code = """
import os, tempfile
from codeact import Policy, Pyodide
guest = Pyodide().start(Policy(), [], None)
print(guest.process.pid, *os.listdir(tempfile.gettempdir()), flush=True)
os.kill(os.getpid(), 9)
"""
    with tempfile.TemporaryDirectory() as scratch:
        environment = {**os.environ, "TMPDIR": scratch}
        host = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, env=environment)
        guest, flag = host.stdout.decode().split()
        assert eventually(lambda: not exists(guest) and flag not in os.listdir(scratch))


@pytest.mark.parametrize("moment", ["tool", "write-back"])
def test_the_host_is_killed(executor, moment, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "file").write_bytes(b"old")
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-c", HOST, repr(executor), out, moment]
        host = subprocess.run(
            command, stdout=subprocess.PIPE, env={**os.environ, "TMPDIR": scratch}
        )
        assert host.returncode == -signal.SIGKILL and os.listdir(scratch) == []
    assert eventually(lambda: not exists(host.stdout.decode().strip()))
    assert {path.name: path.read_bytes() for path in out.iterdir()} == {"file": b"old"}


@pytest.mark.container
def test_a_container_that_never_started_is_swept_by_its_label(sandbox, engine):
    assert spec.LABEL in engine.inspect_container(identify(sandbox()))["Config"]["Labels"]
    label = f"codeact.test-{secrets.token_hex(4)}"
    ours, other = f"ours-{label}", f"other-{label}"
    for name, labels in ((ours, [label]), (other, [])):
        engine.create_container(CONTAINER.build(), name=name, labels=labels, network_disabled=True)
    try:
        sweep.sweep(engine, label)
        assert exists(ours)  # it is young, so someone may be about to start it
        sweep.sweep(engine, label, min_age=0)
        assert (exists(ours), exists(other)) == (False, True)
    finally:
        engine.remove_container(other)


@pytest.mark.container
@pytest.mark.skipif(ON_CLUSTER, reason="its nodes have no room for them")
@pytest.mark.long
def test_forty_sandboxes_start_at_once(executor):
    all_up = threading.Barrier(40, timeout=150)

    def use(number):
        with Sandbox(executor) as box:
            all_up.wait()
            return box.run("n", {"n": number}).value

    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(use, range(40))) == list(range(40))
