"""One sandbox's changes to the host, each recorded before it is made."""

import contextlib
import functools
import io
import itertools
import os
import shutil
import stat
from pathlib import Path

import filelock

from codeact_harness.common.permissions import permissions_of
from codeact_harness.common.places import Place, opened
from codeact_harness.errors import ExecutorError
from codeact_harness.sandbox.files.undo import records, store
from codeact_harness.sandbox.files.undo.records import Change, Original, Version
from codeact_harness.sandbox.files.undo.restoring import has_our_content, restore

_SPARE_LINES = 1000
_FAILURES = (OSError, ExecutorError)


class UndoLog:
    """It touches the disk only from the first change on. One thread at a time may use it.

    To change a path, call `keep`, then `note`, and then make the change.
    """

    def __init__(self, sandbox: str) -> None:
        self.id = sandbox
        self._changes: dict[str, Change] = {}
        self._numbers = itertools.count(1)
        self._lock: filelock.BaseFileLock | None = None
        self._journal: io.FileIO | None = None
        self._lines = self._kept_size = 0
        self._process = os.getpid()
        self._is_closed = False

    @functools.cached_property
    def _folder(self) -> Path:
        """Finding it asks the disk, which a sandbox without write paths need not do."""
        return store.folder_of(self.id)

    def has_written(self, path: str) -> bool:
        """Whether the host's file is one that this sandbox saved, and is still as it left it."""
        change = self._changes.get(path)
        if not (change and change.current and change.current.sha256):
            return False
        with (
            contextlib.suppress(OSError),
            change.place.open_parent() as folder,
            opened(folder, change.place.name) as file,
        ):
            return Version.of_open_file(file).sha256 == change.current.sha256
        return False

    def keep_time_of(self, place: Place, folder: int) -> None:
        """`folder` is the open `place`. Its time is about to change, with what is in it."""
        if place.path not in self._changes:
            found = os.fstat(folder)
            version = Version.of(found)
            change = Change(place, _describe(folder, ".", found), version, version)
            self._changes[place.path] = change
            with contextlib.suppress(ValueError):
                self._append(change)

    def keep(
        self, place: Place, folder: int, found: os.stat_result | None, *, content: bool = True
    ) -> None:
        """Keep what is `found` at `place`, in the open `folder`, unless this sandbox put it there.

        Raise ValueError if it cannot be kept.
        """
        change = self._changes.get(place.path)
        now = Version.of(found) if found else None
        if change and has_our_content(change, now, folder):
            change.previous = now
        else:  # what the user has made of it since is the original from now on
            original = _describe(folder, place.name, found) if found else None
            change = self._changes[place.path] = Change(place, original, now, now)
        original = change.original
        if content and found and original and original.kind == stat.S_IFREG:
            original.kept_as = original.kept_as or self._keep_file(folder, place.name, found)

    def note(self, place: Place, version: Version | None) -> None:
        """Say what `place` is about to hold. A new file is worth saving even without a record."""
        change = self._changes[place.path]
        change.current = version
        try:
            self._append(change)
        except ValueError:
            if change.original:
                raise

    def note_details(self, place: Place, found: os.stat_result) -> None:
        """Say that only its permissions or its time have changed."""
        current = self._changes[place.path].current
        self.note(place, Version.of(found, current.sha256 if current else None))

    def undo(self) -> dict[str, str]:
        """Put the host's files back. Return those that stay as they are, and why."""
        if self._is_closed:
            left = store.undo_ended(self.id) if self._changes else {}
            self._changes = {path: self._changes[path] for path in left}
            return left
        if not self._changes:
            return {}
        left = restore(self._changes, self._folder)
        with contextlib.suppress(*_FAILURES):
            self._start_journal()
        return left

    def close(self) -> None:
        """From now on its originals may be evicted."""
        self._is_closed = True
        if self._lock and self._lock.is_locked and os.getpid() == self._process:
            with contextlib.suppress(OSError):
                if self._journal:
                    self._journal.close()
                os.utime(self._folder / records.JOURNAL)
            self._lock.release()
            store.evict_if_due(self._kept_size)

    def _keep_file(self, folder: int, name: str, found: os.stat_result) -> int:
        number = next(self._numbers)
        try:
            self._open()
            _link_or_copy(folder, name, found, f"{self._folder}/{number}")
        except _FAILURES as error:
            raise self._not_kept(error) from None
        self._kept_size += found.st_size
        return number

    def _append(self, change: Change) -> None:
        try:
            if self._lines > 4 * len(self._changes) + _SPARE_LINES:
                self._start_journal()
            line = records.as_line(change)
            if self._open().write(line) != len(line):
                raise OSError("the disk is full")
            self._lines += 1
        except _FAILURES as error:
            raise self._not_kept(error) from None

    def _open(self) -> io.FileIO:
        if self._is_closed:
            raise OSError("the sandbox is closed")
        return self._journal or self._start_journal()

    def _start_journal(self) -> io.FileIO:
        """With one line for each path."""
        self._lock = self._lock or store.create(self._folder)
        records.write_journal(self._folder, self._changes.values())
        if self._journal:
            self._journal.close()
        self._journal = io.FileIO(self._folder / records.JOURNAL, "a")
        self._lines = len(self._changes)
        return self._journal

    def _not_kept(self, error: Exception) -> ValueError:
        why = getattr(error, "strerror", None) or str(error).partition(". ")[0]
        return ValueError(
            f"its original could not be kept for undo ({why}); make room in "
            f"{self._folder.parent}, or set CODEACT_CACHE to another folder"
        )


def _describe(folder: int, name: str, found: os.stat_result) -> Original:
    original = Original(found.st_mode, found.st_size, found.st_mtime_ns, found.st_uid, found.st_gid)
    if stat.S_ISLNK(found.st_mode):
        original.link = os.readlink(name, dir_fd=folder)
    else:
        permissions = permissions_of(folder, name)
        original.acl = permissions.acl.hex() if permissions and permissions.acl else None
    return original


def _link_or_copy(folder: int, name: str, found: os.stat_result, target: str) -> None:
    """Write-back never writes into a file, so a link will do, unless another name leads to it."""
    if found.st_nlink == 1:
        with contextlib.suppress(OSError):
            os.link(name, target, src_dir_fd=folder, follow_symlinks=False)
            return
    try:
        with opened(folder, name) as descriptor, open(target, "xb") as copy:
            shutil.copyfileobj(io.FileIO(descriptor, closefd=False), copy)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(target)
        raise
