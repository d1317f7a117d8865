"""The supervisor's hold on the worker's checkpoint."""

import contextlib
import os
import signal
import socket
import struct

from codeact_guest.control import ASK_POSITION, PID, POSITION, REPORT, set_oom_score
from codeact_proto import CHUNK_SIZE, plain_wire
from codeact_proto.framing import FrameError, FrameReader
from codeact_proto.v1.plain import Losses

_WAKE_TIMEOUT = 2


class Checkpoint:
    """Holds at most one checkpoint, and `step` says whose state it has."""

    def __init__(self) -> None:
        self.control, self.workers_end = socket.socketpair(type=socket.SOCK_DGRAM)
        self.control.setblocking(False)
        self.pid: int | None = None
        self.step = 0
        self.made_at = 0.0
        self.is_ranked = False
        self.is_asked_position = False
        self.dying: set[int] = set()
        """Checkpoints that were killed, and may still hold their memory."""
        self._link: socket.socket | None = None

    def read_reports(self) -> None:
        """The old checkpoint is dropped only now that a new one stands."""
        with contextlib.suppress(OSError):
            for _ in range(16):
                data, descriptors, _flags, _ = socket.recv_fds(self.control, REPORT.size, 1)
                self.is_asked_position |= data == ASK_POSITION
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                    step, pid, self.made_at = REPORT.unpack(data.ljust(REPORT.size, b"\0"))
                    self.drop()
                    self._link = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
                    self.step = step
                    self.pid = pid if 1 < pid < 2**31 else None

    def allow_checkpoint(self) -> None:
        """After an interrupted step, the worker waits until its processes have been killed."""
        with contextlib.suppress(OSError):
            self.control.send(b"!")

    def tell_position(self, stdout: int, stderr: int) -> None:
        self.is_asked_position = False
        with contextlib.suppress(OSError):
            self.control.send(POSITION.pack(stdout, stderr))

    def wake(self) -> tuple[int, socket.socket, Losses] | None:
        """Return the new worker and its link, once it has shown that it is alive."""
        link = self._link
        frames = FrameReader()
        if self.pid and link:
            with contextlib.suppress(OSError, FrameError, ValueError, IndexError, struct.error):
                link.settimeout(_WAKE_TIMEOUT)
                link.sendall(b"!")
                for message in frames.feed(link.recv(CHUNK_SIZE)):
                    (pid,) = PID.unpack_from(message)
                    losses = plain_wire.parse(Losses, message[PID.size :])
                    if not 1 < pid < 2**31:
                        break
                    link.setblocking(True)
                    self.pid = self._link = None
                    return pid, link, losses
        self.drop()
        return None

    def drop(self) -> None:
        if self.pid:
            # Until it has gone, Linux must count on its memory, and not take the step's.
            set_oom_score(self.pid, 1000)
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
                self.dying.add(self.pid)
        self.forget()

    def forget(self) -> None:
        if self._link:
            self._link.close()
        self.pid = None
        self._link = None
        self.is_ranked = False
