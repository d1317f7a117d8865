"""Reads the answer from a reply that was asked for it as JSON."""

import ast
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from codeact.messages import Reply
from codeact.prompting.prompts import NO_ANSWER
from codeact.replies.parsing import UNREADABLE, parse_reply, without_reasoning
from codeact.signatures.validation import Fields

_OBJECT = re.compile(r'\{\s*+["}]')
_NO_ANSWER = re.compile(rf"\W*+{NO_ANSWER}\W*+", re.IGNORECASE)
# Each may cost a pass over the whole reply.
_MAX_FALSE_STARTS = 100


def _number(text: str) -> float | int:
    """A long id that is written with a ".0" keeps its digits."""
    near = float(text)
    if 2**53 <= abs(near) < 2**128 and "e" not in text.lower():
        exact = Decimal(text)
        return int(exact) if exact == int(exact) != near else near
    return near


JSON = json.JSONDecoder(parse_float=_number)


def extract_outputs(reply: Reply, fields: Fields) -> dict[str, Any]:
    """Return the first reading that fits the signature, or raise ValueError. Nothing is run."""
    if reply.cut_off:
        raise ValueError("its last reply was cut off by the token limit")
    problem = None
    for args, kwargs in _readings(reply.text, fields):
        try:
            return fields.check_outputs(args, kwargs)
        except ValueError as error:
            problem = problem or error
    raise problem or ValueError("its last reply held no answer")


def has_no_answer(reply: Reply, fields: Fields) -> bool:
    """Whether the model says so, in the words that it was given: as a line or as an output."""
    readings = _readings(reply.text, fields)
    values = [value for args, kwargs in readings for value in (*args, *kwargs.values())]
    lines = without_reasoning(reply.text).split("\n")
    texts = [lines[0], lines[-1], *(value for value in values if isinstance(value, str))]
    return any(_NO_ANSWER.fullmatch(text) for text in texts)


def _readings(text: str, fields: Fields) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    names = [field.name for field in fields.outputs]
    needed = [field.name for field in fields.outputs if field.info.is_required()]
    prose = without_reasoning(text)
    if not prose.startswith(("{", "```json")):  # inside JSON, a fence is only text
        reply = parse_reply(text)
        if reply.code.startswith("{"):  # JSON, in the fence that the model has used so far
            prose = reply.code
        elif reply.code:
            yield from _literal_answer(reply.code)
            return
        else:
            prose = reply.thought
    found = [value for value in json_objects(prose) if value.keys() & names]
    for value in reversed(found):
        yield [], {name: value[name] for name in names if name in value}
    if len(needed) == 1 and prose and not found:
        bare = re.sub(r"\A```\w*\n(.*)\n```\Z", r"\1", prose, flags=re.DOTALL)
        try:
            value = JSON.decode(bare)
        except UNREADABLE:
            pass
        else:
            yield [], {needed[0]: value}
        yield [], {needed[0]: bare}


def _literal_answer(code: str) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    try:
        match ast.parse(code).body:
            case [ast.Expr(value=ast.Call(func=ast.Name(id="final_answer")) as call)]:
                args = [ast.literal_eval(arg) for arg in call.args]
                yield args, {str(item.arg): ast.literal_eval(item.value) for item in call.keywords}
    except UNREADABLE:
        return


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    position = failures = 0
    while failures < _MAX_FALSE_STARTS and (start := _OBJECT.search(text, position)):
        try:
            value, position = JSON.raw_decode(text, start.start())
        except UNREADABLE:
            position = start.start() + 1
            failures += 1
        else:
            yield value
