"""From a policy to a container, and from what the container reports to a verdict. No I/O."""

import math
from collections.abc import Sequence
from typing import Any

from codeact_harness.common.units import format_size
from codeact_harness.errors import PolicyError
from codeact_harness.executors.linux.layout import SHM, scratch_sizes
from codeact_harness.policy.grants import PathGrant
from codeact_harness.policy.paths import is_within
from codeact_harness.policy.policy import Policy
from codeact_proto import HOME, WORKDIR
from codeact_proto.v1.executor_pb2 import Confinement

LABEL = "codeact.sandbox"
USER = 65534
OPEN_FILES = 1024

_TASKS_OF_ALL_GUESTS = 30_000
_CPU_PERIOD = 100_000
_SCRATCH = "rw,exec,nosuid,nodev,mode=1777"


def is_gvisor(runtime: str | None) -> bool:
    return runtime is not None and ("runsc" in runtime or "gvisor" in runtime)


def has_checkpoints(policy: Policy, runtime: str | None) -> bool:
    """Under gVisor a fork takes longer than most steps."""
    if policy.checkpoints and is_gvisor(runtime):
        raise PolicyError("There are no checkpoints under gVisor. Leave that unset.")
    return policy.checkpoints is not False and not is_gvisor(runtime)


def host_processes(policy: Policy, gvisor: bool) -> int:
    """gVisor's own threads count on the host, and it dies when it cannot start one."""
    return policy.processes * 8 if gvisor else policy.processes


def variables(policy: Policy, runtime: str | None) -> dict[str, str]:
    # Libraries size their pools by the machine's cores, which would use up `processes`.
    cores = math.ceil(policy.cpus)
    threads = 1 if has_checkpoints(policy, runtime) else cores  # their pools do not survive a fork
    pools = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
    return {
        "HOME": HOME,
        "PIP_BREAK_SYSTEM_PACKAGES": "1",  # the root is read-only, so pip installs into HOME
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
        "LANG": "C.UTF-8",
        "MPLBACKEND": "Agg",
        "PYTHON_CPU_COUNT": str(cores),
        **dict.fromkeys(pools, str(threads)),
    }


def container_spec(
    policy: Policy,
    grants: Sequence[PathGrant],
    image: str,
    *,
    resolves_localhost: bool,
    volumes: Sequence[str] = (),
    runtime: str | None = None,
    podman: bool = False,
) -> dict[str, Any]:
    """The body of the engine's create call."""
    scratch = scratch_sizes(policy, grants)
    shm_size = scratch.pop(SHM)
    gvisor = is_gvisor(runtime)
    # nproc counts a user's tasks across containers, so only under gVisor is it a guest's limit.
    # Podman needs one too, since its own default can be more than it is allowed to grant.
    tasks = policy.processes if gvisor else _TASKS_OF_ALL_GUESTS
    owner = "U" if podman else f"uid={USER}"  # so that a copied read path can be made read-only
    return {
        "Image": image,
        "User": f"{USER}:{USER}",
        "Hostname": "localhost",
        "Labels": {LABEL: "1"},
        "Env": [f"{name}={value}" for name, value in variables(policy, runtime).items()],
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
            "CpuPeriod": _CPU_PERIOD,
            "CpuQuota": round(policy.cpus * _CPU_PERIOD),
            "PidsLimit": host_processes(policy, gvisor),
            "Ulimits": [
                {"Name": "nofile", "Soft": OPEN_FILES, "Hard": OPEN_FILES},
                *([{"Name": "nproc", "Soft": tasks, "Hard": tasks}] if gvisor or podman else []),
                {"Name": "core", "Soft": 0, "Hard": 0},
            ],
        },
    }


def unmet(policy: Policy, grants: Sequence[PathGrant], found: Confinement) -> list[str]:
    """What the engine was asked for and did not deliver. Some drop limits silently."""
    scratch = scratch_sizes(policy, grants)
    checks = [
        (found.uid != 0, "the guest runs as root"),
        (found.capabilities == 0, "the guest has capabilities"),
        (found.no_new_privileges, "the guest can gain privileges"),
        (found.seccomp or found.gvisor, "there is no seccomp filter"),
        (not found.interfaces, f"the guest has a network ({', '.join(found.interfaces)})"),
        (
            0 < found.memory <= policy.memory,
            f"memory is not limited to {format_size(policy.memory)}",
        ),
        (not found.can_swap, "the guest can swap"),
        (
            0 < found.millicpus <= math.ceil(policy.cpus * 1000),
            f"cpus is not limited to {policy.cpus:g}",
        ),
        (
            0 < found.processes <= host_processes(policy, found.gvisor),
            f"processes is not limited to {policy.processes}",
        ),
        (0 < found.open_files <= OPEN_FILES, f"open files are not limited to {OPEN_FILES}"),
    ]
    checks += [
        (
            mount.filesystem == "tmpfs" and 0 < mount.size <= scratch.get(mount.path, 0),
            f"{mount.path} is writable outside the disk quota",
        )
        for mount in found.writable_mounts
    ]
    return [problem for holds, problem in checks if not holds]


def fill_in_hidden(found: Confinement, recorded: dict[str, Any]) -> None:
    """gVisor hides its cgroup, so take what the engine recorded, which omits what it dropped."""
    found.can_swap = not 0 < (recorded.get("MemorySwap") or 0) <= found.memory
    found.millicpus = max(0, recorded.get("CpuQuota") or 0) * 1000 // _CPU_PERIOD
    found.processes = max(0, recorded.get("PidsLimit") or 0)


def describe(policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
    sizes = scratch_sizes(policy, grants)
    writable = [WORKDIR, *(grant.guest for grant in grants if grant.writable)]
    room = [
        f"{root} holds {format_size(size)}"
        for root, size in sizes.items()
        if any(is_within(path, root) for path in writable)
    ]
    return [
        f"Memory: {format_size(policy.memory)}, files included. CPUs: {policy.cpus:g}. "
        f"Processes and threads: {policy.processes}.",
        f"The working folder is {WORKDIR}. {'; '.join(room)}.",
    ]
