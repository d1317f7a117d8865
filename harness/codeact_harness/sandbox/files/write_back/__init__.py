"""Copies granted paths into a guest, and brings changes to the writable ones back."""

import posixpath
import stat
from collections.abc import Sequence

from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope
from codeact_harness.errors import PolicyError, TransferError
from codeact_harness.notes import Notes
from codeact_harness.policy import PathGrant
from codeact_harness.sandbox.files import transfers
from codeact_harness.sandbox.files.undo import UndoLog
from codeact_harness.sandbox.files.write_back.copy_in import pieces, private_paths
from codeact_harness.sandbox.files.write_back.guard import Guard
from codeact_harness.sandbox.files.write_back.host_tree import HostTree
from codeact_harness.sandbox.files.write_back.plan import Changes, Listing, compare, spare
from codeact_harness.sandbox.files.write_back.report import named
from codeact_harness.sandbox.files.write_back.saving import Saving
from codeact_harness.session.exchanges import ProgressDeadline
from codeact_harness.session.session import Session
from codeact_proto.listing import Entry
from codeact_proto.v1.executor_pb2 import ListFiles

_STASH = "/logs/refs/stash"
_STASHED = "Nothing in {} is saved while it has a new stash. Pop or drop that."
_MOVED_OUT = "These were moved to names that the policy excludes, so the host keeps them: {}."
_MAX_SOUGHT = 150_000  # they fit in one message


class WriteBack:
    """Keeps one guest's writable copies and the host's files in step.

    After each step the two are equal, or a note names each difference. Saving is not cancelled: a
    stopped step's files are the user's too. Its methods block, but for `may_have_changes`.
    """

    def __init__(
        self, session: Session, audit: Audit, notes: Notes, undo: UndoLog, is_fork: bool
    ) -> None:
        self.session = session
        self._audit = audit
        self._notes = notes
        self._undo = undo
        self._is_fork = is_fork
        self._listed: Listing = {}  # the guest's last word
        self._begin(session.guest.grants)

    @property
    def leaves_out_paths(self) -> bool:
        return bool(self._writable and (self._private or self.session.policy.exclude))

    def copy_in(self, scope: CancelScope) -> None:
        self._copy([grant for grant in self.session.guest.grants if grant.why_copied], scope)

    def copy_again(self, grants: Sequence[PathGrant], scope: CancelScope) -> None:
        """Make the writable copies as the host has them now. `grants` are from a new survey."""
        writable = [grant for grant in grants if grant.writable]
        request = ListFiles(paths=[grant.guest for grant in writable], without_digests=True)
        listing = transfers.list_files(self.session, request, ProgressDeadline(scope=scope))
        host = HostTree(writable, self._undo)
        folders = [path for path, entry in listing.items() if entry.kind == stat.S_IFDIR]
        kept = set(filter(host.has_folder, folders))  # one may be the working one
        transfers.remove(self.session, listing.keys() - kept, scope)
        self._begin(writable)
        self._copy(writable, scope)

    def discard_changes(self, scope: CancelScope) -> bool:
        """Make the copies as the host has them again. Return whether they had been changed."""
        if not self._writable:
            return False
        listing = self._list(ProgressDeadline(scope=scope), after_stop=False)
        self._take_stashes(listing)
        if listing == self._saved:
            return False
        self.copy_again(self._writable, scope)
        return True

    def _begin(self, grants: Sequence[PathGrant]) -> None:
        self._writable = [grant for grant in grants if grant.writable and not self._is_fork]
        self._host = HostTree(self._writable, self._undo)
        self._guard = Guard(self.session.policy, self._writable)
        self._private = [path for grant in self._writable for path in private_paths(grant)]
        self._saved: Listing = {}  # what the host has, as the guest listed it then
        self.is_level = False  # the host has all that the guest last listed
        self._has_all_content = False
        self._unfinished: set[object] = set()
        self._stashes: Listing = {}  # the log of each repository's, as it was copied in

    def _copy(self, grants: Sequence[PathGrant], scope: CancelScope) -> None:
        policy = self.session.policy
        try:
            for grant in grants:
                messages = pieces(grant, self.session.guest.grants, policy, self._host)
                size = transfers.upload(self.session, messages, scope)
                self._audit.record_here(
                    "file", action="copy_in", path=grant.guest, size=size, error=None
                )
            if self._writable:
                listing = self._list(ProgressDeadline(scope=scope), after_stop=False)
                self._stashes = self._take_stashes(listing)
                self._saved = {path: listing[path] for path in listing if self._host.has(path)}
                self.is_level = self._saved == listing
        except (TransferError, OSError) as error:
            raise PolicyError(
                f"The granted paths could not be copied in: {str(error).rstrip('.')}. "
                "Copies count against `disk` and `memory`; raise those, or grant less."
            ) from None

    @property
    def has_saved_all(self) -> bool:
        """A stop can mark a file as unfinished, though it holds what the host's does."""
        return self.is_level or self._has_all_content

    def may_have_changes(self, *, is_unchanged: bool) -> bool:
        """`is_unchanged` is the guest's word that its last listing still holds."""
        return bool(self._writable) and not (is_unchanged and self.is_level)

    def save_changes(self, *, after_stop: bool = False, has_failed: bool = False) -> bool:
        """Return whether the guest may have changed what a file or a folder holds."""
        deadline = ProgressDeadline()
        self.is_level = False
        self._has_all_content = False
        try:
            listing = self._list(deadline, after_stop=after_stop)
            has_stash = self._hold_stashed(listing)
            changes = compare(self._saved, listing, self._unfinished, has_failed=has_failed)
            self._hold_moved_out(changes, deadline)
        except TransferError as error:
            note = f"The last changes to write_paths were not saved. {error}"
            self._notes.add(note, is_event=True)
            return True
        had_changes = has_stash or changes.touch_content
        self._unfinished = changes.unfinished
        saving = Saving(self.session, self._host, self._guard, self._saved, self._audit, deadline)
        saving.carry_out(changes, listing)
        self.is_level = not has_stash and self._saved == listing
        self._has_all_content = not had_changes
        for note in saving.report.notes():
            self._notes.add(note, has_priority=True, is_event=True)
        return had_changes

    def _take_stashes(self, listing: Listing) -> Listing:
        return {one: listing.pop(one + _STASH) for one in self._private if one + _STASH in listing}

    def _hold_stashed(self, listing: Listing) -> bool:
        """A stash stays in the guest, so the host must keep the work that went into it."""
        has_any = False
        for repository, log in self._take_stashes(listing).items():
            if log.size > self._stashes.get(repository, Entry()).size:
                tree = posixpath.dirname(repository)
                for path in [path for path in listing if path.startswith(f"{tree}/")]:
                    del listing[path]
                listing |= {
                    p: entry for p, entry in self._saved.items() if p.startswith(f"{tree}/")
                }
                self._notes.add(_STASHED.format(tree[:200]), has_priority=True, is_event=True)
                has_any = True
        return has_any

    def _hold_moved_out(self, changes: Changes, deadline: ProgressDeadline) -> None:
        """A file that was moved to a name that is never saved must not be lost."""
        files = [path for path in changes.gone if self._saved[path].kind == stat.S_IFREG]
        moved = set(changes.moved_from.values())
        gone = {self._saved[path].inode: path for path in files if path not in moved}
        if not (gone and self.session.policy.exclude):
            return
        tops = [grant.guest for grant in self._writable]
        inodes = list(gone)[:_MAX_SOUGHT]
        request = ListFiles(paths=tops, inodes=map(str, inodes), without_digests=True)
        found = transfers.list_files(self.session, request, deadline).values()
        if kept := {gone[entry.inode] for entry in found if entry.inode in gone}:
            spare(changes, kept)
            self._notes.add(_MOVED_OUT.format(named(kept)), has_priority=True, is_event=True)

    def _list(self, deadline: ProgressDeadline, *, after_stop: bool) -> Listing:
        request = ListFiles(paths=[grant.guest for grant in self._writable], after_stop=after_stop)
        request.paths.extend(path + _STASH for path in self._private)
        request.skipped.extend(self._private)
        request.excluded.extend(self.session.policy.exclude)
        last, self._listed = self._listed, {}  # after a failure, the guest may be ahead of it
        self._listed = transfers.list_files(self.session, request, deadline, last)
        listing = dict(self._listed)
        for grant in self._writable:  # a granted folder itself is the host's
            if (
                grant.is_folder
                and grant.guest in listing
                and listing[grant.guest].kind == stat.S_IFDIR
            ):
                del listing[grant.guest]
        self._ignore_bytecode(listing)
        return listing

    def _ignore_bytecode(self, listing: Listing) -> None:
        """The host's Python would run it unread, and makes its own. Only its removal is saved."""
        for path in [path for path in listing if "/__pycache__/" in f"{path}/"]:
            if path in self._saved:
                listing[path] = self._saved[path]
            elif not self._host.has(path):
                del listing[path]
