"""bubblewrap in the container's place, and weakened forms of it for the controls."""

import contextlib
import dataclasses
import os
from pathlib import Path

import psutil

from codeact import Bubblewrap
from codeact_harness.executors.build.recipe import data_packages

# The image's packages, but for one that needs Python 3.12.
DATA = sorted(data_packages()[0] - {"pandas-ta"} | {"tqdm"})
# "host" for this environment's packages, with which nothing is downloaded, or "data".
PACKAGES = os.environ.get("TEST_BUBBLEWRAP")
UNDER_TEST = Bubblewrap(packages={"host": None, "data": DATA}[PACKAGES]) if PACKAGES else None

_IMPORTS = """
import os
from codeact_guest.bubblewrap import isolation, libc, seeding
from codeact_guest.linux import confinement
from codeact_guest.linux import seccomp
"""
_SETUID = """
def mount_terminals():
    libc.mount("tmpfs", "/usr/share", "tmpfs")
    os.close(os.open("/usr/share/program", os.O_CREAT, 0o4755))
isolation.mount_terminals = mount_terminals
"""
_INNER_ROOT = """
write = isolation._write
isolation._write = lambda path, text: write(path, text.replace("65534 ", "0 ", 1))
"""
WITHOUT_OWN_SECCOMP = "seccomp.install = lambda: None\n"

# The change that takes away what each probe looks for.
RELAXED = {
    "user": {"code": _INNER_ROOT},
    "capabilities": {"code": "libc.drop_capabilities = lambda: None"},
    "setuid_files": {"code": _SETUID},
    "engine_seccomp": {"without": [("--seccomp",)]},
    "read_only_root": {"without": [("--remount-ro", "/")]},
    "no_network": {
        "without": [("--unshare-net",)],
        "code": "isolation.AFTER_FORK &= ~libc.NEW_NETWORK; isolation._start_loopback = int",
    },
    "open_files": {
        "code": "confinement.lower_limits = lambda _, f=confinement.lower_limits: f(2048)"
    },
    "own_seccomp": {"code": WITHOUT_OWN_SECCOMP},
    "memory": {"limits": {"memory": "1g"}},
    "cpus": {"limits": {"cpus": 1.5}},
    "processes": {"limits": {"processes": 2000}},
    "shm": {"limits": {"disk": "1g"}},
    "devices": {"more": [("--dev-bind", "/dev/null", "/dev/sda")]},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Altered(Bubblewrap):
    """The real plan with a change. Users have no such options."""

    code: str = ""
    """It runs in the parent, first of all."""
    without: tuple = ()
    more: tuple = ()
    allow: tuple = ()
    limits: tuple = ()
    checked: bool = False

    def _plan(self, *arguments):
        plan = super()._plan(*arguments)
        assert set(self.without) <= set(plan.options)
        options = [option for option in plan.options if option not in self.without]
        place = options.index(("--chdir", "/opt/codeact"))
        code = f"{_IMPORTS}{self.code}\nimport codeact_guest.bubblewrap.__main__"
        return dataclasses.replace(
            plan,
            options=(*options[:place], *self.more, *options[place:]),
            program=(*plan.program[:2], "-c", code),
            allowed=(*plan.allowed, *self.allow),
        )

    def start(self, policy, *more):
        guest = super().start(policy.model_copy(update=dict(self.limits)), *more)
        guest._policy = policy
        if not self.checked:
            guest.check = lambda ready: None
        return guest


def altered(*, without=(), more=(), limits=(), **rest):
    changes = {
        "without": tuple(without),
        "more": tuple(more),
        "limits": tuple(dict(limits).items()),
    }
    return Altered(packages=UNDER_TEST.packages, **changes, **rest)


def processes_of(cgroup):
    """Those alive in a cgroup with this in its path."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            is_member = cgroup in Path(f"/proc/{pid}/cgroup").read_text()
            if is_member and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def supervisor_of(guest):
    members = processes_of(guest)
    return next(process for process in members if process.parent() not in members)


def parent_of(guest):
    return supervisor_of(guest).parent()
