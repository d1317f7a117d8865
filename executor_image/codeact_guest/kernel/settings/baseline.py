"""A shallow copy of each holder of each module, as it was just after the module's import."""

import contextlib
import os
import sys
import types
import warnings
from collections import deque
from typing import Any, NamedTuple

from codeact_guest.kernel.settings import accessors
from codeact_guest.kernel.settings.holders import (
    MACHINERY,
    attributes_of,
    copy_of,
    has_attributes,
    is_holder_in_library,
    is_holder_in_own_module,
    is_own,
    is_watched,
)

# A module's name, and then attributes by name, and items each as a tuple of its key.
Path = tuple[Any, ...]

# Their objects are machinery, but steps do patch their functions and classes.
_PATCHED_MACHINERY = ("logging", "os")
# What is deeper than this is data, and no setting.
_MAX_DEPTH = 5
_MAX_DEPTH_IN_OWN = 10
_MAX_HOLDERS_OF_A_MODULE = 5000
_CODE = (type, types.FunctionType)
# It takes the place of a value that has been let go, and is the same as no other.
_RELEASED = object()


class Holder(NamedTuple):
    value: Any
    path: Path
    before: Any
    """A dict, a list or a set."""
    is_own: bool
    """Whether it is in a module that steps wrote or were granted."""


class Baseline:
    def __init__(self) -> None:
        self.holders: dict[int, Holder] = {}
        """By the id of their value."""
        self.imports: dict[str, None] = {}
        """The modules that steps have had imported, in order, without those that they import."""
        self.sources: dict[str, tuple[int, int] | None] = {}
        """The size and the time of each own module's file."""
        self.initial: dict[str, object] = {}
        """What each accessor first gave."""
        self._known: set[str] = set()
        self._untouched_filters: Holder | None = None
        self._kinds: dict[int, tuple[type, bool]] = {}

    def note_new_modules(self, just_imported: str = "") -> None:
        """It never raises, or an odd object would make a good import fail."""
        new = {
            name: module
            for name, module in list(sys.modules.items())
            if type(name) is str
            and name not in self._known
            and (name == just_imported or not _is_being_imported(module))
        }
        self._known.update(new)
        # Libraries come first, or what an own module has imported from them would count as its own.
        for name, module in sorted(new.items(), key=lambda entry: is_own(entry[1])):
            if _has_baseline(name, module):
                with contextlib.suppress(Exception):
                    self._note_module(name, module)
        for name in accessors.ACCESSORS.keys() & new:
            with contextlib.suppress(Exception):
                self.initial[name] = accessors.read(name)

    def before_import(self, name: str) -> None:
        """Of a module that no other is importing."""
        self.imports[name] = None
        if name in self._known:  # It is being reloaded.
            self._known.discard(name)
            self._forget_below({(name,)})
        filters = self.holders.get(id(warnings.filters))
        self._untouched_filters = filters if filters and filters.before == filters.value else None

    def after_import(self, name: str) -> None:
        """`name` is empty if the import has failed."""
        self.note_new_modules(name)
        # Many libraries add a filter for warnings, which is no change of the steps'.
        if self._untouched_filters:
            self._untouched_filters.before[:] = self._untouched_filters.value

    def release_replaced_globals(self) -> None:
        """Or `del module.DATA` would free no memory. Functions and classes are small, and stay."""
        released: set[Path] = set()
        for name in list(self.sources):
            module = self.holders.get(id(sys.modules.get(name)))
            if module is None:
                continue
            now = attributes_of(module.value)
            for key, value in module.before.items():
                is_gone = value is not _RELEASED and now.get(key, _RELEASED) is not value
                if is_gone and not issubclass(type(value), _CODE):
                    module.before[key] = _RELEASED
                    if id(value) in self.holders:
                        released.add((name, key))
        if released:
            self._forget_below(released)

    def _forget_below(self, paths: set[Path]) -> None:
        """Each is that of a module, or of one of its globals."""
        self.holders = {
            key: holder
            for key, holder in self.holders.items()
            if holder.path[:1] not in paths and holder.path[:2] not in paths
        }

    def _note_module(self, name: str, module: Any) -> None:
        is_own_module = is_own(module)
        if is_own_module:
            self.sources[name] = source_version(module)
        max_depth = _MAX_DEPTH_IN_OWN if is_own_module else _MAX_DEPTH
        waiting: deque[tuple[Any, Path]] = deque([(module, (name,))])
        room = _MAX_HOLDERS_OF_A_MODULE
        while waiting and room:
            value, path = waiting.popleft()
            if id(value) in self.holders:
                continue
            before = copy_of(value)
            if before is None:
                continue
            room -= 1
            holder = Holder(value, path, before, is_own_module)
            self.holders[id(value)] = holder
            if len(path) <= max_depth:
                waiting += self._in_own(holder) if is_own_module else self._in_library(holder)

    def _in_library(self, holder: Holder) -> list[tuple[Any, Path]]:
        if type(holder.before) is not dict:
            return []
        return [
            (item, _path_to(holder, key))
            for key, item in holder.before.items()
            if self._is_holder_in_library(type(item))
            and id(item) not in self.holders
            and type(key) in (str, int)
            and is_watched(holder.value, key, is_own=False)
        ]

    def _in_own(self, holder: Holder) -> list[tuple[Any, Path]]:
        if type(holder.before) is set:
            return []
        found = []
        is_list = type(holder.before) is list
        for key, item in enumerate(holder.before) if is_list else holder.before.items():
            if type(key) not in (str, int) or id(item) in self.holders:
                continue
            # `__init__` is not state, but its defaults are. `__annotate__` is Python's own.
            is_method = type(item) is types.FunctionType and "annotate" not in item.__name__
            is_reached = is_method or is_watched(holder.value, key, is_own=True)
            if is_reached and is_holder_in_own_module(item):
                found.append((item, _path_to(holder, key)))
        return found

    def _is_holder_in_library(self, kind: type) -> bool:
        """It is asked for each of some 100,000 values, so the answers are kept."""
        known = self._kinds.get(id(kind))
        if known is None:
            known = (kind, is_holder_in_library(kind))
            self._kinds[id(kind)] = known
        return known[1]


baseline = Baseline()


def source_version(module: Any) -> tuple[int, int] | None:
    try:
        found = os.stat(attributes_of(module)["__file__"])
    except (OSError, KeyError, TypeError):
        return None
    return found.st_size, found.st_mtime_ns


def _path_to(holder: Holder, key: object) -> Path:
    return (*holder.path, key if has_attributes(holder.value) else (key,))


def _is_being_imported(module: Any) -> bool:
    """As by another thread."""
    return bool(attributes_of(attributes_of(module).get("__spec__")).get("_initializing"))


def _has_baseline(name: str, module: Any) -> bool:
    if not issubclass(type(module), types.ModuleType):
        return False
    if is_own(module):
        return name != "__main__"
    is_private = name.startswith("_") or "._" in name
    return name in _PATCHED_MACHINERY or not (is_private or name.split(".")[0] in MACHINERY)
