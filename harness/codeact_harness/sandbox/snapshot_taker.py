"""Takes a sandbox's snapshots, and has it start over from one."""

import contextlib
import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from codeact_harness.audit import Audit
from codeact_harness.common import CancelScope, clock, off_loop
from codeact_harness.errors import TransferError
from codeact_harness.sandbox.files.write_paths import WritePaths
from codeact_harness.sandbox.lifecycle import Lifecycle, State
from codeact_harness.sandbox.lock import SandboxLock
from codeact_harness.sandbox.losses import LOST_GUEST, death_notes
from codeact_harness.sandbox.operation import Operation
from codeact_harness.sandbox.snapshots.data import SnapshotData
from codeact_harness.sandbox.snapshots.restore import Restoration
from codeact_harness.sandbox.snapshots.save import Saving
from codeact_harness.sandbox.snapshots.spool import Spool
from codeact_harness.sandbox.snapshots.task import TRIES
from codeact_harness.sandbox.work import Work
from codeact_harness.session.session import Session

# For so many seconds, a snapshot of an unchanged state is not taken again.
_FRESH = 1
_STARTED_OVER = "The sandbox was given another state, so earlier variables and files may be gone."


class GaveWay(Exception):
    """A snapshot in the background was abandoned, since somebody wanted the sandbox."""


@dataclass
class SnapshotTaker:
    """Hold the sandbox's lock for each of its methods."""

    lock: SandboxLock
    lifecycle: Lifecycle
    work: Work
    write_paths: WritePaths
    audit: Audit
    under_way: set[Operation[Any]]

    _saved_at: float = -math.inf

    async def take(
        self, scope: CancelScope, *, for_fork: bool = False, gives_way: bool = False
    ) -> SnapshotData:
        """One for a fork has the write paths too, as the guest has them.

        With `gives_way`, a large one raises GaveWay as soon as somebody waits for the lock.
        """
        lifecycle = self.lifecycle
        if lifecycle.state is State.PARKED and lifecycle.restoration:
            return lifecycle.restoration.snapshot

        version = self.work.version
        snapshot = await self._save_with_retries(scope, for_fork, gives_way)
        snapshot = dataclasses.replace(snapshot, kept=self.work.inputs.kept)
        skipped = len(snapshot.about.skipped)
        if lifecycle.can_park and not for_fork and not lifecycle.is_closed:
            replaced = [self.work.snapshot]
            self.work.set_snapshot(snapshot, version)
            self.work.inputs.drop_saved()
            self._saved_at = clock.now()
            await off_loop(replaced.clear)  # Its files go with it, which takes time.
        await self.audit.record(
            "snapshot", action="save", size=snapshot.spool.size, skipped=skipped
        )
        return snapshot

    async def latest(self, scope: CancelScope) -> SnapshotData | None:
        """The present state of a sandbox that can park. It starts no guest to find none."""
        saved = self.work.snapshot
        if not (self.lifecycle.current and self.lifecycle.is_used):
            self.lifecycle.check_open()  # Only now, since `close` drops the snapshot.
            return saved
        is_unchanged = not (self.work.has_unsaved_changes or self.lifecycle.programs)
        is_fresh = clock.now() < self._saved_at + _FRESH
        if saved and is_unchanged and is_fresh and await off_loop(saved.spool.is_intact):
            return saved
        return await self.take(scope)

    def start_from(self, snapshot: SnapshotData | None) -> Restoration | None:
        """Have the next guest begin with that state, or with none. No start may be under way."""
        restoration = self.work.restoration_of(snapshot) if snapshot else None
        self.lifecycle.start_from(restoration)
        self.work.set_snapshot(snapshot if self.lifecycle.can_park else None, self.work.version)
        return restoration

    async def switch_to(self, snapshot: SnapshotData | None) -> None:
        """Give up the guest, and be as a sandbox that was just made from that snapshot."""
        work = self.work
        await self.lifecycle.give_up_guest()
        work.last_step = 0
        work.inputs.forget(work.inputs.values)
        work.finished_calls.clear()
        work.state_notes.clear()
        self.start_from(snapshot)

    async def start_over(self, snapshot: SnapshotData | None, scope: CancelScope) -> dict[str, str]:
        """Have that state and no other, in a new guest. Return what is missing from it, and why."""
        work = self.work
        await self.lifecycle.await_start()
        restoration = self.start_from(snapshot)
        work.inputs.start_over()
        work.finished_calls.clear()
        work.state_notes.clear()
        work.state_notes.add_for_model(_STARTED_OVER)
        work.start_overs += 1
        if restoration:
            restoration.is_continuation = False
        await scope.result(self.lifecycle.start())
        return dict(restoration.skipped) if restoration else {}

    async def _save_with_retries(
        self, scope: CancelScope, for_fork: bool, gives_way: bool
    ) -> SnapshotData:
        """Each try after the first does without the part on which the last one crashed or hung."""
        has_copies = for_fork or self.write_paths.is_fork
        avoided: list[str] = []
        for _ in range(TRIES):
            session = await self.lifecycle.guest_for_step(scope)
            saving = Saving(session, scope, has_copies, avoided, self._new_spool())
            await self._run(saving, session, gives_way)
            is_lost = await self._note_damage(saving, session)
            scope.check()
            if is_lost:
                why = saving.why_it_failed()
                raise TransferError(f"No snapshot was taken: {why}, and its state is lost.")
            if saving.gave_way:
                raise GaveWay
            if saving.has_succeeded:
                return await saving.snapshot(self.work.last_step)
            if not (saving.facts.died or saving.facts.stopped_by == "timeout"):
                break
            if saving.label:
                avoided.append(saving.label)
        why = saving.why_it_failed()
        raise TransferError(f"No snapshot was taken: {why}. Delete what cannot be saved.")

    def _new_spool(self) -> Spool:
        """A sandbox that can park takes many snapshots, which share what has not changed."""
        if not self.lifecycle.can_park:
            return Spool()
        saved = self.work.snapshot
        return Spool(blocks=saved.spool.blocks if saved else ())

    async def _run(self, saving: Saving, session: Session, gives_way: bool) -> None:
        with contextlib.ExitStack() as stack:
            if gives_way:
                stack.enter_context(self.lock.giving_way(saving.give_way))
            self.under_way.add(saving)
            try:
                await saving.run(session)
            finally:
                self.under_way.discard(saving)
                saving.concluded.set()

    async def _note_damage(self, saving: Saving, session: Session) -> bool:
        """Deal with what saving did to the guest. Return whether its state is lost."""
        work = self.work
        died = saving.facts.died
        is_disturbed = bool(died or saving.facts.stopped_by)
        # A thread may have written to the write paths since the last step.
        await self.write_paths.save_changes(
            session, after_stop=is_disturbed, is_unchanged=saving.facts.files_unchanged
        )
        if is_disturbed and not session.ended:
            await session.await_recovery(saving.scope)

        is_lost = bool(session.ended or (died and not died.restored_step))
        can_go_back = self.lifecycle.can_park and bool(session.ended or work.snapshot)
        if is_lost and can_go_back:
            await self.lifecycle.lose_guest(session)
        elif session.ended:
            await self.lifecycle.lose_guest(session)
            work.notes.add(f"While a snapshot was taken, {saving.why_it_failed()}. {LOST_GUEST}")
        elif died:
            work.note_death(died.restored_step)
            what_is_left = " ".join(death_notes(died))
            note = f"While a snapshot was taken, {saving.why_it_failed()}. {what_is_left}"
            if is_lost and self.lifecycle.can_park:
                work.state_notes.add_loss(self.lifecycle.loss_of(session), note)
            else:
                work.state_notes.add(note)
        return is_lost
