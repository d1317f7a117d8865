"""What does not survive a roll-back, so that the step's author can be told."""

import contextlib
import gc
import os
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from codeact_guest.checkpoint.descriptors import OpenFile, put_in_place

# The allocator that pyarrow and polars bring starts its own again.
_HARMLESS_THREADS = {"jemalloc_bg_thd"}
_SQLITE_SUFFIXES = ("", "-journal", "-wal", "-shm")
# How far to look into a variable for what it holds.
_DEPTH = 4
_WIDTH = 64
_MAX_VARIABLES = 2000
_SHARED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)


def library_threads() -> set[str]:
    """The names of the threads that Python did not start. An unnamed one gives ""."""
    tasks = os.listdir("/proc/self/task")
    pythons = {
        one.native_id for one in threading.enumerate() if type(one).__name__ != "_DummyThread"
    }
    names = set()
    own = _name_of(os.getpid())
    for task in set(map(int, tasks)) - pythons - {os.getpid()}:
        with contextlib.suppress(OSError):
            name = _name_of(task)
            names.add("" if name == own else name.rstrip("-_ 0123456789"))
    return names - _HARMLESS_THREADS


def close_databases(files: list[OpenFile]) -> tuple[list[Any], list[OpenFile]]:
    """Close each sqlite connection whose locks are gone. Return those, and the other files.

    Its files are taken from it first. Or it would undo, from its old journal, what was committed.
    """
    sqlite = sys.modules.get("sqlite3")
    locked = {file.path for file in files if file.is_locked}
    if not (sqlite and locked):
        return [], files
    closed = []
    paths = set()
    for one in gc.get_objects():
        if issubclass(type(one), sqlite.Connection):
            with contextlib.suppress(sqlite.Error):
                cursor = sqlite.Cursor(one).execute("PRAGMA database_list")
                own = {os.fsdecode(row[2]) for row in cursor}
                if locked & own:
                    closed.append(one)
                    paths |= {path + suffix for path in own for suffix in _SQLITE_SUFFIXES}
    others = [file for file in files if file.path not in paths]
    for file in files:
        if file.path in paths:
            put_in_place(os.open(os.devnull, os.O_PATH), file.number)
    for one in closed:
        with contextlib.suppress(sqlite.Error):
            sqlite.Connection.close(one)
    return closed, others


def broken_variables(
    namespace: dict[str, Any], databases: list[Any], threads: set[int], cut: set[int]
) -> list[str]:
    """Each as "name (its type)". `threads` has ids, and `cut` has descriptors."""
    unnamed = {id(one): one for one in databases}
    names = []
    closed = {*unnamed, *threads}
    for name, value in list(namespace.items())[-_MAX_VARIABLES:]:
        parts = [] if name.startswith("__") else _parts(value)
        if broken := [one for one in parts if id(one) in closed or _is_broken(one, cut)]:
            names.append(f"{name} ({_type_name(value)})")
            for one in broken:
                unnamed.pop(id(one), None)
    return names + [f"a {_type_name(one)} that no variable names" for one in unnamed.values()][:1]


def _parts(value: object) -> Iterator[object]:
    level = [value]
    for _ in range(_DEPTH):
        level = [one for one in level if not issubclass(type(one), _SHARED)]
        yield from level
        level = [part for one in level for part in _referents(one)][:_WIDTH]


def _referents(value: Any) -> list[object]:
    if type(value) in (list, tuple):
        return list(value[:_WIDTH])
    is_large = type(value) in (dict, set, frozenset) and len(value) > _WIDTH
    return [] if is_large else gc.get_referents(value)[:_WIDTH]


def _is_broken(value: Any, cut: set[int]) -> bool:
    def is_a(module: str, name: str) -> bool:
        kind = getattr(sys.modules.get(module), name, None)
        return isinstance(kind, type) and issubclass(type(value), kind)

    if not gc.is_tracked(value):
        return False
    if is_a("socket", "socket"):
        return value.fileno() in cut
    if is_a("io", "FileIO") or is_a("multiprocessing.connection", "Connection"):
        return not value.closed and value.fileno() in cut
    if is_a("subprocess", "Popen"):
        return value.returncode is None
    if is_a("multiprocessing.pool", "Pool"):
        return bool(value._state == "RUN")
    if is_a("concurrent.futures._base", "Executor"):
        state = vars(value)
        is_shut = state.get("_shutdown") or state.get("_shutdown_thread")
        return bool(state.get("_threads") or state.get("_processes")) and not is_shut
    return False


def _type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")


def _name_of(task: int) -> str:
    with open(f"/proc/self/task/{task}/comm", "rb") as file:
        return file.read().decode(errors="replace").strip()
