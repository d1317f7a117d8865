"""What the two agents' ways of pausing share, and ReAct's way."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from codeact.conversations import values
from codeact.conversations.journal.entry import Entry
from codeact.conversations.journal.journal import Journal, Make
from codeact.conversations.journal.pause import Pause, StoppedStep
from codeact.conversations.store.claim import in_store_thread
from codeact.runtime.pausing import Postponed, RunStep
from codeact_harness.common import CancelScope, compute
from codeact_harness.results import StepResult
from codeact_harness.tools import Call, Question


class Waiting(NamedTuple):
    entry: Entry
    call: Call
    question: Question


class Unrepeated:
    """The entries of a paused turn whose calls have not yet been made again."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._by_fingerprint: dict[str, deque[Entry]] = defaultdict(deque)
        for entry in entries:
            self._by_fingerprint[entry.fingerprint].append(entry)

    def __bool__(self) -> bool:
        return any(self._by_fingerprint.values())

    def take(self, fingerprint: str) -> Entry | None:
        entries = self._by_fingerprint.get(fingerprint)
        return entries.popleft() if entries else None


class Pauser(ABC):
    """Stands between a run's tools and its journal. It is the toolbox's `Journal`."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.waiting: list[Waiting] = []
        """The calls of this turn that are to be approved later."""
        self.stopped_step: StoppedStep | None = None
        """Once it has paused."""
        self.approved: Entry | None = None
        """That of the approved call that is being made."""

    @abstractmethod
    def resume(self, pause: Pause) -> None:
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
            return await self.journal.record(call, make, self.approved)
        return await self._call(call, gate, make)

    async def note_start(self, call: Call) -> None:
        await self.journal.note_start(call)

    async def _outcome_of(self, entry: Entry, call: Call) -> Any:
        """Let the call end as it did, so that notes on it are true too."""
        call.is_replayed = True
        call.began = entry.began
        call.returned = entry.returned
        if entry.was_refused:
            call.question = Question(call.name, {}, 0, "refused")
        result = entry.result
        if result:
            call.result = await in_store_thread(lambda: values.unpack(result, self.journal.get))
            return call.result
        if entry.failure:
            raise entry.failure.rebuild()
        raise RuntimeError(
            f"{call.name}(): it began, but its worker was stopped. Its outcome is unknown, and it "
            "may have taken effect"
        )


class TurnPauser(Pauser):
    """For ReAct, whose turn has no state. To go on, the same reply is carried out again."""

    def __init__(self, journal: Journal, approved_later: frozenset[str]) -> None:
        super().__init__(journal)
        journal.keeps_results_as_text = True
        self._approved_later = approved_later
        self._unrepeated = Unrepeated()

    def resume(self, pause: Pause) -> None:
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
                return await self._outcome_of(entry, call)
        if self.waiting and call.name not in self._approved_later:
            raise Postponed  # It may rest on the call before it.
        return await self.journal.record(call, make)
