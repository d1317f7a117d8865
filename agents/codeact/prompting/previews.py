"""What a model is told of its inputs, which its code has whole."""

import json
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from codeact_harness.common import format_size, printable
from codeact_harness.file import File
from codeact_harness.tools import comes_from
from codeact_proto.codec.objects import take_apart
from codeact_proto.preview import preview

MAX_PREVIEW = 20_000
# Data is for the code to read. So is text that is too long to be shown whole.
_GLIMPSE = 2000
_ROWS = 5
_COLUMNS = 200
_CELL = 200
_FILES = 30
_OPENED_FILES = 5
_ITEMS = 5
_SCALARS = {str, int, float, bool, bytes, type(None)}
_CONTAINERS = (list, tuple, set, frozenset)


def variables(inputs: Mapping[str, Any], limit: int) -> str:
    lines = [_variable(name, value, limit) for name, value in inputs.items()]
    if files := list(dict.fromkeys(one for one in media(inputs) if isinstance(one, File))):
        lines.append("\nThose paths lead to these files:")
        room = min(limit, _GLIMPSE)
        opened = 0
        for file in files[:_FILES]:
            beginning = _beginning(file, room) if opened < _OPENED_FILES else ""
            if beginning:
                opened += 1
            lines.append(f"- {file.name}: {format_size(file.size)}, {file.mime}{beginning}")
        if len(files) > _FILES:
            lines.append(f"- and {len(files) - _FILES} more")
    return "\n".join(lines)


def outputs(values: Mapping[str, Any], limit: int) -> str:
    def describe(value: Any) -> str:
        return name_of(value) if isinstance(value, File) else _describe(value)

    room = {name: limit if type(value) is str else _GLIMPSE for name, value in values.items()}
    return "\n".join(f"{name} = {preview(values[name], room[name], describe)}" for name in values)


def media(value: Any, depth: int = 20) -> Iterator[Any]:
    """The files and PIL images in a value, in order."""
    if isinstance(value, File) or is_image(value):
        yield value
        return
    if isinstance(value, Mapping):
        value = value.values()
    elif not isinstance(value, _CONTAINERS):
        parts = take_apart(value)
        value = parts.fields.values() if parts else ()
    for item in value if depth else ():
        if type(item) not in _SCALARS:
            yield from media(item, depth - 1)


def is_image(value: object) -> bool:
    return comes_from(value, "PIL") and hasattr(value, "getpixel")


def name_of(one: Any) -> str:
    """Of a file or an image."""
    if isinstance(one, File):
        return f"<file {one.name}, {format_size(one.size)}, {one.mime}>"
    return f"<PIL image, {one.mode}, {one.width} x {one.height}>"


def _beginning(file: File, room: int) -> str:
    """A text file's first lines, so that the model need not guess its columns or its format."""
    head = file.data[: 4 * _GLIMPSE]
    text = head.decode(json.detect_encoding(head), "replace")
    is_binary = any(unicodedata.category(one) == "Cc" for one in "".join(text.split()))
    if is_binary or not text.strip():
        return ""
    lines = text[:room].splitlines()[:_ROWS]
    if len(text) > room and len(lines) == len(text[:room].splitlines()):
        lines[-1] += " [cut short]"
    return ". It begins:" + "".join(f"\n    {printable(line)}" for line in lines)


def _variable(name: str, value: Any, limit: int) -> str:
    glimpse = min(limit, _GLIMPSE)
    if type(value) is str and len(value) <= limit:
        return f"{name} = {value!r}"
    if type(value) is str:
        head = value[: glimpse * 3 // 4]
        tail = value[-(glimpse // 4 or 1) :]
        return f"{name} = {head!r} ... {tail!r} [str of length {len(value)}, cut short]"
    if not _is_frame(value):
        return _data(name, value, glimpse)
    rows = value.iloc[:_ROWS, :_COLUMNS] if value.ndim > 1 else value.iloc[:_ROWS]
    width = {"max_colwidth": _CELL} if value.ndim > 1 else {}
    which = f"Its first {_ROWS} rows" if len(value) > _ROWS else "Its rows"
    text = f"{name} = {_describe(value)}"
    if len(rows):
        text += f"\n{which}:\n{rows.to_string(**width)}"
    room = max(limit, _GLIMPSE)
    return text if len(text) <= room else f"{text[:room]}... [cut short]"


def _data(name: str, value: Any, limit: int) -> str:
    """A long list is told in words: as an assignment, a small model copies it into its code."""
    text = preview(value, limit, _describe)
    if len(text) <= limit or type(value) not in (list, tuple) or len(value) <= _ITEMS:
        return f"{name} = {text}"
    first = ", ".join(preview(item, limit // _ITEMS, _describe) for item in value[:_ITEMS])
    return f"{name} is a {type(value).__name__} of {len(value)} items, such as {first}"


def _describe(value: Any) -> str:
    if isinstance(value, File):
        return repr(value.guest_path)
    if is_image(value):
        return name_of(value)
    if _is_frame(value) and value.ndim > 1:
        columns = [f"{name!r}: {kind}" for name, kind in value.dtypes.iloc[:_COLUMNS].items()]
        if value.shape[1] > _COLUMNS:
            columns.append("cut short")
        return f"<DataFrame, shape {value.shape}, dtypes {{{', '.join(columns)}}}>"
    if _is_frame(value):
        return f"<Series {value.name!r}, shape {value.shape}, dtype {value.dtype}>"
    if comes_from(value, "numpy") and getattr(value, "shape", None):
        return f"<shape {value.shape}, dtype {value.dtype}: {value!r}>"
    if (parts := take_apart(value)) and next(media(value), None) is not None:
        fields = (f"{key}={preview(one, _GLIMPSE, _describe)}" for key, one in parts.fields.items())
        return f"{parts.title}({', '.join(fields)})"
    return repr(value)


def _is_frame(value: object) -> bool:
    return comes_from(value, "pandas") and hasattr(value, "iloc")
