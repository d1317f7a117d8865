"""Answers the host's requests, one at a time."""

import builtins
import contextlib
import importlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NoReturn, Protocol

from codeact_guest.files import service
from codeact_guest.files.journal import Journal
from codeact_guest.kernel import awaiting, file_values, open_files, skills
from codeact_guest.kernel.calls import Calls
from codeact_guest.kernel.channel import Channel, Link, Received
from codeact_guest.kernel.interrupts import Interrupts
from codeact_guest.kernel.notebook import cell
from codeact_guest.kernel.notebook.display import Position, display
from codeact_guest.kernel.notebook.libraries import ImportHook
from codeact_guest.kernel.settings import environment
from codeact_guest.kernel.settings.baseline import baseline
from codeact_guest.kernel.steps import Step
from codeact_guest.kernel.streams import Streams
from codeact_guest.kernel.tools import Tools
from codeact_guest.kernel.warmup import warm_up
from codeact_guest.replies import replies
from codeact_proto import WORKDIR, codec, notebook_syntax
from codeact_proto.v1.plain import (
    Assignment,
    GuestMessage,
    Hello,
    HostMessage,
    Input,
    Payload,
    Run,
    SnapshotDone,
    SnapshotTask,
    Tunnel,
)

# In characters. The texts of a Finished must fit in one message, whatever max_output is.
_MAX_TEXT = 100_000
# Let go of after a MemoryError, so that it can be reported and the next step can clear up.
_RESERVE = 3 << 20


class Runtime(Link, Protocol):
    """What the kernel needs from the interpreter that hosts it."""

    def before_step(self, step: int) -> None: ...

    def position(self) -> Position: ...

    def open_stdin(self) -> None: ...

    def after_step(self) -> None: ...

    def is_behind_fence(self) -> bool:
        """Whether the supervisor has limited this step's memory, as it has no checkpoint."""

    def after_reply(self, step: int) -> None: ...


class _Magics:
    """What a cell's magics are translated to call. Most cells have none, so it imports late."""

    def __getattr__(self, name: str) -> Any:
        from codeact_guest.kernel.notebook import magics

        return getattr(magics, name)


class _SnapshotLink:
    """The host, as one snapshot's task sees it. An interrupt never splits a message."""

    def __init__(self, number: int, channel: Channel, interrupts: Interrupts) -> None:
        self.number = number
        self.chunks: deque[bytes] = deque()
        self.is_in_the_way = False
        self._channel = channel
        self._interrupts = interrupts

    def send(self, message: GuestMessage) -> None:
        self._interrupts.defer(lambda: self._channel.send(message))

    def next_chunk(self) -> bytes:
        self._interrupts.defer(lambda: self._channel.wait_until(lambda: self.chunks))
        return self.chunks.popleft()

    def wants_way(self) -> bool:
        self._interrupts.defer(self._channel.read_waiting)
        return self.is_in_the_way


class Kernel:
    """Owns the namespace. Each step ends in one `Finished`, whatever its code raises."""

    def __init__(self, runtime: Runtime, journal: Journal) -> None:
        self.interrupts = Interrupts()
        self._open = open_files.WatchedOpen(journal, self.interrupts)
        self.interrupts.listen()
        self._runtime = runtime
        self.channel = Channel(runtime, self.interrupts, self._deliver)
        self._calls = Calls(self.channel, self.interrupts)
        self._requests: deque[HostMessage] = deque()
        self._variables: Received = b""
        self._main = ModuleType("__main__")
        self._text_limit = 0
        self._max_transfer = 0
        self._streams = Streams()
        self._reserve = bytes(_RESERVE)
        self.on_tunnel: Callable[[Tunnel], None] = lambda tunnel: None
        self.on_input: Callable[[Input], None] = lambda input: None
        self._tools = Tools(self._calls, vars(self._main))
        self._is_assigned = False
        self._held: dict[int, object] = {}
        self._imports = ImportHook()
        self._snapshot: _SnapshotLink | None = None
        self._last_step = 0
        self._files = service.Files(journal)

    def serve(self) -> NoReturn:
        self._launcher = sys.modules["__main__"]  # its globals must outlive the swap
        sys.modules["__main__"] = self._main
        sys.argv = [""]
        sys.path[0] = ""
        self._imports.install()
        display.position = self._position
        cell.adapt = self._tools.adapt
        file_values.register()
        vars(builtins).setdefault("display", display)
        vars(builtins)[notebook_syntax.HELPER] = _Magics()
        while True:
            self.channel.wait_until(lambda: self._requests)
            request = self._requests.popleft()
            if request.run:
                self._run(request.run)
                self._runtime.after_reply(self._last_step)
            elif request.snapshot_task:
                self._save_or_restore(request.snapshot_task)
                self._runtime.after_reply(self._last_step)
            elif request.hello:
                self.set_up(request.hello)
            elif request.assignment:
                self._accept(request.assignment)
            elif request.file_pieces:
                self._files.add(request.file_pieces.pieces)
            else:
                self._answer(request)

    def start_over(self) -> None:
        """In a forked copy: forget what belonged to the original and to its threads."""
        self._requests.clear()
        self.channel.reset()
        self._tools.start_over()
        awaiting.forget_loop()

    def warm_up(self) -> None:
        """With those parts of a real step that change nothing between two."""
        warm_up()
        self._calls.switch_to(0)
        self.channel.wait_until(lambda: True)

    def _position(self) -> Position:
        self._streams.flush()
        return self.interrupts.defer(self._runtime.position)

    def _deliver(self, message: HostMessage) -> None:
        """Any thread may call it, also in mid-step. Requests wait for `serve`."""
        snapshot = self._snapshot
        if message.tool_reply:
            self._calls.deliver([message.tool_reply, *message.more_replies])
        elif message.tunnel:
            self.on_tunnel(message.tunnel)
        elif message.input:
            self.on_input(message.input)
        elif message.snapshot_chunk:
            if snapshot:  # Or it is left over from a restore that failed.
                snapshot.chunks.append(message.snapshot_chunk.data)
        elif message.give_way:
            if snapshot and snapshot.number == message.give_way.number:
                snapshot.is_in_the_way = True
        elif not message.deadline:  # That is for a supervisor.
            if message.run:
                self._variables = self.channel.take(message.run.variables or Payload())
            if message.snapshot_task:
                number = message.snapshot_task.number
                self._snapshot = _SnapshotLink(number, self.channel, self.interrupts)
            self._requests.append(message)

    def set_up(self, hello: Hello) -> None:
        self.hello = hello
        self._calls.hello = hello
        self._text_limit = min(hello.max_output, _MAX_TEXT)
        display.text_limit = self._text_limit
        self._max_transfer = hello.max_transfer
        environment.set_from_host(hello.env)
        workdir = hello.workdir or WORKDIR
        os.makedirs(workdir, exist_ok=True)  # Pyodide mounts nothing there.
        os.chdir(workdir)
        _add_python_path(hello.env)
        if hello.writes_back:
            self._open.install()

    def _accept(self, assignment: Assignment) -> None:
        if not self._is_assigned:  # Later, steps may have changed these.
            environment.set_from_host(assignment.env)
            baseline.imports.clear()
        self._is_assigned = True
        self._tools.has_final_answer = not assignment.omits_final_answer
        self._tools.grant(assignment.tools)

    def _run(self, run: Run) -> None:
        self._held.clear()
        self._last_step = run.step
        skills.install()
        self._calls.switch_to(run.step)
        self._streams.restore()
        if run.has_stdin:
            self._runtime.open_stdin()
        if run.as_script:
            self._imports.serve_script()
        self._runtime.before_step(run.step)
        self.interrupts.listen()

        step = Step(run, vars(self._main), self._calls, self._tools, self._text_limit)
        step.execute(self._take_variables, self.interrupts, self._open, self._free_reserve)
        if step.finished.out_of_memory and self._runtime.is_behind_fence():
            step.delete_new_variables()
        if step.held_value is not None:
            self._held[run.step] = step.held_value

        self._streams.flush()
        artifacts, dropped, screen = display.take(hides_value=step.hides_value)
        self._runtime.after_step()
        self._calls.switch_to(0)
        for artifact in artifacts:
            self.channel.send(GuestMessage(artifact=artifact))
        finished = step.finished
        if dropped or screen:
            finished = finished._replace(dropped_artifacts=dropped, screen=screen)
        if step.encoded_value is not None:
            finished = finished._replace(value=self.channel.payload(step.encoded_value))
        self.channel.send(GuestMessage(finished=finished))
        if not self._reserve and not finished.out_of_memory:
            self._take_reserve()

    def _free_reserve(self) -> None:
        self._reserve = b""

    def _take_reserve(self) -> None:
        """Only if as much again is then left for the steps."""
        with contextlib.suppress(MemoryError):
            reserve = bytes(_RESERVE)
            bytes(_RESERVE)
            self._reserve = reserve

    def _save_or_restore(self, task: SnapshotTask) -> None:
        def carry_out() -> SnapshotDone:
            from codeact_guest.kernel import snapshot

            assert self._snapshot
            return snapshot.carry_out(task, self._calls, self._tools.stubs, self._snapshot)

        if task.restores:
            self._held.clear()
            self._last_step = task.step
            skills.install()
        self._streams.restore()
        self._runtime.before_step(task.number)
        self.interrupts.listen()
        self._open.begin_step()
        try:
            done = self.interrupts.step(carry_out)
        except BaseException as error:
            done = SnapshotDone(task.number, error=cell.describe(error, self._text_limit))
        self._snapshot = None
        self._streams.flush()
        display.take(hides_value=False)  # Nobody sees what the values' own code has shown.
        self._runtime.after_step()
        self.channel.send(GuestMessage(snapshot_done=done))

    def _take_variables(self) -> dict[str, Any]:
        """Decode the step's variables, and let go of their bytes before the step runs."""
        data = self._variables
        self._variables = b""
        if data is None:
            raise MemoryError("the variables do not fit in memory")
        variables = codec.decode(data, self._max_transfer, trusted=True) if data else {}
        return {cell.identifier(name): value for name, value in variables.items()}

    def _answer(self, request: HostMessage) -> None:
        if request.get_file and request.get_file.is_answer:
            open_files.flush(open_files.writers())
        if request.fetch_value or request.preload:
            messages = replies(self._look_up(request))
        else:
            messages = self._files.answer(request, self._max_transfer)
        for message in messages:
            self.channel.send(message)

    def _look_up(self, request: HostMessage) -> Iterator[bytearray]:
        if request.fetch_value:
            if request.fetch_value.step not in self._held:
                raise LookupError("the sandbox no longer holds the value")
            yield codec.encode(self._held[request.fetch_value.step], self._max_transfer)
        elif request.preload:
            for name in request.preload.modules:
                importlib.import_module(name)
            self.warm_up()


def _add_python_path(variables: Iterable[str]) -> None:
    """This interpreter started before it had the policy's variables."""
    for variable in variables:
        name, _, value = variable.partition("=")
        if name == "PYTHONPATH" and value:
            sys.path[1:1] = map(os.path.abspath, value.split(":"))
