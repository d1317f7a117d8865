"""A snapshot's bytes, in private files. A thousand snapshots take no memory and no descriptor.

They are in the cache and not among the temporary files, which systems clean while programs run.
"""

import atexit
import contextlib
import errno
import fcntl
import functools
import hashlib
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from codeact_harness.common import cache_folder
from codeact_proto import CHUNK_SIZE

# Smaller chunks are joined, so that a guest cannot make the host keep a file for each byte.
_MIN_BLOCK = 64 << 10
_MAX_CHUNK = 2 * CHUNK_SIZE
# A folder is locked just after it is made, so a younger one may yet be in use.
_MIN_AGE = 60


class Block:
    """One file, which goes when no spool refers to it."""

    def __init__(self, data: bytes | bytearray, digest: bytes | None) -> None:
        self.digest = digest
        self.size = len(data)
        descriptor, self.path = tempfile.mkstemp(dir=_own_folder())
        weakref.finalize(self, _remove, self.path, os.getpid())
        with open(descriptor, "wb") as file:
            file.write(data)

    @property
    def exists(self) -> bool:
        return os.path.exists(self.path)

    def read(self) -> bytes:
        return Path(self.path).read_bytes()


class Spool:
    """Write it once, and call `finish`. Then any number of threads may read it.

    Given the `blocks` of an earlier spool, it shares those that it has in common with them.
    """

    def __init__(self, blocks: Iterable[Block] | None = None) -> None:
        self.size = 0
        self.blocks: list[Block] = []
        self._known = None if blocks is None else {block.digest: block for block in blocks}
        self._waiting = bytearray()

    def write(self, chunk: bytes) -> None:
        """A large chunk is a block of its own, so that what precedes it cannot shift it."""
        self.size += len(chunk)
        if len(chunk) >= _MIN_BLOCK:
            self._flush()
            self._add(chunk)
            return
        self._waiting += chunk
        if len(self._waiting) >= _MIN_BLOCK:
            self._flush()

    def reuse(self, digest: bytes) -> bool:
        """Add the earlier spool's block that has this SHA-256, if there is one."""
        block = self._known.get(digest) if self._known else None
        if block is None or not block.exists:
            return False
        self._flush()
        self.size += block.size
        self.blocks.append(block)
        return True

    def finish(self) -> None:
        self._flush()
        self._known = None  # Or the earlier spool's other blocks would stay too.

    def is_intact(self) -> bool:
        return all(block.exists for block in self.blocks)

    def __iter__(self) -> Iterator[bytes]:
        for block in self.blocks:
            if not block.exists:
                raise OSError(errno.ENOENT, "the snapshot has been removed from the cache")
            with open(block.path, "rb", buffering=0) as file:
                yield from iter(functools.partial(file.read, _MAX_CHUNK), b"")

    def __reduce__(self) -> NoReturn:
        raise TypeError("A snapshot cannot be pickled. Use its save(), and Snapshot.load().")

    def _flush(self) -> None:
        if self._waiting:
            self._add(self._waiting)
            self._waiting = bytearray()

    def _add(self, data: bytes | bytearray) -> None:
        if self._known is None:
            self.blocks.append(Block(data, None))
            return
        digest = hashlib.sha256(data).digest()
        block = self._known.get(digest)
        if block is None or not block.exists:
            block = Block(data, digest)
            self._known[digest] = block
        self.blocks.append(block)


def _own_folder() -> str:
    if not os.path.isdir(_folder_of(os.getpid())):  # The cache has been cleaned.
        _folder_of.cache_clear()
    return _folder_of(os.getpid())


@functools.cache
def _folder_of(process: int) -> str:
    """It is locked while this process lives, so the next can clear up after one that was killed."""
    parent = cache_folder() / "snapshots"
    parent.mkdir(mode=0o700, exist_ok=True)
    for other in parent.iterdir():
        _remove_if_abandoned(other)
    folder = tempfile.mkdtemp(dir=parent)
    with contextlib.suppress(OSError):  # Where nothing can be locked, nothing is cleared up.
        fcntl.flock(_open(folder), fcntl.LOCK_EX)
    atexit.register(_remove, folder, process)
    return folder


def _remove_if_abandoned(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if time.time() - folder.lstat().st_mtime < _MIN_AGE:
            return
        descriptor = _open(folder)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        finally:
            os.close(descriptor)


def _open(folder: str | Path) -> int:
    return os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


def _remove(path: str, process: int) -> None:
    if os.getpid() != process:
        return  # A forked child must leave its parent's files alone.
    with contextlib.suppress(OSError):
        if os.path.isdir(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)
