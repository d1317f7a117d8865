"""A shallow copy of each place where a module keeps state, as it was just after its import.

Such a place is a holder: the module itself, and the classes, objects, dicts, lists and sets that
can be reached from it. Of a library, only what its public names lead to counts, since the rest is
its own machinery. Of a module that steps wrote or were granted, everything counts.
"""

import contextlib
import os
import sys
import types
import warnings
from collections import deque
from typing import Any, NamedTuple

import codeact_guest
from codeact_guest.kernel.settings import accessors
from codeact_proto import HOME

# A module's name, and then attributes by name, and items each as a tuple of its key.
Path = tuple[Any, ...]

# Their state belongs to this process, holds the policy's variables, or has an accessor.
MACHINERY = frozenset(
    {
        *("abc", "asyncio", "codecs", "concurrent", "ctypes", "encodings", "enum", "functools"),
        *("importlib", "joblib", "linecache", "logging", "multiprocessing", "os", "posix", "sys"),
        *("threading", "threadpoolctl", "typing", "typing_extensions", "weakref"),
        *("codeact_guest", "codeact_proto", "js", "pyodide", "pyodide_js", "__main__"),
    }
)
_LIBRARY_FOLDERS = (
    *(f"{path}/" for path in sys.path if os.path.isabs(path)),
    f"{os.path.dirname(codeact_guest.__file__)}/",
    f"{HOME}/.local/",
)
# What is larger or deeper than this is data, and no setting.
_MAX_ENTRIES = 2000
_MAX_DEPTH = 5
_MAX_HOLDERS_OF_A_MODULE = 5000
_IS_MUTABLE_CLASS = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_NEVER_HOLDERS = (types.ModuleType, types.FunctionType, types.MethodType, property, BaseException)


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
        self._kinds: dict[type, bool] = {}

    def note_new_modules(self) -> None:
        """Call it when no import is under way."""
        new = [name for name in list(sys.modules) if name not in self._known]
        self._known.update(new)
        modules = [(name, sys.modules.get(name)) for name in new if type(name) is str]
        # Libraries come first, or what an own module has imported from them would count as its own.
        own = []
        for name, module in modules:
            if not issubclass(type(module), types.ModuleType) or name.split(".")[0] in MACHINERY:
                continue
            if is_own(module):
                own.append((name, module))
            elif not (name.startswith("_") or "._" in name):
                self._note_module(name, module, is_own=False)
        for name, module in own:
            self.sources[name] = source_version(module)
            self._note_module(name, module, is_own=True)
        for name in accessors.ACCESSORS.keys() & new:
            with contextlib.suppress(Exception):
                self.initial[name] = accessors.read(name)

    def before_import(self, name: str) -> None:
        """Of a module that no other is importing."""
        self.imports[name] = None
        if name in self._known:  # It is being reloaded.
            self._known.discard(name)
            self.holders = {key: one for key, one in self.holders.items() if one.path[0] != name}
        filters = self.holders.get(id(warnings.filters))
        self._untouched_filters = filters if filters and filters.before == filters.value else None

    def after_import(self) -> None:
        self.note_new_modules()
        # Many libraries add a filter for warnings, which is no change of the steps'.
        if self._untouched_filters:
            self._untouched_filters.before[:] = self._untouched_filters.value

    def _note_module(self, name: str, module: Any, *, is_own: bool) -> None:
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
            self.holders[id(value)] = Holder(value, path, before, is_own)
            if len(path) <= _MAX_DEPTH:
                waiting += self._holders_in(value, path, before, is_own)

    def _holders_in(
        self, value: Any, path: Path, entries: Any, is_own: bool
    ) -> list[tuple[Any, Path]]:
        if type(entries) is set or (type(entries) is list and not is_own):
            return []
        by_attribute = has_attributes(value)
        found = []
        for key, item in enumerate(entries) if type(entries) is list else entries.items():
            if not self._can_hold(type(item)) or id(item) in self.holders:
                continue
            if type(key) not in (str, int) or not is_watched(value, key, is_own):
                continue
            if not is_own or _can_be_own(item):
                found.append((item, (*path, key if by_attribute else (key,))))
        return found

    def _can_hold(self, kind: type) -> bool:
        """It is asked for each of some 100,000 values, so the answers are kept."""
        answer = self._kinds.get(kind)
        if answer is None:
            answer = _can_hold(kind)
            self._kinds[kind] = answer
        return answer


baseline = Baseline()


def copy_of(value: Any) -> Any:
    """What it holds now, or None if that is too much. None of its own methods is run."""
    kind = type(value)
    if issubclass(kind, type):
        return dict(vars(value)) if value.__flags__ & _IS_MUTABLE_CLASS else None
    if issubclass(kind, types.ModuleType):
        return attributes_of(value).copy()
    if issubclass(kind, list):
        return list.copy(value) if list.__len__(value) <= _MAX_ENTRIES else None
    if issubclass(kind, set):
        return set.copy(value) if set.__len__(value) <= _MAX_ENTRIES else None
    entries = value if issubclass(kind, dict) else attributes_of(value)
    return dict(dict.items(entries)) if dict.__len__(entries) <= _MAX_ENTRIES else None


def attributes_of(value: Any) -> dict[str, Any]:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return attributes if type(attributes) is dict else {}


def has_attributes(value: Any) -> bool:
    """Whether this holder's entries are its attributes, and not its items."""
    return not issubclass(type(value), dict | list | set)


def is_watched(holder: Any, key: object, is_own: bool) -> bool:
    if type(key) is not str or not has_attributes(holder):
        return True
    if key.startswith("__"):
        return False
    if is_own:
        return key != "_abc_impl"
    # An object keeps its settings under private names, but a module and a class do not.
    is_private = key.startswith("_") and issubclass(type(holder), type | types.ModuleType)
    return not is_private and "cache" not in key.lower()


def is_own(module: Any) -> bool:
    path = attributes_of(module).get("__file__")
    return type(path) is str and path.endswith(".py") and not path.startswith(_LIBRARY_FOLDERS)


def source_version(module: Any) -> tuple[int, int] | None:
    try:
        found = os.stat(attributes_of(module)["__file__"])
    except (OSError, KeyError, TypeError):
        return None
    return found.st_size, found.st_mtime_ns


def _can_hold(kind: type) -> bool:
    if issubclass(kind, _NEVER_HOLDERS) or hasattr(kind, "__get__"):
        return False
    if issubclass(kind, type):
        return True
    if any(_is_machinery(base) for base in kind.__mro__):
        return False
    if issubclass(kind, list | set):
        return kind in (list, set)  # A subclass may fill itself on first use.
    return issubclass(kind, dict) or bool(kind.__dictoffset__)


def _can_be_own(value: Any) -> bool:
    """An object of a library's class, such as a frame, is saved whole and not part by part."""
    kind = type(value)
    if kind in (dict, list, set, types.SimpleNamespace):
        return True
    defined_by = value if issubclass(kind, type) else kind
    return is_own(sys.modules.get(defined_by.__module__))


def _is_machinery(kind: type) -> bool:
    """A class that only says what its subclasses are like, as `Generic` does, is not."""
    package = str(kind.__module__).split(".")[0]
    return package in MACHINERY and kind.__name__ not in ("ABC", "Generic", "Protocol")
