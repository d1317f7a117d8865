"""TLS on a tunnel: reading the server name, and ending the connection on the host."""

import contextlib
import ssl
from typing import Protocol

from codeact_harness.policy.allowlist import Refusal

_MAX_HELLO = 64 * 1024
_RECORD = 16 * 1024


class Stream(Protocol):
    def recv(self, size: int, /) -> bytes: ...

    def sendall(self, data: bytes, /) -> None: ...


def read_client_hello(client: Stream) -> tuple[str | None, bytes]:
    """Return the server name and the bytes read. OpenSSL parses them, and goes no further."""
    names: list[str | None] = []

    def note(_: object, name: str | None, __: object) -> int:
        names.append(name)
        return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE

    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = note
    parser = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    read = b""
    while len(read) < _MAX_HELLO:
        if not (data := client.recv(_MAX_HELLO)):
            raise ConnectionAbortedError
        read += data
        incoming.write(data)
        try:
            parser.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError:
            break
    if not names:
        raise Refusal("not_tls", "a tunnel may carry only TLS")
    return names[0], read


class TlsClient:
    """Reads all the records that have arrived, since passing each on alone is slow."""

    def __init__(self, connection: ssl.SSLSocket) -> None:
        self._connection = connection

    def sendall(self, data: bytes) -> None:
        self._connection.sendall(data)

    def recv(self, size: int) -> bytes:
        data = bytearray(self._connection.recv(size))
        self._connection.setblocking(False)
        with contextlib.suppress(OSError):  # nothing more yet, or an end that the next read meets
            while 0 < len(data) < size and (more := self._connection.recv(_RECORD)):
                data += more
        self._connection.setblocking(True)
        return bytes(data)


class TlsServer:
    """The plain text of a client's TLS connection, whose first bytes were already read."""

    def __init__(self, client: Stream, context: ssl.SSLContext, hello: bytes) -> None:
        self._client = client
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._incoming.write(hello)
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def recv(self, size: int) -> bytes:
        while True:
            try:
                return self._tls.read(size)
            except ssl.SSLWantReadError:
                self._flush()
            if not (data := self._client.recv(size)):
                return b""
            self._incoming.write(data)

    def sendall(self, data: bytes) -> None:
        self._tls.write(data)
        self._flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._tls.unwrap()
        self._flush()

    def _flush(self) -> None:
        if data := self._outgoing.read():
            self._client.sendall(data)
