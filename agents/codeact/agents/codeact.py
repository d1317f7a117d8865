"""CodeAct: the model writes Python, and a sandbox runs it."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import textwrap
from collections.abc import Callable
from typing import Any, Literal, Protocol, Unpack, runtime_checkable

from codeact.agents.base import Agent, Options
from codeact.agents.code_loop import CodeLoop, LoopSettings
from codeact.agents.own_sandbox import OwnSandbox
from codeact.conversations.config import Config
from codeact.conversations.conversation import Conversation
from codeact.conversations.store.store import Store
from codeact.conversations.stored_conversation import FilePath
from codeact.errors import NoAnswerError, SignatureError
from codeact.events import Access, SandboxReady
from codeact.prompting import prompts
from codeact.prompting.code_prompt import codeact_prompt
from codeact.prompting.observations import MAX_OBSERVATION, Observer
from codeact.prompting.previews import MAX_PREVIEW, is_image, variables
from codeact.prompting.tool_prompts import MAX_STUBS, checked_size, describe_setup, describe_tools
from codeact.prompting.transcript import Transcript
from codeact.runtime.effects import Loop
from codeact.runtime.run_sandbox import RunSandbox
from codeact.runtime.runner import Run
from codeact.signatures.classes import SignatureLike
from codeact_harness.audit import AuditEvent, AuditTarget, as_sink
from codeact_harness.common import (
    DeadlineExceeded,
    at_least_one,
    block_on,
    compute,
    parse_duration,
    positive,
)
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.file import from_image
from codeact_harness.identity import Identity
from codeact_harness.policy import Policy
from codeact_harness.sandbox import (
    Environment,
    ExecutorLike,
    Inputs,
    Sandbox,
    SandboxCore,
    SetupCode,
    SnapshotData,
    as_sandbox,
    choose,
)
from codeact_harness.skills import SkillPaths, Skills
from codeact_harness.tools import Toolbox, Tools, as_tools

_ISOLATIONS = ("run", "step")


@runtime_checkable
class Interpreter(Protocol):
    """As `PythonInterpreter` is."""

    executor: ExecutorLike
    policy: Policy
    tools: dict[str, Callable[..., Any]]


class CodeAct(Agent):
    """An agent that solves a task by writing Python, reading the result and writing more.

        agent = CodeAct("prices: list[float] -> total: float", lm="openai/gpt-5.4-mini")
        print(agent(prices=[1.5, 2.5]).total)

    The code runs in a sandbox, and each run gets a new one. An agent holds configuration only, so
    threads may share it.

    Args:
        signature: The inputs and the outputs, as text or as a `Signature`.
        tools: Your functions, which the model's code may call. They run on the host. A list of
            functions, `Tool`s, toolsets and other agents, or a dict of names to them.
        max_iters: The most turns that the model gets. Then one last call asks for the answer.
        executor: Where the code runs: "auto", "container", "bubblewrap", "pyodide", "kubernetes",
            "remote", an executor such as `Container(...)`, or a `Pool`.
        policy: The sandbox's limits, and the hosts and files that it may use. None is `Policy()`.
        setup: Python that runs in the sandbox before the first step, and again if the variables
            are lost. The model is told what it defines.
        skills: Folders, each of which is an Agent Skill or holds several. They are read now.
        isolation: "step" gives each step a new sandbox, in which only the inputs are set.
        audit: A function or a file that gets each `AuditEvent`.
        interpreter: A `PythonInterpreter`, whose executor, policy and tools are used.
        native_calls: Have the model send its code as a tool call, and not in a fenced block.
        max_observation: How many characters of a step's result the model reads.
        max_preview: A text input of up to so many characters is shown whole in the prompt.
        max_stubs: If the tools' descriptions take more characters than this, the model gets an
            index, and searches for the tools that it needs.
        instructions: Text that is added to the prompt, after the signature's own.
        lm: The model: a litellm name, an `LM`, or a function from chat messages to text. The
            default is the name in `$CODEACT_MODEL`.
        budget: A `Budget` of time, tokens or money for each run.
        on_event: A function that is called with each event of a run.
        record: A file to which each run is appended, or a folder that gets a file for each.

    Raises:
        ConfigError: An argument is wrong.
    """

    def __init__(
        self,
        signature: SignatureLike = "question -> answer",
        tools: Tools | None = None,
        max_iters: int = 10,
        *,
        executor: ExecutorLike = "auto",
        policy: Policy | None = None,
        setup: str | None = None,
        skills: SkillPaths | None = None,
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
            if not isinstance(interpreter, Interpreter):
                raise ConfigError("interpreter must be a codeact.PythonInterpreter, and no other.")
            if executor != "auto" or policy is not None:
                raise ConfigError("Give the executor and the policy to the interpreter instead.")
            executor = interpreter.executor
            policy = interpreter.policy
            tools = as_tools(interpreter.tools) | as_tools(tools)
        self._skills = Skills(skills)
        super().__init__(signature, self._skills.added_to_tools(as_tools(tools)), options)
        if not isinstance(setup or "", str):
            raise ConfigError("setup must be Python, as text. For a file, pass its read_text().")
        self._setup = textwrap.dedent(setup or "").rstrip()
        if isolation not in _ISOLATIONS:
            hint = suggest(str(isolation), _ISOLATIONS)
            raise ConfigError(f"There is no isolation {isolation!r}. {hint}")
        self._max_iters = at_least_one("max_iters", max_iters)
        self._observer = Observer(max_observation)
        self._max_preview = at_least_one("max_preview", max_preview)
        self._max_stubs = checked_size(max_stubs)
        self._source, policy = choose(executor, policy)
        self._policy = self._skills.added_to_policy(policy)
        self._tools.check_lifetime(self._policy.lifetime)
        self._runs.policy = self._policy
        self._audit = as_sink(audit)
        self._isolation = isolation
        self._native_calls = bool(native_calls)
        for field in self._fields.inputs:
            if field.name in self._tools:
                raise SignatureError(
                    f"An input and a tool are both called {field.name}. Rename one."
                )

    def conversation(
        self,
        *,
        id: str | None = None,
        store: Store | None = None,
        resume: FilePath | None = None,
        max_idle: float | str = "5m",
    ) -> Conversation:
        """Start or open a conversation, whose calls share their messages and their sandbox.

        Args:
            id: Its name in the store, such as "user-7". A new one begins a conversation. Without
                one, it gets a random name.
            store: A `Store`, in which each call is saved.
            resume: A file that `Conversation.save` wrote. With a store, it is copied in.
            max_idle: After so long without use, the state is saved and the guest is given up. The
                next call restores it.

        Raises:
            ConfigError: The file is damaged, or the agent has `isolation="step"`.
            ConflictError: A file is to be copied in, and the store has that id already.
            StoreError: The store cannot be read.
        """
        if self._isolation != "run":
            raise ConfigError(
                'A conversation keeps its state, which isolation="step" forbids. Drop that.'
            )
        seconds = positive("max_idle", max_idle, parse_duration) or math.inf
        hints = [field.type for field in self._fields.inputs + self._fields.outputs]

        def make_core(
            conversation: str, snapshot: SnapshotData | None, find_run: Callable[[], Run | None]
        ) -> SandboxCore:
            return SandboxCore(
                self._source,
                self._policy,
                Toolbox(self._tools),
                audit=functools.partial(self._report, find_run),
                identity=Identity.new({"conversation": conversation}),
                max_idle=seconds,
                snapshot=snapshot,
                hints=hints,
                skills=self._skills,
            )

        config = Config(
            kind="CodeAct",
            runs=self._runs,
            prepare=self._prepare,
            make_core=make_core,
            id=id,
            store=store,
            resume=resume,
        )
        return Conversation(config)

    def _before_close(self, sandbox: Sandbox) -> None:
        """For a subclass. It sees each sandbox of a run that was not cut short.

        It is called on the caller's thread, so it must not block under `acall`.
        """

    def _report(self, find_run: Callable[[], Run | None], event: AuditEvent) -> None:
        run = find_run()
        if run and event.kind in ("network", "file"):
            block_on(run.log.emit(Access(door=event.kind, details=dict(event.details))))
        if self._audit:
            self._audit(event)

    def _own_sandbox(self, run: Run, owned: contextlib.ExitStack) -> OwnSandbox:
        def make_core() -> SandboxCore:
            report = functools.partial(self._report, lambda: run)
            return SandboxCore(
                self._source,
                self._policy,
                run.toolbox,
                audit=report if run.log.has_listeners else self._audit,
                identity=Identity.new({"run": run.log.id}),
                inputs=run.inputs,
                skills=self._skills,
            )

        def before_close(core: SandboxCore) -> None:
            self._before_close(as_sandbox(core))

        is_new_for_each_step = self._isolation == "step"
        return OwnSandbox(make_core, owned, before_close, is_new_for_each_step=is_new_for_each_step)

    async def _prepare(self, run: Run, owned: contextlib.ExitStack) -> Loop:
        sandbox = run.sandbox or self._own_sandbox(run, owned)
        run.sandbox = sandbox
        try:
            environment, notes = await self._prepare_sandbox(run, sandbox)
            definitions = await self._run_setup(run, sandbox)
        except DeadlineExceeded:
            raise NoAnswerError(
                "The time budget ran out before the sandbox was ready. Ask again, or raise "
                "Budget(time=...)."
            ) from None
        if notes and sandbox.setup and sandbox.setup.has_run:
            notes = [*notes, prompts.SETUP_IS_BACK]
        return await compute(lambda: self._make_loop(run, environment, definitions, notes))

    def _make_loop(
        self, run: Run, environment: Environment, definitions: dict[str, str], notes: list[str]
    ) -> Loop:
        settings = LoopSettings(
            fields=self._fields,
            max_iters=self._max_iters,
            observer=self._observer,
            tool_names=frozenset(self._tools),
            keeps_state=self._isolation == "run",
            native_calls=self._native_calls and run.model.takes_tools,
            is_chat=run.is_chat,
        )
        values = run.inputs.values
        limit = self._max_preview
        task = "\n\n".join([*notes, prompts.variables_prompt(self._fields, values, limit)])
        transcript = Transcript(self._system_prompt(settings, environment, definitions), task)
        if run.is_chat:
            transcript.describe_inputs(values, lambda one: variables(one, limit) + prompts.AS_GIVEN)
        return CodeLoop(settings, run.begin(transcript), values).run(run.paused_turn)

    async def _prepare_sandbox(
        self, run: Run, sandbox: RunSandbox
    ) -> tuple[Environment, list[str]]:
        """Return what the guest will offer, and what the model must know of its state."""
        environment, notes = await sandbox.get_ready(run.scope)
        if not environment.has_package("pillow"):
            await compute(lambda: _images_as_files(run.inputs, self._policy))
        sandbox.use_inputs(run.inputs)
        ready = SandboxReady(
            sandbox=sandbox.core.identity.id,
            executor=self._source.executor.resolve().name,
            isolation=self._isolation,
            python=environment.python,
            packages=list(environment.packages),
            policy=_without_secrets(self._policy),
            notes=notes,
            setup=self._setup,
            file_arguments=copy.deepcopy(self._tools.file_arguments),
        )
        await run.log.emit(ready)
        return environment, notes

    async def _run_setup(self, run: Run, sandbox: RunSandbox) -> dict[str, str]:
        """Return a stub for each name that it defines."""
        if not self._setup:
            return {}
        # Not the run's own toolbox, whose journal expects a step's calls only.
        toolbox = Toolbox(self._tools, run.log.watch_tool, run.log.report_question)
        toolbox.counts = run.toolbox.counts
        inputs = [field.name for field in self._fields.inputs]
        given = () if run.paused_turn else run.inputs.values
        sandbox.setup = SetupCode(self._setup, toolbox, inputs, given)
        await sandbox.check_started(run.scope)
        await sandbox.setup.make_sure(sandbox.core, run.scope)
        run.log.take_tool_notes(has_failed=False)  # They are not about the model's first step.
        return sandbox.setup.definitions

    def _system_prompt(
        self, settings: LoopSettings, environment: Environment, definitions: dict[str, str]
    ) -> str:
        inputs = [field.name for field in self._fields.inputs]
        given = prompts.sections(
            describe_tools(self._tools, self._policy, self._max_stubs, inputs),
            describe_setup(definitions, self._max_stubs),
            self._skills.describe(),
        )
        return codeact_prompt(
            self._fields,
            given,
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


def _without_secrets(policy: Policy) -> dict[str, Any]:
    secret = {"credentials", "env"}
    fields = policy.model_dump(mode="json", exclude_unset=True, exclude=secret)
    return fields | {name: list(getattr(policy, name)) for name in secret if getattr(policy, name)}
