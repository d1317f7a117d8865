"""Walls a new fork off from its parent and from the other guests, before it is sent any code."""

import fcntl
import os
import socket
import struct
from collections.abc import Sequence

from codeact_guest.bubblewrap import libc
from codeact_guest.linux import confinement
from codeact_proto.parent import CGROUPS, USER, Layout

# The first two come with the fork. The rest come after it, and so count against the guest's memory.
AT_FORK = libc.NEW_USERS | libc.NEW_PIDS
AFTER_FORK = libc.NEW_MOUNTS | libc.NEW_NETWORK | libc.NEW_IPC | libc.NEW_HOSTNAME | libc.NEW_CGROUP

SCRATCH = libc.NO_SETUID | libc.NO_DEVICES
_INERT = SCRATCH | libc.NO_EXEC
# They would name the host's processes, and its user's keys.
MASKED = [path for path in ("/proc/keys", "/proc/sched_debug") if os.path.exists(path)]
_SET_INTERFACE_FLAGS = 0x8914
_UP = 1


def isolate(layout: Layout, tasks_files: Sequence[int]) -> None:
    for descriptor in tasks_files:
        os.write(descriptor, b"0")
        os.close(descriptor)
    _map_user()
    libc.unshare(AFTER_FORK)
    libc.mount("", "/", flags=libc.RECURSIVE | libc.PRIVATE)
    mount_proc()
    mount_cgroups(layout.hierarchies)
    mount_terminals()
    mount_scratch(layout)
    _start_loopback()
    confinement.lower_limits(layout.open_files)
    libc.drop_capabilities()


def _map_user() -> None:
    """No user is root in the new namespace."""
    _write("/proc/self/setgroups", "deny")
    for name in ("uid_map", "gid_map"):
        _write(f"/proc/self/{name}", f"{USER} {USER} 1")


def mount_proc() -> None:
    libc.mount("proc", "/proc", "proc", _INERT)
    forbid_namespaces()
    libc.mount("/proc/sys", "/proc/sys", flags=libc.BIND)
    libc.mount("", "/proc/sys", flags=libc.REMOUNT | libc.BIND | libc.READ_ONLY | _INERT)
    for path in MASKED:
        libc.mount(os.devnull, path, flags=libc.BIND)


def forbid_namespaces() -> None:
    """Without capabilities, every other kind begins with a user namespace."""
    _write("/proc/sys/user/max_user_namespaces", "0")


def mount_cgroups(hierarchies: Sequence[str]) -> None:
    """Linux shows the very cgroup that we are in, so the limits read from there are ours."""
    if not hierarchies:
        # Linux does not mount a file system straight over itself.
        libc.mount("tmpfs", CGROUPS, "tmpfs", _INERT | libc.READ_ONLY)
        libc.mount("cgroup2", CGROUPS, "cgroup2", _INERT | libc.READ_ONLY)
    for controllers in hierarchies:
        for name in {"memory", "cpu", "cpuacct", "pids"}.intersection(controllers.split(",")):
            libc.mount(
                "cgroup", f"{CGROUPS}/{name}", "cgroup", _INERT | libc.READ_ONLY, controllers
            )


def mount_terminals() -> None:
    flags = libc.NO_SETUID | libc.NO_EXEC
    libc.mount("devpts", "/dev/pts", "devpts", flags, "newinstance,ptmxmode=0666,mode=620,max=64")


def mount_scratch(layout: Layout) -> None:
    """A read path may lie in a tmpfs, and a tmpfs in a read path."""
    covered = {
        path: os.open(path, os.O_PATH)
        for path in layout.mounts
        if any(path.startswith(f"{root}/") for root in layout.scratch)
    }
    for path in sorted([*layout.scratch, *covered], key=len):
        if path in covered:
            source = f"/proc/self/fd/{covered[path]}"
            _make_mount_point(path, is_folder=os.path.isdir(source))
            libc.mount(source, path, flags=libc.BIND | libc.RECURSIVE)
            os.close(covered[path])
        else:
            _make_mount_point(path, is_folder=True)
            libc.mount("tmpfs", path, "tmpfs", SCRATCH, f"size={layout.scratch[path]},mode=1777")


def _make_mount_point(path: str, *, is_folder: bool) -> None:
    if not os.path.exists(path):
        os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
        if not is_folder:
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o644))


def _start_loopback() -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        fcntl.ioctl(probe, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _write(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)
