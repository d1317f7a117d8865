"""What the worker and its subprocesses print."""

import contextlib
import os
import select
import time
from collections.abc import Sequence

from codeact_guest.capture import Capture, with_output
from codeact_proto import CHUNK_SIZE

# Output waits this long, so that a short step needs one message.
_DELAY = 0.01
# To ask for much more is to map and unmap memory, which costs more than a short step.
SMALL_READ = 1 << 16


class StepOutput:
    def __init__(self, events: select.epoll, pipes: Sequence[int], limit: int) -> None:
        self._events = events
        self._captures = {
            pipe: Capture(limit, is_stderr=bool(index)) for index, pipe in enumerate(pipes)
        }
        self.due: float | None = None
        for pipe in pipes:
            events.register(pipe, select.EPOLLIN)

    def listen(self, *, is_on: bool) -> None:
        """While it is off, a print costs no wake-up, and a full pipe has to wait."""
        for pipe in self._captures:
            self._events.modify(pipe, select.EPOLLIN if is_on else 0)

    def handle(self, descriptor: int) -> bool:
        """Serve a descriptor that is ready, or say that it is not ours."""
        if descriptor not in self._captures:
            return False
        # Two reads empty a pipe, and a writer that never stops cannot keep us here.
        with contextlib.suppress(BlockingIOError):
            data = os.read(descriptor, SMALL_READ)
            self._captures[descriptor].write(data)
            if len(data) == SMALL_READ:
                self._captures[descriptor].write(os.read(descriptor, CHUNK_SIZE))
        return True

    def position(self) -> list[int]:
        """How many bytes the step has written to each stream."""
        self._read_all()
        return [capture.written for capture in self._captures.values()]

    def when_due(self, *, in_step: bool) -> list[bytes]:
        if not (in_step and any(capture.unsent for capture in self._captures.values())):
            self.due = None
        elif self.due is None:
            self.due = time.monotonic() + _DELAY
        elif time.monotonic() >= self.due:
            self.due = None
            return with_output(self._captures.values(), b"")
        return []

    def ending_in(self, result: bytes) -> list[bytes]:
        self._read_all()
        self.due = None
        return with_output(self._captures.values(), result)

    def _read_all(self) -> None:
        for pipe in self._captures:
            self.handle(pipe)
