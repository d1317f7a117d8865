"""When a step asks a table or a dict for something that it lacks, says what it has."""

import ast
import contextlib
import linecache
import traceback
from collections import ChainMap
from itertools import islice
from types import FrameType
from typing import Any

from codeact_proto.preview import preview

_MAX_KEYS = 50
_MAX_LENGTH = 1000


def add_hints(error: Exception) -> None:
    with contextlib.suppress(Exception):  # The step's own error matters more.
        frame, expression = _failed_expression(error)
        variables = ChainMap(dict(frame.f_locals), frame.f_globals)
        names = [node.id for node in ast.walk(expression) if isinstance(node, ast.Name)]
        for name in dict.fromkeys(names):
            hint = _hint(name, variables.get(name))
            if hint:
                error.add_note(hint)


def _failed_expression(error: Exception) -> tuple[FrameType, ast.AST]:
    """The innermost one in the code of a step."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = zip(frames, traceback.extract_tb(error.__traceback__), strict=True)
    frame, place = [one for one in places if one[1].filename.startswith("<step ")][-1]
    span = (place.lineno, place.colno, place.end_lineno, place.end_colno)
    module = ast.parse("".join(linecache.getlines(place.filename)))
    expressions = (node for node in ast.walk(module) if isinstance(node, ast.expr))
    return frame, next(node for node in expressions if _span(node) == span)


def _span(node: ast.expr) -> tuple[int | None, ...]:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _hint(name: str, value: Any) -> str:
    if isinstance(value, dict):
        noun = "keys"
        keys = value.keys()
    elif type(value).__name__ == "DataFrame":
        noun = "columns"
        keys = value.columns
    else:
        return ""
    listed = preview(list(islice(keys, _MAX_KEYS)), _MAX_LENGTH)
    more = f" and {len(keys) - _MAX_KEYS} more" if len(keys) > _MAX_KEYS else ""
    return f"{name} has the {noun} {listed}{more}"
