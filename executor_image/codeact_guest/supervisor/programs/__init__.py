"""Runs programs beside the worker. The router calls all of this with its lock held."""

import contextlib
import errno
import functools
import os
import select
import signal
import time
from collections.abc import Callable, Iterator, Mapping

from codeact_guest import launcher
from codeact_guest.control import MARKS, set_oom_score
from codeact_guest.launcher import Launch, Report
from codeact_guest.linux import confinement, procfs
from codeact_guest.replies import errno_name
from codeact_guest.supervisor.programs.input_file import InputFile
from codeact_guest.supervisor.programs.launching import Launcher
from codeact_guest.supervisor.programs.pipes import Pipes
from codeact_guest.supervisor.programs.program import Program, files_being_written
from codeact_guest.supervisor.programs.trial import Trials
from codeact_guest.supervisor.services.feed import Feed
from codeact_guest.supervisor.steps.processes import Processes, send_signal
from codeact_proto import CHUNK_SIZE
from codeact_proto.v1.plain import (
    Confinement,
    GuestMessage,
    Input,
    OutputCredit,
    ProgramEvent,
    StartProgram,
    Trial,
)

_SHELL = b"/bin/bash" if os.path.exists("/bin/bash") else b"/bin/sh"
# The supervisor's threads, the worker, its checkpoint and the launcher.
_OWN_TASKS = 16
_REPORT_TIMEOUT = 0.5
# Looking may take this share of the time.
_LOOKING = 0.1
_OUTPUT_DELAY = 0.01


class Programs:
    """Each `StartProgram` gets exactly one `exit`, after all of its output."""

    def __init__(
        self,
        events: select.epoll,
        processes: Processes,
        post: Callable[[GuestMessage], None],
        found: Confinement,
        *,
        variables: Callable[[], list[str]],
        max_processes: int,
        writes_back: bool,
    ) -> None:
        self.running: dict[int, Program] = {}
        self._events = events
        self._processes = processes
        self._post = post
        self._variables = variables
        self._writes_back = writes_back
        self._crowd = (max_processes - _OWN_TASKS) // 2
        self._own_score = confinement.oom_score()
        self._found = found
        self._trials = Trials(processes, found)
        self._marks = iter(MARKS)
        self._launcher: Launcher | None = None
        self._pipes = Pipes(events)
        self._flush_at: float | None = None
        self._has_leftovers = False
        self._unstarted: StartProgram | None = None

    def start(self, request: StartProgram) -> None:
        self._take_reports()  # the launcher may just have ended
        program = self._trials.new(request) if request.trial else Program(request)
        self.running[request.program] = program
        if self._has_leftovers:
            self._settle_leftovers(program, procfs.processes())
        with self._starting(program):
            if request.trial:
                self._trials.prepare(request.trial, request.cwd)
            self.start_launcher(request.trial)
            if self._takes_a_file(request):
                program.input_file = InputFile(program.number, self._post)
            else:
                self._launch(program)
        first = request.input or Input(last=True)
        self.deliver(first._replace(program=program.number))

    def start_at_next_tick(self, request: StartProgram) -> None:
        """For one that must fork a launcher: only the main thread's stack can grow in a fork."""
        self._unstarted = request

    def deliver(self, message: Input) -> None:
        program = self.running.get(message.program)
        if program:
            with self._starting(program):
                program.take_input(message)
                if program.input_file and program.input_file.is_whole and not program.launcher:
                    self._launch(program)

    def credit(self, message: OutputCredit) -> None:
        program = self.running.get(message.program)
        if program:
            program.uncredited -= message.size
            self._pipes.watch(program)

    def stop(self, number: int) -> None:
        if program := self.running.get(number):
            self._kill(program)

    def handle(self, descriptor: int) -> bool:
        """Serve a descriptor that is ready, or say that it is not ours."""
        if descriptor in self._pipes:
            self._read(descriptor)
        elif self._launcher and descriptor == self._launcher.link.fileno():
            self._take_reports()
        else:
            return any(one.feed and one.feed.handle(descriptor) for one in self.running.values())
        return True

    @property
    def due(self) -> float | None:
        """When `tick` is next needed."""
        times = [
            one.killed_at + _REPORT_TIMEOUT if one.killed_at else min(one.next_look, one.deadline)
            for one in self.running.values()
        ]
        retry_at = self._launcher.retry_at if self._launcher else None
        return min([*times, *filter(None, [self._flush_at, retry_at])], default=None)

    def tick(self) -> None:
        if self._unstarted:
            self.start(self._unstarted)
            self._unstarted = None
        if (now := time.monotonic()) < (self.due or now + 1):
            return
        self._take_reports()
        if self._launcher and self._launcher.retry_at:
            self._launcher.retry()
        if self._flush_at and now >= self._flush_at:
            self._flush_at = None
            for program in self.running.values():
                self._send(program)
        processes = None
        looked = []
        for program in list(self.running.values()):
            if program.killed_at:
                if now >= program.killed_at + _REPORT_TIMEOUT:
                    self._finish(program)
            elif now >= program.deadline:
                program.exit = program.exit._replace(timed_out=True)
                self._kill(program)
            elif now >= program.next_look:
                processes = processes or procfs.processes()
                self._look(program, processes)
                looked.append(program)
        cost = time.monotonic() - now
        for program in looked:
            program.next_look = now + max(program.interval, min(cost / _LOOKING, 0.5))

    def files_in_use(self) -> set[int]:
        processes = procfs.processes() if self.running else {}
        found = set().union(*(one.files_in_use(processes) for one in self.running.values()))
        if not all(one.pid for one in self.running.values()):  # it may write before we hear of it
            found |= files_being_written(self._processes.launched(processes))
        return found

    def relieve_memory(self, *, rival: int | None) -> bool:
        """Kill the largest of our processes, unless `rival` is larger. Return whether we did."""
        processes = procfs.processes()
        ours = self._processes.launched(processes)
        victim = max(
            [*ours, rival], key=lambda pid: processes[pid].memory if pid in processes else 0
        )
        if victim is None or victim not in ours:
            return False
        for program in self.running.values():
            if victim in program.tree(processes):
                program.exit = program.exit._replace(out_of_memory=True)
                self._kill(program)
        self._processes.kill(lambda: {victim})
        return True

    @contextlib.contextmanager
    def _starting(self, program: Program) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            program.captures[1].write(f"codeact: cannot start it: {error.strerror}\n".encode())
            program.exit = program.exit._replace(errno=errno_name(error.errno or errno.EIO))
            program.status = launcher.NOT_STARTED << 8
            self._finish(program)

    def _takes_a_file(self, request: StartProgram) -> bool:
        """Such a stdin takes memory, and must leave at least as much for its program."""
        if request.trial:  # The judge has seen to that.
            return not request.trial.converses
        size = request.input_size
        if size <= CHUNK_SIZE:
            return size > 0
        waiting = (one for one in self.running.values() if one.input_file and not one.launcher)
        promised = sum(one.request.input_size for one in waiting)
        return 2 * size <= self._found.memory - confinement.taken_memory(self._found) - promised

    def start_launcher(self, trial: Trial | None) -> None:
        if self._launcher is None:
            reseed = self._processes.reseed
            self._launcher = Launcher(self._events, self._own_score, trial, reseed)
            self._processes.launcher = self._launcher.pid
            self._processes.has_launched = True

    def _launch(self, program: Program) -> None:
        assert self._launcher
        request = program.request
        with contextlib.ExitStack() as theirs:
            if program.input_file:
                streams = [program.input_file.hand_over()]
            elif request.input:
                program.feed = Feed(self._events, program.number, self._post)
                streams = [program.feed.theirs]
            else:
                streams = [os.open(os.devnull, os.O_RDONLY)]
            theirs.callback(os.close, streams[0])
            for capture in program.captures:
                streams.append(self._pipes.open(program, capture))
                theirs.callback(os.close, streams[-1])
            if not program.can_be_heard_late:
                self._pipes.watch(program)
            program.begin(self._launcher, next(self._marks))
            self._launcher.launch(program.number, self._describe(program), streams)

    @functools.cached_property
    def _env(self) -> dict[bytes, bytes]:
        given = (one.encode().split(b"=", 1) for one in self._variables())
        return launcher.own_env() | dict(given)

    def _describe(self, program: Program) -> Launch:
        request = program.request
        shell = [_SHELL, b"-c", b"--"] if request.in_shell else []
        variables = dict(one.split(b"=", 1) for one in request.env)
        return Launch(
            arguments=[*shell, *request.arguments],
            env=self._env | {b"PWD": request.cwd} | variables,
            cwd=request.cwd,
            mark=program.mark,
            stack=request.memory,
            as_script=bool(request.trial and request.trial.as_script),
        )

    def _take_reports(self) -> None:
        if not (source := self._launcher):
            return
        for report in source.reports():
            self._take(report)
        for program in [one for one in self.running.values() if one.status is not None]:
            self._finish(program)
        if source.has_ended:
            source.close()
            self._launcher = self._processes.launcher = None
            for program in list(self.running.values()):
                program.exit = program.exit._replace(lost=True)
                self._kill(program)
                if program.number in self.running:
                    self._finish(program)

    def _take(self, report: Report) -> None:
        if report.kind == launcher.REAPED:
            for one in self.running.values():
                one.reaped(report)
        elif report.kind == launcher.STARTED:
            program = self.running.get(report.subject)
            if program:
                program.pid = report.detail
                if program.request.in_background:
                    self._post(GuestMessage(program=ProgramEvent(program.number, pid=program.pid)))
            if not program or program.killed_at:  # it was stopped before it had a pid
                self._processes.kill(lambda: procfs.session(report.detail))
        elif program := self.running.get(report.subject):
            program.exit = program.exit._replace(errno=errno_name(report.detail))
            program.status = report.status

    def _look(self, program: Program, processes: dict[int, procfs.Process]) -> None:
        self._pipes.watch(program)
        program.look(processes)
        if program.is_over_a_limit:
            self._kill(program)
        elif self._writes_back:
            program.look_at_files()

    def _kill(self, program: Program) -> None:
        if program.killed_at:
            return
        program.killed_at = time.monotonic()
        if not program.launcher:  # It was still waiting for its input.
            self._finish(program)
            return
        program.freeze()
        program.measure(procfs.processes())
        if self._writes_back:
            program.look_at_files()
            program.note_files(self._processes.journal, was_cut_short=True)
        program.kill()
        if self._launcher:
            self._launcher.withdraw(program.number)
            send_signal(self._launcher.pid, signal.SIGCONT)  # the program may have stopped it

    def _finish(self, program: Program) -> None:
        del self.running[program.number]
        self._settle_leftovers(program, program.end())
        program.close_input()
        self._pipes.release(program)
        outcome = program.outcome()
        if self._writes_back and not program.killed_at:
            has_crashed = bool(outcome.signal or outcome.out_of_memory)
            program.note_files(self._processes.journal, was_cut_short=has_crashed)
        program.exit = outcome
        if not self.running:
            self._flush_at = None
        self._send(program, has_ended=True)

    def _settle_leftovers(self, program: Program, processes: Mapping[int, procfs.Process]) -> None:
        """They lose a running program's place in line for the OOM killer. A crowd is killed."""

        def leftovers(processes: Mapping[int, procfs.Process]) -> set[int]:
            trees = (one.tree(processes) for one in self.running.values())
            starting = any(not one.pid for one in self.running.values() if one is not program)
            ours = self._processes.launched(processes).difference(*trees)
            return {
                pid
                for pid in ours
                if not (starting and processes[pid].session in (pid, self._processes.launcher))
            }

        left = {pid for pid in leftovers(processes) if not processes[pid].is_zombie}
        if len(left) > self._crowd:
            self._processes.kill(lambda: leftovers(procfs.processes()))
            program.exit = program.exit._replace(crowded_out=len(left))
            left = set()
        for pid in left:
            set_oom_score(pid, self._own_score)
        program.exit = program.exit._replace(left_running=len(left & program.members))
        self._has_leftovers = bool(left)

    def _read(self, pipe: int) -> None:
        program = self._pipes.read(pipe)
        if program and program.has_urgent_output:
            self._send(program)
        elif program:
            self._flush_at = self._flush_at or time.monotonic() + _OUTPUT_DELAY

    def _send(self, program: Program, *, has_ended: bool = False) -> None:
        outputs = [out for one in program.captures for out in one.flush(has_ended=has_ended)]
        while sum(len(output.data) for output in outputs) > CHUNK_SIZE:
            self._post(GuestMessage(program=ProgramEvent(program.number, [outputs.pop(0)])))
        if outputs or has_ended:
            outcome = program.exit if has_ended else None
            self._post(GuestMessage(program=ProgramEvent(program.number, outputs, exit=outcome)))
