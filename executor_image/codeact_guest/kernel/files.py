"""The guest's side of file transfers. It works between steps."""

import contextlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from io import BufferedWriter

from codeact_proto import CHUNK_SIZE, HOME
from codeact_proto.v1.plain import Chunk, FilePiece

Listing = dict[str, tuple[int, bytes] | None]

_PARTIAL = ".codeact-partial"
# A file changed this recently could change again within the same tick of its timestamps.
_SETTLED_AFTER = 0.05


class Upload:
    """Takes pieces, and keeps the first failure for `end`."""

    def __init__(self) -> None:
        self._pieces = 0
        self._failure: Exception | None = None
        self._file: BufferedWriter | None = None

    def add(self, piece: FilePiece) -> None:
        self._pieces += 1
        if self._failure is None:
            try:
                self._write(os.fsdecode(piece.path), piece)
            except OSError as error:
                self._failure = OSError(error.errno, error.strerror, os.fsdecode(piece.path))
            except MemoryError as error:
                self._failure = error

    def end(self, pieces: int) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            with contextlib.suppress(OSError):
                os.unlink(self._file.name)
        if self._failure:
            raise self._failure
        if pieces != self._pieces:
            raise OSError("the interpreter died meanwhile, most likely for lack of memory")

    def _write(self, path: str, piece: FilePiece) -> None:
        if stat.S_ISDIR(piece.mode):
            os.makedirs(path, exist_ok=True)
            if stat.S_IMODE(piece.mode):
                with contextlib.suppress(PermissionError):  # in a pod, a volume's top is root's
                    os.chmod(path, stat.S_IMODE(piece.mode))
            return
        if piece.offset == 0:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if stat.S_ISLNK(piece.mode):
                os.symlink(os.fsdecode(piece.data), path)
                return
            self._file = open(os.path.join(os.path.dirname(path), _PARTIAL), "wb")  # noqa: SIM115
        if self._file is None:
            return  # its start went to an interpreter that died, as `end` will tell
        self._file.write(piece.data)
        if piece.last:
            self._file.close()
            os.chmod(self._file.name, stat.S_IMODE(piece.mode))
            os.replace(self._file.name, path)
            self._file = None


def read(path: str, limit: int) -> Iterator[Chunk]:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(f"{path} is not a regular file")
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise OSError(f"{path} has {size} bytes, which is more than max_transfer ({limit})")
        offset = 0
        while data := file.read(min(CHUNK_SIZE, size - offset)):
            yield Chunk(offset, data)
            offset += len(data)


class Lister:
    """Lists files with a digest of their content, reading only those that may have changed."""

    def __init__(self) -> None:
        self._digests: dict[tuple[object, ...], bytes] = {}

    def list(self, roots: Iterable[str], limit: int) -> Listing:
        known, self._digests = self._digests, {}
        listing: Listing = {}
        waiting = list(roots)
        while waiting:
            path = waiting.pop()
            try:
                found = os.lstat(path)
                if stat.S_ISDIR(found.st_mode):
                    inside = (f"{path}/{name}" for name in os.listdir(path) if name != _PARTIAL)
                    waiting += (child for child in inside if child != HOME)
                elif not stat.S_ISREG(found.st_mode):
                    listing[path] = None
                else:  # a sparse file could take hours to read, only to be refused
                    digest = self._digest(path, found, known) if found.st_size <= limit else b""
                    listing[path] = found.st_size, digest
            except FileNotFoundError:
                pass
            except OSError:
                listing[path] = None
        return listing

    def _digest(
        self, path: str, found: os.stat_result, known: dict[tuple[object, ...], bytes]
    ) -> bytes:
        key = path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        settled = time.time() - found.st_ctime > _SETTLED_AFTER
        digest = known.get(key)
        if digest is None:
            import hashlib

            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
        if settled:
            self._digests[key] = digest
        return digest
