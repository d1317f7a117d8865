"""Bounds what one output stream sends to the host during a step or a program."""

from collections.abc import Iterable

from codeact_proto import CHUNK_SIZE, plain_wire
from codeact_proto.chunks import split
from codeact_proto.v1.plain import GuestMessage, Output


class Capture:
    """Passes on the head as it comes, and holds at most half the limit of the tail."""

    def __init__(self, limit: int, *, is_stderr: bool) -> None:
        self._limit = limit
        self._is_stderr = is_stderr
        self.unsent = bytearray()
        self._start()

    def _start(self) -> None:
        # One byte over the limit, so that the host knows of the cut even if the tail never comes.
        self._room = self._limit + 1
        self._tail = bytearray()
        self._skipped = self.written = 0

    def write(self, data: bytes) -> None:
        self.written += len(data)
        self.unsent += data[: self._room]
        self._tail += data[self._room :]
        self._room = max(0, self._room - len(data))
        excess = len(self._tail) - self._limit // 2
        if excess > 0:
            del self._tail[:excess]
            self._skipped += excess

    def flush(self, *, has_ended: bool) -> list[Output]:
        outputs = self._pieces(self.unsent, 0)
        self.unsent = bytearray()
        if has_ended:
            outputs += self._pieces(self._tail, self._skipped)
            self._start()
        return outputs

    def _pieces(self, data: bytearray, skipped: int) -> list[Output]:
        return [
            Output(self._is_stderr, 0 if offset else skipped, piece)
            for offset, piece in split(data)
        ]


def with_output(captures: Iterable[Capture], result: bytes) -> list[bytes]:
    """Return messages with the unsent output. `result`, if there is one, ends the step."""
    outputs = [out for capture in captures for out in capture.flush(has_ended=bool(result))]
    messages = [plain_wire.serialize(GuestMessage(output=[output])) for output in outputs]
    messages += [result] if result else []
    # Protobuf reads messages that are joined end to end as one.
    if len(messages) > 1 and sum(map(len, messages)) <= CHUNK_SIZE:
        return [b"".join(messages)]
    return messages
