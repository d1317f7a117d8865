"""The folders of packages that guests are shown."""

import functools
import importlib.metadata
import importlib.util
import json
import os
import shlex
import stat
import sys
import sysconfig
import urllib.parse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from codeact_harness.errors import ExecutorError
from codeact_harness.executors.base import Progress
from codeact_harness.executors.bubblewrap import distributions
from codeact_harness.executors.bubblewrap.mirror import make_folder, mirror
from codeact_harness.executors.build.cache import cached
from codeact_harness.executors.build.pip_settings import run_pip
from codeact_harness.executors.build.recipe import data_packages
from codeact_harness.executors.build.source import digest


@dataclass(frozen=True)
class Packages:
    folders: tuple[str, ...] = ()
    """In the order of import."""
    scripts: str | None = None


@functools.cache
def hosts_folders() -> tuple[str, ...]:
    """There are several where lib64 is a folder of its own, or under `uv run --with`."""
    on_path = dict.fromkeys(filter(os.path.isdir, map(os.path.realpath, sys.path)))
    return tuple(one for one in on_path if one.endswith(("/site-packages", "/dist-packages")))


def all_of_host() -> Packages:
    scripts = sysconfig.get_path("scripts")
    return Packages(hosts_folders(), None if scripts == "/usr/bin" else scripts)


def some_of_host(named: tuple[str, ...], modules: tuple[str, ...], progress: Progress) -> Packages:
    """Those of the default image, those `named`, those with `modules`, and what they need."""
    folders = hosts_folders()
    times = (os.stat(folder).st_mtime_ns for folder in folders)
    packages = _some_of_host(folders, named, modules, progress, *times)
    if not os.path.isdir(packages.folders[0]):  # the cache was cleared
        _some_of_host.cache_clear()
        return some_of_host(named, modules, progress)
    return packages


@functools.lru_cache(maxsize=16)
def _some_of_host(
    folders: tuple[str, ...],
    named: tuple[str, ...],
    modules: tuple[str, ...],
    progress: Progress,
    *changed: int,
) -> Packages:
    def mirror_of(chosen: list[Path]) -> Path:
        key = digest({str(path): _time_of(path) for path in chosen})
        return cached(f"bubblewrap/host-{key}", functools.partial(_mirror, chosen), progress)

    def choose(folder: Path) -> None:
        chosen = distributions.choose(folders, named, modules)
        _mirror(chosen, mirror_of(chosen))  # for the bytecode that the host has written since
        (folder / "chosen.json").write_text(json.dumps(list(map(str, chosen))))

    # Choosing reads each package's metadata, which would double a program's first start.
    patterns = "*", "*/__pycache__"
    entries = [path for one in folders for pattern in patterns for path in Path(one).glob(pattern)]
    wanted = repr([sorted(set().union(*data_packages())), named, modules, folders]).encode()
    key = digest({"": wanted, **{str(path): _time_of(path) for path in entries}})
    choice = cached(f"bubblewrap/choice-{key}", choose, progress) / "chosen.json"
    folder = mirror_of(list(map(Path, json.loads(choice.read_bytes()))))
    return Packages((f"{folder}/packages",), f"{folder}/bin")


def _time_of(path: Path) -> bytes:
    return b"%d" % path.lstat().st_mtime_ns


def _mirror(chosen: list[Path], target: Path) -> None:
    make_folder(target / "packages")
    for one in chosen:
        files = list(distributions.files_of(one))
        inside = (path for path in files if not path.startswith(("..", "/")))
        mirror(str(one.parent), inside, target / "packages")
        for path in files:
            folder, name = os.path.split(os.path.normpath(one.parent / path))
            if path.startswith("..") and folder.endswith("/bin"):
                mirror(folder, [name], target / "bin")


def from_index(requirements: Sequence[str], progress: Progress) -> Packages:
    if not requirements:
        return Packages()
    key = digest(dict.fromkeys([*requirements, sys.version, sysconfig.get_platform()], b""))
    folder = cached(
        f"bubblewrap/packages-{key}", lambda to: _install(requirements, to, progress), progress
    )
    return Packages((f"{folder}/packages",), f"{folder}/packages/bin")


def _install(requirements: Sequence[str], folder: Path, progress: Progress) -> None:
    """Only wheels, so that none of their code runs on the host."""
    progress(f"installing {', '.join(requirements)} for bubblewrap; this happens once")
    options = ["--only-binary", ":all:", "--no-user", "--compile", "--target", "packages"]
    if problem := run_pip(["install", *options, *requirements, "pip", "tzdata"], folder):
        raise ExecutorError(
            f"Cannot install {', '.join(requirements)}. Each needs a wheel for this Python; "
            f'otherwise use executor="container". pip said:\n{problem}'
        )


def check_readable(packages: Packages) -> None:
    """Under root, guests are another user, who would be told of packages that do not import."""
    for folder in packages.folders:
        for path in (Path(folder), *Path(folder).iterdir()):
            is_code = (path.is_dir() or path.suffix == ".py") and path.name != "__pycache__"
            if is_code and path.exists() and not path.stat().st_mode & stat.S_IROTH:
                raise ExecutorError(
                    f"Under root, guests are user 65534, who cannot read {path}. Run `chmod -R "
                    f"o+rX {shlex.quote(folder)}`, or name the packages in host_packages."
                )


def installed(packages: Packages) -> list[str]:
    """As `name==version`. The first on the path wins, as it does for import."""
    infos = [info for folder in packages.folders for info in Path(folder).glob("*-info")]
    found = map(importlib.metadata.PathDistribution, reversed(infos))
    details = (one.metadata for one in found if not distributions.is_editable(one))
    versions = {one["Name"].lower(): one["Version"] for one in details if "Name" in one}
    return [f"{name}=={versions[name]}" for name in sorted(versions)]


def editable_sources() -> Iterator[str]:
    for folder in hosts_folders():
        for origin in Path(folder).glob("*-info/direct_url.json"):
            if distributions.is_editable(importlib.metadata.PathDistribution(origin.parent)):
                url = json.loads(origin.read_bytes())["url"]
                yield urllib.parse.unquote(urllib.parse.urlsplit(url).path)


def describe(packages: Packages) -> str:
    """For `codeact doctor`."""
    folders = packages.folders
    text = f"{len(installed(packages))}, in {', '.join(folders) or 'no folder'}"
    sources = [path for folder in folders for path in Path(folder).glob("*/__init__.py")]
    bare = [path for path in sources if not os.path.exists(importlib.util.cache_from_source(path))]
    if len(bare) > len(sources) / 10:
        text += (
            f". {len(bare)} have no bytecode, so each guest compiles what it imports. To do that "
            f"once, run `python -m compileall -qq {shlex.join(folders)}`"
        )
    return text
