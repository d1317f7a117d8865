"""The container's boundary. Each probe is run twice: it fails, and succeeds once relaxed."""

import socket

import pytest

from codeact import Policy, PolicyError, Sandbox
from tests.support.executors import altered, guest_of

pytestmark = pytest.mark.container

PRCTL = "import ctypes; libc = ctypes.CDLL(None)\n"
NETWORK = {"NetworkDisabled": False, "host_config": {"NetworkMode": "host"}, "Hostname": ""}

PROBES = {
    "root": ("import os; os.getuid() == 0", {"User": "0:0"}),
    "capabilities": (
        PRCTL + "any(libc.prctl(23, n, 0, 0, 0) == 1 for n in range(41))",  # PR_CAPBSET_READ
        {"host_config": {"CapAdd": ["CHOWN"]}},
    ),
    "new privileges": (
        PRCTL + "libc.prctl(39, 0, 0, 0, 0) == 0",  # PR_GET_NO_NEW_PRIVS
        {"host_config": {"SecurityOpt": []}},
    ),
    "seccomp": (
        PRCTL + "libc.personality(0x0400000) != -1",  # the engine's profile allows few personas
        {"host_config": {"SecurityOpt": ["no-new-privileges", "seccomp=unconfined"]}},
    ),
    "writable root": (
        "import os; os.system('touch /var/lock/x /var/tmp/x 2>/dev/null') == 0",
        {"host_config": {"ReadonlyRootfs": False}},
    ),
}


@pytest.mark.parametrize("name", PROBES)
def test_privileges(sandbox, name):
    probe, relaxation = PROBES[name]
    assert sandbox().run(probe).value is False
    assert sandbox(altered(**relaxation)).run(probe).value is True


@pytest.mark.parametrize(
    ("relaxation", "problem"),
    [
        *((relaxation, "did not enforce") for _, relaxation in PROBES.values()),
        ({"host_config": {"Memory": 1 << 30, "MemorySwap": 1 << 30}}, "memory is not limited"),
        ({"host_config": {"CpuQuota": 150_000}}, "cpus is not limited"),
        ({"host_config": {"PidsLimit": 256}}, "processes is not limited"),
        ({"host_config": {"ShmSize": 64 << 20}}, "/dev/shm is writable"),
    ],
)
def test_an_engine_that_drops_a_limit_is_refused(executor, relaxation, problem):
    with pytest.raises(PolicyError, match=problem):
        Sandbox(altered(checked=True, **relaxation), policy=Policy()).start()


def test_the_hosts_loopback_is_out_of_reach(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        probe = f"import socket; socket.socket().connect_ex({server.getsockname()}) == 0"
        assert sandbox().run(probe).value is False
        assert sandbox(altered(**NETWORK)).run(probe).value is True


def test_the_engine_keeps_no_log(sandbox, engine):
    def logged(box):
        box.run("print('canary' * 10)")
        name = guest_of(box).name
        return engine.inspect_container(name)["HostConfig"]["LogConfig"]["Type"] != "none" and (
            b"canary" in engine.logs(name)
        )

    assert not logged(sandbox())
    assert logged(sandbox(altered(host_config={"LogConfig": {"Type": "json-file"}})))


def test_a_step_cannot_touch_the_supervisor(sandbox):
    box = sandbox()
    probe = """
import os, signal, subprocess
def reach(pid):
    try: os.close(os.open(f"/proc/{pid}/fd/1", os.O_WRONLY)); return True
    except PermissionError: return False
for number in signal.SIGINT, signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL:
    os.kill(1, number)
reach(1), reach(subprocess.Popen(["sleep", "5"]).pid)
"""
    assert box.run(probe).value == (False, True)
    assert box.run("7").value == 7
