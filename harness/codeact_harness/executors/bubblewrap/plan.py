"""From a policy to the parent that can serve it, and to that parent's command line."""

import os
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from codeact_harness.executors.bubblewrap import interpreter, preflight, runtime, syscalls
from codeact_harness.executors.bubblewrap.interpreter import NAME
from codeact_harness.executors.bubblewrap.keeper import V1_CONTROLLERS
from codeact_harness.executors.bubblewrap.view import Option, View, system_options
from codeact_harness.executors.linux import rules
from codeact_harness.executors.linux.layout import SHM, scratch_sizes
from codeact_harness.policy import PathGrant, Policy, is_within
from codeact_proto import HOME, WORKDIR
from codeact_proto.parent import CGROUPS, ROOT, USER

_SECCOMP = ("--seccomp",)
# No cgroup namespace: the parent must see its guests' cgroups, to fork into them.
_WALLS: tuple[Option, ...] = (
    *((f"--unshare-{name}",) for name in ("user", "pid", "net", "ipc", "uts")),
    *(("--uid", str(USER)), ("--gid", str(USER)), ("--hostname", "localhost")),
    _SECCOMP,
    *(("--as-pid-1",), ("--new-session",), ("--die-with-parent",)),
    *(("--proc", "/proc"), ("--dev", "/dev")),
    # For what is preloaded. Each guest covers them with its own.
    *(("--tmpfs", WORKDIR), ("--tmpfs", SHM), ("--dir", f"{HOME}/.local/lib/{NAME}/site-packages")),
)
_READ_ONLY: tuple[Option, ...] = (("--remount-ro", "/dev"), ("--remount-ro", "/"))


@dataclass(frozen=True)
class Plan:
    """Guests share a parent only if their plans are equal. It holds nothing of `Policy.env`."""

    options: tuple[Option, ...]
    program: tuple[str, ...]
    preload: tuple[str, ...]
    inodes: tuple[tuple[int, ...], ...]
    """Of the read paths and the cached folders, since a mount follows the file and not its name."""
    allowed: tuple[str, ...] = syscalls.ALLOWED
    tenant: str = ""
    """Linux shares the processors equally among parents, however many guests each has."""


def plan_for(
    view: View, policy: Policy, grants: Sequence[PathGrant], preload: Sequence[str]
) -> Plan:
    mounted = [grant for grant in grants if not grant.why_copied]
    scratch = sorted(scratch_sizes(policy, grants))
    options = [*_WALLS, *view.options, *(("--ro-bind", one.host, one.guest) for one in mounted)]
    options += [("--dir", path) for path in scratch]
    path = [runtime.SCRIPTS, preflight.SYSTEM_PATH]
    variables = rules.variables(policy, None, preloads=bool(preload))
    if view.prefix != interpreter.PREFIX:
        path.insert(1, f"{view.prefix}/bin")
        # Many interpreters look for their libraries where they were installed.
        real = interpreter.PREFIX
        taken = (*scratch, *(one.guest for one in mounted), ROOT, "/dev")
        if not any(is_within(real, one) or is_within(one, real) for one in taken):
            options += [("--symlink", view.prefix, real)]
        elif sysconfig.get_config_var("Py_ENABLE_SHARED"):
            variables["LD_LIBRARY_PATH"] = f"{view.prefix}/lib"
    variables["PATH"] = ":".join(path)
    options += [("--setenv", *pair) for pair in variables.items()]
    sources = view.runtime, *view.folders, *(one.host for one in mounted)
    inodes = [(found.st_dev, found.st_ino) for found in map(os.stat, sources)]
    return Plan(
        (*options, ("--chdir", ROOT), *_READ_ONLY),
        (runtime.PYTHON, "-u", "-m", "codeact_guest.bubblewrap"),
        tuple(preload),
        (*inodes, *(one.covers.version for one in mounted if one.covers)),
    )


def command(plan: Plan, group: Mapping[str, str], seccomp: int) -> list[str]:
    """`group` has the parent's cgroups, and `seccomp` is a descriptor with the filter."""
    options = [*_cgroup_options(group)]
    options += [
        (*option, str(seccomp)) if option == _SECCOMP else option for option in plan.options
    ]
    bwrap = preflight.program("bwrap", "bubblewrap")
    before: list[str] = []
    if os.geteuid() == 0:
        before, options = _leave_root(bwrap, options)
    return [*before, bwrap, *chain(*options), "--", *plan.program, *plan.preload]


def _cgroup_options(group: Mapping[str, str]) -> Iterator[Option]:
    if "" in group:
        yield "--ro-bind", group[""], CGROUPS
    else:
        yield from (("--dir", f"{CGROUPS}/{name}") for name in V1_CONTROLLERS)


def _leave_root(bwrap: str, options: Sequence[Option]) -> tuple[list[str], list[Option]]:
    """A user namespace that root has made is root to /proc/sys, which is a way out to the host.

    So an ordinary user makes it. A first bubblewrap puts the folders within that user's reach.
    """
    first: list[Option] = [("--dir", one) for one in ("/usr", "/etc", "/tmp", "/sources")]
    first += [("--ro-bind-try", "/usr/local", "/usr/local")]  # bwrap itself may be there
    first += [*system_options(), ("--ro-bind-try", "/etc/ld.so.cache", "/etc/ld.so.cache")]
    first += [("--bind", "/proc", "/proc"), ("--dev", "/dev")]
    first += [("--cap-drop", "ALL")]
    first += [("--cap-add", f"CAP_SET{kind}") for kind in ("UID", "GID")]
    second = []
    for number, option in enumerate(options):
        if option[0] == "--ro-bind":
            first.append(("--ro-bind", option[1], f"/sources/{number}"))
            option = "--ro-bind", f"/sources/{number}", option[2]
        second.append(option)
    become = preflight.program("setpriv", "util-linux"), f"--reuid={USER}", f"--regid={USER}"
    return [bwrap, *chain(*first), "--", *become, "--clear-groups", "--inh-caps=-all"], second
