import contextlib
import struct
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeact_proto.codec import CodecError, TooLargeError, decode, encode
from codeact_proto.preview import preview
from tests.support.values import array_values, fingerprint, values

LIMIT = 2**20
LONG_EMPTY_FIELD = [("a", "|i1", (10**9, 0)), ("b", "|i1")]


def sized(tag, size):
    return struct.pack("<cQ", tag, size)


def record(name, *fields):
    return b"r" + encode(name, LIMIT) + encode(fields, LIMIT)


@given(values | array_values)
def test_any_nesting_comes_back_equal_and_of_the_same_types(value):
    assert fingerprint(decode(encode(value, LIMIT), LIMIT)) == fingerprint(value)


@given(values, st.integers(0, 2000))
def test_what_fits_the_limit_when_encoded_fits_when_decoded(value, limit):
    with contextlib.suppress(TooLargeError):
        data = encode(value, limit)
        assert fingerprint(decode(data, limit)) == fingerprint(value)


@given(values | array_values, st.data())
def test_damaged_bytes_raise_nothing_but_codec_error(value, data):
    encoded = encode(value, LIMIT)
    encoded[data.draw(st.integers(0, len(encoded) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(CodecError):
        decode(encoded, LIMIT)
    with pytest.raises(CodecError):
        decode(encode(value, LIMIT)[:-1], LIMIT)


class Text(str):
    pass


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (object(), "object"),
        ([print], "builtin_function"),
        (Text(), "Text"),
        (defaultdict(print), "defaultdict"),
    ],
)
def test_the_error_names_a_type_that_cannot_travel(value, name):
    with pytest.raises(CodecError, match=name):
        encode(value, LIMIT)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (sized(b"l", 2**60), "larger than"),
        (sized(b"l", 20_000) + sized(b"S", 0) * 20_000, "larger than"),
        (sized(b"l", 1) * 5000 + b"N", "nested"),
        (b"r" * 5000, "nested"),
        (sized(b"S", 1) + sized(b"l", 0), "malformed"),
        (record("system", "true"), "unknown type"),
        (record("ZoneInfo", "../../etc/passwd"), "invalid name"),
        (record("ZoneInfo", "Nowhere/Land"), "unknown here"),
        (record("Counter", "text"), "wrong fields"),
        (b"S" + encode([n * (2**61 - 1) for n in range(1000)], LIMIT)[1:], "same hash"),
        (record("numpy.array", (1,), "|O", bytearray(8)), "wrong fields"),
        (record("numpy.array", (10**9,), "<f8", bytearray(8)), "wrong fields"),
        (record("pandas.Index", ("numpy", ("null", 10**12, [None])), None, None), "malformed"),
        (record("pandas.Index", ("numpy", ("int64", 10**9, [None, b""])), None, None), "not valid"),
        (record("struct", "key", "A", {"__class__": 1}), "not a plain one"),
        (record("row", "key", "R", ("a", "_make"), (1, 2)), "wrong fields"),
        (record("row", "key", "R", ("a",), (1, 2)), "not valid"),
        (record("Pattern", "(a*)*never sent", 32), "send its text"),
        (record("Fraction", 1, 10**20_000), "digits"),
        (record("defaultdict", "exit", {}), "malformed"),
        (record("Decimal", "1e999999999"), "digits"),
        (record("enum", "key", "E", "int", {"A": 1.5}, 1), "wrong values"),
        (record("pandas.RangeIndex", 0, 10**10, 1, None), "larger than"),
        (record("numpy.array", (10**9, 0), "<f8", bytearray()), "larger than"),
        (record("numpy.array", (1,), "<U1", bytearray(b"\0\0\x11\0")), "not Unicode"),
        (record("numpy.array", (1,), ">U1", bytearray(b"\0\x11\0\0")), "not Unicode"),
        (record("numpy.scalar", "<U1", bytearray(b"abcd"), None), "not Unicode"),
        (record("numpy.array", (), [("a", [("b", "<U1", (1,))])], bytearray(b"abcd")), "Unicode"),
        (record("numpy.array", (0, 10**9), "<f8", bytearray()), "larger than"),
        (record("numpy.array", (10**4, 10**4, 0), "<f8", bytearray()), "larger than"),
        (record("numpy.objects", (10**4, 10**4, 0), []), "larger than"),
        (record("numpy.array", (), LONG_EMPTY_FIELD, bytearray(1)), "larger than"),
        (record("numpy.scalar", LONG_EMPTY_FIELD, bytearray(1), None), "larger than"),
        (b"NN", "after its end"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_hostile_bytes_are_refused(data, reason):
    with pytest.raises(CodecError, match=reason):
        decode(data, LIMIT)


@pytest.mark.parametrize("text", ["<U2", ">U2"])
def test_the_last_character_of_unicode_crosses_in_an_array(text):
    rows = [(-1, "a\U0010ffff"), (-2, "")]
    array = np.array(rows, [("number", "i1"), ("text", text)])
    assert decode(encode(array, LIMIT), LIMIT).tolist() == rows


def test_an_array_with_a_field_of_no_length_crosses():
    array = np.array([("", 7)], [("name", str), ("age", int)])
    assert decode(encode(array, LIMIT), LIMIT).tolist() == [("", 7)]


@pytest.mark.parametrize("kind", ["string", "large_string", "binary", "large_binary"])
@pytest.mark.parametrize("offsets", [None, b""])
def test_an_empty_column_with_no_offsets_can_be_encoded_again(kind, offsets):
    """Arrow calls it valid, yet crashes the process when asked for its size."""
    column = ("arrow", (kind, 0, [None, offsets, b"left over"]))
    index = decode(record("pandas.Index", column, None, None), LIMIT)
    again = decode(encode(index, LIMIT), LIMIT)
    assert (len(again), str(again.dtype.pyarrow_dtype)) == (0, kind)


@given(values)
def test_a_preview_with_room_is_the_repr(value):
    assert preview(value, 10**6) == repr(value)


def test_a_preview_does_not_visit_what_it_will_not_show():
    class Loud:
        def __repr__(self):
            raise AssertionError

    assert preview([*range(100), Loud()], 9) == "[0, 1, 2,... [list of length 101, cut short]"
