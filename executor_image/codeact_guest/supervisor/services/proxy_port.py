"""The loopback port that the proxy variables name. Its connections are tunnelled to the host."""

import contextlib
import os
import select
import socket
from collections.abc import Callable

from codeact_proto import AUTHORITIES, CHUNK_SIZE, TUNNEL_WINDOW
from codeact_proto.v1.plain import Tunnel

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")


class _Connection:
    def __init__(self, number: int, client: socket.socket) -> None:
        self.number = number
        self.client = client
        self.window = TUNNEL_WINDOW
        self.unwritten = bytearray()
        self.written = 0
        self.events = 0
        self.host_closed = False


class ProxyPort:
    """Never blocks. The router calls it with its lock held."""

    def __init__(self, events: select.epoll, capacity: int, post: Callable[[Tunnel], None]) -> None:
        self._events = events
        self._capacity = capacity
        self._post = post
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self._listener.setblocking(False)
        events.register(self._listener, select.EPOLLIN)
        self._last = 0
        self._counted: dict[int, _Connection] = {}  # until the host has closed them
        self._by_descriptor: dict[int, _Connection] = {}

    def variables(self, authorities: bytes) -> list[str]:
        url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        variables = [f"{name}={url}" for name in _PROXY_VARIABLES]
        if authorities:
            with open(AUTHORITIES, "wb") as bundle:
                bundle.write(authorities)
                for path in filter(os.path.exists, _SYSTEM_BUNDLES):
                    with open(path, "rb") as system:
                        bundle.write(system.read())
            variables += [f"{name}={bundle.name}" for name in _CA_VARIABLES]
        return variables

    def handle(self, descriptor: int) -> bool:
        """Serve a descriptor that is ready, or say that it is not ours."""
        if descriptor == self._listener.fileno():
            self._accept()
        elif connection := self._by_descriptor.get(descriptor):
            self._serve(connection, read=True)
        else:
            return False
        return True

    def deliver(self, message: Tunnel) -> None:
        connection = self._counted[message.id]
        if message.close:
            connection.host_closed = True
            del self._counted[message.id]
            self._watch_listener()
        if connection.client.fileno() >= 0:
            connection.window += message.credit
            connection.unwritten += message.data
            self._serve(connection, read=False)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            client, _ = self._listener.accept()
            client.setblocking(False)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._last += 1
            connection = _Connection(self._last, client)
            self._counted[self._last] = self._by_descriptor[client.fileno()] = connection
            self._post(Tunnel(self._last))
            self._watch(connection)
            self._watch_listener()

    def _serve(self, connection: _Connection, *, read: bool) -> None:
        try:
            self._write(connection)
            ended = read and not self._read(connection)
        except OSError:
            ended = True
        if ended or (connection.host_closed and not connection.unwritten):
            self._drop(connection)
        else:
            self._watch(connection)

    def _write(self, connection: _Connection) -> None:
        with contextlib.suppress(BlockingIOError):
            if connection.unwritten:
                size = connection.client.send(connection.unwritten)
                del connection.unwritten[:size]
                connection.written += size
        if connection.written >= TUNNEL_WINDOW // 4 and not connection.host_closed:
            self._post(Tunnel(connection.number, credit=connection.written))
            connection.written = 0

    def _read(self, connection: _Connection) -> bool:
        with contextlib.suppress(BlockingIOError):
            if connection.window and not connection.host_closed:
                data = connection.client.recv(min(connection.window, CHUNK_SIZE))
                if not data:
                    return False
                connection.window -= len(data)
                self._post(Tunnel(connection.number, data))
        return True

    def _drop(self, connection: _Connection) -> None:
        if connection.events:
            self._events.unregister(connection.client)
        del self._by_descriptor[connection.client.fileno()]
        connection.client.close()
        if not connection.host_closed:
            self._post(Tunnel(connection.number, close=True))

    def _watch(self, connection: _Connection) -> None:
        readable = connection.window and not connection.host_closed
        wanted = (select.EPOLLIN if readable else 0) | (
            select.EPOLLOUT if connection.unwritten else 0
        )
        if wanted != connection.events:
            if connection.events:
                self._events.unregister(connection.client)
            if wanted:
                self._events.register(connection.client, wanted)
            connection.events = wanted

    def _watch_listener(self) -> None:
        has_room = len(self._counted) < self._capacity
        self._events.modify(self._listener, select.EPOLLIN if has_room else 0)
