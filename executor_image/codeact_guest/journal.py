"""Tells which files a stopped step had finished writing.

The journal outlives a worker. The worker notes what Python opens and closes. The supervisor notes
what any process has open when it stops a step. After a crash, only the worker's notes are there.
"""

import contextlib
import os
import struct
from io import BytesIO, FileIO

OPENED, CLOSED, ABORTED, OPEN_AT_STOP, STOPPED = range(5)
# What happened, to which inode, and the file's size or the time of the stop.
_RECORD = struct.Struct("<BQQ")


def inode_of(found: os.stat_result) -> int:
    return (found.st_ino ^ found.st_dev << 40) % 2**64


class Journal:
    def __init__(self, file: FileIO | BytesIO) -> None:
        self._file = file

    def add(self, event: int, inode: int, amount: int = 0) -> None:
        with contextlib.suppress(OSError, MemoryError):
            self._file.write(_RECORD.pack(event, inode, amount))

    def take(self) -> "History":
        self._file.seek(0)
        data = self._file.read()
        self._file.truncate(self._file.seek(0))
        return History(data[: len(data) - len(data) % _RECORD.size])


class History:
    """One step's part of the journal."""

    def __init__(self, data: bytes) -> None:
        self._sizes: dict[int, int | None] = {}
        self._open: set[int] = set()
        self._stopped_at = 0
        self.aborted: set[int] = set()
        for event, inode, amount in _RECORD.iter_unpack(data):
            if event == STOPPED:
                self._stopped_at = amount
            elif event == OPEN_AT_STOP:
                self._open.add(inode)
            else:
                self._sizes[inode] = None if event == OPENED else amount
                (self.aborted.add if event == ABORTED else self.aborted.discard)(inode)

    def has_finished(self, found: os.stat_result) -> bool:
        inode = inode_of(found)
        is_settled = self._sizes.get(inode) == found.st_size or found.st_ctime_ns < self._stopped_at
        return is_settled and inode not in self._open
