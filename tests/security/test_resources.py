"""Each limit is tried just under and just over. The control is the same probe, with more room."""

import pytest

from tests.support.executors import guest_of

FILL = """
import contextlib, os
for folder in ("/tmp", "/dev/shm"):
    with contextlib.suppress(OSError), open(f"{folder}/fill", "wb", buffering=0) as file:
        for _ in range(40 * 16):
            file.write(bytes(2**16))
sum(os.path.getsize(f"{f}/fill") for f in ("/tmp", "/dev/shm") if os.path.exists(f"{f}/fill"))
"""

SPAWN = """
import subprocess
children = []
try:
    while len(children) < 70: children.append(subprocess.Popen(["sleep", "60"]))
except BlockingIOError: pass
len(children)
"""

BURN = """
import os, time
start, used = time.monotonic(), time.process_time()
while time.process_time() - used < 0.4: pass
0.4 / (time.monotonic() - start)
"""


def test_memory(sandbox):
    probe = "len(b'x' * ({} << 20))"
    box = sandbox(memory="256m")
    assert box.run(probe.format(200)).status == "ok"
    assert box.run(probe.format(260)).status == "out_of_memory"
    assert sandbox(memory="384m").run(probe.format(260)).status == "ok"


def test_disk(sandbox):
    assert 15 << 20 <= sandbox(disk="16m").run(FILL).value <= 16 << 20
    assert sandbox(disk="32m").run(FILL).value > 16 << 20


@pytest.mark.container
def test_processes(sandbox):
    assert 24 <= sandbox(processes=64).run(SPAWN).value < 64
    assert sandbox(processes=128).run(SPAWN).value == 70


@pytest.mark.container
def test_a_fork_bomb_costs_one_step(sandbox):
    box = sandbox(timeout=1)
    result = box.run("import os\nwhile 1:\n  try: os.fork()\n  except OSError: pass")
    assert result.status == "timeout"
    assert box.run("7").value == 7


@pytest.mark.container
def test_cpus(sandbox):
    assert sandbox(cpus=0.2).run(BURN).value < 0.25
    roomy = sandbox(cpus=1)
    assert any(roomy.run(BURN).value > 0.25 for _ in range(10))  # other tests share the cores


def test_time(sandbox):
    probe = "import time; time.sleep({})"
    box = sandbox(timeout=1.5)
    assert box.run(probe.format(0.8)).status == "ok"
    assert box.run(probe.format(2)).status == "timeout"
    assert sandbox(timeout=10).run(probe.format(2)).status == "ok"


@pytest.mark.container
def test_the_host_keeps_the_deadline_when_the_guest_is_frozen(sandbox, engine):
    box = sandbox(timeout=1)
    engine.pause(guest_of(box).name)
    result = box.run("1")
    assert (result.status, result.state) == ("timeout", "lost")
    assert result.duration < 6
    assert box.run("7").value == 7
