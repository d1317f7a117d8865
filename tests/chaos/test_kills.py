"""Kills at moments spread over a sandbox's whole life. `make chaos` runs this."""

import contextlib
import gc
import os
import random
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from codeact import Bubblewrap, Container, Pyodide
from codeact_harness.executors.bubblewrap import parents
from codeact_harness.executors.container import sweep
from codeact_harness.executors.container.engine import ENGINE_ERRORS, connect
from tests.chaos.own_engine import OwnEngine
from tests.chaos.workload import assert_no_half_file, prepare, work
from tests.support.executors import CONTAINER, labelled
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(1200)

GUESTS_CGROUP = re.compile(r"/codeact-[0-9a-f]{16}$")
KILLS = int(os.environ.get("KILLS", "40"))


@pytest.fixture
def label():
    return f"codeact.test-{secrets.token_hex(4)}"


@pytest.fixture
def scratch(monkeypatch):
    """The host's temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield folder


def containers(label, host=CONTAINER.host):
    with connect(host) as engine:
        return engine.containers(all=True, filters={"label": label})


def moments(span, count):
    """One in each of `count` equal parts."""
    seeded = random.Random(0)
    return [span * (part + seeded.random()) / count for part in range(count)]


def kill_throughout(executor, top, kill, after=lambda: None, count=KILLS):
    for name in ("warm-up", "control"):
        prepare(top / name)
        started = time.monotonic()
        assert work(executor, top / name) == "none"
        span = time.monotonic() - started
        parents.end_unused()
    outcomes = Counter()
    threads, descriptors = threading.active_count(), psutil.Process().num_fds()
    for number, moment in enumerate(moments(span, count)):
        prepare(folder := top / str(number))
        (timer := threading.Timer(moment, kill)).start()
        try:
            outcomes[work(executor, folder)] += 1
        finally:
            timer.join()
            after()
        assert_no_half_file(folder)
        assert eventually(lambda: not os.listdir(tempfile.gettempdir()))
    print("told by:", dict(outcomes))
    assert len(outcomes.keys() - {"none"}) >= 2
    assert eventually(lambda: threading.active_count() <= threads)
    gc.collect()  # docker-py leaves the socket of a failed connection to the collector
    assert eventually(lambda: psutil.Process().num_fds() <= descriptors)


@pytest.mark.parametrize("victim", ["container", "supervisor"])
def test_the_guest(victim, label, engine, tmp_path, scratch):
    def kill():
        with contextlib.suppress(*ENGINE_ERRORS), connect(CONTAINER.host) as client:
            for one in containers(label):
                client.kill(one) if victim == "supervisor" else client.remove_container(
                    one, force=True
                )

    def after():
        assert eventually(lambda: not containers(label))

    kill_throughout(labelled(label), tmp_path, kill, after)


def descendants(is_wanted):
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if is_wanted(process):
                yield process


def cgroups():
    return [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if "/codeact-" in folder]


def is_forked(process):
    return "codeact_guest.bubblewrap" in process.cmdline() and process.name() != "bwrap"


def is_parent(process):
    return is_forked(process) and process.parent().name() == "bwrap"


BUBBLEWRAPS_PARTS = {
    "supervisor": lambda process: is_parent(process.parent()),
    "parent": is_parent,
    "all": lambda process: True,
}


@pytest.mark.parametrize("victim", BUBBLEWRAPS_PARTS)
def test_bubblewrap(victim, tmp_path, scratch):
    """Each time there is no parent yet, so that kills land in its start too."""

    def kill():
        for process in list(descendants(BUBBLEWRAPS_PARTS[victim])):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def after():
        assert eventually(lambda: not [one for one in cgroups() if GUESTS_CGROUP.search(one)])
        parents.end_unused()
        assert not cgroups() and not list(descendants(bool))

    kill_throughout(Bubblewrap(), tmp_path, kill, after)


def test_deno(tmp_path, scratch):
    def kill():
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.name() == "deno":
                    child.kill()

    def after():
        assert eventually(lambda: not psutil.Process().children())

    kill_throughout(Pyodide(), tmp_path, kill, after)


@pytest.fixture
def own_engine():
    with tempfile.TemporaryDirectory() as folder:
        engine = OwnEngine(Path(folder))
        try:
            engine.start()
            engine.load(Container(variant="slim", host=CONTAINER.host).build())
            yield engine
        finally:
            engine.stop()


def test_the_engine(own_engine, tmp_path, scratch):
    def after():
        own_engine.restart()
        with connect(own_engine.host) as client:
            sweep.sweep(client, min_age=0)
        assert eventually(lambda: not containers(sweep.LABEL, own_engine.host))

    executor = Container(variant="slim", host=own_engine.host)
    kill_throughout(executor, tmp_path, own_engine.kill, after, KILLS // 3)


@pytest.mark.parametrize("kind", ["container", "bubblewrap", "pyodide"])
def test_the_host(kind, label, engine, tmp_path, scratch):
    def host(folder):
        prepare(folder)
        name = label if kind == "container" else kind
        process = psutil.Popen(
            [sys.executable, "-m", "tests.chaos.workload", name, folder],
            stdout=subprocess.PIPE,
            env={**os.environ, "TMPDIR": scratch},
            start_new_session=True,
        )
        assert process.stdout.readline() == b"ready\n"
        return process

    with host(tmp_path / "control") as control:
        started = time.monotonic()
        assert control.wait() == 0
    never_started = 0
    for number, moment in enumerate(moments(time.monotonic() - started, KILLS)):
        with host(folder := tmp_path / str(number)) as process:
            time.sleep(moment)
            os.kill(process.pid, signal.SIGKILL)
        time.sleep(1)  # the engine may still be carrying out the host's last call
        assert eventually(lambda: {one["State"] for one in containers(label)} <= {"created"})
        never_started += len(containers(label))
        sweep.sweep(engine, label, min_age=0)
        assert not containers(label)
        assert eventually(lambda: not any(in_session(process.pid)) and not cgroups())
        assert_no_half_file(folder, host_was_killed=True)
        assert eventually(lambda: not os.listdir(scratch), 2), os.listdir(scratch)
    print("left for the sweep:", never_started)


def in_session(leader):
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                yield process
