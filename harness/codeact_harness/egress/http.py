"""One side of an HTTP/1.1 connection, on any stream. h11 does all the parsing."""

from collections.abc import Iterable, Iterator
from typing import Any

import h11

from codeact_harness.egress.tls import Stream
from codeact_harness.policy.credentials import HOP_BY_HOP
from codeact_proto import CHUNK_SIZE

Headers = list[tuple[bytes, bytes]]


class Peer:
    """Blocking reads and writes of h11 events, for one thread at a time."""

    def __init__(self, role: Any, stream: Stream) -> None:
        self.stream = stream
        self.state = h11.Connection(role)

    def receive(self) -> Any:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(self.stream.recv(CHUNK_SIZE))
        return event

    def receive_response(self) -> h11.Response:
        while isinstance(event := self.receive(), h11.InformationalResponse):
            pass
        if not isinstance(event, h11.Response):
            raise ConnectionAbortedError
        return event

    def receive_body(self) -> Iterator[bytes]:
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)

    def send(self, event: h11.Event) -> None:
        if data := self.state.send(event):
            self.stream.sendall(data)

    def send_body(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            if piece:
                self.send(h11.Data(piece))
        self.send(h11.EndOfMessage())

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
