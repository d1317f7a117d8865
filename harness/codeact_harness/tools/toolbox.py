"""One run's tools. Every call from a model, in code or not, goes through `Toolbox.call`."""

import asyncio
import builtins
import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from codeact_harness.common import CancelScope, as_python_reads, is_blocking, off_loop, running_loop
from codeact_harness.common.loops import shared_loop, users_loop
from codeact_harness.errors import ConfigError
from codeact_harness.tools.approval import Question, Waiting, stop_clock
from codeact_harness.tools.catalog import Catalog
from codeact_harness.tools.tool import Tool
from codeact_harness.tools.toolset import Toolset
from codeact_proto.preview import shorten

Tools = (
    Iterable[Callable[..., Any] | Toolset | Iterable[Tool]]
    | Mapping[str, Callable[..., Any]]
    | Toolset
)


@dataclass
class Call:
    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    result: Any = None
    question: Question | None = None
    began: bool = False
    returned: bool | None = None
    """False if the function raised, and None until it ends."""


@dataclass(frozen=True)
class Failure:
    """A tool's exception, as plain data. No traceback leaves the host."""

    type: str
    builtin: str
    """Its nearest builtin type."""
    args: tuple[Any, ...]

    def rebuild(self) -> Exception:
        base = getattr(builtins, self.builtin, None)
        if not (isinstance(base, type) and issubclass(base, Exception)):
            base = RuntimeError
        name = self.type if self.type.isidentifier() else base.__name__
        try:
            error: Exception = (base if name == base.__name__ else type(name, (base,), {}))(
                *self.args
            )
        except TypeError:  # a few builtins insist on particular arguments
            return Failure(name, base.__bases__[-1].__name__, self.args).rebuild()
        return error

    def __str__(self) -> str:
        return f"{self.type}: {self.rebuild()}"


Watch = Callable[[Call], contextlib.AbstractAsyncContextManager[object]]
OnQuestion = Callable[[Question], Awaitable[None]]


async def _ignore(question: Question) -> None:
    pass


class Toolbox:
    """Counts calls for as long as it lives, which may be over several sandboxes."""

    answer_names: tuple[str, ...] = ()
    """Other names for `final_answer`."""

    def __init__(
        self,
        tools: Mapping[str, Tool],
        watch: Watch = contextlib.nullcontext,
        on_question: OnQuestion = _ignore,
    ) -> None:
        self.tools = tools if isinstance(tools, Catalog) else Catalog(tools)
        self._watch = watch
        self._on_question = on_question
        self._counts: Counter[str] = Counter()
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

    async def call(
        self,
        call: Call,
        scope: CancelScope,
        *,
        detach: bool = False,
        starts: CancelScope | None = None,
        waiting: Waiting = stop_clock,
        on_question: OnQuestion = _ignore,
    ) -> Any:
        """With `detach`, the user's code gets a thread, so that a stopped scope ends the wait.

        `starts` is a child of `scope`. Once it has stopped, a call may go on but not begin. A step
        gives it, and then nobody waits for the call's own task or thread.
        """
        gate = starts or scope
        async with self._watch(call):
            tool = self.tools.callable[call.name]
            bind = functools.partial(tool._bind, call.args, call.kwargs, decoded=True)
            bound = bind() if tool._has_plain_hints else await off_loop(bind)
            self._count(tool, 0)  # So that nobody is asked to approve what cannot run.
            question = tool._question(bound)
            if question:
                call.question = question
                with waiting(question, gate):
                    await on_question(question)
                    await self._on_question(question)
                    try:
                        await tool._ask(question, gate, detach or bool(starts))
                    finally:
                        await self._on_question(question)
                        await on_question(question)
            self._count(tool, 1)

            def work() -> Any:
                # First, so that whoever stops `gate` and then looks is not misled.
                call.began = True
                if gate.stopped:
                    call.began = False
                    raise RuntimeError(f"{tool.name}(): it was stopped before it began")
                return tool.func(*bound.args, **bound.kwargs)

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

    def _count(self, tool: Tool, calls: int) -> None:
        if limit := tool._limits.max_calls:
            with self._lock:
                if self._counts[tool.name] >= limit:
                    raise RuntimeError(f"{tool.name}(): all {limit} of its calls have been used")
                self._counts[tool.name] += calls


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


def describe_failure(error: BaseException, limit: int = 10_000) -> Failure:
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        error = error.__cause__  # No coroutine of ours can pass that one on as it is.
    kind = type(error)
    builtin = next(base for base in kind.__mro__ if getattr(builtins, base.__name__, None) is base)
    if not issubclass(builtin, Exception):
        builtin = RuntimeError
    args: tuple[object, ...]
    try:
        args = (shorten(str(error), limit),)
    except Exception:
        args = ()
    if isinstance(error, OSError) and isinstance(error.errno, int) and kind is builtin:
        args = (error.errno, error.strerror, *([str(error.filename)] if error.filename else []))
    elif kind is builtin and all(type(arg) in (str, int, float) for arg in error.args):
        args = error.args if len(str(error.args)) < limit else args
    name = builtin.__name__ if kind.__module__ == "builtins" else kind.__name__
    return Failure(name, builtin.__name__, args)
