"""What steps have changed inside modules: found against the baseline, and made again.

A `Change` is pickled as a plain tuple, and is part of a snapshot's format.
"""

import abc
import collections
import enum
import itertools
import operator
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from codeact_guest.kernel.settings import accessors
from codeact_guest.kernel.settings.baseline import (
    MACHINERY,
    Holder,
    Path,
    attributes_of,
    baseline,
    copy_of,
    has_attributes,
    is_own,
    is_watched,
)
from codeact_guest.kernel.snapshot import rebuild
from codeact_guest.kernel.snapshot.reducers import is_named

_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
# They follow from TZ, which may be the policy's.
_TIME_ZONE = ("altzone", "daylight", "timezone", "tzname")
_ABSENT = object()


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


def changes() -> Iterator[Change]:
    for holder in list(baseline.holders.values()):
        if holder.path[0] not in sys.modules:
            continue
        if type(holder.before) is dict:
            yield from _changed_entries(holder)
        elif _has_other_items(holder):
            yield Change(holder.path, "fill", value=list(holder.value))


def accessor_states() -> Iterator[tuple[str, Any]]:
    """Each module whose accessor gives something else than it first did, with that."""
    for name, accessor in accessors.ACCESSORS.items():
        if name not in sys.modules:
            continue
        try:
            state = accessors.read(name)
        except (AttributeError, TypeError):  # A step's module has that name.
            continue
        if accessor.always_differs or state != baseline.initial.get(name):
            yield name, state


def apply(holder: Any, change: Change) -> None:
    """None of the holder's own methods is run: they ran when the change was first made."""
    kind = type(holder)
    if change.action == "fill":
        base: Any = next(base for base in (list, set, dict) if issubclass(kind, base))
        base.clear(holder)
        base.__init__(holder, change.value)
    elif _was_set_by_an_import(holder, change):
        return
    elif issubclass(kind, type):
        if change.action == "set":
            type.__setattr__(holder, change.key, change.value)
        elif change.key in vars(holder):
            type.__delattr__(holder, change.key)
    else:
        entries = attributes_of(holder) if has_attributes(holder) else holder
        base = collections.OrderedDict if isinstance(entries, collections.OrderedDict) else dict
        if change.action == "set":
            base.__setitem__(entries, change.key, change.value)
        else:
            base.pop(entries, change.key, None)


def path_of(value: object) -> Path | None:
    """Where a new guest will have this very object, so that it need not be copied."""
    holder = baseline.holders.get(id(value))
    if holder is None or issubclass(type(value), _CODE):
        return None
    return holder.path if holder.is_own or len(holder.path) == 2 else None


def find(path: Path) -> Any:
    """Call it before any change is applied, which could put something else there."""
    value: Any = rebuild.module(path[0])
    for step in path[1:]:
        if type(step) is not str:
            value = value[step[0]]
        elif issubclass(type(value), type):
            value = vars(value)[step]
        else:
            value = attributes_of(value)[step]
    return value


def _changed_entries(holder: Holder) -> Iterator[Change]:
    before = holder.before
    now = copy_of(holder.value)
    if now is None:  # It has grown large.
        now = holder.value if issubclass(type(holder.value), dict) else attributes_of(holder.value)
        now = dict(dict.items(now)) if holder.is_own else before
    if not holder.is_own and _are_identical(before.values(), now.values()):
        return
    if holder.is_own and type(holder.value) is dict and list(now) != list(before):
        yield Change(holder.path, "fill", value=now)  # Its order counts too.
        return
    for key, value in now.items():
        if is_watched(holder.value, key, holder.is_own) and _must_be_saved(holder, key, value):
            yield Change(holder.path, "set", key, value)
    for key in before.keys() - now.keys():
        if is_watched(holder.value, key, holder.is_own):
            yield Change(holder.path, "delete", key)


def _has_other_items(holder: Holder) -> bool:
    now = copy_of(holder.value)
    if now is None:  # It has grown large.
        return holder.is_own
    if holder.is_own and any(map(_can_change_unseen, now)):
        return True
    if type(now) is set:
        return bool(now != holder.before)
    return not _are_identical(holder.before, now)


def _are_identical(these: Any, those: Any) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _must_be_saved(holder: Holder, key: Any, value: Any) -> bool:
    before = holder.before.get(key, _ABSENT)
    if holder.is_own:
        if value is not before:
            return True
        # A second import may give it another value, as with `STARTED = time.time()`.
        is_global_atom = len(holder.path) == 1 and type(value) in _ATOMS
        return is_global_atom or (_can_change_unseen(value) and not _is_made_by_metaclass(holder))
    if value is before or (holder.path == ("time",) and key in _TIME_ZONE):
        return False
    if holder.path[0] == "copyreg":  # Libraries register their classes as they are imported.
        return "__main__" in (getattr(key, "__module__", ""), getattr(value, "__module__", ""))
    return not _is_a_librarys_own_doing(value)


def _can_change_unseen(value: Any) -> bool:
    """Whether it has state that no holder shows, as an array has."""
    kind = type(value)
    if kind in (tuple, frozenset):
        return any(map(_can_change_unseen, itertools.islice(value, 10_000)))
    is_fixed = kind in (*_ATOMS, *_LOCKS, object) or issubclass(kind, (*_CODE, enum.Enum))
    is_descriptor = hasattr(kind, "__get__")
    return not (is_fixed or is_descriptor or _is_machinery(value) or id(value) in baseline.holders)


def _is_made_by_metaclass(holder: Holder) -> bool:
    """As an enum's tables are, or the fields of a model."""
    return issubclass(type(holder.value), type) and type(holder.value) not in (type, abc.ABCMeta)


def _is_a_librarys_own_doing(value: Any) -> bool:
    """It has imported a module, started a thread or made a closure, and will do so again."""
    kind = type(value)
    if issubclass(kind, (types.ModuleType, threading.Thread, *_LOCKS)) or _is_machinery(value):
        return True
    if kind is types.MethodType:
        return _is_machinery(value.__self__)
    if kind is types.FunctionType:
        defined_in = value.__globals__.get("__name__", "")
        is_steps = defined_in == "__main__" or is_own(sys.modules.get(defined_in))
        is_ours = defined_in.startswith("codeact_guest")
        return is_ours or not (is_steps or is_named(value))
    return False


def _is_machinery(value: Any) -> bool:
    package = str(type(value).__module__).split(".")[0]
    return package in MACHINERY and package not in ("__main__", "functools")


def _was_set_by_an_import(holder: Any, change: Change) -> bool:
    """Then it has the real thing, of which the snapshot may have only a copy."""
    known = baseline.holders.get(id(holder))
    if known is None or known.is_own or type(change.value) in (*_ATOMS, list, tuple, dict):
        return False
    now = (copy_of(holder) or {}).get(change.key, _ABSENT)
    return now is not known.before.get(change.key, _ABSENT) and type(now) is type(change.value)
