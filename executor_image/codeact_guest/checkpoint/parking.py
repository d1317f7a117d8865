"""Forks the copy, and has it wait.

The copy reports on the control socket with its step, its pid and its end of a new link. One byte
on that link wakes it, and it answers with a framed `Losses`.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import warnings
from typing import Any

from codeact_guest.checkpoint import descriptors, losses
from codeact_guest.control import (
    CONTROL_DESCRIPTOR,
    COSTLY,
    JOURNAL_DESCRIPTOR,
    REPORT,
    anonymous_memory,
    set_oom_score,
)
from codeact_guest.journal import inode_of
from codeact_proto import plain_wire
from codeact_proto.framing import frame
from codeact_proto.v1.plain import Losses

# A fork handler can deadlock on a lock that one of a step's threads held.
_FORK_TIMEOUT_MS = 2000
_MAX_NAMES, _MAX_NAME = 20, 200


class Checkpoints:
    """The worker's side. A copy that fails to park leaves the older one standing."""

    def __init__(self) -> None:
        self.control = socket.socket(fileno=CONTROL_DESCRIPTOR)
        self.control.set_inheritable(False)
        ours = 1, 2, CONTROL_DESCRIPTOR, JOURNAL_DESCRIPTOR
        self._ours = {inode_of(os.fstat(number)) for number in ours}
        self.buffers = descriptors.Buffers(self._ours)
        self._lost_threads: set[str] = set()
        self._running: set[int] = set()

    def park(self, step: int) -> socket.socket | None:
        """Return None in the worker. In the copy, return the new link if it ever takes over."""
        random: Any = sys.modules.get("random")
        state = random.getstate() if hasattr(random, "getstate") else None
        self.buffers.flush()
        threads = losses.library_threads()
        self._running = {id(one) for one in threading.enumerate()[1:]}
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
            self._lost_threads |= threads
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
            # Until the supervisor has ranked it, a copy that could be costly is the first to die.
            set_oom_score("self", 1000 if anonymous_memory("self") > COSTLY else 0)
            files, cut = descriptors.detach({*self._ours, inode_of(os.fstat(parking))})
            link, theirs = socket.socketpair()
            link.setblocking(True)
            with theirs:
                socket.send_fds(self.control, [REPORT.pack(step, os.getpid())], [theirs.fileno()])
            os.close(parked)
            os.close(parking)
            if link.recv(1):
                link.sendall(frame(plain_wire.serialize(self._take_over(files, cut))))
                return link
        except BaseException:
            os._exit(1)
        os._exit(0)

    def _take_over(self, files: list[descriptors.OpenFile], cut: set[int]) -> Losses:
        databases, files = losses.close_databases(files)
        written, variables = descriptors.catch_up(files), []
        with contextlib.suppress(Exception):  # a step can make any object behave in any way
            namespace = vars(sys.modules["__main__"])
            variables = losses.broken_variables(namespace, databases, self._running, cut)
        locked = [file.path for file in files if file.is_locked]
        return Losses(*map(_bounded, (variables, written, locked, sorted(self._lost_threads))))


def _bounded(names: list[str]) -> list[str]:
    some = list(dict.fromkeys(names))[:_MAX_NAMES]
    return [name[:_MAX_NAME].encode(errors="replace").decode() for name in some]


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
