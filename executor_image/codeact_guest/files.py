"""The guest's side of file transfers.

In a supervisor this opens paths that steps control, so it writes only files that it has just made,
and reads only regular ones.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from io import BufferedReader, BufferedWriter
from typing import Any

from codeact_guest.journal import Journal, inode_of
from codeact_guest.replies import replies
from codeact_proto import CHUNK_SIZE, HOME, MAX_LISTING_SIZE, codec
from codeact_proto.listing import LAYOUT, NO_DIGEST, Entry
from codeact_proto.patterns import compile_patterns
from codeact_proto.v1.plain import Chunk, FilePiece, GetFile, GuestMessage, HostMessage, ListFiles

_PARTIAL = ".codeact-partial"
# A file changed this recently could change again within the same tick of its timestamps.
_SETTLED_AFTER = 0.05


class Files:
    """Answers the host's requests.

    `is_full` says that no more may be written to memory, and `in_use` gives the inodes that running
    programs have open for writing.
    """

    def __init__(
        self,
        journal: Journal,
        is_full: Callable[[], bool] = lambda: False,
        in_use: Callable[[], set[int]] = set,
    ) -> None:
        self._is_full = is_full
        self._upload, self._lister = Upload(), Lister(journal, in_use)

    def add(self, pieces: Sequence[FilePiece]) -> None:
        if sum(len(piece.data) + 4096 for piece in pieces) > CHUNK_SIZE // 16 and self._is_full():
            self._upload.fail(MemoryError())
        for piece in pieces:
            self._upload.add(piece)

    def answer(self, request: HostMessage, max_transfer: int) -> Iterator[GuestMessage]:
        return replies(self._carry_out(request, max_transfer))

    def _carry_out(self, request: HostMessage, limit: int) -> Iterator[Chunk | bytearray]:
        if request.list_files:
            yield codec.encode(self._lister.list(request.list_files, limit), MAX_LISTING_SIZE)
        elif request.get_files:
            yield codec.encode(list(map(read_start, request.get_files.files)), 2**63)
        elif request.get_file:
            yield from read(os.fsdecode(request.get_file.path), request.get_file.limit)
        elif request.remove_files:
            for path in request.remove_files.paths:
                remove(os.fsdecode(path))
        else:
            upload, self._upload = self._upload, Upload()
            upload.end()


class Upload:
    """Takes pieces, and keeps the first failure for `end`."""

    def __init__(self) -> None:
        self._folder, self._target, self._mode = "", "", 0
        self._failure: Exception | None = None
        self._file: BufferedWriter | None = None

    def add(self, piece: FilePiece) -> None:
        if self._failure is None:
            try:
                self._write(os.fsdecode(piece.path), piece)
            except OSError as error:
                self.fail(_os_error(error.errno, os.fsdecode(piece.path)) if error.errno else error)
            except MemoryError as error:
                self.fail(error)

    def fail(self, error: Exception) -> None:
        self._failure = self._failure or error

    def end(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            with contextlib.suppress(OSError):
                os.unlink(self._file.name)
        if self._failure:
            raise self._failure

    def _write(self, path: str, piece: FilePiece) -> None:
        if stat.S_ISDIR(piece.mode):
            os.makedirs(path, exist_ok=True)
            if stat.S_IMODE(piece.mode):
                with contextlib.suppress(PermissionError):  # in a pod, a volume's top is root's
                    os.chmod(path, stat.S_IMODE(piece.mode))
            return
        if piece.offset == 0:
            self._target, self._mode = _target(path, piece)
            if (folder := os.path.dirname(self._target)) != self._folder:
                os.makedirs(folder, exist_ok=True)
                self._folder = folder
            if os.path.lexists(partial := os.path.join(folder, _PARTIAL)):
                os.unlink(partial)
            if stat.S_ISLNK(piece.mode):
                os.symlink(os.fsdecode(piece.data), partial)
                os.replace(partial, path)
                return
            self._file = open(partial, "xb")  # noqa: SIM115
        assert self._file
        self._file.write(piece.data)
        if piece.last:
            self._file.flush()
            os.chmod(self._file.fileno(), stat.S_IMODE(self._mode))
            self._file.close()
            os.replace(self._file.name, self._target)
            self._file = None


def _target(path: str, piece: FilePiece) -> tuple[str, int]:
    """The name and the mode that the file is to have."""
    if not piece.overwrites:
        return path, piece.mode
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return os.path.realpath(path), piece.mode
    _check_regular(path, mode)
    if not mode & stat.S_IWUSR:
        raise _os_error(errno.EACCES, path)
    return os.path.realpath(path), mode


def remove(path: str) -> None:
    """The top of a volume stays, empty."""
    if os.path.isdir(path) and not os.path.islink(path):
        with contextlib.suppress(PermissionError):
            os.chmod(path, os.stat(path).st_mode | stat.S_IRWXU)
        for name in os.listdir(path):
            remove(f"{path}/{name}")
        with contextlib.suppress(OSError):
            os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def read(path: str, limit: int) -> Iterator[Chunk]:
    with _open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            too_large = f"{path} has {size} bytes, which is more than max_transfer ({limit})"
            raise OSError(errno.EFBIG, too_large)
        if not size and file.read(1) and not os.fstat(file.fileno()).st_size:
            raise OSError(f"{path} is made as it is read, so it has no size. Copy it first")
        offset = 0
        while data := file.read(min(CHUNK_SIZE, size - offset)):
            yield Chunk(offset, data)
            offset += len(data)


def read_start(request: GetFile) -> bytes | str:
    try:
        with _open_regular(os.fsdecode(request.path), os.O_NOFOLLOW) as file:
            return file.read(min(request.limit, os.fstat(file.fileno()).st_size))
    except OSError as error:
        return str(error.strerror or "it is no longer a regular file")[:200]


def _open_regular(path: str, flags: int = 0) -> BufferedReader:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)
    try:
        _check_regular(path, os.fstat(descriptor).st_mode)
    except OSError:
        os.close(descriptor)
        raise
    return open(descriptor, "rb")


def _check_regular(path: str, mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise _os_error(errno.EISDIR, path)
    if not stat.S_ISREG(mode):
        raise OSError(f"{path} is not a regular file")


def _os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


class Lister:
    """Lists files with a digest of their content, reading only those that may have changed."""

    def __init__(self, journal: Journal, in_use: Callable[[], set[int]]) -> None:
        self._journal, self._in_use = journal, in_use
        self._digests: dict[tuple[int, ...], bytes] = {}

    def list(self, request: ListFiles, limit: int) -> dict[str, bytes]:
        in_use, wanted = self._in_use(), set(map(int, request.inodes))
        known, self._digests, history = self._digests, {}, self._journal.take()
        listing, skipped, patterns = (
            {},
            {HOME, *request.skipped},
            compile_patterns(tuple(request.excluded)),
        )
        waiting = [(path, len(path) + 1) for path in request.paths]
        while waiting:
            path, top = waiting.pop()
            if path in skipped:
                continue
            try:
                found, digest = os.lstat(path), NO_DIGEST
                if patterns.exclude(path[top:], is_folder=stat.S_ISDIR(found.st_mode)):
                    continue
                if stat.S_ISDIR(found.st_mode):
                    waiting += ((f"{path}/{n}", top) for n in os.listdir(path) if n != _PARTIAL)
                elif stat.S_ISLNK(found.st_mode):
                    digest = _sha256(os.fsencode(os.readlink(path))).digest()
                entry = Entry(found.st_mode, inode=(inode := inode_of(found)), digest=digest)
                if stat.S_ISREG(found.st_mode):
                    # A sparse file could take hours to read, only to be refused.
                    if found.st_size <= limit and not request.without_digests:
                        digest = self._digest(path, found, known)
                    entry = Entry(
                        *(found.st_mode, found.st_size, inode, digest, found.st_mtime_ns % 2**63),
                        unfinished=not history.has_finished(found, after_stop=request.after_stop),
                        aborted=inode in history.aborted,
                        in_use=inode in in_use,
                    )
                if not wanted or inode in wanted:
                    listing[path] = LAYOUT.pack(*entry)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError:
                listing[path] = LAYOUT.pack(*Entry())
        for inode in self._in_use() - in_use:  # it was opened meanwhile
            for path, packed in listing.items():
                if (entry := Entry._make(LAYOUT.unpack(packed))).inode == inode:
                    listing[path] = LAYOUT.pack(*entry._replace(in_use=True))
        return listing

    def _digest(
        self, path: str, found: os.stat_result, known: dict[tuple[int, ...], bytes]
    ) -> bytes:
        key = inode_of(found), found.st_size, found.st_mtime_ns, found.st_ctime_ns
        settled = time.time() - found.st_ctime > _SETTLED_AFTER
        if (digest := known.get(key)) is None:
            with _open_regular(path, os.O_NOFOLLOW) as file:
                hasher, left = _sha256(b""), found.st_size
                while data := file.read(min(CHUNK_SIZE, left)):
                    hasher.update(data)
                    left -= len(data)
            digest = bytes(hasher.digest())
        if settled:
            self._digests[key] = digest
        return digest


def _sha256(data: bytes) -> Any:
    import hashlib

    return hashlib.sha256(data)
