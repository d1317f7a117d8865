"""Streams files over the channel, a chunk at a time.

These functions use the host's disk and the user's file objects, so they block and need a thread.
"""

import contextlib
import io
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from codeact_harness.common import (
    Cancelled,
    CancelScope,
    atomic,
    block_on,
    format_size,
    off_loop,
    on_io_loop,
    printable,
)
from codeact_harness.errors import ConfigError, ProtocolError, TransferError
from codeact_harness.session.exchanges import ProgressDeadline, Query
from codeact_harness.session.outbox import FromFiles, Messages
from codeact_harness.session.session import Session
from codeact_proto import CHUNK_SIZE, MAX_LISTING_SIZE, codec
from codeact_proto.listing import LAYOUT, Entry, size_of
from codeact_proto.v1.executor_pb2 import (
    EndUpload,
    FilePiece,
    FilePieces,
    GetFile,
    GetFiles,
    GuestMessage,
    HostMessage,
    ListFiles,
    RemoveFiles,
)

Source = bytes | bytearray | memoryview | os.PathLike[str] | BinaryIO
Destination = str | os.PathLike[str] | BinaryIO

_SMALL_FILE = 64 << 10
_MAX_BATCH = 256


def put(session: Session, path: str, source: Source, scope: CancelScope) -> int:
    limit = session.policy.max_transfer
    with contextlib.ExitStack() as stack:
        size = 0  # of a file object, unknown until it ends
        is_in_memory = isinstance(source, bytes | bytearray | memoryview)
        if isinstance(source, bytes | bytearray | memoryview):
            size = memoryview(source).nbytes
            source = io.BytesIO(source)
        elif isinstance(source, os.PathLike):
            size = os.path.getsize(source)
            source = stack.enter_context(open(source, "rb"))
        elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            raise ConfigError(
                f"put takes bytes, a Path or a binary file, not a {type(source).__name__}. "
                "For text use text.encode(), and for a host file Path(name)."
            )
        if size > limit:
            raise _too_large(path, limit)
        return upload(session, file_pieces(path, source, limit), scope, is_in_memory=is_in_memory)


def get(session: Session, path: str, to: Destination, limit: int, scope: CancelScope) -> int:
    with contextlib.ExitStack() as stack:
        if isinstance(to, str | os.PathLike):
            parent, name = os.path.split(os.path.realpath(os.path.expanduser(to)))
            folder = stack.enter_context(atomic.folder_below(parent, ()))
            to = stack.enter_context(atomic.replacing(folder, name))
        elif isinstance(to, io.TextIOBase) or not hasattr(to, "write"):
            raise ConfigError(f"get writes to a path or a binary file, not a {type(to).__name__}.")
        return download(session, path, to, limit, ProgressDeadline(), scope)


def _too_large(path: str, limit: int) -> TransferError:
    return TransferError(
        f"{path} is larger than max_transfer ({format_size(limit)}). Raise that limit."
    )


def file_pieces(
    path: str, source: BinaryIO, limit: int, mode: int | None = None, modified_ns: int = 0
) -> Iterator[FilePiece]:
    """Without a mode, it is written as `open` would write it."""
    name = os.fsencode(path)
    offset = 0
    how: dict[str, Any] = {"mode": mode or stat.S_IFREG | 0o644, "overwrites": mode is None}
    how["modified_ns"] = modified_ns
    data = source.read(CHUNK_SIZE)
    while True:
        following = source.read(CHUNK_SIZE) if data else b""
        if offset + len(data) > limit:
            raise _too_large(path, limit)
        yield FilePiece(path=name, offset=offset, data=data, last=not following, **how)
        if not following:
            return
        offset += len(data)
        data = following


def upload(
    session: Session, pieces: Iterable[FilePiece], scope: CancelScope, *, is_in_memory: bool = False
) -> int:
    """Return how many bytes were sent."""
    query = Query(0, ProgressDeadline(scope=scope))
    failures = []

    def messages() -> Iterator[HostMessage]:
        try:
            for batch in _batches(pieces):
                scope.check()
                query.deadline.files += len(batch)
                query.deadline.moved(sum(len(piece.data) for piece in batch))
                yield HostMessage(file_pieces=FilePieces(pieces=batch))
        except (Exception, Cancelled) as error:  # the upload must still be ended
            failures.append(error)
        yield HostMessage(end_upload=EndUpload())

    _ask(session, query, messages() if is_in_memory else FromFiles(messages()))
    if failures:
        raise failures[0]
    return query.deadline.size


def _batches(pieces: Iterable[FilePiece]) -> Iterator[list[FilePiece]]:
    batch = []
    size = 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + piece.ByteSize()) >= CHUNK_SIZE or len(batch) >= _MAX_BATCH:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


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

    async def handle(self, kind: str | None, message: GuestMessage) -> bool:
        if kind != "chunk":
            return await super().handle(kind, message)
        data = message.chunk.data
        if not data or message.chunk.offset != self.size or self.size + len(data) > self._limit:
            raise ProtocolError("a file that is out of order or too large")
        self.size += len(data)
        self.deadline.moved(len(data))
        try:
            if self.failure is None and not self._scope.stopped:
                await off_loop(lambda: self._sink.write(data))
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
    *,
    is_answer: bool = False,
) -> int:
    """Return how many bytes came."""
    query = _Download(sink, limit, deadline, scope)
    request = GetFile(path=os.fsencode(path), limit=limit, is_answer=is_answer)
    _ask(session, query, [HostMessage(get_file=request)])
    scope.check()  # so that the file does not take its name
    if query.failure:
        raise query.failure
    return query.size


def remove(session: Session, paths: Iterable[str], scope: CancelScope) -> None:
    names = [os.fsencode(path[:4096]) for path in paths]
    for start in range(0, len(names), _MAX_BATCH):
        request = RemoveFiles(paths=names[start : start + _MAX_BATCH])
        _ask(session, Query(0, ProgressDeadline(scope=scope)), [HostMessage(remove_files=request)])


def list_files(
    session: Session,
    request: ListFiles,
    deadline: ProgressDeadline,
    last: Mapping[str, Entry] | None = None,
) -> dict[str, Entry]:
    """With `last`, which the last call for digests returned, only the changes travel."""
    deadline.allow_for_reading(session.policy.disk)
    deadline.files += session.policy.disk // 4096 // 16  # listing one is quicker than writing it
    request.only_changes = bool(last)
    listing = dict(last or {})
    found = _fetch(session, HostMessage(list_files=request), 2 * MAX_LISTING_SIZE, deadline)
    if type(found) is not dict:
        raise _malformed(session)
    for path, entry in found.items():
        if type(path) is str and type(entry) is bytes and len(entry) == LAYOUT.size:
            listing[path] = Entry._make(LAYOUT.unpack(entry))
        elif entry is not None or listing.pop(path, None) is None:
            raise _malformed(session)
    if found and size_of(listing) > MAX_LISTING_SIZE:
        raise _malformed(session)
    return listing


def scratch_files(session: Session) -> dict[str, Entry]:
    grants = session.guest.grants
    beside = (posixpath.dirname(one.guest) for one in grants if one.writable and not one.is_folder)
    skipped = [grant.guest for grant in grants]
    paths = {session.policy.home, *beside} - {"/"}
    request = ListFiles(paths=paths, skipped=skipped, without_digests=True)
    listing = list_files(session, request, ProgressDeadline())
    return {
        path[:1000]: entry
        for path, entry in sorted(listing.items())
        if entry.kind == stat.S_IFREG and "/__pycache__/" not in path
    }


class SmallFiles:
    """Fetches many with each round trip. They must be taken in the order of `paths`."""

    def __init__(
        self,
        session: Session,
        deadline: ProgressDeadline,
        listing: Mapping[str, Entry],
        paths: Sequence[str],
    ) -> None:
        self._session = session
        self._deadline = deadline
        self._listing = listing
        self._paths = [path for path in paths if 0 < listing[path].size <= _SMALL_FILE]
        self._places = {path: at for at, path in enumerate(self._paths)}
        self._fetched: dict[str, bytes | str] = {}

    def take(self, path: str) -> bytes | None:
        """None for a file that is not small."""
        if path not in self._places:
            return None if self._listing[path].size else b""
        if path not in self._fetched:
            at = self._places[path]
            self._fetch(self._paths[at : at + _MAX_BATCH])
        data = self._fetched[path]
        if isinstance(data, str):
            raise TransferError(printable(data[:200]))
        return data

    def _fetch(self, paths: list[str]) -> None:
        sizes = [self._listing[path].size for path in paths]
        names = (path[:4096].encode("utf-8", "replace") for path in paths)
        files = [GetFile(path=name, limit=size) for name, size in zip(names, sizes, strict=True)]
        request = HostMessage(get_files=GetFiles(files=files))
        found = _fetch(self._session, request, sum(sizes) + 1000 * len(paths), self._deadline)
        if (
            type(found) is not list
            or len(found) != len(paths)
            or not all(
                type(data) is str or (type(data) is bytes and len(data) <= size)
                for data, size in zip(found, sizes, strict=True)
            )
        ):
            raise _malformed(self._session)
        self._fetched = dict(zip(paths, found, strict=True))


def _fetch(session: Session, request: HostMessage, limit: int, deadline: ProgressDeadline) -> Any:
    query = Query(limit, deadline)
    _ask(session, query, [request])
    with contextlib.suppress(codec.CodecError):
        return codec.decode(query.data, limit)
    raise _malformed(session)


def _malformed(session: Session) -> TransferError:
    reason = "broke the protocol by sending a malformed list of files"
    session.end(reason)
    return TransferError(f"The guest {reason}.")


def _ask(session: Session, query: Query, messages: Messages) -> None:
    block_on(on_io_loop(session.ask(query, messages)))
