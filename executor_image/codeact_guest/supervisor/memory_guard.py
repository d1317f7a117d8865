"""Acts before memory runs out, where Linux's own choice of a victim would be a bad one."""

import time
from typing import TYPE_CHECKING

from codeact_guest.linux import confinement, procfs
from codeact_guest.supervisor.steps.memory_fence import MemoryFence
from codeact_guest.supervisor.steps.processes import Processes
from codeact_proto.v1.plain import Confinement

if TYPE_CHECKING:
    from codeact_guest.supervisor.programs import Programs

_HEADROOM = 16 << 20
# gVisor has no OOM killer of its own, and the host's would take the whole sandbox. Its kernel
# counts against the limit too, unseen from inside.
_GVISOR_HEADROOM = 56 << 20
# It frees a dead process's memory in the background, which may take so many seconds.
_GVISOR_FREEING_TIME = 1
_NOISE = 8 << 20


class MemoryGuard:
    def __init__(self, processes: Processes, found: Confinement) -> None:
        self._processes = processes
        self._limit = found.memory
        self._gvisor = found.gvisor
        self._fence = MemoryFence(found.memory)
        self._freeing_until = 0.0
        self._most_free = 0
        """Since the last kill."""
        self.picks_victims = found.gvisor or confinement.kernel_picks_badly()

    def is_full(self) -> bool:
        if self._gvisor:
            return confinement.free_memory() < _GVISOR_HEADROOM
        return confinement.is_within(_HEADROOM, self._limit)

    def end_step(self) -> None:
        self._fence.remove()

    def look(self, programs: "Programs | None", *, is_in_step: bool) -> None:
        processes = self._processes
        # A costly checkpoint goes while there is room. We may look too late, and Linux may kill the
        # step as well, if that asks for memory before that has been freed.
        is_costly = is_in_step and not self._gvisor and processes.rank_checkpoint()
        if is_costly and (
            self.picks_victims or confinement.is_within(self._limit // 4, self._limit)
        ):
            processes.drop_copy()
        if is_in_step and processes.worker and processes.has_lost_copy:
            self._fence.move(processes.worker, processes.subprocesses_of_step())
        else:
            self._fence.remove()
        if not (self.picks_victims and self.is_full()):
            self._freeing_until = 0
        elif not self._is_being_freed():
            self._kill_one(programs, is_in_step=is_in_step)
            if self._gvisor:
                self._freeing_until = time.monotonic() + _GVISOR_FREEING_TIME
                self._most_free = confinement.free_memory()

    def _is_being_freed(self) -> bool:
        """Meanwhile another kill would hit a bystander, unless memory goes on filling."""
        if time.monotonic() >= self._freeing_until:
            return False
        free = confinement.free_memory()
        self._most_free = max(self._most_free, free)
        return free > self._most_free - _NOISE

    def _kill_one(self, programs: "Programs | None", *, is_in_step: bool) -> None:
        processes = self._processes
        if programs and programs.relieve_memory(rival=processes.worker if is_in_step else None):
            return
        if is_in_step and self._gvisor:
            processes.kill_step(out_of_memory=True)
        elif is_in_step and not self._kill_largest_subprocess():
            processes.relieve_memory()

    def _kill_largest_subprocess(self) -> bool:
        """As Linux would behind the fence, where the worker has the only copy of the state."""
        if not self._processes.has_lost_copy:
            return False
        running = {pid: one for pid, one in procfs.processes().items() if not one.is_zombie}
        subprocesses = self._processes.subprocesses_of_step() & running.keys()
        if not subprocesses:
            return False
        victim = max(subprocesses, key=lambda pid: running[pid].memory)
        self._processes.kill(lambda: {victim})
        return True
