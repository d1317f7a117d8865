"""Imports modules once for all guests, and makes sure that this joins no two of them."""

import importlib
import os
import re
import sys
from collections.abc import Iterable, Sequence

from codeact_guest.bubblewrap import seeding
from codeact_guest.checkpoint import forking
from codeact_guest.kernel.notebook.libraries import ImportHook

_SHARED_MAP = re.compile(r"(?m)^\S+ .(.).s \S+ \S+ \S+ *(.*)$")


def preload(modules: Sequence[str]) -> str | None:
    """Return what went wrong, if anything."""
    hook = ImportHook()
    hook.keep_table_defaults()  # Each worker sets those.
    hook.install()
    try:
        problem = _import(modules)
        seeding.note_generators()
        return problem
    finally:
        sys.meta_path.remove(hook)


def _import(modules: Iterable[str]) -> str | None:
    descriptors = _descriptors()
    for name in modules:
        try:
            importlib.import_module(name)
        except BaseException as error:
            return f"{name}: {type(error).__name__}: {error}"
        if not forking.has_one_thread():
            return f"{name}: it starts a thread, which a fork would lose"
        if shared := sorted(_descriptors() - descriptors) or _shared_memory():
            return f"{name}: it keeps {shared[0]} open, which all guests would share"
    return None


def _descriptors() -> set[str]:
    with os.scandir("/proc/self/fd") as entries:
        return {os.readlink(entry) for entry in entries}


def _shared_memory() -> list[str]:
    """All that is mapped so, but for files that nobody here can write."""
    with open("/proc/self/maps", errors="replace") as maps:
        found = _SHARED_MAP.findall(maps.read())
    return [
        path or "shared memory"
        for mode, path in found
        if mode == "w" or not os.path.isfile(path) or not os.statvfs(path).f_flag & os.ST_RDONLY
    ]
