"""Starts, signals and reaps everything that runs below the supervisor."""

import contextlib
import os
import signal
import socket
import sys

from codeact_guest.supervisor.confinement import oom_kills
from codeact_proto import CHUNK_SIZE

_EVERYONE = -1  # from PID 1, every other process in the container


class Processes:
    def __init__(self) -> None:
        self.worker: int | None = None
        self.link = socket.socket(socket.AF_UNIX)
        # The pipes outlive any one worker, so what it printed last is never lost.
        (stdout, self._stdout), (stderr, self._stderr) = os.pipe(), os.pipe()
        self.output_pipes = stdout, stderr
        self.child_ended, wake = os.pipe()
        for descriptor in (stdout, stderr, self.child_ended, wake):
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._earlier: set[int] = set()
        self._loadavg, self._last_pid = os.open("/proc/loadavg", os.O_RDONLY), b""
        self._oom_kills = 0
        self._killed = self._starved = False

    def start_worker(self) -> None:
        self.link.close()
        self.link, theirs = socket.socketpair()
        with theirs:
            for end in (self.link, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CHUNK_SIZE)
            self.worker = os.posix_spawn(
                sys.executable,
                [sys.executable, "-u", "-m", "codeact_guest.worker"],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, self._stdout, 1),
                    (os.POSIX_SPAWN_DUP2, self._stderr, 2),
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 3),
                ],
                setsid=True,
            )
        self._killed = self._starved = False
        self.remember()

    def remember(self) -> None:
        """Note what exists between steps, to tell later what a step is to blame for."""
        last_pid = os.pread(self._loadavg, 256, 0).split()[-1]
        # Most steps start no process, and then there is nothing new to learn.
        if last_pid != self._last_pid or last_pid == b"0" or len(self._earlier) > 2:
            self._last_pid = last_pid
            self._earlier = _process_ids()
            self._oom_kills = oom_kills()

    def interrupt_step(self) -> None:
        for pid in self._started_by_step() | {self.worker or 1}:
            _signal(pid, signal.SIGINT)

    def kill_started_by_step(self) -> None:
        # Stopped first, or they could fork faster than we can list them.
        _signal(_EVERYONE, signal.SIGSTOP)
        for pid in self._started_by_step():
            _signal(pid, signal.SIGKILL)
        _signal(_EVERYONE, signal.SIGCONT)

    def end_worker(self) -> None:
        """End a worker that has hung up. If it is already dying, its own cause stands."""
        if self.worker:
            _signal(self.worker, signal.SIGKILL)

    def kill_all(self, *, out_of_memory: bool = False) -> None:
        self._killed, self._starved = True, out_of_memory
        _signal(_EVERYONE, signal.SIGKILL)

    def reap(self) -> tuple[bool, str] | None:
        """If the worker ended, end all the rest. Return whether memory ran out, and the cause."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.child_ended, 4096)
        code = None
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG if code is None else 0))[0]:
                if ended[0] == self.worker:
                    code = os.waitstatus_to_exitcode(ended[1])
                    _signal(_EVERYONE, signal.SIGKILL)
        if code is None:
            return None
        self.worker = None
        if code >= 0:
            return False, f"exited with status {code}"
        out_of_memory = code == -signal.SIGKILL and not self._killed
        name = {number.value: number.name for number in signal.Signals}.get(-code, -code)
        return self._starved or (
            out_of_memory and oom_kills() > self._oom_kills
        ), f"was killed by {name}"

    def _started_by_step(self) -> set[int]:
        return _process_ids() - self._earlier


def _process_ids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _signal(pid: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
