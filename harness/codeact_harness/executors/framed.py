"""A guest whose messages travel as frames on a plain stream."""

from collections import deque

from codeact_harness.common.stream import Stream
from codeact_harness.errors import ProtocolError
from codeact_harness.executors.base import Guest, parse_message
from codeact_proto.framing import FrameError, FrameReader, frame
from codeact_proto.v1.executor_pb2 import GuestMessage, HostMessage


class FramedGuest(Guest):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._reader = FrameReader()
        self._frames: deque[bytes] = deque()
        self._is_disconnected = False

    async def receive(self) -> GuestMessage | None:
        while not self._frames:
            try:
                data = await self._stream.read()
            except OSError:
                return None
            if not data:
                return None
            try:
                self._frames += self._reader.feed(data)
            except FrameError:
                raise ProtocolError("a malformed message") from None
        return parse_message(self._frames.popleft())

    def send(self, message: HostMessage) -> None:
        self._stream.write(frame(message.SerializeToString()))

    @property
    def is_behind(self) -> bool:
        return self._stream.unsent > 0

    async def drain(self) -> None:
        await self._stream.drain()

    def disconnect(self) -> None:
        self._is_disconnected = True
        self._stream.detach()
