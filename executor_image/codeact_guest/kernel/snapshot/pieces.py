"""Takes a large container apart, and puts it together again."""

import collections
import contextlib
import gc
import itertools
from collections.abc import Iterator
from typing import Any

from codeact_guest.kernel.settings.holders import attributes_of

# A dict's items are its keys and its values in turn, so each piece has an even number.
SMALLEST = 2

_LISTS = (list, collections.deque)
_DICTS = (dict, collections.defaultdict, collections.OrderedDict, collections.Counter)
_MAX_PARTS = 100


def even(count: float) -> int:
    return int(count / 2) * 2


def can_be_filled(value: Any) -> bool:
    return type(value) in (*_LISTS, *_DICTS, set) and not attributes_of(value)


def parts_of(value: Any) -> list[Any]:
    """What a small tuple or a plain object holds. One that pickles itself may leave parts out."""
    kind = type(value)
    if issubclass(kind, tuple):
        return list(value) if len(value) <= _MAX_PARTS else []
    hooks = ("__reduce__", "__reduce_ex__", "__getstate__")
    if all(getattr(kind, hook) is getattr(object, hook) for hook in hooks):
        return list(attributes_of(value).values())[:_MAX_PARTS]
    return []


def empty_like(container: Any) -> Any:
    kind = type(container)
    if kind is collections.defaultdict:
        return kind(container.default_factory)
    if kind is collections.deque:
        return kind(maxlen=container.maxlen)
    return kind()


def items_of(container: Any) -> Any:
    """An iterator."""
    if type(container) in _DICTS:
        return itertools.chain.from_iterable(container.items())
    return iter(container)


@contextlib.contextmanager
def trimming_new_lists() -> Iterator[None]:
    """pickle gives a short list room to grow, and a million of those might no longer fit."""
    was_collecting = gc.isenabled()
    gc.disable()
    gc.collect(0)
    try:
        yield
        for value in gc.get_objects(0):
            if type(value) is list and 0 < len(value) < _MAX_PARTS:
                items = tuple(value)
                value.clear()
                value.extend(items)
    finally:
        if was_collecting:
            gc.enable()


def fill(container: Any, items: list[Any]) -> None:
    if type(container) in _LISTS:
        container.extend(items)
    elif type(container) is set:
        container.update(items)
    else:
        for key, value in zip(items[::2], items[1::2], strict=True):
            container[key] = value
