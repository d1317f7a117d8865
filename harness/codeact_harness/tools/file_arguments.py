"""Which arguments of a tool are files. For a path there, the guest sends the file's content."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from codeact_harness.file import File

_MARK = "__codeact_file_arguments__"
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def file_arguments(function: Callable[..., Any], signature: inspect.Signature) -> list[str]:
    """Their names, and their positions in digits."""
    marked = getattr(function, _MARK, None)
    if isinstance(marked, list):
        return marked
    found = []
    for position, parameter in enumerate(signature.parameters.values()):
        if holds_only_files(parameter.annotation):
            if parameter.kind in _BY_POSITION:
                found.append(str(position))
            if parameter.kind in _BY_NAME:
                found.append(parameter.name)
    return found


def mark_file_arguments(function: Callable[..., Any], keys: Iterable[str]) -> None:
    """For a function that stands in for a tool, and lacks its hints."""
    vars(function)[_MARK] = list(keys)


def holds_only_files(hint: Any, aliases: tuple[Any, ...] = ()) -> bool:
    """As `File`, `list[File]` and `dict[str, File | None]` do. Any text in it is then a path."""
    if hasattr(hint, "__supertype__"):  # A NewType.
        return holds_only_files(hint.__supertype__)
    if type(hint).__name__ == "TypeAliasType":
        return hint not in aliases and holds_only_files(hint.__value__, (*aliases, hint))
    origin = get_origin(hint)
    parts = get_args(hint)
    if origin is Annotated:
        parts = parts[:1]
    elif isinstance(origin, type) and issubclass(origin, Mapping):
        parts = parts[1:]
    parts = tuple(part for part in parts if part is not NoneType and part is not ...)
    return hint is File or (bool(parts) and all(holds_only_files(part, aliases) for part in parts))
