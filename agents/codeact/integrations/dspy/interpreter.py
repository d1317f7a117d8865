"""DSPy's PythonInterpreter, on a Sandbox."""

from __future__ import annotations

import functools
import inspect
import json
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from codeact.integrations.dspy.policy import Paths, widened
from codeact.integrations.dspy.types import (
    CodeExecutionError,
    CodeInterpreterError,
    FinalOutput,
    for_dspy,
)
from codeact.prompting import observations
from codeact.prompting.code_prompt import sandbox_summary
from codeact_harness.errors import CodeActError, ConfigError, TransferError
from codeact_harness.policy import Policy
from codeact_harness.results import Answer, StepResult
from codeact_harness.sandbox import ExecutorLike, GuestSource, Sandbox, choose
from codeact_harness.tools import Toolbox, Tools, as_tools

_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_STATE = "State persists across executions."


class PythonInterpreter:
    """DSPy's class of this name, on our sandbox. DSPy itself is not needed.

    Args:
        deno_command: It chooses Pyodide, and its first word names the Deno to run.
        enable_read_paths: Files and folders that the code may read.
        enable_write_paths: Files and folders that the code may change.
        enable_env_vars: Names of the host's variables that the code gets.
        enable_network_access: Hosts that the code may reach.
        sync_files: Whether changes to the write paths come back.
        tools: Functions that the code may call.
        output_fields: The outputs of `SUBMIT`, as DSPy gives them.
        executor: Where the code runs, as for `Sandbox`.
        policy: The sandbox's limits. The `enable_` arguments add to it.
        max_observation: How many characters of output are returned. None returns all.
    """

    execution_instructions = (
        f"Python runs in a sandbox with limits on time, memory and output. {_STATE} The host's "
        "files, variables and network are out of reach, unless they were granted."
    )

    def __init__(
        self,
        deno_command: Sequence[str] | None = None,
        enable_read_paths: Paths = None,
        enable_write_paths: Paths = None,
        enable_env_vars: Iterable[str] | None = None,
        enable_network_access: Iterable[str] | None = None,
        sync_files: bool = True,
        tools: Tools | None = None,
        output_fields: list[dict[str, Any]] | None = None,
        *,
        executor: ExecutorLike = "auto",
        policy: Policy | None = None,
        max_observation: int | None = None,
    ) -> None:
        limit = observations.MAX_OBSERVATION if max_observation is None else max_observation
        self._observer = observations.Observer(limit, images="drawn, which nobody sees")
        self._cuts_output = max_observation is not None
        source, base = choose(executor, policy)
        if deno_command and source is executor:
            raise ConfigError("deno_command cannot change a pool. Give it Pyodide(deno=...).")
        if deno_command:
            source = _with_deno(source, deno_command)
        scratch = None
        if enable_write_paths and not sync_files:
            scratch = Path(tempfile.mkdtemp(prefix="codeact-"))
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        grants = enable_read_paths, enable_write_paths, enable_env_vars, enable_network_access
        self.policy = widened(base, *grants, scratch)
        self.tools: dict[str, Callable[..., Any]] = dict(
            tools if isinstance(tools, Mapping) else as_tools(tools)
        )
        as_tools(self.tools).check_needs_no_store()
        self.output_fields = output_fields
        toolbox = Toolbox({})
        toolbox.answer_names = ("SUBMIT",)
        self.executor: ExecutorLike = source
        self.sandbox = Sandbox(source, tools=toolbox, policy=self.policy)
        self._granted: dict[str, Callable[..., Any]] = {}
        self._has_state = False

    @classmethod
    def factory(cls, **arguments: Any) -> Callable[[], PythonInterpreter]:
        """Return an `interpreter_factory` for DSPy, which also tells the model the real limits.

        Args:
            arguments: Those of `PythonInterpreter`.
        """
        cls(**arguments)  # so that a mistake shows here
        return _Factory(functools.partial(cls, **arguments))

    def start(self) -> None:
        """Start the sandbox now, and not on first use."""
        self._guarded(self.sandbox.start)

    def execute(self, code: str, variables: Mapping[str, Any] | None = None) -> Any:
        """Run code, and return a `FinalOutput` after `SUBMIT`, or the last value, or the output.

        Args:
            code: Python.
            variables: Values to set first, by name.

        Raises:
            CodeExecutionError: The code failed.
            CodeInterpreterError: The interpreter cannot go on.
        """
        result: StepResult = self._guarded(lambda: self._run(code, variables))
        if result.answer:
            return for_dspy(FinalOutput)(self._outputs(result.answer))
        if result.error and result.error.type in _SYNTAX_ERRORS:
            raise SyntaxError(f"Invalid Python syntax.\n{self._observer.whole(result)}")
        if result.error:
            raise for_dspy(CodeExecutionError)(self._observer.whole(result))
        screen = observations.screen(result)
        has_value = bool(result.text) and not screen.hides_value
        if result.notes or (has_value and any(not isinstance(one, str) for one in screen.output)):
            return self._observer.whole(result)
        if has_value:
            return _as_json_can_hold(result)
        # Programs read this too, and DSPy's modules cut it themselves.
        shown = self._observer.shown(result)
        shown = result.stdout if shown == result.stdout.rstrip("\n") else f"{shown}\n"
        return observations.cut(shown, self._observer.limit) if self._cuts_output else shown

    def __call__(self, code: str, variables: Mapping[str, Any] | None = None) -> Any:
        """The same as `execute`."""
        return self.execute(code, variables)

    def shutdown(self) -> None:
        """Destroy the sandbox."""
        self.sandbox.close()

    def provide_dspy(self) -> None:
        """DSPy asks this before it tells the model that its code may import dspy."""
        self.start()
        if not self.sandbox.environment.has_package("dspy"):
            raise for_dspy(CodeExecutionError)(
                'the sandbox has no dspy. To add it: executor=Container(packages=["dspy"]).'
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _run(self, code: str, variables: Mapping[str, Any] | None) -> StepResult:
        if self.tools != self._granted:
            tools = dict(self.tools)
            self.sandbox.set_tools(tools)
            self._granted = tools
        had_state = self._has_state
        result = self.sandbox.run(code, variables)
        if not (result.ran or had_state) and result.status == "crashed":  # nothing was lost
            result = self.sandbox.run(code, variables)
        self._has_state = result.state != "lost"
        return result

    def _guarded(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except CodeActError as error:
            raise for_dspy(CodeInterpreterError)(str(error)) from error

    def _outputs(self, answer: Answer) -> dict[str, Any]:
        fields = [{"name": "output"}] if self.output_fields is None else self.output_fields
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(field["name"], kind) for field in fields])
        try:
            return dict(signature.bind(*answer.args, **answer.kwargs).arguments)
        except TypeError as error:
            raise for_dspy(CodeExecutionError)(f"TypeError: SUBMIT{signature}: {error}") from None


class _Factory:
    def __init__(self, make: Callable[[], PythonInterpreter]) -> None:
        self._make = make

    def __call__(self) -> PythonInterpreter:
        return self._make()

    def __deepcopy__(self, _: object) -> Self:
        return self  # optimisers copy whole programs

    @functools.cached_property
    def execution_instructions(self) -> str:
        with self._make() as sample:
            return f"{_STATE} {sandbox_summary(sample.sandbox)}"


def _as_json_can_hold(result: StepResult) -> Any:
    """DSPy's modules put it through json.dumps, and a failure there would end their run."""
    try:
        json.dumps(result.value)
    except (TransferError, TypeError, ValueError):
        return result.text
    return result.value


def _with_deno(source: GuestSource, command: Sequence[str]) -> GuestSource:
    if not isinstance(command, list | tuple):
        raise ConfigError('deno_command must be a list, such as ["/usr/local/bin/deno"].')
    executor = source.executor.with_deno(os.fspath(command[0]))
    if list(command[1:]) not in ([], ["run"]):
        warnings.warn(
            "Only the program in deno_command is used. Grant access with the enable_... arguments.",
            stacklevel=3,
        )
    return GuestSource(executor)
