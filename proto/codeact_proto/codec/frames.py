"""pandas' frames, series, indexes and scalars.

A column travels as Arrow buffers of a flat type. Arrow's IPC stream would let a guest send
compressed bombs and extension types, and would guess at columns of objects, which here go through
the codec itself.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from codeact_proto.codec.format import CodecError

_MASKED = re.compile(r"boolean|U?Int(8|16|32|64)|Float(32|64)")
_FLAT = re.compile(
    r"bool|u?int\d+|float|double|(large_)?(string|binary)|(date|time|duration)\w*\[\w+\]"
)


def take_apart(value: Any) -> tuple[str, tuple[Any, ...]] | None:
    kind = type(value)
    if kind is pd.DataFrame:
        columns = [_column(series) for _, series in value.items()]
        return "pandas.DataFrame", (value.index, value.columns, columns)
    if kind is pd.Series:
        return "pandas.Series", (value.index, value.name, _column(value))
    if kind is pd.RangeIndex:
        return "pandas.RangeIndex", (value.start, value.stop, value.step, value.name)
    if kind is pd.MultiIndex:
        return "pandas.MultiIndex", (list(value.levels), list(value.codes), list(value.names))
    if isinstance(value, pd.Index):
        step = value.freqstr if kind in (pd.DatetimeIndex, pd.TimedeltaIndex) else None
        return "pandas.Index", (_column(value), value.name, step)
    if kind in (pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval):
        return "pandas.scalar", (_column(pd.Index([value])),)
    if value is pd.NA or value is pd.NaT:
        return "pandas.missing", (value is pd.NA,)
    return None


def put_together(name: str, fields: tuple[Any, ...]) -> object:
    match name, fields:
        case "pandas.DataFrame", (pd.Index() as index, pd.Index() as labels, list(columns)):
            rows = pd.RangeIndex(len(index))
            series = {number: _series(column, rows) for number, column in enumerate(columns)}
            frame = pd.DataFrame(series, index=rows, copy=False)
            frame.index = index
            frame.columns = labels
            return frame
        case "pandas.Series", (pd.Index() as index, label, column):
            return _series(column, index, label)
        case "pandas.RangeIndex", (int(start), int(stop), int(step), label):
            return pd.RangeIndex(start, stop, step, name=label)
        case "pandas.MultiIndex", (list(levels), list(codes), list(labels)):
            if all(map(_is_stored_index, levels)) and all(type(c) is np.ndarray for c in codes):
                return pd.MultiIndex(levels, codes, names=labels)
        case "pandas.Index", (column, label, str() | None as step):
            values = _values(column)
            index = pd.Index(values, dtype=values.dtype, name=label, tupleize_cols=False)
            return index if step is None else _with_frequency(index, step)
        case "pandas.scalar", (column,):
            return pd.Index(_values(column))[0]
        case "pandas.missing", (bool(is_na),):
            return pd.NA if is_na else pd.NaT
    raise CodecError(f"a {name} has the wrong fields")


def _column(column: Any) -> tuple[Any, ...]:
    dtype = column.dtype
    array = column.array
    if isinstance(dtype, np.dtype):
        if dtype.kind in "biumM" or dtype in (np.float32, np.float64):
            return "numpy", _buffers(pa.array(column.to_numpy()))
        return "other", column.to_numpy()
    if isinstance(dtype, pd.CategoricalDtype):
        return "category", _column(pd.Index(array.codes)), dtype.categories, dtype.ordered
    if isinstance(dtype, pd.DatetimeTZDtype):
        return "zoned", _column(pd.Index(array.tz_convert(None))), dtype.tz
    if isinstance(dtype, pd.PeriodDtype):
        return "period", _column(pd.Index(array.asi8)), str(dtype)
    if isinstance(dtype, pd.IntervalDtype):
        return (
            "interval",
            _column(pd.Index(array.left)),
            _column(pd.Index(array.right)),
            dtype.closed,
        )
    if isinstance(dtype, pd.StringDtype):
        buffers = _buffers(pa.array(array, pa.large_string()))
        return "string", buffers, dtype.storage, dtype.na_value is pd.NA
    if isinstance(dtype, pd.ArrowDtype):
        return "arrow", _buffers(pa.array(array))
    if _MASKED.fullmatch(str(dtype)):
        return "masked", _buffers(pa.array(array)), str(dtype)
    raise CodecError(f"a column of {dtype} cannot cross the sandbox boundary; use astype")


def _values(column: object) -> Any:
    match column:
        case "numpy", buffers:
            return _array(buffers).to_numpy(zero_copy_only=False, writable=True)
        case "other", np.ndarray() as array if array.ndim == 1:
            return array
        case "category", codes, categories, bool(ordered) if _is_stored_index(categories):
            return pd.Categorical.from_codes(_values(codes), categories, ordered)
        case "zoned", moments, zone if not isinstance(zone, str):  # a name could be a file's
            return pd.DatetimeIndex(_values(moments)).tz_localize("UTC").tz_convert(zone).array
        case "period", ordinals, str(name) if name.startswith("period["):
            counts = _values(ordinals)
            if counts.dtype == np.int64:  # pandas would cast any other
                return pd.arrays.PeriodArray(counts, dtype=pd.PeriodDtype(name))
        case "interval", left, right, str(closed):
            return pd.arrays.IntervalArray.from_arrays(_values(left), _values(right), closed)
        case "string", buffers, str(storage), bool(is_na):
            dtype = pd.StringDtype(storage, na_value=pd.NA if is_na else np.nan)
            return dtype.__from_arrow__(_array(buffers))
        case "arrow", buffers:
            return pd.arrays.ArrowExtensionArray(_array(buffers))
        case "masked", buffers, str(name) if _MASKED.fullmatch(name):
            return pd.api.types.pandas_dtype(name).__from_arrow__(_array(buffers))
    raise CodecError("a column is malformed")


def _series(column: object, index: Any, label: object = None) -> Any:
    values = _values(column)
    if len(values) != len(index):  # pandas would repeat a single value to any length
        raise CodecError("a column does not match its index")
    return pd.Series(values, index=index, dtype=values.dtype, name=label, copy=False)


def _buffers(array: Any) -> tuple[str, int, list[memoryview | None]]:
    if not _FLAT.fullmatch(str(array.type)):
        raise CodecError(f"a column of {array.type} cannot cross the sandbox boundary; use astype")
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if array.offset or array.get_total_buffer_size() > array.nbytes + 64:
        array = pa.concat_arrays([array])  # a slice must not bring the rest of its data along
    buffers = [
        None if buffer is None else memoryview(buffer).cast("B") for buffer in array.buffers()
    ]
    return str(array.type), len(array), buffers


def _array(buffers: Any) -> Any:
    match buffers:
        case str(name), int(length), list(parts) if _FLAT.fullmatch(name):
            wrapped = [None if part is None else pa.py_buffer(part) for part in parts]
            array = pa.Array.from_buffers(pa.type_for_alias(name), length, wrapped)
            array.validate(full=True)
            # An empty array is valid without offsets, but `nbytes` reads them and crashes.
            return array if length else pa.array([], array.type)
    raise CodecError("a column is malformed")


def _is_stored_index(index: object) -> bool:
    """A range costs nothing to send, and could cost any amount to use."""
    return isinstance(index, pd.Index) and (type(index) is not pd.RangeIndex or len(index) <= 10**6)


def _with_frequency(index: Any, step: str) -> Any:
    try:
        return type(index)(index, freq=step)
    except ValueError:  # one that its name does not describe, such as a calendar of holidays
        return index
