"""Looks over the host paths that a policy grants, before a guest gets them."""

import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from codeact_harness.errors import PolicyError
from codeact_harness.policy import checkouts
from codeact_harness.policy.paths import is_within
from codeact_harness.policy.policy import Policy
from codeact_proto.patterns import compile_patterns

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
    checkout: checkouts.Checkout | None = None


def survey(policy: Policy) -> list[PathGrant]:
    """The write paths come first: one may lie in a read path, and have to be made."""
    return [
        *(_survey(policy, guest, host, True) for guest, host in policy.write_paths.items()),
        *(_survey(policy, guest, host, False) for guest, host in policy.read_paths.items()),
    ]


def as_copies(grants: Iterable[PathGrant], why: str) -> list[PathGrant]:
    return [replace(grant, why_copied=grant.why_copied or why) for grant in grants]


def walk(
    policy: Policy, guest: str, host: str, on_excluded: Callable[[str], object] = lambda path: None
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield what the guest is to have of `host`, parents first, without following links."""
    waiting = [host]
    covered = {host + path[len(guest) :] for path in _write_paths_in(policy, guest)}
    while waiting:
        try:
            found = os.lstat(path := waiting.pop())
            is_folder = stat.S_ISDIR(found.st_mode)
            if path in covered:
                continue
            if is_excluded(policy, guest, path[len(host) + 1 :], is_folder=is_folder):
                on_excluded(path)
                continue
            names = os.listdir(path) if is_folder else []
        except FileNotFoundError:
            continue
        yield path, found
        waiting += (os.path.join(path, name) for name in names)


def is_excluded(policy: Policy, grant: str, path: str, *, is_folder: bool, flags: int = 0) -> bool:
    """`path` is relative to `grant`, and is judged from the top of a read path around that too."""
    if not (policy.exclude and path):
        return False
    patterns = compile_patterns(policy.exclude, flags)
    tops = [grant, *(top for top in policy.read_paths if grant.startswith(f"{top}/"))]
    return any(patterns.exclude(f"{grant}/{path}"[len(t) + 1 :], is_folder=is_folder) for t in tops)


def occupied(size: int) -> int:
    return max(1, -(-size // BLOCK)) * BLOCK


def _survey(policy: Policy, guest: str, granted: Path, writable: bool) -> PathGrant:
    field, host = "write_paths" if writable else "read_paths", os.path.realpath(granted)
    if host == "/" or (
        any(is_within(host, folder) for folder in _KERNELS_OWN) and not is_within(host, "/dev/shm")
    ):
        raise PolicyError(f"{field}: {granted} would expose the host itself. Grant a data folder.")
    _check_anchors(policy, host, tops={guest, host, str(granted)})
    try:
        if writable:
            _prepare_for_writing(guest, host)
        elif not os.path.exists(host):
            raise PolicyError(f"{field}: {granted} does not exist. Correct the path, or create it.")
        size = largest = 0
        why_copied = "it is writable" if writable else _lacks_mount_point(policy, guest, host)
        device, excluded, landmarks = None, list[str](), []
        for path, found in walk(policy, guest, host, excluded.append):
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
            if path.endswith("/.git") or (path.endswith("/HEAD") and not is_folder):
                landmarks.append(path)
        if excluded:
            why_copied = why_copied or f"`exclude` leaves out {excluded[0]}"
        landmarks += (path for path in excluded if path.endswith("/.git"))
        checkout = checkouts.find(host, landmarks) if writable and os.path.isdir(host) else None
    except OSError as error:
        raise PolicyError(
            f"{field}: cannot use {error.filename}: {error.strerror}. Check its permissions."
        ) from None
    return PathGrant(
        guest, host, writable, os.path.isdir(host), size, largest, why_copied, checkout
    )


def _check_anchors(policy: Policy, host: str, tops: set[str]) -> None:
    """A whole path would match nothing, and so let in what it was meant to keep out."""
    for line, top in itertools.product(policy.exclude, tops):
        is_whole = line.startswith(f"{top}/") and os.path.lexists(host + line[len(top) :])
        if is_whole and not os.path.lexists(host + line):
            raise PolicyError(
                f"exclude: a pattern starts at the granted folder, so write {line[len(top) :]!r} "
                f"for {line!r}."
            )


def _write_paths_in(policy: Policy, guest: str) -> list[str]:
    return [path for path in policy.write_paths if path.startswith(f"{guest}/")]


def _lacks_mount_point(policy: Policy, guest: str, host: str) -> str | None:
    """Why a read path cannot be mounted with the write paths that lie in it."""
    why = None
    for inner in _write_paths_in(policy, guest):
        if not (os.path.isdir(host) and os.path.isdir(policy.write_paths[inner])):
            raise PolicyError(
                f"The write path {inner} lies in the read path {guest}, so both must be folders."
            )
        place = host + inner[len(guest) :]
        if os.path.realpath(parent := os.path.dirname(place)) != parent or os.path.isfile(parent):
            raise PolicyError(f"The write path {inner} leads through a link or a file. Move it.")
        if os.path.islink(place) or not os.path.isdir(place):
            why = f"it has no folder for {inner}"
    return why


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
