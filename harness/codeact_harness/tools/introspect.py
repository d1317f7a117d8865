"""What a function says of itself: its signature, its hints and its docstring."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import pydantic
from pydantic.fields import FieldInfo

from codeact_harness.tools.schemas import OMITTED

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


def argument_docs(doc: str) -> dict[str, str]:
    """From an `Args:` section, or its NumPy or Sphinx equal."""
    import docstring_parser

    try:
        parameters = docstring_parser.parse(doc).params
    except docstring_parser.ParseError:
        return {}
    return {p.arg_name: " ".join(p.description.split()) for p in parameters if p.description}


def described_by(func: Callable[..., Any]) -> Any:
    while isinstance(func, functools.partial):
        func = func.func
    return func


def fixed_by(func: Callable[..., Any]) -> Mapping[str, Any]:
    """What a partial fixed, such as a key or a tenant, is neither shown nor open to the guest."""
    return func.keywords if isinstance(func, functools.partial) else {}


def signature_of(func: Callable[..., Any]) -> inspect.Signature:
    try:
        signature = inspect.signature(func)
    except ValueError:  # some builtins have none
        return _ANY_ARGUMENTS
    source = inspect.unwrap(described_by(func))
    scope = vars(inspect.getmodule(source) or inspect)
    scope = getattr(source, "__globals__", scope)
    return signature.replace(
        parameters=[
            parameter.replace(annotation=_resolve(parameter.annotation, scope))
            for parameter in signature.parameters.values()
            if parameter.name not in fixed_by(func)
        ],
        return_annotation=_resolve(signature.return_annotation, scope),
    )


def without_fields(signature: inspect.Signature) -> inspect.Signature:
    """In `n: int = Field(5, ge=1)`, the bounds belong to the hint and only 5 is the default."""
    parameters = []
    has_default = False
    for one in signature.parameters.values():
        info = one.default
        if isinstance(info, FieldInfo):
            hint = Any if one.annotation is one.empty else one.annotation
            if not isinstance(hint, str):
                hint = Annotated[hint, pydantic.Field(description=info.description), *info.metadata]
            may_be_bare = not has_default or one.kind is one.KEYWORD_ONLY
            default = OMITTED if info.is_required() or info.default_factory else info.default
            one = one.replace(
                annotation=hint,
                default=one.empty if info.is_required() and may_be_bare else default,
            )
        has_default |= one.default is not one.empty
        parameters.append(one)
    return signature.replace(parameters=parameters)


def _resolve(hint: Any, scope: dict[str, Any]) -> Any:
    """Evaluate a hint that was written as text. One that names what is not there stays text."""

    def holder() -> None: ...

    holder.__annotations__ = {"hint": hint}
    try:
        resolved = typing.get_type_hints(holder, scope, include_extras=True)["hint"]
    except (NameError, SyntaxError, TypeError, AttributeError):
        return hint if isinstance(hint, str) else inspect.formatannotation(hint)
    return None if resolved is type(None) else resolved
