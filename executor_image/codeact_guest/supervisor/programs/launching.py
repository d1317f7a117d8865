"""The supervisor's hold on the launcher."""

import contextlib
import marshal
import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from codeact_guest import launcher
from codeact_guest.control import PROGRAM_MARK
from codeact_guest.linux import memfd
from codeact_proto.descriptors import RETRY_INTERVAL, try_to_send


class Report(NamedTuple):
    kind: int
    subject: int
    """A program's number, or the pid that was reaped."""
    detail: int
    """The program's pid, an errno, or the session of what was reaped."""
    status: int
    peak_memory: int
    cpu_time: float
    time: float


class Launcher:
    """Never blocks: a program may have stopped that process."""

    def __init__(self, events: select.epoll, oom_score: int) -> None:
        self._events = events
        self.link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        arguments = sys.executable, "-S", "-P", launcher.__file__, str(oom_score)
        with theirs, open(os.devnull, "r+b", 0) as nothing:
            descriptors = dict.fromkeys(range(3), nothing.fileno())
            descriptors[launcher.LINK_DESCRIPTOR] = theirs.fileno()
            self.pid = launcher.spawn(
                [*map(os.fsencode, arguments)], dict(os.environb), descriptors
            )
        kind, mark = PROGRAM_MARK
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(self.pid, kind, (mark, mark))
        self.link.setblocking(False)
        self.has_ended = False
        self.retry_at: float | None = None
        self._waiting: dict[int, list[int]] = {}
        """The descriptors of each program that Linux has had no room to pass on."""
        events.register(self.link, select.EPOLLIN)

    def launch(
        self,
        number: int,
        arguments: Sequence[bytes],
        env: Mapping[bytes, bytes],
        cwd: bytes,
        streams: Sequence[int],
    ) -> None:
        with open(memfd.create("program"), "wb") as request:
            marshal.dump((list(arguments), dict(env), cwd), request)
            request.flush()
            descriptors = [*streams, request.fileno()]
            if not self._waiting and self._send(number, descriptors):
                return
            self._waiting[number] = [os.dup(descriptor) for descriptor in descriptors]
        self.retry_at = self.retry_at or time.monotonic() + RETRY_INTERVAL

    def retry(self) -> None:
        self.retry_at = None
        for number, descriptors in list(self._waiting.items()):
            with contextlib.suppress(OSError):  # The launcher has ended, or is stopped.
                if self._send(number, descriptors):
                    self.withdraw(number)
                    continue
            self.retry_at = time.monotonic() + RETRY_INTERVAL
            return

    def withdraw(self, number: int) -> None:
        for descriptor in self._waiting.pop(number, ()):
            os.close(descriptor)

    def _send(self, number: int, descriptors: Sequence[int]) -> bool:
        return try_to_send(self.link, launcher.REQUEST.pack(number), descriptors)

    def reports(self) -> Iterator[Report]:
        for _ in range(256):  # a fork bomb's have no end
            try:
                data = self.link.recv(launcher.REPORT.size)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if len(data) != launcher.REPORT.size:
                self.has_ended = True
                return
            yield Report._make(launcher.REPORT.unpack(data))

    def close(self) -> None:
        for number in list(self._waiting):
            self.withdraw(number)
        self._events.unregister(self.link)
        self.link.close()
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
