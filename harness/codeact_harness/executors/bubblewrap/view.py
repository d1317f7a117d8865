"""All that a guest sees of the host, and where it sees it."""

import functools
import glob
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from codeact_harness.executors.base import Progress
from codeact_harness.executors.bubblewrap import interpreter, runtime
from codeact_harness.executors.bubblewrap.packages import Packages, check_readable, editable_sources
from codeact_proto.parent import ROOT

Option = tuple[str, ...]
"""One of bubblewrap's, with its values."""

_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64")
# Not /usr/local, which is what the machine's owner has added.
SYSTEM = (
    *(f"/{name}" for name in _PROGRAMS),
    *(f"/usr/{name}" for name in (*_PROGRAMS, "libexec", "include", "share")),
)
# Where pip and npm install into the system's folders.
_INSTALLED = ("/usr/lib*/python*/*-packages", "/usr/lib*/node_modules")
_PROCESSORS = "/sys/devices/system/cpu"
_MOVED_PYTHON = f"{ROOT}/python"


@dataclass(frozen=True)
class View:
    options: tuple[Option, ...]
    runtime: str
    folders: tuple[str, ...]
    """Those with the interpreter and its packages."""
    prefix: str
    """Where guests find the interpreter."""


def view_of(packages: Packages, progress: Progress) -> View:
    """It is made anew when packages or libraries come or go."""
    watched = filter(os.path.exists, (*packages.folders, *runtime.TAKEN_FROM_ETC))
    view = _view(packages, progress, *(os.stat(path).st_mtime_ns for path in watched))
    if not all(map(os.path.isdir, (view.runtime, *view.folders))):  # the cache was cleared
        _view.cache_clear()
        return _view(packages, progress)
    return view


def system_options() -> Iterator[Option]:
    for path in SYSTEM:
        if os.path.islink(path):
            yield "--symlink", os.readlink(path), path
        elif os.path.isdir(path):
            yield "--ro-bind", path, path


@functools.lru_cache(maxsize=16)
def _view(packages: Packages, progress: Progress, *changed: int) -> View:
    if os.geteuid() == 0:
        check_readable(packages)
    prefix = interpreter.PREFIX if interpreter.IS_THE_SYSTEMS else _MOVED_PYTHON
    executable = os.path.join(prefix, os.path.relpath(interpreter.EXECUTABLE, interpreter.PREFIX))
    folder = runtime.folder_for(packages, executable, progress)
    places = runtime.package_places(packages)
    if not interpreter.IS_THE_SYSTEMS:
        places[interpreter.folder(progress)] = prefix

    options = [*system_options(), ("--ro-bind", _PROCESSORS, _PROCESSORS)]
    options += [("--ro-bind", f"{folder}/etc", "/etc")]
    options += [("--ro-bind", f"{folder}/{name}", f"{ROOT}/{name}") for name in runtime.PARTS]
    options += [("--ro-bind", *pair) for pair in places.items()]
    options += [
        ("--ro-bind", path, f"{runtime.SCRIPTS}/{os.path.basename(path)}")
        for path in runtime.binaries(packages)
    ]
    for path in sorted(_hidden()):
        options += [("--tmpfs", path), ("--remount-ro", path)]
    return View(tuple(options), str(folder), tuple(places), prefix)


def _hidden() -> set[str]:
    """What would come along with the system's folders, and is not the system's."""
    paths = [path for pattern in _INSTALLED for path in glob.glob(pattern)]
    paths += [os.path.expanduser("~"), sys.prefix, *editable_sources()]
    real = {os.path.realpath(path) for path in paths if os.path.isdir(path)}
    shown = {path for path in real if path.startswith(tuple(f"{top}/" for top in SYSTEM))}
    return {path for path in shown if not path.startswith(tuple(f"{one}/" for one in shown))}
