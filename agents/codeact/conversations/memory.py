"""All that a conversation holds in this process."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from codeact.conversations.history import History
from codeact.conversations.shared_sandbox import SharedSandbox
from codeact.runtime.runner import Run
from codeact_harness.common import CancelScope
from codeact_harness.sandbox import SnapshotData
from codeact_harness.tools import CallIds


@dataclass
class State:
    """A sandbox's state at one moment. In ReAct it is empty."""

    snapshot: SnapshotData | None = None
    notes: Sequence[str] = ()
    """What the model has yet to be told of it."""
    missing: dict[str, str] = field(default_factory=dict)
    """Each thing that could not be saved, and why."""


@dataclass(eq=False)
class Memory:
    history: History
    shared: SharedSandbox | None = None
    ids: CallIds = field(default_factory=CallIds)
    run: Run | None = None
    """The one that is under way."""

    def begin_call(self, run: Run) -> None:
        run.add_earlier_calls = self.history.begin
        run.sandbox = self.shared
        run.toolbox.ids = self.ids
        self.run = run

    def end_call(
        self, ending: str, failure: BaseException | None, tool_calls: Sequence[str]
    ) -> bool:
        """Return whether the call's inputs are kept. `tool_calls` are notes on its last turn's."""
        assert self.run
        kept = self.history.end(self.run.log.id, ending, failure, tool_calls)
        self.leave(keeps_inputs=kept.inputs, has_read_notes=kept.request)
        return kept.inputs

    def leave(self, *, keeps_inputs: bool, has_read_notes: bool) -> None:
        self.run = None
        if self.shared:
            self.shared.detach(keeps_inputs=keeps_inputs, has_read_notes=has_read_notes)

    async def latest_state(self, scope: CancelScope) -> State:
        if self.shared is None:
            return State()
        snapshot, missing = await self.shared.latest_state(scope)
        self.forget_lost_inputs()
        return State(snapshot, self.shared.pending_notes, missing)

    def forget_lost_inputs(self) -> None:
        if self.shared:
            self.history.forget_inputs(self.shared.take_lost_inputs(self.history.given))
