"""Pauses a step of CodeAct's at a call that is approved later, and goes on with it.

A running interpreter cannot be stored. So the step is stopped, and the state from just before it is
stored. To go on, the step runs again, and each call that it had made gets the journal's outcome.
The outcomes that it was waiting for are held back until it has made the same calls and printed the
same output as before. So no code acts on an approval, unless it is where it was when it asked.
"""

import dataclasses
import threading
import time
from typing import Any, NamedTuple, NoReturn

from codeact.conversations import past_calls, values
from codeact.conversations.journal.account import offer_ids_again
from codeact.conversations.journal.journal import Journal, Make
from codeact.conversations.journal.pause import Pause, StoppedStep
from codeact.conversations.journal.pausers import Pauser, Unrepeated, Waiting
from codeact.conversations.shared_sandbox import SharedSandbox
from codeact.conversations.store.claim import in_store_thread
from codeact.conversations.store.json_rows import damaged
from codeact.prediction import HistoryEntry
from codeact.prompting import prompts
from codeact.records.format import Unavailable
from codeact.runtime.pausing import Paused, RunStep
from codeact.runtime.runner import Run
from codeact_harness.common import Cancelled, CancelScope, Latch, compute, spawn
from codeact_harness.errors import TransferError
from codeact_harness.results import StepResult
from codeact_harness.sandbox import SnapshotData
from codeact_harness.tools import Call, Question, not_approved

# All in seconds. The calls of a fan-out come one by one, so a step must be quiet before it pauses.
_QUIET = 0.25
# A step that runs again, and is stuck at a held call for so long, has taken another way.
_STUCK = 2
_POLL = 0.02


class _Start(NamedTuple):
    """How things stood just before a step."""

    snapshot: SnapshotData | None
    is_whole: bool
    outside_effects: tuple[int, int]


@dataclasses.dataclass
class _Replay:
    unrepeated: Unrepeated
    held: frozenset[int]
    output: str
    """The digest of what the step had printed."""
    is_holding: bool = False
    has_diverged: bool = False
    caught_up: Latch = dataclasses.field(default_factory=Latch)


class StepPauser(Pauser):
    def __init__(self, journal: Journal, run: Run, shared: SharedSandbox) -> None:
        super().__init__(journal)
        self._run = run
        self._shared = shared
        self._core = shared.core
        self._resumed: Pause | None = None
        self._replay: _Replay | None = None
        self._lock = threading.Lock()
        self._under_way: set[int] = set()
        """The `id` of each of this step's calls that has not ended."""
        self._last_activity = 0.0
        self._output_at_pause: str | None = None
        """Once this is set, the step is being stopped, and no call is made."""

    def resume(self, pause: Pause) -> None:
        self._resumed = pause

    async def around_step(self, run_step: RunStep) -> StepResult | None:
        pause = self._resumed
        self._resumed = None
        if pause:
            return await self._go_on(pause, run_step)
        if not self._run.toolbox.tools.approved_later:
            return await run_step()
        return await self._run_watched(await self._save_start(), run_step)

    # Running a step, and pausing it.

    async def _save_start(self) -> _Start:
        await self._shared.check_started(self._run.scope)
        try:
            snapshot = await self._shared.state_before_step()
        except TransferError:
            return _Start(None, False, self._outside_effects())
        is_whole = not (snapshot and snapshot.about.skipped)
        return _Start(snapshot, is_whole, self._outside_effects())

    def _outside_effects(self) -> tuple[int, int]:
        return self._core.setup.traffic, self._core.write_paths.changes

    async def _run_watched(self, start: _Start, run_step: RunStep) -> StepResult | None:
        watching = CancelScope()
        self._under_way = set()
        try:
            spawn(self._watch(watching))
            result = await run_step()
        finally:
            with self._lock:
                watching.cancel()
        if self._output_at_pause is None or result is None:
            return result
        if self._run.scope.cancelled:
            raise Cancelled
        self.stopped_step = await self._leave(start, result, self._output_at_pause)
        raise Paused

    async def _watch(self, watching: CancelScope) -> None:
        """It runs on the I/O loop, where the step's output arrives."""
        while not watching.cancelled:
            await CancelScope(watching, _POLL).wait()
            with self._lock:
                if not watching.cancelled and self._must_stop():
                    self._core.interrupt()
                    return

    def _must_stop(self) -> bool:
        step = self._core.steps.running
        if step is None or step.over.done():
            return False
        quiet_for = time.monotonic() - self._last_activity
        replay = self._replay
        if replay and not replay.caught_up.done():
            if replay.has_diverged:
                return True
            if not replay.unrepeated and step.facts.output.digest() == replay.output:
                replay.caught_up.set()
                return False
            return replay.is_holding and quiet_for > _STUCK

        all_wait = len(self.waiting) == len(self._under_way)
        if not (self.waiting and all_wait and quiet_for > _QUIET):
            return False
        self._output_at_pause = step.facts.output.digest()
        for waiting in self.waiting:
            waiting.call.question = None  # Or the step's notes would call it refused.
        return True

    async def _leave(self, start: _Start, result: StepResult, output: str) -> StoppedStep:
        """Give up the guest, and keep the state from which the call will go on."""
        can_run_again = await self._can_run_again(start)
        if can_run_again:
            await self._shared.switch_to(start.snapshot)
        else:
            snapshot, _ = await self._shared.latest_state(CancelScope())
            await self._shared.switch_to(snapshot)
        entry = HistoryEntry(result.step, "", "", "", result)
        packed = await in_store_thread(lambda: past_calls.pack_turns([entry], self.journal.put))
        return StoppedStep(result=packed, output=output, can_run_again=can_run_again)

    async def _can_run_again(self, start: _Start) -> bool:
        waiting = {waiting.entry.number for waiting in self.waiting}
        others = [entry for entry in self.journal.entries if entry.number not in waiting]
        return (
            start.is_whole
            and all(entry.result or entry.failure for entry in others)
            and self._outside_effects() == start.outside_effects
            and not await self._shared.has_files_that_stay_behind()
        )

    # Going on.

    async def _go_on(self, pause: Pause, run_step: RunStep) -> StepResult | None:
        stopped = pause.stopped_step
        assert stopped
        if not stopped.can_run_again:
            return await self._told_instead(stopped, prompts.LEFT_WHERE_IT_STOPPED)
        if not await in_store_thread(self._has_all_outcomes):
            return await self._told_instead(stopped, prompts.TAKEN_BACK)

        start = _Start(self._core.work.snapshot, True, self._outside_effects())
        replay = _Replay(Unrepeated(self.journal.entries), frozenset(pause.held), stopped.output)
        self._replay = replay
        try:
            result = await self._run_watched(start, run_step)
        finally:
            self._replay = None
        if result and replay.caught_up.done():
            return dataclasses.replace(result, notes=(*self._shared.pending_notes, *result.notes))
        if self._run.scope.cancelled:
            raise Cancelled
        await self._shared.switch_to(start.snapshot)
        has_acted = self._outside_effects() != start.outside_effects
        return await self._told_instead(stopped, prompts.TAKEN_BACK, has_acted=has_acted)

    def _has_all_outcomes(self) -> bool:
        return all(
            entry.failure or not isinstance(self._unpack(entry.result), Unavailable)
            for entry in self.journal.entries
        )

    def _unpack(self, packed: values.Packed | None) -> Any:
        return values.unpack(packed, self.journal.get) if packed else Unavailable("")

    async def _told_instead(
        self, stopped: StoppedStep, state: str, *, has_acted: bool = False
    ) -> StepResult:
        """The step's result at its pause, with notes on what has run since."""
        entries = await in_store_thread(
            lambda: past_calls.unpack_turns(stopped.result, self.journal.get)
        )
        result = entries[0].result if entries else None
        if result is None:
            raise damaged(self.journal.get.source.id)
        self._core.work.finished_calls[:] = await in_store_thread(self._finished_calls)
        offer_ids_again(self.journal.entries, self._run.toolbox.ids)
        notes = [*result.notes, prompts.NOT_CONTINUED, state, *self._shared.pending_notes]
        if has_acted:
            notes.append(prompts.ACTED_AGAIN)
        notes += [*self.journal.account(), prompts.FINISH_FROM_THERE]
        return dataclasses.replace(result, notes=tuple(notes))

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

    # The step's tool calls, each on a thread or in a task of its own.

    async def _call(self, call: Call, gate: CancelScope, make: Make) -> Any:
        replay = self._replay
        if replay and not replay.caught_up.done():
            return await self._repeat(replay, call, gate)
        with self._lock:
            is_too_late = self._output_at_pause is not None or gate.stopped
            if not is_too_late:
                self._under_way.add(id(call))
        if is_too_late:
            await self._never_make(call, gate)
        try:
            return await self.journal.record(call, make)
        finally:
            with self._lock:
                self._under_way.discard(id(call))
                self._last_activity = time.monotonic()

    async def postpone(self, call: Call, question: Question, gate: CancelScope) -> NoReturn:
        waiting = Waiting(self.journal.entry_of(call), call, question)
        with self._lock:
            self.waiting.append(waiting)
            self._last_activity = time.monotonic()
        await gate.wait()
        with self._lock:
            call.is_postponed = self._output_at_pause is not None
            if not call.is_postponed:  # The code has given up on it, or has ended without it.
                self.waiting = [other for other in self.waiting if other is not waiting]
                question.status = "withdrawn"
        raise not_approved(call.name, "")

    async def _repeat(self, replay: _Replay, call: Call, gate: CancelScope) -> Any:
        fingerprint = await compute(lambda: call.fingerprint)
        with self._lock:
            self._last_activity = time.monotonic()
            entry = replay.unrepeated.take(fingerprint)
            if entry is None:
                replay.has_diverged = True
            elif entry.number in replay.held:
                replay.is_holding = True
        if entry is None:
            await self._never_make(call, gate)
        if entry.number in replay.held and not await gate.wait(replay.caught_up):
            await self._never_make(call, gate)
        return await self._outcome_of(entry, call)

    async def _never_make(self, call: Call, gate: CancelScope) -> NoReturn:
        call.is_postponed = True
        await gate.wait()
        raise Cancelled
