"""One program: its output, what it has used, and whether it must be stopped."""

import os
import time
from collections.abc import Mapping

from codeact_guest import journal
from codeact_guest.capture import Capture
from codeact_guest.supervisor import confinement, procfs
from codeact_guest.supervisor.feed import Feed
from codeact_guest.supervisor.programs.launching import Report
from codeact_proto.v1.plain import ProgramExit, StartProgram

# Memory can grow by a gigabyte a second.
_LOOK_EVERY, _LOOK_AT_MEMORY_EVERY = 0.05, 0.01
# A file's times lag by up to this.
_CLOCK_TICK_NS = 11_000_000

Processes = Mapping[int, procfs.Process]


class Program:
    """Its tree is its session, and what descends from that without having detached."""

    def __init__(self, request: StartProgram) -> None:
        self.number = request.program
        self._cpu_limit, self._memory_limit = request.cpu_time_us / 1e6, request.memory
        self.captures = [Capture(request.max_output, is_stderr=bool(n)) for n in range(2)]
        self.pipes: dict[int, Capture] = {}
        self.feed: Feed | None = None
        self.pid = 0
        self.exit = ProgramExit()
        self.status: int | None = None
        self.killed_at: float | None = None
        self.deadline = time.monotonic() + request.timeout_ms / 1000
        self.interval = _LOOK_AT_MEMORY_EVERY if request.memory else _LOOK_EVERY
        self.next_look = time.monotonic() + self.interval
        self.members: set[int] = set()
        self._oom_kills = confinement.oom_kills()
        self._cpu_time = self._reaped_time = 0.0
        self._peak = self._last_total = 0
        self._open_files: set[int] = set()
        self._files_seen_at = time.time_ns() - _CLOCK_TICK_NS

    def tree(self, processes: Processes) -> set[int]:
        if not self.pid:
            return set()
        session = {pid for pid, one in processes.items() if one.session == self.pid}

        def is_attached(pid: int) -> bool:
            parent = processes[processes[pid].parent]
            return processes[pid].session == parent.session or procfs.writes_to_pipe(pid)

        return procfs.descendants(processes, session, is_attached) | session

    def reaped(self, report: Report) -> None:
        """The launcher has reaped some process, which may be one of ours."""
        if self.pid and (self.pid == report.detail or report.subject in {self.pid, *self.members}):
            self._reaped_time += report.cpu_time
            self._peak = max(self._peak, report.peak_memory)
        if self.pid == report.subject:
            self.status = report.status
            if report.time > self.deadline and self.killed_at is None:
                self.exit = self.exit._replace(timed_out=True)

    def measure(self, processes: Processes) -> None:
        self.members = self.tree(processes)
        members = [processes[pid] for pid in self.members]
        running = sum(one.cpu_time for one in members)
        self._cpu_time = max(self._cpu_time, self._reaped_time + running)
        sizes = [one.memory for one in members]
        if (total := sum(sizes)) > self._peak and len(sizes) > 1:
            total = sum(procfs.own_share(pid) or processes[pid].memory for pid in self.members)
        # It must be seen twice, since a child has all its parent's memory until it has exec'd.
        self._peak = max(self._peak, *sizes, min(total, self._last_total))
        self._last_total = total

    @property
    def is_over_a_limit(self) -> bool:
        return 0 < self._cpu_limit < self._cpu_time or 0 < self._memory_limit < self._peak

    def look_at_files(self) -> set[int]:
        """Return those that it has open for writing."""
        self._files_seen_at = time.time_ns() - _CLOCK_TICK_NS * (self.killed_at is None)
        self._open_files = {
            journal.inode_of(found)
            for pid in self.members
            for found in procfs.files_being_written(pid)
        }
        return self._open_files

    def note_unfinished_files(self, notes: journal.Journal) -> None:
        for inode in self._open_files:
            notes.add(journal.CUT_SHORT, inode)
        if self.killed_at is None:
            notes.add(journal.UNWATCHED, self._files_seen_at, time.time_ns())

    def outcome(self) -> ProgramExit:
        code = -9 if self.status is None else os.waitstatus_to_exitcode(self.status)
        saw_oom_kill = confinement.oom_kills() > self._oom_kills
        # A shell gives 137 for a child that was killed.
        was_victim = saw_oom_kill and code in (-9, 137) and self.killed_at is None
        return self.exit._replace(
            code=max(code, 0),
            signal=max(-code, 0),
            cpu_time_us=round(self._cpu_time * 1e6),
            peak_memory=self._peak,
            out_of_memory=self.exit.out_of_memory or was_victim,
            saw_oom_kill=saw_oom_kill,
        )
