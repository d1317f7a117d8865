"""Which paths may be granted, and which names a guest may create. No I/O."""

import itertools
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

from codeact_harness.common import printable
from codeact_proto import HOME, WORKDIR

# Covering one of these would change what the supervisor runs, or what it reports.
_GUESTS_OWN = (
    *("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"),
    *("/opt/codeact", HOME),
)
_MAX_DEPTH = 32


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def guest_path(path: str, home: str) -> str:
    """The absolute form. A relative path starts at `home`."""
    if not path or len(path) > 4000 or "\0" in path:
        raise ValueError(f"{path!r:.60} is not a path")
    return "/" + posixpath.normpath(posixpath.join(home, path)).lstrip("/")


def can_cover(folder: str) -> bool:
    return not any(is_within(folder, own) or is_within(own, folder) for own in _GUESTS_OWN)


def grantable(path: str, home: str, *, writable: bool) -> str:
    absolute = guest_path(path, home)
    if _has_control(absolute):
        raise ValueError(f"{path!r:.60} has a control character")
    if not (can_cover(absolute) or (writable and absolute == WORKDIR)):
        raise ValueError(f"the guest needs {absolute} for itself; choose a path such as /data")
    return absolute


def check_home(home: str) -> str:
    if not home.startswith("/"):
        raise ValueError(f'{home!r:.60} must be an absolute path, such as "/home/user"')
    return grantable(home, "/", writable=True)


def check_home_is_free(home: str, read_paths: Iterable[str], write_paths: Iterable[str]) -> None:
    """The home is scratch space, or a write path as a whole."""
    around = [path for path in (*read_paths, *write_paths) if is_within(home, path)]
    if around and home not in write_paths:
        raise ValueError(f"home lies within the granted path {around[0]}; choose another")


def same_name(host: str, *, writable: bool) -> str:
    """Where a host path appears to the guest: under the name it was given by, if that can be."""
    path = posixpath.normpath(posixpath.expanduser(host))
    if path == "." and writable:
        return path
    if path != "." and not is_within(path, "..") and can_cover(guest_path(path, WORKDIR)):
        return path
    return posixpath.basename(posixpath.abspath(path)) or "data"


def named_within(
    outer: str, read_paths: Mapping[str, Path], write_paths: Mapping[str, Path]
) -> dict[str, bool]:
    """The parts of the grant `outer` that are also granted by their own names.

    Each is relative to it, and maps to whether it is writable. A write path in a read path is
    not among them, since that is a grant of its own.
    """
    host = write_paths.get(outer) or read_paths.get(outer)
    named = {}
    inner = {**read_paths, **write_paths} if outer in write_paths else read_paths
    for guest, place in inner.items():
        part = guest.removeprefix(f"{outer}/")
        if part != guest and posixpath.normpath(f"{host}/{part}") == posixpath.normpath(place):
            named[part] = guest in write_paths
    return named


def check_apart(read_paths: Mapping[str, Path], write_paths: Mapping[str, Path]) -> None:
    """A path may lie in another as a named part of it, or as a write path in a read path."""
    paths = [*((path, False) for path in read_paths), *((path, True) for path in write_paths)]
    paths.sort(key=lambda one: len(one[0]))
    for (outer, is_outer_writable), (inner, is_writable) in itertools.combinations(paths, 2):
        if not is_within(inner, outer):
            continue
        if inner != outer and is_writable and not is_outer_writable:
            continue
        if inner[len(outer) + 1 :] not in named_within(outer, read_paths, write_paths):
            raise ValueError(f"the guest paths {outer} and {inner} overlap; give each its own")


def names_below(root: str, path: str) -> tuple[str, ...]:
    """Split a path that the guest listed into names that stay beneath `root`, or raise."""
    if not path.startswith(root + "/"):
        raise ValueError("it is outside the granted folder")
    names = tuple(path[len(root) + 1 :].split("/"))
    if len(names) > _MAX_DEPTH:
        raise ValueError(f"it is more than {_MAX_DEPTH} folders deep")
    for name in names:
        if name in ("", ".", ".."):
            raise ValueError("it is outside the granted folder")
        if _has_control(name) or len(name.encode()) > 255:
            raise ValueError("its name is too long, or has a control character")
    return names


def _has_control(text: str) -> bool:
    if text.isascii():
        return not text.isprintable()
    return printable(text) != text or "\t" in text or "\n" in text
