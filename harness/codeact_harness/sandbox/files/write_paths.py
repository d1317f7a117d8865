"""One sandbox's write paths, over all of its guests."""

from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope, in_limited_thread, off_loop
from codeact_harness.notes import Notes
from codeact_harness.policy import PathGrant, Policy, survey
from codeact_harness.sandbox.files.undo import UndoLog
from codeact_harness.sandbox.files.write_back import WriteBack
from codeact_harness.sandbox.files.write_back.guest_only import GuestOnlyFiles
from codeact_harness.session.session import Session

_SURVEYS_AT_ONCE = 8

_NOT_SAVED = "Its changes to write_paths were not saved, since the guest was replaced meanwhile."
_MADE_ANEW = (
    "In the write paths, only what was saved for the user is back. Files that were refused or "
    "excluded are gone, as are any commits, branches and stashes that were made here."
)
_UNDONE = "The restored values' own code changed the write paths, and that was undone."
_TAKEN_BACK = "The user has undone all changes to the write paths."


class WritePaths:
    """It keeps the undo log, and a `WriteBack` for the latest guest.

    It is used on the I/O loop, and hands all work on files to a thread.
    """

    def __init__(
        self, policy: Policy, audit: Audit, notes: Notes, *, is_fork: bool, can_park: bool
    ) -> None:
        self.is_fork = is_fork
        """A fork's changes stay in it."""
        self.has_any = bool(policy.write_paths)
        self.changes = 0
        """How often a guest was found to have changed them."""
        self.undo_log = UndoLog(audit.sandbox)
        self._policy = policy
        self._audit = audit
        self._notes = notes
        self._can_park = can_park
        self._guest_only: GuestOnlyFiles | None = None
        # Whether the last guest had work that the next one lacks. None if that is not known.
        self._was_work_left: bool | None = None

    async def survey(self) -> list[PathGrant]:
        """All granted paths, as the host has them now."""
        if not (self._policy.read_paths or self.has_any):
            return []
        return await in_limited_thread("survey", _SURVEYS_AT_ONCE, self._survey)

    async def copy_in(self, session: Session, scope: CancelScope) -> None:
        def copy() -> None:
            self._write_back = self._new_write_back(session)
            self._write_back.copy_in(scope)
            self._note_guest_only_files(session)

        if session.guest.grants:
            await off_loop(copy)
        else:
            self._write_back = self._new_write_back(session)

    async def save_changes(
        self,
        session: Session,
        *,
        after_stop: bool = False,
        has_failed: bool = False,
        is_unchanged: bool = False,
    ) -> None:
        self._was_work_left = None
        if session is not self._write_back.session:
            self._notes.add(_NOT_SAVED, is_event=True)
            return
        if self._write_back.may_have_changes(is_unchanged=is_unchanged and not after_stop):
            save = self._write_back.save_changes
            if await off_loop(lambda: save(after_stop=after_stop, has_failed=has_failed)):
                self.changes += 1

    async def check_before_parking(self) -> bool:
        """Return whether the guest has files or commits there that the next guest would lack."""
        if self._guest_only is None:
            return False
        self._was_work_left = True  # If the check fails, the note errs on that side.
        if self._write_back.has_saved_all:
            self._was_work_left = await off_loop(self._guest_only.have_changed)
        return self._was_work_left

    async def after_restore(self, scope: CancelScope) -> list[str]:
        """Undo what the restored values did to the write paths. Return notes on those paths."""
        notes = []
        if await off_loop(lambda: self._write_back.discard_changes(scope)):
            notes.append(_UNDONE)
        was_work_left = self._was_work_left
        self._was_work_left = None
        if was_work_left or (was_work_left is None and self._write_back.leaves_out_paths):
            notes.append(_MADE_ANEW)
        return notes

    async def copy_in_after_undo(self, session: Session | None, scope: CancelScope) -> None:
        if not self.has_any:
            return
        self._notes.add(_TAKEN_BACK)
        if session and not session.ended:
            grants = await self.survey()
            await off_loop(lambda: self._write_back.copy_again(grants, scope))
            await off_loop(lambda: self._note_guest_only_files(session))

    def _survey(self) -> list[PathGrant]:
        return survey(self._policy, self.undo_log.has_written)

    def _new_write_back(self, session: Session) -> WriteBack:
        return WriteBack(session, self._audit, self._notes, self.undo_log, self.is_fork)

    def _note_guest_only_files(self, session: Session) -> None:
        if self._can_park and self.has_any and not self.is_fork:
            self._guest_only = GuestOnlyFiles(session)
