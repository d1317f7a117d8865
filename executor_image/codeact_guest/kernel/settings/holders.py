"""A holder is a place where a module keeps state. This file says what is one, and reads it.

The module itself is one, as are the classes, objects, dicts, lists and sets that it leads to. Of a
library, only what its public names lead to counts, since the rest is its own machinery. An own
module is one that steps wrote or were granted. There everything counts, functions too.

Nothing here runs a method of the value that it looks at.
"""

import contextlib
import os
import sys
import types
from typing import Any

import codeact_guest
from codeact_proto import HOME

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
# What is larger than this is data, and no setting.
_MAX_ENTRIES = 2000
_IS_MUTABLE_CLASS = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_NEVER_HOLDERS = (types.ModuleType, types.MethodType, property, BaseException)
_ALWAYS_IN_OWN = (dict, list, set, tuple, object, types.SimpleNamespace, types.CellType)
# They have a lock, so they cannot be saved whole. But their other attributes can.
_WITH_LOCKS = (
    *("asyncio.queues.Queue", "queue.LifoQueue", "queue.PriorityQueue", "queue.Queue"),
    "threading.Event",
)
FUNCTION_PARTS = ("__defaults__", "__kwdefaults__", "__closure__")


def copy_of(value: Any) -> Any:
    """Its entries as a dict, a list or a set. None if there are too many."""
    kind = type(value)
    if issubclass(kind, type):
        return dict(vars(value)) if value.__flags__ & _IS_MUTABLE_CLASS else None
    if issubclass(kind, types.ModuleType):
        return attributes_of(value).copy()
    if kind is types.FunctionType:
        return vars(value) | {name: getattr(value, name) for name in FUNCTION_PARTS}
    if kind is types.CellType:
        with contextlib.suppress(ValueError):
            return {"cell_contents": value.cell_contents}
        return {}
    if kind in (list, tuple):
        return list(value) if len(value) <= _MAX_ENTRIES else None
    if kind is set:
        return set(value) if len(value) <= _MAX_ENTRIES else None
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
    return not issubclass(type(value), dict | list | set | tuple)


def is_watched(holder: Any, key: object, is_own: bool) -> bool:
    """Whether an entry is state. Python's own, such as `__module__`, are not."""
    if type(key) is not str or not has_attributes(holder):
        return True
    if key.startswith("__"):
        return key in FUNCTION_PARTS
    if is_own:
        return key != "_abc_impl"
    # An object keeps its settings under private names, but a module and a class do not.
    is_private = key.startswith("_") and issubclass(type(holder), type | types.ModuleType)
    return not is_private and "cache" not in key.lower()


def is_own(module: Any) -> bool:
    return is_own_namespace(attributes_of(module))


def is_own_namespace(namespace: dict[str, Any]) -> bool:
    path = namespace.get("__file__")
    return type(path) is str and path.endswith(".py") and not path.startswith(_LIBRARY_FOLDERS)


def is_written_by_user(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of the steps, or of an own module."""
    return namespace.get("__name__") == "__main__" or is_own_namespace(namespace)


def is_descriptor(kind: type) -> bool:
    return any("__get__" in vars(base) for base in kind.__mro__)


def is_holder_in_library(kind: type) -> bool:
    if issubclass(kind, _NEVER_HOLDERS) or is_descriptor(kind):
        return False
    if issubclass(kind, type) or kind is object:
        return True
    if any(_is_machinery(base) for base in kind.__mro__):
        return False
    if issubclass(kind, list | set | tuple):
        return kind is list or kind is set  # A subclass may fill itself on first use.
    return issubclass(kind, dict) or bool(kind.__dictoffset__)


def is_holder_in_own_module(value: Any) -> bool:
    """Any other value there, such as a frame or a deque, is saved whole and not entry by entry."""
    kind = type(value)
    if kind in _ALWAYS_IN_OWN or f"{kind.__module__}.{kind.__name__}" in _WITH_LOCKS:
        return True
    if kind is types.FunctionType:
        is_dispatcher = value.__code__.co_qualname.startswith("singledispatch.")
        return is_dispatcher or is_own_namespace(value.__globals__)
    if issubclass(kind, type):
        return is_own(sys.modules.get(value.__module__))
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    if has_slots or issubclass(kind, dict) or not is_holder_in_library(kind):
        return False
    return is_own(sys.modules.get(kind.__module__))


def _is_machinery(kind: type) -> bool:
    """A class that only says what its subclasses are like, as `Generic` does, is not."""
    package = str(kind.__module__).split(".")[0]
    return package in MACHINERY and kind.__name__ not in ("ABC", "Generic", "Protocol")
