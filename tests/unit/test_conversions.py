"""A conversion to a hint is exact or refused."""

import dataclasses
import enum
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from typing_extensions import TypedDict

from codeact import Tool
from codeact_harness.tools import schema_function

ID = 1234567890123456789


def convert(hint, value):
    return Tool(lambda value: value, "f", arg_types={"value": hint})(value)


class Order(pydantic.BaseModel):
    id: int


class Batch(pydantic.BaseModel):
    orders: list[Order]
    parent: "Batch | None" = None


class Initialised(pydantic.BaseModel):
    id: int

    def __init__(self, **fields):
        super().__init__(**fields)


@dataclasses.dataclass
class Line:
    id: int


class Entry(TypedDict):
    id: int


class Pair(NamedTuple):
    id: int


Known = enum.IntEnum("Known", {"NEAR": int(float(ID)), "RIGHT": ID})

DTYPES = st.one_of(
    hnp.boolean_dtypes(),
    hnp.integer_dtypes(),
    hnp.unsigned_integer_dtypes(),
    hnp.floating_dtypes(),
    hnp.complex_number_dtypes(),
)
NUMBERS = st.one_of(
    DTYPES.flatmap(hnp.from_dtype),
    st.integers(2**53, 2**63 - 1).map(np.int64),
    st.integers(2**53, 2**64 - 1).map(np.uint64),
    st.integers(1, 2**63 - 1).map(np.longdouble),
    st.integers(1, 99).map(lambda n: np.longdouble(n) / 7),
    st.integers(1, 99).map(lambda n: np.clongdouble(n) / 7),
    st.integers(-(2**70), 2**70),
    st.fractions(),
)
# How a number is held, the hint for that, and how to find the number in the result.
HOLDERS = [
    (lambda n: n, lambda h: h, lambda r: r),
    (np.array, lambda h: h, lambda r: r),
    (lambda n: n, lambda h: h | None, lambda r: r),
    (lambda n: np.array([n]), lambda h: list[h], lambda r: r[0]),
    (lambda n: np.array([[n]]), lambda h: list[tuple[h, ...]], lambda r: r[0][0]),
    (lambda n: pd.Series(np.array([n])), lambda h: list[h], lambda r: r[0]),
    (lambda n: pd.Series(np.array([n])).array, lambda h: tuple[h], lambda r: r[0]),
    (lambda n: {n: {"a": [n]}}, lambda h: dict[h, dict[str, list[h]]], lambda r: next(iter(r))),
    (lambda n: {"n": n}, lambda h: pydantic.create_model("M", n=h), lambda r: r.n),
]


def exactly(number):
    parts = (number.real, number.imag) if np.iscomplexobj(number) else (number, 0)
    parts = [int(part) if isinstance(part, np.integer | np.bool_) else part for part in parts]
    return [
        Fraction(*part.as_integer_ratio())
        if part == part and abs(part) != float("inf")
        else str(float(part))
        for part in parts
    ]


@settings(max_examples=1000)
@given(
    NUMBERS,
    st.sampled_from([int, float, complex, bool, Fraction, Decimal, int | float]),
    st.sampled_from(HOLDERS),
)
def test_any_number_in_any_holder_is_exact_or_refused(number, hint, holder):
    hold, shape, find = holder
    try:
        result = find(convert(shape(hint), hold(number)))
    except ValueError:
        return
    assert not isinstance(result, np.generic)
    if hint is Decimal and exactly(result) != exactly(number):
        assert result == Decimal(repr(float(number.real))) and float(result) == number
    else:
        assert exactly(result) == exactly(number)


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (int, np.int64(ID), ID),
        (int, np.uint64(2**64 - 1), 2**64 - 1),
        (int, np.array(ID), ID),
        (float | int, np.int64(ID), ID),
        (Decimal, np.int64(ID), Decimal(ID)),
        (Known, np.int64(ID), Known.RIGHT),
        (Literal[ID], np.int64(ID), ID),
        (list[int], np.array([ID]), [ID]),
        (list[int], pd.Series([ID], dtype="Int64"), [ID]),
        (set[int], pd.Index([ID]), {ID}),
        (Entry, {"id": np.int64(ID)}, {"id": ID}),
        (Pair, np.array([ID]), Pair(ID)),
        (Line, {"id": np.int64(ID)}, Line(ID)),
        (Line, Line(np.int64(ID)), Line(ID)),
        (Initialised, {"id": np.int64(ID)}, Initialised(id=ID)),
        (Batch, {"orders": [{"id": np.int64(ID)}]}, Batch(orders=[Order(id=ID)])),
        (Annotated[int, pydantic.BeforeValidator(np.int64)], ID, ID),
        (Any, np.int64(ID), np.int64(ID)),
        (list[int] | np.ndarray, np.array([1]), np.array([1])),
        (float, np.float32(0.5), 0.5),
        (float, np.complex128(2), 2.0),
        (float, 2**53, 2.0**53),
        (float, "0.1", 0.1),
        (float, "1.000000000000000056e-01", 0.1),
        (float, Decimal("19.990"), 19.99),
        (Decimal, 19.99, Decimal("19.99")),
        (datetime, np.datetime64("2024-05-01T10:00:00", "ns"), datetime(2024, 5, 1, 10)),
        (datetime, pd.Timestamp(5), pd.Timestamp(5)),
        (date, np.datetime64("2024-05-01"), date(2024, 5, 1)),
        (timedelta, np.timedelta64(5000, "ns"), timedelta(microseconds=5)),
        (date, "2024-05-01T00:00:00.000000000", date(2024, 5, 1)),
    ],
)
def test_exact(hint, value, expected):
    assert repr(convert(hint, value)) == repr(expected)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (float, np.complex128(1 + 2j)),
        (int, np.complex128(1 + 2j)),
        (bool, np.complex64(1 + 2j)),
        (bool, Decimal("1e-400")),
        (float, ID),
        (complex, ID),
        (float, np.int64(ID)),
        (float, str(ID)),
        (float, "1e400"),
        (complex, f"{ID}+1j"),
        (datetime, "20240501"),
        (datetime, np.int64(20240501)),
        (float, Decimal(1) / 3),
        (float, Fraction(1, 3)),
        (float, np.ma.masked),
        (list[float], np.ma.array([1.0], mask=[True])),
        (int, np.timedelta64(5, "ns")),
        (int, np.datetime64(5000, "ns")),
        (datetime, np.datetime64(5, "ns")),
        (timedelta, np.timedelta64(5, "ns")),
        (timedelta, np.timedelta64(5, "M")),
        (datetime, pd.NaT),
        (date, pd.Timestamp(5)),
        (datetime, "2024-05-01T10:00:00.123456789Z"),
        (list[int], pd.DataFrame([[7, 8]])),
        (dict[str, set[str]], {"a": pd.DataFrame({"label": [1]})}),
        (Pair, pd.DataFrame([[7]])),
        (dict[int, str], {1: "a", "1": "b"}),
    ],
)
def test_refused(hint, value):
    with pytest.raises(ValueError, match=r"f\(\): value.*got"):
        convert(hint, value)


def test_a_union_picks_as_pydantic_does_and_names_its_choices():
    wider = pydantic.create_model("Wider", id=int, name=(str, ""))
    assert type(convert(Order | wider, {"id": 1, "name": "a"})) is wider
    with pytest.raises(ValueError, match=r"value\.int: .*value\.Order: "):
        convert(int | Order, "x")


def test_a_hints_own_validator_runs_on_an_instance():
    def refuse(order):
        raise ValueError("not today")

    with pytest.raises(ValueError, match="not today"):
        convert(Annotated[Order, pydantic.AfterValidator(refuse)], Order(id=1))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({np.int64(ID): np.array([[ID]])}, {str(ID): [[ID]]}),
        (pd.Timestamp(5, tz=UTC), "1970-01-01T00:00:00.000000005+00:00"),
        (np.array([5000], "M8[ns]"), ["1970-01-01T00:00:00.000005"]),
    ],
)
def test_json_for_a_tool_with_a_schema(value, expected):
    function, args = schema_function({"properties": {"v": {}}}, lambda given: given["v"])
    assert Tool(function, args=args)(value) == expected
    with pytest.raises(ValueError, match="keys that would become one"):
        Tool(function, args=args)({1: "a", "1": "b"})
