"""Imports in a snapshot: where Python looks, and the modules that steps wrote."""

import contextlib
import importlib
import itertools
import linecache
import os
import re
import sys
import types
import zlib
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from codeact_guest.kernel.settings.baseline import baseline
from codeact_guest.kernel.snapshot import rebuild
from codeact_guest.kernel.snapshot.job import Job
from codeact_proto import HOME, WORKDIR

restored: set[str] = set()

_DOTTED_NAME = re.compile(r"(?<![\w.])\w++(?:\.\w++)+")
_folders: dict[str, str] = {}


class _Finder:
    """Finds a step's module where it was, though the working folder has changed since."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_folders[name]]) if name in _folders else None


def search_path(job: Job) -> list[list[str]]:
    """The steps' entries: those before the working folder, before the libraries, and the rest."""
    parts: list[list[str]] = [[], [], []]
    part = 0
    for path in (path for path in sys.path if isinstance(path, str)):
        if path and (not os.path.isabs(path) or _is_own(job, path)):
            parts[part].append(path)
        else:
            part = max(part, 2 if path else 1)
    return parts


def own_folders(job: Job) -> dict[str, str]:
    found = dict(_folders)
    for name, module in _own(job):
        if "." not in name:
            found[name] = os.path.dirname(_location(module))
    return found


@contextlib.contextmanager
def importing(parts: list[list[str]], folders: Mapping[str, str]) -> Iterator[None]:
    """Meanwhile the steps' folders come last: a file may be newer than the import that it hides."""
    first, early, last = parts
    libraries = list(filter(None, sys.path))
    sys.path[:] = [*libraries, *first, "", *early, *last]
    _folders.update(folders)
    sys.meta_path.insert(1, _Finder())
    importlib.invalidate_caches()
    before = set(sys.path)
    yield
    added = [path for path in sys.path if path not in before]
    sys.path[:] = dict.fromkeys([*first, "", *early, *libraries, *last, *added])


def imported() -> list[str]:
    """In the order in which steps had them imported, since an import may register things."""
    names = [name for name in baseline.imports if name in sys.modules]
    return [name for name in names if not name.startswith(("codeact_guest", "codeact_proto"))]


def checksum(name: str) -> int:
    """Of an own module's file."""
    with open(vars(rebuild.module(name))["__file__"], "rb") as file:
        return zlib.crc32(file.read())


def submodules(namespace: dict[str, Any]) -> list[str]:
    """`import scipy.stats` leaves only `scipy` among the variables."""
    tops = {one.__name__ for one in namespace.values() if type(one) is types.ModuleType}
    steps = [name for name in linecache.cache if name.startswith("<step ")]
    source = "".join(line for name in steps for line in linecache.getlines(name))
    named = {
        prefix
        for dotted in set(_DOTTED_NAME.findall(source))
        if dotted.partition(".")[0] in tops
        for prefix in itertools.accumulate(dotted.split(".", 10), "{}.{}".format)
    }
    return sorted(name for name in named | restored if "." in name and name in sys.modules)


def _own(job: Job) -> Iterator[tuple[str, Any]]:
    for name, module in list(sys.modules.items()):
        if type(module) is types.ModuleType and _is_own(job, _location(module)):
            yield name, module


def _location(module: types.ModuleType) -> str:
    """Its file, or a package's folder."""
    with contextlib.suppress(Exception):
        return str(next(iter(vars(module).get("__path__") or [vars(module)["__file__"]])))
    return ""


def _is_own(job: Job, path: str) -> bool:
    task = job.task
    tops = tuple(f"{top}/" for top in (WORKDIR, *task.folders, *task.granted, *task.copies))
    return f"{path}/".startswith(tops) and not path.startswith(f"{HOME}/.local/")
