"""What all agents share: their configuration, and the ways to call them."""

import asyncio
import contextlib
import contextvars
import functools
import os
from abc import abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, TypedDict

from codeact.agents.batch import run_batch
from codeact.agents.caller import Caller
from codeact.budget import Budget
from codeact.errors import SignatureError
from codeact.events import Event, Start
from codeact.models.base import EXAMPLE, Model, ModelFunction
from codeact.models.lm import as_model
from codeact.prediction import HistoryEntry, Prediction
from codeact.runtime.effects import Loop
from codeact.runtime.run_log import Listener, RunLog, deliver
from codeact.runtime.runner import Run
from codeact.signatures.classes import SignatureLike, as_fields
from codeact_harness.common import CancelScope
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.sandbox import Inputs
from codeact_harness.tools import Catalog, Toolbox, Tools, as_tools, comes_from


class Options(TypedDict, total=False):
    lm: str | Model | ModelFunction | None
    budget: Budget | None
    on_event: Listener | None
    record: str | os.PathLike[str] | None


class Agent(Caller):
    """It holds configuration only, so threads may share it."""

    def __init__(self, signature: SignatureLike, tools: Tools | None, options: Options) -> None:
        for name in options.keys() - Options.__optional_keys__:
            known = [*Options.__annotations__, *type(self).__init__.__annotations__]
            meant = "lm" if name in ("model", "llm") else name
            hint = suggest(meant, [one for one in known if one not in ("options", "return")])
            raise ConfigError(f"{type(self).__name__} has no argument {name!r}. {hint}")
        self._fields = as_fields(signature)
        self._tools: Catalog = as_tools(tools)
        self._lm = options.get("lm")
        self._budget = options.get("budget") or Budget()
        self._on_event = options.get("on_event")
        self._record = options.get("record")
        if comes_from(self._lm, "dspy"):
            raise ConfigError(
                "lm cannot be a DSPy model. Pass its name and options to codeact.LM instead: "
                f'LM("{EXAMPLE}", api_base=...).'
            )
        if not isinstance(self._budget, Budget):
            raise ConfigError('budget must be a Budget, such as Budget(time="5m", cost=0.5).')
        if self._on_event is not None and not callable(self._on_event):
            raise ConfigError("on_event must be a function that takes an event.")

    def batch(
        self,
        inputs: Iterable[Mapping[str, Any]],
        concurrency: int = 4,
        *,
        progress: bool | None = None,
    ) -> list[Prediction | Exception]:
        """Run once for each dict of inputs. A run that fails gives its exception in its place.

        The progress bar goes to stderr: by default, only if that is a terminal or a notebook.
        """
        Toolbox(self._tools).check_not_blocked()
        return run_batch(functools.partial(self._call, ()), inputs, concurrency, progress)

    @abstractmethod
    def _prepare(self, run: Run, owned: contextlib.ExitStack) -> Loop:
        """Return the run's loop, and lend the run what `owned` will close. This may block."""

    def _refuse_file_outputs(self) -> None:
        for field in self._fields.outputs:
            if field.has_files:
                raise SignatureError(
                    f"{type(self).__name__} runs no code, so it cannot make the file {field.name}. "
                    "Use CodeAct."
                )

    def _check_inputs(self, inputs: Mapping[str, Any], earlier: Container[str]) -> Inputs:
        return Inputs(self._fields.check_inputs(inputs, earlier))

    def _call(
        self,
        unnamed: tuple[Any, ...],
        given: Mapping[str, Any],
        scope: CancelScope | None = None,
        *more: Listener,
        history: list[HistoryEntry] | None = None,
    ) -> Prediction:
        run, start = self._make_run(unnamed, given, scope, more, history)
        with run.reporting(start), contextlib.ExitStack() as owned:
            return run.drive(self._prepare(run, owned))

    def _make_run(
        self,
        unnamed: tuple[Any, ...],
        given: Mapping[str, Any],
        scope: CancelScope | None,
        more: Iterable[Listener],
        history: list[HistoryEntry] | None,
        earlier: Container[str] = (),
        guard: Callable[[Listener], Listener] = lambda listener: listener,
    ) -> tuple[Run, Start]:
        """Find what is wrong with the call before a guest or a token is spent on it."""
        if unnamed:
            call = ", ".join(f"{field.name}=..." for field in self._fields.inputs)
            raise SignatureError(f"Pass the inputs by name: agent({call}).")
        model, inputs = as_model(self._lm), self._check_inputs(given, earlier)
        listeners = [*([guard(self._on_event)] if self._on_event else []), *more]
        if scope and scope.loop:
            listeners = [_on_loop(listener, scope.loop, scope) for listener in listeners]
        if self._record is not None:
            from codeact.records.writing import Recorder

            listeners.insert(0, Recorder(self._record))
        log = RunLog(listeners, self._budget, [] if history is None else history)
        run = Run(model, self._tools, inputs, log, scope)
        start = Start(
            agent=type(self).__name__,
            signature=str(self._fields),
            model=model.name,
            tools=list(self._tools),
            inputs=inputs.values,
        )
        return run, start


def _on_loop(listener: Listener, loop: asyncio.AbstractEventLoop, scope: CancelScope) -> Listener:
    """The run waits for it, as in a plain call, so that it can act on what an event announces."""
    context = functools.cache(contextvars.copy_context)  # as it is at the first event

    def call(event: Event, delivered: Future[None]) -> None:
        deliver(listener, event)
        loop.call_soon(delivered.set_result, None)  # after any cancel() of its has taken effect

    def send(event: Event) -> None:
        delivered: Future[None] = Future()
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody listens
            loop.call_soon_threadsafe(call, event, delivered, context=context())
            scope.wait(delivered)

    return send
