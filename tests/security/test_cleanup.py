"""A guest never outlives its sandbox, or its host."""

import gc
import queue
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from codeact import Sandbox, SandboxClosedError
from codeact_harness.common import off_loop
from codeact_harness.executors.remote.guest import RemoteGuest
from codeact_harness.session.session import Session
from tests.support.executors import ON_SERVER, exists, identify, name_of
from tests.support.waiting import eventually

HOST = """
import sys
from codeact import *
from tests.support.executors import identify
box = Sandbox(eval(sys.argv[1]), policy=Policy(lifetime=float(sys.argv[2])),
              tools={"report": lambda: print(identify(box), flush=True)})
box.run("report(); sum(range(10**12))")
"""


def test_after_close(sandbox):
    box = sandbox()
    guest = identify(box)
    assert exists(guest)
    box.close()
    assert not exists(guest)


# A server starts a guest only once it has the first half of the handshake.
@pytest.mark.parametrize("moment", ["check"] if ON_SERVER else ["start", "handshake"])
def test_after_a_close_from_another_thread_in_mid_start(executor, monkeypatch, moment):
    def hold_up(guest):
        # A bubblewrap guest is known by its cgroup, which it enters a moment after its fork.
        eventually(lambda: exists(name_of(guest)))
        guests.put(name_of(guest))
        time.sleep(0.5)
        return guest

    async def slow_handshake(session, *arguments, **options):
        await off_loop(lambda: hold_up(session.guest))
        await handshake(session, *arguments, **options)

    guests = queue.SimpleQueue()
    start_guest = type(executor).start
    handshake = Session.handshake
    if moment == "start":
        monkeypatch.setattr(type(executor), "start", lambda *given: hold_up(start_guest(*given)))
    elif moment == "check":
        monkeypatch.setattr(RemoteGuest, "check", lambda guest, ready: hold_up(guest))
    else:
        monkeypatch.setattr(Session, "handshake", slow_handshake)
    box = Sandbox(executor)
    with ThreadPoolExecutor(1) as pool:
        start = pool.submit(box.start)
        guest = guests.get(timeout=60)
        assert exists(guest)
        box.close()
        assert not exists(guest)
        assert isinstance(start.exception(), SandboxClosedError)


def test_after_an_exception(executor):
    with pytest.raises(ZeroDivisionError), Sandbox(executor) as box:
        guest = identify(box)
        raise ZeroDivisionError
    assert not exists(guest)


def test_after_the_sandbox_is_forgotten(executor):
    box = Sandbox(executor)
    result = box.run("1")
    guest = identify(box)
    del box
    gc.collect()
    assert not exists(guest) and result.value == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_after_a_signal_to_the_host_in_mid_step(executor, number):
    assert_ends_after(executor, number, lifetime=600)


@pytest.mark.container
def test_at_its_lifetime_when_the_host_is_frozen(executor):
    assert_ends_after(executor, signal.SIGSTOP, lifetime=2)


def assert_ends_after(executor, number, lifetime):
    command = [sys.executable, "-c", HOST, repr(executor), str(lifetime)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as host:
        try:
            guest = host.stdout.readline().decode().strip()
            assert guest and exists(guest)
            host.send_signal(number)
            assert eventually(lambda: not exists(guest), 15)
        finally:
            host.kill()
