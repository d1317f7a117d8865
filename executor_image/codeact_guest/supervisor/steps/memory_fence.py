"""Protects the state of a step that has no checkpoint, since that did not fit beside it.

Linux would kill the worker when memory runs out. Behind the fence an allocation fails just before
that, so the step gets a MemoryError and the variables live.
"""

import contextlib
import resource
from collections.abc import Iterable

from codeact_guest.control import set_oom_score
from codeact_guest.linux import confinement, procfs

# For the error, and for what is touched between two looks.
_HEADROOM = 28 << 20
_FIRST = 1000


class MemoryFence:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._worker: int | None = None

    def move(self, worker: int, subprocesses: Iterable[int]) -> None:
        """Let the worker map only what is still free. Its subprocesses are to die before it."""
        self._worker = worker
        mapped = procfs.mapped_memory(worker)
        free = max(0, self._limit - confinement.pinned_memory() - _HEADROOM)
        _limit_data(worker, mapped + free)
        for pid in subprocesses:
            set_oom_score(pid, _FIRST)

    def remove(self) -> None:
        if self._worker:
            lift(self._worker)
            self._worker = None


def lift(pid: int) -> None:
    """For a checkpoint too, which may have been forked behind the fence."""
    _limit_data(pid, None)


def _limit_data(pid: int, size: int | None) -> None:
    with contextlib.suppress(OSError, ValueError):
        _, most = resource.prlimit(pid, resource.RLIMIT_DATA)
        resource.prlimit(pid, resource.RLIMIT_DATA, (most if size is None else size, most))
