"""Whether this machine can have such guests, and the remedy where it cannot."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from codeact_harness.errors import ExecutorError
from codeact_harness.executors.bubblewrap import keeper
from codeact_harness.executors.linux.rules import DELEGATE_CONTROLLERS
from codeact_proto.parent import USER

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

_OLDEST_LINUX = (5, 7)
_INSTEAD = 'executor="container" or "pyodide"'
_APPARMOR = (
    "AppArmor keeps user namespaces from bubblewrap, as it does on Ubuntu since 24.04. As root, "
    "put `abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}` into "
    "/etc/apparmor.d/bwrap, and run `apparmor_parser -r /etc/apparmor.d/bwrap`. If there is a "
    "bwrap-userns-restrict beside it, first turn that off with `aa-disable`."
)
# The setting, the value with which it stands in the way, and one that does not.
_SWITCHES = (
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


def check_system() -> None:
    if sys.platform != "linux":
        raise ExecutorError(f"bubblewrap needs Linux. Here, use {_INSTEAD}.")
    release = os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_LINUX:
        raise ExecutorError(f"This needs Linux 5.7, not {release}. Upgrade, or use {_INSTEAD}.")


def program(name: str, package: str) -> str:
    """Root runs only the system's own."""
    found = shutil.which(name, path=SYSTEM_PATH) or (os.geteuid() != 0 and shutil.which(name))
    if not found:
        raise ExecutorError(missing(name, package))
    return os.path.abspath(found)


def missing(what: str, package: str) -> str:
    return (
        f"There is no {what}. Install the system's package, as with `sudo apt install {package}`."
    )


def setting(name: str) -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    return ""


def is_in_container() -> bool:
    marks = ("/.dockerenv", "/run/.containerenv")
    return any(map(os.path.exists, marks)) or "KUBERNETES_SERVICE_HOST" in os.environ


def has_cgroup_v2() -> bool:
    return "" in keeper.own_cgroups(keeper.read("/proc/self/cgroup"))


def cgroup_remedy(*, v2: bool, is_root: bool, in_container: bool) -> str:
    if in_container:
        return f"A container seldom lets its programs make cgroups. In one, use {_INSTEAD}."
    if not v2:
        how = "Turn the memory, cpu and pids controllers on" if is_root else "Run as root"
        return f"{how}, or boot with systemd.unified_cgroup_hierarchy=1 for cgroup v2."
    service = "In a systemd service, set Delegate=yes."
    if is_root:
        return f"The memory, cpu and pids controllers must be on. {service}"
    return (
        f"{service} Elsewhere, `systemd-run --user --scope true` must work, so log in as this user "
        f"and not through su or sudo. If a controller is lacking, {DELEGATE_CONTROLLERS}"
    )


def namespace_remedy(bwrap: str, read: Callable[[str], str], *, in_container: bool) -> str:
    for name, off, on in _SWITCHES:
        if read(name) == off:
            return f"User namespaces are off. As root, run `sysctl {name}={on}`."
    if in_container:
        return f"A container seldom lets its programs make namespaces. In one, use {_INSTEAD}."
    if read("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR.format(program=os.path.realpath(bwrap))
    return f"Ordinary users must be allowed to make user namespaces. Allow that, or use {_INSTEAD}."


def start_remedy() -> str | None:
    """Try namespaces within namespaces, as guests need them. If that fails, say why."""
    bwrap = program("bwrap", "bubblewrap")
    level = [bwrap, "--unshare-user", "--unshare-pid", "--unshare-net", "--dev-bind", "/", "/"]
    level += ["--proc", "/proc"]
    user = USER if os.geteuid() == 0 else None
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = [*level, *level, "/bin/true"]
        subprocess.run(command, cwd="/", user=user, capture_output=True, timeout=30, check=True)
        return None
    return namespace_remedy(bwrap, setting, in_container=is_in_container())
