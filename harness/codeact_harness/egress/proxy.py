"""Serves one connection from the guest, as an HTTP proxy that judges each request."""

import contextlib
import dataclasses
import urllib.parse

import h11

from codeact_harness.egress.forward import Forwarder
from codeact_harness.egress.gate import Gate
from codeact_harness.egress.http import Peer, header
from codeact_harness.egress.tls import TlsServer, read_client_hello
from codeact_harness.policy.addresses import Target, parse_host, parse_target
from codeact_harness.policy.allowlist import PORTS, Refusal
from codeact_harness.session.tunnels import Tunnel


@dataclasses.dataclass
class _Metered:
    tunnel: Tunnel
    gate: Gate
    counting: bool = True
    unread: bytes = b""

    async def read(self) -> bytes:
        if self.unread:
            data = self.unread
            self.unread = b""
            return data
        data = await self.tunnel.read()
        with contextlib.suppress(*() if self.counting else (Refusal,)):
            self.gate.spend(len(data))
        return data

    async def send(self, data: bytes) -> None:
        if self.counting:
            self.gate.spend(len(data))
        await self.tunnel.send(data)


class ProxyConnection:
    """Nothing is forwarded before the gate has passed it."""

    def __init__(self, gate: Gate, tunnel: Tunnel) -> None:
        self._gate = gate
        self._tunnel = tunnel
        self._stream = _Metered(tunnel, gate)
        self._forwarder = Forwarder(gate, tunnel)

    async def serve(self) -> None:
        with contextlib.closing(self._forwarder), contextlib.suppress(OSError):
            await self._serve_requests(Peer(h11.SERVER, self._stream), None)

    async def _serve_requests(self, client: Peer, inside: Target | None) -> None:
        """`inside` is the target of the TLS connection that these requests come through."""
        while True:
            target = None
            try:
                self._stream.counting = False  # a refusal can be asked for and given at any time
                request = await client.receive()
                if not isinstance(request, h11.Request):
                    return
                self._stream.counting = True
                target, scheme, path = _destination(request, inside)
                if self._tunnel.over_limit:
                    limit = self._gate.policy.max_connections
                    message = f"{target} must wait: {limit} connections are open (max_connections)"
                    raise Refusal("max_connections", message, 503)
                if request.method == b"CONNECT":
                    await self._connect(client, target)
                    return
                route = await self._gate.route(target, scheme)
                await self._forwarder.exchange(client, request, route, scheme, path)
            except h11.ProtocolError:
                await self._refuse(
                    client, Refusal("bad_request", "it is not valid HTTP/1.1", 400), target
                )
                return
            except Refusal as refusal:
                await self._refuse(client, refusal, target)
                return
            if not client.next_exchange():
                return

    async def _connect(self, client: Peer, target: Target) -> None:
        route = await self._gate.route(target, "https")
        ends_here = bool(self._gate.credentials.headers_for(target))
        # Dialled first, so that a failure can still be told in HTTP.
        server = await self._forwarder.open(route, "https" if ends_here else "tunnel")
        if isinstance(await client.receive(), h11.Data):
            raise Refusal("bad_request", "CONNECT takes no body", 400)
        await client.send(h11.Response(status_code=200, headers=[], reason="Connected"))
        self._stream.unread = client.state.trailing_data[0]
        name, hello = await read_client_hello(self._stream)
        if not _names(name, target):
            raise Refusal("wrong_server_name", f"the TLS server name is not that of {target}")
        if not ends_here:
            await self._gate.allowed(target, method="CONNECT", path=None, credentials=False)
            await self._forwarder.splice(self._stream, server, hello)
            return
        plain = TlsServer(self._stream, self._gate.server_context, hello)
        async with contextlib.aclosing(plain):
            await self._serve_requests(Peer(h11.SERVER, plain), target)

    async def _refuse(self, client: Peer, refusal: Refusal, target: Target | None) -> None:
        await self._gate.refused(refusal, target)
        self._stream.counting = False
        if client.state.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        # Clients show the reason phrase in their errors, and often not the body.
        text = str(refusal).encode("ascii", "replace")
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(text)))]
        with contextlib.suppress(h11.ProtocolError):  # the reply to HEAD has no body
            await client.send(
                h11.Response(
                    status_code=refusal.status,
                    headers=[*headers, ("Connection", "close")],
                    reason=text,
                )
            )
            await client.send(h11.Data(text))
            await client.send(h11.EndOfMessage())


def _destination(request: h11.Request, inside: Target | None) -> tuple[Target, str, str]:
    """Return where a request is for, its scheme and its path."""
    line = request.target.decode("ascii")
    try:
        if request.method.upper() == b"CONNECT":
            if inside or request.method != b"CONNECT":
                raise ValueError("a tunnel cannot be opened here")
            return parse_target(line, PORTS["https"]), "https", ""
        if inside and line.startswith("/"):
            scheme = "https"
            authority = header(request, b"host").decode("ascii")
            path = line
        else:
            url = urllib.parse.urlsplit(line)
            scheme = url.scheme
            authority = url.netloc
            if scheme not in PORTS:
                raise ValueError("only http and https URLs can be requested")
            path = "/" + line[len(f"{scheme}://{authority}") :].removeprefix("/")
        target = parse_target(authority, PORTS[scheme])
    except ValueError:
        raise Refusal(
            "bad_request", f"{line[:100]} is not a valid http or https address", 400
        ) from None
    if inside and (target, scheme) != (inside, "https"):
        raise Refusal("wrong_server_name", f"a connection to {inside} cannot be used for {target}")
    return target, scheme, path


def _names(server_name: str | None, target: Target) -> bool:
    if server_name is None:
        return not isinstance(target.host, str)  # clients send no name for an address
    try:
        return parse_host(server_name) == target.host
    except ValueError:
        return False
