"""Reads the answer from the reply to the last call, which is made when the steps have run out."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from codeact.replies import parse_reply
from codeact.signature import Fields

_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def extract_outputs(text: str, fields: Fields) -> dict[str, Any]:
    """Return the first reading that fits the signature, or raise ValueError. Nothing is run."""
    problem = None
    for args, kwargs in _readings(text, [field.name for field in fields.outputs]):
        try:
            return fields.check_outputs(args, kwargs)
        except ValueError as error:
            problem = problem or error
    raise problem or ValueError("its last reply held no answer")


def _readings(text: str, names: list[str]) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    reply = parse_reply(text)
    if reply.code:
        yield from _literal_answer(reply.code)
        return
    prose = reply.thought
    found = [value for value in _json_objects(prose) if value.keys() & names]
    for value in reversed(found):
        yield [], {name: value[name] for name in names if name in value}
    if len(names) == 1 and prose and not found:
        bare = re.sub(r"\A```\w*\n(.*)\n```\Z", r"\1", prose, flags=re.DOTALL)
        try:
            value = json.loads(bare)
        except _UNREADABLE:
            pass
        else:
            yield [value], {}
        yield [bare], {}


def _literal_answer(code: str) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    try:
        match ast.parse(code).body:
            case [ast.Expr(value=ast.Call(func=ast.Name(id="final_answer")) as call)]:
                args = [ast.literal_eval(arg) for arg in call.args]
                yield args, {str(item.arg): ast.literal_eval(item.value) for item in call.keywords}
    except _UNREADABLE:
        return


def _json_objects(text: str) -> Iterator[dict[str, Any]]:
    position = 0
    while (position := text.find("{", position)) >= 0:
        try:
            value, position = json.JSONDecoder().raw_decode(text, position)
        except _UNREADABLE:
            position += 1
        else:
            yield value
