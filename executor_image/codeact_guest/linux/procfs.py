"""What /proc says of the guest's processes. Any of them may end at any moment."""

import contextlib
import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from codeact_guest.control import PAGE, read_proc
from codeact_guest.files.journal import identity, inode_of

_TICKS = os.sysconf("SC_CLK_TCK")
_CPU_CLOCK = 2  # Linux names a process's clock by its pid and this.
_ON_ITS_WAY_OUT, _KILL_PENDING = 0x404, 1 << 8  # PF_EXITING or PF_SIGNALED, and SIGKILL
_SHARED_MAP = re.compile(rb"w[-x]s \w+ (\w+):(\w+) (\d+)")


class Process(NamedTuple):
    is_zombie: bool
    is_uninterruptible: bool
    parent: int
    session: int
    cpu_time: float
    """With that of the children that it has reaped."""
    memory: int


def process_ids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def processes() -> dict[int, Process]:
    """All but ourselves. Parents come first, so that a child just reaped is not counted twice."""
    found = {}
    for pid in sorted(process_ids() - {1}):
        row = _stat(pid)
        if len(row) > 21:
            used = sum(map(int, row[11:15])) / _TICKS, int(row[21]) * PAGE
            is_dead = row[0] == b"Z" and int(row[17]) < 2  # or its other threads go on
            found[pid] = Process(is_dead, row[0] == b"D", int(row[1]), int(row[3]), *used)
    return found


def descendants(
    table: Mapping[int, Process],
    roots: Iterable[int],
    follows: Callable[[int], bool] = lambda pid: True,
) -> set[int]:
    children = defaultdict(list)
    for pid, process in table.items():
        children[process.parent].append(pid)
    found = set()
    waiting = [pid for pid in roots if pid in table]
    while waiting:
        more = list(filter(follows, children.pop(waiting.pop(), ())))
        waiting += more
        found.update(more)
    return found


def session(leader: int) -> set[int]:
    return {pid for pid, process in processes().items() if process.session == leader}


def own_share(pid: int) -> int:
    """Its memory, with each page divided among those that share it. With gVisor, 0."""
    rest = read_proc(f"/proc/{pid}/smaps_rollup").partition(b"\nPss:")[2]
    return int(rest.split()[0]) * 1024 if rest else 0


def mapped_memory(pid: int) -> int:
    """All that it may write to in private, touched or not."""
    pages = read_proc(f"/proc/{pid}/statm").split()
    return int(pages[5]) * PAGE if pages else 0


def peak_memory(pid: int) -> int:
    """gVisor tells only its present size."""
    status = read_proc(f"/proc/{pid}/status")
    rest = status.partition(b"\nVmHWM:")[2] or status.partition(b"\nVmRSS:")[2]
    return int(rest.split()[0]) * 1024 if rest else 0


def stdout_pipe(pid: int) -> int | None:
    """Its inode, if that is a pipe."""
    with contextlib.suppress(OSError):
        found = os.stat(f"/proc/{pid}/fd/1")
        if stat.S_ISFIFO(found.st_mode):
            return found.st_ino
    return None


def wants_processor(pid: int) -> bool:
    """Whether one of its threads runs, or waits for its turn to."""
    with contextlib.suppress(OSError):
        return any(_state(int(task)) == b"R" for task in os.listdir(f"/proc/{pid}/task"))
    return False


def exact_cpu_time(pid: int) -> float:
    """Without its children's. Raise OSError if it has gone."""
    return time.clock_gettime(~pid << 3 | _CPU_CLOCK)


def is_zombie(pid: int) -> bool:
    return _state(pid) in (b"Z", b"")


def is_asleep(pid: int) -> bool:
    return _state(pid) == b"S"


def is_dying(pid: int) -> bool:
    """Whether it has begun to exit, or is about to be killed."""
    row = _stat(pid)
    return len(row) < 29 or bool(int(row[6]) & _ON_ITS_WAY_OUT or int(row[28]) & _KILL_PENDING)


def waits_for_itself(pid: int) -> bool:
    """Whether each of its threads waits for a lock, and so none is left to release one."""
    with contextlib.suppress(OSError):
        tasks = os.listdir(f"/proc/{pid}/task")
        return all(b"futex" in read_proc(f"/proc/{pid}/task/{task}/wchan") for task in tasks)
    return False


def files_being_written(pid: int) -> Iterator[os.stat_result]:
    with contextlib.suppress(OSError):
        folder = f"/proc/{pid}/fd"
        for name in os.listdir(folder):
            with contextlib.suppress(OSError):
                link = f"{folder}/{name}"
                if os.lstat(link).st_mode & stat.S_IWUSR:
                    yield os.stat(link)


def writable_files(pid: int) -> set[int]:
    """The inodes of those that it has open for writing, or has mapped so."""
    # In this order, since a file may be mapped and then closed.
    inodes = {inode_of(one) for one in files_being_written(pid) if stat.S_ISREG(one.st_mode)}
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb", 0) as file:
        for major, minor, number in _SHARED_MAP.findall(file.readall()):
            inodes.add(identity(os.makedev(int(major, 16), int(minor, 16)), int(number)))
    return inodes


def _state(pid: int) -> bytes:
    return b"".join(_stat(pid)[:1])


def _stat(pid: int) -> list[bytes]:
    """The fields after its name, or none if it has gone."""
    return read_proc(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
