"""Finds what a new guest must change inside its modules, once it has imported them again."""

import abc
import enum
import itertools
import operator
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from codeact_guest.kernel.settings import accessors
from codeact_guest.kernel.settings.baseline import Holder, Path, baseline
from codeact_guest.kernel.settings.holders import (
    FUNCTION_PARTS,
    MACHINERY,
    attributes_of,
    copy_of,
    is_descriptor,
    is_watched,
    is_written_by_user,
)
from codeact_guest.kernel.snapshot.reducers import is_named
from codeact_guest.kernel.snapshot.settings import ABSENT, ATOMS, CODE, Change, path_of

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_BOUND = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
# They follow from TZ, which may be the policy's.
_TIME_ZONE = ("altzone", "daylight", "timezone", "tzname")
_IMMUTABLE = ("_struct.Struct", "re.Pattern")


class Changes:
    def __init__(self) -> None:
        self.made: list[Change] = []
        """What steps have changed, or may have."""
        self.as_imported: dict[str, list[Change]] = {}
        """The plain values that each own module has had since its import.

        A second import may give others, as with `STARTED = time.time()`.
        """
        self.replaced_code: dict[int, Path] = {}
        """Where a new guest has each function or class that a step has patched, by its id."""

    def find(self) -> None:
        for holder in list(baseline.holders.values()):
            module = holder.path[0]
            if module not in sys.modules or module.partition(".")[0] not in sys.modules:
                continue
            if holder.is_own:
                self._add_own(holder)
            else:
                self._add_library(holder)

    def _add_library(self, holder: Holder) -> None:
        before = holder.before
        now = copy_of(holder.value)
        if now is None:  # It has grown large, as a cache does.
            return
        if type(now) is not dict:
            if not _has_same_items(before, now):
                self.made.append(Change(holder.path, "fill", value=list(now)))
            return
        if _are_identical(before.values(), now.values()):
            return
        for key, value in now.items():
            if value is not before.get(key, ABSENT) and _is_setting(holder, key, value):
                self._add_set(holder, key, value)
        self._add_deleted(holder, now)

    def _add_own(self, holder: Holder) -> None:
        value = holder.value
        kind = type(value)
        if kind is tuple:  # Whatever holds it saves it.
            return
        if kind in (dict, list, set):
            self._add_own_container(holder)
            return
        now = copy_of(value)
        if now is None:  # It has grown large.
            now = attributes_of(value).copy()
        for key, item in now.items():
            self._add_own_entry(holder, key, item)
        self._add_deleted(holder, now)

    def _add_own_container(self, holder: Holder) -> None:
        now = holder.value.copy()
        is_dict = type(now) is dict
        fill = Change(holder.path, "fill", value=now if is_dict else list(now))
        # Of a dict, these look at the keys alone. Their order counts too.
        has_changed = not _has_same_items(holder.before, now) or any(map(_can_change_unseen, now))
        if has_changed or (is_dict and not _are_identical(holder.before.values(), now.values())):
            self.made.append(fill)
        elif all(map(_is_plain, itertools.chain(now, now.values() if is_dict else ()))):
            self._add_as_imported(fill)
        elif is_dict:
            for key, item in now.items():
                self._add_own_entry(holder, key, item)

    def _add_own_entry(self, holder: Holder, key: Any, value: Any) -> None:
        is_changed = value is not holder.before.get(key, ABSENT)
        if not is_watched(holder.value, key, is_own=True):
            if is_changed and _is_special_patch(value):
                self._add_set(holder, key, value)
        elif is_changed:
            self._add_set(holder, key, value)
        elif _is_made_by_metaclass(holder, key):
            return
        elif _can_change_unseen(value):
            self._add_set(holder, key, value)
        elif _is_constant(value) and not (value is None and key in FUNCTION_PARTS):
            self._add_as_imported(Change(holder.path, "set", key, value))

    def _add_set(self, holder: Holder, key: Any, value: Any) -> None:
        if key == "__closure__":  # It cannot be set. Its cells are holders.
            return
        self.made.append(Change(holder.path, "set", key, value))
        original = holder.before.get(key)
        is_patch = original is not value and issubclass(type(original), CODE)
        if is_patch and issubclass(type(holder.value), type | types.ModuleType):
            self.replaced_code[id(original)] = (*holder.path, key)

    def _add_deleted(self, holder: Holder, now: dict[Any, Any]) -> None:
        for key in holder.before.keys() - now.keys():
            if is_watched(holder.value, key, holder.is_own):
                self.made.append(Change(holder.path, "delete", key))

    def _add_as_imported(self, change: Change) -> None:
        self.as_imported.setdefault(change.path[0], []).append(change)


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


def _has_same_items(before: Any, now: Any) -> bool:
    return bool(now == before) if type(now) is set else _are_identical(before, now)


def _are_identical(these: Any, those: Any) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


# Of own modules.


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return type(value) in ATOMS


def _is_plain(value: Any) -> bool:
    """Whether saving it cannot fail. A holder is saved as its path."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return type(value) in ATOMS or path_of(value) is not None


def _can_change_unseen(value: Any) -> bool:
    """Whether it has state that no holder shows, as an array has."""
    kind = type(value)
    if kind in (tuple, frozenset):
        return any(map(_can_change_unseen, itertools.islice(value, 10_000)))
    if kind in (*ATOMS, *_LOCKS, object) or id(value) in baseline.holders:
        return False
    if kind in _BOUND:
        return _can_change_unseen(value.__self__)
    if issubclass(kind, (*CODE, enum.Enum)) or f"{kind.__module__}.{kind.__name__}" in _IMMUTABLE:
        return False
    is_handler = any(base.__name__ == "Handler" for base in kind.__mro__)
    return is_handler or not (is_descriptor(kind) or _is_machinery(value))


def _is_made_by_metaclass(holder: Holder, key: Any) -> bool:
    """As an enum's tables are, or the fields of a model."""
    kind = type(holder.value)
    if not issubclass(kind, type) or kind is type or kind is abc.ABCMeta:
        return False
    return key.startswith("_") or id(kind) not in baseline.holders


def _is_special_patch(value: Any) -> bool:
    """For a name such as `__repr__` or `__version__`, which Python also sets by itself."""
    return type(value) is str or _is_users_function(value)


# Of libraries.


def _is_setting(holder: Holder, key: Any, value: Any) -> bool:
    """For an entry that has changed."""
    if not is_watched(holder.value, key, is_own=False):
        return _is_users_function(value)
    if holder.path == ("time",) and key in _TIME_ZONE:
        return False
    if holder.path[0] == "copyreg":  # Libraries register their classes as they are imported.
        return "__main__" in (getattr(key, "__module__", ""), getattr(value, "__module__", ""))
    return not _is_a_librarys_own_doing(value)


def _is_a_librarys_own_doing(value: Any) -> bool:
    """It has imported a module, started a thread or made a closure, and will do so again."""
    kind = type(value)
    if issubclass(kind, (types.ModuleType, threading.Thread, *_LOCKS)) or _is_machinery(value):
        return True
    if kind is types.MethodType:
        return _is_machinery(value.__self__)
    if kind is types.FunctionType:
        is_ours = value.__globals__.get("__name__", "").startswith("codeact_guest")
        return is_ours or not (_is_users_function(value) or is_named(value))
    return False


def _is_users_function(value: Any) -> bool:
    return type(value) is types.FunctionType and is_written_by_user(value.__globals__)


def _is_machinery(value: Any) -> bool:
    package = str(type(value).__module__).split(".")[0]
    return package in MACHINERY and package not in ("__main__", "functools")
