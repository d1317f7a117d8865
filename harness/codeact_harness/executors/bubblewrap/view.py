"""All that a guest sees of the host, and where it sees it."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass

from codeact_harness.executors.base import Progress
from codeact_harness.executors.bubblewrap import runtime
from codeact_harness.executors.bubblewrap.python import Python, check_readable, editable_sources
from codeact_harness.policy import is_within
from codeact_proto.parent import ROOT

Option = tuple[str, ...]
"""One of bubblewrap's, with its values."""

_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64")
SYSTEM = (
    *(f"/{name}" for name in _PROGRAMS),
    *(
        f"{top}/{name}"
        for top in ("/usr", "/usr/local")
        for name in (*_PROGRAMS, "libexec", "include", "share")
    ),
)
_PROCESSORS = "/sys/devices/system/cpu"
_MOVED_PYTHON = f"{ROOT}/python"


@dataclass(frozen=True)
class View:
    options: tuple[Option, ...]
    runtime: str
    packages: tuple[str, ...]
    prefix: str
    """Where guests find the interpreter."""
    real_prefix: str


def view_of(python: Python, progress: Progress) -> View:
    """It is made anew when packages or libraries come or go."""
    watched = *python.package_folders, *runtime.TAKEN_FROM_ETC
    view = _view(
        python, progress, *(os.stat(one).st_mtime_ns for one in filter(os.path.exists, watched))
    )
    if not os.path.isdir(view.runtime):  # the cache was cleared
        _view.cache_clear()
        return view_of(python, progress)
    return view


def system_options() -> Iterator[Option]:
    for path in SYSTEM:
        if os.path.islink(path):
            yield "--symlink", os.readlink(path), path
        elif os.path.isdir(path):
            yield "--ro-bind", path, path


@functools.lru_cache(maxsize=16)
def _view(python: Python, progress: Progress, *changed: int) -> View:
    if os.geteuid() == 0:
        check_readable(python)
    is_moved = not _is_in_system(python.executable)
    prefix = _MOVED_PYTHON if is_moved else python.prefix

    def inside(path: str) -> str:
        return prefix + path[len(python.prefix) :] if is_within(path, python.prefix) else path

    folder = runtime.folder_for(python, inside(python.executable), progress)
    options = [*system_options(), ("--ro-bind", _PROCESSORS, _PROCESSORS)]
    options += [("--ro-bind", f"{folder}/etc", "/etc")]
    options += [("--ro-bind", f"{folder}/{name}", f"{ROOT}/{name}") for name in runtime.PARTS]
    options += [("--ro-bind", *pair) for pair in runtime.package_places(python).items()]
    options += [
        ("--ro-bind", path, f"{runtime.SCRIPTS}/{os.path.basename(path)}")
        for path in runtime.binaries(python)
    ]
    parts = [f"{python.prefix}/{part}" for part in python.parts] * is_moved
    options += [("--ro-bind", path, inside(path)) for path in parts]

    # What would come along with those folders, and is not the guest's to see.
    needed = python.executable, os.path.realpath(os.__file__), *python.shared
    private = *python.unshared, *editable_sources(python), os.path.realpath(os.path.expanduser("~"))
    hidden = {
        path
        for path in private
        if any(path.startswith(f"{shown}/") for shown in (*SYSTEM, *parts))
        and os.path.isdir(path)
        and not any(is_within(one, path) for one in needed)
    }
    for path in sorted(hidden):
        if not any(path.startswith(f"{other}/") for other in hidden):
            options += [("--tmpfs", inside(path)), ("--remount-ro", inside(path))]
    return View(tuple(options), str(folder), python.packages, prefix, python.prefix)


def _is_in_system(path: str) -> bool:
    return any(is_within(path, folder) for folder in SYSTEM)
