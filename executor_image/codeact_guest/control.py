"""What the supervisor and its worker agree on, beside the messages that they pass."""

import os
import resource
import struct

LINK_DESCRIPTOR = 3
CONTROL_DESCRIPTOR = 4
JOURNAL_DESCRIPTOR = 5

PAGE = os.sysconf("SC_PAGESIZE")

# Of a checkpoint: its step, its pid, and the time until which the worker wrote to nothing.
REPORT = struct.Struct("QId")
PID = struct.Struct("I")

# The worker asks how many bytes its step has written to stdout and stderr, and is told.
ASK_POSITION = b"?"
POSITION = struct.Struct("QQ")

# A checkpoint that holds no more memory than this never gives way to a step, however full the guest
# is. Even an idle interpreter soon changes a few megabytes.
NEVER_COSTLY = 16 << 20

# A limit that Linux ignores, and that every child inherits. Each program gets a value of its own,
# its mark, by which we know its processes even when they have detached. Marks count down, since a
# limit cannot be raised.
MARK_LIMIT = resource.RLIMIT_RSS
MARKS = range(2**62, 2**61, -1)


def mark_of(pid: int) -> int:
    """Return 0 for a process that no program has started."""
    try:
        mark = resource.prlimit(pid, MARK_LIMIT)[1]
    except OSError:
        return 0
    return mark if mark in MARKS else 0


def set_oom_score(process: int | str, score: int) -> None:
    """When memory runs out, the kernel kills a process at 1000 before any at 0."""
    try:
        descriptor = os.open(f"/proc/{process}/oom_score_adj", os.O_WRONLY)
        try:
            os.write(descriptor, b"%d" % score)
        finally:
            os.close(descriptor)
    except OSError:
        return


def anonymous_memory(process: int | str) -> int:
    pages = read_proc(f"/proc/{process}/statm").split()
    return (int(pages[1]) - int(pages[2])) * PAGE if pages else 0


def read_proc(path: str) -> bytes:
    """A small file's start, or nothing if its process has gone. `open` takes thrice as long."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
