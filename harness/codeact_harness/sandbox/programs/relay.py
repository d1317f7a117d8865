"""The stdin of a program, which comes as it is written: by its user, or by another program."""

from collections.abc import Callable, Iterable, Iterator

from codeact_harness.common import CancelScope
from codeact_harness.errors import ProtocolError
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.executor_pb2 import HostMessage, Input


class Relay:
    """Use it on the I/O loop. Its writer bounds what it holds."""

    failure = None
    size = 0

    def __init__(self, start: bytes, on_taken: Callable[[], None] = lambda: None) -> None:
        self._on_taken = on_taken
        self._unsent = bytearray(start)
        self._has_ended = False
        self._is_asked = False
        self._reply: Callable[[], None] | None = None

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def write(self, data: bytes) -> None:
        self._unsent += data
        self._reply_if_due()

    def end(self) -> None:
        self._has_ended = True
        self._reply_if_due()

    def first(self) -> Input:
        return self._next(0)

    def answer(
        self, program: int, send: Callable[[Iterable[HostMessage]], None], reader: CancelScope
    ) -> None:
        if self._is_asked:
            raise ProtocolError("a request for input that it has not waited for")

        def message() -> Iterator[HostMessage]:
            self._is_asked = False
            yield HostMessage(input=self._next(program))

        self._is_asked = True
        self._reply = lambda: send(message())
        self._reply_if_due()

    def close(self) -> None:
        self._reply = None

    def _reply_if_due(self) -> None:
        reply = self._reply
        if reply and (self._unsent or self._has_ended):
            self._reply = None
            reply()

    def _next(self, program: int) -> Input:
        data = bytes(self._unsent[:CHUNK_SIZE])
        del self._unsent[:CHUNK_SIZE]
        self._on_taken()
        return Input(program=program, data=data, last=self._has_ended and not self._unsent)
