"""Standard-library types that travel as a name and a tuple of simpler fields.

The guest imports this module only when it meets such a value.
"""

import re
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from types import NoneType
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from codeact_proto.codec.format import CodecError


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


def _fixed_zone(offset: timedelta, name: str | None) -> timezone:
    return timezone(offset) if name is None else timezone(offset, name)


def _fixed_zone_fields(zone: timezone) -> tuple[timedelta, str | None]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return offset, None if name == timezone(offset).tzname(None) else name


_RECORDS = [
    Record(complex, (float, float), lambda v: (v.real, v.imag), complex),
    Record(range, (int, int, int), lambda v: (v.start, v.stop, v.step), range),
    Record(Decimal, (str,), lambda v: (str(v),), Decimal),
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
    Record(deque, (list, (int, NoneType)), lambda v: (list(v), v.maxlen), deque),
]
_BY_TYPE = {record.kind: record for record in _RECORDS}
_BY_NAME = {record.kind.__name__: record for record in _RECORDS}


def take_apart(value: object) -> tuple[str, tuple[Any, ...]] | None:
    record = _BY_TYPE.get(type(value))
    return (record.kind.__name__, record.fields(value)) if record else None


def put_together(name: str, fields: tuple[Any, ...]) -> object:
    record = _BY_NAME.get(name)
    if record is None:
        raise CodecError("a value has an unknown type")
    types = record.field_types
    if len(fields) != len(types) or not all(map(isinstance, fields, types)):
        raise CodecError(f"a {name} has the wrong fields")
    return record.build(*fields)
