"""The scratch files in a snapshot."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO

from codeact_guest.files import service, uploads
from codeact_guest.kernel import open_files
from codeact_guest.kernel.snapshot.job import Job, LeftOut
from codeact_guest.kernel.snapshot.records import Writer
from codeact_proto import AUTHORITIES, CHUNK_SIZE, HOME

_GRANTED = "the host has granted that path, and restoring changes no file of the host's"
_RECORD_COST = 100


def save(job: Job, writer: Writer, room: int) -> None:
    """The smallest first, so that one large file cannot crowd out the rest."""
    open_files.flush(open_files.writers())
    for path in job.task.copies:
        with job.skipping(path), writer.record("copy", path):
            pass
    with contextlib.ExitStack() as modes:
        entries = dict(_walk(job, {*job.task.folders, *job.task.copies}, modes))
        _save_entries(job, writer, entries, reserved=writer.room - room)


def _save_entries(
    job: Job, writer: Writer, entries: dict[str, os.stat_result], reserved: int
) -> None:
    for path in sorted(entries, key=lambda path: (_size(entries[path]), path)):
        found = entries[path]
        with job.skipping(path):
            mode = found.st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
                raise LeftOut("it is a pipe or a socket")
            if _size(found) + _RECORD_COST > writer.room - reserved:
                if f"{path}/".startswith(tuple(f"{copy}/" for copy in job.task.copies)):
                    with writer.record("kept", path):  # the host's may well be the same
                        pass
                raise job.too_large()
            with writer.record("file", path, mode, found.st_mtime_ns):
                if stat.S_ISLNK(mode):
                    writer.write(os.fsencode(os.readlink(path)))
                for chunk in service.read(path, found.st_size) if stat.S_ISREG(mode) else ():
                    writer.write(chunk.data)


def _size(found: os.stat_result) -> int:
    """Folders come first, since one may replace a file."""
    return -1 if stat.S_ISDIR(found.st_mode) else found.st_size


def _make_readable(path: str, found: os.stat_result, modes: contextlib.ExitStack) -> None:
    needed = stat.S_IRUSR | (stat.S_IXUSR if stat.S_ISDIR(found.st_mode) else 0)
    if found.st_mode & needed != needed:
        os.chmod(path, stat.S_IMODE(found.st_mode) | needed)
        modes.callback(os.chmod, path, stat.S_IMODE(found.st_mode))


def _walk(
    job: Job, tops: set[str], modes: contextlib.ExitStack | None = None
) -> Iterator[tuple[str, os.stat_result]]:
    """With `modes`, what its owner may not read is readable until that is closed."""
    waiting = list(filter(os.path.lexists, tops))
    while waiting:
        path = waiting.pop()
        is_made_again = path in (f"{HOME}/.cache", AUTHORITIES) or path.endswith("/__pycache__")
        if not (is_made_again or job.is_granted(path)):
            with job.skipping(path):
                found = os.lstat(path)
                if modes is not None:
                    _make_readable(path, found, modes)
                if stat.S_ISDIR(found.st_mode):
                    waiting += {f"{path}/{name}" for name in os.listdir(path)} - tops
                if path not in job.task.folders:
                    yield path, found


class Restorer:
    def __init__(self, job: Job) -> None:
        self.files: list[str] = []
        """The regular ones that have been written."""
        self._job = job
        self._refused: tuple[str, ...] = ()
        self._folders: dict[str, int] = {}
        self._stale: set[str] = set()

    def replace(self, path: str) -> None:
        """A fork's copy of a write path takes the place of the one that is here."""
        if self._job.is_granted(path) or any(
            granted.startswith(f"{path}/") for granted in self._job.task.granted
        ):
            self._refused += (f"{path}/",)
            raise LeftOut(_GRANTED)
        self._stale |= {path for path, _ in _walk(self._job, {path})}

    def keep(self, path: str) -> None:
        self._stale.discard(path)

    def write(self, path: str, mode: int, modified: int, body: BinaryIO) -> None:
        if f"{path}/".startswith(self._refused):
            return
        if self._job.is_granted(path):
            if stat.S_ISDIR(mode):
                return
            raise LeftOut(_GRANTED)
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        if path in self._stale and not (is_folder and stat.S_ISDIR(mode)):
            uploads.remove(path)
        self._stale.discard(path)
        os.makedirs(path if stat.S_ISDIR(mode) else os.path.dirname(path), exist_ok=True)
        if stat.S_ISDIR(mode):
            self._folders[path] = stat.S_IMODE(mode)
        elif stat.S_ISLNK(mode):
            os.symlink(os.fsdecode(body.read()), path)
        else:
            _write_whole(path, body)
            os.chmod(path, stat.S_IMODE(mode))
            os.utime(path, ns=(modified, modified))
            self.files.append(path)

    def finish(self) -> None:
        """Only now, since a read-only folder would have refused its files."""
        for path in self._stale:
            parent = os.path.dirname(path)
            if os.path.realpath(parent) == parent:  # or a link replaced it
                uploads.remove(path)
        for path, mode in sorted(self._folders.items(), reverse=True):
            if stat.S_IMODE(os.stat(path).st_mode) != mode and os.stat(path).st_uid == os.getuid():
                os.chmod(path, mode)


def _write_whole(path: str, body: Any) -> None:
    try:
        with open(path, "wb") as file:
            shutil.copyfileobj(body, file, CHUNK_SIZE)
    except Exception:
        if os.path.isfile(path):
            os.unlink(path)
        raise
