"""The undo data of all this user's sandboxes: a private folder for each, in the cache.

A sandbox holds its folder's lock for as long as it is open.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import filelock

from codeact_harness.common import logged
from codeact_harness.common.cache import cache_folder, cache_path
from codeact_harness.errors import ConfigError
from codeact_harness.sandbox.files.undo import records
from codeact_harness.sandbox.files.undo.restoring import restore

# For the sandboxes that have ended, together.
MAX_SIZE = 2 << 30
MAX_AGE = 7 * 24 * 3600
MAX_COUNT = 1000

_EVICTION_INTERVAL = 60
_LOCK = "lock"


@dataclass(frozen=True)
class Summary:
    """What one sandbox did to the host's files."""

    id: str
    time: datetime
    folders: list[str]
    added: int
    changed: int
    deleted: int
    is_open: bool


def folder_of(sandbox: str) -> Path:
    return cache_path() / "undo" / sandbox


def create(folder: Path) -> filelock.BaseFileLock:
    """Return its lock, which is held."""
    cache_folder()
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    lock = _lock_of(folder)
    lock.acquire()
    return lock


def summaries() -> list[Summary]:
    """The newest is first."""
    evict()
    found = []
    for folder in _folders():
        with contextlib.suppress(OSError, ConfigError):
            summary = _summarise(folder)
            if summary.added or summary.changed or summary.deleted:
                found.append(summary)
    return sorted(found, key=lambda summary: summary.time, reverse=True)


def summary_of(sandbox: str) -> Summary | None:
    """None if nothing is kept of that sandbox."""
    with contextlib.suppress(OSError, ConfigError):
        return _summarise(folder_of(sandbox))
    return None


def undo_ended(sandbox: str) -> dict[str, str]:
    """Take back the changes of a sandbox that is no longer open. Return what stays, and why."""
    folder = folder_of(sandbox)
    if not (folder / records.JOURNAL).exists():
        raise ConfigError(
            f"Nothing is kept of the sandbox {sandbox}: it was undone already, or was evicted. "
            "Run `codeact undo` to see what is kept."
        )
    with _if_ended(folder) as has_ended:
        if not has_ended:
            raise ConfigError(
                f"The sandbox {sandbox} is still open. Close it first, or call its undo()."
            )
        changes = records.read_journal(folder)
        left = restore(changes, folder)
        if not left:
            shutil.rmtree(folder)
            return {}
        records.write_journal(folder, changes.values())
        return left


def evict_if_due(added: int) -> None:
    """A sandbox with `added` bytes of originals has just ended."""
    marker = folder_of("last-eviction")
    with logged("evict old undo data", OSError):
        is_recent = marker.exists() and time.time() - marker.stat().st_mtime < _EVICTION_INTERVAL
        if not is_recent or added > MAX_SIZE // MAX_COUNT:
            marker.touch()
            evict()


def evict() -> None:
    """Those that hold originals stay longest, and of those the newest, whatever its size."""
    ended = []
    for folder in _folders():
        with contextlib.suppress(OSError), _if_ended(folder) as has_ended:
            if has_ended:
                sizes = [one.stat().st_size for one in os.scandir(folder) if one.name.isdigit()]
                ended.append((bool(sizes), _time_of(folder), sum(sizes), folder))
    room = MAX_SIZE
    for count, (_, ended_at, size, folder) in enumerate(sorted(ended, reverse=True)):
        is_too_large = size > room and count > 0
        if is_too_large or count >= MAX_COUNT or time.time() - ended_at > MAX_AGE:
            shutil.rmtree(folder, ignore_errors=True)
        else:
            room = max(0, room - size)


def _folders() -> list[Path]:
    return [journal.parent for journal in folder_of("").glob(f"*/{records.JOURNAL}")]


def _time_of(folder: Path) -> float:
    return (folder / records.JOURNAL).stat().st_mtime


def _summarise(folder: Path) -> Summary:
    changes = records.read_journal(folder).values()
    added = changed = deleted = 0
    for change in changes:
        original = change.original
        current = change.current
        if original is None:
            if current is not None:
                added += 1
        elif current is None:
            deleted += 1
        elif not change.is_only_a_folders_time:
            changed += 1
    roots = sorted({change.place.root for change in changes})
    when = datetime.fromtimestamp(_time_of(folder)).astimezone()
    with _if_ended(folder) as has_ended:
        return Summary(folder.name, when, roots, added, changed, deleted, is_open=not has_ended)


def _lock_of(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder / _LOCK, thread_local=False)


@contextlib.contextmanager
def _if_ended(folder: Path) -> Iterator[bool]:
    lock = _lock_of(folder)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()
