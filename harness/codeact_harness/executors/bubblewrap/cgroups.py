"""One guest's cgroup, beside its parent's."""

import contextlib
import os
from collections.abc import Mapping

from codeact_harness.executors.bubblewrap import keeper
from codeact_harness.executors.linux.rules import CPU_PERIOD
from codeact_harness.policy import Policy
from codeact_harness.results import Stats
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


def folder_for(controller: str, folders: Mapping[str, str]) -> str:
    """Of a cgroup's folders, by their controllers. It is empty if none has that one."""
    for controllers, folder in folders.items():
        if not controllers or controller in controllers.split(","):
            return folder
    return ""


def memory_in_use(folder: str) -> int:
    """Less the cached files, which Linux can simply drop."""
    pages = _pairs(f"{folder}/memory.stat")
    if "total_cache" in pages:  # cgroup v1
        used = int(keeper.read(f"{folder}/memory.usage_in_bytes"))
        return max(0, used - pages["total_active_file"] - pages["total_inactive_file"])
    used = int(keeper.read(f"{folder}/memory.current"))
    return max(0, used - pages["active_file"] - pages["inactive_file"])


def _pairs(path: str) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, keeper.read(path).splitlines())}


class Cgroup:
    def __init__(self, group: Mapping[str, str], name: str) -> None:
        self.name = name
        self.folders = {controllers: f"{folder}/{name}" for controllers, folder in group.items()}

    def make(self, policy: Policy) -> None:
        for controllers, folder in self.folders.items():
            os.mkdir(folder)
            os.chmod(folder, 0o755)  # whatever the umask: the guest reads its limits there
            for name, value in limits(policy, controllers).items():
                harmless = [FileNotFoundError] if name in _OPTIONAL else []
                with contextlib.suppress(*harmless):
                    keeper.write(f"{folder}/{name}", value)
            if not controllers:
                admit_parent(folder)

    def tasks_files(self) -> list[str]:
        """Under cgroup v1. Linux moves one thread at once, and a process only after a pause."""
        return [f"{folder}/tasks" for controllers, folder in self.folders.items() if controllers]

    def holds(self, pid: int) -> bool:
        return keeper.own_cgroups(keeper.read(f"/proc/{pid}/cgroup")) == self.folders

    def measure(self) -> Stats:
        """Raise OSError once it has been removed."""
        folders = self.folders
        if "" in folders:
            cpu_time = _pairs(f"{folders['']}/cpu.stat")["usage_usec"] / 1e6
        else:
            cpu_time = int(keeper.read(f"{folder_for('cpuacct', folders)}/cpuacct.usage")) / 1e9
        return Stats(
            memory=memory_in_use(folder_for("memory", folders)),
            cpu_time=cpu_time,
            processes=int(keeper.read(f"{folder_for('pids', folders)}/pids.current")),
        )

    def remove(self) -> None:
        keeper.remove(self.folders.values())
