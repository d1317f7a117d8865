"""The process that runs steps in a Linux guest: the kernel, hosted by CPython.

It never imports gRPC, so steps may fork. The supervisor starts it with the descriptors of
`control`, its OOM score as an argument, and pipes as its stdout and stderr.
"""

import contextlib
import io
import os
import resource
import select
import socket
import sys
import threading

from codeact_guest.checkpoint.checkpoints import Checkpoints
from codeact_guest.checkpoint.descriptors import put_in_place
from codeact_guest.control import (
    ASK_POSITION,
    JOURNAL_DESCRIPTOR,
    LINK_DESCRIPTOR,
    POSITION,
    set_oom_score,
)
from codeact_guest.files.journal import Journal
from codeact_guest.kernel.kernel import Kernel
from codeact_proto.framing import HEADER_SIZE, frame, message_size

_CHILDREN_TIMEOUT = 0.5
_PATIENCE = 5
# A fork takes a core, which the reply needs on its way to the host. But if the last request came
# as soon as this, the next will wait for the fork.
_REPLY_FIRST_MS = 3


class CPython:
    """The kernel's runtime in a process. It forks a checkpoint only after a reply has gone."""

    def __init__(self) -> None:
        self._link = socket.socket(fileno=LINK_DESCRIPTOR)
        self._link.set_inheritable(False)
        self._process = os.getpid()
        self._checkpoints = Checkpoints()
        self._asking = threading.Lock()
        self._is_hurried = False
        os.set_inheritable(JOURNAL_DESCRIPTOR, False)
        self.kernel = Kernel(self, Journal(io.FileIO(JOURNAL_DESCRIPTOR, "a+")))

    def send(self, message: bytes) -> None:
        self._link.sendall(frame(message))

    def fileno(self) -> int:
        return self._link.fileno()

    def has_message(self) -> bool:
        return self._has_request(within_ms=0)

    def wait(self) -> None:
        self._has_request(within_ms=-1)  # `recv` would also wake when our own message is read

    def receive(self) -> bytes:
        return self._read(message_size(self._read(HEADER_SIZE)))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            piece = self._link.recv(size - len(data), socket.MSG_WAITALL)
            if not piece:
                os._exit(0)
            data += piece
        return data

    def before_step(self, step: int) -> None:
        """Nothing is left to do: `after_reply` has done it while the host was busy."""

    def position(self) -> tuple[int, int] | None:
        """Only the supervisor knows it, since subprocesses write to the same pipes."""
        if os.getpid() != self._process:
            return None
        control = self._checkpoints.control
        answer = b""
        with self._asking, contextlib.suppress(OSError):
            _drain(control)
            control.send(ASK_POSITION)
            while len(answer) != POSITION.size and select.select([control], [], [], _PATIENCE)[0]:
                answer = control.recv(POSITION.size)
        return POSITION.unpack(answer) if len(answer) == POSITION.size else None

    def open_stdin(self) -> None:
        """The supervisor has sent a pipe ahead of the step."""
        while not (pipes := socket.recv_fds(self._checkpoints.control, POSITION.size, 1)[1]):
            pass
        put_in_place(pipes[0], 0)

    def after_step(self) -> None:
        if os.getpid() != self._process:
            os._exit(0)  # a forked child that ran off the end of the step
        if self.kernel.hello.writes_back:
            with contextlib.suppress(Exception):
                self._checkpoints.flush_files(self._link.fileno())

    def is_behind_fence(self) -> bool:
        return resource.getrlimit(resource.RLIMIT_DATA)[0] != resource.RLIM_INFINITY

    def after_reply(self, step: int) -> None:
        if self.kernel.interrupts.delivered:
            _wait_for_children(self._checkpoints.control)
        if not (self.kernel.hello.checkpoints and step):
            return
        is_hurried = self._is_hurried or self._has_request(within_ms=_REPLY_FIRST_MS)
        with contextlib.suppress(Exception):  # with no pid to spare, the older copy stands
            while link := self._checkpoints.make(step, self._link.fileno()):
                self._link.close()
                self._link = link
                self._process = os.getpid()
                self._asking = threading.Lock()
                self.kernel.start_over()
            # Each page now faults on its first write. Take that cost while the model thinks.
            self._is_hurried = self._has_request(within_ms=_REPLY_FIRST_MS if is_hurried else 0)
            if not self._is_hurried:
                self.kernel.warm_up()

    def _has_request(self, within_ms: int) -> bool:
        poll = select.poll()
        poll.register(self._link, select.POLLIN)
        return bool(poll.poll(within_ms))


def _wait_for_children(control: socket.socket) -> None:
    """The supervisor kills an interrupted step's processes, whose zombies would still hold pids."""
    if select.select([control], [], [], _CHILDREN_TIMEOUT)[0]:
        _drain(control)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _drain(control: socket.socket) -> None:
    with contextlib.suppress(BlockingIOError):
        while control.recv(1, socket.MSG_DONTWAIT):
            pass


def main(oom_score: int) -> None:
    # When memory runs out, the kernel must pick this process and not the supervisor.
    set_oom_score("self", oom_score)
    # Within the container's share: a hundred busy children must not starve the supervisor.
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    if sys.version_info >= (3, 14):
        import multiprocessing

        # The newer default cannot see functions that a step defined.
        multiprocessing.set_start_method("fork")
    try:
        CPython().kernel.serve()
    finally:
        os._exit(1)  # without waiting for a step's threads


if __name__ == "__main__":
    main(int(sys.argv[1]))
