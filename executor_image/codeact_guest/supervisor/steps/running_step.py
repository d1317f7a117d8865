"""The step that the worker is running, and how it is stopped."""

import time

from codeact_guest.supervisor.steps.processes import Processes

# The host's clock for a step starts before ours.
_STOP_SLACK = 0.1


class RunningStep:
    """A `SnapshotTask` is watched and stopped as a step is, so it may be one of those."""

    def __init__(self, number: int, timeout_ms: int, processes: Processes) -> None:
        self.number = number
        self.is_stopped = False
        self.is_killed = False
        self.is_hung = False
        """It waits for threads that a roll-back took, and so would its checkpoint."""
        self._processes = processes
        self.set_deadline(timeout_ms)

    def set_deadline(self, remaining_ms: int) -> None:
        self._deadline = time.monotonic() + remaining_ms / 1000

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def stop(self, *, kill: bool, note_files: bool) -> None:
        """The host repeats its request. With `note_files`, we first see what is being written."""
        is_first = not self.is_stopped
        self.is_stopped = True
        is_due = time.monotonic() > self._deadline - _STOP_SLACK
        if (kill or is_due) and not self.is_hung:
            self.is_hung = self._processes.is_hung(ignores_interrupt=kill)
        if is_first or not kill:
            self._processes.interrupt_step(note_files=is_first and note_files)
        if kill or self.is_hung:
            self.is_killed = True
            self._processes.kill_step()
