"""What the host knows of the work that a sandbox has done, over all of its guests."""

from collections.abc import Sequence
from typing import Any

from codeact_harness.notes import Notes
from codeact_harness.sandbox.losses import StateNotes
from codeact_harness.sandbox.snapshots.data import SnapshotData
from codeact_harness.sandbox.snapshots.restore import Restoration
from codeact_harness.sandbox.steps.inputs import Inputs
from codeact_harness.tools.finished_calls import Record
from codeact_harness.tools.toolbox import Toolbox


class Work:
    """Its steps, its inputs, its last snapshot, and the notes that wait for a result."""

    def __init__(self, inputs: Inputs, toolbox: Toolbox, hints: Sequence[Any]) -> None:
        self.last_step = 0
        self.inputs = inputs
        self.finished_calls: list[Record] = []
        """What the tool calls of the last failed step returned."""
        self.notes = Notes()
        self.state_notes = StateNotes(self.notes)
        self.snapshot: SnapshotData | None = None
        """The last one, to go on from when a guest is lost. Only a sandbox that can park has it."""
        self.version = 0
        """It rises with each step, program or upload."""
        self.last_callers_change = 0
        """The version after the last change that was not an agent's."""
        self.start_overs = 0
        """How often the state was replaced by an unrelated one, which lacks earlier inputs."""
        self.deaths = 0
        self.hints = hints
        """Type hints whose classes a restored value may regain, beside those of the tools."""
        self._saved_version = 0
        self._toolbox = toolbox

    @property
    def has_unsaved_changes(self) -> bool:
        return self.version != self._saved_version

    @property
    def has_unsaved_changes_of_caller(self) -> bool:
        return self.last_callers_change > self._saved_version

    def note_change(self, *, by_agent: bool = False) -> None:
        self.version += 1
        if not by_agent:
            self.last_callers_change = self.version

    def note_death(self, restored_step: int) -> None:
        """An interpreter has died, and its successor has the state of that step, or none."""
        self.deaths += 1
        self.inputs.roll_back(restored_step)

    def set_snapshot(self, snapshot: SnapshotData | None, version: int) -> None:
        """`snapshot` has the state as it was at `version`."""
        self.snapshot = snapshot
        self._saved_version = version

    def roll_back(self) -> Restoration | None:
        """Forget the changes since the last snapshot, and return that for the next guest."""
        self._saved_version = self.version
        self.inputs.roll_back(self.snapshot.about.step if self.snapshot else 0)
        return self.restoration_of(self.snapshot) if self.snapshot else None

    def restoration_of(self, snapshot: SnapshotData) -> Restoration:
        """Steps count on from the snapshot's last, so that a traceback names one step only."""
        self.last_step = max(self.last_step, snapshot.about.step, 1)
        if snapshot.kept is not self.inputs.kept:
            self.inputs.kept.append(snapshot.kept)
        hints = self.hints
        tools = self._toolbox.tools
        return Restoration(snapshot, self.last_step, lambda: [*hints, *tools.hints])
