"""The host's side of the write paths, by the guest's names for them."""

import contextlib
import io
import os
import stat
import time
from collections.abc import Callable, Sequence

from codeact_harness.common import atomic
from codeact_harness.common.permissions import Permissions, hidden_by, permissions_of
from codeact_harness.common.places import Place, look_at, opened
from codeact_harness.policy import BLOCK, PathGrant, is_within, names_below, occupied
from codeact_harness.sandbox.files.undo import UndoLog, Version

Stamp = tuple[int, ...]

_CHANGED = "it was changed on the host"
_FOLDER: Stamp = ()


class HostTree:
    """Works only below a grant and never through a link, or raises ValueError or OSError.

    It replaces or removes only what it knows of, and nobody has changed since. It tells `undo`
    of each change first.
    """

    def __init__(self, grants: Sequence[PathGrant], undo: UndoLog) -> None:
        self.grants = grants
        self._undo = undo
        self._stamps: dict[str, Stamp] = {}
        self._charged: dict[str, int] = {}
        self.deleted_programs: dict[str, Permissions] = {}
        """So that one that comes back under its name can run again."""
        self.used = 0
        """What counts against the quota."""

    def has(self, path: str) -> bool:
        return path in self._stamps

    def has_written(self, host_path: str) -> bool:
        return self._undo.has_written(host_path)

    def charge_of(self, path: str) -> int:
        return self._charged.get(path, 0)

    def remember(self, path: str, found: os.stat_result, *, is_new: bool = False) -> None:
        self.forget(path)
        self._stamps[path] = _stamp(found)
        size = BLOCK if is_new else 0
        if stat.S_ISREG(found.st_mode):
            size = occupied(found.st_size)
        self._charged[path] = size
        self.used += size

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

    def has_folder(self, path: str) -> bool:
        """Whether the host has one there now. `path` may be a guest's lie."""
        if any(path == grant.guest and grant.is_folder for grant in self.grants):
            return True
        with contextlib.suppress(ValueError, OSError):
            place = self.locate(path)
            with place.open_parent() as folder, opened(folder, place.name, os.O_DIRECTORY):
                return True
        return False

    def is_one_file(self, path: str) -> bool:
        return any(path == grant.guest for grant in self.grants)

    def prepare_to_replace(self, path: str) -> None:
        """Fail now if that would. A folder must hold only what we know of."""
        place = self.locate(path)
        with contextlib.suppress(FileNotFoundError), place.open_parent() as folder:
            self._undo.keep(place, folder, self._check(path, folder, place.name))

    def permissions(self, place: Place) -> Permissions | None:
        with contextlib.suppress(OSError), place.open_parent() as folder:
            return permissions_of(folder, place.names[-1])
        return None

    def hidden(self, place: Place) -> int:
        """The permission bits of those who cannot get as far as `place`."""
        return hidden_by(place.root, place.names[:-1])

    def make_folder(self, place: Place, like: Permissions | None, allowed: int) -> os.stat_result:
        with place.open_parent() as folder:
            self._keep_parents_time(place, folder)
            if not place.is_staged:
                self._undo.keep(place, folder, look_at(folder, place.name), content=False)
            with contextlib.suppress(FileExistsError):
                mode = allowed & (like.mode | 0o700 if like else 0o777)
                os.mkdir(place.name, mode, dir_fd=folder)
            with opened(folder, place.name, os.O_DIRECTORY) as made:
                Permissions.of(made).narrowed(allowed, like).give_to(made)
                found = os.fstat(made)
            if not place.is_staged:
                self._undo.note_details(place, found)
            return found

    def write(
        self,
        path: str,
        place: Place,
        like: Permissions | None,
        allowed: int,
        modified: int,
        fill: Callable[[io.BufferedRandom], None],
    ) -> os.stat_result:
        """Make a file at `place`, which is that of `path` or a staged one."""
        with place.open_parent() as folder:
            self._keep_parents_time(place, folder)
            with atomic.replacing(folder, place.name, like, allowed) as file:
                fill(file)
                file.flush()
                os.utime(file.fileno(), ns=(time.time_ns(), modified))
                if not place.is_staged:
                    replaced = self._check(path, folder, place.name, "; use another name")
                    self._undo.keep(place, folder, replaced)
                    self._undo.note(place, Version.of_open_file(file.fileno()))
            return os.stat(place.name, dir_fd=folder, follow_symlinks=False)

    def restamp(self, path: str, allowed: int, removed: int, modified: int | None) -> int:
        """Take permissions away, and set a file's time. Return the permissions that it has then."""
        place = self.locate(path)
        with place.open_parent() as folder, opened(folder, place.name) as descriptor:
            found = os.fstat(descriptor)
            had = Permissions.of(descriptor)
            wanted = had.narrowed(allowed)
            wanted = wanted._replace(mode=wanted.mode & ~removed)
            if _stamp(found) != self._stamps.get(path):  # it is the user's own version now
                if wanted != had:
                    raise ValueError(_CHANGED)
                return had.mode
            if wanted != had or modified is not None:
                self._undo.keep(place, folder, found, content=False)
                wanted.give_to(descriptor)
                if modified is not None:
                    os.utime(descriptor, ns=(time.time_ns(), modified))
                found = os.fstat(descriptor)
                self._stamps[path] = _stamp(found)
                self._undo.note_details(place, found)
            return stat.S_IMODE(found.st_mode)

    def delete(self, path: str) -> None:
        place = self.locate(path)
        with contextlib.suppress(FileNotFoundError), place.open_parent() as folder:
            self._keep_parents_time(place, folder)
            found = os.stat(place.name, dir_fd=folder, follow_symlinks=False)
            if _stamp(found) != self._stamps.get(path):
                raise ValueError(_CHANGED)
            is_folder = stat.S_ISDIR(found.st_mode)
            if is_folder and not _is_empty(folder, place.name):
                raise ValueError("on the host it holds files that the sandbox may not delete")
            had = permissions_of(folder, place.name)
            if had and had.mode & stat.S_IXUSR and not is_folder:
                self.deleted_programs[path] = had
            self._undo.keep(place, folder, found)
            self._undo.note(place, None)
            (os.rmdir if is_folder else os.unlink)(place.name, dir_fd=folder)
        self.forget(path)

    def move_into_place(self, staged: Place, path: str) -> None:
        place = self.locate(path)
        with staged.open_parent() as folder:
            self._undo.keep(place, folder, self._check(path, folder, place.name))
            self._note_staged(folder, staged.name, place)
            os.replace(staged.name, place.name, src_dir_fd=folder, dst_dir_fd=folder)

    def discard(self, staged: Place, is_folder: bool) -> None:
        with contextlib.suppress(FileNotFoundError), staged.open_parent() as folder:
            (os.rmdir if is_folder else os.unlink)(staged.name, dir_fd=folder)

    def _keep_parents_time(self, place: Place, folder: int) -> None:
        parent = place.parent
        if not parent.is_staged:
            self._undo.keep_time_of(parent, folder)

    def _note_staged(self, folder: int, name: str, place: Place) -> None:
        """`name` is about to be at `place`, with all that is in it."""
        with opened(folder, name) as staged:
            found = os.fstat(staged)
            if not stat.S_ISDIR(found.st_mode):
                self._undo.note(place, Version.of_open_file(staged))
                return
            self._undo.note(place, Version.of(found))
            for child in os.listdir(staged):
                inner = Place(place.root, (*place.names, child))
                self._undo.keep(inner, staged, None)
                self._note_staged(staged, child, inner)

    def _check(self, path: str, folder: int, name: str, remedy: str = "") -> os.stat_result | None:
        """Return what is there, if anything."""
        found = look_at(folder, name)
        if found and _stamp(found) != self._stamps.get(path):
            raise ValueError(_CHANGED + remedy)
        if found and stat.S_ISDIR(found.st_mode):
            with opened(folder, name, os.O_DIRECTORY) as inner:
                for child in os.listdir(inner):
                    self._check(f"{path}/{child}", inner, child)
        return found


def _is_empty(folder: int, name: str) -> bool:
    with opened(folder, name, os.O_DIRECTORY) as inner:
        return not os.listdir(inner)


def _stamp(found: os.stat_result) -> Stamp:
    if stat.S_ISDIR(found.st_mode):
        return _FOLDER
    return found.st_ino, found.st_size, found.st_mtime_ns
