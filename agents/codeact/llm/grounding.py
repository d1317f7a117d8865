"""Whether an answer rests on something that the model has seen.

A model sees no result until its reply has ended. A number that it types is therefore either one
that it has read, or a guess.
"""

import ast
import bisect
import dataclasses
import decimal
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

import pydantic

from codeact.llm.parsing import SOURCE_NAME

_DIGITS = r"(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d{1,3}(?!\d))?"
# The hyphen in a date or a range is not a sign.
_SIGN = r"(?:(?<![\w.])-)?"
_NUMBER = re.compile(_SIGN + _DIGITS)
_WITH_THOUSANDS = re.compile(_SIGN + r"(?<![\d,])\d{1,3}(?>(?:,\d{3})+)(?:\.\d++)?")
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)

_SHOWS = ("print", "pprint", "display")
_CONVERSIONS = ("int", "float", "str", "round", "dict", "Decimal")


def unseen_number(value: object, seen: Iterable[str]) -> Decimal | None:
    """The first number within `value` that no text in `seen` holds, even after rounding."""
    wanted = list(_numbers_within(value))
    if not wanted:
        return None
    known = sorted({number for text in seen for number in _numbers_in_text(text)})
    return next((number for number in wanted if not _is_rounding(number, known)), None)


def guessed_answer(code: str, seen: Iterable[str], *, has_guessed: bool = False) -> str | None:
    """What a step types into final_answer, after a print whose output the model had yet to see.

    A number is a guess unless `seen` has it. Other text is a guess only if a comment also gives
    it as a result, since an answer such as "done" claims nothing about the output.

    A model that `has_guessed` before tends to insist, so then no print need come first.
    """
    seen = list(seen)
    typed = _typed_answer(code, after_a_print=not has_guessed)
    texts = {value for value in typed if isinstance(value, str)}
    numbers = [number for text in texts for number in _numbers_in_text(text)]
    number = unseen_number([*typed, *numbers], seen)
    if number is not None:
        return str(number)

    comments = (line for line in code.split("\n") if "#" in line)
    results = (re.split("[#:=>→]", line)[-1].strip(" \"'.") for line in comments)
    stated = (result for result in results if result in texts)
    everything = "\n".join(seen)
    return next((result for result in stated if result not in everything), None)


def _numbers_in_text(text: str) -> Iterator[Decimal]:
    """A comma may separate thousands or a table's cells, so "1,234" gives both readings."""
    for number in _NUMBER.findall(text) + _WITH_THOUSANDS.findall(text):
        yield Decimal(number.replace(",", ""))


def _numbers_within(value: object) -> Iterator[Decimal]:
    match value:
        case bool():
            pass
        case int() | Decimal():
            yield Decimal(value)
        case float():
            yield Decimal(repr(value))
        case str() if _NUMBER.fullmatch(value.strip()) or _WITH_THOUSANDS.fullmatch(value.strip()):
            yield Decimal(value.replace(",", ""))
        case Mapping():
            yield from _numbers_within(list(value.values()))
        case list() | tuple() | set() | frozenset():
            for item in value:
                yield from _numbers_within(item)
        case pydantic.BaseModel():  # A default is the user's number, not the model's.
            yield from _numbers_within([getattr(value, name) for name in value.model_fields_set])
        case _ if dataclasses.is_dataclass(value):
            fields = dataclasses.fields(value)
            yield from _numbers_within([getattr(value, field.name) for field in fields])


def _is_rounding(number: Decimal, known: list[Decimal]) -> bool:
    """Whether a number in the sorted list `known` gives `number`, at as many decimals as it has."""
    if not number.is_finite():
        return False
    last_place = min(0, int(number.normalize(_EXACT).as_tuple().exponent))
    half = Decimal(5).scaleb(last_place - 1, _EXACT)
    nearest = bisect.bisect_left(known, _EXACT.subtract(number, half))
    return nearest < len(known) and known[nearest] <= _EXACT.add(number, half)


def _typed_answer(code: str, *, after_a_print: bool) -> list[object]:
    """The literals that go to final_answer, directly or by a variable, with nothing computed."""
    try:
        statements = ast.parse(code, SOURCE_NAME).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []

    awaits_print = after_a_print
    variables: dict[str, ast.expr] = {}
    typed: list[object] = []
    for statement in statements:
        if awaits_print:
            awaits_print = not _prints_a_result(statement)
            continue
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                variables[name] = value
            case ast.Expr(value=ast.Call(func=ast.Name(id="final_answer")) as call):
                for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
                    if isinstance(argument, ast.Name):
                        argument = variables.get(argument.id, argument)
                    typed += _literals(argument)
            case _:  # It may change any of them, as a loop adds to `total = 0`.
                variables.clear()
    return typed


def _prints_a_result(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return False
    for node in ast.walk(statement):
        match node:
            case ast.Call(func=ast.Name(id=name), args=arguments) if name in _SHOWS:
                if not all(isinstance(argument, ast.Constant) for argument in arguments):
                    return True
    return False


def _literals(expression: ast.expr) -> list[object]:
    """Empty if the expression uses a variable, which may hold a real result."""
    nodes = list(ast.walk(expression))
    if any(isinstance(node, ast.Name) and node.id not in _CONVERSIONS for node in nodes):
        return []
    return [node.value for node in nodes if isinstance(node, ast.Constant)]
