"""CodeAct: the model writes Python, and a sandbox runs it."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack

from codeact.agents.base import Agent, Options
from codeact.agents.code_loop import code_loop
from codeact.errors import SignatureError
from codeact.events import Access, SandboxReady
from codeact.integrations.dspy.interpreter import PythonInterpreter
from codeact.llm import prompts
from codeact.runtime.effects import Loop
from codeact.runtime.guests import Guests
from codeact.runtime.runner import Run
from codeact.signatures.classes import SignatureLike
from codeact_harness.audit import AuditEvent, AuditTarget, as_sink
from codeact_harness.common.units import at_least_one
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.policy.policy import Policy
from codeact_harness.pool import ExecutorLike, choose, underlying
from codeact_harness.sandbox.sandbox import Sandbox
from codeact_harness.session.environment import expected
from codeact_harness.session.payloads import encode_variables
from codeact_harness.tools.toolbox import Tools, as_tools

_ISOLATIONS = ("run", "step")


class CodeAct(Agent):
    """Solves a task by writing Python, reading the result and writing more.

    It holds configuration only, so threads may share it. Each run gets a guest of its own.
    """

    def __init__(
        self,
        signature: SignatureLike = "question -> answer",
        tools: Tools | None = None,
        max_iters: int = 10,
        *,
        executor: ExecutorLike = "auto",
        policy: Policy | None = None,
        isolation: Literal["run", "step"] = "run",
        audit: AuditTarget | None = None,
        interpreter: PythonInterpreter | None = None,
        **options: Unpack[Options],
    ) -> None:
        # Kept, since it may own the folders that its policy grants.
        self._interpreter = interpreter
        if interpreter is not None:
            if not isinstance(interpreter, PythonInterpreter):
                raise ConfigError("interpreter must be a codeact.PythonInterpreter, and no other.")
            if executor != "auto" or policy is not None:
                raise ConfigError("Give the executor and the policy to the interpreter instead.")
            executor, policy = interpreter._executor, interpreter.policy
            tools = as_tools(interpreter.tools) | as_tools(tools)
        super().__init__(signature, tools, options)
        if isolation not in _ISOLATIONS:
            hint = suggest(str(isolation), _ISOLATIONS)
            raise ConfigError(f"There is no isolation {isolation!r}. {hint}")
        self._max_iters = at_least_one("max_iters", max_iters)
        self._executor, self._policy = choose(executor, policy)
        self._audit = as_sink(audit)
        self._isolation = isolation
        for field in self._fields.inputs:
            if field.name in self._tools:
                raise SignatureError(
                    f"An input and a tool are both called {field.name}. Rename one."
                )

    def _check_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        checked = super()._check_inputs(inputs)
        encode_variables(checked, self._policy)
        return checked

    def _prepare(self, run: Run) -> Loop:
        log, keeps_state = run.log, self._isolation == "run"

        def audit(event: AuditEvent) -> None:
            if event.kind in ("network", "file"):
                log.emit(Access(door=event.kind, details=dict(event.details)))
            if self._audit:
                self._audit(event)

        def sandbox() -> Sandbox:
            sink = audit if log.has_listeners else self._audit
            return Sandbox(self._executor, tools=run.toolbox, policy=self._policy, audit=sink)

        executor = underlying(self._executor)
        environment = expected(
            executor,
            self._policy,
            lambda: run.use(Guests(sandbox, log, keeps_state=keeps_state)).started,
        )
        ready = SandboxReady(
            executor=type(executor).__name__.lower(),
            isolation=self._isolation,
            python=environment.python,
            packages=list(environment.packages),
            policy=_without_secrets(self._policy),
        )
        log.emit(ready)
        shape: dict[str, Any] = {"keeps_state": keeps_state, "max_iters": self._max_iters}
        system = prompts.codeact_prompt(
            self._fields, self._tools.values(), self._policy, environment, **shape
        )
        return code_loop(system, self._fields, run.inputs, **shape)


def _without_secrets(policy: Policy) -> dict[str, Any]:
    secret = {"credentials", "env"}
    fields = policy.model_dump(mode="json", exclude_unset=True, exclude=secret)
    return fields | {name: list(getattr(policy, name)) for name in secret if getattr(policy, name)}
