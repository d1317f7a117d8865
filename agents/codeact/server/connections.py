"""Bounds the connections on which no tenant is being served, in number and in time.

Those are all that a stranger can hold: new ones, those in a TLS handshake or half a request, and
those that are kept alive. The oldest gives way, so a flood of them locks nobody out.
"""

import asyncio
import contextlib
import socket
import time
from collections.abc import Iterator
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from codeact_harness.errors import ConfigError

# Longer than proxies and clients keep theirs, so that we never close one that is being reused.
KEEP_ALIVE = 90
_SWEEP_INTERVAL = 0.5
_MOST_UNSENT = 16 << 20

# The client's host and port, and ours.
_Key = tuple[Any, ...]


class Listener(socket.socket):
    """asyncio accepts from it, which lets it see each connection before any protocol does."""

    def __init__(self, host: str, port: int, *, max_idle: int, client_timeout: float) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            super().__init__(fileno=socket.create_server((host, port), family=family).detach())
        except (OSError, OverflowError) as error:
            raise ConfigError(
                f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
            ) from None
        self._max_idle = max_idle
        self._client_timeout = client_timeout
        self._idle: dict[_Key, tuple[socket.socket, float]] = {}
        """Each with its deadline, the oldest first."""

    def accept(self) -> tuple[socket.socket, Any]:
        connection, client = super().accept()
        with contextlib.suppress(OSError):  # It has been reset already.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._note_idle((*client[:2], *connection.getsockname()[:2]), connection, is_new=True)
        return connection, client

    @contextlib.contextmanager
    def serving(self, client: Any, server: Any) -> Iterator[None]:
        """Meanwhile the connection is left alone. The arguments are from its ASGI scope."""
        key = (*(client or ()), *(server or ()))
        connection, _ = self._idle.pop(key, (None, 0))
        try:
            yield
        finally:
            if connection and connection.fileno() >= 0:
                self._note_idle(key, connection, is_new=False)

    def keep_alive(self, client: Any, server: Any) -> None:
        """It has had an answer, and now gets longer for its next request."""
        with self.serving(client, server):
            pass

    async def sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL)
            now = time.monotonic()
            for key, (connection, deadline) in list(self._idle.items()):
                if now > deadline or connection.fileno() < 0:
                    self._drop(key)

    def _note_idle(self, key: _Key, connection: socket.socket, *, is_new: bool) -> None:
        self._idle.pop(key, None)
        seconds = self._client_timeout if is_new else KEEP_ALIVE
        self._idle[key] = (connection, time.monotonic() + seconds)
        if len(self._idle) > self._max_idle:
            self._make_room()

    def _make_room(self) -> None:
        self._idle = {key: one for key, one in self._idle.items() if one[0].fileno() >= 0}
        # A tenth at once, so that this walk stays rare.
        excess = len(self._idle) - self._max_idle * 9 // 10
        for key in list(self._idle)[: max(0, excess)]:
            self._drop(key)

    def _drop(self, key: _Key) -> None:
        """Its transport then meets the end, and closes it."""
        connection, _ = self._idle.pop(key)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


class BoundedWebSocket(WebSocketsSansIOProtocol):
    """uvicorn answers each ping, even if the client reads none of the answers."""

    def data_received(self, data: bytes) -> None:
        if self.transport.get_write_buffer_size() > _MOST_UNSENT:
            self.transport.abort()
        else:
            super().data_received(data)
