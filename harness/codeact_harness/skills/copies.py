"""Copies a set of skills into one folder of the cache, so that hundreds need only one mount.

The folder is named after all that it holds. So processes share it, and it never changes.
"""

import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from codeact_harness.common import cache_folder, format_size
from codeact_harness.errors import ConfigError
from codeact_harness.skills.reading import FILE_NAME, Skill, is_left_out

MAX_FILES = 20_000
MAX_SIZE = 128 << 20

_UNUSED_FOR = 90 * 24 * 3600


@dataclass(frozen=True)
class Entry:
    path: str
    """Within its skill."""
    mode: int
    size: int
    changed: int
    link: str = ""


Listings = Mapping[Skill, list[Entry]]


def list_entries(skill: Skill) -> list[Entry]:
    """Raise ValueError for one that cannot go into a guest."""
    entries = []
    try:
        for entry in _walk(skill.file.parent.resolve()):
            entries.append(entry)
            if len(entries) > MAX_FILES:
                raise ValueError(f"it has over {MAX_FILES:,} files. Remove some.")
    except OSError as error:
        raise ValueError(f"{error.filename}: {error.strerror}. Check its permissions.") from None
    return entries


def _walk(top: Path) -> Iterator[Entry]:
    folders = [top]
    while folders:
        for path in sorted(folders.pop().iterdir()):
            if is_left_out(path.name):
                continue
            entry = _entry(top, path)
            yield entry
            if stat.S_ISDIR(entry.mode):
                folders.append(path)


def _entry(top: Path, path: Path) -> Entry:
    found = path.lstat()
    name = path.relative_to(top).as_posix()
    link = ""
    if stat.S_ISLNK(found.st_mode):
        target = Path(os.path.realpath(path))
        if not target.is_relative_to(top):
            raise ValueError(f"its link {name} leads out of it. Put a copy in the link's place.")
        link = os.path.relpath(target, path.parent)
    elif not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)):
        raise ValueError(f"its {name} is a socket, a pipe or a device. Remove that.")
    return Entry(name, found.st_mode, found.st_size, found.st_ctime_ns, link)


def folder_with(listings: Listings) -> Path:
    """It has each skill under its name."""
    _check_size([entry for entries in listings.values() for entry in entries])
    digest = hashlib.sha256(ascii(list(listings.items())).encode()).hexdigest()
    shelf = cache_folder() / "skills"
    folder = shelf / digest[:32]
    try:
        if not folder.is_dir():
            shelf.mkdir(mode=0o700, exist_ok=True)
            _remove_unused(shelf)
            _make(folder, listings)
        os.utime(folder)
    except OSError as error:
        raise ConfigError(
            f"Cannot copy the skills into codeact's cache: {error.filename}: {error.strerror}. "
            "Check the permissions and the free space."
        ) from None
    return folder


def _check_size(entries: list[Entry]) -> None:
    if len(entries) > MAX_FILES or sum(entry.size for entry in entries) > MAX_SIZE:
        raise ConfigError(
            f"Skills may have {MAX_FILES:,} files and {format_size(MAX_SIZE)} in all. Give fewer, "
            "or grant their data in read_paths."
        )


def _make(folder: Path, listings: Listings) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        new = Path(scratch, "skills")
        _make_folder(new)
        for skill, entries in listings.items():
            _copy(skill, entries, new / skill.name)
        try:
            new.rename(folder)
        except OSError:
            if not folder.is_dir():  # Or another process has just made the same.
                raise


def _copy(skill: Skill, entries: list[Entry], copy: Path) -> None:
    """All of it can be read by the guest's user, and its SKILL.md as plain UTF-8."""
    _make_folder(copy)
    for entry in entries:
        path = copy / entry.path
        if entry.path == skill.file.name:
            (copy / FILE_NAME).write_bytes(skill.text.encode())
            (copy / FILE_NAME).chmod(0o644)
        elif entry.link:
            path.symlink_to(entry.link)
        elif stat.S_ISDIR(entry.mode):
            _make_folder(path)
        else:
            shutil.copyfile(skill.file.parent / entry.path, path)
            path.chmod(0o755 if entry.mode & stat.S_IXUSR else 0o644)


def _make_folder(path: Path) -> None:
    path.mkdir()
    path.chmod(0o755)


def _remove_unused(shelf: Path) -> None:
    for folder in shelf.iterdir():
        with contextlib.suppress(OSError):
            if folder.stat().st_mtime < time.time() - _UNUSED_FOR:
                shutil.rmtree(folder)
