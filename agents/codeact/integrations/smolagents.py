"""An executor for smolagents' CodeAgent. Its tools and managed agents stay on the host."""

from __future__ import annotations

import ast
import io
from collections.abc import Callable, Mapping
from typing import Any

from codeact.prompting import observations
from codeact_harness.audit import AuditTarget
from codeact_harness.common import printable
from codeact_harness.errors import ConfigError, SandboxClosedError, TransferError, require
from codeact_harness.policy import Policy
from codeact_harness.results import StepResult
from codeact_harness.sandbox import LOST_GUEST, ExecutorLike, Sandbox, choose
from codeact_harness.tools import Tool, comes_from


class SmolagentsExecutor:
    """Runs the code of smolagents' `CodeAgent`. Pass it as `CodeAgent(executor=...)`.

    Args:
        executor: Where the code runs, as for `Sandbox`.
        policy: The sandbox's limits and grants.
        audit: A function or a file that gets each `AuditEvent`.
        max_observation: How many characters of a step's result the model reads.
    """

    def __init__(
        self,
        executor: ExecutorLike = "auto",
        *,
        policy: Policy | None = None,
        audit: AuditTarget | None = None,
        max_observation: int = observations.MAX_OBSERVATION,
    ) -> None:
        self._observer = observations.Observer(max_observation, images="drawn, which nobody sees")
        self._theirs = require("smolagents.local_python_executor", extra="smolagents")
        self._executor, self._policy = choose(executor, policy)
        self._audit = audit
        # CodeAgent looks here for what a failed step printed.
        self.state = {"_print_outputs": ""}
        self._sandbox: Sandbox | None = None
        self._tools: list[Tool] = []
        self._final_answer: Callable[..., Any] = lambda answer: answer
        self._variables: dict[str, Any] = {}

    def send_variables(self, variables: Mapping[str, Any]) -> None:
        plain = {name: _plain(value) for name, value in variables.items()}
        self._current().set_inputs(plain)
        self._variables.update(plain)

    def send_tools(self, tools: Mapping[str, Any]) -> None:
        """A run begins with this. An error here reaches the user; in a step, only the model."""
        for tool in tools.values():
            _check_runs_nothing_here(tool)
        others = dict(tools)
        if "final_answer" in others:
            self._final_answer = _guarded("final_answer", others.pop("final_answer"))
        self._tools = [_on_host(name, tool) for name, tool in others.items()]
        try:
            self._current().start().set_tools(self._tools)
        except SandboxClosedError:  # it has outlived its lifetime since the last run
            self.cleanup()
            self._current().start()

    def __call__(self, code_action: str) -> Any:
        self.state["_print_outputs"] = ""
        result = self._step(code_action)
        # smolagents writes these to the terminal as they are.
        seen = self._observer.join(self._observer.shown(result), observations.warned(result))
        logs = self.state["_print_outputs"] = f"{printable(seen)}\n" if seen else ""
        notes = list(result.notes)
        if result.answer:
            answer = self._final_answer(*result.answer.args, **result.answer.kwargs)
            return self._theirs.CodeOutput(answer, logs, True)
        if not result.error and (name := _assigned_last(code_action)):
            result = self._step(name)  # its prompts count on seeing that value
            notes += result.notes
        if result.error:
            told = self._observer.join(observations.problems(result)[0], "\n".join(notes))
            raise self._theirs.InterpreterError(printable(told))
        logs += printable("".join(f"{note}\n" for note in notes))
        return self._theirs.CodeOutput(_last_value(result), logs, False)

    def cleanup(self) -> None:
        """Destroy the guest. The next run starts a new one."""
        if self._sandbox:
            self._sandbox.close()
        self._sandbox = None

    def _step(self, code: str) -> StepResult:
        try:
            return self._current().run(code)
        except SandboxClosedError:  # it has outlived its lifetime
            self.cleanup()
            raise self._theirs.InterpreterError(f"{LOST_GUEST} This code was not run.") from None

    def _current(self) -> Sandbox:
        if self._sandbox is None:
            self._sandbox = Sandbox(
                self._executor, tools=self._tools, policy=self._policy, audit=self._audit
            )
            self._sandbox.set_inputs(self._variables)
        return self._sandbox


def _check_runs_nothing_here(tool: Any) -> None:
    """A managed agent, or one of its own, must not run a model's code on the host."""
    from smolagents import LocalPythonExecutor, PythonInterpreterTool

    name = getattr(tool, "name", None)
    if isinstance(tool, PythonInterpreterTool):
        raise ConfigError(
            f"The tool {name} would run model-written code on this machine. Leave it out, or "
            "use a CodeAgent with executor=SmolagentsExecutor() in its place."
        )
    if isinstance(getattr(tool, "python_executor", None), LocalPythonExecutor):
        raise ConfigError(
            f"The managed agent {name} would run model-written code on this machine. Give it a "
            "sandbox too: CodeAgent(..., executor=SmolagentsExecutor())."
        )
    if hasattr(tool, "managed_agents"):
        for inner in (*tool.managed_agents.values(), *tool.tools.values()):
            _check_runs_nothing_here(inner)


def _on_host(name: str, tool: Any) -> Tool:
    call = _guarded(name, tool)
    description = getattr(tool, "description", None) or ""
    return Tool(lambda *args, **kwargs: _plain(call(*args, **kwargs)), name, description)


def _guarded(name: str, tool: Any) -> Callable[..., Any]:
    """The guest may pass what the tool declares, and none of the options of its `__call__`."""
    inputs = list(getattr(tool, "inputs", None) or ())

    def call(*args: Any, **kwargs: Any) -> Any:
        for unknown in kwargs.keys() - inputs if hasattr(tool, "inputs") else ():
            raise TypeError(f"{name}() has no argument {unknown!r}; it has {', '.join(inputs)}")
        return tool(*args, **kwargs)

    return call


def _plain(value: Any) -> Any:
    if comes_from(value, "smolagents") and hasattr(value, "to_raw"):
        value = value.to_raw()
    if comes_from(value, "PIL"):
        buffer = io.BytesIO()
        value.save(buffer, "PNG")
        return buffer.getvalue()
    return value


def _assigned_last(code: str) -> str | None:
    try:
        body = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the guest's Python is newer
        return None
    match body:
        case [*_, ast.Assign([ast.Name(name), *_]) | ast.AugAssign(ast.Name(name))]:
            return name
    return None


def _last_value(result: StepResult) -> Any:
    """smolagents shows it through `str`, on the host, where pandas would hide columns."""
    if observations.screen(result).hides_value:
        return None
    try:
        if comes_from(result.value, "pandas") and hasattr(result.value, "iloc"):
            return result.value if str(result.value) == result.text else printable(result.text)
        return printable(result.value) if isinstance(result.value, str) else result.value
    except TransferError:
        return printable(result.text)
