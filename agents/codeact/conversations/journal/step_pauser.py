"""Pauses a step of CodeAct's at a call that is approved later, and goes on with it.

A running interpreter cannot be stored. So the step is stopped, and two states are stored: the one
from just before it, in which it can run again, and the one that it left. If it cannot run again,
or takes another way, the model is told what ran, and goes on from the second.
"""

import dataclasses
import time
from typing import Any, NamedTuple, NoReturn

from codeact.conversations import past_calls, values
from codeact.conversations.journal.account import offer_ids_again
from codeact.conversations.journal.granted_files import list_granted
from codeact.conversations.journal.journal import Journal, Make
from codeact.conversations.journal.pause import Pause, Rerun, StoppedStep
from codeact.conversations.journal.pausers import Pauser
from codeact.conversations.journal.step_calls import Phase, StepCalls
from codeact.conversations.shared_sandbox import SharedSandbox
from codeact.conversations.store.claim import Claim, in_store_thread
from codeact.conversations.store.json_rows import damaged
from codeact.conversations.store.shelves import ShelfReader, ShelfWriter
from codeact.conversations.store.snapshots import get_snapshot, put_snapshot
from codeact.prediction import HistoryEntry
from codeact.prompting import prompts
from codeact.records.format import Unavailable
from codeact.runtime.pausing import Paused, RunStep
from codeact.runtime.runner import Run
from codeact_harness.common import Cancelled, CancelScope, off_loop, spawn
from codeact_harness.errors import TransferError
from codeact_harness.results import StepResult
from codeact_harness.sandbox import SnapshotData
from codeact_harness.tools import Call, Question

_POLL = 0.02


class _Effects(NamedTuple):
    """Counts of what steps have done outside the guest, beside calling tools."""

    traffic: int
    file_changes: int


class _Start(NamedTuple):
    """How things stood just before a step."""

    snapshot: SnapshotData | None
    is_whole: bool
    effects: _Effects
    time: int
    """In nanoseconds since 1970."""


class StepPauser(Pauser):
    def __init__(self, journal: Journal, claim: Claim, run: Run, shared: SharedSandbox) -> None:
        super().__init__(journal)
        self._claim = claim
        self._run = run
        self._shared = shared
        self._core = shared.core
        self._calls = StepCalls(journal)
        self._resumed: StoppedStep | None = None
        """The step that was paused, until it has gone on."""
        self._start_of_rerun: _Start | None = None
        self._state_at_stop: SnapshotData | None = None

    async def resume(self, pause: Pause) -> None:
        """If the step can run again, give the sandbox the state from before it."""
        stopped = pause.stopped_step
        assert stopped
        self._resumed = stopped
        rerun = stopped.rerun
        now = time.time_ns()
        if rerun is None:
            return
        finds_the_same = await in_store_thread(lambda: self._finds_the_same(rerun))
        if not finds_the_same:
            return
        self._state_at_stop = self._core.work.snapshot
        before = await in_store_thread(lambda: self._load(rerun))
        await self._shared.switch_to(before)
        self._start_of_rerun = _Start(before, True, self._effects(), now)
        self._calls.expect(self.journal.entries, pause.held, rerun.output)

    async def around_step(self, run_step: RunStep) -> StepResult | None:
        stopped = self._resumed
        self._resumed = None
        if stopped:
            return await self._go_on(stopped, run_step)
        self._calls = StepCalls(self.journal)
        if not self._run.toolbox.tools.approved_later:
            return await run_step()
        return await self._run_watched(await self._save_start(), run_step)

    async def postpone(self, call: Call, question: Question, gate: CancelScope) -> NoReturn:
        await self._calls.postpone(call, question, gate)

    async def _call(self, call: Call, gate: CancelScope, make: Make) -> Any:
        if gate.stopped:  # It may be an earlier step's.
            raise Cancelled
        return await self._calls.call(call, gate, make)

    # Running a step, and pausing it.

    async def _save_start(self) -> _Start:
        now = time.time_ns()
        await self._shared.check_started(self._run.scope)
        try:
            snapshot = await self._shared.state_before_step()
        except TransferError:
            return _Start(None, False, self._effects(), now)
        is_whole = not (snapshot and snapshot.about.skipped)
        return _Start(snapshot, is_whole, self._effects(), now)

    def _effects(self) -> _Effects:
        return _Effects(self._core.setup.traffic, self._core.write_paths.changes)

    async def _run_watched(self, start: _Start, run_step: RunStep) -> StepResult | None:
        watching = CancelScope()
        try:
            spawn(self._watch(self._calls, watching))
            result = await run_step()
        finally:
            watching.cancel()
        if self._calls.phase is not Phase.PAUSED or result is None:
            return result
        if self._run.scope.cancelled:
            raise Cancelled
        self.waiting = self._calls.waiting
        self.stopped_step = await self._leave(start, result)
        raise Paused

    async def _watch(self, calls: StepCalls, watching: CancelScope) -> None:
        """It runs on the I/O loop, as the step does. So the step cannot end while it looks."""
        while not watching.cancelled:
            step = self._core.steps.running
            if step and step.for_agent and not step.over.done():
                phase = calls.advance(step.facts.output.digest)
                if phase in (Phase.PAUSED, Phase.DIVERGED):
                    self._core.interrupt()
                    return
            await CancelScope(watching, _POLL).wait()

    async def _leave(self, start: _Start, result: StepResult) -> StoppedStep:
        """Save the state that the step has left, and give up the guest."""
        rerun = await self._rerun_from(start)
        snapshot, _ = await self._shared.latest_state(CancelScope())
        await self._shared.switch_to(snapshot)
        entry = HistoryEntry(result.step, "", "", "", result)
        packed = await in_store_thread(lambda: past_calls.pack_turns([entry], self.journal.put))
        return StoppedStep(result=packed, rerun=rerun)

    async def _rerun_from(self, start: _Start) -> Rerun | None:
        """None if it would not be safe to run the step twice."""
        waiting = {waiting.entry.number for waiting in self.waiting}
        others = [entry for entry in self.journal.entries if entry.number not in waiting]
        has_all_outcomes = all(entry.result or entry.failure for entry in others)
        if not (start.is_whole and has_all_outcomes and self._effects() == start.effects):
            return None
        if await self._shared.has_files_that_stay_behind():
            return None
        granted = await off_loop(lambda: list_granted(self._core.policy))
        if granted is None or granted.last_change >= start.time:
            return None

        def store() -> Rerun:
            with self._claim.rows.reading() as reader:
                put = ShelfWriter(self._claim, "state", reader.digests("state"))
            before = put_snapshot(start.snapshot, put) if start.snapshot else None
            return Rerun(before=before, output=self._calls.output, granted=granted.digest)

        return await in_store_thread(store)

    # Going on.

    async def _go_on(self, stopped: StoppedStep, run_step: RunStep) -> StepResult | None:
        start = self._start_of_rerun
        if start is None:
            return await self._tell_the_model(stopped, self._shared.pending_notes)
        result = await self._run_watched(start, run_step)
        if result and self._calls.phase is Phase.RUNNING:
            return dataclasses.replace(result, notes=(*self._shared.pending_notes, *result.notes))
        await self._shared.switch_to(self._state_at_stop)
        if self._run.scope.cancelled:
            raise Cancelled
        has_acted = self._effects() != start.effects
        return await self._tell_the_model(stopped, [prompts.ACTED_AGAIN] if has_acted else [])

    async def _tell_the_model(self, stopped: StoppedStep, more_notes: list[str]) -> StepResult:
        """Return the step's result at its pause, with notes on what has run since."""
        entries = await in_store_thread(
            lambda: past_calls.unpack_turns(stopped.result, self.journal.get)
        )
        result = entries[0].result if entries else None
        if result is None:
            raise damaged(self._claim.rows.id)
        self._core.work.finished_calls[:] = await in_store_thread(self._finished_calls)
        offer_ids_again(self.journal.entries, self._run.toolbox.ids)
        notes = [*result.notes, prompts.NOT_CONTINUED, *more_notes, *self.journal.account()]
        return dataclasses.replace(result, notes=(*notes, prompts.FINISH_FROM_THERE))

    # These wait for the database.

    def _finds_the_same(self, rerun: Rerun) -> bool:
        """Whether the step would get the same results from its tools, and read the same files."""
        for entry in self.journal.entries:
            if not entry.failure and isinstance(self._unpack(entry.result), Unavailable):
                return False
        granted = list_granted(self._core.policy)
        return granted is not None and granted.digest == rerun.granted

    def _load(self, rerun: Rerun) -> SnapshotData | None:
        get = ShelfReader(self._claim.rows, "state")
        return get_snapshot(rerun.before, get, self._state_at_stop) if rerun.before else None

    def _finished_calls(self) -> list[dict[str, Any]]:
        records = []
        for entry in self.journal.entries:
            arguments = self._unpack(entry.arguments)
            result = self._unpack(entry.result)
            is_whole = not any(isinstance(part, Unavailable) for part in (arguments, result))
            if is_whole and entry.name in self._run.toolbox.tools:
                args, kwargs = arguments
                records.append(
                    {"name": entry.name, "args": args, "kwargs": kwargs, "result": result}
                )
        return records

    def _unpack(self, packed: values.Packed | None) -> Any:
        return values.unpack(packed, self.journal.get) if packed else Unavailable("")
