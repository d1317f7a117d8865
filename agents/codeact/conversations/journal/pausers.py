"""What the two agents' ways of pausing share, and ReAct's way."""

from abc import ABC, abstractmethod
from typing import Any, NoReturn

from codeact.conversations.journal.journal import Journal, Make, Unrepeated, Waiting
from codeact.conversations.journal.pause import Pause, StoppedStep
from codeact.runtime.pausing import Postponed, RunStep
from codeact_harness.common import CancelScope, compute
from codeact_harness.results import StepResult
from codeact_harness.tools import Call, Question


class Pauser(ABC):
    """Stands between a run's tools and its journal. It is the toolbox's `Journal`."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.waiting: list[Waiting] = []
        """The calls of this turn that are to be approved later."""
        self.stopped_step: StoppedStep | None = None
        """In CodeAct, the step that has been stopped for them."""

    @abstractmethod
    async def resume(self, pause: Pause) -> None:
        """The next turn is the one that was paused, whose entries the journal has."""

    @abstractmethod
    async def postpone(self, call: Call, question: Question, gate: CancelScope) -> NoReturn: ...

    @abstractmethod
    async def _call(self, call: Call, gate: CancelScope, make: Make) -> Any: ...

    def begin_turn(self) -> None:
        self.journal.begin_turn()

    async def around_step(self, run_step: RunStep) -> StepResult | None:
        return await run_step()

    async def call(self, call: Call, gate: CancelScope, make: Make) -> Any:
        if call.approved:
            return await self.journal.record(call, make)
        return await self._call(call, gate, make)

    async def note_start(self, call: Call) -> None:
        await self.journal.note_start(call)


class TurnPauser(Pauser):
    """For ReAct, whose turn has no state. To go on, the same reply is carried out again."""

    def __init__(self, journal: Journal, approved_later: frozenset[str]) -> None:
        super().__init__(journal)
        journal.keeps_results_as_text = True
        self._approved_later = approved_later
        self._puts_off_the_rest = False
        self._unrepeated = Unrepeated()

    async def resume(self, pause: Pause) -> None:
        self._unrepeated = Unrepeated(self.journal.entries)

    def begin_turn(self) -> None:
        super().begin_turn()
        self._unrepeated = Unrepeated()

    async def postpone(self, call: Call, question: Question, gate: CancelScope) -> NoReturn:
        call.is_postponed = True
        self.waiting.append(Waiting(self.journal.entry_of(call), call, question))
        raise Postponed

    async def _call(self, call: Call, gate: CancelScope, make: Make) -> Any:
        if self._unrepeated:
            entry = self._unrepeated.take(await compute(lambda: call.fingerprint))
            if entry:
                return await self.journal.repeat(entry, call)
        # Calls run in the reply's order, so only neighbours can be asked about together.
        if self.waiting and call.name not in self._approved_later:
            self._puts_off_the_rest = True
        if self._puts_off_the_rest:
            raise Postponed
        return await self.journal.record(call, make)
