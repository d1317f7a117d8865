"""TLS on a tunnel: reading the server name, and ending the connection on the host."""

import contextlib
import ssl
from typing import Protocol

from codeact_harness.policy.allowlist import Refusal
from codeact_proto import CHUNK_SIZE

_MAX_HELLO = 64 * 1024


class Connection(Protocol):
    async def read(self) -> bytes: ...

    async def send(self, data: bytes, /) -> None: ...


async def read_client_hello(client: Connection) -> tuple[str | None, bytes]:
    """Return the server name and the bytes read. OpenSSL parses them, and goes no further."""
    names: list[str | None] = []

    def note(_: object, name: str | None, __: object) -> int:
        names.append(name)
        return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    incoming = ssl.MemoryBIO()
    context.sni_callback = note
    parser = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    read = b""
    while len(read) < _MAX_HELLO:
        data = await client.read()
        if not data:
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


class TlsServer:
    """The plain text of a client's TLS connection, whose first bytes were already read."""

    def __init__(self, client: Connection, context: ssl.SSLContext, hello: bytes) -> None:
        self._client = client
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._incoming.write(hello)
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    async def read(self) -> bytes:
        while True:
            try:
                return self._tls.read(CHUNK_SIZE)
            except ssl.SSLWantReadError:
                await self._flush()
            data = await self._client.read()
            if not data:
                return b""
            self._incoming.write(data)

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def aclose(self) -> None:
        with contextlib.suppress(OSError):
            self._tls.unwrap()
        await self._flush()

    async def _flush(self) -> None:
        data = self._outgoing.read()
        if data:
            await self._client.send(data)
