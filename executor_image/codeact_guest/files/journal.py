"""Tells which files a stopped step or program had finished writing.

The journal outlives a worker. The worker notes what Python opens and closes. The supervisor notes
what any process has open when it stops a step. After a crash, only the worker's notes are there.
Of a program that was killed, it notes what was open at its last look, and the time since. Of one
that exited, it notes when it ran.
"""

import contextlib
import os
import struct
from collections.abc import Set
from io import BytesIO, FileIO

OPENED, CLOSED, ABORTED, OPEN_AT_STOP, STOPPED, CUT_SHORT, UNWATCHED, EXITED = range(8)
# What happened, to which inode, and the file's size or the time of the stop.
# UNWATCHED and EXITED have two times instead.
_RECORD = struct.Struct("<BQQ")
_KEPT = 1 << 18


def inode_of(found: os.stat_result) -> int:
    return identity(found.st_dev, found.st_ino)


def identity(device: int, number: int) -> int:
    return (number ^ device << 40) % 2**64


class Journal:
    def __init__(self, file: FileIO | BytesIO) -> None:
        self._file = file
        self._taken = 0

    def add(self, event: int, inode: int, amount: int = 0) -> None:
        with contextlib.suppress(OSError, MemoryError):
            self._file.write(_RECORD.pack(event, inode, amount))

    def take(self) -> "History":
        self._file.seek(self._taken)
        data = self._file.read()
        self._taken += len(data)
        if self._taken > _KEPT:  # seldom, since a record that comes just now is lost
            self._taken = self._file.truncate(self._file.seek(0))
        return History(data[: len(data) - len(data) % _RECORD.size])


class History:
    """The part of the journal since the last listing."""

    def __init__(self, data: bytes) -> None:
        self._sizes: dict[int, int | None] = {}
        self._open: set[int] = set()
        self._stopped_at = 0
        self._cut_short: set[int] = set()
        self._unwatched: list[range] = []
        self.aborted: set[int] = set()
        self._exited: list[range] = []
        sets = {OPEN_AT_STOP: self._open, CUT_SHORT: self._cut_short}
        spans = {UNWATCHED: self._unwatched, EXITED: self._exited}
        for event, inode, amount in _RECORD.iter_unpack(data):
            if event == STOPPED:
                self._stopped_at = amount
            elif event in spans:
                spans[event].append(range(inode, amount))
            elif event in sets:
                sets[event].add(inode)
            else:
                self._sizes[inode] = None if event == OPENED else amount
                (self.aborted.add if event == ABORTED else self.aborted.discard)(inode)

    @property
    def opened(self) -> Set[int]:
        return self._sizes.keys()

    @property
    def has_trouble(self) -> bool:
        return bool(self.aborted or self._cut_short or self._unwatched)

    def has_finished(self, found: os.stat_result, *, after_stop: bool) -> bool:
        inode = inode_of(found)
        if inode in self._cut_short or any(found.st_ctime_ns in span for span in self._unwatched):
            return False
        if not after_stop:
            return True
        is_settled = self._sizes.get(inode) == found.st_size or found.st_ctime_ns < self._stopped_at
        if inode not in self._sizes:
            is_settled |= any(found.st_ctime_ns in span for span in self._exited)
        return is_settled and inode not in self._open
