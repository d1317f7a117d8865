"""Puts the scratch space back as it was, so that each trial finds the same files."""

import errno
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple


class _Saved(NamedTuple):
    mode: int
    """With its type. It is 0 for a mount, which is left alone."""
    content: bytes = b""
    """A file's bytes, or a link's target."""
    entries: dict[str, "_Saved"] | None = None


class Scratch:
    """No other process may be running when it is made or used."""

    def __init__(self, roots: Iterable[str]) -> None:
        self._saved = {root: _save(root, os.stat(root).st_dev) for root in roots}

    def restore(self) -> None:
        """Raise OSError if what a trial has left cannot be removed."""
        try:
            for root, saved in self._saved.items():
                _restore(root, saved)
        except RecursionError:
            raise OSError(errno.ELOOP, "a folder is nested too deep") from None


def _save(path: str, device: int) -> _Saved:
    found = os.lstat(path)
    if found.st_dev != device:
        return _Saved(0)
    if stat.S_ISDIR(found.st_mode):
        entries = {name: _save(f"{path}/{name}", device) for name in os.listdir(path)}
        return _Saved(found.st_mode, entries=entries)
    return _Saved(found.st_mode, _content(path, found.st_mode))


def _content(path: str, mode: int) -> bytes:
    if stat.S_ISLNK(mode):
        return os.fsencode(os.readlink(path))
    if not stat.S_ISREG(mode):
        return b""
    with open(path, "rb", 0) as file:
        return file.readall()


def _restore(path: str, saved: _Saved) -> None:
    if not saved.mode:
        return
    if not _is_as_saved(path, saved):
        _remove(path)
        _make(path, saved)
    if saved.entries is not None:
        for name in os.listdir(path):
            if name not in saved.entries:
                _remove(f"{path}/{name}")
        for name, entry in saved.entries.items():
            _restore(f"{path}/{name}", entry)


def _is_as_saved(path: str, saved: _Saved) -> bool:
    """By its content, since a file's times can be set, and miss a write through a map."""
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return False
    if found.st_mode != saved.mode:
        return False
    if saved.entries is not None:
        return True
    return found.st_size == len(saved.content) and _content(path, saved.mode) == saved.content


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except IsADirectoryError:
        import shutil  # It loads three libraries, which would slow each fork.

        shutil.rmtree(path)
    except FileNotFoundError:
        return


def _make(path: str, saved: _Saved) -> None:
    if stat.S_ISLNK(saved.mode):
        os.symlink(saved.content, path)
        return
    if stat.S_ISDIR(saved.mode):
        os.mkdir(path)
    else:
        with open(path, "xb") as file:
            file.write(saved.content)
    os.chmod(path, stat.S_IMODE(saved.mode))
