"""A host function that a model may call. Its signature is its validator."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import inspect
import os
import typing
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any, NoReturn, Self, Unpack

from pydantic.fields import FieldInfo

from codeact_harness.common import (
    CancelScope,
    Validator,
    as_json,
    block_on,
    callers_scope,
    compute,
    is_async,
    is_variable_name,
    running_loop,
)
from codeact_harness.errors import ConfigError, suggest
from codeact_harness.tools import checks, foreign, introspect, mcp, schemas
from codeact_harness.tools.agents import BecomesTool
from codeact_harness.tools.approval import Question, needs_a_store
from codeact_harness.tools.call import Call
from codeact_harness.tools.current_call import CallIds, running
from codeact_harness.tools.file_arguments import file_arguments
from codeact_harness.tools.limits import Terms, ToolLimits, known_terms, marked_terms
from codeact_harness.tools.schemas import OMITTED, Schema

_PLAIN_HINTS = (Parameter.empty, bool, int, float, str, bytes)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


_FIXED = {"func", "name", "desc", "args", "arg_types", "arg_desc", *Terms.__annotations__}


class ImmutableError(ConfigError, AttributeError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"A tool cannot be changed, so {what} cannot be set. Make another: "
            "tool.replace(name=..., desc=..., approve=...), or Tool(tool, args=...)."
        )


class Tool:
    """A function that a model may call, with its description and its limits.

        refund = Tool(issue_refund, max_calls=5, approve=lambda name, arguments: True)

    You need this only for a limit or an approval, since `tools=` takes plain functions too. What
    you leave out comes from the function's signature, hints and docstring. A tool is immutable.

    Args:
        func: The function, sync or async. It runs on the host.
        name: What the model calls it.
        desc: What the model is told that it does.
        args: The JSON Schema of each argument.
        arg_types: The type of each argument.
        arg_desc: The description of each argument.
        timeout: The time for one call, with its wait for a slot. Past it, the call raises
            `TimeoutError`.
        max_result: The largest result, such as "64k". A larger one is never cut: the call raises
            `ValueError`.
        max_calls: Calls in one run, or in one `Sandbox`. Further ones raise `RuntimeError`.
        max_concurrency: Calls at once, over all runs that share the tool. Further ones wait.
        approve: A function `approve(name, arguments)`, sync or async, that is asked before each
            call. Only `True` approves. Text is the reason that the model is given. A call that is
            refused raises `PermissionError`. With "later", in a conversation that has a store, the
            agent's call raises `ApprovalPending`, and `Conversation.resolve` goes on with it.
        approve_timeout: How long an approval may take before the call is refused. The default is 10
            minutes, or 7 days with "later".

    Raises:
        ConfigError: An argument is wrong.
    """

    _home: asyncio.AbstractEventLoop | None = None  # the only loop on which it can run
    _limits: ToolLimits

    def __init__(
        self,
        func: Callable[..., Any],
        name: str | None = None,
        desc: str | None = None,
        args: Mapping[str, Schema] | None = None,
        arg_types: Mapping[str, Any] | None = None,
        arg_desc: Mapping[str, str] | None = None,
        **terms: Unpack[Terms],
    ) -> None:
        terms = {**(marked_terms(introspect.described_by(func)) or {}), **terms}
        if isinstance(func, BecomesTool) and not isinstance(func, type):
            func = func.__codeact_tool__(name)
        if parts := foreign.parts_of(func):
            func = Tool(*parts)
        if isinstance(func, Tool):
            same = func.replace(**terms)
            func = same.func
            name = name or same.name
            self._home = same._home
            limits = same._limits
            desc = same.desc if desc is None else desc
            args = {**same._schemas, **(args or {})}
            arg_types = {**same._types, **(arg_types or {})}
            arg_desc = {**same._descriptions, **(arg_desc or {})}
        elif callable(func):
            _check_no_stray_terms(introspect.described_by(func))
            limits = ToolLimits(**known_terms(terms))
        else:
            raise ConfigError(f"A tool must be callable, and {func!r:.60} is not. Pass a function.")
        source = introspect.described_by(func)
        self.func: Callable[..., Any] = func
        self.name: str = _checked_name(name or getattr(source, "__name__", type(source).__name__))
        self._doc = inspect.getdoc(source) or ""
        self.desc: str = self._doc if desc is None else desc
        self._schemas: dict[str, Schema] = {
            key: schemas.self_contained(one) for key, one in (args or {}).items()
        }
        self._types: dict[str, Any] = dict(arg_types or {})
        self._descriptions: dict[str, str] = dict(arg_desc or {})
        signature = self._declare(introspect.signature_of(func))
        defaults = {name: one.default for name, one in signature.parameters.items()}
        self._field_defaults = {
            name: one for name, one in defaults.items() if isinstance(one, FieldInfo)
        }
        self._signature = introspect.without_fields(signature)
        self._checks = {key: checks.checker(one, key) for key, one in self._schemas.items()}
        self._limits = limits  # from here on it is immutable

    def replace(
        self, *, name: str | None = None, desc: str | None = None, **terms: Unpack[Terms]
    ) -> Self:
        """Return a tool that differs in what you give.

        The two share their `max_concurrency`, unless you give it anew.

        Args:
            name: Another name.
            desc: Another description.
            terms: Limits and approval, as for `Tool`. None removes one.
        """
        other = copy.copy(self)
        other._limits = self._limits.replace(terms)
        vars(other)["name"] = self.name if name is None else _checked_name(name)
        vars(other)["desc"] = self.desc if desc is None else desc
        return other

    def __setattr__(self, name: str, value: object) -> None:
        self._check_settable(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._check_settable(name)
        super().__delattr__(name)

    def _check_settable(self, name: str) -> None:
        """A user's subclass may keep state of its own."""
        is_ours = type(self).__module__.startswith(("codeact.", "codeact_harness."))
        if "_limits" in vars(self) and (name in _FIXED or (is_ours and name[:1] != "_")):
            raise ImmutableError(name)

    @functools.cached_property
    def arg_types(self) -> dict[str, Any]:
        """The type of each argument."""
        return _ReadOnly(
            (name, schemas.to_hint(self._schemas.get(name, {})))
            if parameter.annotation is Parameter.empty
            else (name, parameter.annotation)
            for name, parameter in self._named.items()
        )

    @functools.cached_property
    def arg_desc(self) -> dict[str, str]:
        """The description of each argument."""
        stated = {
            key: one["description"] for key, one in self._schemas.items() if "description" in one
        }
        found = {**introspect.argument_docs(self._doc), **stated, **self._descriptions}
        return _ReadOnly((name, found[name]) for name in self._named if name in found)

    @functools.cached_property
    def args(self) -> dict[str, Schema]:
        """The JSON Schema of each argument."""
        args = {}
        for name, parameter in self._named.items():
            schema = args[name] = dict(
                self._schemas.get(name) or schemas.from_hint(parameter.annotation)
            )
            schema.pop("$schema", None)
            if parameter.default is not Parameter.empty and "default" not in schema:
                with contextlib.suppress(ValueError):  # JSON has no word for it
                    schema["default"] = as_json(parameter.default)
            if name in self.arg_desc:
                schema["description"] = self.arg_desc[name]
        return _read_only(args)

    def format_as_litellm_function_call(self) -> dict[str, Any]:
        """Return the tool in the form that OpenAI's function calling takes."""
        required = [name for name, p in self._named.items() if p.default is Parameter.empty]
        parameters = {
            "type": "object",
            "properties": schemas.as_offered(copy.deepcopy(self.args)),
            "required": required,
        }
        function = {"name": self.name, "description": self.desc, "parameters": parameters}
        return {"type": "function", "function": function}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Validate the arguments, run the tool within its limits, and return the result.

        Args:
            args: The function's own.
            kwargs: The function's own.
        """
        self._check_not_blocked()
        return block_on(self._run(self._bind(args, kwargs), CancelScope()))

    async def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        """The async form of a call."""
        bound = await compute(lambda: self._bind(args, kwargs))
        scope = callers_scope()
        try:
            return await self._run(bound, scope)
        finally:
            scope.cancel()

    def __repr__(self) -> str:
        return f"Tool({self.name})"

    @staticmethod
    def from_langchain(tool: Any, **terms: Unpack[Terms]) -> Tool:
        """Take a LangChain tool.

        Args:
            tool: The tool.
            terms: Limits and approval, as for `Tool`.
        """
        stated: Terms = {**(marked_terms(tool) or {}), **terms}
        return Tool(*foreign.from_langchain(tool), **stated)

    @staticmethod
    def from_mcp_tool(session: Any, tool: Any, **terms: Unpack[Terms]) -> Tool:
        """Take one tool of an MCP session of your own. Call this on the session's event loop.

        Args:
            session: The open session.
            tool: An entry of its `list_tools()`.
            terms: Limits and approval, as for `Tool`.
        """
        made = Tool(*mcp.from_mcp_tool(session, tool), **terms)
        made._home = running_loop()
        return made

    @staticmethod
    def from_mcp_server(
        server: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        **terms: Unpack[Terms],
    ) -> mcp.McpTools[Tool]:
        """Take all tools of an MCP server, which runs on the host.

        Args:
            server: Its command, or its streamable-HTTP URL.
            env: Variables for the command.
            headers: Headers for the URL.
            cwd: The command's working folder.
            terms: Limits and approval for each tool, as for `Tool`.

        Returns:
            A list of tools that is also a context manager. Closing it ends the server.
        """

        def make(session: Any, tool: Any, name: str) -> Tool:
            return Tool.from_mcp_tool(session, tool, **terms).replace(name=name)

        return mcp.McpTools(server, env, headers, cwd, make)

    @property
    def _hints(self) -> list[Any]:
        return [*self.arg_types.values(), self._signature.return_annotation]

    @functools.cached_property
    def _file_arguments(self) -> list[str]:
        return file_arguments(self.func, self._signature)

    @functools.cached_property
    def _is_async(self) -> bool:
        return is_async(self.func)

    @property
    def _may_wait_to_begin(self) -> bool:
        """Whether a call may wait for a slot or an async approval, which needs no thread."""
        approve = self._limits.approve
        awaits_approval = is_async(approve) if callable(approve) else self._limits.is_approved_later
        return bool(self._limits.max_concurrency) or awaits_approval

    @functools.cached_property
    def _has_plain_hints(self) -> bool:
        """Whether checking its arguments runs none of the user's code."""
        hints = [parameter.annotation for parameter in self._signature.parameters.values()]
        return not self._field_defaults and all(hint in _PLAIN_HINTS for hint in hints)

    def _check_not_blocked(self) -> None:
        if self._home and self._home is running_loop():
            raise ConfigError(
                f"{self.name} needs the event loop that this call would block. Use `await "
                "agent.acall(...)`, or get the tool from Tool.from_mcp_server."
            )

    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], *, decoded: bool = False
    ) -> inspect.BoundArguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        if fixed := kwargs.keys() & introspect.fixed_by(self.func):
            raise TypeError(f"{self.name}(): got an unexpected keyword argument {min(fixed)!r}")
        try:
            for name, value in bound.arguments.items():
                if name in self._checks:
                    bound.arguments[name] = value = self._checks[name](value)
                if name in self._validators:
                    bound.arguments[name] = self._validators[name](value, name, decoded=decoded)
        except ValueError as error:
            raise ValueError(f"{self.name}(): {error}") from None
        for name in self._field_defaults.keys() - bound.arguments.keys():
            if self._field_defaults[name].is_required():
                raise TypeError(f"{self.name}(): missing a required argument: {name!r}")
            bound.arguments[name] = self._field_defaults[name].get_default(
                call_default_factory=True, validated_data=bound.arguments
            )
        return bound

    async def _run(self, bound: inspect.BoundArguments, scope: CancelScope) -> Any:
        if self._limits.is_approved_later:
            raise needs_a_store(self.name)
        question = self._question(bound)
        if question:
            await self._ask(question, scope, False)
        work = functools.partial(self.func, *bound.args, **bound.kwargs)
        with running(Call(self.name, bound.args, bound.kwargs), CallIds()):
            return await self._limits.run(self.name, work, scope, is_async=self._is_async)

    def _question(self, bound: inspect.BoundArguments) -> Question | None:
        if not self._limits.approve:
            return None
        arguments = dict(self._with_defaults(bound).arguments)
        return Question(self.name, arguments, self._limits.time_to_approve)

    def _with_defaults(self, bound: inspect.BoundArguments) -> inspect.BoundArguments:
        whole = self._signature.bind(*bound.args, **bound.kwargs)
        whole.apply_defaults()
        for name, value in list(whole.arguments.items()):
            if value is OMITTED:
                del whole.arguments[name]
        return whole

    async def _ask(self, question: Question, scope: CancelScope, detach: bool) -> None:
        """A hook may be bound to the caller's thread, so it leaves that only for a reason."""
        assert callable(self._limits.approve)
        detach = detach or bool(self._limits.approve_timeout)
        await question.ask(self._limits.approve, scope, detach=detach)

    @functools.cached_property
    def annotations(self) -> dict[str, Any]:
        """What its MCP server says of it, under the protocol's names, such as destructiveHint."""
        return _read_only(self._listing.annotations)

    @property
    def is_destructive(self) -> bool:
        """True for an MCP tool, unless its server marks it as read-only or not destructive.

        It is False for a function of your own.
        """
        if self._listing.server is None or self.annotations.get("readOnlyHint") is True:
            return False
        return self.annotations.get("destructiveHint") is not False

    @property
    def mcp_name(self) -> str:
        """What its MCP server calls it, if it has one."""
        return self._listing.name

    @property
    def mcp_server(self) -> str:
        """What that server calls itself."""
        return self._listing.server.name if self._listing.server else ""

    @property
    def _listing(self) -> mcp.Listing:
        return mcp.listing_of(self.func)

    @property
    def _named(self) -> dict[str, Parameter]:
        parameters = self._signature.parameters
        return {name: one for name, one in parameters.items() if one.kind not in _VARIADIC}

    def _declare(self, signature: inspect.Signature) -> inspect.Signature:
        """Apply `args` and `arg_types`. Names that the function lacks replace its **kwargs."""
        parameters = dict(signature.parameters)
        rest = [name for name, one in parameters.items() if one.kind is Parameter.VAR_KEYWORD]
        for name in {**self._schemas, **self._types, **self._descriptions}:
            if name not in parameters:
                if not rest or not is_variable_name(name):
                    hint = suggest(str(name), parameters) if parameters else "It takes none."
                    raise ConfigError(f"{self.name} has no argument {name!r}. {hint}")
                parameters.pop(rest[0], None)
                optional = "default" in self._schemas.get(name, ())
                default = OMITTED if optional else Parameter.empty
                parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=default)
            if name in self._types:
                parameters[name] = parameters[name].replace(annotation=self._types[name])
        return signature.replace(parameters=list(parameters.values()))

    @functools.cached_property
    def _validators(self) -> dict[str, Validator]:
        validators = {}
        for name, parameter in self._signature.parameters.items():
            hint = parameter.annotation
            if hint is parameter.empty or isinstance(hint, str):
                continue
            if parameter.kind is parameter.VAR_POSITIONAL:
                hint = tuple[hint, ...]  # type: ignore[valid-type]
            elif parameter.kind is parameter.VAR_KEYWORD:
                hint = dict[str, hint]  # type: ignore[valid-type]
            elif parameter.default is None:
                hint = typing.Optional[hint]  # noqa: UP045
            validators[name] = Validator(hint)
        return validators


class _ReadOnly(dict[str, Any]):
    """A real dict, so that it still goes into JSON. Its copies are plain ones."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ImmutableError("its arguments")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _read_only(table: Mapping[str, Any]) -> _ReadOnly:
    return _ReadOnly((k, _read_only(v) if type(v) is dict else v) for k, v in table.items())


def _check_no_stray_terms(func: object) -> None:
    """`func.approve = ask` looks as if it would do something."""
    func = getattr(func, "__func__", func)
    if inspect.isfunction(func):
        names = {"approve"} if marked_terms(func) is None else Terms.__optional_keys__
        for name in names & vars(func).keys():
            raise ConfigError(
                f"{func.__name__}.{name} would be ignored. Write @tool({name}=...), or "
                f"Tool({func.__name__}).replace({name}=...)."
            )


def _checked_name(name: Any) -> str:
    if not is_variable_name(name):
        raise ConfigError(
            f"A tool cannot be called {name!r}. Give it a Python name other than "
            'final_answer: Tool(func, name="lookup").'
        )
    return str(name)
