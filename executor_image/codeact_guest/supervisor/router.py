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
from codeact_guest.supervisor.steps.output import SMALL_READ, StepOutput
from codeact_guest.supervisor.steps.processes import Processes
from codeact_proto import CHUNK_SIZE, MAX_IDLE, plain_wire
from codeact_proto.descriptors import send_descriptors
from codeact_proto.framing import FrameError, FrameReader, frame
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
# The host's clock for a step starts before ours.
_STOP_SLACK = 0.1
_NO_REPLY = ("chunk", "tool_reply", "assignment", "snapshot_chunk", "give_way")


class Router:
    """Each `Run` gets exactly one `Finished` or `Died`, after all of the step's output.

    A `SnapshotTask` is watched and stopped as a step is, so `_step` may be the number of one.
    """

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
        self._next_trial: StartProgram | None = None
        self._stdin: Feed | None = None
        self._listening = False
        self._awaiting_done = False
        self._step = 0
        self._deadline = 0.0
        self._next_look = time.monotonic()
        self._guard = MemoryGuard(processes, found)
        self._settled, self._hung = True, False
        self._stop: StopRequest | None = None
        self._unreported: Died | None = None

    def greet(self, message: bytes) -> None:
        hello = plain_wire.parse(HostMessage, message).hello or Hello()
        self._watches = hello.checkpoints or self._guard.picks_victims
        self._writes_back, self._max_processes = hello.writes_back, hello.max_processes
        self._live_for(MAX_IDLE)
        self._output = StepOutput(self._events, self._processes.output_pipes, hello.max_output)
        self._files = file_server.FileServer(
            self._processes, hello.max_transfer, self._guard.is_full, self._files_in_use
        )
        if hello.max_tunnels and not self._confinement.no_loopback:
            self._proxy = ProxyPort(self._events, hello.max_tunnels, self._post_tunnel)
        self._hello, self._env = message, hello.env
        if hello.for_trials:
            self._keep_for_trials()
            if (
                self._processes.reseed
            ):  # A fork costs least now, with no thread and few pages copied.
                self._get_programs().start_launcher(Trial(as_script=True))
        else:
            self._adopt_worker(self._hello)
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
                # It needs a launcher, and only the main thread's stack can grow in a fork.
                if self._next_trial:
                    self._get_programs().start(self._next_trial)
                    self._next_trial = None
                if self._programs:
                    self._programs.tick()
                if self._processes.checkpoint.is_asked_position:
                    self._processes.checkpoint.tell_position(*self._output.position())
                self._outbox += self._output.when_due(in_step=bool(self._step))
                outbox, self._outbox = self._outbox, []
            yield from outbox
            if self._files.reply:
                yield self._files.next_of_reply()
            with self._lock:
                self._settle()

    def stop(self, request: StopRequest) -> None:
        with self._lock:
            if request.program:
                if self._programs:
                    self._programs.stop(request.program)
                    os.eventfd_write(self._wake, 1)
                return
            if request.step != self._step:
                return
            is_first, self._stop = self._stop is None, request
            is_late = time.monotonic() > self._deadline - _STOP_SLACK
            if (request.kill or is_late) and not self._hung:
                self._hung = self._processes.is_hung(ignores_interrupt=request.kill)
            if is_first or not request.kill:
                self._processes.interrupt_step(note_files=is_first and self._writes_back)
            if request.kill or self._hung:
                self._stop = request._replace(kill=True)
                self._processes.kill_step()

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
        now, programs = time.monotonic(), self._programs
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
        if request.trial and not self._processes.launcher:
            self._next_trial = request
        else:
            if not self._step:
                self._processes.shield_copy()
            self._get_programs().start(request)
        # A running launcher answers at once, which wakes the way back.
        if self._next_trial or not request.trial:
            os.eventfd_write(self._wake, 1)

    def _keep_for_trials(self) -> None:
        """A trial could take over the worker, and speak to the host in its name."""
        self._is_for_trials = True
        if self._processes.worker:
            self._stop_listening()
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
            if moved and moved.step == self._step:
                self._deadline = time.monotonic() + moved.remaining_ms / 1000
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
            self._adopt_worker(self._hello)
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
        self._step = number
        self._stop = None
        self._hung = False
        self._next_look = time.monotonic() + _POLL
        self._deadline = time.monotonic() + work.timeout_ms / 1000
        if run and run.has_stdin:
            self._stdin = Feed(self._events, 0, self._post)
            send_descriptors(self._processes.checkpoint.control, b"<", [self._stdin.theirs])
            os.close(self._stdin.theirs)
            self._stdin.ask()
        return True

    def _adopt_worker(self, hello: bytes | None) -> None:
        self._frames, self._read_size = FrameReader(), SMALL_READ
        self._events.register(self._processes.link, select.EPOLLIN)
        self._listening = True
        with contextlib.suppress(OSError):  # a checkpoint may have missed the last assignment
            self._processes.link.sendall(
                b"".join(map(frame, filter(None, (hello, self._assignment))))
            )

    def _watch(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _POLL
        is_in_step = bool(self._step and self._processes.worker)
        if is_in_step and time.monotonic() > self._deadline:
            self._processes.kill_excess_processes()
        self._guard.look(self._programs, is_in_step=is_in_step)

    def _handle(self, descriptor: int) -> None:
        if descriptor == self._processes.link.fileno():
            self._read_worker()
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
            any(
                one and one.handle(descriptor) for one in (self._programs, self._proxy, self._stdin)
            )

    def _read_worker(self) -> bool:
        """Take what the worker has sent, and say whether there may be more."""
        if not self._listening:
            return False
        try:
            data = self._processes.link.recv(self._read_size, socket.MSG_DONTWAIT)
            self._read_size = CHUNK_SIZE if len(data) >= SMALL_READ else SMALL_READ
            for message in self._frames.feed(data):
                self._from_worker(message)
        except BlockingIOError:
            return False
        except (OSError, FrameError, IndexError):
            data = b""
        if not data:
            self._stop_listening()
            self._processes.end_worker()
        return bool(data)

    def _stop_listening(self) -> None:
        if self._listening:
            self._events.unregister(self._processes.link)
            self._listening = False

    def _from_worker(self, message: bytes) -> None:
        kind = plain_wire.first_field(GuestMessage, message)
        if kind in ("finished", "snapshot_done"):
            if self._processes.worker is None or (self._stop and self._stop.kill):
                return  # too late: the state that it would report as kept is gone
            if self._stop:
                self._processes.kill_started_by_step()
            self._end_step(message)
            return
        if kind == "done":
            self._awaiting_done = False
        self._outbox.append(message)

    def _report_death(self, died: Died) -> None:
        if not self._assignment:
            os._exit(1)  # so that a pool replaces this guest
        while self._read_worker():
            pass
        self._stop_listening()
        if hung := self._hung and bool(self._step):
            self._processes.checkpoint.drop()
        restored, losses = self._processes.promote_copy()
        if restored:
            self._adopt_worker(None)
        died = died._replace(losses=losses, hung=hung)
        died = died._replace(step=self._step, before_step=not self._step, restored_step=restored)
        if self._step:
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
        if not self._stop:
            result += self._files.for_result()  # Two messages that are joined are read as one.
        self._outbox += self._output.ending_in(result)
        self._step = 0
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
