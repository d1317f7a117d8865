"""An open socket, or a pair of pipes, on the I/O loop.

asyncio's own streams cannot take over a socket that already speaks TLS, which is what the clients
of Docker and Kubernetes hand us.
"""

import asyncio
import os
import socket
import ssl
from collections import deque
from typing import IO, Protocol

from codeact_harness.common.forks import keep_from_forks

End = socket.socket | IO[bytes]

_TLS_RECORD = 16 * 1024
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# One serves all streams, since they share a thread.
_scratch = memoryview(bytearray(256 * 1024))


class ByteStream(Protocol):
    @property
    def unsent(self) -> int:
        """How many bytes wait to be written."""

    async def read(self) -> bytes:
        """Return the next bytes, or none at the end. One task reads at a time."""

    def write(self, data: bytes) -> None:
        """Send what can be sent now, and the rest later."""

    async def drain(self) -> None:
        """Wait until all has been written. Raise OSError if it cannot be."""

    def detach(self) -> None:
        """End all waits and leave the loop, so that the descriptors can be closed."""


class Stream(ByteStream):
    """Any thread may make one. It reads at most one piece ahead of its reader."""

    def __init__(self, source: End, sink: End | None = None) -> None:
        self._source = keep_from_forks(source)
        self._sink = keep_from_forks(sink or source)
        for end in (self._source, self._sink):
            if isinstance(end, socket.socket):
                end.setblocking(False)
            else:
                os.set_blocking(end.fileno(), False)

        self._received: bytes | OSError | None = None
        self._reader: asyncio.Future[None] | None = None
        self._is_reading = False
        self._pieces: deque[memoryview] = deque()
        self._unsent = 0
        self._is_drained = asyncio.Event()
        self._is_writing = False
        self._write_error: OSError | None = None
        self._is_detached = False

    @property
    def unsent(self) -> int:
        return self._unsent

    def is_quiet(self) -> bool:
        """Whether the other side has neither sent anything nor hung up."""
        if self._received is None and not self._is_detached:
            self._on_readable()
        return self._received is None and not self._is_detached

    async def read(self) -> bytes:
        if self._received is None and not self._is_detached:
            loop = asyncio.get_running_loop()
            if not self._is_reading:
                loop.add_reader(self._source.fileno(), self._on_readable)
                self._is_reading = True
            self._reader = loop.create_future()
            await self._reader
        received = self._received
        self._received = None
        if isinstance(received, OSError):
            raise received
        return received or b""

    def write(self, data: bytes) -> None:
        if self._write_error or not data:
            return
        self._pieces.append(memoryview(data))
        self._unsent += len(data)
        if not self._is_writing:
            self._on_writable()

    async def drain(self) -> None:
        while self._pieces:
            self._is_drained.clear()
            await self._is_drained.wait()
        if self._write_error:
            raise self._write_error

    async def send(self, data: bytes) -> None:
        self.write(data)
        await self.drain()

    def detach(self) -> None:
        self._is_detached = True
        self._stop_reading()
        self._wake_reader()
        self._stop_writing(ConnectionAbortedError())

    def _on_readable(self) -> None:
        if self._received is not None:
            self._stop_reading()
            return
        try:
            self._received = bytes(_scratch[: self._read_into_scratch()])
        except _WOULD_BLOCK:
            return
        except OSError as error:
            self._received = error
        self._wake_reader()

    def _read_into_scratch(self) -> int:
        source = self._source
        if not isinstance(source, ssl.SSLSocket):
            return os.readv(source.fileno(), [_scratch])
        # TLS gives one record at a time. None may be left half read, where the loop cannot see it.
        size = source.recv_into(_scratch)
        while 0 < size <= len(_scratch) - _TLS_RECORD:
            try:
                more = source.recv_into(_scratch[size:])
            except OSError:  # Nothing more yet, or an end that the next read meets.
                break
            if not more:
                break
            size += more
        return size

    def _wake_reader(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)

    def _stop_reading(self) -> None:
        if self._is_reading:
            asyncio.get_running_loop().remove_reader(self._source.fileno())
            self._is_reading = False

    def _on_writable(self) -> None:
        try:
            while self._pieces:
                self._write_first_piece()
        except _WOULD_BLOCK:
            if not self._is_writing:
                asyncio.get_running_loop().add_writer(self._sink.fileno(), self._on_writable)
                self._is_writing = True
        except OSError as error:
            self._stop_writing(error)
        else:
            self._stop_writing(None)

    def _write_first_piece(self) -> None:
        piece = self._pieces[0]
        if isinstance(self._sink, socket.socket):
            size = self._sink.send(piece)
        else:
            size = os.write(self._sink.fileno(), piece)
        self._unsent -= size
        if size == len(piece):
            self._pieces.popleft()
        else:
            self._pieces[0] = piece[size:]

    def _stop_writing(self, error: OSError | None) -> None:
        self._write_error = error
        self._pieces.clear()
        self._unsent = 0
        if self._is_writing:
            asyncio.get_running_loop().remove_writer(self._sink.fileno())
            self._is_writing = False
            self._is_drained.set()
