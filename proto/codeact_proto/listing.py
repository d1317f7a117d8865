"""What a guest says of one path, in its answer to ListFiles."""

import stat
import struct
from collections.abc import Collection
from typing import NamedTuple

LAYOUT = struct.Struct("<IQQ32sq???")
NO_DIGEST = bytes(32)


class Entry(NamedTuple):
    """All of it is the guest's own word. The host compares it only with the guest's other words."""

    mode: int = 0
    """The type and the permissions, as in stat. With 0 it could not be read."""
    size: int = 0
    inode: int = 0
    """It stays the same when the file is moved."""
    digest: bytes = NO_DIGEST
    """Of a file's content, or of a link's target."""
    modified: int = 0
    unfinished: bool = False
    """A step or a program was stopped, and may not have finished writing it."""
    aborted: bool = False
    """In the last step, an exception closed it."""
    in_use: bool = False
    """A running program has it open for writing."""

    @property
    def version(self) -> tuple[int, int, bytes]:
        """It changes when the file is written, even with the same bytes."""
        return self.inode, self.modified, self.digest

    @property
    def settled(self) -> "Entry":
        return self._replace(unfinished=False, aborted=False, in_use=False)

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.mode & 0xFFFF)


def size_of(paths: Collection[str]) -> int:
    """What a listing of these counts against MAX_LISTING_SIZE."""
    return sum(map(len, paths)) + len(paths) * 2 * LAYOUT.size
