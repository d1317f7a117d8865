"""Calls of one agent that share their messages and their sandbox."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import dataclasses
import functools
import os
import weakref
from collections.abc import Awaitable, Callable
from typing import Self

from codeact.conversations import stored_conversation
from codeact.conversations.config import Config, Ready
from codeact.conversations.history import History
from codeact.conversations.in_process import InProcess
from codeact.conversations.in_store.calls import InStore
from codeact.conversations.journal import approvals
from codeact.conversations.journal.approvals import Decisions, PendingApproval
from codeact.conversations.memory import Memory
from codeact.conversations.past_calls import PastCall
from codeact.conversations.shared_sandbox import SharedSandbox
from codeact.conversations.store.store import check_id
from codeact.conversations.stored_conversation import FilePath, StoredConversation
from codeact.conversations.values import LocalBlocks
from codeact.errors import NoAnswerError
from codeact.events import End, Event
from codeact.prediction import Prediction
from codeact.runtime.caller import Caller
from codeact.runtime.run_factory import Call, Guard
from codeact.runtime.run_log import Listener
from codeact.runtime.runner import Run
from codeact_harness.common import (
    CancelScope,
    Slots,
    block_on,
    callers_scope,
    is_blocking,
    off_loop,
    running_loop,
)
from codeact_harness.errors import ConfigError, SandboxClosedError
from codeact_harness.policy import Policy
from codeact_harness.sandbox import Sandbox, as_sandbox, stored

_Begin = Callable[[Call, Guard, contextlib.AsyncExitStack, CancelScope], Awaitable[Ready]]

# The calls and saves that wait for the current tool, model or listener.
_waiting: contextvars.ContextVar[tuple[CancelScope, ...]] = contextvars.ContextVar(
    "conversations", default=()
)


class Conversation(Caller):
    """Calls of one agent that share their messages and their sandbox.

        with agent.conversation() as chat:
            chat(data=File("sales.csv"), question="Which region sold most?")
            chat(question="And least?")

    Get one from `agent.conversation()`, and call it as you would the agent. An input that was given
    once may be left out. Threads and tasks may share it: their calls run one after another.
    """

    def __init__(self, _config: Config | None = None) -> None:
        if not isinstance(_config, Config):
            raise ConfigError("Get a conversation from agent.conversation().")
        self._config = _config
        self._tools = _config.runs.tools
        self._lock = Slots()
        self._process = os.getpid()
        self._holder: CancelScope | None = None
        self._is_closed = False
        self._files: dict[str, stored.Tag] = {}
        """What each file held when this conversation last read or wrote it."""

        file, blocks = self._read_file()
        if _config.store is None:
            if _config.id is not None:
                raise ConfigError(
                    'An id names a conversation in a store. Add store=Store("sqlite:///chats.db").'
                )
            self._tools.check_needs_no_store()
            self._id = file.history.id
            self._memory = Memory(file.history)
            self._sandbox = self._make_sandbox(file)
            self._calls: InProcess | InStore = InProcess(
                _config, self._memory, file.past_calls, blocks
            )
            return

        self._id = file.history.id if _config.id is None else _config.id
        check_id(self._id)
        self._memory = Memory(History())
        self._sandbox = self._make_sandbox(StoredConversation(_config.kind, self._memory.history))
        self._calls = InStore(_config.store, self._id, _config, self._memory)
        if _config.resume is not None:
            block_on(self._calls.move_in(file))

    @property
    def id(self) -> str:
        """Its name in its store, and in its runs' records and its guests' labels."""
        return self._id

    @property
    def history(self) -> list[PastCall]:
        """A `PastCall` for each of its calls so far, in order, whichever worker served it.

        It has them all, even once the model's context has been shortened. With no store, it keeps
        the newest 64 MiB of large values, and only a preview of older ones.
        """
        return self._calls.past_calls()

    @property
    def pending(self) -> list[PendingApproval]:
        """The tool calls that wait for `resolve`, and have not expired."""
        return self._calls.pending() if isinstance(self._calls, InStore) else []

    @property
    def sandbox(self) -> Sandbox:
        """Its `Sandbox`, for files and steps of your own. The model is not told of those.

        With a store, it has the newest stored state. What you change there is stored with the next
        call, `save` or `close`.
        """
        if self._sandbox is None:
            raise ConfigError("ReAct runs no code, so it has no sandbox. Use CodeAct.")
        if isinstance(self._calls, InStore) and not (self._holder or self._is_closed):
            block_on(self._refresh(self._calls))
        return self._sandbox

    def resolve(self, decisions: Decisions) -> Prediction:
        """Decide tool calls that wait, make the approved ones, and go on with the paused call.

            chat.resolve({approval.id: True for approval in chat.pending})

        Any process may do so. With no decisions, it goes on with a call whose approvals have all
        expired or been decided.

        Args:
            decisions: For each approval's id, True to approve, and False or a reason to refuse.

        Returns:
            The prediction of the call that was paused.

        Raises:
            ApprovalPending: Some approvals still wait, or the call has come to new ones.
            ConflictError: An approval does not wait any more, or another call is under way.
        """
        return block_on(self._resolve(decisions, Call((), {})))

    async def aresolve(self, decisions: Decisions) -> Prediction:
        """The async form of `resolve`."""
        return await self._in_own_task(functools.partial(self._resolve, decisions), Call((), {}))

    def save(self, path: FilePath | None = None) -> dict[str, str]:
        """Write the messages, the history and the sandbox's state to one file, for `resume`.

        Args:
            path: The file. It is written whole or not at all. With none, what you have changed in
                `sandbox` is saved to the store.

        Returns:
            Each thing that could not be saved, and why. It is empty if all was saved.

        Raises:
            ConfigError: The file cannot be written, or holds something else.
            ConflictError: The file has changed since this conversation read or wrote it.
            SandboxClosedError: The conversation is closed.
        """
        return block_on(self._save(path, CancelScope()))

    async def asave(self, path: FilePath | None = None) -> dict[str, str]:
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
        """Destroy the sandbox, and whatever was not saved. `with` and `async with` call this.

        A conversation that has a store stays there.
        """
        block_on(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    def __repr__(self) -> str:
        if isinstance(self._calls, InStore):
            return f"Conversation({self._id!r}, {self._config.store!r})"
        return f"Conversation({self._id!r}, {len(self._memory.history.calls)} calls)"

    def _read_file(self) -> tuple[StoredConversation, LocalBlocks]:
        config = self._config
        if config.resume is None:
            return StoredConversation(config.kind, History()), LocalBlocks()
        policy = config.runs.policy or Policy()
        file, blocks, tag = stored_conversation.read(config.resume, config.kind, policy)
        self._files[stored.real_path(config.resume)] = tag
        return file, blocks

    def _make_sandbox(self, start: StoredConversation) -> Sandbox | None:
        if self._config.make_core is None:
            return None
        core = self._config.make_core(self._id, start.snapshot, _run_finder(self._memory))
        self._memory.shared = SharedSandbox(core, start.notes)
        return as_sandbox(core, has_agents_tools=True)

    async def _call(self, call: Call) -> Prediction:
        return await self._run(self._calls.begin, call)

    async def _resolve(self, decisions: Decisions, call: Call) -> Prediction:
        approvals.check_decisions(decisions)
        if not isinstance(self._calls, InStore):
            raise ConfigError("Only a conversation that has a store has approvals to resolve.")
        return await self._run(functools.partial(self._calls.resolve, dict(decisions)), call)

    async def _run(self, begin: _Begin, call: Call) -> Prediction:
        async with contextlib.AsyncExitStack() as stack:
            scope = CancelScope(call.scope)
            await self._lock_for(stack, scope, self._config.runs.budget.time)
            run, start, drive = await begin(call, self._guarded, stack, scope)
            previous = self._memory.history.last_run
            start = dataclasses.replace(start, conversation=self._id, previous=previous)
            # Entered again, so that it releases the lock before the last event is reported. On
            # that event, a listener may save or ask again.
            async with run.reporting(start), stack:
                return await drive()

    async def _save(self, path: FilePath | None, scope: CancelScope) -> dict[str, str]:
        async with contextlib.AsyncExitStack() as stack:
            await self._lock_for(stack, scope)
            if path is not None:
                return await self._save_to_file(path, stack, scope)
            if not isinstance(self._calls, InStore):
                raise ConfigError('The conversation has no store, so give a path: save("a.bin").')
            return await self._calls.save(stack, scope)

    async def _save_to_file(
        self, path: FilePath, stack: contextlib.AsyncExitStack, scope: CancelScope
    ) -> dict[str, str]:
        records, blocks, missing = await self._calls.for_file(stack, scope)
        state = await self._memory.latest_state(scope)
        file = StoredConversation(
            self._config.kind, self._memory.history, state.snapshot, state.notes, records, blocks
        )
        tag = await off_loop(lambda: stored_conversation.write(path, file, self._files))
        self._files[stored.real_path(path)] = tag
        return state.missing | missing

    async def _refresh(self, calls: InStore) -> None:
        async with contextlib.AsyncExitStack() as stack:
            await self._lock_for(stack, CancelScope())
            await calls.mirror.refresh()

    async def _close(self) -> None:
        shared = self._memory.shared
        try:
            if shared and isinstance(self._calls, InStore) and not shared.core.lifecycle.is_closed:
                await self._store_the_rest(self._calls)
        finally:
            self._is_closed = True
            if shared:
                await shared.core.close()

    async def _store_the_rest(self, calls: InStore) -> None:
        """A call that was cancelled needs the guest until it is stored. Any other is stopped."""
        holder = self._holder
        if holder:
            must_wait = holder.cancelled and self._why_cannot_wait(holder) is None
        else:
            must_wait = calls.mirror.has_callers_changes
        if not must_wait:
            return
        async with contextlib.AsyncExitStack() as stack:
            scope = CancelScope()
            await self._lock_for(stack, scope)
            if calls.mirror.has_callers_changes:
                await calls.save(stack, scope)

    async def _lock_for(
        self, stack: contextlib.AsyncExitStack, scope: CancelScope, budget: float | None = None
    ) -> None:
        """Take the lock, which `stack` will release."""
        self._check_can_wait()
        stack.callback(self._unlock, scope)
        await self._lock.acquire(scope, scope)
        stack.callback(_waiting.reset, _waiting.set((*_waiting.get(), scope)))
        self._holder = scope
        if self._memory.shared:
            await self._await_last_inputs(self._memory.shared, scope, budget)
            self._memory.forget_lost_inputs()
        if self._is_closed:
            raise SandboxClosedError("The conversation is closed. Start or resume another.")

    def _unlock(self, holder: CancelScope) -> None:
        if self._holder is holder:
            self._holder = None
        self._lock.release(holder)

    def _check_can_wait(self) -> None:
        if os.getpid() != self._process and (self._sandbox or self._holder):
            raise SandboxClosedError(
                "The conversation belongs to another process. Save it there, and resume it here."
            )
        why_not = self._why_cannot_wait(self._holder) if self._holder else None
        if why_not:
            raise ConfigError(why_not)

    def _why_cannot_wait(self, holder: CancelScope) -> str | None:
        if holder in _waiting.get():
            return "A tool or a callback cannot use the conversation that called it. Use another."
        if holder.loop and holder.loop is running_loop() and is_blocking():
            return (
                "An async call of this conversation is under way, and waiting for it would "
                "block its event loop. Use acall or asave."
            )
        return None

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

    def _guarded(self, listener: Listener) -> Listener:
        """The sandbox's own events would wait for a listener that used it."""

        def guarded(event: Event) -> object:
            shared = self._memory.shared
            if shared is None or isinstance(event, End):
                return listener(event)
            with shared.core.lock.inside():
                return listener(event)

        return guarded


def _run_finder(memory: Memory) -> Callable[[], Run | None]:
    """The guest's tasks hold it, and must not keep the conversation alive."""
    reference = weakref.ref(memory)

    def find() -> Run | None:
        alive = reference()
        return alive.run if alive else None

    return find
