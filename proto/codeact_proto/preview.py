"""Bounded text for values and messages."""

from collections.abc import Callable, Iterator
from typing import Any

_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", dict: "{}"}
_MAX_DEPTH = 50


def shorten(text: str, limit: int) -> str:
    """Keep the head and the tail, and say how much was dropped."""
    if len(text) <= limit:
        return text
    head = text[: limit - limit // 2]
    tail = text[len(text) - limit // 2 :]
    return f"{head}[... {len(text) - limit} characters dropped ...]{tail}"


def preview(value: object, limit: int, represent: Callable[[Any], str] = repr) -> str:
    """A repr whose cost follows the limit and not the size of the value."""
    text = []
    room = limit
    try:
        for piece in _pieces(value, limit, (), represent):
            text.append(piece[:room])
            room -= len(piece)
            if room < 0:
                return f"{''.join(text)}... [{_describe(value)}, cut short]"
    except Exception as error:
        return f"<{type(value).__name__} whose repr raised {type(error).__name__}>"
    return "".join(text)


def _pieces(
    value: Any, limit: int, parents: tuple[int, ...], represent: Callable[[Any], str]
) -> Iterator[str]:
    kind = type(value)
    if kind in (str, bytes, bytearray):
        yield repr(value[: limit + 1])
    elif kind is int and value.bit_length() > 14_000:  # repr refuses more than 4300 digits
        yield f"<int of {value.bit_length()} bits>"
    elif kind not in _BRACKETS or not value:
        yield represent(value)
    else:
        opening = _BRACKETS[kind][0]
        closing = _BRACKETS[kind][1]
        yield opening
        if id(value) in parents or len(parents) > _MAX_DEPTH:
            yield "..."
        else:
            inner = (*parents, id(value))
            for index, item in enumerate(value):
                yield ", " if index else ""
                yield from _pieces(item, limit, inner, represent)
                if kind is dict:
                    yield ": "
                    yield from _pieces(value[item], limit, inner, represent)
            yield "," if kind is tuple and len(value) == 1 else ""
        yield closing


def _describe(value: Any) -> str:
    kind = type(value)
    sized = kind in _BRACKETS or kind in (str, bytes, bytearray)
    return f"{kind.__name__} of length {len(value)}" if sized else kind.__name__
