"""CodeAct: the model writes Python, and a sandbox runs it."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Container, Mapping
from typing import Any, Literal, Protocol, Unpack

from codeact.agents.base import Agent, Options
from codeact.agents.code_loop import CodeLoop, LoopSettings
from codeact.agents.conversation import Conversation, FilePath
from codeact.errors import NoAnswerError, SignatureError
from codeact.events import Access, SandboxReady
from codeact.prompting import prompts
from codeact.prompting.code_prompt import codeact_prompt
from codeact.prompting.observations import MAX_OBSERVATION, Observer
from codeact.prompting.previews import MAX_PREVIEW, is_image, variables
from codeact.prompting.tool_prompts import MAX_STUBS, checked_size, describe_tools
from codeact.prompting.transcript import Transcript
from codeact.runtime.effects import Loop
from codeact.runtime.runner import Run
from codeact.signatures.classes import SignatureLike
from codeact_harness.audit import AuditEvent, AuditTarget, as_sink
from codeact_harness.common import (
    DeadlineExceeded,
    at_least_one,
    before_exit,
    parse_duration,
    positive,
)
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.file import from_image
from codeact_harness.policy import Policy
from codeact_harness.sandbox import (
    Environment,
    ExecutorLike,
    Inputs,
    LastingSandbox,
    Sandbox,
    Snapshot,
    choose,
)
from codeact_harness.tools import Tools, as_tools

_ISOLATIONS = ("run", "step")


class Interpreter(Protocol):
    def _settings(self) -> tuple[ExecutorLike, Policy, Tools]: ...


class CodeAct(Agent):
    """Solves a task by writing Python, reading the result and writing more.

    It holds configuration only, so threads may share it. Each run gets a guest of its own.
    """

    _before_close: Callable[[Sandbox], object] | None = None
    """For the command line. It sees each sandbox of a run that was not cut short."""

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
        interpreter: Interpreter | None = None,
        native_calls: bool = False,
        max_observation: int = MAX_OBSERVATION,
        max_preview: int = MAX_PREVIEW,
        max_stubs: int = MAX_STUBS,
        **options: Unpack[Options],
    ) -> None:
        # Kept, since it may own the folders that its policy grants.
        self._interpreter = interpreter
        if interpreter is not None:
            if not hasattr(interpreter, "_settings"):
                raise ConfigError("interpreter must be a codeact.PythonInterpreter, and no other.")
            if executor != "auto" or policy is not None:
                raise ConfigError("Give the executor and the policy to the interpreter instead.")
            executor, policy, own = interpreter._settings()
            tools = as_tools(own) | as_tools(tools)
        super().__init__(signature, tools, options)
        if isolation not in _ISOLATIONS:
            hint = suggest(str(isolation), _ISOLATIONS)
            raise ConfigError(f"There is no isolation {isolation!r}. {hint}")
        self._max_iters = at_least_one("max_iters", max_iters)
        self._observer = Observer(max_observation)
        self._max_preview = at_least_one("max_preview", max_preview)
        self._max_stubs = checked_size(max_stubs)
        self._source, self._policy = choose(executor, policy)
        self._tools.check_lifetime(self._policy.lifetime)
        self._audit = as_sink(audit)
        self._isolation, self._native_calls = isolation, bool(native_calls)
        for field in self._fields.inputs:
            if field.name in self._tools:
                raise SignatureError(
                    f"An input and a tool are both called {field.name}. Rename one."
                )

    def conversation(
        self, *, resume: FilePath | None = None, max_idle: float | str = "5m"
    ) -> Conversation:
        """Calls that share their messages and their sandbox. `resume` is a file that `save` wrote.

        After `max_idle` without use, it gives up its guest, and later goes on from a snapshot.
        """
        if self._isolation != "run":
            raise ConfigError(
                'A conversation keeps its state, which isolation="step" forbids. Drop that.'
            )
        seconds = positive("max_idle", max_idle, parse_duration) or math.inf
        hints = [field.type for field in self._fields.inputs + self._fields.outputs]

        def make_sandbox(chat: Conversation, snapshot: Snapshot | None) -> LastingSandbox:
            owner = weakref.ref(chat)
            audit = functools.partial(self._report, lambda: getattr(owner(), "_run", None))
            shared = self._source, self._tools, self._policy
            return LastingSandbox(*shared, audit, snapshot, hints, seconds)

        return Conversation._of(self, resume, make_sandbox, self._policy.max_transfer)

    def _check_inputs(self, inputs: Mapping[str, Any], earlier: Container[str]) -> Inputs:
        (checked := super()._check_inputs(inputs, earlier)).encode(self._policy)
        return checked

    def _report(self, current: Callable[[], Run | None], event: AuditEvent) -> None:
        if event.kind in ("network", "file") and (run := current()):
            run.log.emit(Access(door=event.kind, details=dict(event.details)))
        if self._audit:
            self._audit(event)

    def _own_sandbox(self, run: Run, owned: contextlib.ExitStack) -> Environment:
        """A guest starts while the model thinks, and ends without holding up the answer."""

        def lend() -> Sandbox:
            report = functools.partial(self._report, lambda: run)
            sink = report if run.log.has_listeners else self._audit
            box = run.sandbox = Sandbox(
                self._source, tools=run.toolbox, policy=self._policy, audit=sink
            )
            box._keep(run.inputs)
            owned.callback(before_exit, box.close)
            if look := self._before_close:
                owned.push(functools.partial(_unless_interrupted, look, box))
            return box

        def replace() -> None:
            owned.close()
            run.started = lend()._begin()

        run.after_step = None if self._isolation == "run" else replace
        environment, run.started = run.scope.call(lend()._expect)
        return environment

    def _prepare(self, run: Run, owned: contextlib.ExitStack) -> Loop:
        news: list[str] = []
        try:
            if isinstance(run.sandbox, LastingSandbox):
                environment, run.started, news = run.sandbox.lend(
                    run.toolbox, run.inputs, run.scope
                )
            else:
                environment = self._own_sandbox(run, owned)
        except DeadlineExceeded:
            raise NoAnswerError(
                "The time budget ran out before the sandbox was ready. Ask again, or raise "
                "Budget(time=...)."
            ) from None
        if not environment.has_package("pillow"):
            _images_as_files(run.inputs, self._policy)
        ready = SandboxReady(
            executor=self._source.executor.resolve().name,
            isolation=self._isolation,
            python=environment.python,
            packages=list(environment.packages),
            policy=_without_secrets(self._policy),
            notes=news,
        )
        run.log.emit(ready)

        settings = LoopSettings(
            fields=self._fields,
            max_iters=self._max_iters,
            observer=self._observer,
            tool_names=frozenset(self._tools),
            keeps_state=self._isolation == "run",
            native_calls=self._native_calls and run.model._takes_tools,
            is_chat=bool(run.memory),
        )
        values, limit = run.inputs.values, self._max_preview
        task = "\n\n".join([*news, prompts.variables_prompt(self._fields, values, limit)])
        transcript = Transcript(self._system_prompt(settings, environment), task)
        if run.memory:
            transcript.describe_inputs(values, lambda one: variables(one, limit) + prompts.AS_GIVEN)
        return CodeLoop(settings, run.begin(transcript), run.inputs).run()

    def _system_prompt(self, settings: LoopSettings, environment: Environment) -> str:
        inputs = [field.name for field in self._fields.inputs]
        return codeact_prompt(
            self._fields,
            describe_tools(self._tools, self._policy, self._max_stubs, inputs),
            self._policy,
            environment,
            keeps_state=settings.keeps_state,
            max_iters=settings.max_iters,
            native=settings.native_calls,
            max_observation=self._observer.limit,
            is_chat=settings.is_chat,
        )


def _images_as_files(inputs: Inputs, policy: Policy) -> None:
    """For a guest that has no pillow."""
    found = {name: from_image(one, name) for name, one in inputs.values.items() if is_image(one)}
    if found:
        inputs.update(found, policy)


def _unless_interrupted(
    look: Callable[[Sandbox], object], sandbox: Sandbox, _: object, error: object, __: object
) -> None:
    if error is None or isinstance(error, Exception):
        look(sandbox)


def _without_secrets(policy: Policy) -> dict[str, Any]:
    secret = {"credentials", "env"}
    fields = policy.model_dump(mode="json", exclude_unset=True, exclude=secret)
    return fields | {name: list(getattr(policy, name)) for name in secret if getattr(policy, name)}
