"""Values as messages."""

from collections.abc import Iterator
from typing import Any

from codeact_proto import CHUNK_SIZE, codec
from codeact_proto.chunks import split
from codeact_proto.v1.executor_pb2 import Chunk, HostMessage, Payload


def payload(data: bytes | bytearray) -> Payload:
    if len(data) <= CHUNK_SIZE:
        return Payload(inline=bytes(data))
    return Payload(chunked_size=len(data))


def chunks(data: bytes | bytearray) -> Iterator[HostMessage]:
    """The messages that must come just before `payload(data)`."""
    if len(data) > CHUNK_SIZE:
        for offset, piece in split(data):
            yield HostMessage(chunk=Chunk(offset=offset, data=piece))


def decode_arguments(data: bytes | bytearray, limit: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
    match codec.decode(data, limit):
        case (tuple() as args, dict() as kwargs) if all(type(name) is str for name in kwargs):
            return args, kwargs
    raise codec.CodecError("the arguments are malformed")
