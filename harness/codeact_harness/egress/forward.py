"""Carries an allowed request to its server, and the reply back."""

import asyncio
import contextlib
import socket
import ssl
import zlib
from collections.abc import AsyncIterator, Iterator

import h11

from codeact_harness.common import off_loop
from codeact_harness.common.stream import Stream
from codeact_harness.egress.gate import Gate
from codeact_harness.egress.http import Headers, Peer, header, passed_on
from codeact_harness.egress.tls import Connection
from codeact_harness.egress.upstream import Route, dial
from codeact_harness.policy.addresses import bracketed
from codeact_harness.policy.allowlist import PORTS, Refusal
from codeact_harness.session.tunnels import Tunnel
from codeact_proto import CHUNK_SIZE


class Forwarder:
    """Keeps at most one connection to a server, for as long as requests take the same route."""

    def __init__(self, gate: Gate, tunnel: Tunnel) -> None:
        self._gate = gate
        self._tunnel = tunnel
        self._socket: socket.socket | None = None
        self._stream: Stream | None = None
        self._leads_to: tuple[Route, str] | None = None

    async def open(self, route: Route, kind: str) -> Stream:
        """`kind` is "http", "https" or "tunnel"."""
        # Between requests, anything to read means that the server has hung up.
        if self._stream and self._leads_to == (route, kind) and self._stream.is_quiet():
            return self._stream
        self.close()
        with _blamed_on_server(route):
            self._socket = await off_loop(lambda: self._connect(route, kind))
        self._stream = Stream(self._socket)
        self._tunnel.when_closed(self._stream.detach)
        self._leads_to = (route, kind)
        self._server = Peer(h11.CLIENT, self._stream)
        return self._stream

    def close(self) -> None:
        if self._stream and self._socket:
            self._stream.detach()
            self._socket.close()
        self._stream = None
        self._socket = None

    async def exchange(
        self, client: Peer, request: h11.Request, route: Route, scheme: str, path: str
    ) -> None:
        secret = self._gate.credentials.headers_for(route.target)
        added = secret if scheme == "https" or route.is_loopback else []
        if secret and not added:
            self._gate.withheld_credentials(route.target)
        await self.open(route, scheme)
        method = request.method.decode()
        logged_path = path.partition("?")[0]
        await self._gate.allowed(
            route.target, method=method, path=logged_path, credentials=bool(added)
        )

        if client.state.they_are_waiting_for_100_continue:
            await client.send(h11.InformationalResponse(status_code=100, headers=[]))
        masked = bool(secret or (scheme == "http" and route.proxy and route.proxy.headers))
        # A compressed reply could not be searched for the secret.
        added = [*added, (b"Accept-Encoding", b"identity")] if masked else []
        with contextlib.suppress(OSError):  # a server may answer before it has read everything
            await self._server.send(_outgoing(request, route, scheme, path, added))
            await self._server.send_body(client.receive_body())
        with _blamed_on_server(route, self._tunnel):
            response = await self._server.receive_response()
            if response.status_code == 407:
                raise OSError(0, "the company's proxy answered 407")
            await self._send_back(client, response, masked=masked)
        if not self._server.next_exchange():
            self.close()

    async def splice(self, client: Connection, server: Connection, first: bytes) -> None:
        """Copy both ways, unread, until either side ends."""
        refusals = []

        async def copy(source: Connection, sink: Connection) -> None:
            try:
                while data := await source.read():
                    await sink.send(data)
            except Refusal as refusal:
                refusals.append(refusal)
            except OSError:
                pass
            self._tunnel.close()

        await server.send(first)
        await asyncio.gather(copy(client, server), copy(server, client))
        if refusals:
            raise refusals[0]

    async def _send_back(self, client: Peer, response: h11.Response, *, masked: bool) -> None:
        headers = passed_on(response)
        reason = response.reason
        body = self._server.receive_body()
        if masked:
            mask = self._gate.credentials.mask
            encoding = header(response, b"content-encoding").lower()
            if encoding not in (b"", b"identity"):
                if encoding not in (b"gzip", b"deflate"):
                    raise OSError(0, "its reply is in an encoding that cannot be checked")
                headers = passed_on(response, (b"content-encoding", b"content-length"))
                body = _inflate(body)
            headers = [(mask(name), mask(value)) for name, value in headers]
            reason = mask(reason)
            body = self._gate.credentials.mask_stream(body)
        await client.send(
            h11.Response(status_code=response.status_code, headers=headers, reason=reason)
        )
        await client.send_body(body)

    def _connect(self, route: Route, kind: str) -> socket.socket:
        connection = dial(route, tunnel=kind != "http")
        if kind != "https":
            return connection
        name = str(route.target.host)
        return self._gate.client_context.wrap_socket(connection, server_hostname=name)


def _outgoing(
    request: h11.Request, route: Route, scheme: str, path: str, added: Headers
) -> h11.Request:
    target = route.target
    # The judged name replaces the guest's, or one address could stand for any site that it hosts.
    authority = bracketed(target.host) if target.port == PORTS[scheme] else str(target)
    kept = passed_on(request, [b"host", b"expect", *(name for name, _ in added)])
    headers = [(b"Host", authority.encode()), *kept, *added]
    if route.proxy and scheme == "http":
        path = f"http://{authority}{path}"
        headers = [*headers, *route.proxy.headers]
    return h11.Request(method=request.method, target=path, headers=headers)


@contextlib.contextmanager
def _blamed_on_server(route: Route, tunnel: Tunnel | None = None) -> Iterator[None]:
    try:
        yield
    except (OSError, h11.ProtocolError, zlib.error) as error:
        if tunnel and tunnel.closed:
            raise ConnectionAbortedError from None
        if isinstance(error, ssl.SSLCertVerificationError):
            message = f"the certificate of {route.target} is not trusted ({error.verify_message})"
            raise Refusal("bad_certificate", message, 502) from None
        # h11's messages quote the reply, which may hold a secret.
        cause = getattr(error, "strerror", None) or "no valid reply"
        raise Refusal("unreachable", f"{route.target} cannot be reached: {cause}", 502) from None


async def _inflate(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib, by its header
    async for piece in pieces:
        while data := inflater.decompress(piece, CHUNK_SIZE):
            yield data
            piece = inflater.unconsumed_tail
