"""Answers the host's requests, one at a time."""

import builtins
import contextlib
import importlib
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from time import monotonic  # a step may replace the module's
from types import ModuleType
from typing import Any, NoReturn, Protocol

from codeact_guest.files import service
from codeact_guest.files.journal import Journal
from codeact_guest.kernel import awaiting, file_values, key_hints, open_files, script
from codeact_guest.kernel.assignments import Assignments
from codeact_guest.kernel.calls import AnswerGiven, Calls
from codeact_guest.kernel.channel import Channel, Link, Received
from codeact_guest.kernel.interrupts import Interrupts
from codeact_guest.kernel.notebook import cell
from codeact_guest.kernel.notebook.display import Position, display
from codeact_guest.kernel.notebook.libraries import ImportHook
from codeact_guest.kernel.streams import Streams
from codeact_guest.kernel.tools import Tools
from codeact_guest.kernel.warmup import warm_up
from codeact_guest.replies import replies
from codeact_proto import WORKDIR, codec, notebook_syntax
from codeact_proto.preview import preview
from codeact_proto.v1.plain import (
    Assignment,
    Exit,
    Finished,
    GuestMessage,
    Hello,
    HostMessage,
    Input,
    Payload,
    Run,
    SnapshotTask,
    Tunnel,
)

# A larger last expression waits in the guest until someone asks for it.
_EAGER_VALUE_SIZE = 1 << 20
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

    def after_reply(self, step: int) -> None: ...


class _Magics:
    """What a cell's magics are translated to call. Most cells have none, so it imports late."""

    def __getattr__(self, name: str) -> Any:
        from codeact_guest.kernel.notebook import magics

        return getattr(magics, name)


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
        self._text_limit = self._max_transfer = 0
        self._streams = Streams()
        self._reserve = bytes(_RESERVE)
        self.on_tunnel: Callable[[Tunnel], None] = lambda tunnel: None
        self.on_input: Callable[[Input], None] = lambda input: None
        self._tools, self._is_assigned = Tools(self._calls, vars(self._main)), False
        self._held: dict[int, object] = {}
        self._imports, self._hides_value = ImportHook(), False
        self._snapshot_chunks: deque[bytes] | None = None
        self._assigned: list[str] = []
        self._last_step = 0
        self._files = service.Files(journal)

    def serve(self) -> NoReturn:
        self._launcher = sys.modules["__main__"]  # its globals must outlive the swap
        sys.modules["__main__"] = self._main
        sys.argv = [""]
        sys.path[0] = ""
        self._imports.install()
        display.position, cell.adapt = self._position, self._tools.adapt
        file_values.register()
        vars(builtins).setdefault("display", display)
        vars(builtins)[notebook_syntax.HELPER] = _Magics()
        os.chdir(WORKDIR)
        while True:
            self.channel.wait_until(lambda: self._requests)
            request = self._requests.popleft()
            if request.run:
                self._run(request.run)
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
        if message.tool_reply:
            self._calls.deliver([message.tool_reply, *message.more_replies])
            return
        if message.deadline:  # it is for a supervisor
            return
        if message.tunnel:
            self.on_tunnel(message.tunnel)
            return
        if message.input:
            self.on_input(message.input)
            return
        if message.snapshot_chunk:
            if self._snapshot_chunks is not None:  # or they are left over from a failed restore
                self._snapshot_chunks.append(message.snapshot_chunk.data)
            return
        if message.run:
            self._variables = self.channel.take(message.run.variables or Payload())
        self._requests.append(message)

    def set_up(self, hello: Hello) -> None:
        self.hello = self._calls.hello = hello
        self._text_limit = display.text_limit = min(hello.max_output, _MAX_TEXT)
        self._max_transfer = hello.max_transfer
        _set_variables(hello.env)
        if hello.writes_back:
            self._open.install()

    def _accept(self, assignment: Assignment) -> None:
        if not self._is_assigned:  # steps may have changed them since
            _set_variables(assignment.env)
        self._is_assigned = True
        self._tools.grant(assignment.tools)

    def _run(self, run: Run) -> None:
        if not run.snapshot or run.snapshot.restores:
            self._held.clear()
            self._last_step = run.step
        self._calls.switch_to(0 if run.snapshot else run.step)
        self._streams.restore()
        if run.has_stdin:
            self._runtime.open_stdin()
        self._runtime.before_step(run.step)
        self.interrupts.listen()
        finished, value, started, self._began = Finished(run.step), None, monotonic(), False
        self._hides_value = False
        self._assigned = []
        self._open.begin_step()
        try:
            finished, value = self.interrupts.step(lambda: self._execute(run))
        except BaseException as error:
            finished = self._failed(run, error)
            if isinstance(error, Exception):
                self._open.step_has_raised()
            is_scripts = run.as_script and finished.error and not self.interrupts.delivered
            if is_scripts and script.report(error):
                finished = finished._replace(exit=Exit(1))
        if run.as_script and not self.interrupts.delivered:
            try:
                self.interrupts.step(lambda: script.finish(vars(self._main)))
            except BaseException as error:
                finished = self._failed(run, error)
        if monotonic() - started > run.timeout_ms / 1000:
            finished = finished._replace(overran=True)
        self._streams.flush()
        artifacts, dropped, screen = display.take(hides_value=self._hides_value)
        self._runtime.after_step()
        self._calls.switch_to(0)
        for artifact in artifacts:
            self.channel.send(GuestMessage(artifact=artifact))
        if dropped or screen:
            finished = finished._replace(dropped_artifacts=dropped, screen=screen)
        if self._assigned:
            finished = finished._replace(assigned=self._assigned)
        if value is not None:
            finished = finished._replace(value=self.channel.payload(value))
        self.channel.send(GuestMessage(finished=finished))
        if not self._reserve and not finished.out_of_memory:
            with contextlib.suppress(MemoryError):
                self._reserve, _ = bytes(_RESERVE), bytes(_RESERVE)

    def _failed(self, run: Run, error: BaseException) -> Finished:
        finished = Finished(run.step)
        if isinstance(error, MemoryError):
            self._reserve = b""
        if not _is_clean_exit(error):
            finished = finished._replace(
                error=cell.describe(error, self._text_limit),
                out_of_memory=isinstance(error, MemoryError),
                not_run=not self._began,
            )
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            finished = finished._replace(exit=Exit((error.code or 0) % 256))
        return finished

    def _execute(self, run: Run) -> tuple[Finished, bytearray | None]:
        if run.snapshot:
            return self._snapshot(run.snapshot)._replace(step=run.step), None
        namespace = vars(self._main)
        namespace.update(self._take_variables(), final_answer=self._calls.final_answer)
        self._began = True
        if run.as_script:
            script.begin(namespace)
            self._imports.keep_table_defaults()
        source = run.code.decode("utf-8", "surrogatepass")
        try:
            if run.for_agent:
                value, is_hidden = self._execute_for_agent(source, run.step)
            else:
                value, is_hidden = cell.execute(
                    source, run.step, namespace, as_script=run.as_script
                )
        except AnswerGiven:
            value = None
        except Exception as error:
            if isinstance(error, KeyError | AttributeError) and not run.as_script:
                key_hints.add_hints(error)
            if not isinstance(error, MemoryError):
                with contextlib.suppress(Exception):  # the figure may be what failed
                    display.show_figures()
            raise
        if value is not None:
            self._hides_value = is_hidden or display.show_last_value(value)
        display.show_figures()
        if value is None:
            return Finished(run.step), None
        finished = Finished(run.step, text=preview(value, self._text_limit))
        try:
            return finished, codec.encode(value, min(_EAGER_VALUE_SIZE, self._max_transfer))
        except codec.TooLargeError:
            self._held[run.step] = value
            return finished._replace(value_held=True), None
        except codec.CodecError as error:
            return finished._replace(value_problem=str(error)[:1000]), None

    def _execute_for_agent(self, source: str, step: int) -> tuple[Any, bool]:
        namespace = vars(self._main)
        tools = {**self._tools.stubs, "final_answer": namespace["final_answer"]}
        assignments = Assignments(namespace, tools)
        self._calls.before_answer = assignments.check_answer
        try:
            return cell.execute(source, step, namespace, check=assignments.check)
        except Exception:
            assignments.forget_unreached()
            raise
        finally:
            self._calls.before_answer = lambda: None
            assignments.restore_tools()
            self._assigned = assignments.describe()

    def _snapshot(self, task: SnapshotTask) -> Finished:
        from codeact_guest.kernel import snapshot

        def send(message: GuestMessage) -> None:
            self.interrupts.defer(lambda: self.channel.send(message))

        def receive() -> bytes:
            self.interrupts.defer(lambda: self.channel.wait_until(lambda: chunks))
            return chunks.popleft()

        self._began, chunks = True, deque[bytes]()
        self._snapshot_chunks = chunks
        try:
            return snapshot.carry_out(task, self._calls, self._tools.stubs, send, receive)
        finally:
            self._snapshot_chunks = None

    def _take_variables(self) -> dict[str, Any]:
        """Decode the step's variables, and let go of their bytes before the step runs."""
        data, self._variables = self._variables, b""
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


def _set_variables(variables: Iterable[str]) -> None:
    for variable in variables:
        name, _, value = variable.partition("=")
        os.environ[name] = value
        if name == "TZ" and hasattr(time, "tzset"):
            time.tzset()


def _is_clean_exit(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_clean_exit, error.exceptions))
    return isinstance(error, AnswerGiven) or (
        isinstance(error, SystemExit) and error.code in (None, 0)
    )
