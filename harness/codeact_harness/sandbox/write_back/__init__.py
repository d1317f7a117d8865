"""Copies granted paths into a guest, and brings changes to the writable ones back."""

import stat
from collections.abc import Sequence

from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope
from codeact_harness.errors import PolicyError, TransferError
from codeact_harness.notes import Notes
from codeact_harness.policy import PathGrant
from codeact_harness.sandbox import transfers
from codeact_harness.sandbox.write_back.copy_in import pieces, private_paths
from codeact_harness.sandbox.write_back.host_tree import HostTree
from codeact_harness.sandbox.write_back.plan import Listing, compare
from codeact_harness.sandbox.write_back.saving import Saving
from codeact_harness.session.exchanges import ProgressDeadline
from codeact_harness.session.session import Session
from codeact_proto.v1.executor_pb2 import ListFiles


class WriteBack:
    """Keeps one guest's writable copies and the host's files in step.

    After each step the two are equal, or a note names each difference. Saving is not cancelled: a
    stopped step's files are the user's too.
    """

    def __init__(self, session: Session, audit: Audit, notes: Notes, is_fork: bool) -> None:
        self.session, self._audit, self._notes = session, audit, notes
        self._grants = [grant for grant in session.guest.grants if grant.why_copied]
        self._writable = [grant for grant in self._grants if grant.writable and not is_fork]
        self._host = HostTree(self._writable)
        self._saved: Listing = {}  # what the host has, as the guest listed it then
        self._unfinished: set[object] = set()

    def copy_in(self, scope: CancelScope) -> None:
        self._copy(self._grants, scope)

    def undo_changes(self, scope: CancelScope) -> bool:
        """Make the copies as the host has them again. Return whether they had been changed."""
        if not self._writable:
            return False
        if (listing := self._list(ProgressDeadline(scope=scope), after_stop=False)) == self._saved:
            return False
        folders = {path for path, entry in self._saved.items() if entry.kind == stat.S_IFDIR}
        kept = {path for path in folders & listing.keys() if listing[path].kind == stat.S_IFDIR}
        transfers.remove(self.session, listing.keys() - kept, scope)  # one may be the working one
        self._host, before = HostTree(self._writable), self._saved
        self._copy(self._writable, scope)
        return any("/__pycache__" not in path for path, _ in listing.items() ^ before.items())

    def _copy(self, grants: Sequence[PathGrant], scope: CancelScope) -> None:
        policy = self.session.policy
        try:
            for grant in grants:
                size = transfers.upload(self.session, pieces(grant, policy, self._host), scope)
                self._audit.record(
                    "file", action="copy_in", path=grant.guest, size=size, error=None
                )
            if self._writable:
                listing = self._list(ProgressDeadline(scope=scope), after_stop=False)
                self._saved = {path: listing[path] for path in listing if self._host.has(path)}
        except (TransferError, OSError) as error:
            raise PolicyError(
                f"The granted paths could not be copied in: {str(error).rstrip('.')}. "
                "Copies count against `disk` and `memory`; raise those, or grant less."
            ) from None

    def save_changes(self, *, after_stop: bool = False) -> None:
        if not self._writable:
            return
        deadline = ProgressDeadline()
        try:
            listing = self._list(deadline, after_stop=after_stop)
        except TransferError as error:
            note = f"The last changes to write_paths were not saved. {error}"
            self._notes.add(note, is_event=True)
            return
        changes = compare(self._saved, listing, self._unfinished)
        self._unfinished = changes.unfinished
        saving = Saving(self.session, self._host, self._saved, self._audit, deadline)
        saving.carry_out(changes, listing)
        for note in saving.report.notes():
            self._notes.add(note, is_list=True, is_event=True)

    def _list(self, deadline: ProgressDeadline, *, after_stop: bool) -> Listing:
        request = ListFiles(paths=[grant.guest for grant in self._writable], after_stop=after_stop)
        request.skipped.extend(path for grant in self._writable for path in private_paths(grant))
        request.excluded.extend(self.session.policy.exclude)
        listing = transfers.list_files(self.session, request, deadline)
        for grant in self._writable:  # a granted folder itself is the host's
            if (
                grant.is_folder
                and grant.guest in listing
                and listing[grant.guest].kind == stat.S_IFDIR
            ):
                del listing[grant.guest]
        return listing
