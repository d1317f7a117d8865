"""Connections from the guest to the proxy, multiplexed on the channel.

Each direction has a window, so neither side can make the other hold more than TUNNEL_WINDOW. What
the host owes the guest counts until the guest has really taken it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator

from codeact_harness.common import io_loop
from codeact_harness.errors import ProtocolError
from codeact_proto import CHUNK_SIZE, TUNNEL_WINDOW
from codeact_proto.v1 import executor_pb2 as wire

Send = Callable[[Iterable[wire.HostMessage]], None]

# A few tunnels over the limit are let in, to be told why they get nothing.
_OVERFLOW = 16


class Tunnel:
    """One task may read while another sends."""

    def __init__(self, number: int, send: Send, *, over_limit: bool) -> None:
        self.over_limit = over_limit
        self.closed = False
        self._number = number
        self._send = send
        self._changed = asyncio.Event()
        self._on_close: Callable[[], object] | None = None
        # From the guest.
        self._inbox = bytearray()
        self._consumed = 0
        self._uncredited = 0
        # To the guest.
        self._unacknowledged = 0
        self._delivered = 0

    async def read(self) -> bytes:
        while not (self._inbox or self.closed):
            await self._await_change()
        data = bytes(memoryview(self._inbox)[:CHUNK_SIZE])
        del self._inbox[:CHUNK_SIZE]
        self._consumed += len(data)
        if self._consumed >= TUNNEL_WINDOW // 4 and not self.closed:
            self._send(self._message(credit=self._consumed))
            self._consumed = 0
        return data

    async def send(self, data: bytes) -> None:
        for offset in range(0, len(data), CHUNK_SIZE):
            piece = data[offset : offset + CHUNK_SIZE]
            while self._unacknowledged + len(piece) > TUNNEL_WINDOW and not self.closed:
                await self._await_change()
            if self.closed:
                raise ConnectionAbortedError
            self._unacknowledged += len(piece)
            self._send(self._message(data=piece))

    def when_closed(self, callback: Callable[[], object]) -> None:
        """Set what wakes the serving task, should it be waiting on a server."""
        self._on_close = callback
        if self.closed:
            callback()

    def close(self) -> None:
        self.closed = True
        self._changed.set()
        if self._on_close:
            self._on_close()

    def deliver(self, message: wire.Tunnel) -> None:
        data = message.data
        self._uncredited += len(data)
        if self._uncredited > TUNNEL_WINDOW or message.credit > self._delivered:
            raise ProtocolError("more than a tunnel's window allows")
        self._delivered -= message.credit
        self._unacknowledged -= message.credit
        self._inbox += data
        self._changed.set()
        if message.close:
            self.close()

    async def _await_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _message(self, data: bytes = b"", credit: int = 0) -> Iterator[wire.HostMessage]:
        self._delivered += len(data)
        self._uncredited -= credit
        yield wire.HostMessage(tunnel=wire.Tunnel(id=self._number, data=data, credit=credit))


def capacity(max_connections: int) -> int:
    return max_connections + _OVERFLOW


class Tunnels:
    """One guest's tunnels. Their ids only rise, and their number is bounded."""

    def __init__(self, max_connections: int, serve: Callable[[Tunnel], Awaitable[None]]) -> None:
        self._max_connections = max_connections
        self._serve = serve
        self._open: dict[int, Tunnel] = {}
        self._last = 0

    def deliver(self, message: wire.Tunnel, send: Send) -> None:
        if message.id > self._last:
            self._last = message.id
            self._accept(message.id, send)
        elif not (message.data or message.credit or message.close):
            raise ProtocolError("an empty tunnel message")
        if tunnel := self._open.get(message.id):  # or else it crossed our close
            tunnel.deliver(message)

    def close(self) -> None:
        for tunnel in self._open.values():
            tunnel.close()

    def _accept(self, number: int, send: Send) -> None:
        if len(self._open) >= capacity(self._max_connections):
            raise ProtocolError("too many connections")
        active = sum(not (other.closed or other.over_limit) for other in self._open.values())
        tunnel = Tunnel(number, send, over_limit=active >= self._max_connections)
        self._open[number] = tunnel

        def goodbye() -> Iterator[wire.HostMessage]:
            del self._open[number]
            yield wire.HostMessage(tunnel=wire.Tunnel(id=number, close=True))

        async def serve() -> None:
            try:
                await self._serve(tunnel)
            finally:
                tunnel.close()
                send(goodbye())

        io_loop.spawn(serve())
