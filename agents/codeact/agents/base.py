"""What all agents share: their configuration, and the ways to call them."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, Unpack

from codeact.agents import sub_agent
from codeact.batch import run_batch
from codeact.budget import Budget
from codeact.errors import SignatureError
from codeact.models.base import EXAMPLE, Model, ModelFunction
from codeact.prediction import Prediction
from codeact.prompting.prompts import sections
from codeact.runtime.caller import Caller
from codeact.runtime.effects import Loop
from codeact.runtime.run_factory import Call, RunFactory
from codeact.runtime.run_log import Listener, callers_model
from codeact.runtime.runner import Run
from codeact.signatures.classes import SignatureLike, as_fields
from codeact_harness.common import CancelScope, block_on, compute
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.tools import Catalog, Terms, Tool, Toolbox, Tools, as_tools, comes_from


class Options(TypedDict, total=False):
    instructions: str
    lm: str | Model | ModelFunction | None
    budget: Budget | None
    on_event: Listener | None
    record: str | os.PathLike[str] | None


class Agent(Caller):
    """It holds configuration only, so threads may share it."""

    def __init__(self, signature: SignatureLike, tools: Tools | None, options: Options) -> None:
        self._check_options(options)
        fields = as_fields(signature)
        instructions = inspect.cleandoc(options.get("instructions") or "")
        self._fields = dataclasses.replace(
            fields, instructions=sections(fields.instructions, instructions)
        )
        self._tools: Catalog = as_tools(tools)
        self._runs = RunFactory(
            agent=type(self).__name__,
            fields=self._fields,
            tools=self._tools,
            lm=options.get("lm"),
            budget=options.get("budget") or Budget(),
            on_event=options.get("on_event"),
            record=options.get("record"),
        )

    def batch(
        self,
        inputs: Iterable[Mapping[str, Any]],
        concurrency: int = 4,
        *,
        progress: bool | None = None,
    ) -> list[Prediction | Exception]:
        """Run once for each dict of inputs. Ctrl-C ends all runs.

        Args:
            inputs: One dict for each run.
            concurrency: How many runs go on at once.
            progress: Whether to draw a bar on stderr. None draws it in a terminal or a notebook.

        Returns:
            The predictions, in the order of the inputs. A run that fails has its exception in its
            place, and the others go on.
        """

        def call_once(given: Mapping[str, Any], scope: CancelScope) -> Prediction:
            return block_on(self._call(Call((), given, scope)))

        Toolbox(self._tools).check_not_blocked()
        runs = list(inputs) if isinstance(inputs, Iterable) else [inputs]
        if not all(isinstance(one, Mapping) for one in runs):
            raise ConfigError('batch takes a list of dicts: agent.batch([{"question": "..."}]).')
        return run_batch(call_once, runs, concurrency, progress, unit="run")

    def as_tool(
        self, name: str | None = None, desc: str | None = None, **terms: Unpack[Terms]
    ) -> Tool:
        """Return a tool that runs this agent, for another agent or for a sandbox.

            classify = Predict("doc: str -> label: str").as_tool("classify")

        It takes the signature's inputs. It returns the one output, or a dict of several. If this
        agent names no model, it uses that of the agent that calls it.

        Args:
            name: What the model calls it. The default is `get_` and the first output's name.
            desc: What the model is told that it does. The default has the first paragraph of this
                agent's instructions.
            terms: Limits and approval, as for `Tool`. `max_calls` is 2,000 unless you give it.

        Raises:
            SignatureError: An input mixes files with other values, as `str | File` does.
        """

        async def run(inputs: Mapping[str, Any]) -> Prediction:
            call = Call((), inputs, default_model=callers_model(), are_checked=True)
            return await self._in_own_task(self._call, call)

        name = name or sub_agent.default_name(self._fields)
        terms.setdefault("max_calls", sub_agent.DEFAULT_MAX_CALLS)
        return Tool(sub_agent.as_function(self._fields, str(name), run), name, desc, **terms)

    def __codeact_tool__(self, name: str | None) -> Tool:
        return self.as_tool(name)

    @abstractmethod
    async def _prepare(self, run: Run, owned: contextlib.ExitStack) -> Loop:
        """Return the run's loop, and give the run what `owned` will close."""

    async def _call(self, call: Call) -> Prediction:
        run, start = await compute(lambda: self._runs.make(call), call.scope)
        async with run.reporting(start):
            with contextlib.ExitStack() as owned:
                return await run.drive(await self._prepare(run, owned))

    def _check_options(self, options: Options) -> None:
        for name in options.keys() - Options.__optional_keys__:
            known = [*Options.__annotations__, *type(self).__init__.__annotations__]
            meant = "lm" if name in ("model", "llm") else name
            hint = suggest(meant, [one for one in known if one not in ("options", "return")])
            raise ConfigError(f"{type(self).__name__} has no argument {name!r}. {hint}")
        if comes_from(options.get("lm"), "dspy"):
            raise ConfigError(
                "lm cannot be a DSPy model. Pass its name and options to codeact.LM instead: "
                f'LM("{EXAMPLE}", api_base=...).'
            )
        if not isinstance(options.get("budget") or Budget(), Budget):
            raise ConfigError('budget must be a Budget, such as Budget(time="5m", cost=0.5).')
        if not isinstance(options.get("instructions") or "", str):
            raise ConfigError("instructions must be text. For a file, pass its read_text().")
        on_event = options.get("on_event")
        if on_event is not None and not callable(on_event):
            raise ConfigError("on_event must be a function that takes an event.")

    def _refuse_file_outputs(self) -> None:
        for field in self._fields.outputs:
            if field.has_files:
                raise SignatureError(
                    f"{type(self).__name__} runs no code, so it cannot make the file {field.name}. "
                    "Use CodeAct."
                )
