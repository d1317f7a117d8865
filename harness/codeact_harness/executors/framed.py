"""A guest's messages, where they come as frames on a plain stream."""

from collections.abc import Iterator
from typing import IO

from google.protobuf.message import DecodeError

from codeact_harness.errors import ProtocolError
from codeact_proto.framing import FrameError, read_frames
from codeact_proto.v1.executor_pb2 import GuestMessage


def read_messages(stream: IO[bytes]) -> Iterator[GuestMessage]:
    try:
        yield from map(GuestMessage.FromString, read_frames(stream))
    except (FrameError, DecodeError):
        raise ProtocolError("a malformed message") from None
