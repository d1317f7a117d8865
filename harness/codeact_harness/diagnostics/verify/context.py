"""What a probe works with: sandboxes under the user's policy, canaries and a scratch folder."""

import contextlib
import json
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from codeact_harness.executors.base import Executor
from codeact_harness.policy import Policy, survey
from codeact_harness.results import StepError, StepResult
from codeact_harness.sandbox.sandbox import Sandbox
from codeact_harness.tools.toolbox import Tools

_AS_PROGRAM = """
import ast, json, sys
code, names = json.load(sys.stdin)
tree = ast.parse(code)
tree.body += [] if isinstance(tree.body[-1], ast.Expr) else ast.parse("None").body
last = tree.body.pop().value
exec(compile(tree, "probe", "exec"), names)
sys.stderr.write("\\n" + json.dumps(eval(compile(ast.Expression(last), "probe", "eval"), names)))
"""


class Broken(Exception):
    """A promise does not hold, or could not be tried."""


class NotApplicable(Exception):
    """The promise is not made here."""


@dataclass(frozen=True)
class Probe:
    promise: int
    check: Callable[["ProbeContext"], str]
    """Returns what it saw, or raises."""
    only: str | None = None
    as_program: bool = False
    """Its code runs through `exec`, and not as a step."""

    @property
    def name(self) -> str:
        return "program_" * self.as_program + self.check.__name__


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def evaluate(box: Sandbox, code: str, **variables: Any) -> Any:
    """A probe that fails has shown nothing, so that counts as broken too."""
    result = box.run(code, variables)
    if result.error:
        raise Broken(f"the probe itself failed: {result.error.type}: {result.error.message[:200]}")
    return result.value


class _ProbedSandbox(Sandbox):
    """While `as_program` says so, a step's code runs in a program, so that one probe tries both."""

    as_program: Callable[[], bool]

    def run(self, code: str, variables: Mapping[str, Any] | None = None, **_: Any) -> StepResult:
        if not self.as_program():
            return super().run(code, variables)
        done = self.exec(["python3", "-c", _AS_PROGRAM], stdin=json.dumps([code, variables or {}]))
        error = None if done.status == "ok" else StepError(done.status, done.stderr[-200:])
        return StepResult(
            step=0,
            status="timeout" if done.status == "cpu_timeout" else done.status,
            state="kept",
            stdout=done.stdout,
            truncated=done.truncated,
            error=error,
            duration=done.duration,
            _load_value=lambda: json.loads(done.stderr.rpartition("\n")[2]),
        )


class ProbeContext:
    """What a probe makes within `for_probe` is removed when that probe ends."""

    def __init__(self, executor: Executor, policy: Policy) -> None:
        self.executor = executor.resolve()
        self.name = self.executor.name
        self.kind = "container" if self.executor.capabilities.linux else "pyodide"
        # A probe must not write to the user's folders, nor be cut short by limits that it does
        # not try.
        room = {"timeout": 30, "lifetime": 600, "max_transfer": max(policy.max_transfer, 1 << 20)}
        self.policy = policy.model_copy(update={"write_paths": {}, **room})
        self._shared: Sandbox | None = None
        self.as_program = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shared:
            self._shared.close()

    def check_policy(self) -> None:
        """Raise for a mistake in the policy itself, which is no broken promise."""
        self.executor.accept(self.policy, survey(self.policy))

    @contextlib.contextmanager
    def for_probe(self, *, as_program: bool = False) -> Iterator[None]:
        self.as_program = as_program
        with contextlib.ExitStack() as self.cleanup:
            self.canary = secrets.token_hex(16)
            self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
            self.folder.chmod(0o755)
            yield

    @property
    def shared(self) -> Sandbox:
        """For probes that only look."""
        self._shared = self._shared or self.sandbox()
        return self._shared

    def fresh(self, tools: Tools | None = None, **changes: Any) -> Sandbox:
        return self.cleanup.enter_context(self.sandbox(tools, **changes))

    def sandbox(self, tools: Tools | None = None, **changes: Any) -> Sandbox:
        policy = self.policy.model_copy(update=changes)
        box = _ProbedSandbox(self.executor, tools=tools, policy=policy)
        box.as_program = lambda: self.as_program
        return box

    @property
    def on_gvisor(self) -> bool:
        return self.kind == "container" and self.shared.environment.gvisor
