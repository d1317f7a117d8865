"""A host function that a guest may call. Its signature is its validator."""

import functools
import inspect
import keyword
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from codeact_harness.errors import ConfigError
from codeact_harness.validation import Validator

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


class Tool:
    """Gives a function another name or description. Plain functions work as they are."""

    def __init__(
        self, func: Callable[..., Any], name: str | None = None, desc: str | None = None
    ) -> None:
        if not callable(func):
            raise ConfigError(f"A tool must be callable, and {func!r:.60} is not. Pass a function.")
        source = _described_by(func)
        self.func = func
        self.name: str = name or getattr(source, "__name__", type(source).__name__)
        self.desc: str = desc if desc is not None else inspect.getdoc(source) or ""
        if not is_variable_name(self.name):
            raise ConfigError(
                f"A tool cannot be called {self.name!r}. Give it a Python name other than "
                'final_answer: Tool(func, name="lookup").'
            )
        self.signature = _signature(func)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Bind, validate and call."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        if fixed := kwargs.keys() & _fixed_by(self.func):
            raise TypeError(f"{self.name}(): got an unexpected keyword argument {min(fixed)!r}")
        for name, validate in self._validators.items():
            if name in bound.arguments:
                try:
                    bound.arguments[name] = validate(bound.arguments[name], name)
                except ValueError as error:
                    raise ValueError(f"{self.name}(): {error}") from None
        return self.func(*bound.args, **bound.kwargs)

    def __repr__(self) -> str:
        return f"Tool({self.name})"

    @functools.cached_property
    def _validators(self) -> dict[str, Validator]:
        validators = {}
        for name, parameter in self.signature.parameters.items():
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


Tools = Iterable[Tool | Callable[..., Any]] | Mapping[str, Callable[..., Any]]


def as_tools(tools: Tools | None) -> dict[str, Tool]:
    if isinstance(tools, Mapping):
        tools = [
            Tool(func.func, name, func.desc) if isinstance(func, Tool) else Tool(func, name)
            for name, func in tools.items()
        ]
    elif tools is not None and (isinstance(tools, str) or not isinstance(tools, Iterable)):
        raise ConfigError("tools must be a list of functions: tools=[lookup].")
    named: dict[str, Tool] = {}
    for entry in tools or ():
        tool = entry if isinstance(entry, Tool) else Tool(entry)
        if named.setdefault(tool.name, tool) is not tool:
            raise ConfigError(
                f'Two tools are called {tool.name!r}. Rename one: Tool(func, name="other").'
            )
    return named


def is_variable_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and name.isidentifier()
        and not keyword.iskeyword(name)
        and name != "final_answer"
    )


def _described_by(func: Callable[..., Any]) -> Any:
    while isinstance(func, functools.partial):
        func = func.func
    return func


def _fixed_by(func: Callable[..., Any]) -> Mapping[str, Any]:
    """What a partial fixed, such as a key or a tenant, is neither shown nor open to the guest."""
    return func.keywords if isinstance(func, functools.partial) else {}


def _signature(func: Callable[..., Any]) -> inspect.Signature:
    try:
        signature = inspect.signature(func)
    except ValueError:  # some builtins have none
        return _ANY_ARGUMENTS
    source = inspect.unwrap(_described_by(func))
    scope = vars(inspect.getmodule(source) or inspect)
    scope = getattr(source, "__globals__", scope)
    return signature.replace(
        parameters=[
            parameter.replace(annotation=_resolve(parameter.annotation, scope))
            for parameter in signature.parameters.values()
            if parameter.name not in _fixed_by(func)
        ],
        return_annotation=_resolve(signature.return_annotation, scope),
    )


def _resolve(hint: Any, scope: dict[str, Any]) -> Any:
    """Evaluate a hint that was written as text. One that names what is not there stays text."""

    def holder() -> None: ...

    holder.__annotations__ = {"hint": hint}
    try:
        resolved = typing.get_type_hints(holder, scope, include_extras=True)["hint"]
    except (NameError, SyntaxError, TypeError, AttributeError):
        return hint if isinstance(hint, str) else inspect.formatannotation(hint)
    return None if resolved is type(None) else resolved
