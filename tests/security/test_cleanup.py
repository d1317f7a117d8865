"""A container never outlives its sandbox, or its host."""

import gc
import signal
import subprocess
import sys

import pytest

from codeact import Sandbox
from tests.support.executors import CONTAINER, guest_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.container

HOST = f"""
import signal, sys
from codeact import *
signal.signal(signal.SIGINT, signal.default_int_handler)
box = Sandbox({CONTAINER!r}, policy=Policy(lifetime=float(sys.argv[1])),
              tools={{"report": lambda: print(box._lease.current.guest.name, flush=True)}})
box.run("report(); sum(range(10**12))")
"""


@pytest.fixture
def exists(engine):
    return lambda name: bool(engine.containers(all=True, filters={"name": name}))


def test_after_close(sandbox, exists):
    box = sandbox()
    name = guest_of(box).name
    assert exists(name)
    box.close()
    assert not exists(name)


def test_after_an_exception(executor, exists):
    with pytest.raises(ZeroDivisionError), Sandbox(executor) as box:
        name = guest_of(box).name
        raise ZeroDivisionError
    assert not exists(name)


def test_after_the_sandbox_is_forgotten(executor, exists):
    box = Sandbox(executor)
    result = box.run("1")
    name = guest_of(box).name
    del box
    gc.collect()
    assert not exists(name) and result.value == 1


@pytest.mark.parametrize(
    ("number", "lifetime"),
    [(signal.SIGINT, 600), (signal.SIGTERM, 600), (signal.SIGKILL, 600), (signal.SIGSTOP, 2)],
)
def test_after_a_signal_to_the_host_in_mid_step(executor, exists, number, lifetime):
    command = [sys.executable, "-c", HOST, str(lifetime)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as host:
        try:
            name = host.stdout.readline().decode().strip()
            assert name and exists(name)
            host.send_signal(number)
            assert eventually(lambda: not exists(name), 15)
        finally:
            host.kill()
