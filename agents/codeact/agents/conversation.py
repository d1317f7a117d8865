"""Calls of one agent that share their messages and their sandbox."""

import contextlib
import contextvars
import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, Literal, Self

import pydantic

from codeact.agents.base import Agent
from codeact.agents.caller import Caller
from codeact.conversations import stored_history
from codeact.conversations.history import Memory
from codeact.errors import NoAnswerError
from codeact.events import End, Event
from codeact.prediction import HistoryEntry, Prediction
from codeact.prompting import prompts
from codeact.runtime.run_log import Listener
from codeact.runtime.runner import Run
from codeact_harness.common import (
    CancelScope,
    await_in_scope,
    await_thread,
    in_thread,
    running_loop,
)
from codeact_harness.errors import ConfigError, SandboxClosedError
from codeact_harness.policy import Policy
from codeact_harness.sandbox import About, Inputs, LastingSandbox, Sandbox, Snapshot, stored

FilePath = stored.FilePath
MakeSandbox = Callable[["Conversation", Snapshot | None], LastingSandbox]

_DEFAULT_SIZE = Policy().max_transfer

# The turns that wait for the current tool, model or listener.
_waiting: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("turns", default=())


class _Header(pydantic.BaseModel):
    agent: Literal["CodeAct", "ReAct"]
    memory: Any
    snapshot: About | None


class Conversation(Caller):
    """Call it as you would its agent, which makes one with `conversation()`.

    Threads and tasks may share it. Their calls run one after another.
    """

    def __init__(self) -> None:
        raise ConfigError("Get a conversation from agent.conversation().")

    @classmethod
    def _of(
        cls,
        agent: Agent,
        resume: FilePath | None,
        make_sandbox: MakeSandbox | None = None,
        max_size: int = _DEFAULT_SIZE,
    ) -> Self:
        (chat := object.__new__(cls))._set_up(agent, resume, make_sandbox, max_size)
        return chat

    def _set_up(
        self, agent: Agent, resume: FilePath | None, make_sandbox: MakeSandbox | None, max_size: int
    ) -> None:
        self._agent, self._tools = agent, agent._tools
        self._kind = "CodeAct" if make_sandbox else "ReAct"
        self._memory, snapshot = (
            (Memory(), None) if resume is None else self._load(resume, max_size)
        )
        self._lock = threading.Lock()
        self._holder: CancelScope | None = None
        self._run: Run | None = None
        self._taken_back: Future[list[str]] | None = None
        self._is_closed = False
        self._sandbox = make_sandbox(self, snapshot) if make_sandbox else None

    @property
    def sandbox(self) -> Sandbox:
        """For files and steps of your own, which the model does not see. It lasts as this does."""
        if self._sandbox is None:
            raise ConfigError("ReAct runs no code, so it has no sandbox. Use CodeAct.")
        return self._sandbox

    def save(self, path: FilePath) -> dict[str, str]:
        """Write one file, for `resume`. Return what could not be saved, and why."""
        return self._save(path, CancelScope())

    async def asave(self, path: FilePath) -> dict[str, str]:
        return await await_in_scope(lambda scope: self._save(path, scope))

    def close(self) -> None:
        """Destroy the guest, and whatever was not saved."""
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
        await await_thread(self.close)

    def __repr__(self) -> str:
        return f"Conversation({self._memory.id!r}, {len(self._memory.calls)} calls)"

    def _call(
        self,
        unnamed: tuple[Any, ...],
        given: Mapping[str, Any],
        scope: CancelScope | None = None,
        *more: Listener,
        history: list[HistoryEntry] | None = None,
    ) -> Prediction:
        agent, memory = self._agent, self._memory
        with contextlib.ExitStack() as turn:
            turn.enter_context(self._turn(CancelScope(scope), agent._budget.time))
            shared = scope, more, history, memory.given, self._guarded
            run, start = agent._make_run(unnamed, given, *shared)
            run.memory, run.sandbox, self._run = memory, self._sandbox, run
            start = dataclasses.replace(start, conversation=memory.id, previous=memory.last_run)
            # The turn ends before the last event, on which a listener may save or ask again.
            with run.reporting(start), turn:
                try:
                    prediction = run.drive(agent._prepare(run, turn))
                except BaseException as error:
                    self._end(run, prompts.UNANSWERED, error)
                    raise
                self._end(run, prompts.ending(agent._fields, prediction.to_dict()))
                return prediction

    def _guarded(self, listener: Listener) -> Listener:
        """The sandbox's own events would wait for a listener that used it."""

        def guarded(event: Event) -> object:
            if self._sandbox is None or isinstance(event, End):
                return listener(event)
            with self._sandbox._turns.inside():
                return listener(event)

        return guarded

    def _end(self, run: Run, ending: str, failure: BaseException | None = None) -> None:
        """The state is saved while the caller reads the answer."""
        calls = run.log.calls.conclude() if run.log.calls else []
        kept = self._memory.end(run.log.id, ending, failure, calls)
        self._run = None
        if sandbox := self._sandbox:
            sandbox.release_loop()
            inputs = run.inputs if kept.inputs else Inputs({})
            self._taken_back = in_thread(lambda: sandbox.take_back(inputs, was_told=kept.request))

    @contextlib.contextmanager
    def _turn(self, scope: CancelScope, budget: float | None = None) -> Iterator[None]:
        if holder := self._holder:
            if holder in _waiting.get():
                raise ConfigError(
                    "A tool or a callback cannot use the conversation that called it. Use another."
                )
            if holder.loop and holder.loop is running_loop():
                raise ConfigError(
                    "An async call of this conversation is under way, and waiting for it would "
                    "block its event loop. Use acall or asave."
                )
        scope.acquire(self._lock)
        self._holder, token = scope, _waiting.set((*_waiting.get(), scope))
        try:
            if self._taken_back:
                if not CancelScope(scope, budget).wait(self._taken_back):
                    scope.check()
                    raise NoAnswerError(
                        "The time budget ran out while the state of the last call was being saved. "
                        "Ask again, or raise Budget(time=...)."
                    )
                taken_back, self._taken_back = self._taken_back, None
                self._memory.forget_inputs(taken_back.result())
            if self._sandbox and self._sandbox.has_started_over:
                self._sandbox.has_started_over = False
                self._memory.forget_inputs(self._memory.given)
            if self._is_closed:
                raise SandboxClosedError("The conversation is closed. Start or resume another.")
            yield
        finally:
            _waiting.reset(token)
            self._holder = None
            self._lock.release()

    def _save(self, path: FilePath, scope: CancelScope) -> dict[str, str]:
        with self._turn(scope):
            snapshot = self._sandbox.last_state(scope) if self._sandbox else None
            header = {
                "agent": self._kind,
                "memory": stored_history.to_stored(self._memory),
                "snapshot": snapshot._about.model_dump() if snapshot else None,
            }
            stored.write(path, "conversation", header, snapshot._data if snapshot else None)
            return dict(snapshot.skipped) if snapshot else {}

    def _load(self, path: FilePath, max_size: int) -> tuple[Memory, Snapshot | None]:
        with stored.reading(path, "conversation", max_size, "max_transfer") as (fields, data):
            if (header := _Header.model_validate(fields)).agent != self._kind:
                raise ValueError(f"a {header.agent} agent had it. Resume it with one of those.")
            snapshot = Snapshot._of(header.snapshot, data) if header.snapshot else None
            return stored_history.from_stored(header.memory), snapshot
