"""The host's Python and its packages, and the parts of them that guests are shown."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import json
import os
import shlex
import site
import stat
import sys
import sysconfig
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Progress
from codeact_harness.executors.build.cache import cached
from codeact_harness.executors.build.pip_settings import run_pip
from codeact_harness.executors.build.source import digest

NAME = f"python{sysconfig.get_python_version()}{'t' * ('t' in sys.abiflags)}"

# Never the whole prefix: it may be ~/.local, or hold conda's other environments.
_PARTS = ("lib", "lib64", "include")
_CONDAS_PARTS = ("share", "ssl", "fonts")


@dataclass(frozen=True)
class Python:
    prefix: str
    executable: str
    parts: tuple[str, ...]
    """What is needed of `prefix`."""
    packages: tuple[str, ...]
    """The environment's own folders."""
    scripts: str | None
    shared: tuple[str, ...]
    """The folders of the interpreter's own packages, where the environment has those too."""
    unshared: tuple[str, ...]
    """The same, where it does not."""

    @property
    def package_folders(self) -> list[str]:
        """In the order of import."""
        return [*self.packages, *self.shared]


@functools.cache
def of_host() -> Python:
    in_venv = sys.prefix != sys.base_prefix
    on_path = dict.fromkeys(filter(os.path.isdir, map(os.path.realpath, sys.path)))
    # There are several where lib64 is a folder of its own, or under `uv run --with`.
    own = [one for one in on_path if one.endswith(("/site-packages", "/dist-packages"))]
    return _python(
        [one for one in own if one not in _interpreter()[2]],
        sysconfig.get_path("scripts") if in_venv else None,
        shared=on_path,
        has_programs=not in_venv,
    )


def with_packages(requirements: Sequence[str], progress: Progress) -> Python:
    if not requirements:
        return _python([], None)
    key = digest(dict.fromkeys([*requirements, sys.version, sysconfig.get_platform()], b""))
    folder = cached(
        f"bubblewrap/packages-{key}", lambda to: _install(requirements, to, progress), progress
    )
    return _python([f"{folder}/packages"], f"{folder}/packages/bin")


def _install(requirements: Sequence[str], folder: Path, progress: Progress) -> None:
    """Only wheels, so that none of their code runs on the host."""
    progress(f"installing {', '.join(requirements)} for bubblewrap; this happens once")
    options = ["--only-binary", ":all:", "--no-user", "--compile", "--target", "packages"]
    if problem := run_pip(["install", *options, *requirements, "pip", "tzdata"], folder):
        raise ExecutorError(
            f"Cannot install {', '.join(requirements)}. Each needs a wheel for this Python; "
            f'otherwise use executor="container". pip said:\n{problem}'
        )


@functools.cache
def _interpreter() -> tuple[str, str, tuple[str, ...]]:
    executable = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    folders = map(os.path.realpath, site.getsitepackages([sys.base_prefix]))
    found = tuple(filter(os.path.isdir, dict.fromkeys(folders)))
    return os.path.realpath(sys.base_prefix), executable, found


def _python(
    packages: Sequence[str],
    scripts: str | None,
    shared: Iterable[str] = (),
    *,
    has_programs: bool = False,
) -> Python:
    prefix, executable, folders = _interpreter()
    parts = [*_PARTS, "bin" if has_programs else os.path.relpath(executable, prefix)]
    parts += _CONDAS_PARTS * os.path.isdir(f"{prefix}/conda-meta")
    return Python(
        prefix,
        executable,
        tuple(part for part in parts if os.path.exists(f"{prefix}/{part}")),
        tuple(packages),
        scripts,
        shared=tuple(folder for folder in folders if folder in shared),
        unshared=tuple(folder for folder in folders if folder not in shared),
    )


def check_readable(python: Python) -> None:
    """Under root, guests are another user, who would be told of packages that do not import."""
    for folder in python.package_folders:
        for path in (Path(folder), *Path(folder).iterdir()):
            is_code = (path.is_dir() or path.suffix == ".py") and path.name != "__pycache__"
            if is_code and path.exists() and not path.stat().st_mode & stat.S_IROTH:
                raise ExecutorError(
                    f"Under root, guests are user 65534, who cannot read {path}. Run `chmod -R "
                    f"o+rX {shlex.quote(folder)}`, or use Bubblewrap(packages=[...])."
                )


def installed(python: Python) -> list[str]:
    """As `name==version`. The first on the path wins, as it does for import."""
    found = importlib.metadata.distributions(path=python.package_folders)
    details = (one.metadata for one in reversed(list(found)) if not _editable_source(one))
    versions = {one["Name"].lower(): one["Version"] for one in details if "Name" in one}
    return [f"{name}=={versions[name]}" for name in sorted(versions)]


def editable_sources(python: Python) -> Iterator[str]:
    found = importlib.metadata.distributions(path=python.package_folders)
    return filter(None, map(_editable_source, found))


def _editable_source(distribution: importlib.metadata.Distribution) -> str | None:
    with contextlib.suppress(ValueError, KeyError):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin["dir_info"]["editable"]:
            return os.path.realpath(urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path))
    return None


def describe(python: Python) -> str:
    """For `codeact doctor`."""
    folders = python.package_folders
    text = f"{len(installed(python))}, from {', '.join(folders) or 'nowhere'}"
    sources = [path for folder in folders for path in Path(folder).glob("*/__init__.py")]
    bare = [path for path in sources if not os.path.exists(importlib.util.cache_from_source(path))]
    if len(bare) > len(sources) / 10:
        text += (
            f". {len(bare)} have no bytecode, so each guest compiles what it imports. To do that "
            f"once, run `python -m compileall -qq {shlex.join(folders)}`"
        )
    return text
