"""A program that has the guest to itself, and so can be measured as the whole guest is.

A process can detach, or have Linux forget its children, or keep its data in a file. None of that
escapes the guest's cgroup.
"""

import contextlib
import os
import time

from codeact_guest.linux import confinement, procfs
from codeact_guest.supervisor.programs.launching import Launcher
from codeact_guest.supervisor.programs.program import Processes, Program
from codeact_guest.supervisor.programs.scratch import Scratch
from codeact_guest.supervisor.steps import processes as steps
from codeact_proto.v1 import plain
from codeact_proto.v1.plain import Confinement, Input, ProgramExit, StartProgram

# Of the guest's memory, so much may have gone to the supervisor's buffers and a new launcher.
_OUR_GROWTH = 8 << 20
# A look that comes later than this many intervals says little about the time in between.
_MOST_INTERVALS = 2
# Most cases are over by then.
_FIRST_LOOK = 0.03


class Trials:
    """What the trials of one guest share."""

    def __init__(self, processes: steps.Processes, found: Confinement) -> None:
        self.processes = processes
        self._found = found
        self._scratch: Scratch | None = None
        self._own_memory = 0

    def new(self, request: StartProgram) -> "Trial":
        return Trial(request, self)

    def prepare(self, trial: plain.Trial, folder: bytes) -> None:
        if self._scratch:
            self._scratch.restore()
            return
        if trial.file_name:
            with open(f"{os.fsdecode(folder)}/{trial.file_name}", "xb") as file:
                file.write(trial.source)
        if not trial.builds:
            mounts = (mount.path for mount in self._found.writable_mounts)
            self._scratch = Scratch(filter(os.path.isdir, mounts))
        self._own_memory = confinement.taken_memory(self._found) + _OUR_GROWTH

    def used_memory(self) -> int:
        return confinement.taken_memory(self._found) - self._own_memory

    def may_use_more_than(self, size: int) -> bool:
        """It is much quicker than `used_memory`."""
        return self._found.gvisor or confinement.used_memory() > size

    def used_time(self, launcher: int) -> float:
        """The guest's processor time, less that of our own processes. Raise OSError if one died."""
        ours = sum(map(procfs.exact_cpu_time, {*self.processes.spared, launcher}))
        return confinement.cpu_time() - ours


class Trial(Program):
    """Its tree is every process but our own."""

    def __init__(self, request: StartProgram, trials: Trials) -> None:
        super().__init__(request)
        assert request.trial
        self._terms = request.trial
        self._trials = trials
        self._time_before = 0.0
        self._idle_time = 0.0
        self._looked_at = time.monotonic()
        self._unanswered_lines = 0
        self._has_new_input = False
        self.can_be_heard_late = not self._terms.converses
        self.next_look = time.monotonic() + _FIRST_LOOK

    def begin(self, launcher: Launcher, mark: int) -> None:
        self._time_before = self._trials.used_time(launcher.pid)
        super().begin(launcher, mark)

    def take_input(self, message: Input) -> None:
        if self._terms.converses:
            self._unanswered_lines += message.data.count(b"\n")
            self._has_new_input = True
        super().take_input(message)

    def take_output(self, pipe: int, data: bytes) -> None:
        if self._terms.converses and self.pipes[pipe] is self.captures[0]:
            self._unanswered_lines -= data.count(b"\n")
        super().take_output(pipe, data)

    @property
    def has_urgent_output(self) -> bool:
        return self._terms.converses or super().has_urgent_output

    def tree(self, processes: Processes) -> set[int]:
        if not self.launcher:
            return set()
        return processes.keys() - self._trials.processes.spared - {self.launcher.pid}

    def look(self, processes: Processes) -> None:
        self.measure(processes)
        self._measure_guests_memory()
        now = time.monotonic()
        if self._is_idle(processes):
            self._idle_time += min(now - self._looked_at, _MOST_INTERVALS * self.interval)
        self._looked_at = now
        self._has_new_input = False

    def end(self) -> Processes:
        if self._trials.may_use_more_than(self._memory_limit):
            self._measure_guests_memory()
        if self._may_have_left_processes():
            self._trials.processes.kill(self._survivors)
        self._measure_guests_time()
        return {}

    def measure(self, processes: Processes) -> None:
        self.members = self.tree(processes)
        self._measure_guests_time()
        if not self.pid:  # It may still be a copy of the launcher.
            return
        members = [processes[pid] for pid in self.members]
        running = sum(one.cpu_time for one in members)
        self._cpu_time = max(self._cpu_time, self._reaped_time + running)
        self._peak = max([self._peak, *(self._own_peak(one.memory) for one in members)])

    @property
    def is_over_a_limit(self) -> bool:
        floods = any(one.written > self.request.max_output for one in self.captures)
        return super().is_over_a_limit or self._has_idled or (floods and not self._terms.builds)

    def outcome(self) -> ProgramExit:
        return super().outcome()._replace(idled=self._has_idled)

    def _own_peak(self, reported: int) -> int:
        assert self.launcher
        if self._terms.as_script and self.launcher.runs_scripts:
            return reported - self.launcher.inherited_memory
        return super()._own_peak(reported)

    def _may_have_left_processes(self) -> bool:
        return self.status is None or self._trials.processes.last_pid() != self.pid

    def _survivors(self) -> set[int]:
        self.measure(procfs.processes())
        return self.members

    def _measure_guests_time(self) -> None:
        if self.launcher:
            with contextlib.suppress(OSError):
                used = self._trials.used_time(self.launcher.pid) - self._time_before
                self._cpu_time = max(self._cpu_time, used)

    def _measure_guests_memory(self) -> None:
        if self.launcher:
            self._peak = max(self._peak, self._trials.used_memory() - self.request.input_size)

    @property
    def _has_idled(self) -> bool:
        return 0 < self._terms.idle_ms / 1000 < self._idle_time

    def _is_idle(self, processes: Processes) -> bool:
        """A wait for a processor, for the disk or for the host is not of its own making."""
        if not self.launcher:
            return False
        if self._has_new_input:  # That, or its answer, may still be in our own hands.
            return False
        if self.feed and self.feed.waits_for_host and self._unanswered_lines <= 0:
            return False
        # The parent of a vfork looks as if it waited for the disk.
        parents = {processes[pid].parent for pid in self.members}
        if any(processes[pid].is_uninterruptible for pid in self.members - parents):
            return False
        return not any(map(procfs.wants_processor, {*self.members, self.launcher.pid}))
