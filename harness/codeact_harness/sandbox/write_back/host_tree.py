"""The host's side of the write paths, by the guest's names for them."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from codeact_harness.common import atomic
from codeact_harness.common.permissions import Permissions, hidden_by, permissions_of
from codeact_harness.policy import BLOCK, PathGrant, is_within, names_below, occupied

Stamp = tuple[int, ...]

_CHANGED = "it was changed on the host"
_FOLDER: Stamp = ()


class Place(NamedTuple):
    root: str
    names: tuple[str, ...]

    def open_parent(self) -> contextlib.AbstractContextManager[int]:
        return atomic.folder_below(self.root, self.names[:-1])

    def beside(self) -> "Place":
        return Place(self.root, (*self.names[:-1], f".codeact-{secrets.token_hex(8)}"))


class HostTree:
    """Works only below a grant and never through a link, or raises ValueError or OSError.

    It replaces or removes only what it knows of, and nobody has changed since.
    """

    def __init__(self, grants: Sequence[PathGrant]) -> None:
        self.grants = grants
        self._stamps: dict[str, Stamp] = {}
        self._charged: dict[str, int] = {}
        self.deleted_programs: dict[str, Permissions] = {}
        """So that one that comes back under its name can run again."""
        self.used = 0
        """What counts against the quota."""

    def has(self, path: str) -> bool:
        return path in self._stamps

    def charge_of(self, path: str) -> int:
        return self._charged.get(path, 0)

    def remember(self, path: str, found: os.stat_result, *, is_new: bool = False) -> None:
        self.forget(path)
        self._stamps[path] = _stamp(found)
        size = occupied(found.st_size) if stat.S_ISREG(found.st_mode) else BLOCK * is_new
        self._charged[path], self.used = size, self.used + size

    def forget(self, path: str) -> None:
        self._stamps.pop(path, None)
        self.used -= self._charged.pop(path, 0)

    def locate(self, path: str) -> Place:
        for grant in self.grants:
            if grant.is_folder and is_within(path, grant.guest):
                return Place(grant.host, names_below(grant.guest, path))
            if path == grant.guest:
                return Place(os.path.dirname(grant.host), (os.path.basename(grant.host),))
        raise ValueError("it is outside the granted folder")

    def is_one_file(self, path: str) -> bool:
        return any(path == grant.guest for grant in self.grants)

    def check_unchanged(self, path: str) -> None:
        """A folder must hold only what we know of."""
        place = self.locate(path)
        with contextlib.suppress(FileNotFoundError), place.open_parent() as folder:
            self._check(path, folder, place.names[-1])

    def permissions(self, place: Place) -> Permissions | None:
        with contextlib.suppress(OSError), place.open_parent() as folder:
            return permissions_of(folder, place.names[-1])
        return None

    def hidden(self, place: Place) -> int:
        """The permission bits of those who cannot get as far as `place`."""
        return hidden_by(place.root, place.names[:-1])

    def make_folder(self, place: Place, like: Permissions | None, allowed: int) -> os.stat_result:
        with place.open_parent() as folder:
            with contextlib.suppress(FileExistsError):
                os.mkdir(
                    place.names[-1], allowed & (like.mode | 0o700 if like else 0o777), dir_fd=folder
                )
            with _opened(folder, place.names[-1], os.O_DIRECTORY) as made:
                Permissions.of(made).narrowed(allowed, like).give_to(made)
                return os.fstat(made)

    @contextlib.contextmanager
    def writing(
        self, path: str | None, place: Place, like: Permissions | None, allowed: int
    ) -> Iterator[tuple[BinaryIO, list[os.stat_result]]]:
        """The list gets the new file's stat. `path` is that of the file that it may replace."""
        written: list[os.stat_result] = []
        with place.open_parent() as folder:
            with contextlib.suppress(FileNotFoundError):
                self._check(path or "", folder, place.names[-1], "; use another name")
            with atomic.replacing(folder, place.names[-1], like, allowed) as file:
                yield file, written
            written.append(os.stat(place.names[-1], dir_fd=folder, follow_symlinks=False))

    def narrow(self, place: Place, allowed: int) -> None:
        if (now := self.permissions(place)) and now.mode & ~allowed & 0o77:
            with place.open_parent() as folder, _opened(folder, place.names[-1]) as found:
                now.narrowed(allowed).give_to(found)

    def delete(self, path: str) -> None:
        place = self.locate(path)
        with contextlib.suppress(FileNotFoundError), place.open_parent() as folder:
            if self._stamps.get(path) == _FOLDER:
                os.rmdir(place.names[-1], dir_fd=folder)
            else:
                self._check(path, folder, place.names[-1])
                if (had := permissions_of(folder, place.names[-1])) and had.mode & stat.S_IXUSR:
                    self.deleted_programs[path] = had
                os.unlink(place.names[-1], dir_fd=folder)
        self.forget(path)

    def move_into_place(self, staged: Place, path: str) -> None:
        name = self.locate(path).names[-1]
        with staged.open_parent() as folder:
            with contextlib.suppress(FileNotFoundError):
                self._check(path, folder, name)
            os.replace(staged.names[-1], name, src_dir_fd=folder, dst_dir_fd=folder)

    def discard(self, staged: Place, is_folder: bool) -> None:
        with contextlib.suppress(FileNotFoundError), staged.open_parent() as folder:
            (os.rmdir if is_folder else os.unlink)(staged.names[-1], dir_fd=folder)

    def _check(self, path: str, folder: int, name: str, remedy: str = "") -> None:
        found = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if _stamp(found) != self._stamps.get(path):
            raise ValueError(_CHANGED + remedy)
        if stat.S_ISDIR(found.st_mode):
            with _opened(folder, name, os.O_DIRECTORY) as inner:
                for child in os.listdir(inner):
                    self._check(f"{path}/{child}", inner, child)


@contextlib.contextmanager
def _opened(folder: int, name: str, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _stamp(found: os.stat_result) -> Stamp:
    if stat.S_ISDIR(found.st_mode):
        return _FOLDER
    return found.st_ino, found.st_size, found.st_mtime_ns
