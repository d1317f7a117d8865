"""The supervisor's hold on the worker's parked copy."""

import contextlib
import os
import signal
import socket

from codeact_guest.control import REPORT, set_oom_score
from codeact_guest.supervisor import confinement

_WAKE_TIMEOUT = 1
# The copy keeps each page that the worker has since changed. Once that is a real share of a filling
# container, the job matters more: the copy is to die first.
_FULLNESS, _COSTLY = 0.6, 32 << 20
# Asking what the copy holds walks all its pages, so it is done only as memory grows.
_STRIDE = 8 << 20


class Parked:
    """Holds at most one copy, and `step` says whose state it has."""

    def __init__(self) -> None:
        self.control, self.workers_end = socket.socketpair(type=socket.SOCK_DGRAM)
        self.control.setblocking(False)
        self.pid: int | None = None
        self.step = self._looked_at = 0
        self._link: socket.socket | None = None
        self._yielded: int | None = None  # the worker that it has swapped scores with

    @property
    def has_yielded(self) -> bool:
        return self._yielded is not None

    def read_reports(self) -> None:
        """The old copy is dropped only now that a new one stands."""
        with contextlib.suppress(OSError):
            for _ in range(16):
                data, descriptors, _flags, _ = socket.recv_fds(self.control, REPORT.size, 1)
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                    step, pid = REPORT.unpack(data.ljust(REPORT.size, b"\0"))
                    self.drop()
                    self._link = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
                    self.step, self.pid = step, pid if 1 < pid < 2**31 else None

    def allow_checkpoint(self) -> None:
        """After an interrupted step, the worker waits until its processes have been killed."""
        with contextlib.suppress(OSError):
            self.control.send(b"!")

    def wake(self) -> tuple[int, socket.socket] | None:
        """Return the new worker and its link, once it has shown that it is alive."""
        pid, link = self.pid, self._link
        if pid and link:
            with contextlib.suppress(OSError):
                link.settimeout(_WAKE_TIMEOUT)
                link.sendall(b"!")
                if link.recv(1):
                    link.setblocking(True)
                    self.pid = self._link = self._yielded = None
                    return pid, link
        self.drop()
        return None

    def drop(self) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self.forget()

    def forget(self) -> None:
        self._looked_at = 0
        if self._link:
            self._link.close()
        if self._yielded:
            set_oom_score(self._yielded, 1000)
        self.pid = self._link = self._yielded = None

    def yield_if_costly(self, worker: int, limit: int) -> None:
        used = confinement.used_memory()
        self._looked_at = min(self._looked_at, used)
        if (
            self.pid is None
            or self._yielded
            or used < max(limit * _FULLNESS, self._looked_at + _STRIDE)
        ):
            return
        self._looked_at = used
        if confinement.private_memory(self.pid) > _COSTLY:
            self._yielded = worker
            set_oom_score(self.pid, 1000)
            set_oom_score(worker, 0)
