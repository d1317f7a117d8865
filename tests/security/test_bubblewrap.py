"""What stands around a bubblewrap guest, beyond the probes of `codeact verify`."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from codeact import Bubblewrap, PolicyError, Sandbox
from codeact_harness.executors.bubblewrap import cgroups, packages, plan, view
from codeact_harness.executors.bubblewrap.parent import Parent
from tests.support.bubblewrap import WITHOUT_OWN_SECCOMP, altered, parent_of, supervisor_of
from tests.support.executors import SLOWDOWN, guest_of, identify

pytestmark = [pytest.mark.container, pytest.mark.bubblewrap]

PRELUDE = "import ctypes, os, socket; libc = ctypes.CDLL(None, use_errno=True)\n"
IN_PARENTS_PROC = "isolation.mount_proc = int\n"


def value(box, code, **variables):
    result = box.run(PRELUDE + code, variables)
    assert result.error is None, result.error
    return result.value


def test_no_home_no_project_and_a_made_up_etc(sandbox):
    files = [__file__, str(Path(view.__file__)), "/etc/passwd"]
    probe = "[os.path.exists(p) and open(p).read() == text for p, text in files.items()]"
    files = {path: Path(path).read_text() for path in files if not path.startswith("/tmp/")}
    assert value(box := sandbox(), probe, files=files) == [False] * len(files)
    shown = altered(more=[("--ro-bind", path, path) for path in files])
    assert value(sandbox(shown), probe, files=files) == [True] * len(files)

    assert (
        value(box, "import glob; glob.glob('/etc/java*/**/net.properties', recursive=True)") == []
    )
    assert {name for name in value(box, "os.listdir('/etc')") if "java" not in name} <= {
        *("alternatives", "fonts", "gitconfig", "group", "hosts", "ld.so.cache"),
        *("nsswitch.conf", "passwd", "pki", "protocols", "services", "ssl"),
    }
    elsewhere = """
known = "/bin /dev /etc /lib /lib32 /lib64 /opt/codeact /proc /sbin /sys /tmp /usr".split()
found = []
for folder, folders, names in os.walk("/"):
    folders[:] = [name for name in folders if os.path.join(folder, name) not in known]
    found += [name for name in names if os.path.join(folder, name) not in known]
added = {"local"} if os.path.isdir("/usr/local") and not os.path.islink("/usr/local") else set()
found, {*os.listdir("/usr")} & {"src", "games", *added}
"""
    assert value(box, elsewhere) == ([], set())


@pytest.fixture
def environment(monkeypatch):
    """Packages of our own making, in what passes for one of the system's folders."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        os.chmod(top := Path(top), 0o755)
        for name in ("packages/app-1.dist-info", "scripts", "source", "others"):
            (top / name).mkdir(parents=True)
        for name in ("source", "others"):
            (top / name / "app.py").write_text("KEY = 7")
        (top / "packages/app.pth").write_text(str(top / "source"))
        (top / "packages/app-1.dist-info/METADATA").write_text("Name: app\nVersion: 1\n")
        monkeypatch.setattr(view, "SYSTEM", (*view.SYSTEM, str(top)))
        monkeypatch.setattr(view, "_INSTALLED", (*view._INSTALLED, f"{top}/others"))
        monkeypatch.setattr(packages, "hosts_folders", lambda: (f"{top}/packages",))
        made = packages.Packages((f"{top}/packages",), f"{top}/scripts")
        monkeypatch.setattr(Bubblewrap, "_packages", lambda *_: made)
        yield top


@pytest.mark.parametrize("is_editable", [True, False])
def test_an_editable_installs_source_is_hidden_wherever_it_lies(sandbox, environment, is_editable):
    origin = {"url": (environment / "source").as_uri(), "dir_info": {"editable": is_editable}}
    (environment / "packages/app-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    box = sandbox()
    assert box.run("import app; app.KEY").status == ("error" if is_editable else "ok")
    assert box.environment.packages == (() if is_editable else ("app==1",))


def test_nor_are_packages_that_the_environment_leaves_out(sandbox, environment):
    probe = f"[os.listdir('{environment}/' + name) for name in ('others', 'source')]"
    assert value(sandbox(), probe) == [[], ["app.py"]]


def test_of_an_environments_scripts_only_pythons_are_shown(sandbox, environment):
    scripts = {"tool": "#!/elsewhere/python\nprint('ran')", "postactivate": "#!/bin/sh\necho ran"}
    for name, text in scripts.items():
        (environment / "scripts" / name).write_text(text)
        (environment / "scripts" / name).chmod(0o755)
    box = sandbox()
    assert box.exec("tool").stdout == "ran\n"
    assert [box.exec(f"command -v {name}").status for name in scripts] == ["ok", "error"]


def test_it_is_never_the_machines_root(sandbox):
    name = identify(box := sandbox())
    for process in (supervisor_of(name), parent_of(name)):
        groups = Path(f"/proc/{process.pid}/status").read_text().split("Groups:")[1].split("\n")[0]
        assert 0 not in (*process.uids(), *process.gids()) and "0" not in groups.split()
    assert value(box, "os.access('/proc/sys/kernel/core_pattern', os.W_OK)") is False


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make such a guest")
def test_a_guest_that_is_root_outside_is_refused(monkeypatch):
    monkeypatch.setattr(plan, "_leave_root", lambda bwrap, options: ([], options))
    with pytest.raises(PolicyError, match="the guest is the machine's root"):
        Sandbox(altered(code=IN_PARENTS_PROC + "# as root", checked=True)).start()


def test_a_guest_outside_its_cgroup_is_refused_though_it_reads_the_same_limits(
    sandbox, monkeypatch
):
    other, fork = guest_of(sandbox())._cgroup, Parent.fork
    monkeypatch.setattr(cgroups.Cgroup, "tasks_files", lambda _, f=other.tasks_files: f())
    monkeypatch.setattr(Parent, "fork", lambda self, _, ends: fork(self, other.name, ends))
    with pytest.raises(PolicyError, match=r"nothing ran: the guest is not in its cgroup\."):
        sandbox()


NO_LIMIT_ON_NAMESPACES = "isolation.forbid_namespaces = int\n"


@pytest.mark.parametrize(
    ("relaxed", "result"),
    [
        (WITHOUT_OWN_SECCOMP, -1),
        (NO_LIMIT_ON_NAMESPACES, -1),
        (WITHOUT_OWN_SECCOMP + NO_LIMIT_ON_NAMESPACES, 0),
    ],
    ids=["the limit", "the filter", "neither"],
)
def test_either_of_two_things_forbids_new_namespaces(sandbox, relaxed, result):
    assert value(sandbox(altered(code=relaxed)), "libc.unshare(0x10000000)") == result


def test_a_call_that_is_not_listed_is_denied(sandbox):
    probe = "libc.syncfs(-1), ctypes.get_errno()"
    assert value(sandbox(), probe) == (-1, errno.ENOSYS)
    assert value(sandbox(altered(allow=("syncfs",))), probe) == (-1, errno.EBADF)


FLAGS = "[os.statvfs(path).f_flag & flags == flags for path in paths]"


@pytest.mark.parametrize(
    ("paths", "flags", "relaxed"),
    [
        (["/tmp", "/dev/shm"], os.ST_NOSUID | os.ST_NODEV, {"code": "isolation.SCRATCH = 0"}),
        (["/proc/sys", "/sys/fs/cgroup/pids"], os.ST_RDONLY, {"code": "libc.READ_ONLY = 0"}),
        (["/dev"], os.ST_RDONLY, {"without": [("--remount-ro", "/dev")]}),
    ],
    ids=["scratch", "settings and limits", "devices"],
)
def test_the_flags_of_mounts(sandbox, paths, flags, relaxed):
    probe = f"paths = [p if os.path.exists(p) else os.path.dirname(p) for p in paths]\n{FLAGS}"
    assert all(value(sandbox(), probe, paths=paths, flags=flags))
    assert not any(value(sandbox(altered(**relaxed)), probe, paths=paths, flags=flags))


def test_the_programs_and_packages_are_read_only(sandbox):
    paths = ["/usr/bin", "/etc", "/opt/codeact/env", "/opt/codeact/1/site-packages", "/tmp"]
    assert value(sandbox(), FLAGS, paths=paths, flags=os.ST_RDONLY) == [True] * 4 + [False]


def test_the_users_keys_are_not_listed(sandbox):
    probe = "os.path.isfile('/proc/keys')"
    assert value(sandbox(), probe) is False
    assert value(sandbox(altered(code="isolation.MASKED = []")), probe) is True


def test_no_other_cgroup_can_be_seen(sandbox):
    probe = "'codeact' in open('/proc/self/cgroup').read() + str([*os.walk('/sys/fs/cgroup')])"
    assert value(sandbox(), probe) is False
    lax = altered(code="isolation.AFTER_FORK &= ~libc.NEW_CGROUP; isolation.mount_cgroups = len")
    assert value(sandbox(lax), probe) is True


def test_no_swap_is_allowed_even_where_the_machine_has_none_yet(sandbox, monkeypatch):
    probe = """
def read(name): return int(open("/sys/fs/cgroup/" + name).read())
try: room = read("memory.swap.max")
except FileNotFoundError:
    room = read("memory/memory.memsw.limit_in_bytes") - read("memory/memory.limit_in_bytes")
room
"""
    assert value(sandbox(), probe) == 0

    def with_swap(*arguments, real=cgroups.limits):
        limits = real(*arguments)
        return limits | {name: limits[name] + 2**20 for name in cgroups._OPTIONAL if name in limits}

    monkeypatch.setattr(cgroups, "limits", with_swap)
    assert value(sandbox(altered()), probe) == 2**20


def test_no_core_is_dumped(sandbox):
    probe = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (4096, 4096))"
    assert sandbox().run(probe).error.type == "ValueError"
    lax = "confinement.lower_limits = lambda n, f=confinement.lower_limits: f(n, {4: 4096})"
    assert sandbox(altered(code=lax)).run(probe).status == "ok"


# What one guest sets up, how another would find it, and what would let it.
CHANNELS = {
    "shared memory": (
        "libc.shmget(7, 4096, 0o1666)",
        "libc.shmget(7, 0, 0) >= 0",
        "isolation.AFTER_FORK &= ~libc.NEW_IPC",
    ),
    "loopback": (
        "server = socket.create_server(('127.0.0.1', 8000))",
        "socket.socket().connect_ex(('127.0.0.1', 8000)) == 0",
        "isolation.AFTER_FORK &= ~libc.NEW_NETWORK; isolation._start_loopback = int",
    ),
    "terminals": (
        "ends = os.openpty()",
        "os.path.exists('/dev/pts/0')",
        "isolation.mount_terminals = int",
    ),
    "/dev/shm": (
        "open('/dev/shm/note', 'w').close()",
        "os.path.exists('/dev/shm/note')",
        "real = isolation.mount_scratch\n"
        "isolation.mount_scratch = lambda layout: layout.scratch.pop('/dev/shm') and real(layout)",
    ),
    "/proc": (
        "__import__('subprocess').Popen(['sleep', '4242']); __import__('time').sleep(0.2)",
        "any('4242' in open(f'/proc/{p}/cmdline').read() for p in os.listdir('/proc') if p < ':')",
        IN_PARENTS_PROC,
    ),
    "signals": (
        "None",
        "sum(libc.kill(pid, 0) == 0 and libc.tgkill(pid, pid, 0) == 0 for pid in range(1, 99)) > 3",
        IN_PARENTS_PROC + "isolation.AT_FORK = libc.NEW_USERS",
    ),
}


@pytest.mark.parametrize("channel", CHANNELS)
def test_two_forks_of_one_parent_share_no(sandbox, executor, channel):
    set_up, look, relaxed = CHANNELS[channel]
    for on, is_found in ((executor, False), (altered(code=relaxed), True)):
        first, second = (sandbox(on, checkpoints=False) for _ in range(2))
        assert parent_of(identify(first)) == parent_of(identify(second))
        value(first, f"{set_up}\nNone")
        assert value(second, look) is is_found


def test_a_guest_that_kills_all_it_can_reaches_neither_its_parent_nor_another(sandbox):
    first, second = sandbox(), sandbox()
    parent = parent_of(identify(first))
    second.run("marker = 1")
    result = first.run(PRELUDE + "for pid in os.getppid(), -1, 0: libc.kill(pid, 9)")
    assert result.status == "crashed"
    assert second.run("marker").value == 1 and parent_of(identify(sandbox())) == parent


KEEPS_ALL = "os.closerange = min; os.dup2(0, 50)"


def held(process):
    found = set()
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.add(os.readlink(link))
    return found - {os.devnull}


def test_no_descriptor_is_handed_down(sandbox):
    for on, is_lax in ((altered(), False), (altered(code=KEEPS_ALL), True)):
        supervisor = supervisor_of(identify(box := sandbox(on, checkpoints=False)))
        box.run("pass")
        parents, workers = held(supervisor.parent()), held(supervisor.children()[0])
        assert bool(parents & workers) is is_lax
        assert ("/proc/loadavg" in workers) is is_lax  # one of the supervisor's
        if os.geteuid() == 0:  # nobody else may look into the supervisor
            assert bool(parents & held(supervisor)) is is_lax
            assert not any(path.endswith("/tasks") for path in held(supervisor))


def test_the_parent_is_walled_off_from_the_host_itself(sandbox, monkeypatch):
    monkeypatch.setenv("UNNAMED", "canary")
    parent = parent_of(identify(sandbox(altered(code="# one that starts now"))))
    for kind in ("user", "pid", "net", "ipc", "uts", "mnt"):
        assert os.readlink(f"/proc/{parent.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    status = Path(f"/proc/{parent.pid}/status").read_text()
    assert all(line in status for line in ("CapPrm:\t" + "0" * 16, "NoNewPrivs:\t1", "Seccomp:\t2"))
    has_variable = "UNNAMED" in parent.environ()
    assert os.getsid(parent.pid) == parent.pid and not has_variable


def test_a_read_path_is_its_own_guests_alone(sandbox, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir(mode=0o755)
        (tmp_path / name / name).touch(mode=0o644)
    probe = "os.path.exists('/data') and os.listdir('/data')"
    first, second = (sandbox(read_paths={"/data": tmp_path / name}) for name in ("first", "second"))
    assert [value(box, probe) for box in (first, second, sandbox())] == [
        ["first"],
        ["second"],
        False,
    ]
    (tmp_path / "second").rename(tmp_path / "old")
    (tmp_path / "first").rename(tmp_path / "second")
    box = sandbox(read_paths={"/data": tmp_path / "second"})
    assert value(box, probe) == ["first"] and not guest_of(box).grants[0].why_copied


@pytest.mark.skipif(os.geteuid() != 0, reason="the mount needs root")
def test_a_mount_below_a_read_path_is_read_only_too(sandbox, tmp_path):
    for name in ("granted/below", "other"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "other").chmod(0o777)
    subprocess.check_call(["mount", "--bind", tmp_path / "other", tmp_path / "granted/below"])
    try:
        box = sandbox(read_paths={"/data": tmp_path / "granted"})
        assert "Read-only" in box.run("open('/data/below/file', 'w')").error.message
        box.close()
        sandbox(write_paths={"/data": tmp_path / "granted"}).run("open('/data/below/file', 'w')")
        assert os.listdir(tmp_path / "other") == ["file"]
    finally:
        subprocess.check_call(["umount", tmp_path / "granted/below"])


def test_the_host_keeps_the_deadline_when_the_guest_is_frozen(sandbox):
    box = sandbox(timeout=1)
    supervisor_of(identify(box)).send_signal(signal.SIGSTOP)
    result = box.run("1")
    assert (result.status, result.state) == ("timeout", "lost")
    assert result.duration < (1 + 5) * SLOWDOWN
    assert box.run("7").value == 7
