"""A guest never outlives its sandbox, or its host."""

import gc
import signal
import subprocess
import sys

import pytest

from codeact import Sandbox
from tests.support.executors import exists, identify
from tests.support.waiting import eventually

HOST = """
import signal, sys
from codeact import *
from tests.support.executors import identify
signal.signal(signal.SIGINT, signal.default_int_handler)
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
