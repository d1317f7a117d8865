"""What a Linux guest is given, and the verdict on what it reports. No I/O."""

import math
from collections.abc import Sequence

from codeact_harness.common import format_size
from codeact_harness.executors.linux.layout import scratch_sizes
from codeact_harness.policy import PathGrant, Policy, is_within
from codeact_proto import HOME, WORKDIR
from codeact_proto.v1.executor_pb2 import Confinement

LABEL = "codeact.sandbox"
OPEN_FILES = 1024
CPU_PERIOD = 100_000
DELEGATE_CONTROLLERS = (
    "put `Delegate=cpu cpuset io memory pids` under [Service] in "
    "/etc/systemd/system/user@.service.d/delegate.conf, and log in again."
)
_MOST_PIDS = 1 << 22


def is_gvisor(runtime: str | None) -> bool:
    return runtime is not None and ("runsc" in runtime or "gvisor" in runtime)


def host_processes(policy: Policy, gvisor: bool) -> int:
    """gVisor may use over 20 host threads for a busy process, and dies if it lacks one."""
    return min(policy.processes * 32, _MOST_PIDS) if gvisor else policy.processes


def variables(policy: Policy, runtime: str | None, *, preloads: bool = False) -> dict[str, str]:
    # Libraries size their pools by the machine's cores, which would use up `processes`.
    cores = math.ceil(policy.cpus)
    forks = preloads or (policy.checkpoints is not False and not is_gvisor(runtime))
    threads = 1 if forks else cores  # their pools do not survive a fork
    pools = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
    return {
        "HOME": HOME,
        "PIP_BREAK_SYSTEM_PACKAGES": "1",  # the root is read-only, so pip installs into HOME
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
        "LANG": "C.UTF-8",
        "EDITOR": "true",  # Nobody can type here, so git keeps the message that it proposes.
        "MPLBACKEND": "Agg",
        "PYTHON_CPU_COUNT": str(cores),
        **dict.fromkeys(pools, str(threads)),
        # pyarrow's own allocator maps a gigabyte ahead, which hides what a step has asked for.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        # pandas imports pyarrow, whose spare allocator would start a thread and slow each fork.
        **({"JE_ARROW_MALLOC_CONF": "background_thread:false"} if forks else {}),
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


def describe(policy: Policy, grants: Sequence[PathGrant]) -> list[str]:
    sizes = scratch_sizes(policy, grants)
    writable = [WORKDIR, policy.home, *(grant.guest for grant in grants if grant.writable)]
    room = [
        f"{root} holds {format_size(size)}"
        for root, size in sizes.items()
        if any(is_within(path, root) for path in writable)
    ]
    return [
        f"Memory: {format_size(policy.memory)}, files included. CPUs: {policy.cpus:g}. "
        f"Processes and threads: {policy.processes}.",
        f"The working folder is {policy.home}. {'; '.join(room)}.",
        "A line such as !ls runs in bash."
        + ("" if policy.allow_hosts else " pip can reach no index."),
    ]
