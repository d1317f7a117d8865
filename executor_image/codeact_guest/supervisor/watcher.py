"""Tells, without a walk, that nothing under the write paths has changed."""

import ctypes
import fcntl
import functools
import os
import struct
import termios
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from codeact_guest.files import Suspects
from codeact_guest.journal import inode_of
from codeact_guest.supervisor import procfs

_MODIFY, _ATTRIBUTES, _CLOSE_WRITE, _MOVE, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_CHANGES = _MODIFY | _ATTRIBUTES | _CLOSE_WRITE | _MOVE | _CREATE | _DELETE
_OVERFLOW, _ONLY_FOLDER, _NO_FOLLOW, _IS_FOLDER = 0x4000, 0x1000000, 0x2000000, 0x40000000
_EVENT = struct.Struct("iIII")
# Watches come out of one allowance for all of a user's containers.
_MAX_FOLDERS = 8192


class Watcher:
    """Has inotify watch every folder of the mounts, since a hard link may lead anywhere in one.

    A write through a memory map causes no event, and on tmpfs need not change the file's times.
    So a file is suspect while one of `processes` could write to it, and when it has been closed.
    Where inotify fails, nothing counts as quiet.
    """

    def __init__(self, processes: Callable[[], Iterable[int]]) -> None:
        self._processes = processes
        self._libc = ctypes.CDLL(None)
        self._mounts: set[str] = set()
        self._folders: dict[int, str] = {}
        self._is_complete = self._has_changed = self._has_overflowed = False
        self._closed: set[tuple[int, bytes]] = set()
        self._held: set[int] = set()

    def is_quiet(self, inodes: Container[int]) -> bool:
        """Whether these files, and the folders, are as they were at `start_over`."""
        if not self._is_complete or any(one in inodes for one in self._held):
            return False
        # In this order, or a file could be closed between the two.
        if any(one in inodes for one in self._held_now()):
            return False
        self._read_events()
        return not self._has_changed

    def start_over(self, paths: Sequence[str]) -> Suspects:
        """Call this just before a walk."""
        were_held, self._held = self._held, self._held_now()
        self._read_events()
        if (mounts := set(map(_mount_of, paths))) != self._mounts or not self._is_complete:
            self._mounts = mounts
            self._is_complete = self._watch_all()
        suspects = Suspects(self._has_overflowed, {*self._closed_files(), *were_held, *self._held})
        self._has_changed = self._has_overflowed = False
        self._closed.clear()
        return suspects

    @functools.cached_property
    def _inotify(self) -> int:
        return int(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def _held_now(self) -> set[int]:
        return set().union(*map(procfs.writable_files, self._processes()))

    def _read_events(self) -> None:
        if self._inotify < 0:
            return
        # Only those that wait now, since a process may write for as long as we read.
        (size,) = struct.unpack("i", fcntl.ioctl(self._inotify, termios.FIONREAD, bytes(4)))
        if not size:
            return
        data = os.read(self._inotify, size)
        self._has_changed, at = True, 0
        while at < len(data):
            folder, kind, _, size = _EVENT.unpack_from(data, at)
            at += _EVENT.size + size
            if kind & _CLOSE_WRITE:
                self._closed.add((folder, data[at - size : at].rstrip(b"\0")))
            elif kind & (_IS_FOLDER | _OVERFLOW):
                self._is_complete = False
                self._has_overflowed |= bool(kind & _OVERFLOW)

    def _closed_files(self) -> Iterator[int]:
        for folder, name in self._closed:
            try:
                yield inode_of(os.lstat(f"{self._folders[folder]}/{os.fsdecode(name)}"))
            except (OSError, KeyError):
                continue

    def _watch_all(self) -> bool:
        """Each folder is watched before it is read, so that none can come in between unseen."""
        self._folders, waiting, is_complete = {}, list(self._mounts), True
        while waiting and self._inotify >= 0:
            if len(self._folders) >= _MAX_FOLDERS:
                os.close(self._inotify)
                self._inotify = -1
                break
            path, mask = waiting.pop(), _CHANGES | _ONLY_FOLDER | _NO_FOLLOW
            number = self._libc.inotify_add_watch(self._inotify, os.fsencode(path), mask)
            self._folders[number] = path
            try:
                device = os.lstat(path).st_dev
                with os.scandir(path) as entries:
                    folders = [one for one in entries if one.is_dir(follow_symlinks=False)]
                waiting += (one.path for one in folders if one.stat().st_dev == device)
            except OSError:
                is_complete = False
        return is_complete and self._inotify >= 0 and -1 not in self._folders


def _mount_of(path: str) -> str:
    path = os.path.realpath(path)
    while not os.path.ismount(path):
        path = os.path.dirname(path)
    return path
