"""Runs one step in the namespace, and says how it ended."""

import contextlib
from collections.abc import Callable
from time import monotonic  # A step may replace the module's.
from typing import Any

from codeact_guest.kernel import key_hints, open_files, script
from codeact_guest.kernel.assignments import Assignments
from codeact_guest.kernel.calls import AnswerGiven, Calls
from codeact_guest.kernel.interrupts import Interrupts
from codeact_guest.kernel.notebook import cell
from codeact_guest.kernel.notebook.display import display
from codeact_guest.kernel.settings.baseline import baseline
from codeact_guest.kernel.tools import Tools
from codeact_proto import codec
from codeact_proto.preview import preview
from codeact_proto.v1.plain import Exit, Finished, Run

# A larger last expression waits in the guest until someone asks for it.
_EAGER_VALUE_SIZE = 1 << 20
_MAX_DELETED = 50


class Step:
    """`execute` raises nothing, whatever the code does. Then the attributes have the result."""

    def __init__(
        self, run: Run, namespace: dict[str, Any], calls: Calls, tools: Tools, text_limit: int
    ) -> None:
        self.finished = Finished(run.step)
        self.encoded_value: bytearray | None = None
        self.held_value: object = None
        """A last expression that is too large to send unasked."""
        self.hides_value = False
        self._run = run
        self._namespace = namespace
        self._calls = calls
        self._tools = tools
        self._text_limit = text_limit
        self._has_begun = False
        self._assigned: list[str] = []
        self._earlier_names: list[str] = []

    def execute(
        self,
        take_variables: Callable[[], dict[str, Any]],
        interrupts: Interrupts,
        watched_open: open_files.WatchedOpen,
        on_memory_error: Callable[[], None],
    ) -> None:
        run = self._run
        started = monotonic()
        watched_open.begin_step()
        try:
            interrupts.step(lambda: self._run_code(take_variables))
        except BaseException as error:
            if isinstance(error, MemoryError):
                on_memory_error()
            self._fail(error)
            if isinstance(error, Exception):
                watched_open.step_has_raised()
            has_script_failed = run.as_script and self.finished.error and not interrupts.delivered
            if has_script_failed and script.report(error):
                self.finished = self.finished._replace(exit=Exit(1))

        baseline.release_replaced_globals()
        if run.as_script and not interrupts.delivered:
            try:
                interrupts.step(lambda: script.finish(self._namespace))
            except BaseException as error:
                self._fail(error)
        if monotonic() - started > run.timeout_ms / 1000:
            self.finished = self.finished._replace(overran=True)
        if self._assigned:
            self.finished = self.finished._replace(assigned=self._assigned)

    def delete_new_variables(self) -> None:
        """They may be what has filled the memory, and would leave the next step none."""
        if not self._has_begun:
            return
        earlier = set(self._earlier_names)
        new = [name for name in self._namespace if name not in earlier]
        deleted = [name for name in new if type(name) is str and not name.startswith("__")]
        for name in deleted:
            del self._namespace[name]
        self.finished = self.finished._replace(deleted=deleted[:_MAX_DELETED], assigned=())

    def _run_code(self, take_variables: Callable[[], dict[str, Any]]) -> None:
        self._namespace.update(take_variables())
        if self._tools.has_final_answer:
            self._namespace["final_answer"] = self._calls.final_answer
        self._earlier_names = list(self._namespace)
        self._has_begun = True
        if self._run.as_script:
            script.begin(self._namespace)
        try:
            value, is_hidden = self._evaluate()
        except AnswerGiven:
            value = None
        except Exception as error:
            if isinstance(error, KeyError | AttributeError) and not self._run.as_script:
                key_hints.add_hints(error)
            if not isinstance(error, MemoryError):
                with contextlib.suppress(Exception):  # The figure may be what failed.
                    display.show_figures()
            raise
        if value is not None:
            self.hides_value = is_hidden or display.show_last_value(value)
        display.show_figures()
        if value is not None:
            self._keep_value(value)

    def _evaluate(self) -> tuple[Any, bool]:
        """Return the last expression, and whether a semicolon hides it."""
        run = self._run
        namespace = self._namespace
        source = run.code.decode("utf-8", "surrogatepass")
        if not run.for_agent:
            return cell.execute(source, run.step, namespace, as_script=run.as_script)

        tools = {**self._tools.stubs, "final_answer": namespace["final_answer"]}
        assignments = Assignments(namespace, tools)
        self._calls.before_answer = assignments.check_answer
        try:
            return cell.execute(source, run.step, namespace, check=assignments.check)
        except Exception:
            assignments.forget_unreached()
            raise
        finally:
            self._calls.before_answer = lambda: None
            assignments.restore_tools()
            self._assigned = assignments.describe()

    def _keep_value(self, value: object) -> None:
        finished = Finished(self._run.step, text=preview(value, self._text_limit))
        limit = min(_EAGER_VALUE_SIZE, self._calls.hello.max_transfer)
        try:
            self.encoded_value = codec.encode(value, limit)
        except codec.TooLargeError:
            self.held_value = value
            finished = finished._replace(value_held=True)
        except codec.CodecError as error:
            finished = finished._replace(value_problem=str(error)[:1000])
        self.finished = finished

    def _fail(self, error: BaseException) -> None:
        finished = Finished(self._run.step)
        if not _is_clean_exit(error):
            finished = finished._replace(
                error=cell.describe(error, self._text_limit),
                out_of_memory=isinstance(error, MemoryError),
                not_run=not self._has_begun,
            )
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            finished = finished._replace(exit=Exit((error.code or 0) % 256))
        self.finished = finished


def _is_clean_exit(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_clean_exit, error.exceptions))
    if isinstance(error, SystemExit):
        return error.code in (None, 0)
    return isinstance(error, AnswerGiven)
