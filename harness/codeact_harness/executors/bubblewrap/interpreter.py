"""The host's Python, and the parts of it that guests need."""

import functools
import glob
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from codeact_harness.executors.base import Progress
from codeact_harness.executors.bubblewrap.mirror import files_below, mirror
from codeact_harness.executors.build.cache import cached
from codeact_harness.executors.build.source import digest
from codeact_harness.policy import is_within

NAME = f"python{sysconfig.get_python_version()}{'t' if 't' in sys.abiflags else ''}"
PREFIX = os.path.realpath(sys.base_prefix)
EXECUTABLE = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
IS_THE_SYSTEMS = is_within(EXECUTABLE, "/usr/bin")

# Never the whole prefix: it may be /usr/local or ~/.local, or hold conda's other environments.
_FILES = ("lib*/*.so", "lib*/*.so.*", "ssl/*cert.pem", "ssl/openssl.cnf")
_FOLDERS = (
    *(f"lib*/{NAME}", f"include/{NAME}", "lib/ossl-modules", "lib/tcl[0-9]*", "lib/tk[0-9]*"),
    *("share/zoneinfo", "share/terminfo", "fonts"),
)
_NOT_THE_INTERPRETERS = ("site-packages", "dist-packages", "test")


def folder(progress: Progress) -> str:
    """What a guest has in the place of `PREFIX`, unless that is the system's."""
    key = _key(*(os.stat(path).st_mtime_ns for path in (EXECUTABLE, f"{PREFIX}/lib")))

    def fill(target: Path) -> None:
        mirror(PREFIX, _needed_files(), target / "python")

    return f"{cached(f'bubblewrap/python-{key}', fill, progress)}/python"


@functools.cache
def _key(*times: int) -> str:
    return digest({EXECUTABLE: repr(times).encode()})


def _needed_files() -> Iterator[str]:
    yield os.path.relpath(EXECUTABLE, PREFIX)
    for pattern in _FILES:
        yield from glob.glob(pattern, root_dir=PREFIX)
    for pattern in _FOLDERS:
        for found in glob.glob(pattern, root_dir=PREFIX):
            yield from files_below(PREFIX, found, _NOT_THE_INTERPRETERS)
