"""Keeps a checkpoint's descriptors apart from the worker's, whose files move on."""

import contextlib
import ctypes
import fcntl
import os
import socket
import stat
import struct
import sys
import weakref
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from codeact_guest.files.journal import inode_of
from codeact_guest.kernel import open_files

Descriptor = tuple[int, os.stat_result]

_FLOCK = struct.Struct("hhqqi4x")


class OpenFile(NamedTuple):
    """A regular file, as it was at the checkpoint."""

    number: int
    found: os.stat_result
    is_writable: bool
    is_at_end: bool
    is_locked: bool

    @property
    def path(self) -> str:
        return os.readlink(f"/proc/self/fd/{self.number}").removesuffix(" (deleted)")


class Buffers:
    """A buffer that is full at the fork would be written by the worker, and again by its copy."""

    def __init__(self) -> None:
        self._writers: list[weakref.ref[Any]] = []
        self._seen: object = None

    def flush(self, opened: Iterable[Descriptor]) -> None:
        files = [
            (number, inode_of(found))
            for number, found in opened
            if stat.S_ISREG(found.st_mode) and _is_writable(number)
        ]
        if not files:
            return
        if self._state(files) != self._seen:  # finding them means a walk over all objects
            self._writers = list(map(weakref.ref, open_files.writers()))
            self._seen = self._state(files)
        open_files.flush([file for writer in self._writers if (file := writer())])
        ctypes.CDLL(None).fflush(None)

    def _state(self, files: object) -> object:
        """A buffer's count of references rises when something else is put in front of it."""
        alive = filter(None, (writer() for writer in self._writers))
        return files, [(sys.getrefcount(file), file.closed) for file in alive]


def others(ours: Container[int], link: int) -> list[Descriptor]:
    """The open descriptors, but for `link` and those of these inodes."""
    opened = []
    for number in map(int, os.listdir("/proc/self/fd")):
        try:
            found = os.fstat(number)
        except OSError:  # the listing's own
            continue
        if number != link and inode_of(found) not in ours:
            opened.append((number, found))
    return opened


def detach(opened: Iterable[Descriptor]) -> tuple[list[OpenFile], set[int]]:
    """In the copy: give each file a position of its own, and let go of pipes and sockets."""
    files = []
    cut = set()
    for number, found in opened:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(found.st_mode):
                flags = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
                other = os.open(f"/proc/self/fd/{number}", flags)
                position = os.lseek(other, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                is_at_end = position >= found.st_size or bool(flags & os.O_APPEND)
                files.append(
                    OpenFile(number, found, _is_writable(other), is_at_end, _is_locked(other))
                )
            elif stat.S_ISSOCK(found.st_mode):
                other = socket.socket(socket.AF_UNIX).detach()
            elif stat.S_ISFIFO(found.st_mode):
                other = os.open(os.devnull, os.O_RDWR)
            else:
                continue
            put_in_place(other, number)
            cut.add(number)
    return files, cut - {file.number for file in files}


def catch_up(files: list[OpenFile]) -> list[str]:
    """Go on after what the failed step wrote, and not over it. Return those files."""
    paths = []
    for file in files:
        now = os.fstat(file.number)
        then = file.found
        if file.is_writable and (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            if file.is_at_end:
                os.lseek(file.number, 0, os.SEEK_END)
            paths.append(file.path)
    return paths


def put_in_place(other: int, number: int) -> None:
    os.dup2(other, number, os.get_inheritable(number))
    os.close(other)


def _is_writable(number: int) -> bool:
    return fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY


def _is_locked(number: int) -> bool:
    found = fcntl.fcntl(number, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)
