"""Checks a call of an agent and makes its run, before a guest or a token is spent on it."""

import asyncio
import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from codeact.budget import Budget
from codeact.errors import SignatureError
from codeact.events import Delta, Event, Start
from codeact.models.base import Model, ModelFunction
from codeact.models.lm import as_model
from codeact.prediction import HistoryEntry
from codeact.records.writing import Recorder
from codeact.runtime.run_log import AsyncListener, Listener, OneAtATime, RunLog
from codeact.runtime.runner import Run
from codeact.signatures.validation import Fields
from codeact_harness.common import CancelScope, Latch, compute, off_loop
from codeact_harness.policy import Policy
from codeact_harness.sandbox import Inputs
from codeact_harness.tools import Catalog

Guard = Callable[[Listener], Listener]


@dataclass(frozen=True)
class Call:
    """How an agent or a conversation was called."""

    unnamed: tuple[Any, ...]
    inputs: Mapping[str, Any]
    scope: CancelScope | None = None
    """The caller's, if the caller may stop waiting."""
    listeners: Iterable[Listener] = ()
    """Those of a stream."""
    history: list[HistoryEntry] | None = None
    """Where the run's turns go, for a caller that needs them even if it is cancelled."""
    default_model: Model | None = None
    """For an agent that names none."""
    are_checked: bool = False
    """A tool has validated the inputs, and a validator may change a value each time."""


@dataclass
class RunFactory:
    """It holds an agent's configuration only, so threads may share it."""

    agent: str
    fields: Fields
    tools: Catalog
    lm: str | Model | ModelFunction | None
    budget: Budget
    on_event: Listener | None
    record: str | os.PathLike[str] | None
    policy: Policy | None = None
    """Of the sandbox that the inputs must be able to reach, if there is one."""

    def make(
        self,
        call: Call,
        given_earlier: Container[str] = (),
        guard: Guard = lambda listener: listener,
        *,
        has_store: bool = False,
    ) -> tuple[Run, Start]:
        """Inputs that were `given_earlier` may be left out. `guard` wraps the `on_event`."""
        if call.unnamed:
            example = ", ".join(f"{field.name}=..." for field in self.fields.inputs)
            raise SignatureError(f"Pass the inputs by name: agent({example}).")
        if not has_store:
            self.tools.check_needs_no_store()
        model = as_model(call.default_model if self.lm is None else self.lm)
        values = call.inputs
        if not call.are_checked:
            values = self.fields.check_inputs(values, given_earlier)
        inputs = Inputs(values)
        if self.policy:
            inputs.encode(inputs.values, None, self.policy)

        history = [] if call.history is None else call.history
        log = RunLog(self._listeners(call, guard), self.budget, history, model)
        start = Start(
            agent=self.agent,
            signature=str(self.fields),
            model=model.name,
            tools=list(self.tools),
            inputs=inputs.values,
        )
        return Run(model, self.tools, inputs, log, call.scope), start

    def _listeners(self, call: Call, guard: Guard) -> list[AsyncListener]:
        listeners = [guard(self.on_event)] if self.on_event else []
        listeners = [OneAtATime(listener) for listener in (*listeners, *call.listeners)]
        recorders = [] if self.record is None else [_recording(OneAtATime(Recorder(self.record)))]
        scope = call.scope
        if scope and scope.loop:
            return [*recorders, *(_on_loop(listener, scope.loop, scope) for listener in listeners)]
        return [*recorders, *map(_on_a_thread, listeners)]


def _recording(recorder: Listener) -> AsyncListener:
    async def record(event: Event) -> None:
        if not isinstance(event, Delta):
            await compute(lambda: recorder(event))

    return record


def _on_a_thread(listener: Listener) -> AsyncListener:
    """That is the caller's own, for all events but those of tool calls and of the network."""

    async def send(event: Event) -> None:
        await off_loop(lambda: listener(event))

    return send


def _on_loop(
    listener: Listener, loop: asyncio.AbstractEventLoop, scope: CancelScope
) -> AsyncListener:
    """The run waits for it, as in a plain call, so that it can act on what an event announces."""
    context = functools.cache(contextvars.copy_context)  # As it is at the first event.

    def call(event: Event, delivered: Latch) -> None:
        listener(event)
        loop.call_soon(delivered.set)  # After any cancel() of its has taken effect.

    async def send(event: Event) -> None:
        delivered = Latch()
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody listens.
            loop.call_soon_threadsafe(call, event, delivered, context=context())
            await scope.wait(delivered)

    return send
