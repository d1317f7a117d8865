"""An exec session's streams. Each WebSocket message begins with the number of its stream."""

import contextlib
import select
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import websocket

from codeact_harness.common import logged

Result = TypeVar("Result")

_STDIN, _STDOUT, _STDERR = b"\0", b"\1", b"\2"
_PIECE = 64 * 1024
_KEPT_STDERR = 4096
# TLS may want to read in order to write, and a closed descriptor's number may be reused.
_LOOK_AGAIN_MS = 1000


class ExecChannel:
    """The client's own wrapper polls, and keeps a copy of all that it reads."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._socket = connection.sock = _SharedSocket(connection.sock)
        self.stderr = b""

    def read(self) -> bytes:
        with logged("read an exec session", websocket.WebSocketException):
            while (message := self._connection.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
                stream, data = message[1][:1], message[1][1:]
                if stream == _STDOUT and data:
                    return bytes(data)
                if stream == _STDERR:
                    self.stderr = (self.stderr + data)[-_KEPT_STDERR:]
        return b""

    def write(self, data: memoryview) -> None:
        try:
            for start in range(0, len(data), _PIECE):
                self._connection.send_binary(_STDIN + data[start : start + _PIECE])
        except websocket.WebSocketException as error:
            raise ConnectionError(error) from None

    def close(self) -> None:
        self._socket.close()


class _SharedSocket:
    """One thread reads while another writes, and OpenSSL must see only one at a time."""

    def __init__(self, plain_or_tls: socket.socket) -> None:
        self._socket = plain_or_tls
        self._socket.setblocking(False)
        self._lock = threading.Lock()

    def gettimeout(self) -> None:
        return None

    def recv(self, size: int) -> bytes:
        return self._when_ready(lambda: self._socket.recv(size), select.POLLIN)

    def send(self, data: bytes) -> int:
        return self._when_ready(lambda: self._socket.send(data), select.POLLOUT)

    def close(self) -> None:
        with self._lock, self._socket, contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _when_ready(self, attempt: Callable[[], Result], event: int) -> Result:
        while True:
            poll = select.poll()
            with self._lock:
                try:
                    return attempt()
                except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    poll.register(self._socket, event)
            poll.poll(_LOOK_AGAIN_MS)
