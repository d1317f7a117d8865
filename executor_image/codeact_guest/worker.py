"""The process that runs steps in a container: the kernel, hosted by CPython.

It never imports gRPC, so steps may fork. The supervisor starts it with a socket as descriptor 3,
and pipes as its stdout and stderr.
"""

import contextlib
import os
import socket
import sys

from codeact_guest.kernel.kernel import Kernel
from codeact_proto.framing import HEADER_SIZE, frame, message_size

LINK_DESCRIPTOR = 3


class CPython:
    def __init__(self) -> None:
        self._link = socket.socket(fileno=LINK_DESCRIPTOR)
        self._link.set_inheritable(False)
        self._process = os.getpid()
        self.kernel = Kernel(self)

    def send(self, message: bytes) -> None:
        self._link.sendall(frame(message))

    def wait(self) -> None:
        self._link.recv(1, socket.MSG_PEEK)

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
        if self.kernel.interrupts.delivered:
            _reap_children()

    def after_step(self) -> None:
        if os.getpid() != self._process:
            os._exit(0)  # a forked child that ran off the end of the step


def _reap_children() -> None:
    """The supervisor killed an interrupted step's processes; their zombies still hold pids."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main() -> None:
    # When memory runs out, the kernel must pick this process and not the supervisor.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    if sys.version_info >= (3, 14):
        import multiprocessing

        # The newer default cannot see functions that a step defined.
        multiprocessing.set_start_method("fork")
    try:
        CPython().kernel.serve()
    finally:
        os._exit(1)  # without waiting for a step's threads


if __name__ == "__main__":
    main()
