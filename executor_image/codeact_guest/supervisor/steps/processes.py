"""Starts, signals and reaps everything that runs below the supervisor."""

import contextlib
import fcntl
import gc
import io
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping

from codeact_guest import launcher
from codeact_guest.control import (
    CONTROL_DESCRIPTOR,
    JOURNAL_DESCRIPTOR,
    LINK_DESCRIPTOR,
    mark_of,
    set_oom_score,
)
from codeact_guest.files import journal
from codeact_guest.linux import memfd, procfs, seccomp
from codeact_guest.linux.confinement import oom_kills
from codeact_guest.supervisor.steps import memory_fence
from codeact_guest.supervisor.steps.checkpoint import Checkpoint
from codeact_guest.supervisor.steps.oom_scores import Ranking
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.plain import Died, Exit, Losses

_EVERYONE = -1  # from PID 1, every other process in the guest
_DYING_TIME = 2
_MAX_LATE_PROCESSES = 16
_CLOCK_TICK = 0.011  # a file's times lag by up to this


class Processes:
    """There is at most one worker. Killing a step spares the checkpoint, and all programs.

    Args:
        reseed: Given if we are a fork of a warm parent, and so can fork in turn. It keeps a fork
            from drawing our random numbers.
    """

    def __init__(self, memory: int, reseed: Callable[[], None] | None = None) -> None:
        self.reseed = reseed
        self.worker: int | None = None
        self.link = socket.socket(socket.AF_UNIX)
        # The pipes outlive any one worker, so what it printed last is never lost.
        stdout, self._stdout = os.pipe()
        stderr, self._stderr = os.pipe()
        self.output_pipes = stdout, stderr
        self.child_ended, wake = os.pipe()
        for descriptor in (stdout, stderr, self.child_ended, wake):
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.checkpoint = Checkpoint()
        self.spared = {1}
        self.launcher: int | None = None
        self.has_launched = False
        self._earlier: set[int] = set()
        self._loadavg = os.open("/proc/loadavg", os.O_RDONLY)
        self._last_pid = -1
        self._oom_kills = 0
        self._killed = self._starved = False
        self._ranking = Ranking(memory)
        self._journal = io.FileIO(memfd.create("journal"), "a+")
        fcntl.fcntl(self._journal, fcntl.F_SETFL, os.O_APPEND)
        self.journal = journal.Journal(self._journal)
        self._lacks_threads = False
        self._kills_since = 0

    def start_worker(self, forked: Callable[[int], object] | None = None) -> None:
        """A new interpreter, or a fork of this one that calls `forked` with its OOM score.

        A fork has all that we have, so it is only for before any thread or step.
        """
        self.link.close()
        self.link, theirs = socket.socketpair()
        with theirs, open(os.devnull, "rb", 0) as nothing:
            for end in (self.link, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CHUNK_SIZE)
            descriptors = {
                0: nothing.fileno(),
                1: self._stdout,
                2: self._stderr,
                LINK_DESCRIPTOR: theirs.fileno(),
                CONTROL_DESCRIPTOR: self.checkpoint.workers_end.fileno(),
                JOURNAL_DESCRIPTOR: self._journal.fileno(),
            }
            score = self._ranking.step_score
            self.worker = (
                fork(descriptors, lambda: forked(score)) if forked else _spawn(descriptors, score)
            )
        self._killed = self._starved = self._lacks_threads = False
        self.checkpoint.step = 0
        self._kills_since = 0
        self.remember()

    def dismiss_worker(self) -> None:
        """End it, and all that it has started but its checkpoint."""
        self.worker = None
        self.kill(lambda: self._others(set()), reap=True)

    def last_pid(self) -> int:
        """That of the newest process or thread. Under gVisor, 0."""
        return int(os.pread(self._loadavg, 256, 0).split()[-1])

    def remember(self) -> None:
        """Note what exists between steps, to tell later what a step is to blame for."""
        last_pid = self.last_pid()
        # Most steps start no process, and then there is nothing new to learn.
        if last_pid != self._last_pid or last_pid == 0 or len(self._earlier - self.spared) > 1:
            self._last_pid = last_pid
            self._earlier = procfs.process_ids()
            self._oom_kills = oom_kills()

    def interrupt_step(self, *, note_files: bool) -> None:
        """With `note_files`, all stand still while we see what they are writing."""
        with _standing_still() if note_files else contextlib.nullcontext():
            if note_files:
                for pid in self._others(set()):
                    for found in procfs.files_being_written(pid):
                        self.journal.add(journal.OPEN_AT_STOP, journal.inode_of(found))
                self.journal.add(journal.STOPPED, 0, time.time_ns())
                time.sleep(_CLOCK_TICK)
            for pid in self._started_by_step() | {self.worker or 1}:
                send_signal(pid, signal.SIGINT)

    def is_hung(self, *, ignores_interrupt: bool) -> bool:
        """Whether a late step waits for threads that a roll-back took. So would its checkpoint."""
        if not (self._lacks_threads and self.worker):
            return False
        if not ignores_interrupt:
            return procfs.waits_for_itself(self.worker)
        self._kills_since += 1  # some libraries wait by spinning
        return procfs.is_asleep(self.worker) or self._kills_since > 1

    def kill_started_by_step(self) -> None:
        self.kill(self._started_by_step)
        self.checkpoint.allow_checkpoint()

    def kill_excess_processes(self) -> None:
        """Past the deadline: a crowd would starve gRPC, which must deliver the host's Stop."""
        started = self._started_by_step()
        if len(started) > _MAX_LATE_PROCESSES:
            for pid in started:
                send_signal(pid, signal.SIGKILL)

    def end_worker(self) -> None:
        """End a worker that has hung up. If it is already dying, its own cause stands."""
        if self.worker:
            send_signal(self.worker, signal.SIGKILL)

    def kill_step(self, *, out_of_memory: bool = False) -> None:
        """End the worker and its group. `reap` then deals with whatever has left that."""
        self._killed = True
        self._starved = out_of_memory
        if self.worker:
            send_signal(-os.getpgid(self.worker), signal.SIGKILL)

    def rank_checkpoint(self, *, again: bool = False) -> bool:
        """Return whether it was found to be costly."""
        checkpoint = self.checkpoint
        if not (self.worker and checkpoint.pid):
            return False
        if checkpoint.is_ranked and not again and not self._ranking.is_stale():
            return False
        checkpoint.is_ranked = True
        return self._ranking.rank(
            self.worker, checkpoint.pid, time.monotonic() - checkpoint.made_at
        )

    @property
    def has_lost_copy(self) -> bool:
        """Whether the worker has the only copy of a state that has had a checkpoint."""
        return self.checkpoint.step > 0 and self.checkpoint.pid is None

    def subprocesses_of_step(self) -> set[int]:
        return self._started_by_step() - {self.worker}

    def shield_copy(self) -> None:
        """Between steps it costs nothing, so a program that fills the memory must go first."""
        if self.checkpoint.pid:
            set_oom_score(self.checkpoint.pid, self._ranking.own_score)
            self.checkpoint.is_ranked = False

    def launched(self, table: Mapping[int, procfs.Process]) -> set[int]:
        """The programs, and all that they have started."""
        marked = set(filter(mark_of, table)) - {self.launcher}
        return marked | procfs.descendants(table, filter(None, [self.launcher]))

    def possible_writers(self) -> set[int]:
        return procfs.process_ids() - self.spared - {self.checkpoint.pid, *self.checkpoint.dying}

    def relieve_memory(self) -> None:
        """Choose as the kernel would have: a costly checkpoint first, and else the step."""
        with _standing_still():
            self.checkpoint.read_reports()
            if self.rank_checkpoint(again=True):
                self.checkpoint.drop()
            if not self.checkpoint.dying:
                self.kill_step(out_of_memory=True)
            self._await_dying()

    def drop_copy(self) -> None:
        with _standing_still():
            self.checkpoint.drop()
            self._await_dying()

    def _await_dying(self) -> None:
        """The step must stand still meanwhile, or it could fill the memory before that is freed."""
        give_up = time.monotonic() + _DYING_TIME
        while not all(map(procfs.is_zombie, self.checkpoint.dying)) and time.monotonic() < give_up:
            time.sleep(0.001)
        self.checkpoint.dying.clear()

    def reap(self) -> Died | None:
        """If the worker ended, end all but its checkpoint. Return how it ended."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.child_ended, 4096)
        self.checkpoint.read_reports()
        code = self._collect()
        if code is None:
            return None
        self.dismiss_worker()
        if code >= 0:
            return Died(cause=f"exited with status {code}", exit=Exit(code))
        out_of_memory = code == -signal.SIGKILL and not self._killed
        name = {number.value: number.name for number in signal.Signals}.get(-code, -code)
        out_of_memory = self._starved or (out_of_memory and oom_kills() > self._oom_kills)
        return Died(out_of_memory=out_of_memory, cause=f"was killed by {name}")

    def promote_copy(self) -> tuple[int, Losses | None]:
        """Make the checkpoint the worker. Return its step, or 0 if there is none."""
        if self.checkpoint.pid:
            set_oom_score(self.checkpoint.pid, self._ranking.step_score)
            memory_fence.lift(self.checkpoint.pid)
        step = self.checkpoint.step
        woken = self.checkpoint.wake()
        if woken is None:
            return 0, None
        self.link.close()
        self.worker, self.link, losses = woken
        self._killed = self._starved = False
        self._lacks_threads = bool(losses.threads)
        self._last_pid = -1
        self.remember()
        return step, losses

    def _collect(self) -> int | None:
        """Reap our children. Return the worker's exit code if it was among them."""
        code = None
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    break
                if self.worker and pid in (self.checkpoint.pid, *self.checkpoint.dying):
                    set_oom_score(self.worker, self._ranking.step_score)
                self.checkpoint.dying.discard(pid)
                if pid == self.worker:
                    code = os.waitstatus_to_exitcode(status)
                elif pid == self.checkpoint.pid:
                    self.checkpoint.forget()
        return code

    def kill(self, victims: Callable[[], set[int]], *, reap: bool = False) -> None:
        give_up = time.monotonic() + _DYING_TIME
        with _standing_still():  # or they could fork faster than we can list them
            while (
                running := {p for p in victims() if reap or not procfs.is_zombie(p)}
            ) and time.monotonic() < give_up:
                for pid in running:
                    send_signal(pid, signal.SIGKILL)
                time.sleep(0.0001 * len(running) + 0.001)
                if reap:
                    self._collect()

    def _started_by_step(self) -> set[int]:
        return self._others(self._earlier)

    def _others(self, spared: set[int]) -> set[int]:
        self.checkpoint.read_reports()
        others = procfs.process_ids() - spared - self.spared - {self.checkpoint.pid, self.launcher}
        if not self.has_launched:
            return others
        table = procfs.processes()
        return (others & table.keys()) - self.launched(table)


def _spawn(descriptors: dict[int, int], oom_score: int) -> int:
    arguments = sys.executable, "-u", "-m", "codeact_guest.worker", str(oom_score)
    return launcher.spawn(list(map(os.fsencode, arguments)), dict(os.environb), descriptors)


def fork(descriptors: Mapping[int, int], work: Callable[[], object]) -> int:
    """The child never returns, so our objects there never close what has their numbers by then."""
    if child := os.fork():
        return child
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        above = max(descriptors) + 1
        out_of_the_way = [fcntl.fcntl(ours, fcntl.F_DUPFD, above) for ours in descriptors.values()]
        for theirs, ours in zip(descriptors, out_of_the_way, strict=True):
            os.dup2(ours, theirs)
        os.closerange(above, os.sysconf("SC_OPEN_MAX"))
        seccomp.stop_hiding()
        gc.freeze()  # nor does a search for the steps' files find them
        work()
    finally:
        os._exit(1)


@contextlib.contextmanager
def _standing_still() -> Iterator[None]:
    send_signal(_EVERYONE, signal.SIGSTOP)
    try:
        yield
    finally:
        send_signal(_EVERYONE, signal.SIGCONT)


def send_signal(pid: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
