"""The CodeAct agent: configuration, and the two thin drivers of its loop."""

import contextlib
from collections.abc import Mapping
from typing import Any, Literal

from codeact import prompts
from codeact.errors import SignatureError
from codeact.lm import as_model
from codeact.loop import AskModel, Loop, RunCode, codeact_loop
from codeact.model import Model, ModelFunction
from codeact.prediction import Prediction
from codeact.signature import parse_signature
from codeact_harness.audit import AuditTarget, as_sink
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.executors import as_executor
from codeact_harness.executors.base import Executor
from codeact_harness.policy import Policy, as_policy
from codeact_harness.sandbox import Sandbox
from codeact_harness.tools import Tools, as_tools
from codeact_harness.values import encode_variables

_ISOLATIONS = ("run", "step")


class CodeAct:
    """Solves a task by writing Python, reading the result and writing more.

    It holds configuration only, so threads may share it. Each run gets a guest of its own.
    """

    def __init__(
        self,
        signature: str = "question -> answer",
        tools: Tools | None = None,
        *,
        lm: str | Model | ModelFunction | None = None,
        executor: str | Executor = "auto",
        policy: Policy | None = None,
        max_iters: int = 10,
        isolation: Literal["run", "step"] = "run",
        audit: AuditTarget | None = None,
    ) -> None:
        if type(max_iters) is not int or max_iters < 1:
            raise ConfigError(f"max_iters must be a whole number of 1 or more, not {max_iters!r}.")
        if isolation not in _ISOLATIONS:
            hint = suggest(str(isolation), _ISOLATIONS)
            raise ConfigError(f"There is no isolation {isolation!r}. {hint}")
        self._fields = parse_signature(signature)
        self._tools = as_tools(tools)
        self._executor = as_executor(executor)
        self._policy = as_policy(policy)
        self._audit = as_sink(audit)
        self._lm = lm
        self._max_iters = max_iters
        self._keeps_state = isolation == "run"
        for field in self._fields.inputs:
            if field.name in self._tools:
                raise SignatureError(
                    f"An input and a tool are both called {field.name}. Rename one."
                )

    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Prediction:
        model, inputs = as_model(self._lm), self._check(unnamed, inputs)
        with contextlib.ExitStack() as guests:
            sandbox = guests.enter_context(self._sandbox())
            loop, used = self._loop(sandbox, inputs), False
            outcome: object = None
            while not isinstance(request := _advance(loop, outcome), Prediction):
                if isinstance(request, AskModel):
                    outcome = model.complete(request.for_model(model.sees))
                    continue
                if used and not self._keeps_state:
                    guests.close()
                    sandbox = guests.enter_context(self._sandbox())
                outcome, used = sandbox.run(request.code, request.variables), True
            return request

    async def acall(self, /, *unnamed: Any, **inputs: Any) -> Prediction:
        model, inputs = as_model(self._lm), self._check(unnamed, inputs)
        async with contextlib.AsyncExitStack() as guests:
            sandbox = await guests.enter_async_context(self._sandbox())
            loop, used = self._loop(sandbox, inputs), False
            outcome: object = None
            while not isinstance(request := _advance(loop, outcome), Prediction):
                if isinstance(request, AskModel):
                    outcome = await model.acomplete(request.for_model(model.sees))
                    continue
                if used and not self._keeps_state:
                    await guests.aclose()
                    sandbox = await guests.enter_async_context(self._sandbox())
                outcome, used = await sandbox.arun(request.code, request.variables), True
            return request

    def _check(self, unnamed: tuple[Any, ...], inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Find what is wrong with the inputs before a guest or a token is spent on them."""
        if unnamed:
            call = ", ".join(f"{field.name}=..." for field in self._fields.inputs)
            raise SignatureError(f"Pass the inputs by name: agent({call}).")
        checked = self._fields.check_inputs(inputs)
        encode_variables(checked, self._policy)
        return checked

    def _sandbox(self) -> Sandbox:
        return Sandbox(
            self._executor, tools=self._tools.values(), policy=self._policy, audit=self._audit
        )

    def _loop(self, sandbox: Sandbox, inputs: Mapping[str, Any]) -> Loop:
        shape: dict[str, Any] = {"keeps_state": self._keeps_state, "max_iters": self._max_iters}
        system = prompts.system_prompt(
            self._fields, self._tools.values(), self._policy, sandbox.environment, **shape
        )
        return codeact_loop(system, self._fields, inputs, **shape)


def _advance(loop: Loop, outcome: object) -> AskModel | RunCode | Prediction:
    try:
        return loop.send(outcome)
    except StopIteration as end:
        prediction: Prediction = end.value
        return prediction
