"""The messages that answer a request."""

import errno
from collections.abc import Iterator

from codeact_proto import CHUNK_SIZE
from codeact_proto.chunks import split
from codeact_proto.v1.plain import Chunk, Done, Error, GuestMessage, Payload


def replies(work: Iterator[Chunk | bytearray]) -> Iterator[GuestMessage]:
    """`work` gives a file's chunks, one value or nothing. Whatever it raises, `Done` comes last."""
    done = Done()
    try:
        for part in work:
            if isinstance(part, Chunk):
                yield GuestMessage(chunk=part)
            elif len(part) <= CHUNK_SIZE:
                done = Done(Payload(inline=bytes(part)))
            else:
                yield from (GuestMessage(chunk=Chunk(*piece)) for piece in split(part))
                done = Done(Payload(chunked_size=len(part)))
    except Exception as error:
        done = Done(error=_describe(error))
    yield GuestMessage(done=done)


def _describe(error: Exception) -> Error:
    message = str(error)
    code = ""
    if isinstance(error, MemoryError):
        message = "it does not fit in memory"
    elif isinstance(error, OSError) and error.errno:
        message = message.removeprefix(f"[Errno {error.errno}] ")
        code = errno_name(error.errno)
    return Error(type(error).__name__, message[:1000], errno=code)


def errno_name(number: int) -> str:
    return errno.errorcode.get(number, "EIO")
