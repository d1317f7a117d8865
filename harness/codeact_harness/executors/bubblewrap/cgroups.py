"""One guest's cgroup, beside its parent's."""

import contextlib
import os
from collections.abc import Mapping

from codeact_harness.executors.bubblewrap import keeper
from codeact_harness.executors.linux.rules import CPU_PERIOD
from codeact_harness.policy import Policy
from codeact_proto.parent import USER

# Linux has these only where it can account for swap. The guest reads back whether it can swap.
_OPTIONAL = ("memory.swap.max", "memory.memsw.limit_in_bytes")


def limits(policy: Policy, controllers: str) -> dict[str, object]:
    """The files to write in one hierarchy, in order."""
    quota = round(policy.cpus * CPU_PERIOD)
    if not controllers:
        return {
            "memory.max": policy.memory,
            "memory.swap.max": 0,
            "cpu.max": f"{quota} {CPU_PERIOD}",
            "pids.max": policy.processes,
        }
    files = {
        "memory.limit_in_bytes": policy.memory,
        "memory.memsw.limit_in_bytes": policy.memory,
        "cpu.cfs_quota_us": quota,
        "pids.max": policy.processes,
    }
    return {name: files[name] for name in files if name.partition(".")[0] in controllers.split(",")}


def admit_parent(folder: str) -> None:
    """Under cgroup v2, to fork into a cgroup one must own it and the one around both."""
    if os.geteuid() == 0:
        os.chown(f"{folder}/cgroup.procs", USER, USER)


class Cgroup:
    def __init__(self, group: Mapping[str, str], name: str) -> None:
        self.name = name
        self.folders = {controllers: f"{folder}/{name}" for controllers, folder in group.items()}

    def make(self, policy: Policy) -> None:
        for controllers, folder in self.folders.items():
            os.mkdir(folder)
            os.chmod(folder, 0o755)  # whatever the umask: the guest reads its limits there
            for name, value in limits(policy, controllers).items():
                with contextlib.suppress(*[FileNotFoundError] * (name in _OPTIONAL)):
                    keeper.write(f"{folder}/{name}", value)
            if not controllers:
                admit_parent(folder)

    def tasks_files(self) -> list[str]:
        """Under cgroup v1. Linux moves one thread at once, and a process only after a pause."""
        return [f"{folder}/tasks" for controllers, folder in self.folders.items() if controllers]

    def holds(self, pid: int) -> bool:
        return keeper.own_cgroups(keeper.read(f"/proc/{pid}/cgroup")) == self.folders

    def remove(self) -> None:
        keeper.remove(self.folders.values())
