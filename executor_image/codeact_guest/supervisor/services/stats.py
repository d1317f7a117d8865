"""What the guest uses, for `Sandbox.stats`."""

import os
import resource

from codeact_guest.linux import confinement, procfs
from codeact_proto.v1.plain import Confinement, Stats


def measure(found: Confinement) -> Stats:
    others = procfs.processes().values()
    # Each process that has ended is counted by the one that reaped it, and in the end by us.
    cpu_time = sum(os.times()[:4]) + sum(process.cpu_time for process in others)
    # The kernel's own peak counts cached files too, so the largest process's is the closer one.
    of_ended = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10
    largest = max(of_ended, *map(procfs.peak_memory, procfs.process_ids()))
    return Stats(
        memory=max(0, confinement.taken_memory(found)),
        peak_memory=min(largest, confinement.peak_memory() or found.memory),
        cpu_time_us=round(cpu_time * 1e6),
        processes=1 + sum(not process.is_zombie for process in others),
    )
