"""A gRPC client on any stream of bytes. h2 does all of HTTP/2.

grpcio's own asyncio client cannot be used in a fork of a process that has a channel open, as in
gunicorn's preloading workers. Nor can it take over a stream without a relay.
"""

import asyncio
import contextlib
import struct
from collections import deque

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from h2.settings import SettingCodes

from codeact_harness.common import io_loop
from codeact_harness.common.stream import ByteStream
from codeact_proto import CHUNK_SIZE, MAX_MESSAGE_SIZE

# Before each message: whether it is compressed, and its size.
_PREFIX = struct.Struct(">BI")
_FRAME_HEADER_SIZE = 9
_FRAMES_AT_ONCE = 4
_DATA = 0
_CONTINUATION = 9
# Headers and settings are parsed byte by byte, in Python. An honest guest's take under 100 bytes.
_MAX_CONTROL = 512
# So much of a guest's data may be on its way, in the buffers of the engine or the cluster.
_WINDOW = 4 * CHUNK_SIZE
# Beyond this, the guest is asking for acknowledgements that it does not read.
_MAX_UNSENT = 2 * MAX_MESSAGE_SIZE


class CallEnded(Exception):
    """Its text begins with gRPC's name for the status."""


class GrpcCall:
    """One streaming call in both directions, on a connection of its own. Use it on the I/O loop."""

    def __init__(self, stream: ByteStream, method: str) -> None:
        self.has_heard = False
        """Set whenever the guest sends anything."""
        self._stream = stream
        self._http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=True))
        self._http.initiate_connection()
        self._http.update_settings(
            {
                SettingCodes.ENABLE_PUSH: 0,
                SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW,
                SettingCodes.MAX_FRAME_SIZE: CHUNK_SIZE,
            }
        )
        self._http.max_inbound_frame_size = CHUNK_SIZE
        self._http.increment_flow_control_window(_WINDOW)
        self._id = self._begin(method)

        self._unparsed = bytearray()
        """What has come from the stream, and is not yet a whole frame."""
        self._body = bytearray()
        """What has come in frames, and is not yet a whole message."""
        self._unsent: deque[memoryview] = deque()
        """What waits for the guest to open its window."""
        self._unsent_notices: dict[int, bytes] = {}
        self._has_progressed = asyncio.Event()
        self._ending: str | None = None
        self._turns = io_loop.Turns()

    @property
    def is_behind(self) -> bool:
        return bool(self._unsent or self._stream.unsent)

    def send(self, message: bytes) -> None:
        self._unsent.append(memoryview(_prefixed(message)))
        self._flush()

    def notify(self, method: str, message: bytes) -> None:
        """Make another call, which overtakes this one's messages. Its reply is not read."""
        with contextlib.suppress(h2.exceptions.ProtocolError):
            self._unsent_notices[self._begin(method)] = _prefixed(message)
            self._flush()

    def ping(self) -> None:
        with contextlib.suppress(h2.exceptions.ProtocolError):
            self._http.ping(bytes(8))
            self._flush()

    async def drain(self) -> None:
        while self._unsent:
            if self._ending:
                raise ConnectionAbortedError
            self._has_progressed.clear()
            await self._has_progressed.wait()
        await self._stream.drain()

    async def receive(self) -> bytes:
        """Raise CallEnded after the last message."""
        while True:
            message = self._take_message()
            if message is not None:
                return message
            if self._ending:
                raise CallEnded(self._ending)
            frames = self._take_frames()
            if frames:
                self._handle(frames)
                await self._turns.count_item()
            elif not self._ending:
                await self._read_more()

    def end(self, status: str) -> None:
        self._ending = self._ending or status
        self._has_progressed.set()
        self._stream.detach()

    # Sending.

    def _begin(self, method: str) -> int:
        headers = [
            (":method", "POST"),
            (":scheme", "http"),
            (":path", method),
            (":authority", "guest"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
        ]
        stream_id = self._http.get_next_available_stream_id()
        self._http.send_headers(stream_id, headers)
        return stream_id

    def _flush(self) -> None:
        if self._ending:
            return
        try:
            self._send_notices()
            self._send_messages()
        except h2.exceptions.ProtocolError as error:
            self.end(f"INTERNAL: {error}")
        self._stream.write(self._http.data_to_send())

    def _send_notices(self) -> None:
        for stream_id, data in list(self._unsent_notices.items()):
            if self._http.local_flow_control_window(stream_id) >= len(data):
                self._http.send_data(stream_id, data, end_stream=True)
                del self._unsent_notices[stream_id]

    def _send_messages(self) -> None:
        while self._unsent:
            window = self._http.local_flow_control_window(self._id)
            room = min(window, self._http.max_outbound_frame_size)
            if room <= 0:
                return
            data = self._unsent.popleft()
            self._http.send_data(self._id, data[:room])
            if len(data) > room:
                self._unsent.appendleft(data[room:])
            elif not self._unsent:
                self._has_progressed.set()

    # Receiving.

    async def _read_more(self) -> None:
        try:
            data = await self._stream.read()
        except OSError as error:
            self.end(f"UNAVAILABLE: {error}")
            return
        self._unparsed += data
        if not data:
            self.end("UNAVAILABLE: the stream has ended")

    def _take_frames(self) -> bytes:
        """h2 gets a few at a time, so that a flood of small frames cannot hold the loop."""
        end = 0
        for _ in range(_FRAMES_AT_ONCE):
            header = self._unparsed[end : end + _FRAME_HEADER_SIZE]
            if len(header) < _FRAME_HEADER_SIZE:
                break
            size = int.from_bytes(header[:3], "big")
            kind = header[3]
            if kind == _CONTINUATION or size > (CHUNK_SIZE if kind == _DATA else _MAX_CONTROL):
                self.end(f"INTERNAL: a frame of type {kind} and {size} bytes")
                break
            if end + _FRAME_HEADER_SIZE + size > len(self._unparsed):
                break
            end += _FRAME_HEADER_SIZE + size
        return _take(self._unparsed, 0, end)

    def _take_message(self) -> bytes | None:
        if len(self._body) < _PREFIX.size:
            return None
        is_compressed, size = _PREFIX.unpack_from(self._body)
        if is_compressed:
            self.end("INTERNAL: a compressed message")
            return None
        if size > MAX_MESSAGE_SIZE:
            self.end(f"RESOURCE_EXHAUSTED: a message of {size} bytes")
            return None
        if len(self._body) < _PREFIX.size + size:
            return None
        return _take(self._body, _PREFIX.size, _PREFIX.size + size)

    def _handle(self, frames: bytes) -> None:
        self.has_heard = True
        try:
            for event in self._http.receive_data(frames):
                self._handle_event(event)
        except h2.exceptions.ProtocolError as error:
            self.end(f"INTERNAL: {error}")
        self._flush()
        if self._stream.unsent > _MAX_UNSENT:
            self.end("RESOURCE_EXHAUSTED: the guest does not read")

    def _handle_event(self, event: h2.events.Event) -> None:
        if isinstance(event, h2.events.DataReceived):
            self._http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            if event.stream_id == self._id:
                self._body += event.data
        elif isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
            self._unsent_notices.pop(event.stream_id, None)
            if event.stream_id == self._id:
                self.end("CANCELLED: the guest ended the call")
        elif isinstance(event, h2.events.ConnectionTerminated):
            self.end("UNAVAILABLE: the guest ended the connection")


def _prefixed(message: bytes) -> bytes:
    return _PREFIX.pack(False, len(message)) + message


def _take(buffer: bytearray, start: int, end: int) -> bytes:
    """Remove all up to `end`, and return it from `start` on."""
    data = bytes(memoryview(buffer)[start:end])
    del buffer[:end]
    return data
