"""What the supervisor and its worker agree on, beside the messages that they pass."""

import contextlib
import os
import resource
import struct

LINK_DESCRIPTOR = 3
CONTROL_DESCRIPTOR = 4
JOURNAL_DESCRIPTOR = 5

# From a parked copy: its step and its pid.
REPORT = struct.Struct("QI")

# The worker asks how many bytes its step has written to stdout and stderr, and is told.
ASK_POSITION = b"?"
POSITION = struct.Struct("QQ")

# A parked copy that holds more memory than this gives way to the step. With less, it outlives a
# step that runs out of memory. Even an idle interpreter soon changes a few megabytes.
COSTLY = 16 << 20

# A limit that Linux ignores, and that every child inherits. By it we know a program's orphans where
# the launcher cannot adopt them, as under gVisor.
PROGRAM_MARK = resource.RLIMIT_RSS, 2**62


def set_oom_score(process: int | str, score: int) -> None:
    """When memory runs out, the kernel kills a process at 1000 before any at 0."""
    with contextlib.suppress(OSError), open(f"/proc/{process}/oom_score_adj", "wb", 0) as file:
        file.write(b"%d" % score)


def anonymous_memory(process: int | str) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{process}/statm", "rb", 0) as file:
        _, resident, shared, *_ = map(int, file.read().split())
        return (resident - shared) * os.sysconf("SC_PAGESIZE")
    return 0
