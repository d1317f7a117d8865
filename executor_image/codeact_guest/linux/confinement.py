"""Reads back from the kernel what holds for this container, under cgroup v1 or v2."""

import ctypes
import fcntl
import os
import re
import resource
import socket
import struct
from collections.abc import Iterable

from codeact_proto.v1.plain import Confinement, Mount, WritableMount

_CGROUP = "/sys/fs/cgroup"
# cgroup v1 spells "no limit" as a number near 2**63.
_UNLIMITED = 2**62
_GET_INTERFACE_FLAGS = 0x8913
_IFF_UP = 1
_INTERFACE = struct.Struct("16sH22x")
_HIGH_SCORE = 500
_PR_GET_NO_NEW_PRIVS = 39
_GVISOR_VERSION = "Sun Jan 10 15:06:54 PST 2016"  # the made-up date of its made-up Linux
_HOLDS_NO_FILES = ("proc", "devpts", "mqueue")
_prctl = ctypes.CDLL(None).prctl


def lower_limits(open_files: int, more: dict[int, int] | None = None) -> None:
    """Where the engine sets none. With no capability, nothing here can raise them again."""
    wanted = {resource.RLIMIT_NOFILE: open_files, resource.RLIMIT_CORE: 0, **(more or {})}
    for kind, limit in wanted.items():
        if 0 <= (granted := resource.getrlimit(kind)[1]) < limit:
            limit = granted
        resource.setrlimit(kind, (limit, limit))


def measure(*, has_own_user: bool) -> Confinement:
    tasks = [_limit("pids.max") or _limit("pids/pids.max")]
    if has_own_user:
        tasks.append(resource.getrlimit(resource.RLIMIT_NPROC)[1])
    status = _pairs("/proc/self/status")
    memory = _limit("memory.max") or _limit("memory/memory.limit_in_bytes")
    gvisor = _GVISOR_VERSION in _read("/proc/version")
    if gvisor:
        memory = int(_pairs("/proc/meminfo")["MemTotal"]) * 1024
    return Confinement(
        gvisor=gvisor,
        open_files=max(0, resource.getrlimit(resource.RLIMIT_NOFILE)[1]),
        uid=os.geteuid(),
        capabilities=int(status["CapEff"], 16)
        | int(status["CapPrm"], 16)
        | int(status["CapBnd"], 16),
        no_new_privileges=_prctl(_PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1,
        seccomp=status.get("Seccomp") == "2",
        interfaces=[name for _, name in socket.if_nameindex() if name != "lo" and _is_up(name)],
        memory=memory,
        can_swap=_can_swap(memory),
        millicpus=_millicpus(),
        processes=min((limit for limit in tasks if limit > 0), default=0),
        writable_mounts=_writable_mounts(),
    )


def readable(paths: Iterable[str]) -> list[Mount]:
    found = {path: os.stat(path) for path in paths if os.access(path, os.R_OK)}
    return [Mount(path, s.st_dev, s.st_ino, max(0, s.st_mtime_ns)) for path, s in found.items()]


def free_memory() -> int:
    """Under gVisor, where this is the sandbox's own figure."""
    return int(_pairs("/proc/meminfo")["MemFree"]) * 1024


def used_memory() -> int:
    return _limit("memory.current") or _limit("memory/memory.usage_in_bytes")


def peak_memory() -> int:
    return _limit("memory.peak") or _limit("memory/memory.max_usage_in_bytes")


def cpu_time() -> float:
    """Of all processes that the guest has ever had, or 0 if Linux does not say."""
    nanoseconds = _limit("cpuacct/cpuacct.usage")
    return nanoseconds / 1e9 or int(_pairs(f"{_CGROUP}/cpu.stat").get("usage_usec", 0)) / 1e6


def taken_memory(found: Confinement) -> int:
    """All that cannot simply be dropped, files in scratch space included."""
    return found.memory - free_memory() if found.gvisor else pinned_memory()


def kernel_picks_badly() -> bool:
    """Whether a lack of memory could kill more than the process that we mark for it.

    On cgroup v2 Kubernetes has the whole container killed. And it gives all of a pod that
    reserves less than its limits nearly the highest score, which leaves no room for marks.
    """
    return _read(f"{_CGROUP}/memory.oom.group") == "1" or oom_score() > _HIGH_SCORE


def oom_score() -> int:
    return int(_read("/proc/self/oom_score_adj") or 0)


def pinned_memory() -> int:
    """What is used, less the pages that the kernel can simply drop."""
    pages = _pairs(f"{_CGROUP}/memory.stat") or _pairs(f"{_CGROUP}/memory/memory.stat")
    return used_memory() - sum(int(pages.get(name, 0)) for name in ("active_file", "inactive_file"))


def is_within(headroom: int, limit: int) -> bool:
    return used_memory() >= limit - headroom and pinned_memory() >= limit - headroom


def private_memory(pid: int) -> int:
    return int(_pairs(f"/proc/{pid}/smaps_rollup").get("Private_Dirty", 0)) * 1024


def oom_kills() -> int:
    events = _read(f"{_CGROUP}/memory.events") or _read(f"{_CGROUP}/memory/memory.oom_control")
    return int(events.partition("\noom_kill ")[2].partition("\n")[0] or 0)


def _can_swap(memory: int) -> bool:
    return not (
        _read(f"{_CGROUP}/memory.swap.max") == "0"
        or 0 < _limit("memory/memory.memsw.limit_in_bytes") <= memory
        or _pairs("/proc/meminfo").get("SwapTotal") == "0"
    )


def _millicpus() -> int:
    quota, _, period = _read(f"{_CGROUP}/cpu.max").partition(" ")
    if not quota:
        quota, period = (_read(f"{_CGROUP}/cpu/cpu.cfs_{part}_us") for part in ("quota", "period"))
    return int(quota) * 1000 // int(period) if quota.isdigit() else 0


def _is_up(interface: str) -> bool:
    # Some kernels put idle tunnel devices into every namespace.
    with socket.socket(socket.AF_UNIX) as probe:
        request = _INTERFACE.pack(os.fsencode(interface), 0)
        return bool(
            _INTERFACE.unpack(fcntl.ioctl(probe, _GET_INTERFACE_FLAGS, request))[1] & _IFF_UP
        )


def _writable_mounts() -> list[WritableMount]:
    rows = (line.split(" ", 4) for line in _read("/proc/self/mounts").split("\n"))
    mounts = []
    for _, path, filesystem, options, _ in {row[1]: row for row in rows}.values():
        if not options.startswith("rw") or filesystem in _HOLDS_NO_FILES:
            continue
        if "\\" in path:
            path = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
        # /dev and its devices, and the devices that mask parts of /proc, store nothing.
        if path.startswith(("/dev", "/proc/", "/sys/")) and not (
            os.path.isfile(path) or (os.path.isdir(path) and os.access(path, os.W_OK))
        ):
            continue
        if _is_out_of_reach(path):
            continue
        usage = os.statvfs(path)
        mounts.append(WritableMount(path, filesystem, usage.f_blocks * usage.f_frsize))
    return mounts


def _is_out_of_reach(path: str) -> bool:
    """The kubelet mounts a few files of its own, which another user cannot write."""
    try:
        is_others = os.stat(path).st_uid != os.geteuid()
    except PermissionError:
        return True
    return is_others and os.path.isfile(path) and not os.access(path, os.W_OK)


def _limit(name: str) -> int:
    text = _read(f"{_CGROUP}/{name}")
    return int(text) if text.isdigit() and int(text) < _UNLIMITED else 0


def _pairs(path: str) -> dict[str, str]:
    rows = (line.replace(":", " ").split() for line in _read(path).splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1}


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.readall()).strip()
    except OSError:
        return ""
