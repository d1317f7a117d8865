"""The sandbox that a conversation's calls share, and whose state is saved after each."""

import contextlib
from collections.abc import Sequence

from codeact.runtime.run_sandbox import RunSandbox
from codeact_harness.common import CancelScope, Latch, logger, printable, spawn
from codeact_harness.errors import CodeActError, TransferError
from codeact_harness.sandbox import Environment, GaveWay, Inputs, SandboxCore, SnapshotData

# Seconds from a snapshot that gave way to the next try.
_RETRY = 1
LATEST_STATE = "the latest state"


class SharedSandbox(RunSandbox):
    """One call at a time attaches to it with `get_ready`, and leaves with `detach`."""

    def __init__(self, core: SandboxCore, pending_notes: Sequence[str] = ()) -> None:
        self.core = core
        self.pending_notes = list(pending_notes)
        """What has become of the state, until a request that says so has had its reply."""
        self.inputs_are_set: Latch | None = None
        """Of the last call. The snapshot that follows is not waited for."""
        self._pending_loss = ""
        self._call_inputs: list[str] = []
        self._lost_inputs: list[str] = []
        self._given_after: dict[str, int] = {}
        """For each input, how often the sandbox had started over when it was last given."""
        self._switched_after = 0
        """That count for the inputs that came with a state from a store."""
        self._calls = 0

    async def get_ready(self, scope: CancelScope) -> tuple[Environment, list[str]]:
        core = self.core
        self._calls += 1
        core.attach(scope.loop)
        self.started = None
        if core.work.has_unsaved_changes_of_caller:
            await core.lock.hold(lambda: self._save_callers_changes(scope), scope)
        # A running guest needs no lock, so the last call's snapshot goes on while the model thinks.
        environment = core.lifecycle.environment
        is_ready = core.status == "running" and not core.lifecycle.is_saving
        if environment is None or not is_ready:
            environment = await core.lock.hold(lambda: self._start_guest(scope), scope)
        self._collect_notes()
        return environment, list(self.pending_notes)

    def use_inputs(self, inputs: Inputs) -> None:
        self.core.work.inputs.adopt(inputs, self.core.policy)
        self._call_inputs = list(inputs.values)

    def detach(self, *, keeps_inputs: bool, has_read_notes: bool) -> None:
        """End a call. The state is saved in the background, while the caller reads the answer.

        Args:
            keeps_inputs: Later calls may leave out this call's inputs.
            has_read_notes: The model has replied to a request that had `pending_notes`.
        """
        core = self.core
        if has_read_notes:
            self.pending_notes = []
            self._pending_loss = ""
        if keeps_inputs:
            core.work.inputs.release(self._call_inputs)
            self._given_after.update(dict.fromkeys(self._call_inputs, core.work.start_overs))
        else:
            core.work.inputs.forget(self._call_inputs)
        self._call_inputs = []
        core.detach()

        inputs_are_set = Latch()
        self.inputs_are_set = inputs_are_set
        spawn(self._save_in_background(inputs_are_set, self._calls))

    async def latest_state(self, scope: CancelScope) -> tuple[SnapshotData | None, dict[str, str]]:
        """Return a snapshot of the state as it is now, and all that is missing from it."""

        async def save_what_is_left() -> SnapshotData | None:
            try:
                return await self._save_with_inputs(scope)
            except TransferError:
                if self.core.lifecycle.current:
                    raise
            # The guest was lost meanwhile, which the notes will say.
            return await self._save_with_inputs(scope)

        snapshot = await self.core.lock.hold(save_what_is_left, scope, is_patient=True)
        self._collect_notes()
        missing = dict(snapshot.about.skipped) if snapshot else {}
        if self._pending_loss:
            missing[LATEST_STATE] = self._pending_loss
        return snapshot, missing

    def take_lost_inputs(self, given: set[str]) -> set[str]:
        """Those of the inputs that were `given` that the guest does not have, and will not get."""
        lost = set(self._lost_inputs)
        self._lost_inputs = []
        start_overs = self.core.work.start_overs
        for name in given:
            if self._given_after.get(name, self._switched_after) < start_overs:
                lost.add(name)
        return lost

    async def state_before_step(self) -> SnapshotData | None:
        """With the inputs set. Unlike `latest_state`, it leaves all notes for that step."""
        return await self.core.lock.hold(
            lambda: self._save_with_inputs(CancelScope()), CancelScope(), is_patient=True
        )

    async def has_files_that_stay_behind(self) -> bool:
        """Whether the guest has files in its write paths that another guest would lack."""
        check = self.core.write_paths.check_before_parking
        return await self.core.lock.hold(check, CancelScope(), is_use=False)

    async def switch_to(self, snapshot: SnapshotData | None) -> None:
        """Give up the guest. The next one will have that state."""
        core = self.core
        self._calls += 1
        await core.lock.hold(
            lambda: core.snapshots.switch_to(snapshot), CancelScope(), is_use=False
        )
        self.started = None
        self._lost_inputs = []
        self._given_after = {}
        self._switched_after = core.work.start_overs

    def replace_notes(self, notes: Sequence[str]) -> None:
        self.pending_notes = list(notes)
        self._pending_loss = ""

    async def _save_with_inputs(self, scope: CancelScope) -> SnapshotData | None:
        await self._set_inputs()
        return await self.core.snapshots.latest(scope)

    async def _save_callers_changes(self, scope: CancelScope) -> None:
        """If the guest crashed in this call, the model could not make them again."""
        if self.core.work.has_unsaved_changes and self.core.lifecycle.current:
            try:
                await self.core.snapshots.take(scope)
            except TransferError as error:
                logger.warning("a conversation's state was not saved: %s", printable(str(error)))

    async def _start_guest(self, scope: CancelScope) -> Environment:
        """A state that is restored is waited for, since the model must hear what it lacks."""
        lifecycle = self.core.lifecycle
        if lifecycle.current is None and lifecycle.restoration is None:
            environment, self.started = await self.core.start_and_describe(scope)
            return environment
        await scope.result(lifecycle.start())
        assert lifecycle.environment
        return lifecycle.environment

    def _collect_notes(self) -> None:
        state_notes = self.core.work.state_notes
        loss = state_notes.loss_for_model
        if loss:
            self._pending_loss = f"the guest {loss.reason} before it was saved"
        notes = [*self.pending_notes, *state_notes.take_for_model()]
        self.pending_notes = list(dict.fromkeys(notes))

    async def _save_in_background(self, inputs_are_set: Latch, call: int) -> None:
        core = self.core

        async def save() -> None:
            if not inputs_are_set.done():
                with contextlib.suppress(CodeActError):  # The next call will meet it, and say so.
                    await self._set_inputs()
                inputs_are_set.set()
            if core.work.has_unsaved_changes and core.lifecycle.current:
                await core.snapshots.take(CancelScope(), gives_way=True)

        try:
            # A later call saves for itself.
            while self._calls == call and not core.lifecycle.is_closed:
                try:
                    await core.lock.hold(save, CancelScope(), is_patient=inputs_are_set.done())
                    return
                except GaveWay:
                    await CancelScope(core.lifecycle.life, _RETRY).wait()
        except CodeActError as error:
            if not core.lifecycle.is_closed:
                logger.warning("a conversation's state was not saved: %s", printable(str(error)))
        finally:
            inputs_are_set.set()

    async def _set_inputs(self) -> None:
        """Set those that no step has set, as after an answer in prose. Hold the lock."""
        inputs = self.core.work.inputs
        if not inputs.missing:
            return
        result = await self.core.steps.set_missing_inputs()
        missing = inputs.missing
        if not missing or self.core.lifecycle.is_closed:
            return
        if self.core.lifecycle.current is None and result.status == "crashed" and not result.ran:
            return  # The guest had been lost already, so they are not to blame.
        inputs.forget(missing)
        self._lost_inputs += missing
        why = printable(result.error.message[:300]) if result.error else result.status
        note = f"These inputs could not be set ({why}): {', '.join(missing)}."
        self.core.work.state_notes.add_for_model(note)
        logger.warning("%s Give them again.", note)
