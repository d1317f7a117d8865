"""The host's `File`, as a step has it: the path of a copy."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from codeact_guest.kernel.notebook import forms
from codeact_proto import codec


class FilePath(str):
    """In a model or a dataclass it goes back as a file, so an untouched one is known as such."""

    __slots__ = ()


class _File(NamedTuple):
    path: str
    data: bytes


def register() -> None:
    codec.register(codec.Extension("File", (FilePath, _File), _take_apart, _save))


def figure_as_file(value: Any) -> object:
    """For a value that cannot cross as it is. Axes and seaborn's grids stand for their figure."""
    figure = value if forms.is_figure(value) else getattr(value, "figure", None)
    return _File("figure.png", forms.render(figure)) if forms.is_figure(figure) else None


def _take_apart(
    value: FilePath | _File, in_object: bool, check_room: Callable[[int], None]
) -> object:
    if isinstance(value, _File):
        return tuple(value)
    if not (in_object and os.path.isfile(value)):
        return str(value)
    check_room(os.path.getsize(value))
    with open(value, "rb") as file:
        return str(value), file.read()


def _save(path: str, data: memoryview) -> FilePath:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(data)
    except OSError as error:
        name = os.path.basename(path)
        raise codec.CodecError(f"{name} cannot be saved: {error.strerror}; raise disk") from None
    return FilePath(path)
