"""Carries out one step's changes, in an order that loses nothing."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope
from codeact_harness.common.permissions import Permissions
from codeact_harness.common.places import Place
from codeact_harness.errors import TransferError
from codeact_harness.policy import occupied
from codeact_harness.sandbox.files import transfers
from codeact_harness.sandbox.files.write_back import plan
from codeact_harness.sandbox.files.write_back.guard import Guard
from codeact_harness.sandbox.files.write_back.host_tree import HostTree
from codeact_harness.sandbox.files.write_back.plan import Changes, Listing
from codeact_harness.sandbox.files.write_back.privacy import Privacy
from codeact_harness.sandbox.files.write_back.report import Report
from codeact_harness.session.exchanges import ProgressDeadline
from codeact_harness.session.session import Session
from codeact_proto.listing import Entry

# Each costs a round trip and none of the quota.
_MAX_FAILED_DOWNLOADS = 10
_UNFINISHED = (
    "its writer failed or was stopped before it was known to be complete, so the host keeps its "
    "own until it is written again"
)
_IN_USE = "a running program has it open, so it is saved when that ends"
_INCOMPLETE = "Saved, but perhaps incomplete, since an error or a stop cut their writing short"
_NO_NEW_PERMISSIONS = "On the host these did not get their new permissions, such as to execute"
_IGNORED = "Saved, but git ignores them, so `git status` will not show them"


class _Pending(NamedTuple):
    """A file or a folder that has been made under a temporary name, or inside one."""

    top: str
    """The staged path that it is, or lies in."""
    place: Place
    found: os.stat_result


class Saving:
    """What would replace content that is still needed is staged under a temporary name beside it.

    Staged files take their names, and deletions happen, once that content is saved elsewhere.
    """

    def __init__(
        self,
        session: Session,
        host: HostTree,
        guard: Guard,
        saved: Listing,
        audit: Audit,
        deadline: ProgressDeadline,
    ) -> None:
        self.report = Report()
        self._session = session
        self._host = host
        self._saved = saved
        self._audit = audit
        self._deadline = deadline
        self._guard = guard
        self._refused_moves: dict[str, str] = {}  # from where each came
        self._before = dict(saved)
        self._written_files: list[str] = []
        self._failed: set[str] = set()  # each may hold what a deleted file did
        self._failed_downloads = 0
        self._staged_size = 0
        self._staged: dict[str, Place] = {}
        self._pending: dict[str, _Pending] = {}

    def carry_out(self, changes: Changes, listing: Listing) -> None:
        self._changes = changes
        self._listing = listing
        self._leave_out_refused()
        self._privacy = Privacy(self._host, changes)
        self._needed = plan.sources(
            changes, listing, changes.written + changes.held + changes.unsavable
        )
        self._is_partly_unread = not all(listing[path].mode for path in changes.unsavable)
        leaving = [*changes.gone, *filter(self._is_contested, changes.written)]
        disk = self._session.policy.disk
        self._room = disk + min(disk, sum(map(self._host.charge_of, leaving)))

        for path in changes.unsavable:
            may_hide = not listing[path].mode or path in changes.moved_from
            self._refuse(path, "it is not a readable, regular file", blocks=may_hide)
        for path in changes.held:
            self._refuse(path, _IN_USE if listing[path].in_use else _UNFINISHED)
        for path in changes.restamped:
            with self._trying(path, blocks=False):
                self._restamp(path)
        small = transfers.SmallFiles(self._session, self._deadline, listing, changes.written)
        try:
            for path in changes.written:
                with self._trying(path):
                    self._write(path, small)
        except BaseException:
            self._discard(set(self._staged))
            raise
        self._commit()
        ignored = self._guard.newly_ignored(self._written_files)
        if ignored:
            self.report.remarks[_IGNORED] = ignored

    def _leave_out_refused(self) -> None:
        changes = self._changes
        for paths in (changes.written, changes.held, changes.unsavable, changes.gone):
            paths[:] = filter(self._is_allowed, paths)
        changes.restamped[:] = filter(self._may_be_restamped, changes.restamped)
        self._spare_origins()

    def _spare_origins(self) -> None:
        """What was moved to a name that may not come back stays under its old one."""
        kept = set(self._refused_moves.values()).intersection(self._changes.gone)
        plan.spare(self._changes, kept)
        self.report.waiting.update(kept)
        for path, origin in self._refused_moves.items():
            if origin in self._listing:  # something else is to take its place
                self._failed.add(path)

    def _is_allowed(self, path: str) -> bool:
        refusal = self._guard.refusal(path, self._saved, self._listing)
        if refusal is None:
            return True
        if path in self._changes.moved_from:
            self._refused_moves[path] = self._changes.moved_from[path]
        if refusal.path not in self.report.refused:
            self._refuse(*refusal, blocks=False)
        return False

    def _may_be_restamped(self, path: str) -> bool:
        entry = self._listing[path]
        if entry.mode != self._saved[path].mode:
            return self._is_allowed(path)
        if self._guard.refusal(path, self._saved, self._listing):
            self._saved[path] = entry.settled  # a new time alone is not worth a note
            return False
        return True

    def _is_contested(self, path: str) -> bool:
        if path not in self._saved:
            return False
        return path in self._needed or self._changes_kind(path) or self._may_be_hidden(path)

    def _may_be_hidden(self, path: str) -> bool:
        """The file that had this name may have been moved to where the guest cannot read it."""
        return self._is_partly_unread and self._saved[path].inode != self._listing[path].inode

    def _changes_kind(self, path: str) -> bool:
        return self._saved[path].kind != self._listing[path].kind

    def _restamp(self, path: str) -> None:
        entry = self._listing[path].settled
        old = self._saved[path]
        if entry != old and entry.kind != stat.S_IFLNK:
            allowed = 0o777
            if (entry.mode, entry.inode) != (old.mode, old.inode):
                allowed = self._privacy.allowed(path, entry, self._host.locate(path))
            modified = entry.modified if entry.modified != old.modified else None
            with contextlib.suppress(FileNotFoundError):  # the user has deleted it
                mode = self._host.restamp(path, allowed, self._removed_bits(path), modified)
                self._check_permissions(path, mode)
        self._saved[path] = entry

    def _as_it_was(self, path: str) -> Entry | None:
        """The guest's last word on this file, under whatever name it had."""
        old = self._before.get(self._changes.moved_from.get(path, path))
        return old if old and old.kind == self._listing[path].kind else None

    def _removed_bits(self, path: str) -> int:
        """The permissions that the guest has taken away. Write-back needs some of the owner's."""
        entry = self._listing[path]
        old = self._as_it_was(path)
        removable = 0o077 if entry.kind == stat.S_IFDIR else 0o377
        return old.mode & ~entry.mode & removable if old else 0

    def _check_permissions(self, path: str, hosts_mode: int) -> None:
        """Name a path to which the guest has given permissions that the host does not."""
        entry = self._listing[path]
        old = self._as_it_was(path)
        usual = 0o777 if entry.kind == stat.S_IFDIR else 0o666
        had = old.mode if old and old.inode == entry.inode else usual
        expected = entry.mode & ~had
        if entry.kind == stat.S_IFREG:
            expected |= entry.mode & stat.S_IXUSR
        if expected & 0o777 & ~hosts_mode:
            self.report.remarks[_NO_NEW_PERMISSIONS].append(path)

    def _write(self, path: str, small: transfers.SmallFiles) -> None:
        entry = self._listing[path]
        place = self._host.locate(path)
        is_folder = entry.kind == stat.S_IFDIR
        contested = self._is_contested(path)
        if is_folder and self._host.is_one_file(path):
            raise ValueError("only a file may have that name")
        if entry.size > self._session.policy.max_transfer:
            raise ValueError("it is larger than max_transfer")
        replaced = 0 if contested else self._host.charge_of(path)
        if self._host.used + self._staged_size - replaced + occupied(entry.size) > self._room:
            raise ValueError("the files under write_paths would pass the disk quota")
        if self._failed_downloads >= _MAX_FAILED_DOWNLOADS and not is_folder:
            raise ValueError("too many other files could not be fetched")

        top = next((one for one in plan.parents(path) if one in self._staged), None)
        existing = self._host.permissions(place) if self._host.has(path) and not top else None
        if not (existing or is_folder) and entry.mode & stat.S_IXUSR:
            existing = self._host.deleted_programs.pop(path, None)
        if top:
            staged = self._staged[top]
            place = staged._replace(names=staged.names + place.names[len(staged.names) :])
        elif contested:
            self._host.prepare_to_replace(path)
            top = path
            place = place.beside()
            existing = None if self._changes_kind(path) else existing
        try:
            found = self._make(path, place, existing, small)
        except FileNotFoundError:
            if top or not self._remake_parents(path):
                raise
            found = self._make(path, place, existing, small)
        if top:
            self._staged.setdefault(top, place)
            self._pending[path] = _Pending(top, place, found)
            self._staged_size += occupied(entry.size)
        else:
            self._done(path, found)

    def _make(
        self, path: str, place: Place, existing: Permissions | None, small: transfers.SmallFiles
    ) -> os.stat_result:
        entry = self._listing[path]
        origin = self._privacy.origin(path)
        allowed = self._privacy.allowed(path, entry, place)
        if entry.kind == stat.S_IFDIR:
            return self._host.make_folder(place, origin, allowed)

        def fill(file: io.BufferedRandom) -> None:
            data = small.take(path)
            if data is not None:
                file.write(data)
            else:
                scope = CancelScope()
                transfers.download(self._session, path, file, entry.size, self._deadline, scope)
            self._guard.check_content(path, file)

        # Only a file that was a program is one: a guest cannot make new ones for the host.
        like = existing.narrowed(allowed, origin) if existing else origin
        if like and origin:
            like = like._replace(mode=like.mode & 0o666 | origin.mode & 0o111)
        if like:
            like = like._replace(mode=like.mode & ~self._removed_bits(path))
        return self._host.write(path, place, like, allowed, entry.modified, fill)

    def _remake_parents(self, path: str) -> bool:
        """The host's user may have removed a folder that the guest still writes to."""
        known = [one for one in plan.parents(path) if one in self._saved and one in self._listing]
        for parent in known:
            place = self._host.locate(parent)
            if not self._host.permissions(place):
                allowed = self._privacy.allowed(parent, self._listing[parent], place)
                self._host.remember(
                    parent, self._host.make_folder(place, None, allowed), is_new=True
                )
        return bool(known)

    def _commit(self) -> None:
        changes = self._changes
        staged = set(self._staged)
        if self._failed:
            kept = {top for top in staged if self._changes_kind(top) or self._may_be_hidden(top)}
            stuck = self._failed.union(self._pending_in(kept))
            kept |= plan.kept_for(changes, self._listing, stuck, staged)
            self._note_waiting("delete", changes.gone)
            self._note_waiting("write_back", self._discard(kept))
        else:
            for path in changes.gone:
                self._delete(path)
        for top, place in self._staged.items():
            try:
                if stat.S_IFDIR in (self._saved[top].kind, self._listing[top].kind):
                    self._host.delete(top)
                self._host.move_into_place(place, top)
            except (ValueError, OSError) as error:  # what it was made from may be gone by now
                self._refuse(top, f"{_reason(error)}; it is beside it, as {place.name}")
        for path, pending in self._pending.items():
            if pending.top not in self.report.refused:
                self._done(path, pending.found)

    def _note_waiting(self, action: str, paths: list[str]) -> None:
        self.report.waiting.update(paths)
        for path in paths:
            self._record(action, path, error="it waits for other changes to be saved")

    def _pending_in(self, tops: set[str]) -> list[str]:
        return [path for path, pending in self._pending.items() if pending.top in tops]

    def _discard(self, tops: set[str]) -> list[str]:
        paths = self._pending_in(tops)
        for path in reversed(paths):
            pending = self._pending.pop(path)
            self._staged.pop(path, None)
            with self._trying(path):
                self._host.discard(pending.place, stat.S_ISDIR(pending.found.st_mode))
        return paths

    def _delete(self, path: str) -> None:
        was_folder = self._saved.pop(path).kind == stat.S_IFDIR
        try:
            self._host.delete(path)
        except (ValueError, OSError) as error:
            self._host.forget(path)  # it is the host's own from now on
            self._refuse(path, _reason(error), "delete")
        else:
            if not was_folder:
                self._record("delete", path)

    def _done(self, path: str, found: os.stat_result) -> None:
        entry = self._saved[path] = self._listing[path].settled
        self._host.remember(path, found, is_new=True)
        if entry.kind == stat.S_IFREG:
            self._record("write_back", path, size=found.st_size)
            self._written_files.append(path)
            self._check_permissions(path, found.st_mode)
            if entry.version in self._changes.unfinished:
                self.report.remarks[_INCOMPLETE].append(path)

    @contextlib.contextmanager
    def _trying(self, path: str, *, blocks: bool = True) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:
            if isinstance(error, TransferError):
                self._failed_downloads += 1
            self._refuse(path, _reason(error), blocks=blocks)

    def _refuse(
        self, path: str, why: str, action: str = "write_back", *, blocks: bool = True
    ) -> None:
        if blocks:
            self._failed.add(path)
        self.report.refused[path] = why
        self._record(action, path, error=why)

    def _record(self, action: str, path: str, size: int = 0, error: str | None = None) -> None:
        self._audit.record_here("file", action=action, path=path[:4000], size=size, error=error)


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).rstrip(".")
