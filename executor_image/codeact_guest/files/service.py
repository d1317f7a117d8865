"""Answers the host's requests about files.

In a supervisor this opens paths that steps control, so it reads only regular files.
"""

import errno
import os
import stat
import time
from collections.abc import Callable, Container, Iterator, Sequence, Set
from io import BufferedReader
from typing import Any, NamedTuple, Protocol

from codeact_guest.files.journal import History, Journal, inode_of
from codeact_guest.files.uploads import PARTIAL, Upload, check_regular, remove
from codeact_guest.replies import replies
from codeact_proto import CHUNK_SIZE, HOME, MAX_LISTING_SIZE, codec
from codeact_proto.listing import LAYOUT, NO_DIGEST, Entry, size_of
from codeact_proto.patterns import compile_patterns
from codeact_proto.v1.plain import Chunk, FilePiece, GetFile, GuestMessage, HostMessage, ListFiles

Listing = dict[str, bytes]

# A file changed this recently could change again within the same tick of its timestamps.
_SETTLED_AFTER_NS = 50_000_000


class Suspects(NamedTuple):
    """Files that may have been written through memory, which their times need not show."""

    everything: bool = False
    inodes: Set[int] = frozenset()


class Watching(Protocol):
    def is_quiet(self, inodes: Container[int]) -> bool: ...

    def start_over(self, paths: Sequence[str]) -> Suspects: ...


class Files:
    """`is_full` says that no more may be written to memory, and `in_use` gives the inodes that
    running programs have open for writing.
    """

    def __init__(
        self,
        journal: Journal,
        is_full: Callable[[], bool] = lambda: False,
        in_use: Callable[[], set[int]] = set,
        watcher: Watching | None = None,
    ) -> None:
        self._is_full = is_full
        self._upload = Upload()
        self._lister = Lister(journal, in_use, watcher)
        self._followed: tuple[ListFiles, int] | None = None
        self._told: Listing = {}

    def add(self, pieces: Sequence[FilePiece]) -> None:
        if sum(len(piece.data) + 4096 for piece in pieces) > CHUNK_SIZE // 16 and self._is_full():
            self._upload.fail(MemoryError())
        for piece in pieces:
            self._upload.add(piece)

    def answer(self, request: HostMessage, max_transfer: int) -> Iterator[GuestMessage]:
        return replies(self._carry_out(request, max_transfer))

    def are_unchanged(self) -> bool:
        """Since the last listing with digests. This is quick, and says no when in doubt."""
        return bool(self._followed and self._lister.list(*self._followed, False) is self._told)

    def _carry_out(self, request: HostMessage, limit: int) -> Iterator[Chunk | bytearray]:
        if request.list_files:
            yield self._list(request.list_files, limit)
        elif request.get_files:
            yield codec.encode(list(map(read_start, request.get_files.files)), 2**63)
        elif request.get_file:
            yield from read(os.fsdecode(request.get_file.path), request.get_file.limit)
        elif request.remove_files:
            for path in request.remove_files.paths:
                remove(os.fsdecode(path))
        else:
            upload = self._upload
            self._upload = Upload()
            upload.end()

    def _list(self, request: ListFiles, limit: int) -> bytearray:
        told = self._told if request.only_changes else {}
        request = request._replace(only_changes=False)
        listing = self._lister.list(request, limit, True)
        assert listing is not None
        if listing is told:
            return codec.encode({}, MAX_LISTING_SIZE)
        if size_of(listing) > MAX_LISTING_SIZE:
            raise OSError("there are more files than can be listed, which is some 200,000")
        changed = {path: entry for path, entry in listing.items() if told.get(path) != entry}
        gone = dict.fromkeys(told.keys() - listing.keys())
        if not request.without_digests:
            self._followed = (request._replace(after_stop=False), limit)
            self._told = listing
        return codec.encode({**changed, **gone}, 2 * MAX_LISTING_SIZE)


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
        check_regular(path, os.fstat(descriptor).st_mode)
    except OSError:
        os.close(descriptor)
        raise
    return open(descriptor, "rb")


class Lister:
    """Lists files with a digest of their content, reading only those that may have changed."""

    def __init__(
        self, journal: Journal, in_use: Callable[[], set[int]], watcher: Watching | None
    ) -> None:
        self._journal = journal
        self._in_use = in_use
        self._watcher = watcher
        self._known: dict[tuple[int, ...], bytes] = {}  # entries, by what stat gave
        self._last: tuple[ListFiles, Listing, Container[int]] | None = None

    def list(self, request: ListFiles, limit: int, may_walk: bool) -> Listing | None:
        """While nothing changes, this gives the same object."""
        if request.without_digests:
            wanted = set(map(int, request.inodes))
            return {
                path: LAYOUT.pack(*_entry(found))
                for path, found in _walk(request)
                if not wanted or (found and inode_of(found) in wanted)
            }
        if self._watcher and self._last:
            asked, listing, inodes = self._last
            if asked == request and self._watcher.is_quiet(inodes):
                self._journal.take()
                return listing
        return self._list_anew(request, limit) if may_walk else None

    def _list_anew(self, request: ListFiles, limit: int) -> Listing:
        in_use = self._in_use()
        history = self._journal.take()
        self._last = None
        suspects = self._watcher.start_over(request.paths) if self._watcher else Suspects()
        known = {} if suspects.everything else self._known
        self._known = {}
        doubted = suspects.inodes | history.opened
        settled = time.time_ns() - _SETTLED_AFTER_NS
        listing: Listing = {}
        files: dict[str, os.stat_result] = {}
        inodes = set()
        for path, found in _walk(request):
            if not (found and stat.S_ISREG(found.st_mode)):
                key = None
            else:
                files[path] = found
                inode = inode_of(found)
                inodes.add(inode)
                key = inode, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns
                if inode not in doubted and (packed := known.get(key)):
                    listing[path] = self._known[key] = packed
                    continue
            try:
                listing[path] = LAYOUT.pack(*_entry(found, _digest(path, found, limit)))
                if key and key[-1] < settled:
                    self._known[key] = listing[path]
            except (FileNotFoundError, NotADirectoryError):
                files.pop(path, None)
            except OSError:
                files.pop(path, None)
                listing[path] = LAYOUT.pack(*Entry())
        in_use |= self._in_use()  # one may have been opened meanwhile
        if request.after_stop or in_use or history.has_trouble:
            listing |= _flagged(listing, files, history, in_use, request.after_stop)
        else:
            self._last = request, listing, inodes
        return listing


def _walk(request: ListFiles) -> Iterator[tuple[str, os.stat_result | None]]:
    """None stands for what cannot be read."""
    skipped = {HOME, *request.skipped}
    patterns = compile_patterns(tuple(request.excluded))
    waiting = [(path, len(path) + 1) for path in request.paths]
    while waiting:
        path, top = waiting.pop()
        if path in skipped:
            continue
        try:
            found = os.lstat(path)
            is_folder = stat.S_ISDIR(found.st_mode)
            if patterns.exclude(path[top:], is_folder=is_folder):
                continue
            if is_folder:
                waiting += [(f"{path}/{name}", top) for name in os.listdir(path) if name != PARTIAL]
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            yield path, None
        else:
            yield path, found


def _entry(found: os.stat_result | None, digest: bytes = NO_DIGEST) -> Entry:
    if found is None:
        return Entry()
    if not stat.S_ISREG(found.st_mode):
        return Entry(found.st_mode, inode=inode_of(found), digest=digest)
    modified = max(-(2**63), min(found.st_mtime_ns, 2**63 - 1))
    return Entry(found.st_mode, found.st_size, inode_of(found), digest, modified)


def _flagged(
    listing: Listing,
    files: dict[str, os.stat_result],
    history: History,
    in_use: set[int],
    after_stop: bool,
) -> Listing:
    flagged = {}
    for path, found in files.items():
        inode = inode_of(found)
        is_finished = history.has_finished(found, after_stop=after_stop)
        if not is_finished or inode in history.aborted or inode in in_use:
            entry = Entry._make(LAYOUT.unpack(listing[path]))._replace(
                unfinished=not is_finished, aborted=inode in history.aborted, in_use=inode in in_use
            )
            flagged[path] = LAYOUT.pack(*entry)
    return flagged


def _digest(path: str, found: os.stat_result | None, limit: int) -> bytes:
    if found and stat.S_ISLNK(found.st_mode):
        return bytes(_sha256(os.fsencode(os.readlink(path))).digest())
    # A sparse file could take hours to read, only to be refused.
    if not (found and stat.S_ISREG(found.st_mode) and found.st_size <= limit):
        return NO_DIGEST
    with _open_regular(path, os.O_NOFOLLOW) as file:
        hasher = _sha256(b"")
        left = found.st_size
        while data := file.read(min(CHUNK_SIZE, left)):
            hasher.update(data)
            left -= len(data)
    return bytes(hasher.digest())


def _sha256(data: bytes) -> Any:
    import hashlib

    return hashlib.sha256(data)
