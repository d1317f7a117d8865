"""The numbers in a text or a value, exactly, and whether one is a rounding of another."""

import bisect
import dataclasses
import decimal
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

import pydantic

_DIGITS = r"(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d{1,3}(?!\d))?"
# The hyphen in a date or a range is not a sign.
_SIGN = r"(?:(?<![\w.])-)?"
_NUMBER = re.compile(_SIGN + _DIGITS)
_WITH_THOUSANDS = re.compile(_SIGN + r"(?<![\d,])\d{1,3}(?>(?:,\d{3})+)(?:\.\d++)?")

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
# Exact arithmetic takes memory for each digit that an exponent stands for.
_MAX_EXPONENT = 10_000


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip()) or _WITH_THOUSANDS.fullmatch(text.strip()))


def in_text(text: str) -> Iterator[Decimal]:
    """A comma may separate thousands or a table's cells, so "1,234" gives both readings."""
    for number in _NUMBER.findall(text) + _WITH_THOUSANDS.findall(text):
        yield Decimal(number.replace(",", ""))


def within(value: object) -> Iterator[Decimal]:
    """At any depth. Text counts only if it is nothing but a number."""
    waiting = [value]
    while waiting:
        match waiting.pop():
            case bool():
                pass
            case int() | Decimal() as number:
                yield Decimal(number)
            case float() as number:
                yield Decimal(str(number))
            case str() as text if is_number(text):
                yield Decimal(text.replace(",", ""))
            case other:
                waiting += reversed(_parts(other))


def rounds(number: Decimal, known: list[Decimal]) -> bool:
    """Whether a number in the sorted list `known` gives `number`, at as many decimals as it has."""
    if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        return False
    last_place = min(0, int(number.normalize(_EXACT).as_tuple().exponent))
    half = Decimal(5).scaleb(last_place - 1, _EXACT)
    nearest = bisect.bisect_left(known, _EXACT.subtract(number, half))
    return nearest < len(known) and known[nearest] <= _EXACT.add(number, half)


def _parts(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, pydantic.BaseModel):  # A default is the user's number, not the model's.
        return [getattr(value, name) for name in value.model_fields_set]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return []
