"""What the host may be waiting for. `handle` runs on the session's reading thread."""

import contextlib
import threading
import time
from collections.abc import Iterator

from codeact_harness.errors import ProtocolError
from codeact_proto.chunks import Assembler, ChunkError
from codeact_proto.v1.executor_pb2 import Done, GuestMessage, Payload


class ProgressDeadline:
    """A deadline that moves with progress, so a slow link passes and a stalling guest fails."""

    _BASE_TIMEOUT = 15
    _SLOWEST_LINK = 2**20  # bytes a second
    _SLOWEST_READ = 20 * 2**20
    _ROUND_TRIP = 0.2

    def __init__(self, timeout: float = 0) -> None:
        self.size = 0
        self._deadline = time.monotonic() + (timeout or self._BASE_TIMEOUT)

    def moved(self, size: int) -> None:
        self.size += size
        self._deadline += size / self._SLOWEST_LINK

    def allow_for_reading(self, size: int) -> None:
        self._deadline += size / self._SLOWEST_READ

    def allow_for_round_trip(self) -> None:
        self._deadline += self._ROUND_TRIP

    @property
    def remaining(self) -> float:
        return self._deadline - time.monotonic()


@contextlib.contextmanager
def _chunk_errors() -> Iterator[None]:
    try:
        yield
    except ChunkError as error:
        raise ProtocolError(str(error)) from None


class Exchange:
    def __init__(self, max_value_size: int) -> None:
        self.over = threading.Event()
        self._assembler = Assembler(max_value_size)

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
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
    """A request that `Done` answers."""

    def __init__(self, max_value_size: int, deadline: ProgressDeadline) -> None:
        super().__init__(max_value_size)
        self.deadline = deadline
        self.done: Done | None = None
        self.data: bytes | bytearray = b""
        self._received = 0

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
        if kind == "done":
            self.data = self.take(message.done.value)
            self.done = message.done
            return True
        if kind == "chunk":
            if message.chunk.offset != self._received:
                raise ProtocolError("a chunk out of order")
            self._received += (size := len(message.chunk.data))
            self.deadline.moved(size)
        return super().handle(kind, message)
