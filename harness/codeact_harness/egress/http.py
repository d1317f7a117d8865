"""One side of an HTTP/1.1 connection, on any stream. h11 does all the parsing."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any

import h11

from codeact_harness.common import io_loop
from codeact_harness.egress.tls import Connection
from codeact_harness.policy.credentials import HOP_BY_HOP

Headers = list[tuple[bytes, bytes]]


class Peer:
    """Reads and writes h11 events, for one task at a time."""

    def __init__(self, role: Any, connection: Connection) -> None:
        self.state = h11.Connection(role)
        self._connection = connection
        self._turns = io_loop.Turns()

    async def receive(self) -> Any:
        while True:
            await self._turns.count_item()
            event = self.state.next_event()
            if event is not h11.NEED_DATA:
                return event
            self.state.receive_data(await self._connection.read())

    async def receive_response(self) -> h11.Response:
        event = await self.receive()
        while isinstance(event, h11.InformationalResponse):
            event = await self.receive()
        if not isinstance(event, h11.Response):
            raise ConnectionAbortedError
        return event

    async def receive_body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)

    async def send(self, event: h11.Event) -> None:
        data = self.state.send(event)
        if data:
            await self._connection.send(data)

    async def send_body(self, pieces: AsyncIterable[bytes]) -> None:
        async for piece in pieces:
            if piece:
                await self.send(h11.Data(piece))
        await self.send(h11.EndOfMessage())

    def next_exchange(self) -> bool:
        """Get ready for another request, if the connection can take one."""
        reusable = self.state.our_state is self.state.their_state is h11.DONE
        if reusable:
            self.state.start_next_cycle()
        return reusable


def header(message: h11.Request | h11.Response, name: bytes) -> bytes:
    return b",".join(value for key, value in message.headers if key == name)


def passed_on(message: h11.Request | h11.Response, without: Iterable[bytes] = ()) -> Headers:
    """The headers that belong to the message, rather than to its connection."""
    named = {name.strip().lower() for name in header(message, b"connection").split(b",")}
    dropped = HOP_BY_HOP | {name.lower() for name in without}
    dropped |= named - {b"content-length", b"transfer-encoding"}
    if header(message, b"transfer-encoding"):  # two framings could be read in two ways
        dropped |= {b"content-length"}
    return [
        (key, value) for key, value in message.headers.raw_items() if key.lower() not in dropped
    ]
