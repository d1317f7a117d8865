"""The tool calls of one step, and the decision to stop it for them.

When a step runs again, each call that it had made gets the journal's outcome. The outcomes that it
was waiting for are held back until it has made the same calls and printed the same output as
before. So no code acts on an approval, unless it is where it was when it asked.
"""

import enum
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from codeact.conversations.journal.entry import Entry
from codeact.conversations.journal.journal import Journal, Make, Unrepeated, Waiting
from codeact_harness.common import Cancelled, CancelScope, Latch, compute
from codeact_harness.tools import Call, Question, not_approved

# In seconds. The calls of a fan-out come one by one, so a step must be quiet before it pauses.
_QUIET = 0.25
# A step that runs again, and is stuck at a held call for so long, has taken another way.
_STUCK = 2


class Phase(enum.Enum):
    REPEATING = "runs again, and has not yet come to where it was stopped"
    RUNNING = "makes new calls"
    DIVERGED = "has taken another way than the first time, and must be stopped"
    PAUSED = "only waits for approvals, and must be stopped"


class StepCalls:
    """Each call comes on a thread or in a task of its own."""

    def __init__(self, journal: Journal) -> None:
        self.phase = Phase.RUNNING
        self.waiting: list[Waiting] = []
        self.output = ""
        """The digest of what the step had printed when it paused, this time or the last."""
        self._journal = journal
        self._lock = threading.Lock()
        self._under_way = 0
        self._last_activity = 0.0
        self._unrepeated = Unrepeated()
        self._held: Collection[int] = ()
        self._is_holding = False
        self._caught_up = Latch()

    def expect(self, entries: Sequence[Entry], held: Collection[int], output: str) -> None:
        """The step runs again. `held` numbers the entries that it was waiting for."""
        self.phase = Phase.REPEATING
        self.output = output
        self._unrepeated = Unrepeated(entries)
        self._held = frozenset(held)

    def advance(self, digest_of_output: Callable[[], str]) -> Phase:
        """Call this often while the step runs."""
        with self._lock:
            quiet_for = time.monotonic() - self._last_activity
            only_waits = bool(self.waiting) and len(self.waiting) == self._under_way
            if self.phase is Phase.REPEATING:
                if not self._unrepeated and digest_of_output() == self.output:
                    self.phase = Phase.RUNNING
                    self._caught_up.set()
                elif self._is_holding and quiet_for > _STUCK:
                    self.phase = Phase.DIVERGED
            elif self.phase is Phase.RUNNING and only_waits and quiet_for > _QUIET:
                self.phase = Phase.PAUSED
                self.output = digest_of_output()
                for waiting in self.waiting:
                    waiting.call.question = None  # Or the step's notes would call it refused.
            return self.phase

    async def call(self, call: Call, gate: CancelScope, make: Make) -> Any:
        with self._lock:
            phase = self.phase
            if phase is Phase.RUNNING:
                self._under_way += 1
        if phase is Phase.REPEATING:
            return await self._repeat(call, gate)
        if phase is not Phase.RUNNING:
            await _never_make(call, gate)
        try:
            return await self._journal.record(call, make)
        finally:
            with self._lock:
                self._under_way -= 1
                self._last_activity = time.monotonic()

    async def postpone(self, call: Call, question: Question, gate: CancelScope) -> NoReturn:
        waiting = Waiting(self._journal.entry_of(call), call, question)
        with self._lock:
            self.waiting.append(waiting)
            self._last_activity = time.monotonic()
        await gate.wait()
        with self._lock:
            call.is_postponed = self.phase is Phase.PAUSED
            if not call.is_postponed:  # The code has given up on it, or has ended without it.
                self.waiting = [other for other in self.waiting if other is not waiting]
                question.status = "withdrawn"
        raise not_approved(call.name, "")

    async def _repeat(self, call: Call, gate: CancelScope) -> Any:
        fingerprint = await compute(lambda: call.fingerprint)
        with self._lock:
            self._last_activity = time.monotonic()
            entry = self._unrepeated.take(fingerprint)
            if entry is None:
                self.phase = Phase.DIVERGED
            elif entry.number in self._held:
                self._is_holding = True
        if entry is None:
            await _never_make(call, gate)
        if entry.number in self._held and not await gate.wait(self._caught_up):
            await _never_make(call, gate)
        return await self._journal.repeat(entry, call)


async def _never_make(call: Call, gate: CancelScope) -> NoReturn:
    """The step is about to be stopped."""
    call.is_postponed = True
    await gate.wait()
    raise Cancelled
