"""Tells, without a walk, that nothing under the write paths has changed."""

import functools
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from codeact_guest.files.journal import inode_of
from codeact_guest.files.service import Suspects
from codeact_guest.linux import inotify, procfs
from codeact_guest.linux.inotify import (
    ATTRIBUTES,
    CLOSE_WRITE,
    CREATE,
    DELETE,
    MODIFY,
    MOVE,
)

# Watches come out of one allowance for all of a user's containers.
_MAX_FOLDERS = 8192


class Watcher:
    """Has inotify watch every folder of the mounts, since a hard link may lead anywhere in one.

    A write through a memory map causes no event, and on tmpfs need not change the file's times.
    So a file is suspect while one of `processes` holds it for writing, and once it is closed.
    Where inotify fails, nothing counts as quiet.
    """

    def __init__(self, processes: Callable[[], Iterable[int]]) -> None:
        self._processes = processes
        self._mounts: set[str] = set()
        self._folders: dict[int, str] = {}
        self._is_complete = self._has_changed = self._has_overflowed = False
        self._sees_opens = self._had_opens = False
        self._closed: set[tuple[int, bytes]] = set()
        self._held: set[int] = set()

    def is_quiet(self, inodes: Container[int]) -> bool:
        """Whether these files, and the folders, are as they were at `start_over`."""
        if not self._is_complete or any(one in inodes for one in self._held):
            return False
        # In this order, or a file could be closed between the two.
        if self._may_have_opened() and any(one in inodes for one in self._held_now()):
            self._has_changed = True
        self._read_changes()
        return not self._has_changed

    def start_over(self, paths: Sequence[str]) -> Suspects:
        """Call this just before a walk."""
        were_held = self._held
        self._held = self._held_now()
        self._had_opens = True
        self._read_changes()
        if (mounts := set(map(_mount_of, paths))) != self._mounts or not self._is_complete:
            self._mounts = mounts
            self._is_complete = self._watch_all()
        suspects = Suspects(self._has_overflowed, {*self._closed_files(), *were_held, *self._held})
        self._has_changed = self._has_overflowed = False
        self._closed.clear()
        return suspects

    @functools.cached_property
    def _changes(self) -> inotify.Inotify:
        return inotify.Inotify(MODIFY | ATTRIBUTES | CLOSE_WRITE | MOVE | CREATE | DELETE)

    @functools.cached_property
    def _opens(self) -> inotify.Inotify:
        """They have a queue of their own, so that reading many files cannot crowd a change out."""
        return inotify.Inotify(inotify.OPEN)

    def _may_have_opened(self) -> bool:
        """Say so twice, since the event comes a moment before the descriptor."""
        had_opens = self._had_opens
        self._had_opens = bool(self._opens.take())
        return had_opens or self._had_opens or not self._sees_opens

    def _held_now(self) -> set[int]:
        """This takes milliseconds once the data packages are mapped."""
        return set().union(*map(procfs.writable_files, self._processes()))

    def _read_changes(self) -> None:
        for folder, kind, name in inotify.events(self._changes.take()):
            self._has_changed = True
            if kind & CLOSE_WRITE:
                self._closed.add((folder, name))
            elif kind & (inotify.IS_FOLDER | inotify.OVERFLOW):
                self._is_complete = False
                self._has_overflowed |= bool(kind & inotify.OVERFLOW)

    def _closed_files(self) -> Iterator[int]:
        for folder, name in self._closed:
            try:
                yield inode_of(os.lstat(f"{self._folders[folder]}/{os.fsdecode(name)}"))
            except (OSError, KeyError):
                continue

    def _watch_all(self) -> bool:
        """Each folder is watched before it is read, so that none can come in between unseen."""
        self._folders = {}
        self._sees_opens = True
        waiting = list(self._mounts)
        is_complete = True
        while waiting and self._changes.is_open:
            if len(self._folders) >= _MAX_FOLDERS:
                self._changes.close()
                self._opens.close()
                break
            path = waiting.pop()
            self._folders[self._changes.watch(path)] = path
            self._sees_opens &= self._opens.watch(path) >= 0
            try:
                device = os.lstat(path).st_dev
                with os.scandir(path) as entries:
                    folders = [one for one in entries if one.is_dir(follow_symlinks=False)]
                waiting += (one.path for one in folders if one.stat().st_dev == device)
            except OSError:
                is_complete = False
        return is_complete and self._changes.is_open and -1 not in self._folders


def _mount_of(path: str) -> str:
    path = os.path.realpath(path)
    while not os.path.ismount(path):
        path = os.path.dirname(path)
    return path
