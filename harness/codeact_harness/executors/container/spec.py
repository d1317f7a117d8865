"""From a policy to a container. No I/O."""

from collections.abc import Sequence
from typing import Any

from codeact_harness.executors.linux.layout import SHM, scratch_sizes
from codeact_harness.executors.linux.rules import (
    CPU_PERIOD,
    LABEL,
    OPEN_FILES,
    host_processes,
    is_gvisor,
    variables,
)
from codeact_harness.policy import PathGrant, Policy
from codeact_proto import OPEN_FILES_VARIABLE
from codeact_proto.v1.executor_pb2 import Confinement

USER = 65534

_TASKS_OF_ALL_GUESTS = 30_000
_SCRATCH = "rw,exec,nosuid,nodev,mode=1777"


def container_spec(
    policy: Policy,
    grants: Sequence[PathGrant],
    image: str,
    *,
    resolves_localhost: bool,
    volumes: Sequence[str] = (),
    runtime: str | None = None,
    podman: bool = False,
    most_tasks: int = _TASKS_OF_ALL_GUESTS,
) -> dict[str, Any]:
    """The body of the engine's create call."""
    scratch = scratch_sizes(policy, grants)
    shm_size = scratch.pop(SHM)
    gvisor = is_gvisor(runtime)
    # nproc counts a user's tasks across containers, so only under gVisor is it a guest's limit.
    # Podman needs one too, since its own default can be more than it is allowed to grant.
    tasks = policy.processes if gvisor else min(most_tasks, _TASKS_OF_ALL_GUESTS)
    # The guest owns each tmpfs, so that a copied read path can be made read-only. Podman would
    # fill one with what it covers, excluded files too.
    owner = "U,notmpcopyup" if podman else f"uid={USER}"
    env = variables(policy, runtime) | ({OPEN_FILES_VARIABLE: str(OPEN_FILES)} if podman else {})
    return {
        "Image": image,
        "User": f"{USER}:{USER}",
        "Hostname": "localhost",
        "Labels": {LABEL: "1"},
        "Env": [f"{name}={value}" for name, value in env.items()],
        # The guest's only channel. When the host's end closes, the guest exits and is removed.
        "OpenStdin": True,
        "StdinOnce": True,
        "AttachStdin": True,
        "AttachStdout": True,
        "AttachStderr": True,
        "Tty": False,
        # Saves a third of the start, and leaves /etc/hosts empty.
        "NetworkDisabled": resolves_localhost,
        "HostConfig": {
            "AutoRemove": True,
            "Init": False,
            **({"Runtime": runtime} if runtime else {}),
            "LogConfig": {"Type": "none"},
            "NetworkMode": "none",
            "IpcMode": "private",
            # Whatever the engine's default, the guest must find its own limits at the top.
            **({} if gvisor else {"CgroupnsMode": "private"}),
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "ReadonlyRootfs": True,
            "Tmpfs": {
                # An image's VOLUMEs would be writable, with no quota.
                # So would those that Podman adds to a read-only root.
                **dict.fromkeys([*volumes, "/run", "/var/tmp"], "ro,size=4096"),
                **{path: f"{_SCRATCH},{owner},size={size}" for path, size in scratch.items()},
            },
            "Mounts": [
                {
                    "Type": "bind",
                    "Source": grant.host,
                    "Target": grant.guest,
                    "ReadOnly": True,
                    # On older engines, a mount below a read-only one stays writable.
                    "BindOptions": {"NonRecursive": True},
                }
                for grant in grants
                if not grant.why_copied
            ],
            "ShmSize": shm_size,
            "Memory": policy.memory,
            "MemorySwap": policy.memory,
            "CpuPeriod": CPU_PERIOD,
            "CpuQuota": round(policy.cpus * CPU_PERIOD),
            "PidsLimit": host_processes(policy, gvisor),
            "Ulimits": [
                {"Name": "nofile", "Soft": OPEN_FILES, "Hard": OPEN_FILES},
                *([{"Name": "nproc", "Soft": tasks, "Hard": tasks}] if gvisor or podman else []),
                {"Name": "core", "Soft": 0, "Hard": 0},
            ],
        },
    }


def fill_in_hidden(found: Confinement, recorded: dict[str, Any]) -> None:
    """gVisor hides its cgroup, so take what the engine recorded, which omits what it dropped."""
    found.can_swap = not 0 < (recorded.get("MemorySwap") or 0) <= found.memory
    found.millicpus = max(0, recorded.get("CpuQuota") or 0) * 1000 // CPU_PERIOD
    found.processes = max(0, recorded.get("PidsLimit") or 0)
