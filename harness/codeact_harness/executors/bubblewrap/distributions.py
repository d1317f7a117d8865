"""Which of the host's installed distributions a guest is given, and their files."""

import contextlib
import glob
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from codeact_harness.errors import ConfigError, suggest
from codeact_harness.executors.bubblewrap.mirror import files_below
from codeact_harness.executors.build.recipe import data_packages


def choose(folders: Sequence[str], named: Sequence[str], modules: Sequence[str]) -> list[Path]:
    """The default image's, those `named`, those that hold `modules`, and all that they need.

    Each is given as its metadata folder, or as a module that no distribution lists.
    """
    installed: dict[str, Path] = {}
    for folder in folders:  # the first wins, as it does for import
        for info in sorted(Path(folder).glob("*-info")):
            installed.setdefault(canonicalize_name(info.stem.partition("-")[0]), info)

    wanted = [Requirement(name) for name in sorted({"pip", "tzdata"}.union(*data_packages()))]
    wanted += (_checked(Requirement(text), installed) for text in named)
    loose = []
    for module in modules:
        holders = _holders(module, installed)
        wanted += map(Requirement, holders)
        if not holders:
            loose += _loose(module, folders)
    return sorted({*_with_dependencies(wanted, installed), *loose})


def files_of(chosen: Path) -> Iterator[str]:
    """With their bytecode, relative to the folder of packages. A script's path leads out of it."""
    source = str(chosen.parent)
    if (chosen / "RECORD").is_file():
        listed: Iterable[str] = map(str, PathDistribution(chosen).files or ())
    else:  # as from apt or conda, or with no metadata at all
        listed = _unlisted_files(source, [chosen.name, *_top_level(chosen)])
    for path in listed:
        yield path
        if path.endswith(".py"):
            folder, name = os.path.split(path.removesuffix(".py"))
            yield os.path.join(folder, "__pycache__", f"{name}.{sys.implementation.cache_tag}.pyc")


def is_editable(distribution: PathDistribution) -> bool:
    with contextlib.suppress(ValueError, KeyError):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        return bool(origin["dir_info"]["editable"])
    return False


def _checked(requirement: Requirement, installed: dict[str, Path]) -> Requirement:
    name = canonicalize_name(requirement.name)
    if name not in installed:
        raise ConfigError(
            f"host_packages: {requirement.name} is not installed in this environment. Install "
            f"it, or give the name that pip knows it by. {suggest(name, installed)[:300]}"
        )
    if is_editable(PathDistribution(installed[name])):
        raise ConfigError(
            f"host_packages: {requirement.name} is an editable install, whose source is not in "
            "the environment. Install it without -e, or grant its folder in read_paths."
        )
    return requirement


def _with_dependencies(wanted: list[Requirement], installed: dict[str, Path]) -> Iterator[Path]:
    seen = set()
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        if name not in installed or is_editable(PathDistribution(installed[name])):
            continue
        yield installed[name]
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                wanted += _dependencies(installed[name], extra)


def _dependencies(info: Path, extra: str) -> Iterator[Requirement]:
    for text in PathDistribution(info).requires or ():
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                yield requirement


def _holders(module: str, installed: dict[str, Path]) -> list[str]:
    """By as much of its name as has files, since others may share a namespace with it."""
    names = module.split(".")
    top = names[0]
    files = {
        name: [path for path in files_of(info) if path.startswith(top)]
        for name, info in installed.items()
    }
    for depth in range(len(names), 0, -1):
        stem = "/".join(names[:depth])
        starts = f"{stem}/", f"{stem}."
        holders = [name for name in files if any(path.startswith(starts) for path in files[name])]
        if holders:
            return holders
    return []


def _loose(module: str, folders: Sequence[str]) -> list[Path]:
    top = module.partition(".")[0]
    return [Path(folder, name) for folder in folders for name in _entries(folder, top)]


def _top_level(info: Path) -> list[str]:
    if not info.name.endswith("-info"):
        return []
    listed = PathDistribution(info).read_text("top_level.txt") or info.stem.partition("-")[0]
    return [name for module in listed.split() for name in _entries(str(info.parent), module)]


def _entries(folder: str, module: str) -> list[str]:
    """The package or the files by which `folder` provides a module."""
    patterns = (glob.escape(module) + ending for ending in ("", ".py", ".so", ".*.so"))
    return [name for pattern in patterns for name in glob.glob(pattern, root_dir=folder)]


def _unlisted_files(source: str, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        yield from files_below(source, name) if os.path.isdir(f"{source}/{name}") else [name]
