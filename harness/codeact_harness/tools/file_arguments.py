"""Which arguments of a tool are files. For a path there, the guest sends the file's content."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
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
        if _holds_only_files(parameter.annotation):
            if parameter.kind in _BY_POSITION:
                found.append(str(position))
            if parameter.kind in _BY_NAME:
                found.append(parameter.name)
    return found


def mark_file_arguments(function: Callable[..., Any], keys: Iterable[str]) -> None:
    """For a function that stands in for a tool, and lacks its hints."""
    vars(function)[_MARK] = list(keys)


def mixes_files(hint: Any) -> bool:
    """As `str | File` does. Nobody could tell which of its texts are paths."""
    return any(leaf is File for leaf in _leaves(hint)) and not _holds_only_files(hint)


def _holds_only_files(hint: Any) -> bool:
    """As `File`, `list[File]` and `dict[str, File | None]` do. Any text in it is then a path."""
    return all(leaf is File for leaf in _leaves(hint))


def _leaves(hint: Any, aliases: tuple[Any, ...] = ()) -> Iterator[Any]:
    """The innermost types of a hint, of which there is at least one. Keys and None do not count."""
    origin = get_origin(hint)
    parts = get_args(hint)
    if hasattr(hint, "__supertype__"):  # A NewType.
        parts = (hint.__supertype__,)
    elif type(hint).__name__ == "TypeAliasType" and hint not in aliases:
        parts = (hint.__value__,)
        aliases = (*aliases, hint)
    elif origin is Annotated:
        parts = parts[:1]
    elif isinstance(origin, type) and issubclass(origin, Mapping):
        parts = parts[1:]
    parts = tuple(part for part in parts if part is not NoneType and part is not ...)
    if not parts:
        yield hint
    for part in parts:
        yield from _leaves(part, aliases)
