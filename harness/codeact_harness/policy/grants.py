"""Looks over the host paths that a policy grants, before a guest gets them."""

import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from codeact_harness.errors import PolicyError
from codeact_harness.policy.paths import is_within
from codeact_harness.policy.policy import Policy

BLOCK = 4096
_KERNELS_OWN = ("/dev", "/proc", "/sys")


@dataclass(frozen=True)
class PathGrant:
    guest: str
    host: str
    writable: bool
    is_folder: bool
    size: int
    """What a copy would occupy."""
    largest: int
    why_copied: str | None
    """Why it cannot be mounted, if it cannot."""


def survey(policy: Policy) -> list[PathGrant]:
    fields = [(False, policy.read_paths), (True, policy.write_paths)]
    return [
        _survey(guest, host, writable)
        for writable, paths in fields
        for guest, host in paths.items()
    ]


def as_copies(grants: Iterable[PathGrant], why: str) -> list[PathGrant]:
    return [replace(grant, why_copied=grant.why_copied or why) for grant in grants]


def walk(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield `path` and all below it, parents first, without following links."""
    waiting = [path]
    while waiting:
        path = waiting.pop()
        try:
            found = os.lstat(path)
            names = os.listdir(path) if stat.S_ISDIR(found.st_mode) else []
        except FileNotFoundError:
            continue
        yield path, found
        waiting += (os.path.join(path, name) for name in names)


def occupied(size: int) -> int:
    return max(1, -(-size // BLOCK)) * BLOCK


def _survey(guest: str, granted: Path, writable: bool) -> PathGrant:
    field, host = "write_paths" if writable else "read_paths", os.path.realpath(granted)
    if host == "/" or (
        any(is_within(host, folder) for folder in _KERNELS_OWN) and not is_within(host, "/dev/shm")
    ):
        raise PolicyError(f"{field}: {granted} would expose the host itself. Grant a data folder.")
    try:
        if writable:
            _prepare_for_writing(guest, host)
        elif not os.path.exists(host):
            raise PolicyError(f"{field}: {granted} does not exist. Correct the path, or create it.")
        size = largest = 0
        why_copied = "it is writable" if writable else None
        device = None
        for path, found in walk(host):
            device = device or found.st_dev
            is_folder = stat.S_ISDIR(found.st_mode)
            if not (is_folder or stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
                raise PolicyError(
                    f"{field}: {path} is a socket, a pipe or a device, which would lead out of the "
                    "sandbox. Grant a folder without it."
                )
            needed = stat.S_IROTH | (stat.S_IXOTH if is_folder else 0)
            if found.st_mode & needed != needed:
                why_copied = why_copied or f"{path} is not readable by other users"
            if is_folder and found.st_dev != device:
                why_copied = why_copied or f"{path} is another file system"
            if not is_folder:
                size, largest = size + occupied(found.st_size), max(largest, found.st_size)
    except OSError as error:
        raise PolicyError(
            f"{field}: cannot use {error.filename}: {error.strerror}. Check its permissions."
        ) from None
    return PathGrant(guest, host, writable, os.path.isdir(host), size, largest, why_copied)


def _prepare_for_writing(guest: str, host: str) -> None:
    """A path that does not exist yet is a folder, unless both its names have an extension."""
    if os.path.exists(host):
        is_file = not os.path.isdir(host)
    else:
        is_file = bool(os.path.splitext(guest)[1] and os.path.splitext(host)[1])
    folder = os.path.dirname(host) if is_file else host
    os.makedirs(folder, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(13, "Permission denied", folder)
