"""Sizes and durations, as people write them."""

import math
import re
from collections.abc import Callable
from typing import TypeVar

from codeact_harness.errors import ConfigError

Number = TypeVar("Number", int, float)

_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": 1024**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix in ("", "b", "i", "ib")
}
_SECONDS = {
    name: factor
    for factor, names in {
        0.001: ("ms",),
        1: ("", "s", "sec", "secs", "second", "seconds"),
        60: ("m", "min", "mins", "minute", "minutes"),
        3600: ("h", "hr", "hour", "hours"),
        86400: ("d", "day", "days"),
    }.items()
    for name in names
}
_QUANTITY = re.compile(r"\s*(-?(?:\d{1,18}(?:\.\d{1,18})?|\.\d{1,18}))\s*([a-z]*)\s*")


def parse_size(value: object) -> int:
    """Every unit is a power of 1024, as in Docker: 512m, 512MB and 512 MiB are the same."""
    return int(_parse(value, _BYTES, 'a size; write a number of bytes, or "512m" or "2 GiB"'))


def parse_duration(value: object) -> float:
    expected = 'a duration; write a number of seconds, or "30s" or "5m" or "2h" or "3d"'
    return float(_parse(value, _SECONDS, expected))


def positive(name: str, value: object, parse: Callable[[object], Number]) -> Number | None:
    """Read an optional limit."""
    try:
        if value is None:
            return None
        if (number := parse(value)) <= 0:
            raise ValueError(f"it must be more than 0, not {value!r}; for no limit, leave it out")
    except ValueError as error:
        raise ConfigError(f"{name}: {error}.") from None
    return number


def whole_number(value: object) -> int:
    if type(value) is not int:
        raise ValueError(f"{value!r:.60} is not a whole number")
    return value


def format_size(size: int) -> str:
    for unit in ("GiB", "MiB", "KiB"):
        if size >= _BYTES[unit.lower()]:
            return f"{size / _BYTES[unit.lower()]:.4g} {unit}"
    return f"{size} bytes"


def _parse(value: object, units: dict[str, int] | dict[str, float], expected: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf:
        return value
    match = _QUANTITY.fullmatch(value.lower()) if isinstance(value, str) else None
    if match is None or match[2] not in units:
        raise ValueError(f"{value!r:.60} is not {expected}")
    return float(match[1]) * units[match[2]]


def at_least_one(name: str, value: object) -> int:
    if type(value) is not int or value < 1:
        raise ConfigError(f"{name} must be a whole number of 1 or more, not {value!r:.60}.")
    return value
