"""Messages on a plain byte stream: each is four bytes of size, then the message."""

from collections.abc import Iterator
from typing import IO

from codeact_proto import MAX_MESSAGE_SIZE

HEADER_SIZE = 4


class FrameError(Exception):
    """A frame announces more than any message holds."""


def frame(message: bytes) -> bytes:
    return len(message).to_bytes(HEADER_SIZE, "big") + message


def message_size(header: bytes | bytearray) -> int:
    size = int.from_bytes(header, "big")
    if size > MAX_MESSAGE_SIZE:
        raise FrameError(f"a message of {size} bytes")
    return size


def read_frames(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield whole messages until the stream ends."""
    while len(header := stream.read(HEADER_SIZE)) == HEADER_SIZE:
        size = message_size(header)
        message = stream.read(size)
        if len(message) < size:
            return
        yield message


class FrameReader:
    """Turns bytes, as they happen to arrive, back into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        self._buffer += data
        messages = []
        while len(self._buffer) >= HEADER_SIZE:
            end = HEADER_SIZE + message_size(self._buffer[:HEADER_SIZE])
            if len(self._buffer) < end:
                break
            messages.append(bytes(memoryview(self._buffer)[HEADER_SIZE:end]))
            del self._buffer[:end]
        return messages
