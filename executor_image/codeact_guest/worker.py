"""The process that runs steps in a container: the kernel, hosted by CPython.

It never imports gRPC, so steps may fork. The supervisor starts it with a socket as descriptor 3,
and pipes as its stdout and stderr.
"""

import contextlib
import io
import os
import signal
import socket
import sys
from typing import Any

from codeact_guest.kernel.kernel import Kernel
from codeact_proto.framing import HEADER_SIZE, frame, message_size

LINK_DESCRIPTOR = 3


class CPython:
    def __init__(self) -> None:
        self._link = socket.socket(fileno=LINK_DESCRIPTOR)
        self._link.set_inheritable(False)
        self._process = os.getpid()
        self._descriptors = [os.dup(number) for number in (0, 1, 2)]
        self._streams = [sys.stdin, sys.stdout, sys.stderr]
        self._loop: Any = None
        self._interrupted = False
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

    def run_coroutine(self, coroutine: Any) -> Any:
        import asyncio

        # One loop for all steps, so that a client opened in one still works in the next.
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        task = self._loop.create_task(coroutine)
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()

    def before_step(self) -> None:
        """Undo what an earlier step may have done to the standard streams and to SIGINT."""
        for number, saved in enumerate(self._descriptors):
            os.dup2(saved, number)
            if _is_closed(self._streams[number]):
                self._streams[number] = _open_stream(number)
        sys.stdin, sys.stdout, sys.stderr = self._streams
        signal.signal(signal.SIGINT, self._interrupt)
        if self._interrupted:
            self._interrupted = False
            _reap_children()

    def after_step(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != self._process:
            os._exit(0)  # a forked child that ran off the end of the step

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True
        self.kernel.interrupts.deliver()


def _is_closed(stream: Any) -> bool:
    try:
        return bool(stream.closed)
    except ValueError:  # detached
        return True


def _open_stream(number: int) -> Any:
    raw = io.FileIO(number, "w" if number else "r", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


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
