"""Splits a large value into chunks, and puts it together again."""

from collections.abc import Iterator

from codeact_proto import CHUNK_SIZE


def split(data: bytes | bytearray) -> Iterator[tuple[int, bytes]]:
    view = memoryview(data)
    for offset in range(0, len(data), CHUNK_SIZE):
        yield offset, bytes(view[offset : offset + CHUNK_SIZE])


class ChunkError(Exception):
    """The chunks do not add up to the value that was announced."""


class Assembler:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._data = bytearray()

    def add(self, offset: int, data: bytes) -> None:
        if offset == 0:
            self._data = bytearray()
        if offset != len(self._data) or not data:
            raise ChunkError("a chunk out of order")
        if offset + len(data) > self._limit:
            raise ChunkError("a value larger than max_transfer")
        self._data += data

    def take(self, inline: bytes, chunked_size: int) -> bytes | bytearray:
        """Return the value that a Payload stands for."""
        data = self._data
        self._data = bytearray()
        if not chunked_size:
            return inline
        if chunked_size != len(data):
            raise ChunkError("a value whose chunks are missing")
        return data
