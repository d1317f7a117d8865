"""Types that travel as a name and a tuple of simpler fields.

The guest imports this module only when it meets such a value.
"""

import importlib.util
import ipaddress
import math
import re
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from types import NoneType
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from codeact_proto.codec import classes, objects
from codeact_proto.codec.format import CodecError, Receiver, type_name

_MAX_DIGITS = 10_000
_FACTORIES = {
    getattr(kind, "__name__", ""): kind
    for kind in (None, bool, int, float, str, bytes, list, tuple, set, frozenset, dict, Decimal)
}

_sent_patterns: weakref.WeakValueDictionary[tuple[object, ...], re.Pattern[Any]] = (
    weakref.WeakValueDictionary()
)


class Record(NamedTuple):
    kind: type
    # Checked before `build` runs, since many constructors accept far more than we mean.
    field_types: tuple[type | tuple[type, ...], ...]
    fields: Callable[[Any], tuple[Any, ...]]
    build: Callable[..., Any]


def _zone(key: str) -> ZoneInfo:
    # The key picks a file of the time zone database, so it must stay a plain name.
    if not re.fullmatch(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,2}", key, re.ASCII):
        raise CodecError("a time zone has an invalid name")
    try:
        return ZoneInfo(key)
    except (KeyError, OSError, ValueError, ImportError):
        raise CodecError(f"the time zone {key} is unknown here; install tzdata") from None


def _modest(number: Decimal) -> Decimal:
    # Whoever turns a few bytes such as 1e999999999 into an int would wait for days.
    if (
        number.is_finite()
        and max(abs(number.adjusted()), len(number.as_tuple().digits)) > _MAX_DIGITS
    ):
        raise CodecError(f"a Decimal has more than {_MAX_DIGITS} digits")
    return number


def _fixed_zone(offset: timedelta, name: str | None) -> timezone:
    return timezone(offset) if name is None else timezone(offset, name)


def _fixed_zone_fields(zone: timezone) -> tuple[timedelta, str | None]:
    offset = zone.utcoffset(None)
    name = zone.tzname(None)
    return offset, None if name == timezone(offset).tzname(None) else name


def _fraction(numerator: int, denominator: int) -> Fraction:
    # Reducing one takes quadratic time.
    if max(numerator.bit_length(), denominator.bit_length()) > _MAX_DIGITS * 10 // 3:
        raise CodecError(f"a Fraction has more than {_MAX_DIGITS} digits")
    return Fraction(numerator, denominator)


def _factory_name(table: defaultdict[Any, Any]) -> str:
    for name, factory in _FACTORIES.items():
        if table.default_factory is factory:
            return name
    raise CodecError("a defaultdict can cross only with a factory such as list or int; use dict()")


_RECORDS = [
    Record(complex, (float, float), lambda v: (v.real, v.imag), complex),
    Record(Decimal, (str,), lambda v: (str(_modest(v)),), lambda text: _modest(Decimal(text))),
    Record(UUID, (bytes,), lambda v: (v.bytes,), lambda raw: UUID(bytes=raw)),
    Record(date, (int, int, int), lambda v: (v.year, v.month, v.day), date),
    Record(
        time,
        (int, int, int, int, int, (tzinfo, NoneType)),
        lambda v: (v.fold, v.hour, v.minute, v.second, v.microsecond, v.tzinfo),
        lambda fold, *clock: time(*clock, fold=fold),
    ),
    Record(datetime, (date, time), lambda v: (v.date(), v.timetz()), datetime.combine),
    Record(timedelta, (int, int, int), lambda v: (v.days, v.seconds, v.microseconds), timedelta),
    Record(timezone, (timedelta, (str, NoneType)), _fixed_zone_fields, _fixed_zone),
    Record(ZoneInfo, (str,), lambda v: (v.key,), _zone),
    Record(OrderedDict, (dict,), lambda v: (dict(v.items()),), OrderedDict),
    Record(Counter, (dict,), lambda v: (dict(v),), Counter),
    Record(
        defaultdict,
        (str, dict),
        lambda v: (_factory_name(v), dict(v)),
        lambda factory, items: defaultdict(_FACTORIES[factory], items),
    ),
    Record(Fraction, (int, int), Fraction.as_integer_ratio, _fraction),
    Record(deque, (list, (int, NoneType)), lambda v: (list(v), v.maxlen), deque),
    *(
        Record(kind, (str,), lambda v: (str(v),), kind)
        for kind in (
            *(PosixPath, PurePosixPath, PureWindowsPath),
            *(ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network),
            *(ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network),
        )
    ),
]
_BY_TYPE = {record.kind: record for record in _RECORDS}
_BY_NAME = {record.kind.__name__: record for record in _RECORDS}
STANDARD_TYPES = frozenset(_BY_TYPE)
STANDARD_NAMES = frozenset(_BY_NAME)


# By a type's top-level package: our module for it, and what that needs.
_LIBRARIES = {
    "numpy": ("arrays", "numpy"),
    "pandas": ("frames", "pandas and pyarrow"),
    "PIL": ("images", "pillow"),
}


def least_size(value: Any) -> int:
    """A quick lower bound, so that a huge value is turned down before it is converted."""
    if _library(type(value)) not in _LIBRARIES:
        return len(value) if type(value) in (OrderedDict, Counter, defaultdict, deque) else 0
    size = getattr(value, "size", 0)
    if _library(type(value)) == "PIL" and type(size) is tuple:
        return math.prod(size) // 8
    return size if type(size) is int else 0


def take_apart(value: object) -> tuple[str, tuple[Any, ...]] | None:
    kind = type(value)
    if record := _BY_TYPE.get(kind):
        return kind.__name__, record.fields(value)
    if isinstance(value, re.Pattern):
        _sent_patterns[value.pattern, value.flags] = value
        return "Pattern", (value.pattern, value.flags)
    if isinstance(value, tzinfo) and classes.is_pydantics(kind, "TzInfo"):  # a fixed offset
        return "timezone", (value.utcoffset(None), None)
    try:
        if (parts := classes.take_apart(value)) or (library := _library(kind)) not in _LIBRARIES:
            return parts
        theirs: tuple[str, tuple[Any, ...]] | None = _module(library).take_apart(value)
        return theirs
    except (CodecError, MemoryError):
        raise
    except Exception as error:
        raise CodecError(f"a {type_name(kind)} cannot be encoded: {error}") from None


def put_together(name: str, fields: tuple[Any, ...], receiver: Receiver) -> object:
    if record := _BY_NAME.get(name):
        types = record.field_types
        if len(fields) != len(types) or not all(map(isinstance, fields, types)):
            raise CodecError(f"a {name} has the wrong fields")
        return record.build(*fields)
    library = name.partition(".")[0]
    try:
        if name in ("enum", "row", "scalar"):
            return classes.put_together(name, fields, receiver.spend)
        if name == "struct":  # an object with no seal, as older records hold them
            key, title, values = fields
            return objects.put_together(objects.Parts(key, title, dict(values)), (), b"", receiver)
        if name == "Pattern":
            return re.compile(*fields) if receiver.trusts_sender else _sent_pattern(fields)
        if name == "numpy.scalar":
            return _scalar(receiver, *fields)
        if library == "numpy":
            return _array(receiver, name, fields)
        if library in _LIBRARIES:
            value = _module(library).put_together(name, fields)
            if library == "PIL":  # a bit may take a byte, and a row a pointer
                receiver.spend((value.mode == "1") * value.width * value.height + 8 * value.height)
            elif name == "pandas.RangeIndex" or (getattr(value, "size", 1) == 0 and value.ndim):
                receiver.spend(8 * max(value.shape))  # long, though it took no bytes
            return value
    except (CodecError, MemoryError):
        raise
    except Exception as error:  # a library's or a validator's, of any type
        raise CodecError(f"a {name!r:.40} is not valid: {str(error)[:300]!a}") from None
    raise CodecError("a value has an unknown type")


def _sent_pattern(fields: tuple[Any, ...]) -> re.Pattern[Any]:
    """Compiling a guest's own could take any amount of time."""
    if (pattern := _sent_patterns.get(fields)) is None:
        raise CodecError("a re.Pattern can only come back as it was given; send its text")
    return pattern


def _array(receiver: Receiver, name: str, fields: tuple[Any, ...]) -> Any:
    arrays = _module("numpy")
    array = arrays.put_together(name, fields)
    receiver.spend(8 * arrays.empty_items(array))
    return array


def _scalar(receiver: Receiver, description: object, raw: object, item: object) -> object:
    """`final_answer(column.sum())` must not need numpy on the host."""
    if item is not None and importlib.util.find_spec("numpy") is None:
        return item
    return _array(receiver, "numpy.array", ((), description, raw))[()]


def _library(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


def _module(library: str) -> Any:
    module, needs = _LIBRARIES[library]
    try:
        return importlib.import_module(f"codeact_proto.codec.{module}")
    except ImportError:
        raise CodecError(f"a {library} value needs {needs} on both sides; install that") from None
