"""The host's `File`, as a step has it: the path of a copy."""

import contextlib
import os
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from codeact_guest.kernel import open_files
from codeact_guest.kernel.notebook import forms
from codeact_proto import codec

_CHUNK = 1 << 20


class FilePath(str):
    """In a model or a dataclass it goes back as a file, so an untouched one is known as such."""

    __slots__ = ()


class _File(NamedTuple):
    path: str
    data: bytes | None = None
    """None if it is read from the path as it is sent."""


def register() -> None:
    codec.register(codec.Extension("File", (FilePath, _File), _take_apart, _save))


def figure_as_file(value: Any) -> object:
    """For a value that cannot cross as it is. Axes and seaborn's grids stand for their figure."""
    figure = value if forms.is_figure(value) else getattr(value, "figure", None)
    if not forms.is_figure(figure):
        return None
    if forms.is_empty(figure):
        raise codec.CodecError(f"the figure is empty. {forms.WHY_EMPTY}")
    return _File("figure.png", forms.render(figure))


def with_files(
    file_arguments: Collection[str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's arguments, with a file in place of each path where the tool takes files."""
    by_position = [
        _as_files(value) if str(position) in file_arguments else value
        for position, value in enumerate(args)
    ]
    by_name = {
        name: _as_files(value) if name in file_arguments else value
        for name, value in kwargs.items()
    }
    return tuple(by_position), by_name


def _as_files(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        path = os.fsdecode(value)
        if not os.path.isfile(path):
            raise FileNotFoundError(f"{path!r:.200} is no file. Write one, and pass its path.")
        if not os.access(path, os.R_OK):
            raise PermissionError(f"{path!r:.200} may not be read. Change its mode.")
        open_files.flush_if_open(path)
        return _File(path)
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_as_files, value))
    if isinstance(value, dict):
        return {key: _as_files(item) for key, item in value.items()}
    return value


def _take_apart(
    value: FilePath | _File, in_object: bool, check_room: Callable[[int], None]
) -> object:
    if isinstance(value, _File):
        return value.path, _read(value.path, check_room) if value.data is None else value.data
    if in_object and os.path.isfile(value):
        return str(value), _read(value, check_room)
    return str(value)


def _read(path: str, check_room: Callable[[int], None]) -> bytes:
    check_room(os.path.getsize(path))
    with open(path, "rb") as file:
        return file.read()


def _save(path: str, data: memoryview, in_object: bool) -> str:
    """A copy that a step has changed is left alone, and this one gets another folder."""
    folder, name = os.path.split(path)
    number = 1
    while os.path.lexists(path) and not _holds(path, data):
        number += 1
        path = f"{folder}-{number}/{name}"
    try:
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.write(data)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.remove(path)
        raise codec.CodecError(f"{name} cannot be saved: {error.strerror}; raise disk") from None
    return FilePath(path) if in_object else path


def _holds(path: str, data: memoryview) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        starts = range(0, len(data) + 1, _CHUNK)
        return all(file.read(_CHUNK) == bytes(data[at : at + _CHUNK]) for at in starts)
