"""Calls of one agent that share their messages and their sandbox."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import dataclasses
import os
import weakref
from collections.abc import Awaitable, Callable
from typing import Self

from codeact.conversations import stored_conversation
from codeact.conversations.history import History
from codeact.conversations.shared_sandbox import SharedSandbox
from codeact.conversations.stored_conversation import AgentKind, FilePath, StoredConversation
from codeact.errors import NoAnswerError
from codeact.events import End, Event
from codeact.prediction import Prediction
from codeact.prompting import prompts
from codeact.runtime.caller import Caller
from codeact.runtime.effects import Loop
from codeact.runtime.run_factory import Call, RunFactory
from codeact.runtime.run_log import Listener
from codeact.runtime.runner import Run
from codeact_harness.common import (
    CancelScope,
    Slots,
    block_on,
    callers_scope,
    compute,
    is_blocking,
    off_loop,
    running_loop,
)
from codeact_harness.errors import ConfigError, SandboxClosedError
from codeact_harness.policy import Policy
from codeact_harness.sandbox import Sandbox, SandboxCore, SnapshotData, as_sandbox

# Takes the conversation's id, the state to start from, and a way to find the run under way.
MakeCore = Callable[[str, SnapshotData | None, Callable[[], Run | None]], SandboxCore]

# The calls and saves that wait for the current tool, model or listener.
_waiting: contextvars.ContextVar[tuple[CancelScope, ...]] = contextvars.ContextVar(
    "conversations", default=()
)


@dataclasses.dataclass(frozen=True)
class Setup:
    """What an agent gives its conversation."""

    kind: AgentKind
    runs: RunFactory
    prepare: Callable[[Run, contextlib.ExitStack], Awaitable[Loop]]
    resume: FilePath | None
    make_core: MakeCore | None = None


class Conversation(Caller):
    """Calls of one agent that share their messages and their sandbox.

        with agent.conversation() as chat:
            chat(data=File("sales.csv"), question="Which region sold most?")
            chat(question="And least?")

    Get one from `agent.conversation()`, and call it as you would the agent. An input that was given
    once may be left out. Threads and tasks may share it: their calls run one after another.
    """

    def __init__(self, _setup: Setup | None = None) -> None:
        if not isinstance(_setup, Setup):
            raise ConfigError("Get a conversation from agent.conversation().")
        self._setup = _setup
        self._tools = _setup.runs.tools
        self._lock = Slots()
        self._process = os.getpid()
        self._holder: CancelScope | None = None
        self._run: Run | None = None
        self._is_closed = False

        if _setup.resume is None:
            stored = StoredConversation(_setup.kind, History())
        else:
            policy = _setup.runs.policy or Policy()
            stored = stored_conversation.read(_setup.resume, _setup.kind, policy)
        self._history = stored.history
        self._shared: SharedSandbox | None = None
        self._sandbox: Sandbox | None = None
        if _setup.make_core:
            core = _setup.make_core(self._history.id, stored.snapshot, self._run_finder())
            self._shared = SharedSandbox(core, stored.notes)
            self._sandbox = as_sandbox(core, has_agents_tools=True)

    @property
    def sandbox(self) -> Sandbox:
        """Its `Sandbox`, for files and steps of your own. The model is not told of those."""
        if self._sandbox is None:
            raise ConfigError("ReAct runs no code, so it has no sandbox. Use CodeAct.")
        return self._sandbox

    def save(self, path: FilePath) -> dict[str, str]:
        """Write the messages and the sandbox's state to one file, for `resume`.

        Args:
            path: The file. It is written whole or not at all.

        Returns:
            Each thing that could not be saved, and why. It is empty if all was saved.

        Raises:
            ConfigError: The file cannot be written, or holds something else.
            SandboxClosedError: The conversation is closed.
        """
        return block_on(self._save(path, CancelScope()))

    async def asave(self, path: FilePath) -> dict[str, str]:
        """The async form of `save`."""
        scope = callers_scope()
        # Shielded, since a file that is being written is finished, and needs the lock until then.
        saving = asyncio.create_task(self._save(path, scope))
        saving.add_done_callback(lambda _: saving.cancelled() or saving.exception())
        try:
            return await asyncio.shield(saving)
        finally:
            scope.cancel()

    def close(self) -> None:
        """Destroy the sandbox, and whatever was not saved. `with` and `async with` call this."""
        self._is_closed = True
        if self._sandbox:
            self._sandbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        if self._shared:
            await self._shared.core.close()

    def __repr__(self) -> str:
        return f"Conversation({self._history.id!r}, {len(self._history.calls)} calls)"

    async def _call(self, call: Call) -> Prediction:
        runs = self._setup.runs
        history = self._history
        with contextlib.ExitStack() as stack:
            await self._lock_for(stack, CancelScope(call.scope), runs.budget.time)
            run, start = await compute(lambda: runs.make(call, history.given, self._guarded))
            run.add_earlier_calls = history.begin
            run.sandbox = self._shared
            self._run = run
            start = dataclasses.replace(start, conversation=history.id, previous=history.last_run)
            # Entered again, so that it releases the lock before the last event is reported. On
            # that event, a listener may save or ask again.
            async with run.reporting(start):
                with stack:
                    return await self._drive(run, stack)

    async def _drive(self, run: Run, owned: contextlib.ExitStack) -> Prediction:
        fields = self._setup.runs.fields
        try:
            prediction = await run.drive(await self._setup.prepare(run, owned))
            ending = await compute(lambda: prompts.ending(fields, prediction.to_dict()))
        except BaseException as error:
            self._end(run, prompts.UNANSWERED, error)
            raise
        self._end(run, ending)
        return prediction

    def _end(self, run: Run, ending: str, failure: BaseException | None = None) -> None:
        tool_calls = run.log.calls.conclude() if run.log.calls else []
        kept = self._history.end(run.log.id, ending, failure, tool_calls)
        self._run = None
        if self._shared:
            self._shared.detach(keeps_inputs=kept.inputs, has_read_notes=kept.request)

    async def _save(self, path: FilePath, scope: CancelScope) -> dict[str, str]:
        with contextlib.ExitStack() as stack:
            await self._lock_for(stack, scope)
            stored = StoredConversation(self._setup.kind, self._history)
            missing: dict[str, str] = {}
            if self._shared:
                stored.snapshot, missing = await self._shared.latest_state(scope)
                stored.notes = self._shared.pending_notes
                self._forget_lost_inputs(self._shared)
            await off_loop(lambda: stored_conversation.write(path, stored))
            return missing

    async def _lock_for(
        self, stack: contextlib.ExitStack, scope: CancelScope, budget: float | None = None
    ) -> None:
        """Take the lock, which `stack` will release."""
        self._check_can_wait()
        stack.callback(self._unlock, scope)
        await self._lock.acquire(scope, scope)
        stack.callback(_waiting.reset, _waiting.set((*_waiting.get(), scope)))
        self._holder = scope
        if self._shared:
            await self._await_last_inputs(self._shared, scope, budget)
            self._forget_lost_inputs(self._shared)
        if self._is_closed:
            raise SandboxClosedError("The conversation is closed. Start or resume another.")

    def _unlock(self, holder: CancelScope) -> None:
        if self._holder is holder:
            self._holder = None
        self._lock.release(holder)

    def _check_can_wait(self) -> None:
        if os.getpid() != self._process and (self._shared or self._holder):
            raise SandboxClosedError(
                "The conversation belongs to another process. Save it there, and resume it here."
            )
        holder = self._holder
        if holder is None:
            return
        if holder in _waiting.get():
            raise ConfigError(
                "A tool or a callback cannot use the conversation that called it. Use another."
            )
        if holder.loop and holder.loop is running_loop() and is_blocking():
            raise ConfigError(
                "An async call of this conversation is under way, and waiting for it would "
                "block its event loop. Use acall or asave."
            )

    async def _await_last_inputs(
        self, shared: SharedSandbox, scope: CancelScope, budget: float | None
    ) -> None:
        """Only then is it known which inputs this call may leave out."""
        if shared.inputs_are_set is None:
            return
        if not await CancelScope(scope, budget).wait(shared.inputs_are_set):
            scope.check()
            raise NoAnswerError(
                "The time budget ran out while the inputs of the last call were being set. "
                "Ask again, or raise Budget(time=...)."
            )

    def _forget_lost_inputs(self, shared: SharedSandbox) -> None:
        self._history.forget_inputs(shared.take_lost_inputs(self._history.given))

    def _guarded(self, listener: Listener) -> Listener:
        """The sandbox's own events would wait for a listener that used it."""

        def guarded(event: Event) -> object:
            if self._shared is None or isinstance(event, End):
                return listener(event)
            with self._shared.core.lock.inside():
                return listener(event)

        return guarded

    def _run_finder(self) -> Callable[[], Run | None]:
        """The guest's tasks hold it, and must not keep the conversation alive."""
        reference = weakref.WeakMethod(self._current_run)

        def find() -> Run | None:
            current_run = reference()
            return current_run() if current_run else None

        return find

    def _current_run(self) -> Run | None:
        return self._run
