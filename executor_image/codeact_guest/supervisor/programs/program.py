"""One program: its output, what it has used, and whether it must be stopped."""

import os
import signal
import time
from collections.abc import Mapping

from codeact_guest.capture import Capture
from codeact_guest.control import mark_of
from codeact_guest.files import journal
from codeact_guest.launcher import Report
from codeact_guest.linux import confinement, procfs
from codeact_guest.supervisor.programs.input_file import InputFile
from codeact_guest.supervisor.programs.launching import Launcher
from codeact_guest.supervisor.services.feed import Feed
from codeact_guest.supervisor.steps.processes import send_signal
from codeact_proto import CHUNK_SIZE, OUTPUT_WINDOW
from codeact_proto.v1.plain import Input, ProgramExit, StartProgram

# Memory can grow by a gigabyte a second.
_LOOK_EVERY = 0.05
_LOOK_AT_MEMORY_EVERY = 0.01
_LOOK_AT_BACKGROUND_EVERY = 1
_UNLIMITED = 1 << 62
# A file's times lag by up to this.
_CLOCK_TICK_NS = 11_000_000
_DYING_TIME = 2
# Linux counts a process's pages in batches.
_COUNTING_ERROR = 2 << 20

Processes = Mapping[int, procfs.Process]


class Program:
    """Its tree is its session, and what descends from that without having detached.

    What has detached still counts towards its limits, and is killed for passing one.
    """

    can_be_heard_late = False
    """Nobody waits for its output, and all that it starts ends with it. Its pipes can then stay
    unwatched until the first look, which most never reach."""

    def __init__(self, request: StartProgram) -> None:
        self.request = request
        self.number = request.program
        self._cpu_limit = request.cpu_time_us / 1e6
        self._memory_limit = request.memory
        max_output = _UNLIMITED if request.streams_output else request.max_output
        self.captures = [Capture(max_output, is_stderr=bool(n)) for n in range(2)]
        self.uncredited = 0
        self.pipes: dict[int, Capture] = {}
        self.pipe_inodes: set[int] = set()
        self.feed: Feed | None = None
        self.input_file: InputFile | None = None
        self.launcher: Launcher | None = None
        """Set once it has been asked to start this program."""
        self.mark = 0
        self.pid = 0
        self.exit = ProgramExit()
        self.status: int | None = None
        self.killed_at: float | None = None
        self.deadline = time.monotonic() + request.timeout_ms / 1000
        self.interval = _interval_for(request)
        self.next_look = time.monotonic() + self.interval
        self.members: set[int] = set()
        self._oom_kills = confinement.oom_kills()
        self._cpu_time = self._reaped_time = 0.0
        self._peak = 0
        self._sizes = dict[int, int]()
        self._open_files: set[int] = set()
        self._started_at = self._files_seen_at = time.time_ns() - _CLOCK_TICK_NS

    def begin(self, launcher: Launcher, mark: int) -> None:
        self.launcher = launcher
        self.mark = mark

    def take_input(self, message: Input) -> None:
        if self.feed:
            self.feed.deliver(message)
        elif self.input_file:
            self.input_file.deliver(message)

    def take_output(self, pipe: int, data: bytes) -> None:
        self.pipes[pipe].write(data)
        if self.request.streams_output:
            self.uncredited += len(data)

    @property
    def is_held_up(self) -> bool:
        """By the host, which has yet to consume its output."""
        return self.uncredited >= OUTPUT_WINDOW

    @property
    def has_urgent_output(self) -> bool:
        is_much = any(len(capture.unsent) >= CHUNK_SIZE // 2 for capture in self.captures)
        return is_much or self.is_held_up

    def close_input(self) -> None:
        if self.feed:
            self.feed.close()
        if self.input_file:
            self.input_file.close()

    def tree(self, processes: Processes) -> set[int]:
        if not self.pid:
            return set()
        roots = {
            pid
            for pid, one in processes.items()
            if one.session == self.pid
            or (one.session == pid and procfs.stdout_pipe(pid) in self.pipe_inodes)
        }

        def is_attached(pid: int) -> bool:
            parent = processes[processes[pid].parent]
            return processes[pid].session == parent.session or bool(procfs.stdout_pipe(pid))

        tree = procfs.descendants(processes, roots, is_attached) | roots
        return tree | self._marked(processes) if self.is_over_a_limit else tree

    def _marked(self, processes: Processes) -> set[int]:
        if not self.launcher:
            return set()
        return {pid for pid in processes if mark_of(pid) == self.mark} - {self.launcher.pid}

    def freeze(self) -> None:
        """Stop its whole tree, or that could fork faster than we can list it."""
        if self.pid:
            send_signal(-self.pid, signal.SIGSTOP)
        stopped = set[int]()
        give_up = time.monotonic() + _DYING_TIME
        while (more := self.tree(procfs.processes()) - stopped) and time.monotonic() < give_up:
            for pid in more:
                send_signal(pid, signal.SIGSTOP)
            stopped |= more

    def kill(self) -> None:
        """Return when its tree, as `measure` found it frozen, is dead."""
        for pid in self.members:
            send_signal(pid, signal.SIGKILL)
        give_up = time.monotonic() + _DYING_TIME
        while not all(map(procfs.is_zombie, self.members)) and time.monotonic() < give_up:
            time.sleep(0.001)

    def reaped(self, report: Report) -> None:
        """The launcher has reaped some process, which may be one of ours."""
        is_of_tree = self.pid == report.detail or report.subject in {self.pid, *self.members}
        if self.pid and (is_of_tree or report.mark == self.mark):
            self._reaped_time += report.cpu_time
            self._peak = max(self._peak, self._own_peak(report.peak_memory))
        if self.pid == report.subject:
            self.status = report.status
            if report.time > self.deadline and self.killed_at is None:
                self.exit = self.exit._replace(timed_out=True)

    def _own_peak(self, reported: int) -> int:
        """A peak that may be only the launcher's does not pass the limit."""
        assert self.launcher
        is_over = 0 < self._memory_limit < reported
        if is_over and reported <= self.launcher.peak_memory + _COUNTING_ERROR:
            return self._memory_limit
        return reported

    def look(self, processes: Processes) -> None:
        """It is called every `interval`, or less often on a busy machine."""
        self.measure(processes)

    def end(self) -> Processes:
        """Take its last measure, and return the processes that the guest has then."""
        processes = procfs.processes()
        self.measure(processes)
        return processes

    def measure(self, processes: Processes) -> None:
        self.members = self.tree(processes)
        counted = self.members | self._marked(processes) if self.pid else set()
        members = [processes[pid] for pid in counted]
        running = sum(one.cpu_time for one in members)
        self._cpu_time = max(self._cpu_time, self._reaped_time + running)
        self._peak = max([self._peak, *(one.memory for one in members)])
        # Until it has exec'd, a child of vfork shows all its parent's memory, while that waits. So
        # a process counts only as far as two looks agree.
        sizes = {pid: processes[pid].memory for pid in counted if not _borrows(pid, processes)}
        if len(sizes) > 1 and sum(sizes.values()) > self._peak:
            sizes = {pid: procfs.own_share(pid) or size for pid, size in sizes.items()}
            total = sum(min(size, self._sizes.get(pid, 0)) for pid, size in sizes.items())
            self._peak = max(self._peak, total)
            self._sizes = sizes

    @property
    def is_over_a_limit(self) -> bool:
        return 0 < self._cpu_limit < self._cpu_time or 0 < self._memory_limit < self._peak

    def look_at_files(self) -> None:
        seen_at = time.time_ns() - _CLOCK_TICK_NS
        open_files = files_being_written(self.members)
        if procfs.is_dying(self.pid):  # Its death closes them, finished or not.
            self._open_files |= open_files
        else:
            self._open_files = open_files
            self._files_seen_at = seen_at

    def files_in_use(self, processes: Processes) -> set[int]:
        """If it has just died, those of the last look may be unfinished."""
        is_alive = self.pid in processes and not processes[self.pid].is_zombie
        return files_being_written(self.tree(processes)) if is_alive else self._open_files

    def note_files(self, notes: journal.Journal, *, was_cut_short: bool) -> None:
        if not was_cut_short:
            notes.add(journal.EXITED, self._started_at, time.time_ns())
            return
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


def _interval_for(request: StartProgram) -> float:
    if request.memory:
        return _LOOK_AT_MEMORY_EVERY
    if request.in_background and not request.cpu_time_us:
        return _LOOK_AT_BACKGROUND_EVERY
    return _LOOK_EVERY


def _borrows(pid: int, processes: Processes) -> bool:
    parent = processes.get(processes[pid].parent)
    return bool(parent and parent.is_uninterruptible and parent.memory == processes[pid].memory)


def files_being_written(pids: set[int]) -> set[int]:
    return {journal.inode_of(found) for pid in pids for found in procfs.files_being_written(pid)}
