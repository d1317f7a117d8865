"""Looks over the host paths that a policy grants, before a guest gets them."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from codeact_harness.common.cache import cache_folder, cache_path, empty_file, empty_folder
from codeact_harness.errors import ExecutorError, PolicyError
from codeact_harness.policy import checkouts, hooks
from codeact_harness.policy.checkouts import Checkout
from codeact_harness.policy.paths import is_within, named_within
from codeact_harness.policy.policy import Policy
from codeact_harness.policy.walk import IsOwn, Item, Walk

BLOCK = 4096
_KERNELS_OWN = ("/dev", "/proc", "/sys")
# Each is a mount. Past this many, a copy is quicker.
_MAX_COVERS = 200
_IS_REPOSITORY = "it is a repository's own folder"


@dataclass(frozen=True)
class PathGrant:
    """Its tuples have paths that are relative to it."""

    guest: str
    host: str
    writable: bool
    is_folder: bool
    size: int = 0
    """What a copy would occupy."""
    largest: int = 0
    why_copied: str | None = None
    """Why it cannot be mounted, if it cannot."""
    left_out: tuple[str, ...] = ()
    """Credentials, and codeact's own cache."""
    repositories: tuple[str, ...] = ()
    """Git's own folders, and the files that point to one. The guest's copies stay there."""
    heads: tuple[str, ...] = ()
    """The other folders that have a file called HEAD."""
    environments: tuple[str, ...] = ()
    """Python's virtual environments."""
    checkouts: tuple[Checkout, ...] = ()
    """Only a write path has these."""
    covers: "Cover | None" = None


@dataclass(frozen=True)
class Cover:
    """Says that a grant is ours, and is there to hide a part of a mounted one."""

    guest: str
    host: str
    version: tuple[int, ...]
    """Of what it hides. A mount comes off when the host replaces that."""


def survey(policy: Policy, is_own: IsOwn = lambda path: False) -> list[PathGrant]:
    """The write paths come first: one may lie in a read path, and have to be made."""
    named = {
        f"{guest}/{path}"
        for guest in (*policy.write_paths, *policy.read_paths)
        for path in named_within(guest, policy.read_paths, policy.write_paths)
    }
    grants: list[PathGrant] = []
    for writable, paths in (True, policy.write_paths), (False, policy.read_paths):
        for guest, host in paths.items():
            if guest not in named:
                grants += _survey(policy, guest, host, writable, is_own)
    return grants


def as_copies(grants: Iterable[PathGrant], why: str) -> list[PathGrant]:
    """A copy leaves out what a mount must cover."""
    own = (grant for grant in grants if not grant.covers)
    return [replace(grant, why_copied=grant.why_copied or why) for grant in own]


def occupied(size: int) -> int:
    return max(1, -(-size // BLOCK)) * BLOCK


def _survey(
    policy: Policy, guest: str, granted: Path, writable: bool, is_own: IsOwn
) -> list[PathGrant]:
    field = "write_paths" if writable else "read_paths"
    host = os.path.realpath(granted)
    if host == "/" or (
        any(is_within(host, folder) for folder in _KERNELS_OWN) and not is_within(host, "/dev/shm")
    ):
        raise PolicyError(f"{field}: {granted} would expose the host itself. Grant a data folder.")
    _check_cache(field, host)
    _check_anchors(policy, host, tops={guest, host, str(granted)})
    try:
        if writable:
            _prepare_for_writing(guest, host)
        elif not os.path.exists(host):
            raise PolicyError(f"{field}: {granted} does not exist. Correct the path, or create it.")
        walk = Walk(policy, guest, host, is_own)
        skipped = [] if writable else [host + one[len(guest) :] for one in _inner(policy, guest)]
        contents = _Contents(field, host)
        for item in walk.items(skipped=skipped):
            contents.add(item)
        grant = contents.as_grant(guest, writable, walk.left_out)
        if writable:
            return [_for_writing(grant, walk, contents)]
        return _for_reading(policy, grant, contents)
    except OSError as error:
        raise PolicyError(
            f"{field}: cannot use {error.filename}: {error.strerror}. Check its permissions."
        ) from None


class _Contents:
    """What a walk through one grant has met. Its paths are absolute."""

    def __init__(self, field: str, host: str) -> None:
        self.size = self.largest = 0
        self.why_copied: str | None = None
        self.git_folders: dict[str, int] = {}
        """Each with the size of a copy without its objects."""
        self.git_files: list[str] = []
        self.heads: list[str] = []
        self.environments: list[str] = []
        self._field = field
        self._host = host
        self._device: int | None = None

    def add(self, item: Item) -> None:
        path, found, repository = item
        is_folder = stat.S_ISDIR(found.st_mode)
        if not (is_folder or stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
            raise PolicyError(
                f"{self._field}: {path} is a socket, a pipe or a device, which would lead out of "
                "the sandbox. Grant a folder without it."
            )
        size = 0 if is_folder else occupied(found.st_size)
        self.size += size
        if not is_folder:
            self.largest = max(self.largest, found.st_size)
        if repository and not is_within(path, f"{repository}/objects"):
            self.git_folders[repository] = self.git_folders.get(repository, 0) + size
        elif not self.why_copied:
            self.why_copied = self._why_not_mounted(path, found)
        if not (repository or is_folder):
            self._note_landmark(path)

    def as_grant(self, guest: str, writable: bool, left_out: Iterable[str]) -> PathGrant:
        def relative(paths: Iterable[str]) -> tuple[str, ...]:
            return tuple(sorted({path[len(self._host) + 1 :] for path in paths}))

        outer = [
            path
            for path in self.git_folders
            if not any(str(parent) in self.git_folders for parent in Path(path).parents)
        ]
        return PathGrant(
            guest,
            self._host,
            writable,
            os.path.isdir(self._host),
            self.size,
            self.largest,
            left_out=relative(left_out),
            repositories=relative([*outer, *self.git_files]),
            heads=relative(self.heads),
            environments=relative(self.environments),
        )

    def _why_not_mounted(self, path: str, found: os.stat_result) -> str | None:
        is_folder = stat.S_ISDIR(found.st_mode)
        self._device = self._device or found.st_dev
        needed = stat.S_IROTH | (stat.S_IXOTH if is_folder else 0)
        if found.st_mode & needed != needed:
            return f"{path} is not readable by other users"
        if is_folder and found.st_dev != self._device:
            return f"{path} is another file system"
        return None

    def _note_landmark(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        if path == self._host:
            return
        if name == ".git":
            self.git_files.append(path)
        elif name == "pyvenv.cfg":
            self.environments.append(folder)
        elif name.upper() == "HEAD":
            self.heads.append(folder)


def _for_writing(grant: PathGrant, walk: Walk, contents: _Contents) -> PathGrant:
    names = grant.host.lower().split("/")
    is_repository = grant.host in contents.git_folders or any(
        name in hooks.GITS_NAMES for name in names
    )
    if is_repository or any(map(hooks.is_managers_name, names)):
        raise PolicyError(
            f"write_paths: the host's git or its hook manager obeys {grant.host}, so no change to "
            "it could be saved. Grant it in read_paths."
        )
    gits = (*contents.git_folders, *contents.git_files, *walk.excluded)
    tops = [os.path.dirname(path) for path in gits if path.endswith("/.git")]
    return replace(grant, why_copied="it is writable", checkouts=checkouts.find(grant.host, tops))


def _for_reading(policy: Policy, grant: PathGrant, contents: _Contents) -> list[PathGrant]:
    why_copied = _lacks_mount_point(policy, grant.guest, grant.host) or contents.why_copied
    if grant.is_folder and any(line.strip() and line[0] not in "#!" for line in policy.exclude):
        why_copied = "`exclude` must hold for files that are made later"
    if grant.host in contents.git_folders:
        why_copied = _IS_REPOSITORY
    if len(grant.left_out) + 2 * len(contents.git_folders) > _MAX_COVERS:
        why_copied = "it holds too many credential files and repositories to hide one by one"
    if not why_copied:
        with contextlib.suppress(ExecutorError, OSError):  # the cache may be read-only
            return [grant, *_covers(grant, contents)]
    return [replace(grant, why_copied=why_copied or "its credential files cannot be covered")]


def _covers(grant: PathGrant, contents: _Contents) -> Iterator[PathGrant]:
    """Something empty over each credential, and a copy over each repository but its objects."""

    def over(path: str, source: str, why_copied: str | None = None, size: int = 0) -> PathGrant:
        found = os.lstat(path)
        is_folder = stat.S_ISDIR(found.st_mode)
        # A file that replaces another may get its number again.
        version = (found.st_ino,) if is_folder else (found.st_ino, found.st_ctime_ns)
        guest = grant.guest + path[len(grant.host) :]
        cover = Cover(grant.guest, grant.host, version)
        return PathGrant(guest, source, False, is_folder, size, 0, why_copied, covers=cover)

    for name in grant.left_out:
        path = f"{grant.host}/{name}"
        yield over(path, empty_folder() if os.path.isdir(path) else empty_file())
    for folder, size in sorted(contents.git_folders.items()):
        yield over(folder, folder, _IS_REPOSITORY, size)
        objects = f"{folder}/objects"
        if os.path.isdir(objects) and not os.path.islink(objects):
            yield over(objects, objects)


def _check_cache(field: str, host: str) -> None:
    """The cache holds the originals that `undo` needs, and what guests start from."""
    cache = str(cache_path())
    if host == cache or is_within(host, f"{cache}/undo"):
        raise PolicyError(f"{field}: {host} belongs to codeact's own cache. Grant another folder.")
    if is_within(cache, host):
        cache_folder()  # only what exists can be covered


def _check_anchors(policy: Policy, host: str, tops: set[str]) -> None:
    """A whole path would match nothing, and so let in what it was meant to keep out."""
    for line, top in itertools.product(policy.exclude, tops):
        is_whole = line.startswith(f"{top}/") and os.path.lexists(host + line[len(top) :])
        if is_whole and not os.path.lexists(host + line):
            raise PolicyError(
                f"exclude: a pattern starts at the granted folder, so write {line[len(top) :]!r} "
                f"for {line!r}."
            )


def _inner(policy: Policy, guest: str) -> list[str]:
    """The write paths that lie in a read path."""
    return [path for path in policy.write_paths if path.startswith(f"{guest}/")]


def _lacks_mount_point(policy: Policy, guest: str, host: str) -> str | None:
    """Why a read path cannot be mounted with the write paths that lie in it."""
    why = None
    for inner in _inner(policy, guest):
        if any(inner.startswith(f"{other}/") for other in policy.write_paths):
            continue
        if not (os.path.isdir(host) and os.path.isdir(policy.write_paths[inner])):
            raise PolicyError(
                f"The write path {inner} lies in the read path {guest}, so both must be folders."
            )
        place = host + inner[len(guest) :]
        parent = os.path.dirname(place)
        if os.path.realpath(parent) != parent or os.path.isfile(parent):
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
