"""Writes a host file whole or not at all, and never through a link."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from typing import BinaryIO


@contextlib.contextmanager
def folder_below(
    root: str, names: Sequence[str], created: set[tuple[str, ...]] | None = None
) -> Iterator[int]:
    """Open root/names, one name at a time. With `created`, make and record what is missing."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for depth, name in enumerate(names, 1):
            if created is not None:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
                    created.add(tuple(names[:depth]))
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(folder: int, name: str) -> Iterator[BinaryIO]:
    """The file takes its name only if the block succeeds. An existing one keeps its permissions."""
    try:
        existing = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        existing = None
    if existing and not stat.S_ISREG(existing.st_mode):
        raise OSError(errno.EEXIST, "a link or a folder has that name on the host")

    temporary = f".codeact-{secrets.token_hex(8)}"
    descriptor, nameless = _create(folder, temporary)
    try:
        with open(descriptor, "wb") as file:
            if existing:
                os.fchmod(descriptor, existing.st_mode & 0o777)
            yield file
            file.flush()
            if nameless:
                os.link(f"/proc/self/fd/{descriptor}", temporary, dst_dir_fd=folder)
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        raise


def _create(folder: int, name: str) -> tuple[int, bool]:
    """Where it can, make a file with no name, which even SIGKILL cannot leave behind."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder), True
    return os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=folder), False
