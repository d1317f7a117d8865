"""Passes messages between the host and the worker, and speaks for a worker that has died.

Programs, files and tunnels need no worker. Three threads come here: the host's messages, the way
back, and Stop. `_lock` guards the state that they share, and is never held across a call that can
block on a step.
"""

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from codeact_guest import manifest
from codeact_guest.linux import confinement
from codeact_guest.linux.alarm import Alarm
from codeact_guest.supervisor.memory_guard import MemoryGuard
from codeact_guest.supervisor.services import file_server, stats
from codeact_guest.supervisor.services.feed import Feed
from codeact_guest.supervisor.services.proxy_port import ProxyPort
from codeact_guest.supervisor.steps.output import StepOutput
from codeact_guest.supervisor.steps.processes import Processes
from codeact_guest.supervisor.steps.running_step import RunningStep
from codeact_guest.supervisor.steps.worker_link import WorkerLink
from codeact_proto import MAX_IDLE, plain_wire
from codeact_proto.descriptors import send_descriptors
from codeact_proto.framing import frame
from codeact_proto.v1.plain import (
    Assignment,
    Confinement,
    Died,
    Done,
    Error,
    GuestMessage,
    Hello,
    HostMessage,
    Ready,
    Run,
    StartProgram,
    StopRequest,
    Trial,
    Tunnel,
)

if TYPE_CHECKING:
    from codeact_guest.supervisor.programs import Programs

_POLL = 0.005
# A short step is over before its output and its memory need a look.
_UNWATCHED = 0.002
_HELLO_TIMEOUT = 120
_NO_REPLY = ("chunk", "tool_reply", "assignment", "snapshot_chunk", "give_way")


class Router:
    """Each `Run` gets exactly one `Finished` or `Died`, after all of the step's output."""

    def __init__(self, processes: Processes, found: Confinement) -> None:
        self._confinement = found
        self.expires = time.monotonic() + _HELLO_TIMEOUT
        self.rescheduled = threading.Event()
        self._assignment = b""
        self._variables: list[str] = []
        self._processes = processes
        self._lock = threading.Lock()
        self._events = select.epoll()
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._alarm = Alarm(_UNWATCHED)
        for descriptor in (
            self._wake,
            self._alarm.descriptor,
            processes.child_ended,
            processes.checkpoint.control.fileno(),
        ):
            self._events.register(descriptor, select.EPOLLIN)
        self._outbox: list[bytes] = []
        self._proxy: ProxyPort | None = None
        self._programs: Programs | None = None
        self._is_for_trials = False
        self._stdin: Feed | None = None
        self._worker = WorkerLink(self._events, processes, self._from_worker)
        self._awaiting_done = False
        self._step: RunningStep | None = None
        self._next_look = time.monotonic()
        self._guard = MemoryGuard(processes, found)
        self._settled = True
        self._unreported: Died | None = None

    def greet(self, message: bytes) -> None:
        hello = plain_wire.parse(HostMessage, message).hello or Hello()
        self._watches = hello.checkpoints or self._guard.picks_victims
        self._writes_back = hello.writes_back
        self._max_processes = hello.max_processes
        self._live_for(MAX_IDLE)
        self._output = StepOutput(self._events, self._processes.output_pipes, hello.max_output)
        self._files = file_server.FileServer(
            self._processes, hello.max_transfer, self._guard.is_full, self._files_in_use
        )
        if hello.max_tunnels and not self._confinement.no_loopback:
            self._proxy = ProxyPort(self._events, hello.max_tunnels, self._post_tunnel)
        self._hello = message
        self._env = hello.env
        if hello.for_trials:
            self._keep_for_trials()
            # A fork costs least now, with no thread and few pages copied.
            if self._processes.reseed:
                self._get_programs().start_launcher(Trial(as_script=True))
        else:
            self._worker.adopt([self._hello])
        own = Ready(confinement=self._confinement, mounts=confinement.readable(hello.mounts))
        # Protobuf reads two messages that are joined as one.
        self._outbox.append(manifest.introduction() + plain_wire.serialize(GuestMessage(ready=own)))

    def from_host(self, messages: Iterator[bytes]) -> None:
        for message in messages:
            kind = plain_wire.first_field(HostMessage, message)
            is_about_files = kind in file_server.REQUESTS
            if is_about_files and self._files.take(plain_wire.parse(HostMessage, message)):
                if self._files.reply:
                    os.eventfd_write(self._wake, 1)
                continue
            with self._lock:
                if kind == "assignment":
                    message = self._accept(
                        plain_wire.parse(HostMessage, message).assignment or Assignment()
                    )
                link = self._route(kind, message)
                if self._outbox:
                    os.eventfd_write(self._wake, 1)
            if link:
                with contextlib.suppress(OSError):  # a dead worker is noticed on the way back
                    link.sendall(frame(message))
            if kind in ("run", "snapshot_task"):
                self._output.listen(is_on=False)
                self._alarm.set()

    def to_host(self) -> Iterator[bytes]:
        while True:
            with self._lock:
                wait = self._patience()
            events = self._events.poll(wait)
            with self._lock:
                if self._is_watching:
                    self._watch()
                for descriptor, _ in events:
                    self._handle(descriptor)
                if self._programs:
                    self._programs.tick()
                if self._processes.checkpoint.is_asked_position:
                    self._processes.checkpoint.tell_position(*self._output.position())
                self._outbox += self._output.when_due(in_step=bool(self._step))
                outbox = self._outbox
                self._outbox = []
            yield from outbox
            if self._files.reply:
                yield self._files.next_of_reply()
            with self._lock:
                self._settle()

    def stop(self, request: StopRequest) -> None:
        with self._lock:
            if not request.program:
                if step := self._step_numbered(request.step):
                    step.stop(kill=request.kill, note_files=self._writes_back)
            elif self._programs:
                self._programs.stop(request.program)
                os.eventfd_write(self._wake, 1)

    def _step_numbered(self, number: int) -> RunningStep | None:
        """None if that step has ended, as it may have while the host's message was on its way."""
        return self._step if self._step and self._step.number == number else None

    @property
    def _has_programs(self) -> bool:
        return bool(self._programs and self._programs.running)

    @property
    def _is_watching(self) -> bool:
        in_step = self._watches and bool(self._step)
        return in_step or (self._guard.picks_victims and self._has_programs)

    def _patience(self) -> float | None:
        """How long the way back may sleep."""
        if self._outbox or self._files.reply:
            return 0
        now = time.monotonic()
        programs = self._programs
        times = self._output.due, self._is_watching and self._next_look, programs and programs.due
        return min((max(0, due - now) for due in times if due), default=None)

    def _files_in_use(self) -> set[int]:
        with self._lock:
            return self._programs.files_in_use() if self._programs else set()

    def _get_programs(self) -> "Programs":
        if self._programs is None:
            from codeact_guest.supervisor.programs import Programs

            self._programs = Programs(
                self._events,
                self._processes,
                self._post,
                self._confinement,
                variables=lambda: [*self._variables, *self._env],
                max_processes=self._max_processes,
                writes_back=self._writes_back,
            )
        return self._programs

    def _start_program(self, request: StartProgram) -> None:
        if request.trial:
            self._keep_for_trials()
        is_first_trial = bool(request.trial and not self._processes.launcher)
        if is_first_trial:
            self._get_programs().start_at_next_tick(request)
        else:
            if not self._step:
                self._processes.shield_copy()
            self._get_programs().start(request)
        # For a later trial, the launcher answers at once, which wakes the way back.
        if is_first_trial or not request.trial:
            os.eventfd_write(self._wake, 1)

    def _keep_for_trials(self) -> None:
        """A trial could take over the worker, and speak to the host in its name."""
        self._is_for_trials = True
        if self._processes.worker:
            self._worker.stop_listening()
            self._processes.dismiss_worker()

    def _accept(self, assignment: Assignment) -> bytes:
        """Return the worker's part of it."""
        if not self._assignment:
            self._live_for(assignment.lifetime_ms / 1000)
            if self._proxy:
                self._variables = [*self._proxy.variables(assignment.authorities), *self._env]
        for_worker = assignment._replace(authorities=b"", env=self._variables)
        self._assignment = plain_wire.serialize(HostMessage(assignment=for_worker))
        return self._assignment

    def _live_for(self, seconds: float) -> None:
        self.expires = time.monotonic() + seconds
        self.rescheduled.set()

    def _route(self, kind: str | None, message: bytes) -> socket.socket | None:
        """Note what the host now waits for, and return the worker's socket if it is to be told."""
        if kind == "tunnel":
            tunnel = plain_wire.parse(HostMessage, message).tunnel
            assert self._proxy and tunnel
            self._proxy.deliver(tunnel)
            return None
        if kind in ("start_program", "input", "output_credit"):
            request = plain_wire.parse(HostMessage, message)
            if request.start_program:
                self._start_program(request.start_program)
            elif request.output_credit and self._programs:
                self._programs.credit(request.output_credit)
            elif request.input and request.input.program and self._programs:
                self._programs.deliver(request.input)
            elif request.input and self._stdin:
                self._stdin.deliver(request.input)
            return None
        if kind == "deadline":
            moved = plain_wire.parse(HostMessage, message).deadline
            assert moved
            if step := self._step_numbered(moved.step):
                step.set_deadline(moved.remaining_ms)
            return None
        if kind == "get_stats":
            self._post(GuestMessage(stats=stats.measure(self._confinement)))
            return None
        if self._is_for_trials:
            return None
        if kind in ("run", "snapshot_task"):
            if not self._begin(plain_wire.parse(HostMessage, message)):
                return None
        elif kind not in _NO_REPLY:
            self._awaiting_done = True
        if self._processes.worker is None:
            self._processes.start_worker()
            self._worker.adopt([self._hello, self._assignment])
        return self._processes.link

    def _begin(self, request: HostMessage) -> bool:
        """Return False if the worker has died since the last request, which is then the reply."""
        run = request.run
        work = run or request.snapshot_task
        assert work is not None
        number = work.step if isinstance(work, Run) else work.number
        if self._unreported:
            self._post(GuestMessage(died=self._unreported._replace(step=number)))
            self._unreported = None
            return False
        if self._programs is not None:  # They may have caused an OOM kill since.
            self._settled = False
        self._settle()
        self._step = RunningStep(number, work.timeout_ms, self._processes)
        self._next_look = time.monotonic() + _POLL
        if run and run.has_stdin:
            self._stdin = Feed(self._events, 0, self._post)
            send_descriptors(self._processes.checkpoint.control, b"<", [self._stdin.theirs])
            os.close(self._stdin.theirs)
            self._stdin.ask()
        return True

    def _watch(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _POLL
        step = self._step if self._processes.worker else None
        if step and step.is_late:
            self._processes.kill_excess_processes()
        self._guard.look(self._programs, is_in_step=step is not None)

    def _handle(self, descriptor: int) -> None:
        if descriptor == self._processes.link.fileno():
            self._worker.read()
        elif descriptor == self._wake:
            os.eventfd_read(self._wake)
        elif descriptor == self._alarm.descriptor:
            self._alarm.clear()
            self._output.listen(is_on=True)
        elif descriptor == self._processes.checkpoint.control.fileno():
            self._processes.checkpoint.read_reports()
            if self._has_programs and not self._step:
                self._processes.shield_copy()
            else:
                self._processes.rank_checkpoint()
        elif descriptor == self._processes.child_ended:
            if died := self._processes.reap():
                self._report_death(died)
        elif not self._output.handle(descriptor):
            for service in (self._programs, self._proxy, self._stdin):
                if service and service.handle(descriptor):
                    break

    def _from_worker(self, message: bytes) -> None:
        kind = plain_wire.first_field(GuestMessage, message)
        if kind in ("finished", "snapshot_done"):
            step = self._step
            if self._processes.worker is None or (step and step.is_killed):
                return  # too late: the state that it would report as kept is gone
            if step and step.is_stopped:
                self._processes.kill_started_by_step()
            self._end_step(message)
            return
        if kind == "done":
            self._awaiting_done = False
        self._outbox.append(message)

    def _report_death(self, died: Died) -> None:
        if not self._assignment:
            os._exit(1)  # so that a pool replaces this guest
        while self._worker.read():
            pass
        self._worker.stop_listening()
        step = self._step
        hung = bool(step and step.is_hung)
        if hung:
            self._processes.checkpoint.drop()
        restored, losses = self._processes.promote_copy()
        if restored:
            self._worker.adopt([self._assignment])  # It may have missed the last one.
        died = died._replace(losses=losses, hung=hung, restored_step=restored, before_step=not step)
        if step:
            died = died._replace(step=step.number)
            self._end_step(plain_wire.serialize(GuestMessage(died=died)))
            return
        self._unreported = died
        if self._awaiting_done:
            self._awaiting_done = False
            reason = "ran out of memory" if died.out_of_memory else died.cause
            self._post(GuestMessage(done=Done(error=Error("Died", f"the interpreter {reason}"))))

    def _end_step(self, result: bytes) -> None:
        if self._stdin:
            self._stdin.close()
        self._guard.end_step()
        if not (self._step and self._step.is_stopped):
            result += self._files.for_result()  # Two messages that are joined are read as one.
        self._outbox += self._output.ending_in(result)
        self._step = None
        self._settled = False

    def _settle(self) -> None:
        """Get ready for the next step. This usually happens while the host reads the last reply."""
        if not self._settled:
            self._settled = True
            self._processes.remember()

    def _post_tunnel(self, tunnel: Tunnel) -> None:
        self._post(GuestMessage(tunnel=tunnel))

    def _post(self, message: GuestMessage) -> None:
        self._outbox.append(plain_wire.serialize(message))
