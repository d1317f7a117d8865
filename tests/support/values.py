"""Strategies for the values that the codec carries, and a strict way to compare them."""

import dataclasses
import enum
import math
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from datetime import timedelta, timezone
from pathlib import Path, PurePosixPath, PureWindowsPath
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp


class Colour(enum.Enum):
    RED = (1, 0)
    BLUE = "b"


Pair = namedtuple("Pair", "left right")
Size = enum.StrEnum("Size", "S M")
Access = enum.IntFlag("Access", "READ WRITE")


@dataclasses.dataclass(frozen=True, slots=True)
class Crate:
    content: object


class Book(pydantic.BaseModel):
    title: str
    extra: object = None


fixed_zones = st.builds(
    timezone, st.timedeltas(-timedelta(hours=23), timedelta(hours=23))
) | st.just(timezone(timedelta(hours=1), "CET"))
zones = st.none() | fixed_zones | st.just(ZoneInfo("Europe/Paris"))

hashable_scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**300), 2**300),
    st.floats(allow_nan=False),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.dates(),
    st.uuids(),
    st.timedeltas(),
    st.fractions(),
    st.ip_addresses(),
    st.decimals(allow_nan=False),
    st.sampled_from([*Colour, Size.S, Access.READ | Access.WRITE]),
    st.sampled_from([Path("/a/é"), PurePosixPath("a"), PureWindowsPath("C:/a")]),
)
keys = st.recursive(
    hashable_scalars, lambda inner: st.tuples(inner, inner) | st.frozensets(inner), max_leaves=4
)
scalars = st.one_of(
    hashable_scalars,
    st.just(math.nan),
    st.complex_numbers(),
    st.decimals(),
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.binary().map(bytearray),
)
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(deque),
        st.sets(keys),
        st.builds(Crate, inner),
        st.builds(Pair, inner, inner),
        st.dictionaries(keys, inner).map(lambda items: defaultdict(list, items)),
        st.builds(Book, title=st.text(), extra=inner),
        st.dictionaries(keys, inner),
        st.dictionaries(keys, inner).map(OrderedDict),
        st.lists(keys).map(Counter),
    ),
    max_leaves=12,
)

dtypes = hnp.scalar_dtypes() | hnp.unicode_string_dtypes() | hnp.array_dtypes(max_size=2)
arrays = hnp.arrays(dtypes, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
array_values = st.recursive(
    arrays | arrays.map(np.transpose) | hnp.scalar_dtypes().flatmap(hnp.from_dtype) | scalars,
    lambda inner: (
        st.lists(inner)
        | st.builds(Crate, inner)
        | st.lists(inner).map(lambda items: np.fromiter(items, object))
    ),
    max_leaves=4,
)


def fingerprint(value):
    """Equal for two values only if all their parts have the same types. NaN equals NaN here."""
    if isinstance(value, dict):
        parts = [(fingerprint(key), fingerprint(item)) for key, item in value.items()]
    elif isinstance(value, set | frozenset):
        parts = sorted(map(fingerprint, value), key=repr)
    elif isinstance(value, list | tuple | deque):
        parts = list(map(fingerprint, value))
    elif isinstance(value, Crate | Book):
        parts = fingerprint(value.content if isinstance(value, Crate) else dict(value))
    elif isinstance(value, np.ndarray | np.generic):
        content = fingerprint(value.tolist()) if value.dtype == object else value.tobytes()
        parts = str(value.dtype), value.shape, content
    else:
        parts = repr(value)
    return type(value), parts
