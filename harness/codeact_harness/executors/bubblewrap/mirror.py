"""Folders in the cache that hold chosen files of the host, so that one mount shows only those."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path


def mirror(source: str, paths: Iterable[str], target: Path) -> None:
    """Give `target` each of `paths` that `source` has, and that it lacks so far."""
    folders: set[str] = set()
    for path in paths:
        original = f"{source}/{path}"
        copy = f"{target}/{path}"
        if os.path.lexists(copy) or not os.path.isfile(original):
            continue
        folder = os.path.dirname(copy)
        if folder not in folders:
            make_folder(Path(folder))
            folders.add(folder)
        _add(original, copy)


def files_below(source: str, folder: str, skipped: Iterable[str] = ()) -> Iterator[str]:
    """Both `folder` and the results are relative to `source`. `skipped` are names in `folder`."""
    top = os.path.join(source, folder)
    for parent, folders, files in os.walk(top):
        if parent == top:
            folders[:] = set(folders) - set(skipped)
        inner = os.path.relpath(parent, source)
        yield from (f"{inner}/{name}" for name in files)


def make_folder(folder: Path) -> None:
    """Under root, guests are another user, whatever the umask says."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def _add(original: str, copy: str) -> None:
    """A hard link takes no room. It cannot cross file systems, nor have permissions of its own."""
    if os.path.islink(original):
        beside = os.readlink(original)
        if "/" not in beside and ".so" in beside:  # one of a library's several names
            os.symlink(beside, copy)
            return
        original = os.path.realpath(original)
    mode = os.stat(original).st_mode
    if mode & stat.S_IROTH:
        with contextlib.suppress(OSError):
            os.link(original, copy)
            return
    partial = f"{copy}.{os.getpid()}.partial"
    shutil.copy2(original, partial)  # with its time, or its bytecode would be out of date
    os.chmod(partial, 0o755 if mode & stat.S_IXUSR else 0o644)
    os.replace(partial, copy)
