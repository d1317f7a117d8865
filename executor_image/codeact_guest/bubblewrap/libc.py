"""The system calls that `os` lacks."""

import ctypes
import os
import signal
import struct
from typing import Any

NEW_MOUNTS = 0x20000
NEW_CGROUP = 0x2000000
NEW_HOSTNAME = 0x4000000
NEW_IPC = 0x8000000
NEW_USERS = 0x10000000
NEW_PIDS = 0x20000000
NEW_NETWORK = 0x40000000
READ_ONLY = 1
NO_SETUID = 2
NO_DEVICES = 4
NO_EXEC = 8
REMOUNT = 32
BIND = 4096
RECURSIVE = 16384
PRIVATE = 1 << 18

_CLONE3 = 435
_WITH_PIDFD = 0x1000
_INTO_CGROUP = 1 << 33
_CAPABILITIES_V3 = 0x20080522
_DROP_FROM_BOUNDS = 24

_libc = ctypes.PyDLL(None, use_errno=True)
_mount = _libc.mount
_unshare = _libc.unshare
_prctl = _libc.prctl
_capset = _libc.capset
_mount.argtypes = [*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_char_p]


def clone(namespaces: int, cgroup: int | None) -> int | None:
    """Fork, and return a pidfd, or None in the child.

    No fork handler runs, and libc goes on believing that it has the caller's pid. That is sound
    from a PID 1 with one thread to the PID 1 of a new namespace.
    """
    pidfd = ctypes.c_int()
    flags = namespaces | _WITH_PIDFD | (0 if cgroup is None else _INTO_CGROUP)
    request = struct.pack(
        "11Q", flags, ctypes.addressof(pidfd), 0, 0, signal.SIGCHLD, 0, 0, 0, 0, 0, cgroup or 0
    )
    child = _checked("clone", _libc.syscall(_CLONE3, request, ctypes.c_size_t(len(request))))
    return pidfd.value if child else None


def unshare(namespaces: int) -> None:
    _checked("unshare", _unshare(namespaces))


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    _checked(f"mount {target}", _mount(*names, flags, options.encode()))


def release_free_memory() -> None:
    """Each fork would have to map it, and each exit to unmap it."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def drop_capabilities() -> None:
    """A new user namespace comes with them all, and emptying the bounding set drops none."""
    capability = 0
    while _prctl(_DROP_FROM_BOUNDS, capability, 0, 0, 0) == 0:
        capability += 1
    _checked("capset", _capset(struct.pack("Ii", _CAPABILITIES_V3, 0), bytes(24)))


def _checked(call: str, result: Any) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{call}: {os.strerror(number)}")
    return int(result)
