"""What the probes do not try of programs: a hostile supervisor, and runaways."""

import threading
import time

import pytest

from tests.support.executors import exists, identify, running
from tests.support.waiting import eventually

pytestmark = pytest.mark.container

SUPERVISOR = """
import time
from codeact_guest.supervisor.programs import Programs
from codeact_proto.v1.plain import *
def start(self, request, real=Programs.start):
    def send(**fields): self._post(GuestMessage(program=ProgramEvent(1, **fields)))
    exec(request.arguments[0].partition(b"#")[2], globals(), locals())
    real(self, request)
Programs.start = start
import codeact_guest.supervisor.__main__
"""


@pytest.mark.parametrize(
    ("misdeed", "status", "reason"),
    [
        ("send(output=[Output(data=bytes(90_000))])", "ok", None),
        ("send(output=[Output(data=bytes(100_000))])", "crashed", "more output than"),
        ("send()", "crashed", "malformed"),
        ("send(wants_input=True)", "crashed", "a request for input"),
        ("time.sleep(60)", "timeout", "stopped answering"),
    ],
    ids=["honest", "output", "empty", "input", "silent"],
)
def test_a_hostile_supervisor(sandbox, misdeed, status, reason):
    box = sandbox(running(["python3", "-c", SUPERVISOR]), timeout=1)
    guest, done = identify(box), box.exec(f"true #{misdeed}")
    assert done.status == status and done.duration < 1 + 5
    assert reason is None or reason in " ".join(done.notes)
    assert eventually(lambda: exists(guest) == (status == "ok"))


@pytest.mark.parametrize(
    ("misdeed", "reason"),
    [
        ("for _ in range(3): send(output=[Output(data=bytes(2**20))])", None),
        ("for _ in range(9): send(output=[Output(data=bytes(2**20))])", "more output than its"),
        ("send(pid=5)", "a second pid"),
    ],
    ids=["honest", "output", "pid"],
)
def test_a_hostile_supervisor_of_a_program_in_the_background(sandbox, misdeed, reason):
    box = sandbox(running(["python3", "-c", SUPERVISOR]))
    has_ended = threading.Event()
    process = box.spawn(f"true #{misdeed}", on_output=lambda *_: has_ended.wait(20))
    assert eventually(lambda: not process.running)
    has_ended.set()
    done = process.wait()
    assert done.status == "ok" if reason is None else reason in " ".join(done.notes), done.notes


def test_a_callback_that_blocks_does_not_hold_the_deadline(box):
    done = box.exec("echo; sleep 1; touch late", timeout=0.3, on_output=lambda *_: time.sleep(1.3))
    assert done.status == "timeout" and box.exec("test -e late").exit_code == 1


@pytest.mark.host_kernel
@pytest.mark.parametrize(
    "bomb",
    [
        "import os\nwhile 1:\n  try: os.fork()\n  except OSError: pass",
        "import os\nos.close(1)\nwhile 1:\n  try: os.fork() or os.setsid()\n  except OSError: pass",
    ],
    ids=["attached", "detached"],
)
def test_a_fork_bomb_costs_one_call(sandbox, bomb):
    box = sandbox(processes=64)
    box.run("x = 1")
    assert box.exec(["python3", "-S", "-c", bomb], timeout=2).status == "timeout"
    assert int(box.exec("ps -e | wc -l").stdout) < 12 and box.run("x").value == 1


def test_a_link_does_not_lead_the_supervisor_to_its_own_files(box):
    box.exec("mkdir -p trap; ln -s /tmp/trap/victim trap/.codeact-partial; echo old > trap/victim")
    box.put("trap/f", b"new")
    assert (box.get("trap/f"), box.get("trap/victim")) == (b"new", b"old\n")
    for target in "fd/0", "mem", "environ":
        box.exec(["ln", "-sf", f"/proc/self/{target}", "trap/link"])
        for transfer in box.get, lambda path: box.put(path, b"x"):
            with pytest.raises(ValueError, match="transfer failed"):
                transfer("trap/link")
