"""numpy's arrays and scalars."""

import itertools
import math
import sys
from typing import Any

import numpy as np

from codeact_proto.codec.format import CodecError


def take_apart(value: Any) -> tuple[str, tuple[Any, ...]] | None:
    if isinstance(value, np.generic):
        item = value.item() if value.dtype.kind in "biufcSU" else None
        plain = None if isinstance(item, np.generic) else item
        return "numpy.scalar", (*_raw(np.asarray(value)), plain)
    if type(value) is not np.ndarray:
        return None
    if value.dtype == object:
        return "numpy.objects", (value.shape, value.ravel().tolist())
    return "numpy.array", (value.shape, *_raw(value))


def _raw(array: Any) -> tuple[object, memoryview]:
    if array.dtype.hasobject:
        raise CodecError(f"an array of {array.dtype} cannot cross the sandbox boundary")
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    # A time that was unpickled has empty metadata, of which numpy would warn.
    dtype = np.dtype(array.dtype.str) if array.dtype.kind in "mM" else array.dtype
    return np.lib.format.dtype_to_descr(dtype), memoryview(raw)


def put_together(name: str, fields: tuple[Any, ...]) -> object:
    match name, fields:
        case "numpy.objects", (tuple(shape), list(items)):
            return np.fromiter(items, object, len(items)).reshape(shape)
        case "numpy.array", (tuple(shape), str() | list() as description, bytearray(raw)):
            dtype = np.lib.format.descr_to_dtype(description)
            # Raw bytes must never be taken for pointers to objects.
            plain = dtype.itemsize and not dtype.hasobject and all(type(n) is int for n in shape)
            if plain and len(shape) <= 64 and math.prod(shape) * dtype.itemsize == len(raw):
                array = np.ndarray(shape, dtype, raw)
                _check_text(array)
                return array
    raise CodecError(f"a {name} has the wrong fields")


def _check_text(array: Any) -> None:
    """numpy takes any four bytes for a character, and fails only when it is read."""
    for name in array.dtype.names or ():
        _check_text(array[name])
    if array.dtype.kind == "U" and array.nbytes:
        characters = np.frombuffer(array.tobytes(), f"{array.dtype.byteorder}u4")
        if characters.max() > sys.maxunicode:
            raise CodecError("an array of text holds a character that is not Unicode")


def empty_items(array: Any) -> int:
    """How many items take no bytes in the array, though each would take some in a list."""
    in_fields = sum(empty_items(array[name]) for name in array.dtype.names or ())
    if array.nbytes:
        return in_fields
    rows: int = math.prod(itertools.takewhile(bool, array.shape))
    longest_side: int = max(array.shape, default=0)
    return in_fields + max(rows, longest_side)
