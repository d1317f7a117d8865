"""One run's tools. Every call from a model, in code or not, goes through `Toolbox.call`."""

import asyncio
import contextlib
import functools
import inspect
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, Protocol

from codeact_harness.common import CancelScope, as_python_reads, is_blocking, off_loop, running_loop
from codeact_harness.common.loops import shared_loop, users_loop
from codeact_harness.errors import ConfigError
from codeact_harness.file import in_a_models_call
from codeact_harness.tools.approval import Question, Waiting, needs_a_store, stop_clock
from codeact_harness.tools.as_shown import bind_as_shown
from codeact_harness.tools.call import Call
from codeact_harness.tools.catalog import Catalog
from codeact_harness.tools.current_call import CallIds, running
from codeact_harness.tools.tool import Tool
from codeact_harness.tools.toolset import Toolset

Tools = (
    Iterable[Callable[..., Any] | Toolset | Iterable[Tool]]
    | Mapping[str, Callable[..., Any]]
    | Toolset
)


Watch = Callable[[Call], contextlib.AbstractAsyncContextManager[object]]
OnQuestion = Callable[[Question], Awaitable[None]]


class Journal(Protocol):
    """Writes down a run's calls, so that they can outlive its process."""

    async def call(self, call: Call, gate: CancelScope, make: Callable[[], Awaitable[Any]]) -> Any:
        """Give the outcome that it knows already, or else `make` the call."""

    async def note_start(self, call: Call) -> None:
        """The function is about to run."""

    async def postpone(self, call: Call, question: Question, gate: CancelScope) -> NoReturn:
        """The call is to be approved later."""


async def _ignore(question: Question) -> None:
    pass


class Toolbox:
    """Counts calls for as long as it lives, which may be over several sandboxes."""

    answer_names: tuple[str, ...] = ()
    """Other names for `final_answer`."""

    has_final_answer = True
    """Without it, steps may use that name for something of their own."""

    def __init__(
        self,
        tools: Mapping[str, Tool],
        watch: Watch = contextlib.nullcontext,
        on_question: OnQuestion = _ignore,
    ) -> None:
        self.tools = tools if isinstance(tools, Catalog) else Catalog(tools)
        self.journal: Journal | None = None
        self.ids = CallIds()
        self.counts: Counter[str] = Counter()
        """Of the calls to each tool that has a `max_calls`."""
        self._watch = watch
        self._on_question = on_question
        self._lock = threading.Lock()

    def check_not_blocked(self) -> None:
        """Refuse a blocking call on an event loop that one of the tools needs in order to run."""
        if running_loop() and is_blocking():
            for tool in self.tools.values():
                tool._check_not_blocked()

    def loop_for(self, name: str, scope: CancelScope) -> asyncio.AbstractEventLoop | None:
        """Where a step's call of that tool can wait without a thread. None if it never waits."""
        tool = self.tools.callable[name]
        if tool._is_async:
            return users_loop(scope.loop)
        # Not the user's loop, which a coroutine of theirs may be blocking.
        return shared_loop("calls") if tool._may_wait_to_begin else None

    def call(
        self,
        call: Call,
        scope: CancelScope,
        *,
        detach: bool = False,
        starts: CancelScope | None = None,
        waiting: Waiting = stop_clock,
        on_question: OnQuestion = _ignore,
    ) -> Awaitable[Any]:
        """With `detach`, the user's code gets a thread, so that a stopped scope ends the wait.

        `starts` is a child of `scope`. Once it has stopped, a call may go on but not begin. A step
        gives it, and then nobody waits for the call's own task or thread.
        """
        make = functools.partial(self._make, call, scope, detach, starts, waiting, on_question)
        if self.journal:
            return self.journal.call(call, starts or scope, make)
        return make()

    async def _make(
        self,
        call: Call,
        scope: CancelScope,
        detach: bool,
        starts: CancelScope | None,
        waiting: Waiting,
        on_question: OnQuestion,
    ) -> Any:
        gate = starts or scope
        async with self._watch(call):
            tool = self.tools.callable[call.name]
            bound = await _bind(tool, call)
            self._count(tool, 0)  # So that nobody is asked to approve what cannot run.
            question = None if call.approved else tool._question(bound)
            if question:
                call.question = question
                if tool._limits.is_approved_later:
                    await self._postpone(call, question, gate)
                with waiting(question, gate):
                    await self._ask(tool, question, gate, detach or bool(starts), on_question)
            self._count(tool, 1)
            if self.journal:
                await self.journal.note_start(call)

            def work() -> Any:
                # First, so that whoever stops `gate` and then looks is not misled.
                call.began = True
                if gate.stopped:
                    call.began = False
                    raise RuntimeError(f"{tool.name}(): it was stopped before it began")
                return tool.func(*bound.args, **bound.kwargs)

            with running(call, self.ids):
                call.result = await tool._limits.run(
                    tool.name,
                    work,
                    scope,
                    is_async=tool._is_async,
                    detach=detach,
                    has_own_task=bool(starts),
                    on_end=functools.partial(setattr, call, "returned"),
                )
            return call.result

    async def _postpone(self, call: Call, question: Question, gate: CancelScope) -> NoReturn:
        if self.journal is None:
            raise needs_a_store(call.name)
        await self.journal.postpone(call, question, gate)

    async def _ask(
        self,
        tool: Tool,
        question: Question,
        gate: CancelScope,
        detach: bool,
        on_question: OnQuestion,
    ) -> None:
        await on_question(question)
        await self._on_question(question)
        try:
            await tool._ask(question, gate, detach)
        finally:
            await self._on_question(question)
            await on_question(question)

    def _count(self, tool: Tool, calls: int) -> None:
        if limit := tool._limits.max_calls:
            with self._lock:
                if self.counts[tool.name] >= limit:
                    raise RuntimeError(f"{tool.name}(): all {limit} of its calls have been used")
                self.counts[tool.name] += calls


async def _bind(tool: Tool, call: Call) -> inspect.BoundArguments:
    if call.approved:
        shown = call.approved
        return await off_loop(lambda: bind_as_shown(tool, call.args, call.kwargs, shown))
    bind = functools.partial(tool._bind, call.args, call.kwargs, decoded=True)
    if tool._has_plain_hints:
        return bind()
    with in_a_models_call():
        return await off_loop(bind)


def as_tools(tools: Tools | None) -> Catalog:
    if isinstance(tools, Catalog):
        return tools
    named: dict[str, Tool] = {}
    for tool in _each(tools):
        if named.setdefault(as_python_reads(tool.name), tool) is not tool:
            raise ConfigError(
                f"Two tools are called {tool.name!r}. Rename one: "
                'tools={"other": func}, or Tool(func, name="other").'
            )
    return Catalog({tool.name: tool for tool in named.values()})


def _each(tools: Tools | None) -> Iterator[Tool]:
    if isinstance(tools, Toolset):
        yield from tools.to_tools()
    elif isinstance(tools, Mapping):
        yield from (as_tool(func, name) for name, func in tools.items())
    elif isinstance(tools, Iterable) and not isinstance(tools, str) and not callable(tools):
        for entry in tools:
            if isinstance(entry, type) and issubclass(entry, Toolset):
                raise ConfigError(f"Pass an instance of the toolset: {entry.__name__}().")
            if isinstance(entry, Toolset | list | tuple):
                yield from _each(entry)
            else:
                yield as_tool(entry)  # type: ignore[arg-type]
    elif tools is not None:
        raise ConfigError("tools must be a list of functions: tools=[lookup].")


def as_tool(entry: Tool | Callable[..., Any], name: str | None = None) -> Tool:
    if isinstance(entry, Tool):
        return entry.replace(name=name) if name and name != entry.name else entry
    return Tool(entry, name)
