"""Reads the messages of whichever process is the worker."""

import contextlib
import select
import socket
from collections.abc import Callable, Iterable

from codeact_guest.supervisor.steps.output import SMALL_READ
from codeact_guest.supervisor.steps.processes import Processes
from codeact_proto import CHUNK_SIZE
from codeact_proto.framing import FrameError, FrameReader, frame


class WorkerLink:
    """A worker that hangs up, or sends what is no message, is ended."""

    def __init__(
        self, events: select.epoll, processes: Processes, on_message: Callable[[bytes], None]
    ) -> None:
        self._events = events
        self._processes = processes
        self._on_message = on_message
        self._frames = FrameReader()
        self._read_size = SMALL_READ
        self._is_listening = False

    def adopt(self, first_messages: Iterable[bytes]) -> None:
        """Listen to a new worker, and tell it what it has missed."""
        self._frames = FrameReader()
        self._read_size = SMALL_READ
        self._events.register(self._processes.link, select.EPOLLIN)
        self._is_listening = True
        with contextlib.suppress(OSError):  # Its death is noticed when it is reaped.
            self._processes.link.sendall(b"".join(map(frame, filter(None, first_messages))))

    def read(self) -> bool:
        """Take what the worker has sent, and say whether there may be more."""
        if not self._is_listening:
            return False
        try:
            data = self._processes.link.recv(self._read_size, socket.MSG_DONTWAIT)
            self._read_size = CHUNK_SIZE if len(data) >= SMALL_READ else SMALL_READ
            for message in self._frames.feed(data):
                self._on_message(message)
        except BlockingIOError:
            return False
        except (OSError, FrameError, IndexError):
            data = b""
        if not data:
            self.stop_listening()
            self._processes.end_worker()
        return bool(data)

    def stop_listening(self) -> None:
        if self._is_listening:
            self._events.unregister(self._processes.link)
            self._is_listening = False
