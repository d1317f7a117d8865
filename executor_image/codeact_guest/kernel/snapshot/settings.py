"""One change inside a module: where it belongs, and how a new guest makes it.

A `Change` is pickled as a plain tuple, and is part of a snapshot's format.
"""

import collections
import types
from typing import Any, NamedTuple

from codeact_guest.kernel.settings.baseline import Path, baseline
from codeact_guest.kernel.settings.holders import (
    FUNCTION_PARTS,
    attributes_of,
    copy_of,
    has_attributes,
)
from codeact_guest.kernel.snapshot import rebuild

ATOMS = (type(None), bool, int, float, complex, str, bytes)
CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)
ABSENT = object()


class Change(NamedTuple):
    path: Path
    """Of its holder."""
    action: str
    """ "set" or "delete" an entry, or "fill" it anew."""
    key: Any = None
    value: Any = None

    @property
    def name(self) -> str:
        holder = "".join(
            f".{step}" if type(step) is str else f"[{step[0]!r}]" for step in self.path
        )
        entry = f" ({self.key})" if type(self.key) in (str, int) else ""
        return f"the state of {holder[1:]}{entry}"


def path_of(value: object) -> Path | None:
    """Where a new guest will have this very object, so that it need not be copied."""
    holder = baseline.holders.get(id(value))
    if holder is None or issubclass(type(value), type | types.ModuleType | tuple):
        return None
    return holder.path if holder.is_own or len(holder.path) == 2 else None


def find(path: Path) -> Any:
    """Call it before any change is applied, which could put something else there."""
    value: Any = rebuild.module(path[0])
    for step in path[1:]:
        if type(step) is not str:
            value = value[step[0]]
        elif _is_built_in_attribute(value, step):
            value = getattr(value, step)
        elif issubclass(type(value), type):
            value = vars(value)[step]
        else:
            value = attributes_of(value)[step]
    return value


def apply(holder: Any, change: Change) -> None:
    """None of the holder's own methods is run: they ran when the change was first made."""
    kind = type(holder)
    if change.action == "fill":
        base: Any = next(base for base in (list, set, dict) if issubclass(kind, base))
        base.clear(holder)
        base.__init__(holder, change.value)
    elif _was_set_by_an_import(holder, change):
        return
    elif issubclass(kind, type) or _is_built_in_attribute(holder, change.key):
        owner: Any = type if issubclass(kind, type) else object
        if change.action == "set":
            owner.__setattr__(holder, change.key, change.value)
        elif change.key in copy_of(holder):
            owner.__delattr__(holder, change.key)
    else:
        _apply_to_dict(attributes_of(holder) if has_attributes(holder) else holder, change)


def _apply_to_dict(entries: Any, change: Change) -> None:
    base = collections.OrderedDict if isinstance(entries, collections.OrderedDict) else dict
    if change.action == "set":
        base.__setitem__(entries, change.key, change.value)
    else:
        base.pop(entries, change.key, None)
    # Its `__setitem__` would have done so, as that of matplotlib's named colours does.
    cache = attributes_of(entries).get("cache")
    if type(cache) is dict:
        cache.clear()


def _is_built_in_attribute(holder: Any, name: Any) -> bool:
    kind = type(holder)
    return kind is types.CellType or (kind is types.FunctionType and name in FUNCTION_PARTS)


def _was_set_by_an_import(holder: Any, change: Change) -> bool:
    """Then it has the real thing, of which the snapshot may have only a copy."""
    known = baseline.holders.get(id(holder))
    if known is None or known.is_own or type(change.value) in (*ATOMS, list, tuple, dict):
        return False
    now = (copy_of(holder) or {}).get(change.key, ABSENT)
    return now is not known.before.get(change.key, ABSENT) and type(now) is type(change.value)
