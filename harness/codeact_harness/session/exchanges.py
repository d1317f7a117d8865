"""What the host may be waiting for. `handle` runs in the task that reads the guest."""

import contextlib
from collections.abc import Iterator

from codeact_harness.common import CancelScope, Latch, clock
from codeact_harness.errors import ProtocolError
from codeact_proto.chunks import Assembler, ChunkError
from codeact_proto.v1.executor_pb2 import Done, GuestMessage, Payload


class ProgressDeadline:
    """A deadline that moves with progress, so a slow link passes and a stalling guest fails.

    Only time spent waiting for the guest counts, and not that in which the host was frozen. Once
    `scope` has stopped, the guest has a few more seconds to finish in good order.
    """

    _BASE_TIMEOUT = 15
    _SLOWEST_LINK = 2**20  # bytes a second
    _SMALLEST_FILE = 4096  # as much time as this takes goes into any file
    _SLOWEST_READ = 20 * 2**20
    _ROUND_TRIP = 0.2
    _AFTER_STOP = 4

    def __init__(self, timeout: float = 0, scope: CancelScope | None = None) -> None:
        self.size = self.files = 0
        self._scope = scope
        self._allowed = timeout or self._BASE_TIMEOUT
        self._spent = self._spent_after_stop = 0.0

    def moved(self, size: int) -> None:
        self.size += size

    def allow_for_reading(self, size: int) -> None:
        self._allowed += size / self._SLOWEST_READ

    async def wait(self, reply: Latch) -> None:
        self._allowed += self._ROUND_TRIP
        while not reply.done() and self._spent_after_stop < self._AFTER_STOP:
            work = self.size + self.files * self._SMALLEST_FILE
            if self._spent >= self._allowed + work / self._SLOWEST_LINK:
                return
            started = clock.now()
            is_stopped = self._scope is not None and self._scope.stopped
            await CancelScope(timeout=0.5).wait(reply)
            waited = min(clock.now() - started, 1)
            self._spent += waited
            if is_stopped:
                self._spent_after_stop += waited


@contextlib.contextmanager
def _chunk_errors() -> Iterator[None]:
    try:
        yield
    except ChunkError as error:
        raise ProtocolError(str(error)) from None


class Exchange:
    """One request and its replies. `end` is called once: after the last, or when the guest goes."""

    def __init__(self, max_value_size: int) -> None:
        self.over = Latch()
        self._assembler = Assembler(max_value_size)

    async def handle(self, kind: str | None, message: GuestMessage) -> bool:
        """Take a message, and say whether it was the last."""
        if kind != "chunk" or message.output:
            raise ProtocolError(f"an unexpected message ({kind or 'empty'})")
        with _chunk_errors():
            self._assembler.add(message.chunk.offset, message.chunk.data)
        return False

    def end(self) -> None:
        self.over.set()

    def take(self, payload: Payload) -> bytes | bytearray:
        with _chunk_errors():
            return self._assembler.take(payload.inline, payload.chunked_size)


class Query(Exchange):
    """An exchange that `Done` answers."""

    def __init__(self, max_value_size: int, deadline: ProgressDeadline) -> None:
        super().__init__(max_value_size)
        self.deadline = deadline
        self.done: Done | None = None
        self.data: bytes | bytearray = b""
        self._received = 0

    async def handle(self, kind: str | None, message: GuestMessage) -> bool:
        if kind == "done":
            self.data = self.take(message.done.value)
            self.done = message.done
            return True
        if kind == "chunk":
            if message.chunk.offset != self._received:
                raise ProtocolError("a chunk out of order")
            size = len(message.chunk.data)
            self._received += size
            self.deadline.moved(size)
        return await super().handle(kind, message)
