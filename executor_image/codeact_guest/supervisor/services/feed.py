"""A pipe that is some process's stdin, filled from the host as it is read."""

import contextlib
import fcntl
import os
import select
from collections.abc import Callable

from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.plain import GuestMessage, Input, ProgramEvent


class Feed:
    """Never blocks, and holds one `Input` at most. The caller closes `theirs`.

    It asks for more only when the pipe has room. That holds one page at first, so a process that
    reads nothing takes no more than that from the host.
    """

    def __init__(
        self, events: select.epoll, number: int, post: Callable[[GuestMessage], None]
    ) -> None:
        self._events = events
        self._number = number
        self._post = post
        self.theirs, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self._resize(1)
        self._unwritten = memoryview(b"")
        self._is_last = False
        self._is_watched = self._has_written = False

    @property
    def waits_for_host(self) -> bool:
        return self._pipe >= 0 and not self._is_watched

    def ask(self) -> None:
        self._post(GuestMessage(program=ProgramEvent(self._number, wants_input=True)))

    def deliver(self, message: Input) -> None:
        if self.waits_for_host:
            self._unwritten = memoryview(message.data)
            self._is_last = message.last
            self._events.register(self._pipe, select.EPOLLOUT)
            self._is_watched = True

    def handle(self, descriptor: int) -> bool:
        """Serve a descriptor that is ready, or say that it is not ours."""
        if descriptor != self._pipe or not self._is_watched:
            return False
        if self._has_written:
            self._resize(CHUNK_SIZE // 4)
        if not self._unwritten and not self._is_last:
            self._unwatch()
            self.ask()
            return True
        try:
            self._unwritten = self._unwritten[os.write(self._pipe, self._unwritten) :]
            self._has_written = True
        except BlockingIOError:
            return True
        except OSError:  # nobody reads it any more
            self.close()
        if self._is_last and not self._unwritten:
            self.close()
        return True

    def close(self) -> None:
        if self._pipe >= 0:
            self._unwatch()
            os.close(self._pipe)
            self._pipe = -1

    def _unwatch(self) -> None:
        if self._is_watched:
            self._events.unregister(self._pipe)
            self._is_watched = False

    def _resize(self, size: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, size)
