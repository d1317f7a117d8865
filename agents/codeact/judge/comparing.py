"""Whether an answer is the expected one. No I/O, and the cost grows only with the two sizes."""

import itertools
import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

_LINE = re.compile(rb"\S[^\n]*")
_NUMBER = re.compile(rb"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_REAL = int | float | Decimal | Fraction


def output_difference(output: bytes, expected: bytes, tolerance: float) -> str | None:
    """Say where they differ, but not what was expected, since the model may be shown this."""
    if output == expected:
        return None
    for got, wanted in itertools.zip_longest(_LINE.finditer(output), _LINE.finditer(expected)):
        if got is None:
            return "Its output ends too early."
        if wanted is None or not _is_same_line(got[0], wanted[0], tolerance):
            number = output.count(b"\n", 0, got.start()) + 1
            return f"Line {number} of its output is {'wrong' if wanted else 'one too many'}."
    return None


def _is_same_line(got: bytes, wanted: bytes, tolerance: float) -> bool:
    wanted_words = wanted.split()
    words = got.split(maxsplit=len(wanted_words))
    if words == wanted_words:
        return True
    if not tolerance or len(words) != len(wanted_words):
        return False
    pairs = zip(words, wanted_words, strict=True)
    return all(_is_same_word(word, other, tolerance) for word, other in pairs)


def _is_same_word(got: bytes, wanted: bytes, tolerance: float) -> bool:
    if got == wanted:
        return True
    are_numbers = _NUMBER.fullmatch(got) and _NUMBER.fullmatch(wanted)
    return bool(are_numbers) and _is_near(float(got), float(wanted), tolerance)


def _is_near(got: float, wanted: float, tolerance: float) -> bool:
    return math.isfinite(wanted) and abs(got - wanted) <= tolerance * max(1, abs(wanted))


def is_same_value(got: Any, wanted: Any, tolerance: float) -> bool:
    """As `==` has it, except that NaN equals NaN, and numbers may be near."""
    try:
        return bool(got == wanted) or _has_same_parts(got, wanted, tolerance)
    except (ArithmeticError, ValueError):  # No float holds that number.
        return False


def _has_same_parts(got: Any, wanted: Any, tolerance: float) -> bool:
    if isinstance(wanted, _REAL) and isinstance(got, _REAL):
        if wanted != wanted:
            return got != got
        return bool(tolerance) and _is_near(float(got), float(wanted), tolerance)
    if isinstance(wanted, list | tuple) and type(got) is type(wanted) and len(got) == len(wanted):
        pairs = zip(got, wanted, strict=True)
        return all(is_same_value(item, other, tolerance) for item, other in pairs)
    if isinstance(wanted, dict) and isinstance(got, dict) and got.keys() == wanted.keys():
        return all(is_same_value(got[key], wanted[key], tolerance) for key in wanted)
    return False
