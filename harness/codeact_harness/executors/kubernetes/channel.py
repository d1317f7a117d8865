"""An exec session's streams. Each WebSocket message begins with the number of its stream."""

import contextlib
import socket
from typing import Any

import websocket

from codeact_harness.common import logged
from codeact_harness.common.stream import Stream

_STDIN = b"\0"
_STDOUT = b"\1"
_STDERR = b"\2"
_PIECE = 64 * 1024
_KEPT_STDERR = 4096


class ExecChannel:
    """The client's own wrapper polls, and keeps a copy of all that it reads."""

    def __init__(self, connection: Any) -> None:
        self.stderr = b""
        self._socket: socket.socket = connection.sock
        self._stream = Stream(self._socket)
        self._buffers = _Buffers(self._stream)
        self._connection = connection
        connection.sock = self._buffers

    @property
    def unsent(self) -> int:
        return self._stream.unsent

    async def read(self) -> bytes:
        with logged("read an exec session", websocket.WebSocketException):
            while True:
                try:
                    opcode, message = self._connection.recv_data()
                except _NeedsMore:
                    data = await self._stream.read()
                    if not data:
                        break
                    self._buffers.received += data
                    continue
                if opcode == websocket.ABNF.OPCODE_CLOSE:
                    break
                if message[:1] == _STDOUT and len(message) > 1:
                    return bytes(message[1:])
                if message[:1] == _STDERR:
                    self.stderr = (self.stderr + message[1:])[-_KEPT_STDERR:]
        return b""

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE):
            self._connection.send_binary(_STDIN + data[start : start + _PIECE])

    async def drain(self) -> None:
        await self._stream.drain()

    def detach(self) -> None:
        self._stream.detach()
        self._hang_up()

    def close(self) -> None:
        self._hang_up()
        self._socket.close()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # Beneath any TLS.


class _NeedsMore(Exception):
    """The library keeps what it has read of a frame, and goes on when it is called again."""


class _Buffers:
    """Stands in for the socket, so that the library does the framing and never waits."""

    def __init__(self, stream: Stream) -> None:
        self.received = bytearray()
        self._stream = stream

    def gettimeout(self) -> None:
        return None

    def recv(self, size: int) -> bytes:
        if not self.received:
            raise _NeedsMore
        data = bytes(self.received[:size])
        del self.received[:size]
        return data

    def send(self, data: bytes) -> int:
        self._stream.write(data)
        return len(data)
