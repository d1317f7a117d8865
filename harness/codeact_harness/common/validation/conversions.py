"""What runs before each of pydantic's conversions, which would otherwise round, cut or drop.

Each function returns a value that pydantic converts exactly, or raises. numpy and pandas are never
imported: a program that has their values has done that.
"""

import contextlib
import math
import operator
import re
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sized
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pydantic_core

from codeact_proto.codec.objects import plain

_KNOWN = (int, float, complex, Decimal, Fraction, str, bytes)
_FINER_THAN_MICROSECONDS = re.compile(r"[.,]\d{6}0*+[1-9]")
_COMPACT_DATE = re.compile(r"(19|20)\d\d([01]\d([0-3]\d)?)?")
_NUMBERS_IN_TEXT = re.compile(r"[\d._]++(?:e[+-]?\d++)?", re.IGNORECASE)
# Some programs write a float out to more digits than the 17 that tell it from its neighbours.
_MAX_FLOAT_DIGITS = 40


def builtin(value: Any) -> Any:
    """A numpy scalar as an equal value of Python's own. pydantic would go by way of a float."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, (numpy.generic, numpy.ndarray)):
        return value
    if isinstance(value, numpy.ndarray):
        if value.ndim or type(value[()]).__name__ == "MaskedConstant":
            raise _refusal("Input should be a single value")
        return builtin(value[()])
    if value.dtype.kind in "mM":
        return _from_numpy_time(value)
    item = value.item()
    if not isinstance(item, numpy.generic):
        return item
    # A long double.
    item = complex(value) if value.dtype.kind == "c" else float(value)
    if item == value or value != value:
        return item
    if value.dtype.kind == "c":
        raise _inexact("a complex of two floats")
    return Fraction(*value.as_integer_ratio())


def number(value: Any) -> Any:
    if type(value) in _KNOWN:
        return value
    value = builtin(value)
    if isinstance(value, complex) and not value.imag:
        return value.real
    if isinstance(value, _KNOWN):
        return value
    with contextlib.suppress(TypeError):
        return operator.index(value)
    with contextlib.suppress(TypeError):  # another library's, which pydantic would take as a float
        if hasattr(value, "__float__") and (float(value) == value) is not True:
            raise _inexact("a float")
    return value


def integer(value: Any) -> Any:
    if type(value) is int:
        return value
    value = number(value)
    if isinstance(value, Fraction):
        if value.denominator != 1:
            raise _inexact("an integer")
        return value.numerator
    return value


def floating(value: Any) -> Any:
    if type(value) is float:
        return value
    value = number(value)
    if not _fits_a_float(value):
        raise _inexact("a float")
    return value


def boolean(value: Any) -> Any:
    if type(value) is bool:
        return value
    value = number(value)
    if isinstance(value, Decimal | Fraction):
        return integer(Fraction(value))
    return value


def decimal(value: Any) -> Any:
    """A float gives the digits that Python prints for it. A narrower one has no such digits."""
    item = number(value)
    return Decimal(item) if isinstance(item, float) and not isinstance(value, float) else item


def moment(value: Any) -> Any:
    value = builtin(value)
    if type(value).__name__ == "NaTType":  # which passes for a datetime
        raise _refusal("Input should not be a missing value")
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    if isinstance(text, str) and _FINER_THAN_MICROSECONDS.search(text):
        raise _inexact("a number of microseconds")
    return value


def day_and_time(value: Any) -> Any:
    value = moment(value)
    if isinstance(value, str | int) and _COMPACT_DATE.fullmatch(str(value)):
        raise _refusal("Input would be read as seconds since 1970; write a date as 2024-05-01")
    return value


def day(value: Any) -> Any:
    value = moment(value)
    if getattr(value, "nanosecond", 0):
        raise _inexact("a date")
    return value


def collection(value: Any) -> Any:
    if type(value) is not list:
        pandas = sys.modules.get("pandas")
        numpy = sys.modules.get("numpy")
        if pandas and isinstance(value, pandas.DataFrame):
            raise _refusal(
                "Input would give only its column labels; pick a column, or use .values.tolist() "
                'or .to_dict("records")'
            )
        if numpy and isinstance(value, numpy.void) and not value.dtype.names:
            raise _refusal("Input should be a collection")
    return value


def all_keys(value: Any, convert: Callable[[Any], Any]) -> Any:
    result = convert(value)
    if len(result) < len(value):
        raise _refusal("Input has keys that would become one")
    return result


def all_items(value: Any, convert: Callable[[Any], Any]) -> Any:
    """pydantic makes an iterator of an Iterable, which its first reader would empty."""
    items = convert(collection(value))
    return list(items) if isinstance(value, Sized) else items


def without_numpy(value: Any) -> Any:
    """Its arrays as lists, and its scalars as Python's own."""
    if type(value) is dict:
        return {builtin(key): without_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(without_numpy, value))
    if type(value).__module__ == "numpy" and hasattr(value, "ndim") and value.ndim:
        return list(map(without_numpy, value))
    return builtin(value)


def image(value: Any) -> Any:
    """A guest's figure comes as a File."""
    if isinstance(value, str):
        raise ValueError("it must be an image or a figure; for a file, use PIL.Image.open(path)")
    return value._as_image() if hasattr(type(value), "_as_image") else value  # noqa: SLF001


def as_json(value: Any, fallback: Callable[[Any], Any] | None = None) -> Any:
    """Raise ValueError for what JSON cannot hold, unless `fallback` makes something of it."""

    def convert(value: Any) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if isinstance(value, Mapping):
            pairs = {builtin(key): convert(item) for key, item in value.items()}
            keys = all_keys(dict.fromkeys(pairs), pydantic_core.to_jsonable_python)
            return dict(zip(keys, pairs.values(), strict=True))
        if isinstance(value, list | tuple | set | frozenset | deque):
            return list(map(convert, value))
        library = type(value).__module__.partition(".")[0]
        if library == "pandas" and isinstance(value, datetime | timedelta):
            return None if value != value else value.isoformat()  # type: ignore[union-attr]
        if library == "numpy" and hasattr(value, "ndim"):
            if value.ndim:
                return list(map(convert, value))
            if value.dtype.kind == "M":
                return None if value != value else str(value)
            return convert(builtin(value))
        return pydantic_core.to_jsonable_python(value, fallback=unknown)

    def unknown(value: Any) -> Any:
        if type(value).__module__ == "numpy" and hasattr(value, "ndim"):
            return convert(value)
        if fallback is None:
            raise ValueError(f"JSON has no {type(value).__name__}")
        return convert(fallback(value))

    try:
        return convert(plain(value))
    except RecursionError:
        raise ValueError("it is nested too deep") from None
    except TypeError as error:  # how pydantic refuses a key, such as a frozenset
        raise ValueError(str(error)) from error


def _from_numpy_time(value: Any) -> date | timedelta:
    item = value.item()
    if type(item) is int and value.dtype.name.endswith("s]"):
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        item = coarse.item() if coarse == value else None
    if not isinstance(item, date | timedelta):
        raise _inexact("a number of microseconds")
    return item


def _fits_a_float(value: Any) -> bool:
    """Digits fit if the float, written out to as many, gives them back."""
    if isinstance(value, int | Fraction):
        with contextlib.suppress(OverflowError):
            return float(value) == value
        return False
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode("latin-1")
        with contextlib.suppress(ArithmeticError):  # then pydantic refuses it too
            return all(map(_fits_a_float, map(Decimal, _NUMBERS_IN_TEXT.findall(text))))
    if not isinstance(value, Decimal) or not value.is_finite():
        return True
    near = float(value)
    digits = min(len(value.as_tuple().digits), _MAX_FLOAT_DIGITS)
    forms = Decimal(near), Decimal(repr(near)), Decimal(f"{near:.{digits - 1}e}")
    return math.isfinite(near) and value in forms


def _inexact(kind: str) -> ValueError:
    return _refusal(f"Input is not exactly {kind}; round it first if that is meant")


def _refusal(message: str) -> ValueError:
    return pydantic_core.PydanticCustomError("inexact", message)
