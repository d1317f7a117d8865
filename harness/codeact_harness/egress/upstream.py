"""From the host to a server: straight to a checked address, or through a company's proxy."""

import base64
import contextlib
import socket
import urllib.parse
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, field

import h11

from codeact_harness.common import logged
from codeact_harness.egress.http import Headers
from codeact_harness.errors import ConfigError
from codeact_harness.policy.addresses import Address, Target, parse_host

CONNECT_TIMEOUT = 15


@dataclass(frozen=True)
class CompanyProxy:
    host: str
    port: int
    headers: Headers = field(repr=False)


@dataclass(frozen=True)
class Route:
    target: Target
    addresses: Sequence[Address]
    proxy: CompanyProxy | None

    @property
    def is_loopback(self) -> bool:
        return self.proxy is None and all(address.is_loopback for address in self.addresses)


def company_proxies() -> dict[str, CompanyProxy]:
    """The host's proxy for each scheme."""
    settings = urllib.request.getproxies()
    proxies = {}
    for scheme in ("http", "https"):
        if not (text := settings.get(scheme) or settings.get("all")):
            continue
        try:
            url = urllib.parse.urlsplit(text if "://" in text else f"http://{text}")
            if url.scheme != "http" or not url.hostname:
                raise ValueError
            port = url.port or 80
        except ValueError:
            raise ConfigError(
                f"The host's proxy for {scheme} cannot be used. Set {scheme}_proxy to "
                "http://[user:password@]host:port, or unset it."
            ) from None
        login = urllib.parse.unquote_to_bytes(f"{url.username}:{url.password or ''}")
        authorization = b"Proxy-Authorization", b"Basic " + base64.b64encode(login)
        proxies[scheme] = CompanyProxy(url.hostname, port, [authorization] if url.username else [])
    return proxies


def bypasses_proxy(target: Target, addresses: Sequence[Address]) -> bool:
    # To a proxy, loopback would mean its own machine.
    return any(a.is_loopback for a in addresses) or bool(urllib.request.proxy_bypass(str(target)))


def resolve(target: Target) -> list[Address]:
    if not isinstance(target.host, str):
        return [target.host]
    try:
        found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    hosts = (parse_host(str(entry[4][0]).partition("%")[0]) for entry in found)
    return [host for host in dict.fromkeys(hosts) if not isinstance(host, str)]


def dial(route: Route, *, tunnel: bool) -> socket.socket:
    """With `tunnel`, a proxy is asked to step aside, so that the socket leads to the server.

    It blocks, as `resolve` does.
    """
    if route.proxy is None:
        for address in route.addresses[:-1]:
            with logged(f"connect to {address}", OSError):
                return _connect(str(address), route.target.port)
        return _connect(str(route.addresses[-1]), route.target.port)

    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(_connect(route.proxy.host, route.proxy.port))
        if tunnel:
            _ask_for_tunnel(connection, route.target, route.proxy)
        on_failure.pop_all()
    return connection


def _ask_for_tunnel(connection: socket.socket, target: Target, proxy: CompanyProxy) -> None:
    http = h11.Connection(h11.CLIENT)
    name = str(target).encode()
    request = h11.Request(method="CONNECT", target=name, headers=[(b"Host", name), *proxy.headers])
    connection.sendall(http.send(request) + http.send(h11.EndOfMessage()))
    event = http.next_event()
    while event is h11.NEED_DATA or isinstance(event, h11.InformationalResponse):
        if event is h11.NEED_DATA:
            http.receive_data(connection.recv(4096))
        event = http.next_event()
    if not isinstance(event, h11.Response):
        raise ConnectionAbortedError
    if event.status_code // 100 != 2:
        raise OSError(0, f"the company's proxy answered {event.status_code}")


def _connect(host: str, port: int) -> socket.socket:
    connection = socket.create_connection((host, port), CONNECT_TIMEOUT)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
