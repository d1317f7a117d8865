"""Streams files over the channel, a chunk at a time."""

import contextlib
import io
import os
import stat
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from codeact_harness.common import Cancelled, CancelScope, atomic, format_size
from codeact_harness.errors import ConfigError, ProtocolError, TransferError
from codeact_harness.session.exchanges import ProgressDeadline, Query
from codeact_harness.session.session import Session
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.executor_pb2 import EndUpload, FilePiece, GetFile, GuestMessage, HostMessage

Source = bytes | bytearray | memoryview | os.PathLike[str] | BinaryIO
Destination = str | os.PathLike[str] | BinaryIO


def put(session: Session, path: str, source: Source, scope: CancelScope) -> int:
    limit = session.policy.max_transfer
    with contextlib.ExitStack() as stack:
        size = 0  # of a file object, unknown until it ends
        if isinstance(source, bytes | bytearray | memoryview):
            size, source = memoryview(source).nbytes, io.BytesIO(source)
        elif isinstance(source, os.PathLike):
            size, source = os.path.getsize(source), stack.enter_context(open(source, "rb"))
        elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            raise ConfigError(
                f"put takes bytes, a Path or a binary file, not a {type(source).__name__}. "
                "For text use text.encode(), and for a host file Path(name)."
            )
        if size > limit:
            raise _too_large(path, limit)
        return upload(session, file_pieces(path, source, limit), scope)


def get(session: Session, path: str, to: Destination, scope: CancelScope) -> int:
    with contextlib.ExitStack() as stack:
        if isinstance(to, str | os.PathLike):
            parent, name = os.path.split(os.path.realpath(os.path.expanduser(to)))
            folder = stack.enter_context(atomic.folder_below(parent, ()))
            to = stack.enter_context(atomic.replacing(folder, name))
        elif isinstance(to, io.TextIOBase) or not hasattr(to, "write"):
            raise ConfigError(f"get writes to a path or a binary file, not a {type(to).__name__}.")
        return download(session, path, to, session.policy.max_transfer, ProgressDeadline(), scope)


def _too_large(path: str, limit: int) -> TransferError:
    return TransferError(
        f"{path} is larger than max_transfer ({format_size(limit)}). Raise that limit."
    )


def file_pieces(
    path: str, source: BinaryIO, limit: int, mode: int = stat.S_IFREG | 0o644
) -> Iterator[FilePiece]:
    name, offset = os.fsencode(path), 0
    data = source.read(CHUNK_SIZE)
    while True:
        following = source.read(CHUNK_SIZE) if data else b""
        if offset + len(data) > limit:
            raise _too_large(path, limit)
        yield FilePiece(path=name, offset=offset, data=data, last=not following, mode=mode)
        if not following:
            return
        offset, data = offset + len(data), following


def upload(session: Session, pieces: Iterable[FilePiece], scope: CancelScope) -> int:
    """Return how many bytes were sent."""
    query, failures = Query(0, ProgressDeadline(scope=scope)), []

    def messages() -> Iterator[HostMessage]:
        count = 0
        try:
            for piece in pieces:
                scope.check()
                count += 1
                query.deadline.moved(len(piece.data))
                yield HostMessage(file_piece=piece)
        except (Exception, Cancelled) as error:  # the channel's thread must not die of it
            failures.append(error)
        yield HostMessage(end_upload=EndUpload(pieces=count))

    session.ask(query, messages())
    if failures:
        raise failures[0]
    return query.deadline.size


class _Download(Query):
    """Writes each chunk as it comes, and no more than `limit` bytes."""

    def __init__(
        self, sink: BinaryIO, limit: int, deadline: ProgressDeadline, scope: CancelScope
    ) -> None:
        super().__init__(0, deadline)
        self._scope = scope
        self.size = 0
        self.failure: Exception | None = None
        self._sink = sink
        self._limit = limit

    def handle(self, kind: str | None, message: GuestMessage) -> bool:
        if kind != "chunk":
            return super().handle(kind, message)
        data = message.chunk.data
        if not data or message.chunk.offset != self.size or self.size + len(data) > self._limit:
            raise ProtocolError("a file that is out of order or too large")
        self.size += len(data)
        self.deadline.moved(len(data))
        try:
            if self.failure is None and not self._scope.stopped:
                self._sink.write(data)
        except Exception as error:  # the host's own trouble is no reason to end the guest
            self.failure = error
        return False


def download(
    session: Session,
    path: str,
    sink: BinaryIO,
    limit: int,
    deadline: ProgressDeadline,
    scope: CancelScope,
) -> int:
    """Return how many bytes came."""
    query = _Download(sink, limit, deadline, scope)
    session.ask(query, [HostMessage(get_file=GetFile(path=os.fsencode(path), limit=limit))])
    scope.check()  # so that the file does not take its name
    if query.failure:
        raise query.failure
    return query.size
