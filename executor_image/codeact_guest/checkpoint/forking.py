"""Makes a copy whose parent is PID 1, since a step's os.wait() must not wait for it.

The usual way is to fork twice. But each fork copies the page tables, each exit frees them, and each
fork handler writes to pages, which must then be copied too. So a process with one thread is cloned,
and the clone gets a proper fork only if it has to take over.
"""

import _random
import contextlib
import ctypes
import os
import select
import signal
import sys
import warnings
from typing import Any

_CLONE = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
_AS_A_SIBLING = 0x8000 | signal.SIGCHLD.value
_LINKS_WITH_ONE_THREAD = 3
_HANDLERS_TIMEOUT = 1
_libc = ctypes.PyDLL(None)


def has_one_thread() -> bool:
    return os.stat("/proc/self/task").st_nlink == _LINKS_WITH_ONE_THREAD


def clone() -> int:
    """For a process with one thread, where no lock can be held. Return 0 in the copy."""
    if (pid := _libc.syscall(_CLONE, _AS_A_SIBLING, 0, 0, 0, 0)) < 0:
        raise OSError("no process can be made")
    return int(pid)


def fork_away() -> int:
    """Return 0 in the copy. Elsewhere, return a child that leads its group and is about to end."""
    if middle := _fork():
        return middle
    try:
        os.setsid()
        if not _fork():
            return 0
    except BaseException:
        os._exit(1)
    os._exit(0)


def become_whole() -> None:
    """In a clone: have libc and the libraries learn of its pid, or just libc if a handler hangs."""
    with contextlib.suppress(OSError):
        done, doing = os.pipe()
        try:
            if not (child := _fork()):
                os.write(doing, b"!")
                return
            poll = select.poll()
            poll.register(done, select.POLLIN)
            if poll.poll(_HANDLERS_TIMEOUT * 1000):
                os._exit(0)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            if _libc.fork() > 0:
                os._exit(0)
        finally:
            os.close(done)
            os.close(doing)


def _fork() -> int:
    random: Any = sys.modules.get("random")
    generator: Any = getattr(random, "_inst", None)
    # By its base class, for which this does not count as giving it a seed.
    state = _random.Random.getstate(generator) if generator else None
    with warnings.catch_warnings(action="ignore"):  # about forking with threads
        child = os.fork()
    if state and not child:
        _random.Random.setstate(generator, state)  # A fork reseeds it.
    return child
