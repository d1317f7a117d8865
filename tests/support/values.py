"""Strategies for the values that the codec carries, and a strict way to compare them."""

import math
from collections import Counter, OrderedDict, deque
from datetime import timedelta, timezone
from zoneinfo import ZoneInfo

from hypothesis import strategies as st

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
    st.decimals(allow_nan=False),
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
    st.builds(range, st.integers(), st.integers()),
)
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(deque),
        st.sets(keys),
        st.dictionaries(keys, inner),
        st.dictionaries(keys, inner).map(OrderedDict),
        st.lists(keys).map(Counter),
    ),
    max_leaves=12,
)


def fingerprint(value):
    """Equal for two values only if all their parts have the same types. NaN equals NaN here."""
    if isinstance(value, dict):
        parts = [(fingerprint(key), fingerprint(item)) for key, item in value.items()]
    elif isinstance(value, set | frozenset):
        parts = sorted(map(fingerprint, value), key=repr)
    elif isinstance(value, list | tuple | deque):
        parts = list(map(fingerprint, value))
    else:
        parts = repr(value)
    return type(value), parts
