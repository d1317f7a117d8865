"""Takes back what a restore's imports do a second time, such as starting a log file anew."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from codeact_guest.kernel.settings import environment
from codeact_guest.kernel.snapshot.job import Job, LeftOut

# The smallest files are held in memory, up to so many bytes in all.
_MAX_HELD = 32 << 20


class _File(NamedTuple):
    size: int
    modified: int


@contextlib.contextmanager
def keeping_environment() -> Iterator[None]:
    before = dict(os.environ)
    yield
    names = before.keys() | os.environ.keys()
    changed = [name for name in names if os.environ.get(name) != before.get(name)]
    environment.apply({name: before.get(name) for name in changed})


@contextlib.contextmanager
def keeping_files(job: Job, paths: Iterable[str]) -> Iterator[None]:
    """A file that is changed meanwhile is written again, or else is named."""
    files = {path: file for path in paths if (file := _describe(path))}
    held = _read_smallest(files)
    yield
    for path, file in files.items():
        if _describe(path) == file:
            continue
        with job.skipping(path):
            if path not in held:
                raise LeftOut("importing a module again has changed it")
            with open(path, "wb") as opened:
                opened.write(held[path])
            os.utime(path, ns=(file.modified, file.modified))


def _describe(path: str) -> _File | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return _File(found.st_size, found.st_mtime_ns)


def _read_smallest(files: dict[str, _File]) -> dict[str, bytes]:
    held = {}
    room = _MAX_HELD
    for path in sorted(files, key=lambda path: files[path].size):
        room -= files[path].size
        if room < 0:
            break
        with contextlib.suppress(OSError), open(path, "rb") as opened:
            held[path] = opened.read()
    return held
