"""Messages on their way to a guest."""

import asyncio
import contextlib
import functools
from collections import deque
from collections.abc import Iterable, Iterator

from codeact_harness.common import io_loop, off_loop
from codeact_harness.executors.base import Guest
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.executor_pb2 import HostMessage

Messages = Iterable[HostMessage]


class FromFiles(Iterator[HostMessage]):
    """Messages whose making may block, so that a thread must make each."""

    def __init__(self, messages: Messages) -> None:
        self._messages = iter(messages)
        _keep_freed_memory()

    def __next__(self) -> HostMessage:
        return next(self._messages)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc keeps only twice as much free memory as the largest block that it has freed.

    A chunk's copies take more than that, so each chunk would fault them in anew, at half the speed.
    """
    bytes(8 * CHUNK_SIZE)


class Outbox:
    """Each message is made only as the guest takes the last, so none pile up here.

    The messages of one call are sent with nothing in between. Any thread may send.
    """

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._waiting: deque[Iterator[HostMessage]] = deque()
        self._is_writing = False
        self._is_closed = False

    def send(self, messages: Messages) -> None:
        if not io_loop.is_current():
            io_loop.call(self.send, messages)
            return
        if self._is_closed:
            return
        self._waiting.append(iter(messages))
        if not self._is_writing:
            self._is_writing = True
            io_loop.spawn(self._write_all())

    def send_now(self, messages: Messages) -> None:
        """For messages that cost nothing to make. It saves a turn of the loop."""
        if not io_loop.is_current():
            io_loop.call(self.send_now, messages)
            return
        rest = iter(messages)
        while not (self._is_closed or self._is_writing or self._guest.is_behind):
            message = next(rest, None)
            if message is None:
                return
            self._guest.send(message)
            if message.HasField("chunk"):  # A large value must take turns with other guests.
                break
        self.send(rest)

    def close(self) -> None:
        self._is_closed = True
        self._waiting.clear()

    async def _write_all(self) -> None:
        try:
            with contextlib.suppress(OSError):  # The reader will find that the guest has gone.
                while self._waiting:
                    await self._write(self._waiting.popleft())
        finally:
            self._is_writing = False

    async def _write(self, messages: Iterator[HostMessage]) -> None:
        while not self._is_closed:
            await self._guest.drain()
            if isinstance(messages, FromFiles):
                message = await off_loop(lambda: next(messages, None))
            else:
                message = next(messages, None)
            if message is None or self._is_closed:
                return
            self._guest.send(message)
            await asyncio.sleep(0)
