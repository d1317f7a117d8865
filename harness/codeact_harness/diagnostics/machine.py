"""How much of this machine is free: of its memory, its processes and this process's descriptors."""

import contextlib
import functools
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from codeact_harness.executors.bubblewrap import cgroups, keeper

Resource = Literal["memory", "processes", "descriptors"]


class Gauge(NamedTuple):
    free: int
    total: int


def read_gauges() -> dict[Resource, list[Gauge]]:
    """A resource has one for the machine, and one for each cgroup around us that limits it."""
    return {
        "memory": list(_memory()),
        "processes": list(_processes()),
        "descriptors": list(_descriptors()),
    }


def _memory() -> Iterator[Gauge]:
    machine = psutil.virtual_memory()
    yield Gauge(machine.available, machine.total)
    for folder in _cgroups_around("memory"):
        limit = _number(folder / "memory.max") or _number(folder / "memory.limit_in_bytes")
        if limit and limit < machine.total:
            yield Gauge(limit - cgroups.memory_in_use(str(folder)), limit)


def _processes() -> Iterator[Gauge]:
    """Threads count."""
    limits = [_number(Path("/proc/sys/kernel", name)) for name in ("pid_max", "threads-max")]
    most = min(filter(None, limits), default=0)
    if most:
        running = int(keeper.read("/proc/loadavg").split()[3].partition("/")[2])
        yield Gauge(most - running, most)
    for folder in _cgroups_around("pids"):
        limit = _number(folder / "pids.max")
        if limit:
            yield Gauge(limit - (_number(folder / "pids.current") or 0), limit)


def _descriptors() -> Iterator[Gauge]:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    yield Gauge(limit - psutil.Process().num_fds(), limit)


@functools.cache
def _cgroups_around(controller: str) -> list[Path]:
    """Ours and those above it. In a container, only the top one may be there."""
    with contextlib.suppress(OSError):  # This is not Linux.
        own = cgroups.folder_for(controller, keeper.own_cgroups(keeper.read("/proc/self/cgroup")))
        folders = [Path(own), *Path(own).parents]
        return [folder for folder in folders if folder.is_relative_to(keeper.TOP)]
    return []


def _number(path: Path) -> int | None:
    """None if there is no such file, or if it says "max"."""
    try:
        return int(keeper.read(str(path)))
    except (OSError, ValueError):
        return None
