"""Writes a host file whole or not at all, and never through a link."""

import contextlib
import errno
import io
import os
import secrets
import stat
from collections.abc import Iterator, Sequence

from codeact_harness.common.permissions import Permissions, permissions_of

TEMPORARY_PREFIX = ".codeact-"
_CAN_NAME_LATER = hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd")


def temporary_name() -> str:
    return TEMPORARY_PREFIX + secrets.token_hex(8)


@contextlib.contextmanager
def folder_below(root: str, names: Sequence[str], *, create: bool = False) -> Iterator[int]:
    """Open root/names, one name at a time."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for name in names:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(
    folder: int, name: str, like: Permissions | None = None, allowed: int = 0o777
) -> Iterator[io.BufferedRandom]:
    """The file takes its name only if the block succeeds.

    It gets the permissions of `like`, or else of the file that it replaces, within `allowed`.
    """
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
            raise OSError(errno.EEXIST, "a link or a folder has that name on the host")
        like = like or permissions_of(folder, name)

    temporary = temporary_name()
    descriptor, nameless = _create(folder, temporary, 0o600 if like else 0o666 & allowed)
    try:
        with io.BufferedRandom(io.FileIO(descriptor, "r+")) as file:
            if like:
                like._replace(mode=like.mode & 0o777).narrowed(allowed).give_to(descriptor)
            yield file
            file.flush()
            if nameless:
                try:
                    source = f"/proc/self/fd/{descriptor}"
                    os.link(source, name, dst_dir_fd=folder)
                    return
                except FileExistsError:
                    os.link(source, temporary, dst_dir_fd=folder)
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        raise


def _create(folder: int, name: str, mode: int) -> tuple[int, bool]:
    """Where it can, make a file with no name, which even SIGKILL cannot leave behind."""
    if _CAN_NAME_LATER:
        with contextlib.suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_RDWR, mode, dir_fd=folder), True
    return os.open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode, dir_fd=folder), False
