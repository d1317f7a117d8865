"""HTTP without sockets or TLS: each request goes, with its whole URL, to the host's proxy."""

import contextlib
import http.client
import io
import sys
import urllib.request
from types import ModuleType
from typing import Any

from codeact_guest.kernel.kernel import Kernel
from codeact_guest.wasm.fetch import pyfetch
from codeact_proto import CHUNK_SIZE, TUNNEL_WINDOW
from codeact_proto.v1.plain import GuestMessage, Tunnel


class _Tunnels:
    """Never has more open than the host allows."""

    def __init__(self, kernel: Kernel, capacity: int) -> None:
        self.kernel = kernel
        self._capacity = capacity
        self._last = 0
        self._counted: dict[int, _Tunnel] = {}  # until the host has closed them

    def open(self) -> "_Tunnel":
        if not self._capacity:
            raise ConnectionRefusedError("the sandbox has no network: its allow_hosts is empty")
        self.wait_until(lambda: len(self._counted) < self._capacity)
        self._last += 1
        tunnel = self._counted[self._last] = _Tunnel(self, self._last)
        self.send(Tunnel(self._last))
        return tunnel

    def deliver(self, message: Tunnel) -> None:
        tunnel = self._counted.pop(message.id) if message.close else self._counted[message.id]
        tunnel.window += message.credit
        tunnel.inbox += message.data
        tunnel.host_closed = message.close

    def send(self, message: Tunnel) -> None:
        self.kernel.interrupts.defer(lambda: self.kernel.channel.send(GuestMessage(tunnel=message)))

    def wait_until(self, ready: Any) -> None:
        self.kernel.interrupts.defer(lambda: self.kernel.channel.wait_until(ready))


class _Tunnel:
    """One connection, which never sends past its window."""

    def __init__(self, tunnels: _Tunnels, number: int) -> None:
        self.window = TUNNEL_WINDOW
        self.inbox = bytearray()
        self.host_closed = False
        self._tunnels = tunnels
        self._number = number
        self._consumed = 0

    def write(self, data: memoryview) -> None:
        while data:
            self._tunnels.wait_until(lambda: self.window or self.host_closed)
            if self.host_closed:
                return  # its reply says why
            size = min(len(data), self.window, CHUNK_SIZE)
            self.window -= size
            self._tunnels.send(Tunnel(self._number, bytes(data[:size])))
            data = data[size:]

    def read(self, size: int) -> bytearray:
        self._tunnels.wait_until(lambda: self.inbox or self.host_closed)
        data = self.inbox[:size]
        del self.inbox[:size]
        self._consumed += len(data)
        if self._consumed >= TUNNEL_WINDOW // 4 and not self.host_closed:
            self._tunnels.send(Tunnel(self._number, credit=self._consumed))
            self._consumed = 0
        return data

    def close(self) -> None:
        if not self.host_closed:
            self._tunnels.send(Tunnel(self._number, close=True))


class _Socket:
    """As much of a socket as http.client uses. It ends when it and its readers are dropped."""

    def __init__(self, tunnel: _Tunnel) -> None:
        self.tunnel = tunnel

    def sendall(self, data: bytes) -> None:
        self.tunnel.write(memoryview(data).cast("B"))

    def makefile(self, *_: object) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self))

    def settimeout(self, seconds: object) -> None:
        """A read cannot time out here. The step's own deadline applies."""

    def close(self) -> None:
        """A response may still be reading."""

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            self.tunnel.close()


class _Reader(io.RawIOBase):
    def __init__(self, socket: _Socket) -> None:
        self._socket = socket

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._socket.tunnel.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def install(kernel: Kernel, capacity: int) -> None:
    tunnels = _Tunnels(kernel, capacity)
    kernel.on_tunnel = tunnels.deliver
    base: Any = http.client.HTTPConnection
    put_request = base.putrequest

    def connect(connection: Any) -> None:
        connection.sock = _Socket(tunnels.open())
        connection.is_verified = True  # by the host; urllib3 warns otherwise

    def putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        if "://" not in url.partition("?")[0][:8]:
            scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
            host = (
                connection.host
                if connection.host.isascii()
                else connection.host.encode("idna").decode()
            )
            url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{connection.port}{url}"
        put_request(connection, method, url, *args, **kwargs)

    def adapt_urllib3() -> None:
        classes = sys.modules["urllib3.connection"]
        classes.HTTPConnection.connect = classes.HTTPSConnection.connect = connect
        classes.HTTPConnection.is_connected = False  # so each request takes a new tunnel

    base.putrequest = putrequest
    base.connect = http.client.HTTPSConnection.connect = connect  # type: ignore[method-assign,assignment]
    # urllib3 imports this on Emscripten, to put the browser's fetch in place of its sockets.
    hook = sys.modules["urllib3.contrib.emscripten"] = ModuleType("urllib3.contrib.emscripten")
    vars(hook).update(inject_into_urllib3=adapt_urllib3)
    vars(sys.modules["pyodide.http"]).update(
        pyfetch=pyfetch,
        open_url=lambda url: io.StringIO(urllib.request.urlopen(url).read().decode()),
    )
