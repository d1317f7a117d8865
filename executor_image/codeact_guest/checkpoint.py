"""Between steps the worker parks a copy of itself, which takes over if the next step kills it.

The copy reports on the control socket with its step, its pid and its end of a new link. One byte
on that link wakes it, and it answers with one.
"""

import contextlib
import fcntl
import os
import select
import signal
import socket
import stat
import sys
import warnings
from typing import Any

from codeact_guest.control import CONTROL_DESCRIPTOR, REPORT, set_oom_score

# A fork handler can deadlock on a lock that one of a step's threads held.
_FORK_TIMEOUT_MS = 2000


class Checkpoints:
    """The worker's side. A copy that fails to park leaves the older one standing."""

    def __init__(self) -> None:
        self.control = socket.socket(fileno=CONTROL_DESCRIPTOR)
        self.control.set_inheritable(False)
        self._ours = {os.fstat(number).st_ino for number in (1, 2, CONTROL_DESCRIPTOR)}

    def park(self, step: int) -> socket.socket | None:
        """Return None in the worker. In the copy, return the new link if it ever takes over."""
        random: Any = sys.modules.get("random")
        state = random.getstate() if hasattr(random, "getstate") else None
        parked, parking = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with warnings.catch_warnings(action="ignore"):  # about forking with threads
                middle = os.fork()
                if not middle:
                    _daemonize()
            if middle:
                os.close(parking)
                parking = -1
                _await_copy(middle, parked)
                return None
            link = self._wait(step, parked, parking)
            parked = parking = -1
        finally:
            for descriptor in {parked, parking} - {-1}:
                os.close(descriptor)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if state:
            random.setstate(state)  # a fork reseeds it
        if loky := sys.modules.get("joblib.externals.loky.reusable_executor"):
            vars(loky)["_executor"] = None
        return link

    def _wait(self, step: int, parked: int, parking: int) -> socket.socket:
        try:
            set_oom_score("self", 0)
            self._close_descriptors(but=parking)
            link, theirs = socket.socketpair()
            link.setblocking(True)
            with theirs:
                socket.send_fds(self.control, [REPORT.pack(step, os.getpid())], [theirs.fileno()])
            os.close(parked)
            os.close(parking)
            if link.recv(1):
                set_oom_score("self", 1000)
                link.sendall(b"!")
                return link
        except BaseException:
            os._exit(1)
        os._exit(0)

    def _close_descriptors(self, but: int) -> None:
        """Share nothing with the worker, whose files move on and whose pipes must end."""
        for number in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                found = os.fstat(number)
                if stat.S_ISREG(found.st_mode):
                    flags = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
                    other = os.open(f"/proc/self/fd/{number}", flags)
                    os.lseek(other, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                elif number == but or found.st_ino in self._ours:
                    continue
                elif stat.S_ISSOCK(found.st_mode):
                    other = socket.socket(socket.AF_UNIX).detach()
                elif stat.S_ISFIFO(found.st_mode):
                    other = os.open(os.devnull, os.O_RDWR)
                else:
                    continue
                os.dup2(other, number, os.get_inheritable(number))
                os.close(other)


def _daemonize() -> None:
    """Fork again and be adopted by PID 1, or a step's os.wait() would wait for the copy."""
    try:
        os.setsid()
        if not os.fork():
            return
    except BaseException:
        os._exit(1)
    os._exit(0)


def _await_copy(middle: int, parked: int) -> None:
    poll = select.poll()
    poll.register(parked, select.POLLIN)
    if not poll.poll(_FORK_TIMEOUT_MS):
        for target in (-middle, middle):
            with contextlib.suppress(ProcessLookupError):
                os.kill(target, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(middle, 0)
