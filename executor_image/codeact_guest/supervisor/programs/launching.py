"""The supervisor's hold on the launcher."""

import contextlib
import functools
import marshal
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from codeact_guest import launcher
from codeact_guest.control import anonymous_memory
from codeact_guest.launcher import Launch, Report, serving
from codeact_guest.linux import memfd, procfs
from codeact_guest.supervisor.steps.processes import fork
from codeact_proto.descriptors import RETRY_INTERVAL, try_to_send
from codeact_proto.v1.plain import Trial

# A larger launcher would hide too much of a short program's peak memory.
_LARGEST_FORK = 24 << 20
_SERVE = "from codeact_guest.launcher import serving; serving.serve({}, {}, {})"


class Launcher:
    """Never blocks: a program may have stopped that process.

    Args:
        trial: The first trial, in a guest that is for those.
        reseed: As `Processes` has it.
    """

    def __init__(
        self,
        events: select.epoll,
        oom_score: int,
        trial: Trial | None,
        reseed: Callable[[], None] | None,
    ) -> None:
        self._events = events
        self.runs_scripts = bool(trial and trial.as_script)
        settings = oom_score, trial is not None, self.runs_scripts
        self.link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, open(os.devnull, "r+b", 0) as nothing:
            descriptors = dict.fromkeys(range(3), nothing.fileno())
            descriptors[launcher.LINK_DESCRIPTOR] = theirs.fileno()
            if reseed and (self.runs_scripts or anonymous_memory("self") < _LARGEST_FORK):
                self.pid = fork(descriptors, lambda: serving.serve(*settings, reseed))
            else:
                flags = "-c" if self.runs_scripts else "-Sc"
                command = [sys.executable, flags, _SERVE.format(*settings)]
                arguments = [os.fsencode(word) for word in command]
                self.pid = launcher.spawn(arguments, dict(os.environb), descriptors)
        self.link.setblocking(False)
        self.has_ended = False
        self.retry_at: float | None = None
        self._waiting: dict[int, list[int]] = {}
        """The descriptors of each program that Linux has had no room to pass on."""
        events.register(self.link, select.EPOLLIN)

    @property
    def peak_memory(self) -> int:
        """Linux counts this as the least that each program has had."""
        return procfs.peak_memory(self.pid)

    @functools.cached_property
    def inherited_memory(self) -> int:
        """What a script starts with. Ask only once one has started."""
        return anonymous_memory(self.pid)

    def launch(self, number: int, launch: Launch, streams: Sequence[int]) -> None:
        with open(memfd.create("program"), "wb") as request:
            marshal.dump(tuple(launch), request)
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
