"""What the container promises beyond the probes of `codeact verify`."""

import dataclasses
import os
import secrets
import subprocess

import pytest

from codeact import Policy, PolicyError, Sandbox
from codeact_harness.executors.container.spec import container_spec
from tests.support.executors import ON_BUBBLEWRAP, ON_GVISOR, altered, guest_of, relaxed

pytestmark = pytest.mark.container

NOTICED = ["user", "capabilities", "read_only_root", "open_files"]
NOTICED += [] if ON_GVISOR else ["engine_seccomp"]
NOTICED += [] if ON_GVISOR or ON_BUBBLEWRAP else ["no_new_privileges"]


@pytest.mark.parametrize(
    ("protection", "problem"),
    [
        *((name, "did not enforce") for name in NOTICED),
        *((name, f"{name} is not limited") for name in ("memory", "cpus", "processes")),
        ("shm", "/dev/shm is writable"),
    ],
)
def test_an_engine_that_drops_a_limit_is_refused(executor, protection, problem):
    policy = Policy(processes=40)  # so few that even gVisor's threads stay below the relaxed limit
    with pytest.raises(PolicyError, match=problem):
        Sandbox(relaxed(protection, checked=True), policy=policy).start()


SWAP_ALLOWED = """
import pathlib
def read(name): return int(pathlib.Path("/sys/fs/cgroup", name).read_text())
try: room = read("memory.swap.max")
except FileNotFoundError:
    room = read("memory/memory.memsw.limit_in_bytes") - read("memory/memory.limit_in_bytes")
room
"""


@pytest.mark.docker
@pytest.mark.host_kernel
def test_no_swap_is_allowed_even_where_the_machine_has_none_yet(sandbox):
    assert sandbox().run(SWAP_ALLOWED).value == 0
    with_swap = altered(host_config={"MemorySwap": Policy().memory + (1 << 20)})
    assert sandbox(with_swap).run(SWAP_ALLOWED).value == 1 << 20


@pytest.mark.docker
def test_an_engine_that_leaves_out_the_ulimits(sandbox):
    def as_rootless_podman(body):
        body["Env"] = container_spec(Policy(), (), "", resolves_localhost=True, podman=True)["Env"]
        for limit in body["HostConfig"]["Ulimits"]:
            limit.update(Soft=2048, Hard=2048)

    box = sandbox(dataclasses.replace(altered(checked=True), change=as_rootless_podman))
    probe = "from resource import *; getrlimit(RLIMIT_NOFILE), getrlimit(RLIMIT_CORE)"
    assert box.run(probe).value == ((1024, 1024), (0, 0))


@pytest.mark.docker
def test_no_core_is_dumped(sandbox):
    probe = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (4096, 4096))"
    assert sandbox().run(probe).error.type == "ValueError"
    assert sandbox(altered(ulimits={"core": 4096})).run(probe).status == "ok"


@pytest.mark.docker
@pytest.mark.host_kernel
def test_scratch_space_honours_no_setuid_bit_and_no_device(sandbox):
    probe = "import os; os.statvfs('/tmp').f_flag & (os.ST_NOSUID | os.ST_NODEV)"
    assert sandbox().run(probe).value == os.ST_NOSUID | os.ST_NODEV
    lax = altered(host_config={"Tmpfs": {"/tmp": "size=1m,mode=1777,suid,dev"}})
    assert sandbox(lax).run(probe).value == 0


@pytest.mark.docker
@pytest.mark.host_kernel
def test_shared_memory_is_not_shared_between_guests(sandbox):
    def passes(first, second):
        libc, key = "import ctypes; libc = ctypes.CDLL(None)\n", {"key": secrets.randbits(30) + 1}
        assert first.run(libc + "(made := libc.shmget(key, 4096, 0o1666))", key).value >= 0
        try:
            return second.run(libc + "libc.shmget(key, 0, 0)", key).value >= 0
        finally:
            first.run("libc.shmctl(made, 0, None)")

    assert not passes(sandbox(), sandbox())
    owner = sandbox(altered(host_config={"IpcMode": "shareable"}))
    joined = {"IpcMode": f"container:{guest_of(owner).name}", "ShmSize": 0}
    assert passes(owner, sandbox(altered(host_config=joined)))


@pytest.mark.docker
@pytest.mark.host_kernel
@pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="the mount needs root")
def test_a_mount_below_a_read_path_stays_out(sandbox, tmp_path):
    for name in ("granted/below", "other"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "other/canary").touch()
    probe, paths = "import os; os.listdir('/data/below')", {"/data": tmp_path / "granted"}
    recursive = altered(host_config={"Mounts": [], "Binds": [f"{paths['/data']}:/data:ro"]})
    as_root, below = ["sudo", "-n"] if os.geteuid() else [], tmp_path / "granted/below"
    subprocess.check_call([*as_root, "mount", "--bind", tmp_path / "other", below])
    try:
        assert sandbox(read_paths=paths).run(probe).value == []
        assert sandbox(recursive, read_paths=paths).run(probe).value == ["canary"]
    finally:
        subprocess.check_call([*as_root, "umount", below])


@pytest.mark.docker
def test_a_runtime_that_the_engine_lacks_or_would_ignore_is_refused(executor):
    with pytest.raises(PolicyError, match="would not use the runtime 'absent'"):
        Sandbox(dataclasses.replace(executor, runtime="absent")).start()


def test_the_engine_keeps_no_log(sandbox, engine):
    def logged(box):
        box.run("print('canary' * 10)")
        name = guest_of(box).name
        return engine.inspect_container(name)["HostConfig"]["LogConfig"]["Type"] != "none" and (
            b"canary" in engine.logs(name)
        )

    assert not logged(sandbox())
    assert logged(sandbox(altered(host_config={"LogConfig": {"Type": "json-file"}})))


@pytest.mark.host_kernel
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


FORK_BOMB = "import os\nwhile 1:\n  try: os.fork()\n  except OSError: pass"


def test_a_fork_bomb_costs_one_step(sandbox):
    box = sandbox(timeout=4 if ON_GVISOR else 1)
    # Under gVisor, the forks may fill the memory first.
    assert box.run(FORK_BOMB).status in (["timeout", "out_of_memory"] if ON_GVISOR else ["timeout"])
    assert box.run("7").value == 7


def test_a_fork_bomb_under_a_low_limit_spares_the_guest(sandbox):
    """gVisor's own threads count against the container's limit, and it dies without them."""
    box = sandbox(timeout=4 if ON_GVISOR else 1, processes=40)
    box.put("mine", b"kept")
    assert box.run(FORK_BOMB).status == "timeout"
    assert box.get("mine") == b"kept"


def test_the_host_keeps_the_deadline_when_the_guest_is_frozen(sandbox, engine):
    box = sandbox(timeout=1)
    engine.pause(guest_of(box).name)
    result = box.run("1")
    assert (result.status, result.state) == ("timeout", "lost")
    assert result.duration < 1 + 5
    assert box.run("7").value == 7
